"""Directions to steer along or erase, and the rule that judges steering. Nothing here runs a model."""

from dataclasses import dataclass

import numpy as np
from sklearn.covariance import ledoit_wolf

from probeworks.margins import STEERING_SIGNIFICANCE
from probeworks.probing.features import Features
from probeworks.probing.fit import fit, mean_difference, permuted_labels
from probeworks.stats.intervals import Estimate
from probeworks.verdict import Verdict


def unit(vector: np.ndarray) -> np.ndarray:
    return vector / (np.linalg.norm(vector) or 1.0)


def permuted_directions(
    features: Features, truth: np.ndarray, groups: np.ndarray, strength: float, count: int, seed: int
) -> list[np.ndarray]:
    """Probes fitted just as the real one was, to labels that mean nothing."""
    generator = np.random.default_rng([seed, 2])
    labellings = (permuted_labels(truth, groups, generator) for _ in range(count))
    return [unit(fit(features, labels, strength).weight) for labels in labellings]


def permutation_p(effect: float, nulls: np.ndarray) -> float:
    return float((1 + (nulls >= effect).sum()) / (1 + len(nulls)))


def steering_verdict(effect: Estimate, nulls: np.ndarray) -> Verdict:
    """`effect` is behaviour(+α) − behaviour(−α) for the probe's direction, and `nulls` for permuted probes."""
    p = permutation_p(effect.value, nulls)
    reason = (
        f"Steering along the probe moves the behaviour by {effect} log-odds; the largest effect among "
        f"{len(nulls)} probes fitted to permuted labels is {nulls.max():.3f} (p = {p:.2f})."
    )
    if p <= STEERING_SIGNIFICANCE and effect.low > 0:
        return Verdict("causal", "pass", reason)
    if effect.high > np.quantile(nulls, 1 - STEERING_SIGNIFICANCE, method="higher") + 1e-4:
        return Verdict("causal", "inconclusive", reason)
    return Verdict("causal", "fail", reason)


@dataclass(frozen=True)
class Eraser:
    """x − ((x − centre) · read) write"""

    centre: np.ndarray
    read: np.ndarray
    write: np.ndarray


class Leace:
    """Least-squares concept erasure (Belrose et al., 2023), which for two classes has rank one.

    The class means coincide afterwards whatever covariance is used; shrinking it only keeps the edit small
    when there are fewer rows than dimensions.
    """

    def __init__(self, features: Features) -> None:
        self.features = features
        self.centre = features.values.mean(axis=0, dtype=np.float64)
        scale = features.values.std(axis=0, dtype=np.float64) + 1e-12
        correlation = ledoit_wolf((features.values - self.centre) / scale, assume_centered=True)[0]
        self.precision = np.linalg.pinv(correlation, hermitian=True) / np.outer(scale, scale)

    def eraser(self, truth: np.ndarray) -> Eraser:
        write = mean_difference(self.features, truth).weight
        read = self.precision @ write
        return Eraser(self.centre, read / (read @ write or 1.0), write)
