"""Directions to steer along, and the rule that judges an edit against meaningless ones. Nothing here runs a model."""

import numpy as np
from scipy.stats import rankdata

from probeworks.probing.features import Features, unit
from probeworks.probing.probe import Probe
from probeworks.stats.intervals import Estimate, Jackknife
from probeworks.stats.margins import LEAST_DOSE_RESPONSE
from probeworks.stats.permutation import against_nulls, permutation_p, permuted_labels
from probeworks.stats.verdict import Verdict


def permuted_directions(
    probe: Probe, features: Features, labels: np.ndarray, groups: np.ndarray, count: int, seed: int
) -> list[np.ndarray]:
    """Unit vectors [width] of probes fitted just as this one was, to labels that mean nothing."""
    generator = np.random.default_rng([seed, 2])
    labellings = (permuted_labels(labels, groups, generator) for _ in range(count))
    return [unit(probe.refit(features, permuted).direction) for permuted in labellings]


def steering_verdict(effect: Estimate, nulls: np.ndarray, unit: str = "log-odds") -> Verdict:
    """`effect` is behaviour(+α) − behaviour(−α) for the probe's direction, and `nulls` for permuted probes."""
    reason = (
        f"Steering along the probe moves the behaviour by {effect} {unit}; the largest effect among "
        f"{len(nulls)} probes fitted to permuted labels is {nulls.max():.3f} "
        f"(p = {permutation_p(effect.value, nulls):.2f})."
    )
    return Verdict("causal", against_nulls(effect, nulls), reason)


def dose_response(behaviour: np.ndarray, jackknife: Jackknife) -> Estimate:
    """The rows' mean rank correlation of the dose with the behaviour [row, dose], whose doses rise."""
    doses = np.arange(behaviour.shape[1]) - (behaviour.shape[1] - 1) / 2
    correlations = (rankdata(behaviour, axis=1) - 1 + doses[0]) @ doses / (doses @ doses)
    as_share = jackknife.share((correlations + 1) / 2).estimate()  # which has an interval even where all rows agree
    return Estimate(*(2 * end - 1 for end in as_share))


def dose_verdict(steering: Verdict, follows: Estimate) -> Verdict:
    """For numbers, the answer must also follow the dose. `follows` is from `dose_response`."""
    reason = f"{steering.reason} Within a text, its rank correlation with the dose is {follows}."
    if steering.verdict != "pass":
        return Verdict("causal", steering.verdict, reason)
    if follows.low > LEAST_DOSE_RESPONSE:
        return Verdict("causal", "pass", reason, "dose")
    return Verdict("causal", "fail" if follows.high < LEAST_DOSE_RESPONSE else "inconclusive", reason, "uneven")
