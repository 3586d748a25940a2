"""95% intervals by a delete-a-group jackknife with a t quantile."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtri, stdtr, stdtrit

TAIL = 0.025
MOST_REPLICATES = 100


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} [{self.low:.3f}, {self.high:.3f}]"

    def less(self, constant: float) -> Estimate:
        return Estimate(self.value - constant, self.low - constant, self.high - constant)


def unseen_share(trials: int) -> float:
    """The largest share of cases that so many trials could all have missed."""
    return 1 - TAIL ** (1 / trials) if trials else 1.0


def wilson_interval(share: float, cases: float) -> tuple[float, float]:
    """Of a share among independent cases."""
    weight = float(ndtri(TAIL)) ** 2 / cases
    centre = (share + weight / 2) / (1 + weight)
    half = (weight * share * (1 - share) + weight**2 / 4) ** 0.5 / (1 + weight)
    return centre - half, centre + half


def _bounded(value: float, half: float, scale: str) -> Estimate:
    """By the delta method: on Fisher's scale, or on the logarithm of the distance from the bound."""
    with np.errstate(over="ignore"):
        if scale == "correlation":
            inside = np.clip(value, -1 + 1e-9, 1 - 1e-9)
            low, high = np.tanh(np.arctanh(inside) + np.array([-half, half]) / (1 - inside**2))
            return Estimate(value, min(float(low), value), max(float(high), value))
        distance = max(value if scale == "positive" else 1 - value, 1e-300)
        near, far = (distance * np.exp(np.array([-half, half]) / distance)).tolist()
    return Estimate(value, near, far) if scale == "positive" else Estimate(value, 1 - far, 1 - near)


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
    groups: float = np.inf  # those that its error is estimated from, where a rare class makes them few
    cases: float = np.inf  # for a share: its interval is no narrower than that of so many independent cases
    paired: float | None = None  # for a difference of two shares: the groups that bear on it
    scale: Literal["positive", "below_one", "correlation"] | None = None  # the bounds of one that is not a share

    def __sub__(self, other: Resampled) -> Resampled:
        groups = min(self.groups, other.groups, self.trials or np.inf, other.trials or np.inf)
        trials = groups if self.trials and other.trials else None
        return Resampled(self.value - other.value, self.replicates - other.replicates, groups=groups, paired=trials)

    def _spread(self) -> tuple[Any, Any]:
        """The standard error, and Welch's degrees of freedom for groups and seeds together."""
        count = len(self.replicates)
        by_group = (count - 1) / count * ((self.replicates - self.value) ** 2).sum(axis=0)
        total = by_group + self.seed_variance
        with np.errstate(all="ignore"):
            own_freedom = max(min(count, self.groups) - 1, 1)
            if self.scale in ("positive", "below_one"):  # errors have long tails, so a few groups can carry them all
                squares = (self.replicates - self.value) ** 2
                own_freedom = np.fmin(own_freedom, squares.sum() ** 2 / (squares**2).sum())
            freedom = total**2 / (by_group**2 / own_freedom + self.seed_variance**2 / max(self.seeds - 1, 1))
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
        if self.scale:
            return _bounded(value, half, self.scale)
        if self.paired and value and half < 1e-9:  # every group agrees, but so many could have missed one that does not
            unseen = unseen_share(int(self.paired))
            return Estimate(value, max(value - unseen, -1.0), min(value + unseen, 1.0))
        if self.trials is None:
            return Estimate(value, value - half, value + half)
        if not 1e-12 < value < 1 - 1e-12:
            # Every replicate agrees, so bound it as that many Bernoulli trials that all came out alike.
            unseen = unseen_share(self.trials)
            return Estimate(1.0, 1 - unseen, 1.0) if value > 0.5 else Estimate(0.0, 0.0, unseen)
        half /= value * (1 - value)  # the delta method, to the logit scale
        # A few groups can agree by chance, and then the jackknife sees too little error.
        low, high = wilson_interval(value, self.cases)
        return Estimate(
            value, min(float(expit(logit(value) - half)), low), max(float(expit(logit(value) + half)), high)
        )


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
            return Resampled(statistic(self.bundles >= 0), replicates, trials, groups=trials or np.inf)

    def ratio(self, top: np.ndarray, bottom: np.ndarray) -> Resampled:
        """The sum of `top` (rows first, any shape) over the sum of `bottom`."""
        tops = np.zeros((self.count, *top.shape[1:]))
        np.add.at(tops, self.bundles, top)
        bottoms = np.bincount(self.bundles, bottom, self.count).reshape(-1, *[1] * (top.ndim - 1))
        with np.errstate(invalid="ignore", divide="ignore"):
            return Resampled(tops.sum(0) / bottoms.sum(), (tops.sum(0) - tops) / (bottoms.sum() - bottoms))

    def mean(self, values: np.ndarray) -> Resampled:
        return self.ratio(values, np.ones(len(values)))

    def class_gap(self, values: np.ndarray, labels: np.ndarray) -> Resampled:
        """The positives' mean less the negatives'."""
        gap = self.ratio(values * labels, labels) - self.ratio(values * ~labels, ~labels)
        return replace(gap, groups=min(self.groups_among(labels), self.groups_among(~labels)))

    def share(self, hits: np.ndarray, among: np.ndarray | None = None) -> Resampled:
        """Hits out of chances, as masks or as counts per row. Of no chances it is 0, and could be anything."""
        among = np.ones(len(hits), bool) if among is None else among
        if not among.any():
            return Resampled(0.0, np.full(self.count, np.nan), trials=0)
        groups = self.groups_among(among > 0)
        return replace(self.ratio(hits * (among > 0), among), trials=groups, groups=groups, cases=float(among.sum()))


def across_seeds(runs: Sequence[Resampled]) -> Resampled:
    """The mean of runs on the same rows, with their disagreement added to its error."""
    values = np.array([run.value for run in runs])
    variance = values.var(axis=0, ddof=1) / len(runs) if len(runs) > 1 else 0.0
    replicates = np.mean([run.replicates for run in runs], axis=0)
    return replace(runs[0], value=values.mean(axis=0), replicates=replicates, seed_variance=variance, seeds=len(runs))


def mean_of(values: Sequence[float] | np.ndarray) -> Resampled:
    """The mean of independent draws."""
    return Jackknife(np.arange(len(values))).mean(np.asarray(values, float))


def median(values: np.ndarray, among: np.ndarray, jackknife: Jackknife) -> Estimate:
    """Of the `values` where `among` is true. A jackknife of a median does not converge, so this is Woodruff's
    interval: that of the share below the median, turned into quantiles. Ties are broken by a fixed shuffle."""
    own = np.flatnonzero(among)
    ordered = own[np.lexsort([np.random.default_rng(0).permutation(len(own)), values[own]])]
    is_below = np.isin(np.arange(len(values)), ordered[: len(own) // 2])
    _, low, high = jackknife.share(is_below, among).estimate()
    bounds = (
        np.quantile(values[own], min(low, 0.5), method="lower"),
        np.quantile(values[own], max(high, 0.5), method="higher"),
    )
    return Estimate(float(np.median(values[own])), *map(float, bounds))


def estimate_rows(readings: Mapping[str, Resampled], **keys: Any) -> list[dict[str, Any]]:
    """A table row for each metric."""
    return [{**keys, "metric": metric, **value.estimate()._asdict()} for metric, value in readings.items()]
