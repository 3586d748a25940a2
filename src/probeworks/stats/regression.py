"""Metrics for numbers, with intervals by group. `labels` and `predictions` are [unit, column], and each metric is
the mean over the columns."""

from dataclasses import replace

import numpy as np
from scipy.stats import rankdata

from probeworks.stats.finite import require_finite
from probeworks.stats.intervals import Jackknife, Resampled


def _centred_products(first: np.ndarray, second: np.ndarray, jackknife: Jackknife) -> Resampled:
    """[column] covariances."""
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    product, left, right = (jackknife.mean(values) for values in (first * second, first, second))
    return Resampled(product.value, product.replicates - left.replicates * right.replicates)


def _over_variance(top: Resampled, labels: np.ndarray, jackknife: Jackknife) -> Resampled:
    """The mean over columns. It is NaN where a column does not vary."""
    variance = _centred_products(labels, labels, jackknife)
    least = np.where(np.ptp(labels, axis=0) > 0, 1e-10 * variance.value, np.inf)  # below it lies only rounding

    def divided(tops: np.ndarray, bottoms: np.ndarray) -> np.ndarray:
        return (tops / np.where(bottoms > least, bottoms, np.nan)).mean(axis=-1)

    return Resampled(divided(top.value, variance.value), divided(top.replicates, variance.replicates))


def plain_r2(labels: np.ndarray, predictions: np.ndarray) -> float:
    """The value alone, over the columns that vary."""
    varies = np.ptp(labels, axis=0) > 0
    errors = ((labels - require_finite(predictions, "Predictions")) ** 2).mean(axis=0)
    return float(1 - np.mean(errors[varies] / labels.var(axis=0)[varies]))


def r2(labels: np.ndarray, predictions: np.ndarray, jackknife: Jackknife) -> Resampled:
    """The share of these labels' variance that is explained. Their own mean would score 0."""
    errors = jackknife.mean((labels - require_finite(predictions, "Predictions")) ** 2)
    unexplained = _over_variance(errors, labels, jackknife)
    return Resampled(1 - unexplained.value, 1 - unexplained.replicates, scale="below_one")


def slope(labels: np.ndarray, predictions: np.ndarray, jackknife: Jackknife) -> Resampled:
    """How far the prediction moves for each unit that the label does. A constant offset does not change it."""
    return _over_variance(_centred_products(labels, predictions, jackknife), labels, jackknife)


def spearman(labels: np.ndarray, predictions: np.ndarray, jackknife: Jackknife) -> Resampled:
    """Predictions that are all alike have none."""

    def correlation(keep: np.ndarray) -> float:
        true, predicted = (rankdata(values[keep], axis=0) - (keep.sum() + 1) / 2 for values in (labels, predictions))
        sizes = np.linalg.norm(true, axis=0) * np.maximum(np.linalg.norm(predicted, axis=0), 1e-12)
        return float(np.mean((true * predicted).sum(axis=0) / sizes))

    return replace(jackknife.resample(correlation), scale="correlation")


def mean_error(labels: np.ndarray, predictions: np.ndarray, jackknife: Jackknife) -> Resampled:
    """Absolute, in the labels' own units."""
    return replace(jackknife.mean(np.abs(labels - predictions).mean(axis=1)), scale="positive")


def regression_metrics(labels: np.ndarray, predictions: np.ndarray, jackknife: Jackknife) -> dict[str, Resampled]:
    metrics = {"r2": r2, "spearman": spearman, "mae": mean_error}
    return {name: metric(labels, predictions, jackknife) for name, metric in metrics.items()}
