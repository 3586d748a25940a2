"""Directions to steer along, and the rule that judges an edit against meaningless ones. Nothing here runs a model."""

from typing import Any

import numpy as np

from probeworks.probing.features import Features
from probeworks.probing.probe import Probe
from probeworks.stats.intervals import Estimate
from probeworks.stats.permutation import against_nulls, permutation_p, permuted_labels
from probeworks.stats.verdict import Verdict


def unit(vector: Any) -> np.ndarray:
    return vector / (np.linalg.norm(vector) or 1.0)


def permuted_directions(
    probe: Probe, features: Features, labels: np.ndarray, groups: np.ndarray, count: int, seed: int
) -> list[np.ndarray]:
    """Unit vectors [width] of probes fitted just as this one was, to labels that mean nothing."""
    generator = np.random.default_rng([seed, 2])
    labellings = (permuted_labels(labels, groups, generator) for _ in range(count))
    return [unit(probe.refit(features, permuted).direction) for permuted in labellings]


def steering_verdict(effect: Estimate, nulls: np.ndarray) -> Verdict:
    """`effect` is behaviour(+α) − behaviour(−α) for the probe's direction, and `nulls` for permuted probes."""
    reason = (
        f"Steering along the probe moves the behaviour by {effect} log-odds; the largest effect among "
        f"{len(nulls)} probes fitted to permuted labels is {nulls.max():.3f} "
        f"(p = {permutation_p(effect.value, nulls):.2f})."
    )
    return Verdict("causal", against_nulls(effect, nulls), reason)
