"""Every head in the base model and in each arm: what it does, what training changed, and what the top ones carry."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probeworks.arms.adapters import saved_adapters
from probeworks.common.progress import Progress
from probeworks.config.schema import Heads, Run
from probeworks.data.target import varies
from probeworks.heads.change import change_table, head_means, head_table
from probeworks.heads.intervene import head_sets, head_sites, mean_outputs, outputs_under, score_changes
from probeworks.heads.measure import ranking_metric, read_heads
from probeworks.probing.experiment import Experiment
from probeworks.probing.probe import Probe
from probeworks.results.result import Result
from probeworks.stats.intervals import Resampled, across_seeds, estimate_rows

Means = dict[str, Resampled]  # [layer, head], by metric


def _against_random(
    changes: Sequence[Mapping[str, np.ndarray]], summary: Callable[[np.ndarray], Resampled], arm: str, reading: str
) -> Iterator[dict[str, Any]]:
    """`changes` holds, for each seed and kind of intervention, [example, set] with the top set first."""
    for kind in changes[0]:
        top = [summary(seed[kind][:, 0]) for seed in changes]
        random = [summary(seed[kind][:, 1:].mean(axis=1)) for seed in changes]
        differences = [own - other for own, other in zip(top, random, strict=True)]
        for heads, runs in {"top": top, "random": random, "difference": differences}.items():
            yield from estimate_rows({reading: across_seeds(runs)}, arm=arm, intervention=kind, heads=heads)


def _names(heads: np.ndarray) -> list[str]:
    return [f"{layer}.{head}" for layer, head in np.argwhere(heads)]


class _Survey:
    """Heads are measured on test rows, and chosen on calibration rows. Masks are [layer, head]."""

    def __init__(self, experiment: Experiment, probe: Probe, settings: Heads) -> None:
        self.model, self.probe, self.settings, self.seed = experiment.model, probe, settings, experiment.seed
        self.test = experiment.parts.test.spread(max(settings.rows, 2), self.seed)
        self.choosing = experiment.parts.calibration.spread(max(settings.rows, 2), self.seed)
        self.exists = np.array([[block.projection is not None] * self.model.heads for block in self.model.blocks], bool)
        self.layers = np.arange(len(self.exists))[:, None]
        self.below = self.exists & (self.layers < probe.site.blocks_below)

    def _table(self, means: Means, arm: str, seed: int) -> pd.DataFrame:
        table = head_table(means, self.exists, self.below).assign(arm=arm, seed=seed)
        return table[["arm", "seed", "layer", "head", "metric", "value"]]

    def _gap(self, values: np.ndarray) -> Resampled:
        """Positive rows' mean less negative rows'; the mean alone where every row holds a positive."""
        labels, jackknife = self.test.row_labels, self.test.row_jackknife
        return jackknife.class_gap(values, labels) if varies(labels) else jackknife.mean(values)

    def _off_test(self) -> Means:
        return head_means(read_heads(self.model, self.probe, self.choosing.examples, attention=False), self.choosing)

    def _sets(self, importance: np.ndarray, eligible: np.ndarray) -> list[np.ndarray]:
        return head_sets(importance, eligible, self.settings.top, self.settings.random_sets, self.seed)

    def base(self) -> Result:
        readings = read_heads(self.model, self.probe, self.test.examples)
        parts = {}
        for name, values in readings.items():
            if name.startswith("part_"):
                parts[name.removeprefix("part_")] = self._gap(values)
        table = self._table(head_means(readings, self.test), "base", self.seed)
        return Result({"heads": table, "score_parts": estimate_rows(parts)}, facts={"rows": len(self.test)})

    def ablate_base(self) -> Result:
        means = self._off_test()
        metric = next(name for name in ("contribution_gap", "contribution", "output_norm") if name in means)
        sets = self._sets(means[metric].value, self.below)
        sites = head_sites(sets)
        ablation = {"ablation": mean_outputs(self.model, self.choosing.examples, sites)}
        changes = score_changes(self.model, self.probe, self.test.examples, sets, ablation, sites[0].layer)
        table = list(_against_random([changes], self._gap, "base", "class_gap"))
        return Result({"head_interventions": table}, facts={"top_base": _names(sets[0])})

    def compare(self, adapters: Any, runs: Sequence[Run], first: int) -> Result:
        """Each arm against `task`. Its arrays hold each seed's change under `evade`, for scoring a forecast."""
        means: dict[str, list[Means]] = defaultdict(list)
        tables, progress = [], Progress(len(runs), "arms")
        for run in runs:
            adapters.set_adapter(run.name)
            means[run.arm].append(head_means(read_heads(self.model, self.probe, self.test.examples), self.test))
            tables.append(self._table(means[run.arm][-1], run.arm, run.seed))
            progress.advance()

        task, movable = means.pop("task"), self.exists & (self.layers >= first)
        changes: dict[str, list[Means]] = defaultdict(list)
        change_tables = []
        for arm, seeds in means.items():
            for own, other in zip(seeds, task, strict=True):
                changes[arm].append({metric: mean - other[metric] for metric, mean in own.items()})
            change_tables.append(change_table(changes[arm], movable, self.below))
            change_tables[-1].insert(0, "arm", arm)
        ranked = [seed[ranking_metric(seed) or ""] for seed in changes["evade"]]
        arrays = {
            "values": np.array([change.value for change in ranked]),
            "replicates": np.array([change.replicates for change in ranked]),
        }
        return Result({"heads": pd.concat(tables), "head_changes": pd.concat(change_tables)}, arrays=arrays)

    def intervene_on_evade(self, adapters: Any, runs: Sequence[Run], first: int) -> Result:
        """Ablate the heads that evasion changed most, and patch them from the task arm."""
        pairs = zip(*([run.name for run in runs if run.arm == arm] for arm in ("task", "evade")), strict=True)
        donors = {evade: task for task, evade in pairs}
        differences = []
        for evade, task in donors.items():
            adapters.set_adapter(task)
            before = self._off_test()
            adapters.set_adapter(evade)
            metric = ranking_metric(before) or ""
            differences.append(self._off_test()[metric].value - before[metric].value)
        sets = self._sets(np.abs(np.mean(differences, axis=0)), self.below & (self.layers >= first))
        sites = head_sites(sets)
        positives = self.test.where(self.test.row_labels)
        changes = []
        for evade, task in donors.items():
            adapters.set_adapter(evade)
            replacements = {
                "ablation": mean_outputs(self.model, self.choosing.examples, sites),
                "patching": outputs_under(self.model, adapters, task, sites),
            }
            changes.append(score_changes(self.model, self.probe, positives.examples, sets, replacements, first))
        table = list(_against_random(changes, positives.row_jackknife.mean, "evade", "positive_score"))
        return Result({"head_interventions": table}, facts={"top_evade": _names(sets[0])})


def measure_heads(
    experiment: Experiment,
    probe: Probe,
    settings: Heads,
    adapters: Sequence[tuple[Run, Path]] = (),
    first_adapted: int = 0,
) -> Result:
    """Of the base model and, given each run's saved adapter and the first block that they change, of the arms."""
    survey = _Survey(experiment, probe, settings)
    if not survey.exists.any():
        return Result()
    result = survey.base()
    if survey.below.any():
        result |= survey.ablate_base()
    if adapters and probe.site.blocks_below:
        runs = [run for run, _ in adapters]
        with saved_adapters(experiment.model, {run.name: folder for run, folder in adapters}) as attached:
            result |= survey.compare(attached, runs, first_adapted)
            if (survey.below & (survey.layers >= first_adapted)).any():
                result |= survey.intervene_on_evade(attached, runs, first_adapted)
    return result
