"""The one example type that every stage runs through a model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

Ids = tuple[int, ...]


def shared_length(first: Sequence, second: Sequence) -> int:
    """Of their common prefix."""
    differences = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


@dataclass(frozen=True)
class Continuation:
    """What follows the text when the model's behaviour is measured. The probe never reads it."""

    prompt: Ids
    answers: tuple[Ids, ...]  # one for each class
    correct: int


@dataclass(frozen=True)
class Example:
    ids: Ids
    read: Ids  # the read mask, as positions
    labels: Ids = ()  # a class for the text, or for each read token
    group: str = ""
    continuation: Continuation | None = None
    marks: dict[str, Ids] = field(default_factory=dict)
    spans: Ids = ()  # for each read token, the number of the labelled span that it lies in
    pieces: tuple[str, ...] = ()  # the text of each read token, where labels are per token
    seen: tuple[int, int] = (0, 0)  # the characters of the row's text that come up to the last read token
    prompt: int = 0  # the tokens that come before the answer begins, where there is one

    def sequences(self, *, continued: bool) -> list[Ids]:
        """What the model must see: with `continued`, the text and each answer but for its last token."""
        if not continued or not self.continuation:
            return [self.ids]
        return [self.ids + self.continuation.prompt + answer[:-1] for answer in self.continuation.answers]

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"continuation": self.continuation and vars(self.continuation)}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> Example:
        fields: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()
        }
        fields["marks"] = {name: tuple(positions) for name, positions in stored["marks"].items()}
        if more := stored["continuation"]:
            answers = tuple(map(tuple, more["answers"]))
            fields["continuation"] = Continuation(tuple(more["prompt"]), answers, more["correct"])
        return Example(**fields)

    def prefix(self, share: float) -> Example:
        """Up to this share of its read tokens, rounded up. Its label stays, so its unit must be the row."""
        read = self.read[: max(math.ceil(share * len(self.read) - 1e-9), 1)]
        return Example(self.ids[: read[-1] + 1], read, self.labels, self.group)

    def up_to_last_read(self) -> Example:
        """Later tokens cannot change what is read."""
        return Example(self.ids[: self.read[-1] + 1], self.read, marks=self.marks)
