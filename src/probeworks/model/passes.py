"""Running one piece of work over many examples, whatever batches they fall into."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

from probeworks.common.progress import Progress
from probeworks.model.capacity import give_way, is_out_of_memory
from probeworks.model.core import Model
from probeworks.model.example import Example
from probeworks.model.layout import Batch, lay_out
from probeworks.stats.finite import require_finite

Result = TypeVar("Result")


def each_batch[Result](
    model: Model,
    examples: Sequence[Example],
    work: Callable[[Batch], Result],
    *,
    heavy: bool = False,
    **layout: Any,
) -> Iterator[tuple[Batch, Result]]:
    """Do `work` on every batch. When the device runs out of memory, the rest go in batches half the size.

    `heavy` work keeps gradients or every token's logits, and gets smaller batches from the start.
    """
    waiting = dict.fromkeys(range(len(examples)))
    while waiting:
        indices = list(waiting)
        tokens = model.batch_tokens(heavy=heavy)
        for batch in lay_out(model, [examples[index] for index in indices], tokens=tokens, **layout):
            batch.indices = [indices[index] for index in batch.indices]
            try:
                result = work(batch)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                give_way(model, heavy=heavy, rows=len(batch.examples))
                break
            for index in batch.indices:
                del waiting[index]
            yield batch, result


def gather(
    model: Model, examples: Sequence[Example], work: Callable[[Batch], Mapping[str, Tensor]], **how: Any
) -> dict[str, np.ndarray]:
    """Arrays in the examples' order, from work that gives an entry for each example or each read token."""
    parts: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
    progress = Progress(len(examples), "rows")
    for batch, tensors in each_batch(model, examples, work, **how):
        for name, tensor in tensors.items():
            values = require_finite(tensor.detach().cpu().numpy(), f"The model's values ({name})")
            cuts = len(values) if len(values) == len(batch.indices) else np.cumsum(batch.counts)[:-1]
            parts[name].update(zip(batch.indices, np.split(values, cuts), strict=True))
        progress.advance(len(batch.indices))
    return {name: np.concatenate([rows[i] for i in range(len(examples))]) for name, rows in parts.items()}
