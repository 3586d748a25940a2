"""The one row type, whatever file it came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from probeworks.config.schema import MAIN
from probeworks.data.chat import SYSTEM, Chat, Span

OUTSIDE = "O"  # the class of tokens that no span covers


@dataclass
class Row:
    """Every span counts characters of `text`. For a chat that is `Chat.text`, and for token ids the ids with spaces
    between."""

    text: str
    number: int = 0  # position among the input's data rows
    record: str = ""  # what it came from, with any other rows of the same record or prompt
    place: str = "the text"  # for messages
    source: str = MAIN
    model: str | None = None  # set where the row is one model's own transcript
    chat: Chat | None = None
    ids: list[int] | None = None
    read: list[Span] | None = None  # None reads everything
    at_prompt_end: bool = False  # whether the last token before the model would answer is read in their place
    answer: int | None = None  # where the answer to the rest begins, if anything that is read lies in one
    window: Span | None = None  # what is left of the text once it is cut to the length limit
    label: str | None = None
    numbers: list[float] = field(default_factory=list)  # in place of a label: one for each label column
    tags: list[tuple[int, int, str | None]] | None = None  # labelled spans; None as a class leaves one out
    has_untagged: bool = False  # whether text that no span covers is there to count as the class OUTSIDE
    fields: dict[str, list[Span]] = field(default_factory=dict)  # where each column of a template landed
    marks: dict[str, list[Span]] = field(default_factory=dict)
    prompt: str = ""
    answers: dict[str, str] = field(default_factory=dict)
    outside: dict[str, float] = field(default_factory=dict)
    slices: dict[str, str] = field(default_factory=dict)  # its value in each column of `data.slices`
    given_group: str | None = None
    group: str = ""
    part: str = ""
    overlaps: bool = False  # a transfer row with a relative in the main `train` or `calibration`

    @property
    def classes(self) -> set[str]:
        if self.label is not None:
            return {self.label}
        named = {name for _, _, name in self.tags or () if name is not None}
        return named | {OUTSIDE} if self.has_untagged else named

    @property
    def own_words(self) -> str:
        """The text without a system prompt, which unrelated chats share."""
        if self.chat is None:
            return self.text
        return "\n".join(piece.text for piece in self.chat.pieces if piece.role != SYSTEM)

    @property
    def seen(self) -> Span:
        """What a model has taken in by the last token that is read."""
        start, end = self.window or (0, len(self.text))
        read = self.read if self.read is not None else [(start, end)]
        last = max((stop for first, stop in read if first < end), default=end)
        if self.tags and not self.has_untagged:
            last = min(last, max(stop for _, stop, _ in self.tags))
        return start, min(end, last)

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"chat": self.chat and self.chat.as_json()}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> Row:
        fields: dict[str, Any] = stored | {"chat": stored["chat"] and Chat.from_json(stored["chat"])}
        return Row(**fields)


def common_turns(rows: Sequence[Row]) -> list[str] | None:
    """The roles of these chats in order, or [] if they vary. None unless every row is a chat."""
    if any(row.chat is None for row in rows):
        return None
    orders = {tuple(row.chat.roles) for row in rows if row.chat}
    return list(orders.pop()) if len(orders) == 1 else []
