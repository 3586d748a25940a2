"""Feature vectors for a set of units, and linear read-outs of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from probeworks.model.example import Example


@dataclass(frozen=True)
class Linear:
    weight: np.ndarray
    bias: float


@dataclass(frozen=True)
class Features:
    """One vector per unit; or, where scores are pooled afterwards, `counts` consecutive vectors per unit."""

    values: Any  # dense or sparse [vector, width]
    counts: np.ndarray | None = None
    pooling: str = ""

    @staticmethod
    def of(values: np.ndarray, examples: Sequence[Example], pooling: str) -> "Features":
        if not pooling.startswith("score_"):
            return Features(values)
        return Features(values, np.array([len(example.read) for example in examples]), pooling)

    def per_vector(self, per_unit: np.ndarray) -> np.ndarray:
        return per_unit if self.counts is None else np.repeat(per_unit, self.counts)

    def take(self, units: np.ndarray) -> "Features":
        """`units` is a mask."""
        counts = None if self.counts is None else self.counts[units]
        return Features(self.values[self.per_vector(units)], counts, self.pooling)

    def score(self, linear: Linear) -> np.ndarray:
        scores = (self.values @ linear.weight.astype(self.values.dtype)).astype(float) + linear.bias
        if self.counts is None:
            return scores
        starts = np.cumsum(self.counts) - self.counts
        if self.pooling == "score_max":
            return np.maximum.reduceat(scores, starts)
        return np.add.reduceat(scores, starts) / self.counts

    def class_means(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the positives, and of the negatives."""
        positive = self.per_vector(labels)[:, None]
        return self.values.mean(0, np.float64, where=positive), self.values.mean(0, np.float64, where=~positive)
