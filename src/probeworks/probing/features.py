"""What a probe is fitted to and scores: vectors for a set of units."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from probeworks.model.example import Example
from probeworks.model.sites import pools_scores
from probeworks.stats.finite import require_finite
lazy from probeworks.probing.probe import Probe

MOST_BYTES_IN_MEMORY = 1 << 30


def room_for(vectors: int, width: int) -> np.ndarray:
    """An empty float32 array. A large one lies in a temporary file, which the system pages in and out."""
    if 4 * vectors * width <= MOST_BYTES_IN_MEMORY:
        return np.empty((vectors, width), np.float32)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, np.float32, "w+", shape=(vectors, width)))


def unit(vector: Any) -> np.ndarray:
    """Of length 1, unless it is zero."""
    return vector / (np.linalg.norm(vector) or 1.0)


def standard_scale(mean: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """What to divide each feature by. A constant one still differs between batches by rounding, which must not be
    scaled up into a signal."""
    return np.where(spread > 1e-5 * np.abs(mean) + 1e-6 * np.sqrt(np.mean(mean**2)), spread, np.inf)


@dataclass(frozen=True)
class Features:
    """One vector per unit; or, where scores are pooled afterwards, `counts` consecutive vectors per unit."""

    values: Any  # dense or sparse [vector, width]
    counts: np.ndarray | None = None
    pooling: str = ""
    groups: np.ndarray | None = None  # [unit], for a learner that holds some units out

    @staticmethod
    def of(values: np.ndarray, examples: Sequence[Example], pooling: str) -> Features:
        """From the vectors that are stored for this pooling."""
        if not pools_scores(pooling):
            return Features(values)
        counts = np.array([len(example.read) for example in examples])
        groups = np.array([example.group or str(index) for index, example in enumerate(examples)], object)
        return Features(values, counts, pooling, groups)

    def per_vector(self, per_unit: np.ndarray) -> np.ndarray:
        """[unit] to [vector]."""
        return per_unit if self.counts is None else np.repeat(per_unit, self.counts, axis=0)

    def pooled(self, per_vector: np.ndarray) -> np.ndarray:
        """[vector, ...] to [unit, ...]: the highest for `score_max`, else the mean."""
        if self.counts is None or not len(per_vector):
            return per_vector
        starts = np.cumsum(self.counts) - self.counts
        if self.pooling == "score_max":
            return np.maximum.reduceat(per_vector, starts)
        return (np.add.reduceat(per_vector, starts).T / self.counts).T

    def at(self, columns: np.ndarray) -> Features:
        """Only these features of every vector."""
        return replace(self, values=np.take(self.values, columns, axis=1))

    def head_columns(self, heads: int) -> np.ndarray:
        """[head, its width]: the columns of each, at a site where so many lie side by side."""
        return np.arange(self.values.shape[1]).reshape(heads, -1)

    def take(self, units: np.ndarray) -> Features:
        """`units` is a mask."""
        if self.counts is None:
            return Features(self.values[units], None, self.pooling)
        kept = np.flatnonzero(self.per_vector(units))
        values = room_for(len(kept), self.values.shape[1])
        np.take(self.values, kept, axis=0, out=values, mode="clip")  # any other mode makes a second copy
        return Features(values, self.counts[units], self.pooling, None if self.groups is None else self.groups[units])

    def score(self, probe: Probe) -> np.ndarray:
        """[unit], in float64."""
        return probe.score_features(self)

    def predict(self, probe: Probe) -> np.ndarray:
        """What the probe's `target` measures. For two classes, the same as `score`."""
        return probe.predict_features(self)

    def class_means(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the positives and of the negatives, each [width]."""
        positive = self.per_vector(labels)[:, None]
        return self.values.mean(0, np.float64, where=positive), self.values.mean(0, np.float64, where=~positive)

    def class_difference(self, labels: np.ndarray) -> np.ndarray:
        """[width]: the positives' mean less the negatives'."""
        return np.subtract(*self.class_means(labels))

    def standardised(self, dtype: type = np.float32) -> tuple[Any, Any, Any]:
        """(values − mean) / scale, with that mean and scale. Sparse values are left as they are."""
        if issparse(self.values):
            return self.values.astype(dtype), 0.0, 1.0
        mean = require_finite(self.values.mean(axis=0, dtype=np.float64), "Features")
        centred = np.subtract(self.values, mean.astype(dtype), dtype=dtype)
        spread = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(centred)).astype(float)
        scale = standard_scale(mean, spread)
        centred /= scale.astype(dtype)
        return centred, mean, scale
