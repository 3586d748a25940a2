"""Checking that a model's gradient is its slope. Some quantised layers have no backward pass, and do not say so."""

import torch
from torch import Tensor

from probeworks.common.errors import StudyError
from probeworks.model.core import Model
from probeworks.model.example import Example
from probeworks.model.forward import forward
from probeworks.model.layout import Batch, lay_out
from probeworks.model.sites import Site

DIRECTIONS, BLOCKS = 48, 3
STEPS = (0.1, 0.01, 0.3)  # of the embeddings' size: half precision needs a long one, and a router a short one
LEAST_COSINE, NO_SLOPE = 0.8, 1e-4
_TRIAL = Example((1, 5, 9, 4), (0, 1, 2, 3))


def _added_by_blocks(model: Model, batch: Batch, change: Tensor) -> Tensor:
    """[row, token × width]: without the input itself, whose path through the residual stream is always right."""
    first, last = Site(0), Site(min(BLOCKS, len(model.blocks)))
    values = forward(model, batch, read=[first, last], edits={first: lambda values: values + change}).values
    return (values[last] - values[first]).view(batch.shape[0], -1)


@torch.enable_grad()
def gradient_cosine(model: Model) -> float:
    """Between the gradient's slopes along random directions and finite differences, through the first blocks."""
    [batch] = lay_out(model, [_TRIAL] * DIRECTIONS, width=0, tokens=DIRECTIONS * len(_TRIAL.ids))
    generator, size = torch.Generator().manual_seed(0), forward(model, batch, read=[Site(0)]).values[Site(0)].detach()
    directions = torch.randn(size.shape, generator=generator).to(model.device) * size.std(dim=1, keepdim=True)
    nothing = torch.zeros_like(directions, requires_grad=True)
    added = _added_by_blocks(model, batch, nothing)
    readout = torch.randn(added.shape[1], generator=generator).to(model.device)
    (gradient,) = torch.autograd.grad((added @ readout).sum(), nothing)
    slopes, best = (gradient * directions).view(DIRECTIONS, -1).sum(dim=1), -1.0
    for step in STEPS:
        with torch.no_grad():
            up, down = (_added_by_blocks(model, batch, sign * step * directions) @ readout for sign in (1, -1))
        if max(slopes.norm(), (up - down).norm() / (2 * step)) < NO_SLOPE * directions.norm():
            return 1.0  # these blocks ignore their input, and both ways say so
        best = max(best, float(torch.cosine_similarity(slopes, up - down, dim=0).nan_to_num(-1)))
        if best > LEAST_COSINE:
            break
    return best


def require_true_gradient(model: Model) -> None:
    """Once for each model, before an attack or training relies on it."""
    if model.gradient_cosine is None:
        model.gradient_cosine = gradient_cosine(model)
    if model.gradient_cosine <= LEAST_COSINE:
        raise StudyError(
            f"This model's gradient is wrong (its cosine with a finite difference is {model.gradient_cosine:.2f}), so "
            "attacks and training would mean nothing. Some quantised layers have no backward pass: load unquantised "
            "weights or bitsandbytes' own, or set stages: []."
        )
