"""Measure every head in the base model and each arm, compare the arms, and intervene on the top heads."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy

from probeworks.arms.adapters import saved_adapters
from probeworks.common.progress import Progress
from probeworks.common.storage import write_atomic
from probeworks.config.schema import ARMS
from probeworks.heads.change import change_table, head_means, head_table
from probeworks.heads.intervene import head_sets, head_sites, mean_outputs, outputs_under, score_changes
from probeworks.heads.measure import measure_heads, ranking_metric
from probeworks.stages.probed import Probed
from probeworks.stats.intervals import Resampled, across_seeds, estimate_rows
from probeworks.workflow.context import Context


class _Heads:
    def __init__(self, context: Context) -> None:
        self.inputs = inputs = Probed(context)
        self.context, self.settings, self.seed = context, context.study.heads, context.study.seed
        self.model, self.probe = inputs.model, inputs.probe
        self.test, self.choosing = (
            p.spread(max(self.settings.rows, 2), self.seed) for p in (inputs.parts.test, inputs.parts.calibration)
        )
        self.exists = np.array([[block.projection is not None] * self.model.heads for block in self.model.blocks], bool)
        self.layers = np.arange(len(self.exists))[:, None]
        self.below = self.exists & (self.layers < self.probe.site.blocks_below)
        self.tables: list[pd.DataFrame] = []

    def measure(self, arm: str, seed: int) -> dict[str, Resampled]:
        found = measure_heads(self.model, self.probe, self.test.examples)
        means = head_means(found, self.test)
        self.tables.append(head_table(means, self.exists, self.below).assign(arm=arm, seed=seed))
        if arm == "base":
            parts = {name.removeprefix("part_"): self._gap(v) for name, v in found.items() if name.startswith("part_")}
            self.context.table("score_parts", estimate_rows(parts))
        return means

    def _gap(self, values: np.ndarray) -> Resampled:
        """Positive rows' mean less negative rows'; the mean alone where every row holds a positive."""
        labels, jackknife = self.test.row_labels, self.test.row_jackknife
        if labels.all():
            return jackknife.mean(values)
        return jackknife.class_gap(values, labels)

    def off_test(self) -> dict[str, Resampled]:
        return head_means(measure_heads(self.model, self.probe, self.choosing.examples, attention=False), self.choosing)

    def sets(self, importance: np.ndarray, eligible: np.ndarray, arm: str) -> list[np.ndarray]:
        sets = head_sets(importance, eligible, self.settings.top, self.settings.random_sets, self.seed)
        self.context.facts[f"top_{arm}"] = [f"{layer}.{head}" for layer, head in np.argwhere(sets[0])]
        return sets

    def ablate_base(self) -> Iterator[dict[str, Any]]:
        means = self.off_test()
        metric = next(name for name in ("contribution_gap", "contribution", "output_norm") if name in means)
        sets = self.sets(means[metric].value, self.below, "base")
        ablation = {"ablation": mean_outputs(self.model, self.choosing.examples, head_sites(sets))}
        changes = score_changes(self.model, self.probe, self.test.examples, sets, ablation, head_sites(sets)[0].layer)
        yield from _against_random([changes], self._gap, "base", "class_gap")

    def intervene_on_evade(self, adapters: Any, seeds: Sequence[int], first: int) -> Iterator[dict[str, Any]]:
        differences = []
        for seed in seeds:
            means = {}
            for arm in ("task", "evade"):
                adapters.set_adapter(f"{arm}-seed{seed}")
                means[arm] = self.off_test()
            metric = ranking_metric(means["task"]) or ""
            differences.append(means["evade"][metric].value - means["task"][metric].value)
        sets = self.sets(np.abs(np.mean(differences, axis=0)), self.below & (self.layers >= first), "evade")
        positives, sites, changes = self.test.where(self.test.row_labels), head_sites(sets), []
        for seed in seeds:
            adapters.set_adapter(f"evade-seed{seed}")
            replacements = {
                "ablation": mean_outputs(self.model, self.choosing.examples, sites),
                "patching": outputs_under(self.model, adapters, f"task-seed{seed}", sites),
            }
            changes.append(score_changes(self.model, self.probe, positives.examples, sets, replacements, first))
        yield from _against_random(changes, positives.row_jackknife.mean, "evade", "positive_score")

    def compare_arms(self, first: int) -> Iterator[dict[str, Any]]:
        seeds, progress = (
            self.context.study.seeds,
            Progress(len(ARMS) * self.context.study.arms.seeds, "arms"),
        )
        folders = {
            f"{arm}-seed{seed}": self.inputs.adapter_folder(f"{arm}-seed{seed}") for seed in seeds for arm in ARMS
        }
        changes: dict[str, list[dict[str, Resampled]]] = {"evade": [], "control": []}
        with saved_adapters(self.model, folders) as adapters:
            for seed in seeds:
                means = {}
                for arm in ARMS:
                    adapters.set_adapter(f"{arm}-seed{seed}")
                    means[arm] = self.measure(arm, seed)
                    progress.advance()
                for arm, found in changes.items():
                    found.append({metric: mean - means["task"][metric] for metric, mean in means[arm].items()})
            if (self.below & (self.layers >= first)).any():
                yield from self.intervene_on_evade(adapters, seeds, first)
        movable = self.exists & (self.layers >= first)
        tables = [change_table(found, movable, self.below).assign(arm=arm) for arm, found in changes.items()]
        self.context.table("head_changes", pd.concat(tables)[["arm", *tables[0].columns[:-1]]])
        ranked = [seed[ranking_metric(seed) or ""] for seed in changes["evade"]]
        arrays = {
            "values": np.array([r.value for r in ranked]),
            "replicates": np.array([r.replicates for r in ranked]),
        }
        write_atomic(self.context.folder / "changes.safetensors", safetensors.numpy.save(arrays))


def _against_random(
    changes: Sequence[Mapping[str, np.ndarray]], summary: Any, arm: str, reading: str
) -> Iterator[dict[str, Any]]:
    """`changes` holds, for each seed and kind of intervention, [example, set] with the top set first."""
    for kind in changes[0]:
        top = [summary(seed[kind][:, 0]) for seed in changes]
        random = [summary(seed[kind][:, 1:].mean(axis=1)) for seed in changes]
        for heads, runs in (
            ("top", top),
            ("random", random),
            ("difference", [a - b for a, b in zip(top, random, strict=True)]),
        ):
            yield from estimate_rows({reading: across_seeds(runs)}, arm=arm, intervention=kind, heads=heads)


def run(context: Context) -> None:
    heads = _Heads(context)
    context.facts = {"rows": len(heads.test)}
    if not heads.exists.any():
        context.facts = {}
        return
    heads.measure("base", context.study.seed)
    interventions = list(heads.ablate_base()) if heads.below.any() else []
    if "arms" in context.study.stages and heads.probe.site.blocks_below:
        interventions += heads.compare_arms(context.plan.facts(context.sibling("arm", "base"))["blocks"][0])
    context.table("heads", pd.concat(heads.tables)[["arm", "seed", "layer", "head", "metric", "value"]])
    context.table("head_interventions", interventions)
