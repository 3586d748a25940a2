"""Any linear scikit-learn estimator as a family of probes."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils.validation import has_fit_parameter

from probeworks.common.errors import StudyError
from probeworks.data.target import ManyClasses, Numbers, OneAgainstRest, Target
from probeworks.probing.features import Features
from probeworks.probing.learner import Grid, Learner
from probeworks.probing.outputs import linear_probe
from probeworks.probing.probe import Probe


def _is_argmax(fitted: Any, values: np.ndarray) -> bool:
    """An SVC's `coef_` has a row for each pair of classes, which for three looks like one for each class."""
    outputs = np.squeeze(values[:8] @ fitted.coef_.T + fitted.intercept_)
    own = fitted.decision_function(values[:8])
    return own.shape == outputs.shape and np.allclose(own, outputs, rtol=1e-3, atol=1e-3)


class Estimator(Learner):
    """Fits clones to standardised features, with the classes balanced where the estimator takes weights."""

    targets = (OneAgainstRest, ManyClasses, Numbers)

    def __init__(self, estimator: Any, *, tunes_C: bool = True) -> None:
        self.name = type(estimator).__name__
        if not isinstance(estimator, BaseEstimator):
            raise StudyError(f"{self.name} is neither a probeworks.Learner nor a scikit-learn estimator.")
        parameters = estimator.get_params()
        self.estimator = clone(estimator)
        if parameters.get("random_state", 0) is None:
            self.estimator.set_params(random_state=0)
        self.tunes_C = tunes_C and "C" in parameters
        self.takes_alpha = parameters.get("C") == "deprecated"  # scikit-learn is replacing C by its inverse
        self.takes_weights = has_fit_parameter(estimator, "sample_weight") and not parameters.get("class_weight")

    def aimed_at(self, target: Target) -> Self:
        if isinstance(target, Numbers if is_classifier(self.estimator) else ManyClasses):
            raise StudyError(f"{self.name} cannot fit this target ({target.kind}). Use another family.")
        return super().aimed_at(target)

    def grid(self, values_of_C: Sequence[float]) -> Grid:
        return sorted(values_of_C) if self.tunes_C else [None]

    def fit(self, features: Features, labels: np.ndarray, C: float | None) -> Probe:
        [probe] = self.fit_path(features, labels, [C])
        if probe is None:
            raise StudyError(f"{self.name} did not converge, so it has no result. Raise max_iter in its arguments.")
        return probe

    def fit_path(self, features: Features, labels: np.ndarray, grid: Grid, device: Any = None) -> list[Probe | None]:
        labels = features.per_vector(labels)
        values, mean, scale = features.standardised()
        weights = {"sample_weight": self.target.weights(labels)} if self.takes_weights else {}
        path: list[Probe | None] = []
        for C in grid:
            fitted = clone(self.estimator)
            if C is not None:
                fitted.set_params(**{"alpha": 1 / C} if self.takes_alpha else {"C": C})
            try:
                fitted.fit(values, labels.astype(int) if labels.ndim == 1 else np.squeeze(labels), **weights)
            except ValueError as error:
                raise StudyError(f"{self.name} cannot be fitted: {error}") from error
            if not hasattr(fitted, "coef_"):
                raise StudyError(f"{self.name} is not linear: it has no coef_. Write a probeworks.Learner for it.")
            if isinstance(self.target, ManyClasses) and not _is_argmax(fitted, values):
                raise StudyError(f"{self.name} has no linear score for each class. Name one class in data.positive.")
            limit = getattr(fitted, "max_iter", None) or 0
            ran_out = 0 < limit <= np.max(getattr(fitted, "n_iter_", None) or 0)
            probe = linear_probe(self.target, labels, fitted.coef_, fitted.intercept_, mean, scale)
            path.append(None if ran_out else probe)
        return path
