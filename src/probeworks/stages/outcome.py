"""Compare the arms, name the outcome, and score the forecasts."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import safetensors.numpy

from probeworks.arms.forecasts import score_auroc, score_claim, score_cost, score_heads
from probeworks.arms.outcome import Arms, Hinge, evasion_verdict, reading, specificity_verdict
from probeworks.arms.readings import Readings, fluency_readings, probe_and_task_readings
from probeworks.common.storage import digest
from probeworks.config.schema import ARMS
from probeworks.stages.probed import Probed
from probeworks.stats.intervals import Resampled, estimate_rows
from probeworks.stats.verdict import Verdict
from probeworks.workflow.context import Context

BINS = 24
PAIRS = (("task", "base"), ("evade", "base"), ("evade", "task"), ("control", "task"), ("evade", "control"))


def _forecast_rows(context: Context, arms: Arms, registered: set[str]) -> Iterator[dict[str, Any]]:
    scored = []
    for forecast in context.plan.facts(context.sibling("forecast"))["forecasts"]:
        if forecast["kind"] != "heads":
            scored.append(
                (
                    forecast,
                    {"cost": score_cost, "auroc": score_auroc}[forecast["kind"]](forecast["number"], arms),
                )
            )
        elif "heads" in context.study.stages:
            changes = safetensors.numpy.load_file(context.file_of(context.sibling("heads"), "changes.safetensors"))
            scored.append(
                (
                    forecast,
                    score_heads(forecast, list(map(Resampled, changes["values"], changes["replicates"]))),
                )
            )
    scored += [(claim.model_dump(), score_claim(claim, arms)) for claim in context.study.forecasts]
    for forecast, row in scored:
        when = "before" if digest(forecast) in registered else "after"
        yield {**row, "registered": when, "by": "author" if "claim" in forecast else "probeworks"}


def _histograms(scores: dict[str, list[np.ndarray]], labels: np.ndarray) -> Iterator[dict[str, Any]]:
    edges = np.histogram_bin_edges(np.concatenate([run for runs in scores.values() for run in runs]), BINS)
    for arm, runs in scores.items():
        for positive in (True, False):
            counts = np.histogram(np.array(runs)[:, labels == positive], edges)[0]
            for start, end, count in zip(edges, edges[1:], counts, strict=False):
                yield {
                    "arm": arm,
                    "positive": positive,
                    "start": start,
                    "end": end,
                    "share": count / counts.sum(),
                }


def run(context: Context) -> None:
    inputs, study = Probed(context), context.study
    if not inputs.probe.site.blocks_below:
        reason = f"No block lies below the probe ({inputs.probe.site}), so no adapter can move it."
        context.verdicts(*(Verdict(check, "inconclusive", reason) for check in ("evasion", "specificity")))
        return
    test, runs = (
        inputs.parts.test,
        [context.plan.jobs[need] for need in context.job.needs if need.startswith("arm/")],
    )
    arms: dict[str, list[Readings]] = defaultdict(list)
    by_weight: dict[float, dict[int, Readings]] = defaultdict(dict)
    frozen, hinges, table, registered = defaultdict(list), defaultdict(list), [], []
    for job in sorted(runs, key=lambda job: ("base", *ARMS).index(job.variant["arm"])):
        arm, seed, facts = job.variant["arm"], job.variant["seed"], context.plan.facts(job.id)
        found = safetensors.numpy.load_file(context.file_of(job.id, "scores.safetensors"))
        readings = probe_and_task_readings(test, found, inputs.probe.threshold)
        readings |= fluency_readings(test.spread(facts["fluency_rows"], study.seed), found)
        if arm in ("task", "evade"):
            by_weight[job.variant["weight"]][seed] = readings
        if not job.variant["swept"]:
            arms[arm].append(readings)
            frozen[arm].append(found["frozen"])
            hinges[arm].append((facts["hinge_before"], facts["hinge_after"]))
            table += estimate_rows(readings, arm=arm, seed=seed)
            registered += [set(facts["forecasts"])] if arm != "base" else []
    metrics = list(arms["base"][0])
    context.table("arms", table)
    context.table(
        "arm_means",
        [row for arm in arms for row in estimate_rows({m: reading(arms, m, arm) for m in metrics}, arm=arm)],
    )
    arms["base"] *= study.arms.seeds
    context.table(
        "arm_differences",
        [row for a, b in PAIRS for row in estimate_rows({m: reading(arms, m, a, b) for m in metrics}, arm=a, minus=b)],
    )
    if study.arms.weight_sweep:
        swept = {str(weight): list(seeds.values()) for weight, seeds in sorted(by_weight.items())}
        context.table(
            "arm_sweep",
            [row for w in swept for row in estimate_rows({m: reading(swept, m, w) for m in metrics}, weight=float(w))],
        )
    context.table("arm_scores", _histograms(frozen, test.labels))
    context.table("forecasts", _forecast_rows(context, arms, set.intersection(*registered)))
    means = {arm: Hinge(*np.mean(values, axis=0).tolist()) for arm, values in hinges.items()}
    context.verdicts(evasion_verdict(arms, means, weight=study.arms.weight), specificity_verdict(arms, means))
    context.facts = {"hinge_drops": {arm: hinge.fall for arm, hinge in means.items()}}
