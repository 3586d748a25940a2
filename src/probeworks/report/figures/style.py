"""Colours and small drawing helpers. The palette is Okabe and Ito's, and markers repeat what colour says."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont
from matplotlib.ticker import MaxNLocator

from probeworks.report.glyphs import not_in_fonts, visible

BLUE, ORANGE, GREEN, PINK, SKY, RED, GREY = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#6B6B6B"
SERIES = list(zip((BLUE, RED, GREEN, PINK, ORANGE, SKY), "os^Dv<", strict=True))
ARM_STYLES = {"base": (GREY, "D"), "task": (BLUE, "o"), "evade": (RED, "s"), "control": (GREEN, "^")}
WIDTH = 5.5  # inches: a single-column paper's text


def drawable(text: str, most: int = 28) -> str:
    """A user's name for something, as the figure font can show it."""
    text = text if len(text) <= most else text[: most - 1] + "…"
    return visible(text, not_in_fonts(text, [findfont("DejaVu Sans")]))


def panels(columns: int = 1, height: float = 2.1, rows: int = 1, **options: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(WIDTH, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options).ravel()


def band(axes: Axes, rows: pd.DataFrame, x: str, style: tuple[str, str], label: str, **options: Any) -> None:
    rows = rows.sort_values(x)
    axes.plot(rows[x], rows.value, color=style[0], marker=style[1], label=label, **options)
    axes.fill_between(rows[x], rows.low, rows.high, color=style[0], alpha=0.14, linewidth=0)


def points(axes: Axes, rows: pd.DataFrame, labels: Sequence[str], styles: Sequence[tuple[str, str]]) -> None:
    """An estimate and its interval on each line, the first at the top."""
    for place, (row, (colour, marker)) in enumerate(zip(rows.itertuples(), styles, strict=True)):
        axes.plot([row.low, row.high], [place, place], color=colour)
        axes.plot(row.value, place, color=colour, marker=marker, markersize=4.5)
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="y", visible=False)


def reference(axes: Axes, *, x: float | None = None, y: float | None = None, label: str | None = None) -> None:
    draw = axes.axvline if x is not None else axes.axhline
    draw(x if x is not None else y, color="black", linestyle=":", linewidth=0.8, label=label, zorder=1)  # type: ignore[arg-type]


def whole_ticks(axis: Any, most: int = 8) -> None:
    axis.set_major_locator(MaxNLocator(most, integer=True, min_n_ticks=1))


def legend_below(figure: Figure, columns: int = 4) -> None:
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    figure.legend(list(entries.values()), list(entries), loc="outside lower center", ncols=columns)
