"""What a probe is asked to predict, and how its predictions are measured."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from probeworks.stats.intervals import Jackknife, Resampled
from probeworks.stats.metrics import auroc, balanced_threshold, chance_levels, classification_metrics, plain_auroc


class Target(ABC):
    """Every array here has an entry for each unit: a row, or a token."""

    metric: str  # the name of the score by which sites, families and C are chosen
    chance: float  # that score, for a probe that knows nothing

    @abstractmethod
    def labels(self, classes: np.ndarray) -> np.ndarray:
        """What a probe is fitted to, from each unit's class as a number."""

    @abstractmethod
    def weights(self, labels: np.ndarray) -> np.ndarray:
        """Each unit's weight in the loss. Their mean is 1."""

    @abstractmethod
    def score(self, labels: np.ndarray, scores: np.ndarray, folds: np.ndarray | None = None) -> float:
        """`metric`, where higher is better. With `folds`, each fold's scores come from a probe of its own."""

    @abstractmethod
    def resampled(
        self, labels: np.ndarray, scores: np.ndarray, jackknife: Jackknife, folds: np.ndarray | None = None
    ) -> Resampled:
        """The same, with an interval."""

    @abstractmethod
    def threshold(self, labels: np.ndarray, scores: np.ndarray) -> float:
        """The score above which a unit is flagged."""

    @abstractmethod
    def metrics(
        self, labels: np.ndarray, scores: np.ndarray, threshold: float, jackknife: Jackknife
    ) -> dict[str, Resampled]:
        """Every metric that is reported on `test`, by name."""

    @abstractmethod
    def chance_levels(self, labels: np.ndarray, scores: np.ndarray, threshold: float) -> dict[str, float]:
        """Of each of those."""


@dataclass(frozen=True)
class OneAgainstRest(Target):
    """The classes at the places `flagged` are positive, and all others negative. Labels are booleans."""

    classes: tuple[str, ...] = ("0", "1")
    flagged: tuple[int, ...] = (1,)
    metric = "auroc"
    chance = 0.5

    @property
    def flags(self) -> str:
        """The positive classes, in words."""
        return ", ".join(self.classes[index] for index in self.flagged)

    def labels(self, classes: np.ndarray) -> np.ndarray:
        return np.isin(classes, self.flagged)

    def weights(self, labels: np.ndarray) -> np.ndarray:
        return np.where(labels, 0.5 / labels.mean(), 0.5 / (1 - labels.mean()))

    def score(self, labels: np.ndarray, scores: np.ndarray, folds: np.ndarray | None = None) -> float:
        return plain_auroc(labels, scores, folds)

    def resampled(
        self, labels: np.ndarray, scores: np.ndarray, jackknife: Jackknife, folds: np.ndarray | None = None
    ) -> Resampled:
        return auroc(labels, scores, jackknife, folds=folds)

    def threshold(self, labels: np.ndarray, scores: np.ndarray) -> float:
        return balanced_threshold(labels, scores)

    def metrics(
        self, labels: np.ndarray, scores: np.ndarray, threshold: float, jackknife: Jackknife
    ) -> dict[str, Resampled]:
        return classification_metrics(labels, scores, threshold, jackknife)

    def chance_levels(self, labels: np.ndarray, scores: np.ndarray, threshold: float) -> dict[str, float]:
        return chance_levels(labels, scores > threshold)
