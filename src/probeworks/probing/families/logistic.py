"""Class-balanced logistic regression on standardised features: multinomial, for many classes."""

import os
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import sklearn
import torch
from scipy.special import expit, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from probeworks.data.target import ManyClasses, OneAgainstRest
from probeworks.probing.features import Features
from probeworks.probing.learner import Grid, Learner, unconverged
from probeworks.probing.newton import newton_path
from probeworks.probing.outputs import linear_probe
from probeworks.probing.probe import Probe

MOST_ITERATIONS = 1000
SWEEP_TOLERANCE, FINAL_TOLERANCE = 1e-4, 1e-7  # on the largest entry of the gradient
PRECISE_BYTES = 256 << 20  # past this, a final fit stays in float32

# Convergence is judged from the gradient below; catching warnings is not safe across threads.
warnings.filterwarnings("ignore", category=ConvergenceWarning)


def _converged(solver: LogisticRegression, values: Any, labels: np.ndarray, weights: np.ndarray) -> bool:
    logits = values @ solver.coef_.T + solver.intercept_
    predicted = expit(logits) if logits.shape[1] == 1 else softmax(logits, axis=1)
    wanted = labels[:, None] == np.unique(labels)[-logits.shape[1] :]
    residual = (weights[:, None] * (predicted - wanted)).astype(values.dtype)
    gradient = np.vstack([values.T @ residual + solver.coef_.T * solver.alpha, residual.sum(axis=0)]) / len(labels)
    return bool(np.abs(gradient).max() <= 10 * SWEEP_TOLERANCE)


class Logistic(Learner):
    """`C` is the inverse of the L2 penalty's weight."""

    targets = (OneAgainstRest, ManyClasses)

    def grid(self, values_of_C: Sequence[float]) -> Grid:
        return sorted(values_of_C)

    def fit(self, features: Features, labels: np.ndarray, C: float | None) -> Probe:
        [probe] = self._path(features, labels, [C], None, precise=features.values.size * 8 <= PRECISE_BYTES)
        if probe is None:
            raise unconverged()
        return probe

    def fit_path(self, features: Features, labels: np.ndarray, grid: Grid, device: Any = None) -> list[Probe | None]:
        return self._path(features, labels, grid, device, precise=False)

    def cross_validate_heads(
        self, features: Features, heads: int, labels: np.ndarray, folds: np.ndarray, grid: Grid
    ) -> list[dict[float | None, np.ndarray]]:
        if isinstance(self.target, ManyClasses) or features.counts is not None:
            return super().cross_validate_heads(features, heads, labels, folds, grid)

        def by_head(values: np.ndarray) -> np.ndarray:
            return values.astype(np.float32, copy=False).reshape(len(values), heads, -1).swapaxes(0, 1)

        scores, converged = np.empty((heads, len(grid), len(labels))), np.ones((heads, len(grid)), bool)
        for fold in np.unique(folds):
            kept = folds != fold
            values, mean, scale = features.take(kept).standardised()
            held_out, weights = by_head((features.values[~kept] - mean) / scale), self.target.weights(labels[kept])
            path = newton_path(by_head(values), labels[kept], weights, [C or 1.0 for C in grid], SWEEP_TOLERANCE)
            for index, (coefficients, done) in enumerate(path):
                scores[:, index, ~kept] = np.matvec(held_out, coefficients[:, :-1]) + coefficients[:, -1:]
                converged[:, index] &= done
        return [{C: scores[head, at] for at, C in enumerate(grid) if converged[head, at]} for head in range(heads)]

    def _path(
        self, features: Features, labels: np.ndarray, grid: Grid, device: Any, *, precise: bool
    ) -> list[Probe | None]:
        """Each fit starts from the last. The solver's products run on `device`, and convergence is checked here."""
        labels = features.per_vector(labels)
        values, mean, scale = features.standardised(np.float64 if precise else np.float32)
        weights = self.target.weights(labels)
        given, on_device = [values, labels, weights], device is not None
        if on_device:
            os.environ["SCIPY_ARRAY_API"] = "1"  # scikit-learn insists, though this solver gives scipy no tensor
            given = [torch.as_tensor(array, dtype=torch.float32, device=device) for array in given]
        tolerance = FINAL_TOLERANCE if precise else SWEEP_TOLERANCE
        solver = LogisticRegression(tol=tolerance, max_iter=MOST_ITERATIONS, warm_start=True)
        path: list[Probe | None] = []
        for C in grid:
            solver.alpha, solver.solver = 1 / (C or 1.0), "newton-cg" if precise else "lbfgs"
            with sklearn.config_context(
                assume_finite=True, skip_parameter_validation=True, array_api_dispatch=on_device
            ):
                solver.fit(*given)
            if on_device:
                solver.coef_, solver.intercept_ = solver.coef_.cpu().numpy(), solver.intercept_.cpu().numpy()
            is_converged = _converged(solver, values, labels, weights)
            if not is_converged and solver.n_iter_[0] < MOST_ITERATIONS:
                # L-BFGS stops once float32 shows no change in the loss. Newton's method goes by the gradient.
                solver.set_params(solver="newton-cg").fit(values, labels, weights)
                is_converged = _converged(solver, values, labels, weights)
            probe = linear_probe(self.target, labels, solver.coef_, solver.intercept_, mean, scale)
            path.append(probe if is_converged else None)
        return path
