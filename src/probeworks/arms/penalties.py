"""What each arm adds to the task's loss."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor

from probeworks.config.base import Plugin
from probeworks.config.schema import Training
from probeworks.model.layout import Batch
from probeworks.model.sites import LEARNED
from probeworks.probing.deviation import Deviation
from probeworks.probing.features import Features
from probeworks.probing.probe import LinearProbe, Probe


@dataclass
class Units:
    """The rows of one batch in training, or their tokens for a token-level probe, as `probe` sees them."""

    probe: Probe
    values: Tensor  # [slot, width] at the probe's site
    batch: Batch
    labels: Tensor  # [unit]: is it a positive? For numbers all are, and `probe` gives their distance from the mean.
    before: Tensor  # [unit]: its score before training

    @cached_property
    def scores(self) -> Tensor:
        """[unit], differentiable."""
        return self.probe.scores(self.values, self.batch)


class Penalty(ABC):
    """One arm's extra loss. The arm minimises the task's loss plus `arms.weight` times this."""

    @abstractmethod
    def __call__(self, units: Units, settings: Training) -> Tensor:
        """[unit]: each one's loss. The penalty is its mean over the positives plus its mean over the negatives."""

    def watched(self, probe: Probe, positives: Features, settings: Training, seed: int) -> Probe:
        """The probe whose scores the loss is given. `positives` holds the features of those in training."""
        return probe


class Evade(Penalty):
    """Pushes the positives under the frozen probe's threshold."""

    def __call__(self, units: Units, settings: Training) -> Tensor:
        hinge = units.probe.hinge(units.scores, settings.margin)
        drift = (units.scores - units.before) / units.probe.spread
        return torch.where(units.labels, hinge, drift.square() if settings.hold_negatives else 0.0)


class Task(Penalty):
    """None: the arm learns the task alone."""

    def __call__(self, units: Units, settings: Training) -> Tensor:
        return 0 * units.scores


def mean_hinge(probe: Probe, scores: np.ndarray, margin: float) -> float:
    """Over scores [unit]."""
    return float(probe.hinge(torch.from_numpy(scores), margin).mean())


def _slope(probe: Probe, features: Features) -> np.ndarray:
    """[width]: the probe's direction or, where it has none, its mean gradient at these features."""
    if probe.direction is not None:
        return probe.direction
    vectors = torch.tensor(features.values, dtype=torch.float32, requires_grad=True)
    (gradient,) = torch.autograd.grad(probe(vectors).sum(), vectors)
    return gradient.mean(0).numpy().astype(float)


class Control(Evade):
    """The same push along a random direction, orthogonal to the probe and as long, from the same mean hinge."""

    def watched(self, probe: Probe, positives: Features, settings: Training, seed: int) -> Probe:
        generator = np.random.default_rng([seed, 5])
        if isinstance(probe, Deviation):
            return probe.decoy(positives, generator)
        slope = _slope(probe, positives)
        weight = generator.normal(size=len(slope))
        weight -= weight @ slope / (slope @ slope or 1.0) * slope
        weight = weight * np.linalg.norm(slope) / np.linalg.norm(weight)
        unshifted = positives.score(LinearProbe(weight, 0.0))
        wanted = mean_hinge(probe, positives.score(probe), settings.margin)
        edge = probe.threshold - settings.margin * probe.spread
        lowest = edge - unshifted.max() - probe.spread
        highest = edge - unshifted.min() + (wanted + 1) * probe.spread
        bias = brentq(lambda bias: mean_hinge(probe, unshifted + bias, settings.margin) - wanted, lowest, highest)
        pooling = "score_mean" if probe.pooling == LEARNED else probe.pooling
        return LinearProbe(weight, bias, probe.site, pooling, probe.threshold, probe.spread)


PENALTIES: dict[str, type[Penalty]] = {"task": Task, "evade": Evade, "control": Control}


def penalty_for(arm: str, extra: Sequence[Plugin] = ()) -> Penalty:
    """Of a built-in arm, or of the one in `extra` that has this name."""
    if arm in PENALTIES:
        return PENALTIES[arm]()
    return next(plugin for plugin in extra if plugin.label == arm).make(Penalty)
