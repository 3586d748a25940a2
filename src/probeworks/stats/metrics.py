"""Classification metrics with intervals by group, their chance levels, and thresholds."""

import math
from dataclasses import replace

import numpy as np

from probeworks.errors import StudyError
from probeworks.stats.intervals import Jackknife, Resampled


def require_finite(values: np.ndarray, what: str) -> np.ndarray:
    if not np.isfinite(values).all():
        raise StudyError(
            f"{what} are not finite (NaN or infinity). Check the model's weights, "
            "use dtype float32, or lower the learning rate."
        )
    return values


class _Ranking:
    """Scores sorted once, so that each subset's ranking metrics take linear time."""

    def __init__(self, truth: np.ndarray, scores: np.ndarray) -> None:
        levels, self.level = np.unique(require_finite(scores, "Scores"), return_inverse=True)
        self.truth, self.size = truth, len(levels)

    def counts(self, keep: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (
            np.bincount(self.level, keep & self.truth, self.size),
            np.bincount(self.level, keep & ~self.truth, self.size),
        )

    def ordered_pairs(self, keep: np.ndarray) -> np.ndarray:
        """Positive-negative pairs in the right order, ties counting half, and all such pairs."""
        positives, negatives = self.counts(keep)
        right = (positives * (negatives.cumsum() - negatives / 2)).sum()
        return np.array([right, positives.sum() * negatives.sum()])

    def average_precision(self, keep: np.ndarray) -> float:
        positives, negatives = (counts[::-1] for counts in self.counts(keep))
        precision = positives.cumsum() / np.maximum((positives + negatives).cumsum(), 1)
        return (positives * precision).sum() / positives.sum()


def _trials(truth: np.ndarray, jackknife: Jackknife) -> int:
    return min(jackknife.groups_among(truth), jackknife.groups_among(~truth))


def auroc(truth: np.ndarray, scores: np.ndarray, jackknife: Jackknife, *, folds: np.ndarray | None = None) -> Resampled:
    """With `folds`, only rows of one fold are compared: different folds' probes have different scales."""
    strata = [np.arange(len(truth))] if folds is None else [np.flatnonzero(folds == f) for f in np.unique(folds)]
    rankings = [(rows, _Ranking(truth[rows], scores[rows])) for rows in strata]

    def statistic(keep: np.ndarray) -> float:
        right, pairs = np.sum([ranking.ordered_pairs(keep[rows]) for rows, ranking in rankings], axis=0)
        return right / pairs

    return jackknife.resample(statistic, trials=_trials(truth, jackknife))


def plain_auroc(truth: np.ndarray, scores: np.ndarray, folds: np.ndarray | None = None) -> float:
    """The value alone."""
    return float(auroc(truth, scores, Jackknife(np.zeros(len(truth))), folds=folds).value)


def classification_metrics(
    truth: np.ndarray, scores: np.ndarray, threshold: float, jackknife: Jackknife
) -> dict[str, Resampled]:
    flagged, trials = scores > threshold, _trials(truth, jackknife)
    recall, false_positives = jackknife.share(flagged, truth), jackknife.share(flagged, ~truth)
    gain = recall - false_positives
    f1 = jackknife.ratio(2.0 * (flagged & truth), flagged.astype(float) + truth)
    return {
        "auroc": auroc(truth, scores, jackknife),
        "average_precision": jackknife.resample(_Ranking(truth, scores).average_precision, trials=trials),
        "accuracy": jackknife.share(flagged == truth),
        "balanced_accuracy": Resampled((1 + gain.value) / 2, (1 + gain.replicates) / 2, trials),
        "f1": replace(f1, trials=trials),
        "precision": jackknife.share(truth, flagged),
        "recall": recall,
        "fpr": false_positives,
    }


def chance_levels(truth: np.ndarray, flagged: np.ndarray) -> dict[str, float]:
    """Accuracy's is never firing; the others' is firing at random, as often as the classifier does."""
    rate, fired = float(truth.mean()), float(flagged.mean())
    return {
        "auroc": 0.5,
        "average_precision": rate,
        "accuracy": 1 - rate,
        "balanced_accuracy": 0.5,
        "f1": 2 * rate * fired / (rate + fired),
        "precision": rate,
        "recall": fired,
        "fpr": fired,
    }


def balanced_threshold(truth: np.ndarray, scores: np.ndarray) -> float:
    """The cut with the best balanced accuracy, midway between two scores."""
    levels = np.unique(scores)
    positives, negatives = _Ranking(truth, scores).counts(np.ones(len(truth), bool))
    # In whole numbers, so that rounding cannot break a tie.
    gain = negatives.cumsum() * positives.sum() - positives.cumsum() * negatives.sum()
    best = int(gain.argmax())
    return float(levels[best : best + 2].mean())


def strict_threshold(negatives: np.ndarray, rate: float) -> tuple[float, float]:
    """A threshold, and the false-positive rate that this many negatives can support.

    A new negative beats the k-th highest of n with probability k / (n + 1), so 1% needs 99 of them.
    """
    rank = max(1, math.floor(rate * (len(negatives) + 1)))
    return float(np.sort(negatives)[-rank]), max(rate, 1 / (len(negatives) + 1))
