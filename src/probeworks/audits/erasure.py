"""Removing the concept from a site, and the rule that judges what that costs. Nothing here runs a model."""

from dataclasses import dataclass, replace

import numpy as np

from probeworks.probing.features import Features, standard_scale
from probeworks.stats.intervals import Estimate
from probeworks.stats.margins import ERASED_WITHIN
from probeworks.stats.permutation import against_nulls, permutation_p, permuted_labels
from probeworks.stats.verdict import Verdict


@dataclass(frozen=True)
class Eraser:
    """x − ((x − centre) · read) write, with each of the three [width]."""

    centre: np.ndarray
    read: np.ndarray
    write: np.ndarray


def erasers(
    features: Features, labels: np.ndarray, groups: np.ndarray, *, random: int, matched: int, seed: int
) -> dict[str, list[Eraser]]:
    """The `concept`'s eraser, `random` ones for permuted labels, and `matched` ones.

    Each projects the difference between the class means out of the standardised features, which leaves a linear
    classifier nothing (Belrose et al., 2023). Their LEACE would edit less, but its inverse covariance fits the
    training rows' noise, and so leaves much of the concept in new rows.

    A matched one moves every token as far as the concept's does, along a difference between permuted classes. The
    concept's own direction holds such noise, and its effect must not be taken for the concept's.
    """
    generator, centre = np.random.default_rng([seed, 6]), features.values.mean(axis=0, dtype=np.float64)
    scale = standard_scale(centre, features.values.std(axis=0, dtype=np.float64))

    def eraser(classes: np.ndarray) -> Eraser:
        difference = features.class_difference(classes)
        read = difference / scale**2
        return Eraser(centre, read / (read @ difference or 1.0), difference)

    def size(direction: np.ndarray) -> float:
        return float(np.linalg.norm(direction / scale)) or 1.0

    concept = eraser(labels)
    others = [eraser(permuted_labels(labels, groups, generator)) for _ in range(random + matched)]
    as_far = [
        replace(concept, write=other.write * size(concept.write) / size(other.write)) for other in others[random:]
    ]
    return {"concept": [concept], "random": others[:random], "matched": as_far}


def is_erased(probe_auroc: Estimate) -> bool:
    """Does the probe find no more than chance, on rows that the eraser was not fitted to?"""
    return abs(probe_auroc.value - 0.5) <= ERASED_WITHIN or probe_auroc.low <= 0.5 <= probe_auroc.high


def reliance_verdict(
    gap: float, cost: Estimate, nulls: np.ndarray, probe_auroc: Estimate, unit: str = "log-odds"
) -> Verdict:
    """`gap` is the behaviour's mean on positives less that on negatives. `cost` is how much of it goes with the
    concept, and `nulls` with each random removal. `probe_auroc` is after the concept's erasure."""
    if not is_erased(probe_auroc):
        return Verdict("reliance", "inconclusive", f"After erasure the probe’s AUROC is still {probe_auroc}.")
    reason = (
        f"The model’s answers to the two sides are {gap:.3f} {unit} apart. Erasing the concept takes {cost} of "
        f"that, and the costliest of {len(nulls)} random removals {nulls.max():.3f} "
        f"(p = {permutation_p(cost.value, nulls):.2f})."
    )
    return Verdict("reliance", against_nulls(cost, nulls), reason)
