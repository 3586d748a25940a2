"""95% intervals by a delete-a-group jackknife with a t quantile."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit, stdtr, stdtrit

TAIL = 0.025
MOST_REPLICATES = 100


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} [{self.low:.3f}, {self.high:.3f}]"


@dataclass(frozen=True)
class Resampled:
    """A statistic, or an array of them, on all the data and with each group left out in turn.

    Subtracting two that were made on the same rows gives a paired comparison.
    """

    value: Any
    replicates: np.ndarray
    trials: int | None = None  # for a share: the groups that bear on it
    seed_variance: Any = 0.0
    seeds: int = 1

    def __sub__(self, other: "Resampled") -> "Resampled":
        return Resampled(self.value - other.value, self.replicates - other.replicates)

    def _spread(self) -> tuple[Any, Any]:
        """The standard error, and Welch's degrees of freedom for groups and seeds together."""
        count = len(self.replicates)
        by_group = (count - 1) / count * ((self.replicates - self.value) ** 2).sum(axis=0)
        total = by_group + self.seed_variance
        with np.errstate(all="ignore"):
            freedom = total**2 / (by_group**2 / (count - 1) + self.seed_variance**2 / max(self.seeds - 1, 1))
        # Without enough groups to leave one out, nothing is known about the error.
        error = np.where(np.isnan(total) | (count < 2), np.inf, np.sqrt(total))
        return error, np.where(freedom >= 1, freedom, 1.0)

    @property
    def standard_error(self) -> float:
        return float(self._spread()[0])

    def half_width(self) -> Any:
        error, freedom = self._spread()
        return error * stdtrit(freedom, 1 - TAIL)

    def p_value(self) -> Any:
        """Two-sided, against zero."""
        error, freedom = self._spread()
        return 2 * stdtr(freedom, -np.abs(self.value) / np.maximum(error, 1e-12))

    def estimate(self) -> Estimate:
        value, half = float(self.value), float(self.half_width())
        if self.trials is None:
            return Estimate(value, value - half, value + half)
        if not 1e-12 < value < 1 - 1e-12:
            # Every replicate agrees, so bound it as that many Bernoulli trials that all came out alike.
            bound = TAIL ** (1 / self.trials) if self.trials else 0.0
            return Estimate(1.0, bound, 1.0) if value > 0.5 else Estimate(0.0, 0.0, 1 - bound)
        half /= value * (1 - value)  # the delta method, to the logit scale
        return Estimate(value, float(expit(logit(value) - half)), float(expit(logit(value) + half)))


class Jackknife:
    """Leaves out one group at a time; past 100 groups, one of 100 bundles of whole groups."""

    def __init__(self, groups: np.ndarray) -> None:
        names, self.codes = np.unique(groups, return_inverse=True)
        self.count = min(len(names), MOST_REPLICATES)
        self.bundles = np.random.default_rng(0).permutation(len(names))[self.codes] % self.count

    def groups_among(self, rows: np.ndarray) -> int:
        return len(np.unique(self.codes[rows]))

    def resample(self, statistic: Callable[[np.ndarray], Any], *, trials: int | None = None) -> Resampled:
        """`statistic` takes a mask of the rows to keep."""
        with np.errstate(invalid="ignore", divide="ignore"):
            replicates = np.array([statistic(self.bundles != left) for left in range(self.count)])
            return Resampled(statistic(self.bundles >= 0), replicates, trials)

    def ratio(self, top: np.ndarray, bottom: np.ndarray) -> Resampled:
        """The sum of `top` (rows first, any shape) over the sum of `bottom`."""
        tops = np.zeros((self.count, *top.shape[1:]))
        np.add.at(tops, self.bundles, top)
        bottoms = np.bincount(self.bundles, bottom, self.count).reshape(-1, *[1] * (top.ndim - 1))
        with np.errstate(invalid="ignore", divide="ignore"):
            return Resampled(tops.sum(0) / bottoms.sum(), (tops.sum(0) - tops) / (bottoms.sum() - bottoms))

    def mean(self, values: np.ndarray) -> Resampled:
        return self.ratio(values, np.ones(len(values)))

    def share(self, hits: np.ndarray, among: np.ndarray | None = None) -> Resampled:
        """Hits out of chances, as masks or as counts per row. Of no chances it is 0, and could be anything."""
        among = np.ones(len(hits), bool) if among is None else among
        if not among.any():
            return Resampled(0.0, np.full(self.count, np.nan), trials=0)
        return replace(self.ratio(hits * (among > 0), among), trials=self.groups_among(among > 0))


def across_seeds(runs: Sequence[Resampled]) -> Resampled:
    """The mean of runs on the same rows, with their disagreement added to its error."""
    values = np.array([run.value for run in runs])
    variance = values.var(axis=0, ddof=1) / len(runs) if len(runs) > 1 else 0.0
    replicates = np.mean([run.replicates for run in runs], axis=0)
    return Resampled(values.mean(axis=0), replicates, runs[0].trials, variance, len(runs))


def mean_of(values: Sequence[float] | np.ndarray) -> Resampled:
    """The mean of independent draws."""
    return Jackknife(np.arange(len(values))).mean(np.asarray(values, float))


def estimate_rows(found: Mapping[str, Resampled], **keys: Any) -> list[dict[str, Any]]:
    """A table row for each metric."""
    return [{**keys, "metric": metric, **value.estimate()._asdict()} for metric, value in found.items()]
