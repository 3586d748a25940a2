"""Any linear scikit-learn estimator as a family of probes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import has_fit_parameter

from probeworks.common.errors import StudyError
from probeworks.probing.features import Features
from probeworks.probing.learner import Grid, Learner
from probeworks.probing.probe import LinearProbe, Probe


class Estimator(Learner):
    """Fits clones to standardised features, with the classes balanced where the estimator takes weights."""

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
                fitted.fit(values, labels.astype(int), **weights)
            except ValueError as error:
                raise StudyError(f"{self.name} cannot be fitted: {error}") from error
            if not hasattr(fitted, "coef_"):
                raise StudyError(f"{self.name} is not linear: it has no coef_. Write a probeworks.Learner for it.")
            limit = getattr(fitted, "max_iter", None) or 0
            ran_out = 0 < limit <= np.max(getattr(fitted, "n_iter_", None) or 0)
            probe = LinearProbe.from_standardised(np.ravel(fitted.coef_), np.ravel(fitted.intercept_)[0], mean, scale)
            path.append(None if ran_out else probe)
        return path
