"""The three parts of a corpus: `train` makes every choice, `calibration` sets thresholds, `test` is only scored."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from probeworks.common.errors import StudyError
from probeworks.data.corpus import Corpus
from probeworks.data.split import CALIBRATION, TEST, TRAIN, assign_folds


@dataclass(frozen=True)
class Parts:
    """Choices are made by cross-validation with `folds` folds, on at most about `most_vectors` of `train`."""

    train: Corpus
    calibration: Corpus
    test: Corpus
    folds: int = 5
    most_vectors: int = 20_000
    seed: int = 0
    traffic: Corpus | None = None  # sets the strict threshold, in place of `calibration`

    @staticmethod
    def of(
        corpus: Corpus, folds: int = 5, most_vectors: int = 20_000, seed: int = 0, traffic: str | None = None
    ) -> Parts:
        """`traffic` names the transfer set whose negatives set the strict threshold."""
        parts = Parts(corpus.part(TRAIN), corpus.part(CALIBRATION), corpus.part(TEST), folds, most_vectors, seed)
        if traffic is None:
            return parts
        rows = corpus.part(TRAIN, CALIBRATION, source=traffic)
        # A probe scores the rows that it was fitted to too well, and so would set the threshold too low.
        rows = rows.where(not (row.overlaps and row.part == TRAIN) for row in rows.rows)
        if rows.positives.all():
            raise StudyError(
                f"probe.strict_threshold_on is {traffic!r}, which has no negatives of its own. Name another."
            )
        return replace(parts, traffic=rows)

    def as_two_classes(self) -> Parts:
        """See `Corpus.as_two_classes`."""
        corpora = {name: rows for name, rows in vars(self).items() if isinstance(rows, Corpus)}
        return replace(self, **{name: rows.as_two_classes() for name, rows in corpora.items()})  # type: ignore[arg-type]

    def sample(self, *, tokens: bool = False) -> Corpus:
        """The groups of `train` on which choices are made. With `tokens`, each read token counts as a vector."""
        return self.train.whole_groups(self.most_vectors, self.seed, tokens=tokens or self.train.per_token)

    def strict_negatives(self, score: Callable[[Corpus], np.ndarray]) -> np.ndarray:
        """The scores from which a strict threshold is set."""
        rows = self.calibration if self.traffic is None else self.traffic
        return score(rows)[~rows.positives]

    def folds_of(self, corpus: Corpus) -> np.ndarray:
        """[unit]: each one's fold. No group is divided."""
        return assign_folds(corpus.groups, corpus.labels, self.folds, self.seed)
