"""Ridge regression on standardised features, for numbers."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve
from scipy.sparse import issparse
from sklearn import linear_model

from probeworks.data.target import Numbers
from probeworks.probing.families.logistic import PRECISE_BYTES
from probeworks.probing.features import Features
from probeworks.probing.learner import Grid, Learner
from probeworks.probing.outputs import linear_probe
from probeworks.probing.probe import Probe

SWEEP_TOLERANCE, FINAL_TOLERANCE = 1e-3, 1e-6  # of conjugate gradients, which sparse features need
# For a fold: the matrix to solve with, its right-hand side, and what turns a solution into held-out predictions.
System = tuple[np.ndarray, np.ndarray, Callable[[np.ndarray], np.ndarray]]


def _by_covariance(values: np.ndarray, labels: np.ndarray, folds: Sequence[np.ndarray]) -> Iterator[System]:
    """Each fold's products are made once, and the other folds' are the total less those."""
    parts = [values[fold] for fold in folds]
    grams, sums = [part.T @ part for part in parts], [part.sum(axis=0) for part in parts]
    crosses = [part.T @ labels[fold] for part, fold in zip(parts, folds, strict=True)]
    all_grams, all_sums, all_crosses = sum(grams), sum(sums), sum(crosses)
    for fold, part, gram, own_sum, cross in zip(folds, parts, grams, sums, crosses, strict=True):
        total, offset = all_sums - own_sum, labels[~fold].mean(axis=0)
        mean = total / int((~fold).sum())
        yield (
            all_grams - gram - np.outer(total, mean),
            all_crosses - cross - np.outer(total, offset),
            lambda weight, part=part, mean=mean, offset=offset: part @ weight - mean @ weight + offset,  # type: ignore[misc]
        )


def _by_kernel(values: np.ndarray, labels: np.ndarray, folds: Sequence[np.ndarray]) -> Iterator[System]:
    """The dual form, for fewer units than features. Centring the features centres the kernel's rows and columns."""
    kernel = values @ values.T
    for fold in folds:
        centred, offset = kernel[~fold], labels[~fold].mean(axis=0)
        centred -= centred.mean(axis=0)
        centred -= centred[:, ~fold].mean(axis=1, keepdims=True)
        yield (
            centred[:, ~fold],
            labels[~fold] - offset,
            lambda dual, across=centred[:, fold].T, offset=offset: across @ dual + offset,  # type: ignore[misc]
        )


class Ridge(Learner):
    """The penalty is 1 / `C`, and the same for every label column."""

    targets = (Numbers,)
    target = Numbers()

    def grid(self, values_of_C: Sequence[float]) -> Grid:
        return sorted(values_of_C)

    def fit(self, features: Features, labels: np.ndarray, C: float | None) -> Probe:
        dtype = np.float64 if features.values.size * 8 <= PRECISE_BYTES else np.float32
        return self._path(features, labels, [C], dtype, FINAL_TOLERANCE)[0]

    def fit_path(self, features: Features, labels: np.ndarray, grid: Grid, device: Any = None) -> list[Probe | None]:
        return list(self._path(features, labels, grid, np.float32, SWEEP_TOLERANCE))

    def _path(self, features: Features, labels: np.ndarray, grid: Grid, dtype: type, tolerance: float) -> list[Probe]:
        values, mean, scale = features.standardised(dtype)
        labels, offset, path = features.per_vector(labels), labels.mean(axis=0), []
        for C in grid:
            fitted = linear_model.Ridge(alpha=1 / (C or 1.0), tol=tolerance).fit(values, labels - offset)
            path.append(linear_probe(self.target, labels, fitted.coef_, fitted.intercept_ + offset, mean, scale))
        return path

    def cross_validate(
        self, features: Features, labels: np.ndarray, folds: np.ndarray, grid: Grid, device: Any = None
    ) -> dict[float | None, np.ndarray]:
        """The folds share the features' scale, which no label affects, and so share their costly products."""
        if issparse(features.values) or features.counts is not None:
            return super().cross_validate(features, labels, folds, grid, device)
        values, masks = features.standardised()[0], [folds == fold for fold in np.unique(folds)]
        systems = _by_kernel if len(values) * (1 - 1 / len(masks)) < values.shape[1] else _by_covariance
        offset, predictions = labels.mean(axis=0), {C: np.empty(labels.shape) for C in grid}
        each = systems(values, (labels - offset).astype(np.float32), masks)
        for fold, (matrix, right, predict) in zip(masks, each, strict=True):
            for C in list(predictions):
                penalised = matrix.copy().T  # symmetric, and now in the order in which LAPACK works in place
                np.fill_diagonal(penalised, matrix.diagonal() + 1 / (C or 1.0))
                try:
                    factor = cho_factor(penalised, lower=True, overwrite_a=True, check_finite=False)
                except LinAlgError:  # too small a penalty for float32
                    del predictions[C]
                else:
                    predictions[C][fold] = predict(cho_solve(factor, right, check_finite=False)) + offset
        return predictions
