"""The direction from the negatives' mean to the positives', and its like for many classes and for numbers."""

import numpy as np

from probeworks.data.target import ManyClasses, Numbers, OneAgainstRest
from probeworks.probing.features import Features
from probeworks.probing.learner import Learner
from probeworks.probing.outputs import linear_probe
from probeworks.probing.probe import LinearProbe, Probe


class MeanDifference(Learner):
    """For two classes, its score is zero half way between their means."""

    targets = (OneAgainstRest, ManyClasses, Numbers)

    def fit(self, features: Features, labels: np.ndarray, C: float | None = None) -> Probe:
        if isinstance(self.target, Numbers):
            return self._along_covariance(features.values, features.per_vector(labels))
        if isinstance(self.target, ManyClasses):
            return self._nearest_mean(features.values, features.per_vector(labels))
        positive, negative = features.class_means(labels)
        direction = positive - negative
        return LinearProbe(direction, float(-direction @ (positive + negative) / 2))

    def _nearest_mean(self, values: np.ndarray, labels: np.ndarray) -> Probe:
        centre = values.mean(axis=0, dtype=float)
        means = np.array([values[labels == own].mean(axis=0, dtype=float) for own in np.unique(labels)]) - centre
        # The softmax needs a scale: that of the activations along the means.
        variance = (values @ means.T.astype(values.dtype)).var(axis=0).sum() / max((means**2).sum(), 1e-30) or 1.0
        return linear_probe(self.target, labels, means / variance, -(means**2).sum(axis=1) / variance / 2, centre)

    def _along_covariance(self, values: np.ndarray, labels: np.ndarray) -> Probe:
        """Each column's least-squares line, on the direction in which the activations covary with it."""
        centre, offset = values.mean(axis=0, dtype=float), labels.mean(axis=0)
        centred = values - centre.astype(values.dtype)
        directions = (centred.T @ (labels - offset).astype(values.dtype)).astype(float) / len(labels)
        along = (centred @ directions.astype(values.dtype)).astype(float)
        slopes = (directions**2).sum(axis=0) / np.maximum(along.var(axis=0), 1e-300)
        return linear_probe(self.target, labels, (directions * slopes).T, offset, centre)
