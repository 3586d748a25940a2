"""Metrics for many classes, with intervals by group. `labels` are [unit] class numbers, and `log_probs` are
[unit, class]. A mean over classes covers those that occur in `labels`."""

from collections.abc import Sequence

import numpy as np

from probeworks.stats.intervals import Jackknife, Resampled
from probeworks.stats.metrics import auroc, f1, plain_auroc


def _macro(each: Sequence[Resampled]) -> Resampled:
    """The mean of shares. It rests on no more groups than its rarest class does."""
    value, replicates = np.mean([own.value for own in each]), np.mean([own.replicates for own in each], axis=0)
    groups = min(own.trials or 0 for own in each)
    with np.errstate(divide="ignore"):
        cases = len(each) ** 2 / np.sum([1 / own.cases for own in each])
    return Resampled(value, replicates, groups, groups=groups, cases=float(cases))


def plain_macro_auroc(labels: np.ndarray, log_probs: np.ndarray, folds: np.ndarray | None = None) -> float:
    """The value alone."""
    return float(np.mean([plain_auroc(labels == own, log_probs[:, own], folds) for own in np.unique(labels)]))


def macro_auroc(
    labels: np.ndarray, log_probs: np.ndarray, jackknife: Jackknife, folds: np.ndarray | None = None
) -> Resampled:
    """The mean of each class's AUROC against the rest."""
    return _macro([auroc(labels == own, log_probs[:, own], jackknife, folds=folds) for own in np.unique(labels)])


def class_metrics(labels: np.ndarray, log_probs: np.ndarray, jackknife: Jackknife, own: int) -> dict[str, Resampled]:
    """Of one class, where the likeliest is the one predicted."""
    is_own, said = labels == own, log_probs.argmax(axis=1) == own
    return {
        "auroc": auroc(is_own, log_probs[:, own], jackknife),
        "recall": jackknife.share(said, is_own),
        "f1": f1(is_own, said, jackknife),
    }


def multiclass_metrics(labels: np.ndarray, log_probs: np.ndarray, jackknife: Jackknife) -> dict[str, Resampled]:
    accuracy = {"accuracy": jackknife.share(log_probs.argmax(axis=1) == labels)}
    if len(present := np.unique(labels)) < 2:
        return accuracy
    each = [class_metrics(labels, log_probs, jackknife, own) for own in present]
    return {
        "macro_auroc": _macro([own["auroc"] for own in each]),
        **accuracy,
        "balanced_accuracy": _macro([own["recall"] for own in each]),
        "macro_f1": _macro([own["f1"] for own in each]),
    }


def multiclass_chance(labels: np.ndarray, log_probs: np.ndarray) -> dict[str, float]:
    """Accuracy's is always saying the commonest class; the others' is guessing as often as the probe says each."""
    present, count = np.unique(labels), log_probs.shape[1]
    rate, said = (np.bincount(own, minlength=count)[present] / len(own) for own in (labels, log_probs.argmax(axis=1)))
    return {
        "macro_auroc": 0.5,
        "accuracy": float(rate.max()),
        "balanced_accuracy": float(said.mean()),
        "macro_f1": float(np.mean(2 * rate * said / (rate + said))),
    }
