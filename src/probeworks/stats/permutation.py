"""Labels that mean nothing, and judging an effect against theirs."""

import numpy as np

from probeworks.stats.intervals import Estimate
from probeworks.stats.margins import STEERING_SIGNIFICANCE
from probeworks.stats.verdict import Judgement


def _are_alike(labels: np.ndarray) -> bool:
    return bool((labels == labels[0]).all())


def permuted_labels(labels: np.ndarray, groups: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Labels [unit, ...] that mean nothing but are as alike within groups as the real ones.

    Each group takes another's run of labels, stretched to its own size and begun at a random place.
    """
    codes = np.unique(groups, return_inverse=True)[1]
    order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
    starts = np.cumsum(sizes) - sizes
    codes = codes[order]
    way_through = (np.arange(len(labels)) - starts[codes]) / sizes[codes]
    while True:  # a small group can miss the one positive of a large one
        donors, turns = generator.permutation(len(sizes))[codes], generator.random(len(sizes))[codes]
        permuted = np.empty_like(labels)
        permuted[order] = labels[order][starts[donors] + ((way_through + turns) % 1 * sizes[donors]).astype(int)]
        if _are_alike(permuted) == _are_alike(labels):
            return permuted


def permutation_p(effect: float, nulls: np.ndarray) -> float:
    """One-sided."""
    return float((1 + (nulls >= effect).sum()) / (1 + len(nulls)))


def against_nulls(effect: Estimate, nulls: np.ndarray) -> Judgement:
    """Is the effect above zero, and above those of edits that mean nothing?"""
    if permutation_p(effect.value, nulls) <= STEERING_SIGNIFICANCE and effect.low > 0:
        return "pass"
    if effect.high > np.quantile(nulls, 1 - STEERING_SIGNIFICANCE, method="higher") + 1e-4:
        return "inconclusive"
    return "fail"
