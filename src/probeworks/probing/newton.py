"""Many narrow logistic regressions of the same labels at once, by Newton's method.

One at a time, a solver spends far longer in Python than on a head's few dozen features.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import expit

MOST_STEPS, MOST_HALVINGS = 50, 20


def _losses(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
    return ((softplus - labels * logits) * weights).sum(axis=1, dtype=float)


def newton_path(
    values: np.ndarray, labels: np.ndarray, weights: np.ndarray, values_of_C: Sequence[float], tolerance: float
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each C, the coefficients [fit, width + 1] with the intercept last, and whether each fit converged.

    `values` are standardised [fit, unit, width], and `labels` and `weights` [unit]. Each C starts from the last.
    """
    values = np.concatenate([values, np.ones_like(values[:, :, :1])], axis=2)
    labels, weights = labels.astype(values.dtype), weights.astype(values.dtype)
    coefficients, logits = np.zeros_like(values[:, 0]), np.zeros_like(values[:, :, 0])
    for C in values_of_C:
        penalty = np.append(np.full(values.shape[2] - 1, 1 / C), 0).astype(values.dtype)
        losses = _losses(logits, labels, weights) + coefficients**2 @ penalty / 2
        for _ in range(MOST_STEPS):
            predicted = expit(logits)
            gradient = np.vecmat(weights * (predicted - labels), values) + penalty * coefficients
            converged = np.abs(gradient).max(axis=1) <= tolerance * len(labels)
            if converged.all():
                break
            scaled = values * np.sqrt(weights * predicted * (1 - predicted))[:, :, None]
            step = np.linalg.solve(scaled.mT @ scaled + np.diag(penalty + 1e-6), gradient[:, :, None])[:, :, 0]
            change, size = np.matvec(values, step), np.ones_like(step[:, :1])
            for _ in range(MOST_HALVINGS):
                tried, tried_logits = coefficients - size * step, logits - size * change
                tried_losses = _losses(tried_logits, labels, weights) + tried**2 @ penalty / 2
                overshot = tried_losses > losses * (1 + 1e-5)
                if not overshot.any():
                    break
                size[overshot] /= 2
            coefficients, logits, losses = tried, tried_logits, tried_losses
        yield coefficients, converged
