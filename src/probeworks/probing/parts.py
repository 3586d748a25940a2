"""The three parts of a corpus, and tuning that sees only `train`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from probeworks.data.split import CALIBRATION, TEST, TRAIN, assign_folds
from probeworks.probing.corpus import Corpus
from probeworks.probing.features import Features, Linear
from probeworks.probing.fit import fit, tune

Featuriser = Callable[[Corpus], Features]


@dataclass(frozen=True)
class Parts:
    train: Corpus
    calibration: Corpus
    test: Corpus
    folds: int = 5
    most_vectors: int = 20_000
    seed: int = 0
    traffic: Corpus | None = None  # sets the strict threshold, in place of `calibration`

    @staticmethod
    def of(corpus: Corpus, *settings: Any) -> "Parts":
        return Parts(corpus.part(TRAIN), corpus.part(CALIBRATION), corpus.part(TEST), *settings)

    def sample(self, *, tokens: bool = False) -> Corpus:
        """The groups of `train` on which choices are made."""
        return self.train.whole_groups(self.most_vectors, self.seed, tokens=tokens or self.train.per_token)

    def strict_negatives(self, score: Callable[[Corpus], np.ndarray]) -> np.ndarray:
        """The scores from which a strict threshold is set."""
        rows = self.calibration if self.traffic is None else self.traffic
        return score(rows)[~rows.labels]

    def folds_of(self, corpus: Corpus) -> np.ndarray:
        return assign_folds(corpus.groups, corpus.labels, self.folds, self.seed)

    def fit_tuned(self, load: Featuriser, grid: Sequence[float]) -> Linear:
        sample = self.sample()
        features = load(sample)
        C = tune(features, sample.labels, self.folds_of(sample), grid)
        return fit(features if sample is self.train else load(self.train), self.train.labels, C)
