"""Which figures the tables allow, and writing each as SVG and PDF, the same bytes every time."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import matplotlib.style
from matplotlib.figure import Figure

from probeworks.common.parallel import side_by_side
from probeworks.report.figures.audits import attack, leakage, steering
from probeworks.report.figures.probing import curves, depth, layers, positions
from probeworks.report.figures.training import arm_curves, arm_readings, arm_scores, arm_sweep, head_changes, heads
from probeworks.report.findings import ModelFindings

# Each figure, and the table without which it is not drawn.
FIGURES = {
    layers: "readability",
    positions: "positions",
    curves: "curves",
    leakage: "leakage",
    steering: "steering",
    attack: "obfuscation",
    arm_readings: "arm_means",
    arm_curves: "arm_curves",
    arm_scores: "arm_scores",
    arm_sweep: "arm_sweep",
    heads: "heads",
    head_changes: "head_changes",
}


def _write(draw: Callable[[], Figure], stem: Path, style: Path) -> None:
    with matplotlib.style.context(["default", style]):
        figure = draw()
        figure.savefig(f"{stem}.svg", metadata={"Date": None, "Creator": None})
        figure.set_layout_engine("none")  # it has been laid out once
        figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None, "Creator": None, "Producer": None})


def draw_all(models: Sequence[ModelFindings], folder: Path, style: Path, processes: int) -> None:
    drawings: dict[str, Callable[[], Figure]] = {
        draw.__name__ + model.suffix: partial(draw, model)
        for model in models
        for draw, table in FIGURES.items()
        if model.has(table)
    }
    if len(models) > 1:
        drawings["depth"] = partial(depth, models)
    calls = [(draw, folder / name, style) for name, draw in drawings.items()]
    list(side_by_side(_write, calls, min(processes, len(calls))))
