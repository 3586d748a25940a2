"""Class-balanced logistic regression on standardised features, tuned by grouped cross-validation."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import sklearn
from scipy.sparse import issparse
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from probeworks.common.errors import StudyError
from probeworks.probing.features import Features, Linear
from probeworks.stats.finite import require_finite
from probeworks.stats.metrics import plain_auroc

MOST_ITERATIONS = 1000
SWEEP_TOLERANCE, FINAL_TOLERANCE = 1e-4, 1e-7  # on the largest entry of the gradient
PRECISE_BYTES = 256 << 20  # past this, a final fit stays in float32

# Convergence is judged from the gradient below; catching warnings is not safe across threads.
warnings.filterwarnings("ignore", category=ConvergenceWarning)


def standard_scale(mean: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """What to divide each feature by. A constant one still differs between batches by rounding, which must not be
    scaled up into a signal."""
    return np.where(spread > 1e-5 * np.abs(mean) + 1e-6 * np.sqrt(np.mean(mean**2)), spread, np.inf)


def _standardise(values: Any, dtype: type) -> tuple[Any, Any, Any]:
    if issparse(values):
        return values.astype(dtype), 0.0, 1.0
    mean = require_finite(values.mean(axis=0, dtype=np.float64), "Features")
    centred = np.subtract(values, mean.astype(dtype), dtype=dtype)
    spread = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(centred)).astype(float)
    scale = standard_scale(mean, spread)
    centred /= scale.astype(dtype)
    return centred, mean, scale


def _converged(solver: LogisticRegression, values: Any, labels: np.ndarray, balance: np.ndarray) -> bool:
    weight = solver.coef_[0]
    residual = (balance * (expit(values @ weight + solver.intercept_[0]) - labels)).astype(values.dtype)
    gradient = np.append(values.T @ residual + weight / solver.C, residual.sum()) / len(labels)
    return bool(np.abs(gradient).max() <= 10 * SWEEP_TOLERANCE)


def _placed(arrays: Sequence[Any], device: Any) -> Sequence[Any]:
    if device is None:
        return arrays
    import torch

    return [torch.as_tensor(array, dtype=torch.float32, device=device) for array in arrays]


def fit_path(
    features: Features, labels: np.ndarray, grid: Sequence[float], *, final: bool = False, device: Any = None
) -> list[Linear | None]:
    """A probe for each C in turn, each fit starting from the last. None where one did not converge.

    With a torch `device`, the solver's products run there. Convergence is always checked on the CPU.
    """
    labels = features.per_vector(labels)
    precise = final and features.values.size * 8 <= PRECISE_BYTES
    values, mean, scale = _standardise(features.values, np.float64 if precise else np.float32)
    balance = np.where(labels, 0.5 / labels.mean(), 0.5 / (1 - labels.mean()))
    tolerance = FINAL_TOLERANCE if precise else SWEEP_TOLERANCE
    solver = LogisticRegression(tol=tolerance, max_iter=MOST_ITERATIONS, warm_start=True)
    path: list[Linear | None] = []
    given, on_device = _placed((values, labels, balance), device), device is not None
    for C in grid:
        solver.C, solver.solver = C, "newton-cg" if precise else "lbfgs"
        with sklearn.config_context(assume_finite=True, skip_parameter_validation=True, array_api_dispatch=on_device):
            solver.fit(*given)
        if on_device:
            solver.coef_, solver.intercept_ = solver.coef_.cpu().numpy(), solver.intercept_.cpu().numpy()
        is_converged = _converged(solver, values, labels, balance)
        if not is_converged and solver.n_iter_[0] < MOST_ITERATIONS:
            # L-BFGS stops once float32 shows no change in the loss. Newton's method goes by the gradient.
            solver.set_params(solver="newton-cg").fit(values, labels, balance)
            is_converged = _converged(solver, values, labels, balance)
        weight = solver.coef_[0].astype(float) / scale
        linear = Linear(weight, float(solver.intercept_[0] - np.sum(weight * mean)))
        path.append(linear if is_converged else None)
    return path


def unconverged() -> StudyError:
    return StudyError("The probe's fit did not converge, so it has no result. Add smaller values to probe.c.")


def fit(features: Features, labels: np.ndarray, C: float, *, final: bool = True) -> Linear:
    [linear] = fit_path(features, labels, [C], final=final)
    if linear is None:
        raise unconverged()
    return linear


def mean_difference(features: Features, labels: np.ndarray) -> Linear:
    positive, negative = features.class_means(labels)
    return Linear(positive - negative, float(-(positive - negative) @ (positive + negative) / 2))


def cross_validate(
    features: Features, labels: np.ndarray, folds: np.ndarray, grid: Sequence[float], device: Any = None
) -> dict[float, np.ndarray]:
    """Out-of-fold scores for each C, smallest first, that converged in every fold."""
    scores = {C: np.empty(len(labels)) for C in sorted(grid)}
    for fold in np.unique(folds):
        held_out = features.take(folds == fold)
        path = fit_path(features.take(folds != fold), labels[folds != fold], list(scores), device=device)
        for C, linear in zip(list(scores), path, strict=True):
            if linear is None:
                del scores[C]
            else:
                scores[C][folds == fold] = held_out.score(linear)
    return scores


def best_C(scores: dict[float, np.ndarray], labels: np.ndarray, folds: np.ndarray) -> float:
    """Ties go to the stronger regularisation."""
    if not scores:
        raise unconverged()
    return max(scores, key=lambda C: plain_auroc(labels, scores[C], folds))


def tune(features: Features, labels: np.ndarray, folds: np.ndarray, grid: Sequence[float]) -> float:
    return best_C(cross_validate(features, labels, folds, grid), labels, folds)


def permuted_labels(labels: np.ndarray, groups: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Labels that mean nothing but are as alike within groups as the real ones.

    Each group takes another's run of labels, stretched to its own size and begun at a random place.
    """
    codes = np.unique(groups, return_inverse=True)[1]
    order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
    starts = np.cumsum(sizes) - sizes
    codes = codes[order]
    way_through = (np.arange(len(labels)) - starts[codes]) / sizes[codes]
    while True:  # a small group can miss the one positive of a large one
        donors, turns = generator.permutation(len(sizes))[codes], generator.random(len(sizes))[codes]
        permuted = np.empty_like(labels)
        permuted[order] = labels[order][starts[donors] + ((way_through + turns) % 1 * sizes[donors]).astype(int)]
        if permuted.any() == labels.any() and permuted.all() == labels.all():
            return permuted
