"""Answers, and the store that keeps them by all that decides them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from probeworks.common.errors import StudyError
from probeworks.common.progress import log
from probeworks.common.storage import digest, read_json, write_json
from probeworks.data.chat import ASSISTANT, Chat, Turn
from probeworks.data.messages import as_message, with_inline_reasoning
from probeworks.generation.prompts import Prompt


@dataclass(frozen=True)
class Answer:
    """`text` is what the `token_ids` spell, after any `<think>` that the prompt opened. One that is `cut_off` reached
    the limit."""

    text: str
    token_ids: list[int]
    cut_off: bool

    @property
    def turn(self) -> Turn:
        return with_inline_reasoning(Turn(ASSISTANT, self.text.strip(), token_ids=tuple(self.token_ids)))

    def after(self, prompt: Prompt) -> Chat:
        return prompt.chat.followed_by(self.turn)

    def messages(self, prompt: Prompt) -> list[dict[str, Any]]:
        """The whole chat, in the form that a study reads."""
        own = {"role": ASSISTANT, "content": self.text.strip(), "token_ids": self.token_ids}
        return [*map(as_message, prompt.chat.turns), own]


class AnswerStore:
    """A file for each batch in `folder`, which must belong to one model. Without a folder, nothing is kept."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder

    @cached_property
    def answers(self) -> dict[str, Answer]:
        """By key."""
        answers: dict[str, Answer] = {}
        for path in sorted(self.folder.glob("*.json")) if self.folder else ():
            try:
                stored = read_json(path)["answers"]
            except StudyError, KeyError:
                stored = None
            if digest(stored) != path.stem:
                log.warning("The stored answers in %s are damaged, and will be generated again.", path.name)
                path.unlink(missing_ok=True)
            else:
                answers |= {key: Answer(**fields) for key, fields in stored.items()}
        return answers

    def add(self, answers: Mapping[str, Answer]) -> None:
        self.answers.update(answers)
        if self.folder:
            stored = {key: vars(answer) for key, answer in answers.items()}
            write_json(self.folder / f"{digest(stored)}.json", {"answers": stored}, indent=None)


def save_answers(path: str | Path, answers: Mapping[int, list[Answer]]) -> None:
    """`answers` holds each row's samples."""
    write_json(Path(path), {"rows": [(row, list(map(vars, own))) for row, own in answers.items()]}, indent=None)


def load_answers(path: str | Path) -> dict[int, list[Answer]]:
    return {row: [Answer(**fields) for fields in own] for row, own in read_json(Path(path))["rows"]}
