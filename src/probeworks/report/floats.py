"""The numbered things in a document. Captions are Markdown; everything else in them is plain text."""

import math
from dataclasses import dataclass
from pathlib import Path

HEAT_RANGE = 2.5  # standard deviations from the threshold at which a token's colour is full


@dataclass
class Float:
    name: str
    caption: str
    number: int


@dataclass
class Picture(Float):
    stem: Path  # with .svg and .pdf beside it


@dataclass
class Table(Float):
    header: list[str]
    rows: list[list[str]]
    columns: str  # for each: l (left), r (right), w (wraps) or v (a verdict)
    searchable: bool = False


@dataclass
class Token:
    text: str
    score: float | None
    heat: float  # from -1, far under the threshold, to 1
    marked: bool

    @staticmethod
    def scored(text: str, score: float, threshold: float, spread: float, *, marked: bool = False) -> Token:
        if math.isnan(score):
            return Token(text, None, 0.0, marked)
        return Token(text, score, max(-1, min(1, (score - threshold) / spread / HEAT_RANGE)), marked)

    @property
    def colour(self) -> str:
        """Pale enough for black text."""
        full = (230, 130, 30) if self.heat > 0 else (86, 160, 225)
        return "".join(f"{round(255 + (channel - 255) * abs(self.heat) * 0.85):02X}" for channel in full)


@dataclass
class HeatMap(Float):
    lines: list[tuple[str, list[Token]]]
