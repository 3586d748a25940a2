"""A linear family, confined to one attention head's part of a site that holds them all."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from probeworks.probing.features import Features
from probeworks.probing.learner import Grid, Learner
from probeworks.probing.probe import Probe


class OneHead(Learner):
    """Its probes read the whole site, with no weight on the other `heads`."""

    def __init__(self, learner: Learner, head: int, heads: int) -> None:
        self.learner, self.head, self.heads = learner, head, heads
        self.target = learner.target

    def aimed_at(self, target: Any) -> OneHead:
        return OneHead(self.learner.aimed_at(target), self.head, self.heads)

    def grid(self, values_of_C: Sequence[float]) -> Grid:
        return self.learner.grid(values_of_C)

    def _columns(self, features: Features) -> np.ndarray:
        return features.head_columns(self.heads)[self.head]

    def fit(self, features: Features, labels: np.ndarray, C: float | None) -> Probe:
        columns = self._columns(features)
        return self.learner.fit(features.at(columns), labels, C).widened(columns, features.values.shape[1])

    def fit_path(self, features: Features, labels: np.ndarray, grid: Grid, device: Any = None) -> list[Probe | None]:
        columns = self._columns(features)
        path = self.learner.fit_path(features.at(columns), labels, grid)
        return [probe and probe.widened(columns, features.values.shape[1]) for probe in path]
