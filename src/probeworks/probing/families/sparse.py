"""A linear probe on the k features that best tell the labels apart. After Gurnee et al. (2023)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from probeworks.data.target import ManyClasses, Numbers, OneAgainstRest
from probeworks.probing.families.linear import linear_learner
from probeworks.probing.features import Features
from probeworks.probing.learner import Grid, Learner, unconverged
from probeworks.probing.probe import Probe

SIZES = (1, 2, 4, 8, 16, 32, 64, 128)


def ranked_features(features: Features, labels: np.ndarray) -> np.ndarray:
    """[width] indices, by their correlation with the label. Classes or columns take turns to name their best."""
    labels, values = features.per_vector(labels), features.standardised()[0]
    wanted = labels if labels.ndim == 2 else labels[:, None] == np.unique(labels)
    strengths = np.abs(values.T @ (wanted - wanted.mean(axis=0)).astype(values.dtype))
    turns = np.argsort(-strengths, axis=0, kind="stable").ravel()
    return turns[np.sort(np.unique(turns, return_index=True)[1])]


class Sparse(Learner):
    """Its grid holds k. The features are chosen anew in every fit, so no fold's own labels choose those for it."""

    targets = (OneAgainstRest, ManyClasses, Numbers)
    setting = "k"

    def __init__(self, sizes: Sequence[int] = SIZES) -> None:
        self.sizes = sorted(map(int, sizes))

    def grid(self, values_of_C: Sequence[float]) -> Grid:
        return self.sizes

    def fit(self, features: Features, labels: np.ndarray, C: float | None) -> Probe:
        [probe] = self._path(features, labels, [C], precise=True)
        if probe is None:
            raise unconverged()
        return probe

    def fit_path(self, features: Features, labels: np.ndarray, grid: Grid, device: Any = None) -> list[Probe | None]:
        return self._path(features, labels, grid, precise=False)

    def _path(self, features: Features, labels: np.ndarray, sizes: Grid, *, precise: bool) -> list[Probe | None]:
        ranked, learner = ranked_features(features, labels), linear_learner(self.target)
        path: list[Probe | None] = []
        for size in sizes:
            columns = ranked[: int(size or 1)]
            own, C = features.at(columns), 1 / len(columns)  # so that the score's prior variance is the same at any k
            probe = learner.fit(own, labels, C) if precise else learner.fit_path(own, labels, [C])[0]
            path.append(probe and probe.widened(columns, len(ranked)))
        return path
