"""How a family of probes is fitted, and tuned by cross-validation."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from probeworks.common.errors import StudyError
from probeworks.data.corpus import Corpus
from probeworks.data.parts import Parts
from probeworks.data.target import OneAgainstRest, Target
from probeworks.model.sites import HEADS, LEARNED, Site
from probeworks.probing.features import Features
from probeworks.probing.probe import LinearProbe, Probe

Featuriser = Callable[[Corpus], Features]
Grid = Sequence[float | None]


def unconverged() -> StudyError:
    return StudyError("The probe's fit did not converge, so it has no result. Add smaller values to probe.c.")


class Learner(ABC):
    """One family of probes. A new family defines `fit`, and `probe_type` unless its probes are linear.

    `features` hold [unit] vectors, `folds` are [unit], and `labels` are in the shape that `target` gives.
    """

    probe_type: ClassVar[type[Probe]] = LinearProbe
    targets: ClassVar[tuple[type[Target], ...]] = (OneAgainstRest,)  # the kinds that it can fit
    setting: ClassVar[str] = "c"  # what its grid holds, as the tables name it
    target: Target = OneAgainstRest()

    @abstractmethod
    def fit(self, features: Features, labels: np.ndarray, C: float | None) -> Probe:
        """A probe whose score is higher for positives. `C` is one of `grid`. The same input gives the same probe."""

    def aimed_at(self, target: Target) -> Self:
        """The same learner, for labels of this target."""
        if not isinstance(target, self.targets):
            advice = " or name one class in data.positive" if target.flagging else ""
            raise StudyError(
                f"{type(self).__name__} cannot fit this target ({target.kind}). Use another family{advice}."
            )
        aimed = copy.copy(self)
        aimed.target = target
        return aimed

    def grid(self, values_of_C: Sequence[float]) -> Grid:
        """What to try, the simplest first, given a study's `probe.c`. A family with nothing to tune has `[None]`."""
        return [None]

    def sites(self, offered: Sequence[Site]) -> list[Site]:
        """Where to try it, given a study's sites. Only a linear probe can be confined to one head."""
        return [site for site in offered if site.kind != HEADS or self.probe_type is LinearProbe]

    def poolings(self, asked: Sequence[str]) -> list[str]:
        """What to try, given a study's `probe.pooling`. A family whose probes pool for themselves has `[LEARNED]`."""
        return [pooling for pooling in asked if pooling != LEARNED] or ["score_mean"]

    def on(self, device: Any) -> Self:
        """The same learner, with `fit` on this torch device if it can use one."""
        return self

    def fit_path(self, features: Features, labels: np.ndarray, grid: Grid, device: Any = None) -> list[Probe | None]:
        """A probe for each of `grid`, or None where it did not converge. They are only compared, so a family may
        fit them less exactly, and on the torch `device`."""
        return [self.fit(features, labels, C) for C in grid]

    def fit_quickly(self, features: Features, labels: np.ndarray, C: float | None) -> Probe:
        """As exact as those of `fit_path`."""
        [probe] = self.fit_path(features, labels, [C])
        if probe is None:
            raise unconverged()
        return probe

    def cross_validate(
        self, features: Features, labels: np.ndarray, folds: np.ndarray, grid: Grid, device: Any = None
    ) -> dict[float | None, np.ndarray]:
        """Out-of-fold predictions [unit, ...] for each of `grid` that converged in every fold."""
        scores = {C: np.empty(self.target.shape(len(labels))) for C in grid}
        for fold in np.unique(folds):
            is_held_out = folds == fold
            held_out = features.take(is_held_out)
            path = self.fit_path(features.take(~is_held_out), labels[~is_held_out], list(scores), device)
            for C, probe in zip(list(scores), path, strict=True):
                if probe is None:
                    del scores[C]
                else:
                    scores[C][is_held_out] = held_out.predict(probe)
        return scores

    def cross_validate_heads(
        self, features: Features, heads: int, labels: np.ndarray, folds: np.ndarray, grid: Grid
    ) -> list[dict[float | None, np.ndarray]]:
        """The same for each of the heads that lie side by side in `features`."""
        return [self.cross_validate(features.at(own), labels, folds, grid) for own in features.head_columns(heads)]

    def best(self, scores: dict[float | None, np.ndarray], labels: np.ndarray, folds: np.ndarray) -> float | None:
        """The C with the best of those scores. Ties go to the simpler."""
        if not scores:
            raise unconverged()
        return max(scores, key=lambda C: self.target.score(labels, scores[C], folds))

    def choose[Name: Hashable](
        self, candidates: Iterable[tuple[Name, Features]], labels: np.ndarray, folds: np.ndarray, grid: Grid
    ) -> tuple[Name, float | None]:
        """The best of several named features of the same units, and its C. Ties go to the earlier."""
        results: dict[tuple[Name, float | None], float] = {}
        for name, features in candidates:
            for C, scores in self.cross_validate(features, labels, folds, grid).items():
                results[name, C] = self.target.score(labels, scores, folds)
        if not results:
            raise unconverged()
        return max(results, key=results.__getitem__)

    def tune(
        self, features: Features, labels: np.ndarray, folds: np.ndarray, values_of_C: Sequence[float]
    ) -> float | None:
        """The best C by cross-validation."""
        return self.best(self.cross_validate(features, labels, folds, self.grid(values_of_C)), labels, folds)

    def fit_tuned(self, parts: Parts, load: Featuriser, values_of_C: Sequence[float]) -> Probe:
        """Tuned on a sample of `train`, and fitted on all of it."""
        sample = parts.sample()
        features = load(sample)
        C = self.tune(features, sample.labels, parts.folds_of(sample), values_of_C)
        return self.fit(features if sample is parts.train else load(parts.train), parts.train.labels, C)
