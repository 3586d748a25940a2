"""Which of the sweep's cells makes the probe."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probeworks.model.sites import RESIDUAL, Site
from probeworks.stats.intervals import Resampled


@dataclass(frozen=True)
class Cell:
    """One site, pooling and family, at its best C. At a site that holds heads, one of them."""

    site: Site
    pooling: str
    family: str
    C: float | None
    predictions: np.ndarray  # [unit, ...], out of fold
    metric: Resampled
    head: int | None = None


def _with_neighbours(cell: Cell, cells: Sequence[Cell]) -> float:
    """Half its own reading, and a quarter of each neighbouring layer's. The residual stream changes little from one
    to the next, so a peak in a single layer is mostly noise."""
    if cell.site.kind != RESIDUAL:
        return cell.metric.value
    alike = {other.site: other.metric.value for other in cells if other.pooling == cell.pooling}
    beside = [alike.get(Site(cell.site.layer + step), cell.metric.value) for step in (-1, 1)]
    return cell.metric.value / 2 + sum(beside) / 4


def choose(cells: Sequence[Cell], blocks: int) -> Cell:
    """Of the interior cells within one standard error of the best, the best with its neighbours; or the earliest."""
    eligible = [cell for cell in cells if cell.site.is_interior(blocks)] or list(cells)
    best = max(eligible, key=lambda cell: cell.metric.value)
    error = best.metric.standard_error
    least = best.metric.value - (error if np.isfinite(error) else 0)
    close = [cell for cell in eligible if cell.metric.value >= least]
    return max(close, key=lambda cell: (round(_with_neighbours(cell, cells), 6), -cell.site.blocks_below))
