"""The model and the form of input that a probe was trained on. With any other, its scores would mean nothing."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any

from probeworks.common.errors import StudyError, listing
from probeworks.config.data import Data
from probeworks.data.chat import ASSISTANT, USER, Chat, Turn
from probeworks.data.content import fits_template, read_content, with_read_rule
from probeworks.data.files import read_sheet
from probeworks.data.reading import text_columns
from probeworks.data.records import Column, Sheet
from probeworks.data.rows import Row
from probeworks.model.core import Model
from probeworks.model.example import Example
from probeworks.model.sites import Site
from probeworks.model.tokenise import Tokeniser, rows_from


@dataclass(frozen=True)
class InputForm:
    """Empty for a probe that was made by hand, which takes any model and plain text."""

    model: dict[str, Any] = field(default_factory=dict)  # how to load it, and digests of its weights and tokenizer
    data: dict[str, Any] = field(default_factory=dict)  # the settings that turned rows into tokens
    turns: list[str] | None = None  # for a probe of chats: their roles in order, or [] if those vary

    @cached_property
    def settings(self) -> Data:
        return Data.model_validate(self.data)

    @property
    def reads_answers(self) -> bool:
        """Was it trained to read what follows a prompt?"""
        read = self.settings.read
        of_another_role = bool(read.roles) and not read.parts and ASSISTANT not in map(str.lower, read.roles)
        has_none = bool(self.turns) and ASSISTANT not in (self.turns or ())
        return not (read.prompt_end or read.regex or of_another_role or has_none)

    def limit(self, model: Model) -> int | None:
        """In tokens."""
        return model.tokeniser(self.settings.max_tokens).limit

    def require_same(self, model: Model, site: Site | None = None) -> None:
        """Refuse other weights, or another tokenizer. Of weights that were never seen, only the name is known.

        With a `site`, only what is read there matters.
        """
        if self.model and self.model["identity"] is None:
            names = PurePath(self.model["name"]).name, self.model["revision"]  # the hub's folders are named by commit
            if PurePath(model.network.name_or_path).name not in names:
                raise StudyError(
                    f"This probe was fitted to activations of {self.model['name']}, and this model has another name. "
                    "Load that one."
                )
        elif self.model and not model.has_identity(self.model["identity"], site):
            raise StudyError(
                f"This probe was trained on {self.model['name']}, and this model's weights are different, "
                "so its scores would mean nothing. Load that model, with the adapter that it had and no other."
            )
        trained, given = dict(self.model.get("tokenizer") or {}), model.tokenizer_identity
        if self.turns is None:
            trained.pop("chat template", None)
        if different := [what for what in given if what in trained and trained[what] != given[what]]:
            raise StudyError(
                f"This tokenizer differs in its {different[0]} from the one that the probe was trained with, so the "
                "model would see other tokens. Use that tokenizer."
            )

    def as_trained(self, row: Row, *, is_prompt: bool = False) -> Row:
        """A bare text in the form of the training rows, or an error."""
        if row.chat is not None or row.ids is not None:
            return row
        if self.turns is not None:
            if not is_prompt and self.turns != ["user"]:
                turns = f" with the turns {listing(self.turns)}" if self.turns else ""
                raise StudyError(
                    f"{row.place} is a bare text, and this probe was trained on chats{turns}. "
                    "Give a list of messages, each with a role and its content."
                )
            return replace(row, chat=Chat((Turn(USER, row.text),)))
        template = self.data.get("template")
        if template and not is_prompt and not fits_template(template, row.text):
            raise StudyError(f"{row.place} is not in the form that this probe was trained on. Fill in {template!r}.")
        return row

    def rows(self, texts: Any, *, are_prompts: bool = False) -> list[Row]:
        """From texts, chats or lists of token ids. A prompt need not yet hold what the probe reads."""
        read = self.settings.read
        if read.field is not None or read.spans is not None:
            raise StudyError("This probe reads a template field or marked spans. Give it a file: probeworks.score.")
        if self.settings.first_wrong is not None and not are_prompts:
            raise StudyError("This probe reads one step of a list at a time. Give it a file: probeworks.score.")
        rows = []
        for row in rows_from(texts):
            if row.chat is None:
                row = self.as_trained(replace(row, text=row.text.strip()), is_prompt=are_prompts)
            try:
                rows.append(with_read_rule(row, read))
            except ValueError as error:
                if not are_prompts:
                    raise StudyError(f"{row.place}: {error}") from error
                rows.append(replace(row, read=[]))
        return rows

    def read(self, source: Any, text: Column | None = None) -> tuple[Sheet, list[Row]]:
        """A file or a DataFrame, read as the study's data was, with no need of labels. `text` names another column.

        Each row's `number` is its record's place in the sheet. A bare text is left for `as_trained`.
        """
        changes = {} if text is None else {"text": text, "template": None, "chat": None}
        settings, rows = Data.model_validate(self.data | changes), []
        source = source if hasattr(source, "columns") else str(source)
        sheet = read_sheet(source, text_columns(settings), settings, labelled=False)
        for number, record in enumerate(sheet.records):
            for column in settings.text.values() if isinstance(settings.text, dict) else [settings.text]:
                rows.append(replace(read_content(record, column, settings)[0], number=number))
        return sheet, rows

    def _tokeniser(self, model: Model, too_long: str, **options: bool) -> Tokeniser:
        data = self.settings
        chats = {"chat_arguments": data.chat_arguments, "as_generated": data.as_generated}
        return model.tokeniser(data.max_tokens, too_long=too_long, **chats, **options)

    def examples(self, model: Model, rows: Sequence[Row], *, opened: bool = False) -> list[Example]:
        """One for each row, tokenised as the training rows were. If `opened`, a chat invites the assistant's turn."""
        too_long = self.settings.too_long.replace("drop", "error")  # a row that was asked about cannot be dropped
        examples = self._tokeniser(model, too_long, keep_pieces=True, opened=opened)(_unlabelled(rows))
        if None in examples:
            raise StudyError(f"{rows[examples.index(None)].place}: the length limit cuts off all that the probe reads.")
        return [example for example in examples if example]

    def fitting(self, model: Model, rows: Sequence[Row], *, may_cut: bool = False) -> list[Example | None]:
        """The same, with None for a row that the chat template cannot hold, or that is past the length limit. If it
        `may_cut`, such a row is cut where the study's were."""
        tokenise = self._tokeniser(model, self.settings.too_long if may_cut and self.settings.cuts else "drop")

        def alone(row: Row) -> Example | None:
            with suppress(StudyError):
                return tokenise([row])[0]
            return None

        rows = _unlabelled(rows)
        return list(map(alone, rows)) if any(row.chat for row in rows) else tokenise(rows)


def _unlabelled(rows: Sequence[Row]) -> list[Row]:
    return [replace(row, label=None, numbers=[], tags=None, answers={}) for row in rows]
