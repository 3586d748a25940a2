"""The one chat type, however it was saved, and the pieces of text that it holds."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

Span = tuple[int, int]
SYSTEM, USER, ASSISTANT, TOOL = "system", "user", "assistant", "tool"
REASONING, CONTENT, TOOL_CALLS = "reasoning", "content", "tool_calls"
THINK, THINK_END = "<think>", "</think>"
THINK_TAGS = (f"{THINK}\n", f"\n{THINK_END}\n\n")

Change = Callable[[str, Any], Any]  # from a piece's kind and value to its new value


def _changed_leaves(value: Any, change: Change) -> Any:
    if isinstance(value, dict):
        return {change(TOOL_CALLS, str(key)): _changed_leaves(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_changed_leaves(item, change) for item in value]
    return value if value in (None, "") else change(TOOL_CALLS, value)


@dataclass(frozen=True)
class Call:
    """A call of a tool. `arguments` are an object, or text where the model wrote no valid JSON."""

    name: str
    arguments: dict[str, Any] | str
    id: str = ""


@dataclass(frozen=True)
class Turn:
    role: str
    content: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    tags: tuple[str, ...] = ()  # what stood before and after the reasoning, if it was written inside the content
    token_ids: tuple[int, ...] = ()  # as the model generated them
    extra: dict[str, Any] = field(default_factory=dict)  # the message's other fields, which a template may use

    @property
    def inline(self) -> str:
        """The reasoning in tags, then the content."""
        if not (self.reasoning or self.tags):
            return self.content
        opening, closing = self.tags or THINK_TAGS
        return opening + self.reasoning + closing + self.content

    def changed(self, change: Change) -> Turn:
        """With each piece changed, in the order in which a model writes them."""
        reasoning = self.reasoning and change(REASONING, self.reasoning)
        is_otherwise_empty = not (self.reasoning or self.calls)
        content = change(CONTENT, self.content) if self.content or is_otherwise_empty else ""
        calls = []
        for call in self.calls:
            calls.append(Call(change(TOOL_CALLS, call.name), _changed_leaves(call.arguments, change), call.id))
        return replace(self, reasoning=reasoning, content=content, calls=tuple(calls))


@dataclass(frozen=True)
class Piece:
    """A turn's reasoning or content, or one name, key or value in its tool calls."""

    turn: int
    role: str
    kind: str
    value: Any  # text, or a number or boolean among a call's arguments
    start: int  # in the chat's text

    @cached_property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else json.dumps(self.value, default=str)

    @property
    def span(self) -> Span:
        return self.start, self.start + len(self.text)


@dataclass(frozen=True)
class Chat:
    turns: tuple[Turn, ...]
    tools: tuple[dict[str, Any], ...] = ()  # those on offer, as JSON schemas

    @cached_property
    def pieces(self) -> list[Piece]:
        pieces: list[Piece] = []
        for index, turn in enumerate(self.turns):

            def collect(kind: str, value: Any, index: int = index) -> Any:
                start = pieces[-1].span[1] + 1 if pieces else 0
                pieces.append(Piece(index, self.turns[index].role, kind, value, start))
                return value

            turn.changed(collect)
        return pieces

    @property
    def text(self) -> str:
        """Its pieces, with a line end between each two."""
        return "\n".join(piece.text for piece in self.pieces)

    @property
    def roles(self) -> list[str]:
        return [turn.role for turn in self.turns]

    def passages(self) -> dict[tuple[int, str], Span]:
        """The span of each turn's reasoning, content and tool calls, by turn and kind."""
        spans: dict[tuple[int, str], Span] = {}
        for piece in self.pieces:
            start, _ = spans.get((piece.turn, piece.kind), piece.span)
            spans[piece.turn, piece.kind] = start, piece.span[1]
        return spans

    @property
    def answer_turn(self) -> int | None:
        """The assistant's first turn after the user's last, with all its later calls and their results."""
        roles = self.roles
        asked = max((index for index, role in enumerate(roles) if role == USER), default=0)
        return next((index for index in range(asked + 1, len(roles)) if roles[index] == ASSISTANT), None)

    @property
    def answer_start(self) -> int | None:
        """Of that turn, in the text."""
        turn = self.answer_turn
        return next((piece.start for piece in self.pieces if piece.turn == turn), None)

    def prompt(self) -> Chat:
        """All that comes before the answer."""
        return replace(self, turns=self.turns[: self.answer_turn])

    def followed_by(self, turn: Turn) -> Chat:
        return replace(self, turns=(*self.turns, turn))

    def as_json(self) -> dict[str, Any]:
        turns = [vars(turn) | {"calls": list(map(asdict, turn.calls))} for turn in self.turns]
        return {"turns": turns, "tools": self.tools}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> Chat:
        turns = []
        for turn in stored["turns"]:
            calls = tuple(Call(**call) for call in turn["calls"])
            tuples = {"calls": calls, "tags": tuple(turn["tags"]), "token_ids": tuple(turn["token_ids"])}
            turns.append(Turn(**turn | tuples))
        return Chat(tuple(turns), tuple(stored["tools"]))
