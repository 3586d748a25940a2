"""Which figures the tables allow, and writing each as SVG and PDF, the same bytes every time."""

import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path

import matplotlib.style
from matplotlib.figure import Figure

from probeworks.audits.audit import Audit
from probeworks.audits.listing import built_in_audits
from probeworks.common.errors import StudyError
from probeworks.common.parallel import side_by_side
from probeworks.common.storage import adding_to
from probeworks.report.figures.components import head_probes, sparsity
from probeworks.report.figures.monitor import cascade, stress
from probeworks.report.figures.probing import curves, depth, layers, positions, prefixes
from probeworks.report.figures.targets import confusion, number_map, predicted
from probeworks.report.figures.training import arm_curves, arm_readings, arm_scores, arm_sweep, head_changes, heads
from probeworks.report.findings import Findings, ModelFindings

RASTER_DPI = 250  # of clouds of points
Drawing = tuple[Callable[[ModelFindings], Figure], str]  # with the table without which it is not drawn
FIGURES: dict[str, Drawing] = {
    "layers": (layers, "readability"),
    "positions": (positions, "positions"),
    "prefixes": (prefixes, "prefixes"),
    "curves": (curves, "curves"),
    "predicted": (predicted, "numbers"),
    "map": (number_map, "numbers"),
    "confusion": (confusion, "confusion"),
    "head_probes": (head_probes, "head_probes"),
    "sparsity": (sparsity, "sparsity"),
    "stress": (stress, "stress"),
    "cascade": (cascade, "cascade"),
    "arm_readings": (arm_readings, "arm_means"),
    "arm_curves": (arm_curves, "arm_means"),
    "arm_scores": (arm_scores, "arm_scores"),
    "arm_sweep": (arm_sweep, "arm_sweep"),
    "heads": (heads, "heads"),
    "head_changes": (head_changes, "head_changes"),
}


def _write(draw: Callable[[], Figure], stem: Path, style: Path) -> None:
    with matplotlib.style.context(["default", style]):
        figure = draw()
        figure.savefig(f"{stem}.svg", dpi=RASTER_DPI, metadata={"Date": None, "Creator": None})
        figure.set_layout_engine("none")  # it has been laid out once
        figure.savefig(
            f"{stem}.pdf", dpi=RASTER_DPI, metadata={"CreationDate": None, "Creator": None, "Producer": None}
        )


def draw_all(
    findings: Findings,
    extra_audits: Mapping[str, type[Audit]],
    folder: Path,
    style: Path,
    processes: int,
    earlier: Collection[str] = (),
) -> list[str]:
    """Draw into `folder`, and remove our figures that the study no longer has. Returns the names of those that it
    has, which the next call takes as `earlier`."""
    figures = dict(FIGURES)
    for audit in (*built_in_audits().values(), *extra_audits.values()):
        if audit.figure in (*figures, "depth"):
            raise StudyError(f"{audit.__name__} has a figure {audit.figure!r}, and that name is taken.")
        if audit.figure:
            figures[audit.figure] = audit.draw, audit.tables[0]
    drawings: dict[str, Callable[[], Figure]] = {}
    for model in findings.models:
        drawings |= {
            name + model.suffix: partial(draw, model) for name, (draw, table) in figures.items() if model.has(table)
        }
        if model.has("numbers") and model.select("numbers").column.nunique() != 2:
            del drawings["map" + model.suffix]
    if len(findings.models) > 1:
        drawings["depth"] = partial(depth, findings.models)
    with adding_to(folder) as fresh:
        calls = [(draw, fresh / name, style) for name, draw in drawings.items()]
        list(side_by_side(_write, calls, min(processes, len(calls))))

    current = set(drawings)
    for entry in findings.audits.values():
        current |= {entry.figure + m.suffix for m in findings.models if entry.figure and m.has(entry.tables[0])}
    ours = re.compile(rf"depth|({'|'.join(figures)})(-\d+)?")
    for path in [*folder.glob("*.svg"), *folder.glob("*.pdf")]:
        if path.stem not in current and (path.stem in earlier or ours.fullmatch(path.stem)):
            path.unlink()
    return sorted(current)
