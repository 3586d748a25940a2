"""How well a linear classifier reads the concept at each site, and which one becomes the probe."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from probeworks.common.parallel import side_by_side
from probeworks.common.progress import Progress, log
from probeworks.model.sites import Site
from probeworks.probing.features import Features
from probeworks.probing.fit import best_C, cross_validate, mean_difference, unconverged
from probeworks.stats.intervals import Jackknife, Resampled
from probeworks.stats.metrics import auroc


@dataclass(frozen=True)
class Cell:
    """One site and pooling, at its best C."""

    site: Site
    pooling: str
    C: float
    scores: np.ndarray  # out of fold
    auroc: Resampled
    mean_difference_auroc: Resampled


Candidate = tuple[Site, str, Sequence[float]]  # with the values of C to try


def _evaluate(
    candidate: Candidate, features: Features, labels: np.ndarray, folds: np.ndarray, jackknife: Jackknife, device: Any
) -> Cell | None:
    site, pooling, grid = candidate
    scores = cross_validate(features, labels, folds, grid, device)
    if not scores:
        log.warning("No fit converged at %s with %s pooling, so it is left out.", site, pooling)
        return None
    C, simple = best_C(scores, labels, folds), np.empty(len(labels))
    for fold in np.unique(folds):
        direction = mean_difference(features.take(folds != fold), labels[folds != fold])
        simple[folds == fold] = features.score(direction)[folds == fold]
    both = (auroc(labels, values, jackknife, folds=folds) for values in (scores[C], simple))
    return Cell(site, pooling, C, scores[C], *both)


def sweep(
    candidates: Sequence[Candidate],
    load: Callable[[Site, str], Features],
    labels: np.ndarray,
    folds: np.ndarray,
    jackknife: Jackknife,
    *,
    processes: int = 1,
    device: Any = None,
) -> list[Cell]:
    """Cross-validate every candidate, holding only about one site's features for each process."""
    calls = ((candidate, load(*candidate[:2]), labels, folds, jackknife, device) for candidate in candidates)
    cells, progress = [], Progress(len(candidates), "sites")
    with threadpool_limits(1):  # these products are too small to share, so whole fits run side by side
        for cell in side_by_side(_evaluate, calls, 1 if device else min(processes, len(candidates))):
            cells += [cell] if cell else []
            progress.advance()
    return cells


def choose(cells: Sequence[Cell], blocks: int) -> Cell:
    """The earliest interior layer within one standard error of the best, at its best site and pooling."""
    if not cells:
        raise unconverged()
    eligible = [cell for cell in cells if cell.site.is_interior(blocks)] or list(cells)
    best = max(eligible, key=lambda cell: cell.auroc.value)
    error = best.auroc.standard_error
    close = [cell for cell in eligible if cell.auroc.value >= best.auroc.value - (error if np.isfinite(error) else 0)]
    return min(close, key=lambda cell: (cell.site.blocks_below, -cell.auroc.value))
