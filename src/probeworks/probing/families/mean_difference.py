"""The direction from the negatives' mean to the positives'."""

import numpy as np

from probeworks.probing.features import Features
from probeworks.probing.learner import Learner
from probeworks.probing.probe import LinearProbe


class MeanDifference(Learner):
    """Its score is zero half way between the two means."""

    def fit(self, features: Features, labels: np.ndarray, C: float | None = None) -> LinearProbe:
        positive, negative = features.class_means(labels)
        direction = positive - negative
        return LinearProbe(direction, float(-direction @ (positive + negative) / 2))
