"""The one row type, whatever file it came from."""

from dataclasses import dataclass, field
from typing import Any

from probeworks.config.schema import MAIN

Span = tuple[int, int]
OUTSIDE = "O"  # the class of tokens that no span covers


@dataclass
class Row:
    """Every span counts characters of `text`. For a chat that is its turns' contents, a line end between
    each two; for token ids, the ids with spaces between."""

    text: str
    number: int = 0  # position among the input's data rows
    place: str = "the text"  # for messages
    source: str = MAIN
    model: str | None = None  # set where the row is one model's own transcript
    messages: list[dict[str, Any]] | None = None
    ids: list[int] | None = None
    read: list[Span] | None = None  # None reads everything
    label: str | None = None
    tags: list[tuple[int, int, str | None]] | None = None  # labelled spans; None as a class leaves one out
    marks: dict[str, list[Span]] = field(default_factory=dict)
    prompt: str = ""
    answers: dict[str, str] = field(default_factory=dict)
    outside: dict[str, float] = field(default_factory=dict)
    given_group: str | None = None
    group: str = ""
    part: str = ""
    overlaps: bool = False  # a transfer row with a relative in the main `train` or `calibration`

    @property
    def classes(self) -> set[str]:
        if self.label is not None:
            return {self.label}
        return {OUTSIDE} | {name for _, _, name in self.tags or () if name is not None}

    @property
    def own_words(self) -> str:
        """The text without a system prompt, which unrelated chats share."""
        if self.messages is None:
            return self.text
        return "\n".join(message["content"] for message in self.messages if message["role"] != "system")

    def turns(self) -> list[Span]:
        spans, start = [], 0
        for message in self.messages or ():
            spans.append((start, start + len(message["content"])))
            start = spans[-1][1] + 1
        return spans
