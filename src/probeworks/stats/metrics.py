"""Classification metrics with intervals by group, their chance levels, and thresholds."""

import math
from dataclasses import replace

import numpy as np

from probeworks.stats.finite import require_finite
from probeworks.stats.intervals import Jackknife, Resampled


class _Ranking:
    """Scores sorted once, so that each subset's ranking metrics take linear time."""

    def __init__(self, labels: np.ndarray, scores: np.ndarray) -> None:
        levels, self.level = np.unique(require_finite(scores, "Scores"), return_inverse=True)
        self.labels, self.size = labels, len(levels)

    def counts(self, keep: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (
            np.bincount(self.level, keep & self.labels, self.size),
            np.bincount(self.level, keep & ~self.labels, self.size),
        )

    def average_precision(self, keep: np.ndarray) -> float:
        positives, negatives = (counts[::-1] for counts in self.counts(keep))
        precision = positives.cumsum() / np.maximum((positives + negatives).cumsum(), 1)
        return (positives * precision).sum() / positives.sum()


def _trials(labels: np.ndarray, jackknife: Jackknife) -> int:
    return min(jackknife.groups_among(labels), jackknife.groups_among(~labels))


def _pairs(labels: np.ndarray, scores: np.ndarray, strata: np.ndarray | None) -> np.ndarray:
    """[unit, 2]: of a unit's pairs with the other class in its stratum, those in the right order (ties count
    half), and all of them."""
    levels, level = np.unique(require_finite(scores, "Scores"), return_inverse=True)
    first = np.zeros_like(level) if strata is None else strata * len(levels)
    pairs = np.empty((len(labels), 2))
    for side, is_positive in ((labels, True), (~labels, False)):
        others, start = np.sort((first + level)[~side]), first[side]
        edges = (start, start + level[side], start + level[side] + 1, start + len(levels))
        lowest, tied, above, end = (np.searchsorted(others, edge) for edge in edges)
        middle = (tied + above) / 2
        pairs[side] = np.column_stack([middle - lowest if is_positive else end - middle, end - lowest])
    return pairs


def _independent_cases(labels: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> float:
    """The number of coin flips whose share varies as much as an AUROC of these units does by chance.

    A group's units count for less the more alike their scores are, which both classes together show.
    """
    if labels.all() or not labels.any():
        return np.inf
    cells = np.unique(2 * groups + labels, return_inverse=True)[1]
    sizes = np.bincount(cells)
    within = ((scores - (np.bincount(cells, scores) / sizes)[cells]) ** 2).sum() / max(len(cells) - len(sizes), 1)
    total = sum(scores[side].var() * side.sum() for side in (labels, ~labels)) / max(len(cells) - 2, 1)
    likeness = np.clip(1 - within / total, 0, 1) if total else 1.0
    positives, negatives = (side.sum() / (1 + likeness * (sizes[cells[side]].mean() - 1)) for side in (labels, ~labels))
    return float(3 * positives * negatives / (positives + negatives + 1))  # from the Mann-Whitney variance


def auroc(
    labels: np.ndarray, scores: np.ndarray, jackknife: Jackknife, *, folds: np.ndarray | None = None
) -> Resampled:
    """With `folds`, only rows of one fold are compared: different folds' probes have different scales."""
    pairs = _pairs(labels, scores, folds)
    inside = _pairs(labels, scores, jackknife.bundles + (0 if folds is None else folds * jackknife.count))
    # Leaving a bundle out removes its units' pairs, of which those inside it are counted twice.
    lost = np.column_stack([np.bincount(jackknife.bundles, own, jackknife.count) for own in (pairs - inside / 2).T])
    total = pairs[labels].sum(axis=0)
    compared = pairs[:, 1] > 0
    cases = _independent_cases(labels[compared], scores[compared], jackknife.codes[compared])
    with np.errstate(invalid="ignore"):
        return Resampled(np.divide(*total), np.divide(*(total - lost).T), _trials(labels, jackknife), cases=cases)


def auroc_within(
    labels: np.ndarray, scores: np.ndarray, jackknife: Jackknife, strata: np.ndarray, least_groups: int = 2
) -> Resampled | None:
    """Over the pairs that lie in one stratum, such as a group. None if fewer groups than so many hold any."""
    positives, sizes = np.bincount(strata, labels), np.bincount(strata)
    is_mixed = ((positives > 0) & (positives < sizes))[strata]
    groups = min(jackknife.groups_among(is_mixed & side) for side in (labels, ~labels))
    if groups < least_groups:
        return None
    return replace(auroc(labels, scores, jackknife, folds=strata), trials=groups, groups=groups)


def ranking_metrics(labels: np.ndarray, scores: np.ndarray, jackknife: Jackknife) -> dict[str, Resampled]:
    """AUROC and, where groups hold both classes, the AUROC within them."""
    within = auroc_within(labels, scores, jackknife, jackknife.codes)
    return {"auroc": auroc(labels, scores, jackknife), **({"within_group_auroc": within} if within else {})}


def readings_at(labels: np.ndarray, scores: np.ndarray, threshold: float, jackknife: Jackknife) -> dict[str, Resampled]:
    """The ranking metrics, recall and false alarms, as far as the classes that are there allow."""
    sides = {"recall": labels, "fpr": ~labels}
    rates = {name: jackknife.share(scores > threshold, side) for name, side in sides.items() if side.any()}
    return ranking_metrics(labels, scores, jackknife) | rates if len(rates) == 2 else rates


def plain_auroc(labels: np.ndarray, scores: np.ndarray, folds: np.ndarray | None = None) -> float:
    """The value alone."""
    with np.errstate(invalid="ignore"):
        return float(np.divide(*_pairs(labels, scores, folds).sum(axis=0)))


def f1(labels: np.ndarray, flagged: np.ndarray, jackknife: Jackknife) -> Resampled:
    trials, chances = _trials(labels, jackknife), flagged.astype(float) + labels
    ratio = jackknife.ratio(2.0 * (flagged & labels), chances)
    return replace(ratio, trials=trials, groups=trials, cases=float((flagged | labels).sum()))


def classification_metrics(
    labels: np.ndarray, scores: np.ndarray, threshold: float, jackknife: Jackknife
) -> dict[str, Resampled]:
    flagged, trials = scores > threshold, _trials(labels, jackknife)
    recall, false_positives = jackknife.share(flagged, labels), jackknife.share(flagged, ~labels)
    gain = recall - false_positives
    return {
        **ranking_metrics(labels, scores, jackknife),
        "average_precision": jackknife.resample(_Ranking(labels, scores).average_precision, trials=trials),
        "accuracy": jackknife.share(flagged == labels),
        "balanced_accuracy": Resampled((1 + gain.value) / 2, (1 + gain.replicates) / 2, trials, groups=trials),
        "f1": f1(labels, flagged, jackknife),
        "precision": jackknife.share(labels, flagged),
        "recall": recall,
        "fpr": false_positives,
    }


def chance_levels(labels: np.ndarray, flagged: np.ndarray) -> dict[str, float]:
    """Accuracy's is never firing; the others' is firing at random, as often as the classifier does."""
    rate, fired = float(labels.mean()), float(flagged.mean())
    return {
        "auroc": 0.5,
        "within_group_auroc": 0.5,
        "average_precision": rate,
        "accuracy": 1 - rate,
        "balanced_accuracy": 0.5,
        "f1": 2 * rate * fired / (rate + fired),
        "precision": rate,
        "recall": fired,
        "fpr": fired,
    }


def balanced_threshold(labels: np.ndarray, scores: np.ndarray) -> float:
    """The cut with the best balanced accuracy, midway between two scores."""
    levels = np.unique(scores)
    positives, negatives = _Ranking(labels, scores).counts(np.ones(len(labels), bool))
    # In whole numbers, so that rounding cannot break a tie.
    gain = negatives.cumsum() * positives.sum() - positives.cumsum() * negatives.sum()
    best = int(gain.argmax())
    return float(levels[best : best + 2].mean())


def strict_threshold(negatives: np.ndarray, rate: float, operating: float = -np.inf) -> tuple[float, float]:
    """A threshold no looser than the `operating` one, and the false-positive rate that this many negatives support.

    A new negative beats the k-th highest of n with probability k / (n + 1), so 1% needs 99 of them.
    """
    rank = max(1, math.floor(rate * (len(negatives) + 1)))
    return max(float(np.sort(negatives)[-rank]), operating), max(rate, 1 / (len(negatives) + 1))
