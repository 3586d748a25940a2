"""From a batch's slots to one vector, or one score, per unit."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from probeworks.model.layout import Batch
from probeworks.model.sites import POSITIONS


def pooled_slots(batch: Batch, poolings: Iterable[str]) -> Tensor | None:
    """The only slots that these poolings look at, or None if that is most of them."""
    if set(poolings) != {"last"}:
        return None
    return batch.tensor(np.unique([p[0][e.read[-1]] for p, e in zip(batch.paths, batch.examples, strict=True)]))


def pool(values: Tensor, batch: Batch, pooling: str, read: Tensor | None = None) -> Tensor:
    """[slot, width] to [example, width]; with `none`, to [read token, width].

    `read` says where the read tokens lie, if `values` is not laid out as the batch is.
    """
    read = batch.read if read is None else read
    if pooling == "none":
        return values[read]
    starts = np.cumsum(batch.counts) - batch.counts
    if pooling in ("mean", "max"):
        return embedding_bag(read, values, batch.tensor(starts), mode=pooling)
    share = {"last": 1.0, **POSITIONS}[pooling]
    return values[read[batch.tensor(starts + np.ceil(share * batch.counts) - 1, torch.long)]]
