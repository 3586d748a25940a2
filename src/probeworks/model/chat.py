"""Rendering a chat with the model's template, and finding each of its pieces in the result."""

import itertools
import json
import re
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import Any

import jinja2
import numpy as np
from rapidfuzz.distance import Levenshtein

from probeworks.data.chat import ASSISTANT, REASONING, SYSTEM, TOOL, USER, Call, Chat, Piece, Span, Turn
from probeworks.data.messages import as_message
from probeworks.model.example import shared_length

FROZEN_DATE = date(2024, 7, 26)  # templates that print today's date would change the tokens daily
# A macro that hides the real clock: transformers passes no functions to a template.
_CLOCK = (
    "{% macro strftime_now(format) %}{{ format"
    + "".join(
        f" | replace('%{code}', '{FROZEN_DATE.strftime(f'%{code}')}')" for code in (*"aAbBdeFHIjmMpSyY", "-d", "-m")
    )
    + " }}{% endmacro %}"
)
_BARE = "{% for message in messages %}{{ message.content }}{% endfor %}"  # a base model just continues the text

# Stock templates do not say where a message lands, so each piece is rendered between two marks, and a special token
# that it quotes as a third. They are ASCII to survive `tojson`, and `!` keeps marked keys in their sorted order.
_START, _END, _QUOTE = "zqx7s", "!zqx7e{}v", "zqx7q{}v"
_MARK = re.compile(r"zqx7s|!zqx7e(?P<end>\d+)v|zqx7q(?P<quote>\d+)v")
_CHARACTER = re.compile(r"\\ud[89ab]..\\u....|\\u....|\\?.", re.DOTALL)
_SWITCH = re.compile(r"/(no_)?think\b")  # in a system prompt, a template may act on these and leave them out
_MOST_MARKUP_BEFORE_VALUE = 80
_TEMPLATE_ERRORS = (jinja2.TemplateError, TypeError, ValueError, LookupError, AttributeError)


@dataclass
class Rendering:
    """A chat as the model's input, with spans of `text`."""

    text: str
    regions: dict[int, Span] = field(default_factory=dict)  # of each piece that is there, by its index
    quotes: list[Span] = field(default_factory=list)  # of special tokens that the chat only quotes
    lost: list[Piece] = field(default_factory=list)  # dropped or rewritten
    forgotten: list[int] = field(default_factory=list)  # the pieces of earlier turns' reasoning that are left out
    has_tags: bool = False  # whether reasoning that came in a field of its own had to go into the content

    @property
    def end(self) -> int:
        """Where the markup after the last piece begins."""
        return max((end for _, end in self.regions.values()), default=0)

    def end_before(self, pieces: int) -> int:
        """Of the chat's first so many pieces."""
        return max((end for index, (_, end) in self.regions.items() if index < pieces), default=0)

    def after(self, prompt: Rendering, pieces: int) -> Rendering:
        """With its first so many pieces, and the markup between them, as `prompt` has them."""
        cut = self.end_before(pieces)
        shift = prompt.end - cut
        regions = {index: (s + shift, e + shift) for index, (s, e) in self.regions.items() if index >= pieces}
        quotes = [(start + shift, end + shift) for start, end in self.quotes if start >= cut]
        return replace(
            prompt,
            text=prompt.text[: prompt.end] + self.text[cut:],
            regions=prompt.regions | regions,
            quotes=[span for span in prompt.quotes if span[0] < prompt.end] + quotes,
            has_tags=prompt.has_tags or self.has_tags,
        )

    def sources(self, chat: Chat) -> np.ndarray:
        """For each character, its place in the chat's own text, or −1 for markup."""
        sources = np.full(len(self.text), -1)
        for index, (start, end) in self.regions.items():
            piece = chat.pieces[index]
            # Each escape stands for one character, which spares a long argument the alignment.
            sizes = (
                list(map(len, _CHARACTER.findall(written))) if (written := self.text[start:end]) != piece.text else []
            )
            is_escaped = len(sizes) == len(piece.text)
            within = np.repeat(np.arange(len(sizes)), sizes) if is_escaped else _aligned(written, piece.text)[:-1]
            sources[start:end] = piece.start + within.clip(max=len(piece.text) - 1)
        return sources


@dataclass(frozen=True)
class _Style:
    """The ways in which templates want the same message."""

    last_reasoning_in_tags: bool  # where a template writes the field only beside a tool call
    content_in_parts: bool
    arguments_as_text: bool
    content_beside_calls: bool  # empty, where others want none


def _aligned(first: str, second: str) -> np.ndarray:
    """For each position in the first text, and for its end, the one that corresponds in the second."""
    positions = np.arange(len(first) + 1)
    if first != second:
        for block in Levenshtein.opcodes(first, second, score_hint=abs(len(first) - len(second)) + 1):
            steps = np.arange(block.src_end - block.src_start) * (block.tag == "equal")
            positions[block.src_start : block.src_end] = block.dest_start + steps
        positions[-1] = len(second)
    return positions


def _marked(chat: Chat) -> Chat:
    indices = itertools.count()

    def mark(_: str, value: Any) -> Any:
        index = next(indices)
        return f"{_START}{value}{_END.format(index)}" if isinstance(value, str) and value else value

    return replace(chat, turns=tuple(turn.changed(mark) for turn in chat.turns))


def _is_whole(piece: Piece, written: str) -> bool:
    """As it is or, among a call's arguments, escaped."""
    if written == piece.text:
        return True
    forms = [piece.text, repr(piece.text)[1:-1], *(json.dumps(piece.text, ensure_ascii=a)[1:-1] for a in (False, True))]
    forms += [piece.text.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r").replace("'", "\\'")]
    forms += [_SWITCH.sub("", piece.text)] if piece.role == SYSTEM else []
    return written.split() in map(str.split, forms)


def _find_value(rendering: Rendering, piece: Piece, after: int) -> Span | None:
    """A number or boolean cannot carry marks, but it closely follows its key. `="false"` is an attribute."""
    pattern = re.compile(rf'(?<!=")({re.escape(piece.text)}|{re.escape(str(piece.value))})')
    match = pattern.search(rendering.text, after, after + _MOST_MARKUP_BEFORE_VALUE + len(piece.text))
    return match.span() if match else None


class ChatTemplate:
    """A tokenizer's template with a study's `chat_arguments`. A chat that it refuses is a ValueError."""

    def __init__(self, tokenizer: Any, arguments: Mapping[str, Any]) -> None:
        self.tokenizer, self.arguments = tokenizer, dict(arguments)
        self.name = self.arguments.pop("chat_template", None)
        self.exists = bool(self.name or tokenizer.chat_template)
        added = tokenizer.added_tokens_decoder.values()
        special = {*tokenizer.all_special_tokens, *(token.content for token in added if token.special)}
        self.special = sorted(special, key=lambda token: (-len(token), token))
        self.special_ids = tokenizer.convert_tokens_to_ids(self.special)
        self._quoted = re.compile("|".join([*map(re.escape, self.special), "zqx7"]))
        self.special.append("zqx7")  # so that no text can pass for a mark

    def _source(self, chat: Chat) -> str:
        if self.exists:
            return _CLOCK + self.tokenizer.get_chat_template(self.name, list(chat.tools) or None)
        if chat.roles != [USER]:
            raise ValueError(
                "this is a chat, but the model has no chat template. Use an instruction-tuned one, or join the "
                "columns with data.template."
            )
        return _BARE

    def _disguised(self, value: Any) -> Any:
        """With each special token, in any text inside it, replaced by a mark."""
        if isinstance(value, str):
            return self._quoted.sub(lambda match: _QUOTE.format(self.special.index(match[0])), value)
        if isinstance(value, dict):
            return {self._disguised(key): self._disguised(item) for key, item in value.items()}
        return list(map(self._disguised, value)) if isinstance(value, list | tuple) else value

    def _without_quotes(self, chat: Chat) -> Chat:
        turns = [turn.changed(lambda _, value: self._disguised(value)) for turn in chat.turns]
        turns = [replace(turn, extra=self._disguised(turn.extra)) for turn in turns]
        return Chat(tuple(turns), tuple(self._disguised(chat.tools)))

    def _unmarked(self, marked: str) -> Rendering:
        rendering, parts = Rendering(""), []
        length, done, start = 0, 0, None
        for match in _MARK.finditer(marked):
            parts.append(marked[done : match.start()])
            length, done = length + len(parts[-1]), match.end()
            if match["quote"]:
                parts.append(self.special[int(match["quote"])])
                rendering.quotes.append((length, length := length + len(parts[-1])))
            elif not match["end"]:
                start = length
            elif start is not None:
                rendering.regions.setdefault(int(match["end"]), (start, length))  # a result may repeat a call's name
                start = None
        rendering.text = "".join(parts) + marked[done:]
        return rendering

    def _apply(
        self, chat: Chat, style: _Style, *, in_tags: Container[int] = (), opened: bool | None = None
    ) -> Rendering:
        source, messages = self._source(chat), []
        for index, turn in enumerate(chat.turns):
            if index in in_tags:
                turn = replace(turn, content=turn.inline, reasoning="")
            message = as_message(replace(turn, token_ids=()))
            if turn.role == "developer" and "developer" not in source:
                message["role"] = SYSTEM
            if style.content_beside_calls:
                message.setdefault("content", "")
            if style.content_in_parts and "content" in message:
                message["content"] = [{"type": "text", "text": message["content"]}]
            for call in message.get("tool_calls", ()) if style.arguments_as_text else ():
                if not isinstance(arguments := call["function"]["arguments"], str):
                    call["function"]["arguments"] = json.dumps(arguments, ensure_ascii=False, default=str)
            messages.append(message)
        options = {**self.arguments, "chat_template": source, "tokenize": False}
        options |= {"tools": list(chat.tools)} if chat.tools else {}
        options |= {} if opened is None else {"add_generation_prompt": opened, "continue_final_message": False}
        return self._unmarked(self.tokenizer.apply_chat_template(messages, **options))

    def _styles(self, chat: Chat) -> Iterator[_Style]:
        for_calls = (False, True) if any(turn.calls for turn in chat.turns) else (False,)
        for_reasoning = (False, True) if chat.turns[-1].reasoning else (False,)
        return itertools.starmap(_Style, itertools.product(for_reasoning, (False, True), for_calls, for_calls))

    @cached_property
    def has_reasoning_field(self) -> bool:
        """Does the template ever write one out? If not, reasoning goes into the content, in tags."""
        asked, thought = Turn(USER, "a"), Turn(ASSISTANT, "", "a thought")
        call, result = Call("f", {"b": "c"}, "call00000"), Turn(TOOL, "d", extra={"tool_call_id": "call00000"})
        for turns in ([replace(thought, content="b")], [replace(thought, calls=(call,)), result]):
            trial = Chat((asked, *turns))
            for style in self._styles(trial):
                with suppress(*_TEMPLATE_ERRORS):
                    if thought.reasoning in self._apply(trial, style).text:
                        return True
        return False

    @cached_property
    def shows_tools(self) -> bool:
        """Does the template write out the definitions of the tools on offer?"""
        function = {"name": "a_tool", "description": "b", "parameters": {"type": "object", "properties": {}}}
        with suppress(ValueError):
            return "a_tool" in self.render(Chat((Turn(USER, "a"),), ({"type": "function", "function": function},))).text
        return True  # it looked at them

    def as_text(self, text: str, *, but: Container[str]) -> Rendering:
        """A text in which every special token is a quotation, `but` for some."""
        return Rendering(text, quotes=[match.span() for match in self._quoted.finditer(text) if match[0] not in but])

    def _located(self, chat: Chat, style: _Style, opened: bool | None) -> Rendering:
        in_tags = [index for index, turn in enumerate(chat.turns) if turn.reasoning or turn.tags]
        if in_tags and self.has_reasoning_field:
            in_tags = in_tags[-1:] if style.last_reasoning_in_tags else []
        safe = self._without_quotes(chat)
        rendering = self._apply(safe, style, in_tags=in_tags, opened=opened)
        rendering.has_tags = any(not chat.turns[index].tags for index in in_tags)
        marked = self._apply(_marked(safe), style, in_tags=in_tags, opened=opened)
        moved = _aligned(marked.text, rendering.text)  # a template that trims or searches a text can notice the marks
        for index, piece in enumerate(chat.pieces):
            region = None
            if not isinstance(piece.value, str) and index - 1 in rendering.regions:
                region = _find_value(rendering, piece, after=rendering.regions[index - 1][1])
            elif index in marked.regions:
                start, end = moved[list(marked.regions[index])].tolist()
                region = (start, end) if _is_whole(piece, rendering.text[start:end]) else None
            if region:
                rendering.regions[index] = region
            elif piece.kind == REASONING and piece.turn < len(chat.turns) - 1:
                rendering.forgotten.append(index)
            elif piece.text:
                rendering.lost.append(piece)
        return rendering

    def render(self, chat: Chat, *, opened: bool | None = None) -> Rendering:
        """In the style that loses the least. `opened` ends it with the markup that invites the assistant's turn;
        by default the arguments decide that."""
        renderings, refusals = [], []
        self._source(chat)
        for style in self._styles(chat):
            try:
                rendering = self._located(chat, style, opened)
            except _TEMPLATE_ERRORS as error:
                refusals.append(error)
                continue
            arguments = (call.arguments for turn in chat.turns for call in turn.calls)
            if any(isinstance(each, dict) and each and str(each) in rendering.text for each in arguments):
                continue  # it wanted text, and printed a Python dict
            if not rendering.lost:
                return rendering
            renderings.append(rendering)
        if not renderings:
            raise ValueError(f"the model's chat template cannot hold this chat, and refuses it: {refusals[0]}")
        return min(renderings, key=lambda rendering: len(rendering.lost))

    def shared_markup(self, rendering: Rendering, start: int, chat: Chat) -> tuple[int, str]:
        """`chat` has its last piece end at `start` in the rendering. Returns how far the rendering goes on as it would
        if a reply to `chat` were invited, and the rest of that invitation."""
        if not self.exists:
            return start, ""
        opened = self.render(chat, opened=True)
        markup = opened.text[opened.end :]
        shared = shared_length(markup, rendering.text[start : start + len(markup)])
        return start + shared, markup[shared:]
