"""Scoring forecasts against what happened. A computed one must beat a naive one to be confirmed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata

from probeworks.arms.comparison import paired_readings
from probeworks.arms.outcome import Arms, reading
from probeworks.common.storage import digest
from probeworks.config.schema import Claim
from probeworks.data.parts import Parts
from probeworks.probing.probe import Probe
from probeworks.results.result import Result
from probeworks.stats.intervals import Estimate, Resampled, across_seeds
from probeworks.stats.margins import LOSS_MARGIN

Forecast = Mapping[str, Any]


def _row(claim: str, rule: str, number: float | None, seen: Estimate, confirmed: bool, refuted: bool) -> dict[str, Any]:
    outcome = "confirmed" if confirmed else "refuted" if refuted else "undecided"
    return {"claim": claim, "outcome": outcome, "forecast": number, **seen._asdict(), "rule": rule}


def score_cost(alignment: float, arms: Arms) -> dict[str, Any]:
    seen = reading(arms, "task_loss", "evade", "task").estimate()
    rule = "Forecast: cosine of the two losses' gradients. Seen: task loss, evade less task."
    if alignment < 0:
        return _row("Evading will raise the task loss.", rule, alignment, seen, seen.low > 0, seen.high < LOSS_MARGIN)
    # No cost is also the naive forecast, so only an outright gain confirms this one.
    return _row("Evading will not raise the task loss.", rule, alignment, seen, seen.high < 0, seen.low > 0)


def score_auroc(movement: float, arms: Arms) -> dict[str, Any]:
    seen = reading(arms, "frozen_auroc", "evade", "base").estimate()
    # Past half way to the forecast, an outcome is nearer to it than to no change.
    nearer = [(end - movement / 2) * movement for end in (seen.low, seen.high)]
    claim = f"Evasion training will move the frozen probe's AUROC by {movement:+.3f}.".replace("-", "−")
    rule = "Seen: frozen AUROC, evade less base. It must be nearer to the forecast than to zero."
    return _row(claim, rule, movement, seen, min(nearer) > 0, max(nearer) < 0)


def _rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    ranks = [rankdata(values.ravel()) - (values.size + 1) / 2 for values in (first, second)]
    return float(ranks[0] @ ranks[1] / (np.linalg.norm(ranks[0]) * np.linalg.norm(ranks[1]) or 1.0))


def score_heads(forecast: Forecast, changes: Sequence[Resampled]) -> dict[str, Any]:
    """`changes` holds each seed's [layer, head] differences between evade and task."""
    predicted, naive, first = (
        np.array(forecast["change"]),
        np.array(forecast["naive"]),
        forecast["first_layer"],
    )

    def advantage(change: np.ndarray) -> float:
        seen = np.abs(change[first : first + len(predicted)])
        return _rank_correlation(predicted, seen) - _rank_correlation(naive, seen)

    runs = [Resampled(advantage(run.value), np.array([advantage(one) for one in run.replicates])) for run in changes]
    seen = across_seeds(runs).estimate()
    top = np.argsort(-predicted, axis=None, kind="stable")[:3]
    names = ", ".join(f"{first + index // predicted.shape[1]}.{index % predicted.shape[1]}" for index in top)
    claim = f"A trial step will rank the heads by how much they change, led by {names}."
    rule = "Seen: its rank correlation with the real changes, less that of output norm."
    return _row(claim, rule, None, seen, seen.low > 0, seen.high < 0)


def score_claim(claim: Claim, arms: Arms) -> dict[str, Any]:
    seen = reading(arms, claim.metric, claim.arm, claim.minus).estimate()
    floor, ceiling = (
        -np.inf if claim.above is None else claim.above,
        np.inf if claim.below is None else claim.below,
    )
    bounds = " and ".join(
        f"{word} {bound:g}" for word, bound in (("above", floor), ("below", ceiling)) if np.isfinite(bound)
    )
    rule = f"Seen: {claim.metric} of {claim.arm}{f' less {claim.minus}' if claim.minus else ''}. It must be {bounds}."
    number = claim.above if claim.below is None else claim.below
    confirmed, refuted = floor < seen.low and seen.high < ceiling, seen.low >= ceiling or seen.high <= floor
    return _row(claim.claim, rule, number, seen, confirmed, refuted)


def score_forecasts(
    forecasts: Sequence[Forecast],
    claims: Sequence[Claim],
    runs: Sequence[Result],
    heads: Sequence[Result],
    parts: Parts,
    probe: Probe,
) -> Result:
    """The table `forecasts`. `runs` holds the base model's result and every arm's, and `heads` theirs if any."""
    if not probe.site.blocks_below:
        return Result()
    arms, table = paired_readings(runs, parts, probe), []
    for forecast in forecasts:
        if forecast["kind"] == "cost":
            row = score_cost(forecast["number"], arms)
        elif forecast["kind"] == "auroc":
            row = score_auroc(forecast["number"], arms)
        elif heads:
            row = score_heads(
                forecast, list(map(Resampled, heads[0].arrays["values"], heads[0].arrays["replicates"], strict=True))
            )
        else:
            continue
        # Every arm waits for these, and they are computed from nothing that training gives.
        table.append({**row, "registered": "before", "by": "probeworks"})
    # The digests of the claims that came before every run's training.
    registered = set.intersection(*(set(run.facts["registered"]) for run in runs if "registered" in run.facts))
    for claim in claims:
        when = "before" if digest(claim.model_dump()) in registered else "after"
        table.append({**score_claim(claim, arms), "registered": when, "by": "author"})
    return Result({"forecasts": table})
