"""The settings under `data`: where the rows are, and what is read of them."""

import re
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from probeworks.common.errors import listing
from probeworks.config.base import Column, Count, Name, OneOrMore, Pattern, Settings, Strings

MOST_LABEL_COLUMNS = 50
# Saved with a probe, to score new text.
READING_SETTINGS = (
    *("text", "template", "chat", "each", "first_wrong", "tools", "system", "holds", "encoding"),
    *("read", "too_long", "max_tokens", "chat_arguments", "as_generated"),
)
# With `generate`, these decide what is asked.
PROMPT_SETTINGS = (
    *("path", "text", "template", "chat", "each", "tools", "system", "holds", "encoding", "quotes", "sheet"),
    *("where", "group", "sample", "per_group"),
)
# With `generate`, these apply to the answers, whose lines have these columns of their own.
ANSWER_SETTINGS = ("positive", "label_map", "ignore", "read", "level", "too_long", "max_tokens", "chat_arguments")
_ANSWER_COLUMNS = {"row", "sample", "record", "messages", "tools", "system"}
_ANSWER_COLUMNS |= {"label", "ungraded", "cut_off", "format_version"}
# What transformers does with a rendered chat is ours to decide.
_NOT_FOR_TEMPLATES = {"conversation", "messages", "tokenize", "return_dict", "return_assistant_tokens_mask"}
_NOT_FOR_TEMPLATES |= {"sanitize_control_tokens", "padding", "truncation", "max_length", "return_tensors"}

Part = Literal["reasoning", "tool_calls", "answer"]


def carried_name(column: Any) -> Any:
    """What a prompt's column is called beside its answers."""
    return f"input_{column}" if str(column).strip().casefold() in _ANSWER_COLUMNS else column


class Read(Settings):
    roles: Strings = []
    """Chat roles whose turns are read, with their reasoning and tool calls."""
    parts: Annotated[list[Part], OneOrMore] = []
    """Parts of the assistant's turns, read besides any `roles`: `reasoning`, `tool_calls`, or the rest, `answer`."""
    last_turn: bool = False
    """Read only the last turn, or the last that holds one of `roles` and `parts`."""
    prompt_end: bool = False
    """Read the last token before the model answers, which is usually the template's markup."""
    field: str | None = None
    """The field of `data.template` that is read."""
    spans: Column | None = None
    """A column of `[start, end]` character spans, or of a phrase to find in the text."""
    regex: Pattern | None = None
    """Read what this pattern matches, or its first group."""

    @property
    def needs_chat(self) -> bool:
        return bool(self.roles or self.parts or self.last_turn or self.prompt_end)

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        by_turn = bool(self.roles or self.parts or self.last_turn)
        if by_turn + self.prompt_end + sum(way is not None for way in (self.field, self.spans, self.regex)) > 1:
            raise ValueError("give only one of prompt_end, field, spans, regex, and roles with parts and last_turn")
        return self


class ChatColumns(Settings):
    user: str
    """The user's turn. In each of these, `{column}` takes a value from the row."""
    system: str | None = None
    """A system prompt."""
    reasoning: str | None = None
    """The assistant's reasoning."""
    assistant: str | None = None
    """The assistant's answer."""

    @property
    def templates(self) -> list[str]:
        return [template for template in (self.system, self.user, self.reasoning, self.assistant) if template]

    @model_validator(mode="after")
    def _names_a_column(self) -> Self:
        if not re.search(r"\{[^{}]+\}", re.sub(r"\{\{", "", "".join(self.templates))):
            raise ValueError('it names no column; write one as "{question}"')
        return self


class Data(Settings):
    path: Strings = []
    """A file or a list, relative to the working directory; a saved dataset's folder; `dataset:OWNER/NAME`
    on the hub; or `example:reviews`, `example:names`, `example:arithmetic`, `example:adjectives`."""
    text: Column | dict[str, Column] = "text"
    """The column of text, words, token ids or chat messages. A 0-based number means that the file has no
    header. `{label: column, ...}` reads a pair from each row."""
    template: str | None = None
    """Joins columns in place of `text`: `"Q: {question} A: {answer}"`."""
    chat: ChatColumns | None = None
    """Builds a chat from columns in place of `text`: `{user: "{question}", assistant: "{solution}"}`."""
    each: Annotated[list[Column], OneOrMore] = []
    """A row for each of these columns' objects, or for each item of a list. An item's fields come before its
    record's, and a record's rows are one group."""
    first_wrong: Column | None = None
    """Where `each` is a list of steps: the column of the first wrong one's 0-based index, in place of `label`."""
    label: Column | Annotated[list[Column], Field(min_length=1, max_length=MOST_LABEL_COLUMNS)] = "label"
    """The column of labels: one per row, one per word, or a list of character spans. Numbers can have a list of
    columns. Here and in any column's name, `a.b` reaches into an object."""
    target: Literal["class", "number"] = "class"
    """`number` fits ridge regression to the labels as numbers."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of those numbers. Needed only where a column reads both ways, as `1,200` does."""
    positive: str | None = None
    """The class to flag. Optional for 0/1, true/false, yes/no and entity tags. With more than two classes it
    gives a probe of this one against the rest, in place of one multinomial probe."""
    group: Column | None = None
    """Rows that share this column's value stay on one side of every split. An empty cell joins no group."""
    read: Read = Read()
    """The tokens that the probe reads: `all`, `prompt_end`, `last_turn`, one or a list of chat roles and parts, or
    the keys below."""
    level: Literal["auto", "token"] = "auto"
    """`token` gives a text's label to each of its tokens. Word tags and spans are always token-level."""
    unlabelled: Literal["negative", "skip"] = "negative"
    """Tokens outside every labelled span count as negative, or are left out."""
    label_map: dict[str, str] = {}
    """Renames or merges labels."""
    ignore: Strings = []
    """Labels whose rows or tokens are left out."""
    where: dict[str, Strings] = {}
    """Keeps rows whose column holds one of the listed values."""
    sample: Count | None = None
    """Keeps whole groups, up to about this many rows."""
    per_group: Count | None = None
    """Keeps at most this many of the file's records from each given group."""
    split: Column | None = None
    """A column of `train`, `validation` and `test`, or of true and false under a name such as `is_test`. It is
    honoured in place of a new split, and audited."""
    marks: dict[Name, Column] = {}
    """Named columns of phrases or spans. Each head's attention to them is measured."""
    outside_scores: Strings = []
    """Columns of scores, such as a judge model's, that stand as baselines. Higher means positive."""
    slices: Annotated[list[Column], OneOrMore] = []
    """Columns by whose values the test readings are also broken down. The tables and the report show those values."""
    too_long: Literal["error", "drop", "keep_start", "keep_end"] = "error"
    """What happens to a text past the length limit."""
    max_tokens: Count | None = None
    """A length limit below the model's own."""
    holds: Literal["auto", "text", "words", "messages", "ids"] = "auto"
    """What a cell that looks like a list is, in formats that have no lists. `auto` knows chats and tagged words."""
    chat_arguments: dict[str, Any] = {}
    """Extra arguments for the model's chat template."""
    as_generated: bool = False
    """Put a chat's last turn after the prompt that the model had for it, if need be with its reasoning in `<think>`
    tags. For templates that drop reasoning which the model saw, such as DeepSeek-R1's and gpt-oss's."""
    tools: Column | None = "tools"
    """The column of a chat's tool definitions, if the file has it."""
    system: Column | None = "system"
    """The column of the system prompt, for chats that have none, if the file has it. A single word is no prompt."""
    encoding: str | None = None
    """The encoding of files that are neither UTF-8 nor UTF-16. By default, Windows-1252."""
    quotes: bool | None = None
    """Whether quotation marks wrap cells. Needed only where a file reads both ways."""
    sheet: str | None = None
    """The sheet of a workbook, or the configuration of a hub dataset."""

    @property
    def label_columns(self) -> list[Column]:
        return self.label if isinstance(self.label, list) else [self.label]

    @property
    def label_column(self) -> Column:
        """The only one, or the first."""
        return self.label_columns[0]

    @property
    def cuts(self) -> bool:
        return self.too_long in ("keep_start", "keep_end")

    def of_answers(self) -> Data:
        """How generations/<model>.jsonl is read, where these settings name the prompts."""
        kept = self.model_dump(include={*ANSWER_SETTINGS, "marks", "outside_scores"})
        columns = {key: carried_name(getattr(self, key)) for key in ("group", "split")}
        slices = list(map(carried_name, self.slices))
        return Data(text="messages", as_generated=True, slices=slices, **kept, **columns)

    @field_validator("read", mode="before")
    @classmethod
    def _shorthand(cls, value: Any) -> Any:
        if value == "all":
            return {}
        if not isinstance(value, str | list):
            return value
        names = [str(name) for name in (value if isinstance(value, list) else [value])]
        switches = {name: True for name in names if name in ("last_turn", "prompt_end")}
        parts = [name for name in names if name in get_args(Part)]
        return {"roles": [name for name in names if name not in (*switches, *parts)], "parts": parts, **switches}

    @field_validator("chat_arguments")
    @classmethod
    def _switches(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        if ours := arguments.keys() & _NOT_FOR_TEMPLATES:
            raise ValueError(f"{listing(sorted(ours))} is not an argument of a template")
        # The study file keeps words as written, and a template would take the word "false" for true.
        words = {"true": True, "false": False}
        return {key: words.get(str(value).lower(), value) for key, value in arguments.items()}

    @model_validator(mode="after")
    def _one_shape(self) -> Self:
        if self.chat and (self.template or isinstance(self.text, dict)):
            raise ValueError("give only one of chat, template and a pair of texts")
        if self.first_wrong is not None and len(self.each) != 1:
            raise ValueError("first_wrong needs `each` to name one column, which holds the list of steps")
        if len(self.label_columns) > 1 and self.target != "number":
            raise ValueError("several columns under `label` need target: number")
        if len(set(self.label_columns)) < len(self.label_columns):
            raise ValueError("`label` names a column twice")
        if self.target == "number" and (isinstance(self.text, dict) or self.first_wrong is not None):
            raise ValueError("a pair of texts, and first_wrong, give classes, so target cannot be number")
        return self
