"""Directions to steer along, and the rule that judges an edit against meaningless ones. Nothing here runs a model."""

from typing import Literal

import numpy as np

from probeworks.probing.features import Features
from probeworks.probing.fit import fit, permuted_labels
from probeworks.stats.intervals import Estimate
from probeworks.stats.margins import STEERING_SIGNIFICANCE
from probeworks.stats.verdict import Verdict


def unit(vector: np.ndarray) -> np.ndarray:
    return vector / (np.linalg.norm(vector) or 1.0)


def permuted_directions(
    features: Features, labels: np.ndarray, groups: np.ndarray, C: float, count: int, seed: int
) -> list[np.ndarray]:
    """Probes fitted just as the real one was, to labels that mean nothing."""
    generator = np.random.default_rng([seed, 2])
    labellings = (permuted_labels(labels, groups, generator) for _ in range(count))
    return [unit(fit(features, permuted, C).weight) for permuted in labellings]


def permutation_p(effect: float, nulls: np.ndarray) -> float:
    return float((1 + (nulls >= effect).sum()) / (1 + len(nulls)))


def against_nulls(effect: Estimate, nulls: np.ndarray) -> Literal["pass", "fail", "inconclusive"]:
    """Is the effect above zero, and above those of edits that mean nothing?"""
    if permutation_p(effect.value, nulls) <= STEERING_SIGNIFICANCE and effect.low > 0:
        return "pass"
    if effect.high > np.quantile(nulls, 1 - STEERING_SIGNIFICANCE, method="higher") + 1e-4:
        return "inconclusive"
    return "fail"


def steering_verdict(effect: Estimate, nulls: np.ndarray) -> Verdict:
    """`effect` is behaviour(+α) − behaviour(−α) for the probe's direction, and `nulls` for permuted probes."""
    reason = (
        f"Steering along the probe moves the behaviour by {effect} log-odds; the largest effect among "
        f"{len(nulls)} probes fitted to permuted labels is {nulls.max():.3f} "
        f"(p = {permutation_p(effect.value, nulls):.2f})."
    )
    return Verdict("causal", against_nulls(effect, nulls), reason)
