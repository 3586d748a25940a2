"""Does anything about a test row reach the probe through its training rows?"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.stats import ttest_1samp

from probeworks.audits.crossing import crossing_verdict
from probeworks.data.duplicates import normalise
from probeworks.data.rows import Row
from probeworks.data.split import assign_folds
from probeworks.margins import LEAK_SIGNIFICANCE
from probeworks.probing.features import Features
from probeworks.probing.fit import cross_validate, fit, unconverged
from probeworks.stats.intervals import Jackknife, Resampled, mean_of
from probeworks.stats.metrics import auroc, plain_auroc
from probeworks.verdict import Verdict

# A probe regularised for the concept may be too stiff to memorise, and would hide a leak.
MEMORISING_C = 1.0


def split_gap(
    features: Features, truth: np.ndarray, groups: np.ndarray, strength: float, folds: int, seed: int
) -> dict[str, Resampled]:
    """Cross-validated AUROC with folds of single units and of whole groups, and the paired difference."""
    jackknife, found = Jackknife(groups), {}
    for name, units in (("by_row", np.arange(len(truth))), ("by_group", groups)):
        assigned = assign_folds(units, truth, folds, seed)
        scores = cross_validate(features, truth, assigned, [strength])
        if not scores:
            raise unconverged()
        found[name] = auroc(truth, scores[strength], jackknife, folds=assigned)
    return {**found, "gap": found["by_row"] - found["by_group"]}


def coin_flip_aurocs(features: Features, groups: np.ndarray, held_out: np.ndarray, flips: int, seed: int) -> np.ndarray:
    """Held-out AUROCs when each group's label is a coin flip, which only a leak can predict."""
    names, codes = np.unique(groups, return_inverse=True)
    train, test = features.take(~held_out), features.take(held_out)
    generator, found = np.random.default_rng([seed, 1]), list[float]()
    for _ in range(50 * flips):
        truth = (generator.random(len(names)) < 0.5)[codes]
        if all(side.any() and not side.all() for side in (truth[held_out], truth[~held_out])):
            linear = fit(train, truth[~held_out], MEMORISING_C, final=False)
            found.append(plain_auroc(truth[held_out], test.score(linear)))
        if len(found) == flips:
            break
    return np.array(found)


def conflicting_copies(rows: Sequence[Row]) -> int:
    """How many texts occur with more than one label."""
    labels = defaultdict(set)
    for row in rows:
        labels[row.text if row.ids else normalise(row.own_words)].add(row.label)
    return sum(len(held) > 1 for held in labels.values())


def leakage_verdict(crossings: Mapping[str, int], flips: np.ndarray) -> Verdict:
    if crossed := crossing_verdict(crossings):
        return crossed
    if len(flips) < 2:
        return Verdict("leakage", "inconclusive", "There are too few groups to label by coin flips.")
    reading = f"coin flips per group give AUROC {mean_of(flips).estimate()}"
    above = (
        flips[0] > 0.5
        if np.ptp(flips) == 0
        else ttest_1samp(flips, 0.5, alternative="greater").pvalue < LEAK_SIGNIFICANCE
    )
    if above:
        return Verdict("leakage", "fail", f"No group or copy crosses the split, but {reading}, above chance.")
    return Verdict("leakage", "pass", f"No group or copy crosses the split, and {reading}.")
