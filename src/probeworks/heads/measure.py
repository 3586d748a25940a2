"""For every head and example: where it attends, and what it adds to the probe's score."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from probeworks.heads.attention import observing_attention
from probeworks.model.core import Model
from probeworks.model.example import Example
from probeworks.model.forward import forward
from probeworks.model.layout import Batch
from probeworks.model.passes import gather
from probeworks.model.pooling import pool
from probeworks.model.sites import ATTENTION, HEADS, MLP, RESIDUAL, Site
from probeworks.probing.probe import Probe

Measurements = dict[str, np.ndarray]  # [example, layer, head]; the `part_` entries are [example]


def ranking_metric(readings: Mapping[str, object]) -> str | None:
    """What heads are ranked by: their contribution, where the probe's score is a sum over them."""
    return next((metric for metric in ("contribution", "output_norm") if metric in readings), None)


def is_additive(model: Model, probe: Probe) -> bool:
    """Is the probe's score a sum over the components below it?"""
    is_sum = probe.site.kind == RESIDUAL and all(block.mlp_write for block in model.blocks[: probe.site.layer])
    return is_sum and probe.site.layer > 0 and probe.is_affine


class _AttentionTotals:
    """Reduces one batch's attention. The read-out position is an example's last read token."""

    def __init__(self, model: Model, batch: Batch) -> None:
        width, examples = batch.shape[1], batch.examples
        paths = [paths[0] for paths in batch.paths]
        self.readout = batch.tensor([path[example.read[-1]] for path, example in zip(paths, examples, strict=True)])
        self.width, self.targets = width, dict[str, Tensor]()
        wanted: dict[str, list] = {"text": [e.read for e in examples], "first": [(0,)] * len(examples)}
        wanted |= {f"mark_{name}": [e.marks[name] for e in examples] for name in examples[0].marks}
        for name, positions in wanted.items():
            mask = np.zeros((len(examples), width), np.float32)
            for index, (path, at) in enumerate(zip(paths, positions, strict=True)):
                mask[index, path[list(at)] % width] = 1
            self.targets[f"attention_to_{name}"] = batch.tensor(mask)
        # From position 2 on: the first token draws attention for reasons of its own.
        steps = [
            (i, p[at], p[at - 1])
            for i, (p, e) in enumerate(zip(paths, examples, strict=True))
            for at in e.read
            if at > 1
        ]
        self.owners, self.later, self.earlier = batch.tensor(np.array(steps, np.int64).reshape(-1, 3)).T
        self.step_counts = torch.bincount(self.owners, minlength=len(examples)).clamp(min=1)
        shape = (len(examples), len(model.blocks), model.heads)
        self.readings = {
            name: torch.zeros(shape, device=model.device) for name in [*self.targets, "entropy", "previous_token"]
        }

    def _locate(self, slots: Tensor, start: int, size: int) -> tuple[Tensor, Tensor, Tensor]:
        """Each slot's row, its place in this chunk of queries, and whether it lies in the chunk at all."""
        place = slots % self.width - start
        return slots // self.width, place.clamp(0, size - 1), ((place >= 0) & (place < size))[:, None]

    def __call__(self, layer: int, weights: Tensor, start: int) -> None:
        weights = weights.to(self.readout.device)
        rows, places, inside = self._locate(self.readout, start, weights.shape[2])
        from_readout = weights[rows, :, places].float() * inside[:, :, None]
        for name, mask in self.targets.items():
            self.readings[name][:, layer] += (from_readout * mask[:, None]).sum(-1)
        self.readings["entropy"][:, layer] += torch.special.entr(from_readout).sum(-1)
        rows, places, inside = self._locate(self.later, start, weights.shape[2])
        backwards = weights[rows, :, places, self.earlier % self.width].float() * inside
        self.readings["previous_token"][:, layer].index_add_(
            0, self.owners, backwards / self.step_counts[self.owners, None]
        )


def _project(model: Model, layer: int, heads: Tensor) -> Tensor:
    """In float32: the probe's direction is long, and half precision's rounding would be large along it."""
    module = model.network.get_submodule(model.module_path(Site(layer, HEADS)))
    weights = dict(module.named_parameters())
    device = next(iter(weights.values())).device
    if device.type == "meta":  # accelerate brings the weights in for the call
        return module(heads.to(model.dtype)).to(heads)
    if not all(own.is_floating_point() for own in weights.values()):  # quantised
        return module(heads.to(device, model.dtype)).to(heads)
    widened = {name: own.float() for name, own in weights.items()}
    return torch.func.functional_call(module, widened, heads.to(device)).to(heads)


def _output_norms(model: Model, layer: int, heads: Tensor) -> Tensor:
    """[example, head], from the heads' outputs at the read-out position."""
    alone = torch.eye(model.heads, device=heads.device).repeat_interleave(heads.shape[1] // model.heads, dim=1)
    written = _project(model, layer, heads[:, None] * alone) - _project(model, layer, heads[:1] * 0)
    return written.norm(dim=-1)


def _score_parts(model: Model, probe: Probe, batch: Batch, values: Mapping[Site, Tensor]) -> dict[str, Tensor]:
    """The residual stream is a sum, so the score is one too: each part is read along the score's gradient."""
    site, in_order = probe.site, torch.arange(len(batch.read), device=model.device)
    with torch.enable_grad():
        stream = values[site][batch.read].requires_grad_()
        scores = probe.row_scores(stream, batch, in_order)
        (direction,) = torch.autograd.grad(scores.sum(), stream)

    def total(per_token: Tensor) -> Tensor:
        return pool(per_token, batch, "mean", in_order) * batch.tensor(batch.counts)[:, None]

    def along(vectors: Tensor, way: Tensor = direction) -> Tensor:
        return total((vectors * way).sum(-1, keepdim=True))[:, 0]

    contribution = scores.new_zeros(len(scores), len(model.blocks), model.heads)
    biases, mlps = probe(stream.detach()[:1] * 0).repeat(len(scores)), torch.zeros_like(scores)
    for layer, block in enumerate(model.blocks[: site.layer]):
        with torch.enable_grad():
            heads = values[Site(layer, HEADS)][batch.read].requires_grad_()
            projected, way = _project(model, layer, heads), direction
            if block.attention_write != block.projection:  # an RMS norm follows, which only rescales entries
                way = way * (values[Site(layer, ATTENTION)][batch.read] / projected.detach()).nan_to_num(0, 0, 0)
            (through,) = torch.autograd.grad(projected, heads, way)
        contribution[:, layer] = total((heads.detach() * through).view(len(heads), model.heads, -1).sum(-1))
        biases += along(_project(model, layer, heads.detach()[:1] * 0), way)
        mlps += along(values[Site(layer, MLP)][batch.read])
    embeddings = along(values[Site(0)][batch.read])
    parts = {
        "embeddings": embeddings,
        "heads": contribution.sum((1, 2)),
        "mlps": mlps,
        "biases": biases,
    }
    if model.dtype != torch.float32 or getattr(model.network, "is_quantized", False):  # its blocks round as they go
        parts["rounding"] = scores - sum(parts.values())
    parts["score"] = scores
    return {"contribution": contribution, **{f"part_{name}": value for name, value in parts.items()}}


def read_heads(model: Model, probe: Probe, examples: Sequence[Example], *, attention: bool = True) -> Measurements:
    """Without `attention`, only the heads below the probe are run. Blocks that have no heads read as zero."""
    probe, additive = probe.on(model.device), is_additive(model, probe)
    depth = len(model.blocks) if attention else probe.site.blocks_below
    layers = [layer for layer, block in enumerate(model.blocks[:depth]) if block.projection]
    sites = [Site(layer, HEADS) for layer in layers]
    if attention:  # some blocks hand over their weights only once they have finished
        sites.append(Site(depth))
    if additive:
        sites += [
            probe.site,
            Site(0),
            *(Site(k, kind) for k in range(probe.site.layer) for kind in (ATTENTION, MLP)),
        ]

    @torch.no_grad()
    def work(batch: Batch) -> dict[str, Tensor]:
        totals = _AttentionTotals(model, batch)
        with observing_attention(model, totals) if attention else nullcontext():
            values = forward(model, batch, read=sites, only=totals.readout.unique()).values
        norms = torch.zeros_like(totals.readings["entropy"])
        for layer in layers:
            norms[:, layer] = _output_norms(model, layer, values[Site(layer, HEADS)][totals.readout])
        readings = {**(totals.readings if attention else {}), "output_norm": norms}
        return readings | _score_parts(model, probe, batch, values) if additive else readings

    return gather(model, [example.up_to_last_read() for example in examples], work, heavy=True) if layers else {}
