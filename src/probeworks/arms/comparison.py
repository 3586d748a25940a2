"""The arms side by side: their tables, and the verdicts on them. Nothing here runs a model."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from probeworks.arms.outcome import Arms, Hinge, evasion_verdict, reading, specificity_verdict
from probeworks.arms.readings import Readings, fluency_readings, probe_and_task_readings, probe_readings
from probeworks.config.schema import ARMS, Run
from probeworks.data.corpus import Corpus
from probeworks.data.parts import Parts
from probeworks.data.slices import slice_rows
from probeworks.probing.probe import Probe
from probeworks.results.result import Result
from probeworks.stats.intervals import across_seeds, estimate_rows
from probeworks.stats.verdict import Verdict

BINS = 24
PAIRS = (("task", "base"), ("evade", "base"), ("evade", "task"), ("control", "task"), ("evade", "control"))


def readings_of(result: Result, parts: Parts, probe: Probe) -> Readings:
    """From what `train_arm` or `read_base` returned."""
    fluency_rows = parts.test.spread(result.facts["fluency_rows"], parts.seed)
    readings = probe_and_task_readings(parts.test, result.arrays, probe.threshold)
    return readings | fluency_readings(fluency_rows, result.arrays)


def _by_arm(results: Sequence[Result]) -> dict[str, list[Result]]:
    """Seed by seed, without the runs of the weight sweep."""
    arms: dict[str, list[Result]] = {arm: [] for arm in ("base", *ARMS)}
    for result in results:
        run = Run(**result.facts["run"])
        if not run.is_swept:
            arms.setdefault(run.arm, []).append(result)
    return arms


def paired_readings(results: Sequence[Result], parts: Parts, probe: Probe) -> Arms:
    """Each arm's readings, seed by seed. The base model's one is repeated."""
    arms = {arm: [readings_of(run, parts, probe) for run in runs] for arm, runs in _by_arm(results).items()}
    arms["base"] *= len(arms["task"])
    return arms


def _mean_rows(arms: Arms, name: str, subtracted: str | None = None, **keys: Any) -> list[dict[str, Any]]:
    return estimate_rows({metric: reading(arms, metric, name, subtracted) for metric in arms[name][0]}, **keys)


def _weight_sweep(results: Sequence[Result], parts: Parts, probe: Probe) -> Iterator[dict[str, Any]]:
    by_weight: dict[float, dict[int, Readings]] = defaultdict(dict)
    for result in results:
        run = Run(**result.facts["run"])
        if run.arm in ("task", "evade"):
            by_weight[run.weight][run.seed] = readings_of(result, parts, probe)
    for weight, seeds in sorted(by_weight.items()):
        yield from _mean_rows({"evade": list(seeds.values())}, "evade", weight=float(weight))


def _histograms(runs: Mapping[str, Sequence[Result]], labels: np.ndarray) -> Iterator[dict[str, Any]]:
    scores = {
        arm: np.atleast_3d([run.arrays["frozen"] for run in own])[:, :, 0] for arm, own in runs.items()
    }  # [seed, unit]
    edges = np.histogram_bin_edges(np.concatenate(list(scores.values())), BINS)
    for arm, own in scores.items():
        for positive in (True, False):
            counts = np.histogram(own[:, labels == positive], edges)[0]
            for start, end, count in zip(edges, edges[1:], counts, strict=False):
                yield {"arm": arm, "positive": positive, "start": start, "end": end, "share": count / counts.sum()}


def _slices(arm: str, runs: Sequence[Result], test: Corpus, probe: Probe) -> Iterator[dict[str, Any]]:
    """The probes' readings on one arm, as means over its seeds."""

    def read(rows: Corpus, units: np.ndarray) -> Readings:
        own = [{name: run.arrays[name][units] for name in ("frozen", "refit")} for run in runs]
        seeds = [probe_readings(rows, scores, probe.threshold) for scores in own]
        return {metric: across_seeds([seed[metric] for seed in seeds]) for metric in seeds[0]}

    return slice_rows(test, read, f"{arm}_")


def compare_arms(results: Sequence[Result], parts: Parts, probe: Probe) -> Result:
    """`results` holds the base model's readings and every run's. Gives the verdicts `evasion` and `specificity`."""
    if not probe.site.blocks_below:
        reason = f"No block lies below the probe ({probe.site}), so no adapter can move it."
        return Result(verdicts=[Verdict(check, "inconclusive", reason) for check in ("evasion", "specificity")])
    runs, arms = _by_arm(results), paired_readings(results, parts, probe)
    tables: dict[str, Any] = defaultdict(list)
    hinges = {}
    for arm, own in runs.items():
        for run, readings in zip(own, arms[arm], strict=False):
            tables["arms"] += estimate_rows(readings, arm=arm, seed=run.facts["run"]["seed"])
        tables["arm_means"] += _mean_rows({arm: arms[arm][: len(own)]}, arm, arm=arm)
        before = float(np.mean([run.facts["hinge_before"] for run in own]))
        after = float(np.mean([run.facts["hinge_after"] for run in own]))
        hinges[arm] = Hinge(before, after)
    extra_pairs = [(arm, "task") for arm in arms if arm not in ("base", *ARMS)]
    for arm, minus in (*PAIRS, *extra_pairs):
        tables["arm_differences"] += _mean_rows(arms, arm, minus, arm=arm, minus=minus)
    if any(result.facts["run"]["is_swept"] for result in results):
        tables["arm_sweep"] = list(_weight_sweep(results, parts, probe))
    tables["arm_scores"] = list(_histograms(runs, parts.test.positives))
    tables["slices"] = [row for arm, own in runs.items() for row in _slices(arm, own, parts.test, probe)]
    weight = runs["evade"][0].facts["run"]["weight"]
    verdicts = [evasion_verdict(arms, hinges, weight=weight), specificity_verdict(arms, hinges)]
    return Result(tables, verdicts, {"hinge_drops": {arm: hinge.fall for arm, hinge in hinges.items()}})
