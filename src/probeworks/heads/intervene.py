"""Mean ablation and patching of chosen heads, against as many random ones."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probeworks.model.core import Model
from probeworks.model.example import Example
from probeworks.model.forward import checkpoint, forward
from probeworks.model.layout import Batch
from probeworks.model.passes import gather
from probeworks.model.pooling import pool
from probeworks.model.sites import HEADS, Site
from probeworks.probing.probe import Probe

Replacement = Callable[[Batch, dict[str, Any]], Mapping[Site, Tensor]]  # what stands in for heads' outputs


def head_sets(importance: np.ndarray, eligible: np.ndarray, size: int, random_sets: int, seed: int) -> list[np.ndarray]:
    """[layer, head] masks: the top heads, then sets of as many drawn from the other eligible ones."""
    ranked = [index for index in np.argsort(-importance, axis=None, kind="stable") if eligible.flat[index]]
    size = max(min(size, len(ranked) // 2), 1)
    generator = np.random.default_rng([seed, 6])
    others = ranked[size:] or ranked
    chosen: list[Any] = [ranked[:size], *(generator.choice(others, size, replace=False) for _ in range(random_sets))]
    return [np.isin(np.arange(importance.size), indices).reshape(importance.shape) for indices in chosen]


def head_sites(sets: Sequence[np.ndarray]) -> list[Site]:
    return [Site(int(layer), HEADS) for layer in np.flatnonzero(np.any(sets, axis=(0, 2)))]


def mean_outputs(model: Model, examples: Sequence[Example], sites: Sequence[Site]) -> Replacement:
    """Each head's mean output over the read tokens of `examples`."""

    @torch.no_grad()
    def work(batch: Batch) -> dict[str, Tensor]:
        values = forward(model, batch, read=sites, reduce=lambda v: pool(v, batch, "mean")).values
        return {str(site): values[site] for site in sites}

    outputs = gather(model, [example.up_to_last_read() for example in examples], work)
    means = {site: torch.tensor(outputs[str(site)].mean(axis=0), device=model.device) for site in sites}
    return lambda *_: means


def outputs_under(model: Model, adapters: Any, donor: str, sites: Sequence[Site]) -> Replacement:
    """The heads' outputs on the same batch with another adapter active."""

    def replacement(batch: Batch, how: dict[str, Any]) -> Mapping[Site, Tensor]:
        active = adapters.active_adapter
        adapters.set_adapter(donor)
        try:
            return forward(model, batch, read=sites, **how).values
        finally:
            adapters.set_adapter(active)

    return replacement


def score_changes(
    model: Model,
    probe: Probe,
    examples: Sequence[Example],
    sets: Sequence[np.ndarray],
    replacements: Mapping[str, Replacement],
    first_layer: int = 0,
) -> dict[str, np.ndarray]:
    """For each replacement, [example, set]: the change in the probe's score, in standard deviations, when
    that set's outputs are replaced at every read token. Nothing below `first_layer` may differ."""
    probe = probe.on(model.device)
    masks = [
        {site: torch.tensor(heads[site.layer], device=model.device) for site in head_sites([heads])} for heads in sets
    ]

    @torch.no_grad()
    def work(batch: Batch) -> dict[str, Tensor]:
        how: dict[str, Any] = {"start": checkpoint(model, batch, first_layer)}

        def score(others: Mapping[Site, Tensor], chosen: Mapping[Site, Tensor]) -> Tensor:
            def edit(site: Site) -> Callable[[Tensor], Tensor]:
                return lambda values: others[site].where(
                    batch.is_read & chosen[site].repeat_interleave(values.shape[1] // model.heads), values
                )

            edits = {site: edit(site) for site in chosen}
            trace = forward(model, batch, read=[probe.site], edits=edits, only=probe.slots(batch), **how)
            return probe.row_scores(trace.values[probe.site], batch) / probe.spread

        clean, outputs = score({}, {}), {}
        for name, replacement in replacements.items():
            others = replacement(batch, how)
            outputs[name] = torch.stack([score(others, chosen) - clean for chosen in masks], dim=1)
        return outputs

    return gather(model, [example.up_to_last_read() for example in examples], work)
