"""Scoring forecasts against what happened. A computed one must beat a naive one to be confirmed."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import rankdata

from probeworks.arms.comparison import paired_readings
from probeworks.arms.outcome import Arms, reading
from probeworks.common.storage import digest, read_json
from probeworks.config.schema import Claim
from probeworks.data.parts import Parts
from probeworks.probing.probe import Probe
from probeworks.results.result import Result
from probeworks.stats.intervals import Estimate, Resampled, across_seeds

Forecast = Mapping[str, Any]


def _row(claim: str, rule: str, number: float | None, seen: Estimate, confirmed: bool, refuted: bool) -> dict[str, Any]:
    outcome = "confirmed" if confirmed else "refuted" if refuted else "undecided"
    return {"claim": claim, "outcome": outcome, "forecast": number, **seen._asdict(), "rule": rule}


def score_recall(forecast: Forecast, arms: Arms) -> dict[str, Any]:
    seen, number, naive = reading(arms, "frozen_recall", "evade").estimate(), forecast["number"], forecast["naive"]
    low, high = forecast["low"], forecast["high"]
    beats_naive = all(abs(end - number) < abs(end - naive) for end in (seen.low, seen.high))
    claim = f"After evasion the frozen probe's recall will be about {number:.2f}, between {low:.2f} and {high:.2f}."
    rule = f"Seen: that recall. It must lie in the range, and nearer to the forecast than to {naive:.2f}, as before."
    return _row(
        claim, rule, number, seen, beats_naive and low <= seen.value <= high, seen.high < low or seen.low > high
    )


def measured_record(kind: str) -> str:
    """How this kind of forecast did in benchmarks/forecasts.py, which writes the file."""
    record = read_json(Path(__file__).with_name("forecast_record.json"))
    own, gain = record[kind], Estimate(*record[kind]["gain"])
    studies = f"In {record['studies']} small two-class studies of {record['model']}"
    if kind == "heads":
        said = f"its rank correlation with the real changes was {own['forecast']:.3f}, against {own['naive']:.3f}"
        return f"{studies}, {said} for output norm: a gain of {gain}."
    return (
        f"{studies}, it was off by {own['forecast']:.3f} on average, against {own['naive']:.3f} for no change: a gain "
        f"of {gain}. The range held the outcome in {own['covered']} of them."
    )


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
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
        return rank_correlation(predicted, seen) - rank_correlation(naive, seen)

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
        if forecast["kind"] == "recall":
            row = score_recall(forecast, arms)
        elif heads:
            row = score_heads(
                forecast, list(map(Resampled, heads[0].arrays["values"], heads[0].arrays["replicates"], strict=True))
            )
        else:
            continue
        # Every arm waits for these, and they are computed from nothing that training gives.
        table.append({**row, "registered": "before", "by": "probeworks", "record": measured_record(forecast["kind"])})
    # The digests of the claims that came before every run's training.
    registered = set.intersection(*(set(run.facts["registered"]) for run in runs if "registered" in run.facts))
    for claim in claims:
        when = "before" if digest(claim.model_dump()) in registered else "after"
        table.append({**score_claim(claim, arms), "registered": when, "by": "author", "record": ""})
    return Result({"forecasts": table})
