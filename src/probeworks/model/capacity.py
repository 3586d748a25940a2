"""How many tokens a device can take at once, and what to give up when it runs out of memory."""

import math

import torch

from probeworks.common.errors import StudyError
from probeworks.model.core import Model
from probeworks.model.sites import NEURONS

LEAST_TOKENS, MOST_TOKENS = 128, 16_384  # past the latter, a pass is no quicker for each token
FREE_SHARE = 0.5
UNKNOWN_FREE_BYTES = 8 << 30  # of an accelerator that does not say


def bytes_per_token(model: Model) -> tuple[int, int]:
    """About what a pass holds: one that reads every layer, and one that keeps gradients and logits."""
    hidden, depth = model.config.hidden_size, model.config.num_hidden_layers
    block = model.dtype.itemsize * (12 * hidden + 4 * model.width_of(NEURONS)) + 16 * hidden
    return block + 4 * hidden * depth, block * depth + 16 * model.vocabulary


def size_batches(model: Model) -> None:
    """From the least that any of its accelerators has free. Powers of two, so that runs seldom differ."""
    devices = {weight.device for weight in model.network.parameters()} - {torch.device("cpu"), torch.device("meta")}
    if not devices:
        return
    free = min(torch.cuda.mem_get_info(own)[0] if own.type == "cuda" else UNKNOWN_FREE_BYTES for own in devices)
    fitting = (2 ** int(math.log2(max(FREE_SHARE * free / each, 1))) for each in bytes_per_token(model))
    model.tokens_per_batch, model.heavy_tokens = (min(max(tokens, LEAST_TOKENS), MOST_TOKENS) for tokens in fitting)


def is_out_of_memory(error: RuntimeError) -> bool:
    """Apple's MPS raises a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)


def give_way(model: Model, *, heavy: bool, rows: int) -> None:
    """After a batch of so many rows did not fit: halve the batches or, for one row, recompute blocks in backward."""
    tokens = model.batch_tokens(heavy=heavy)
    if heavy and not model.recomputes and (rows == 1 or tokens <= LEAST_TOKENS):
        model.recomputes = True
    elif tokens <= LEAST_TOKENS:
        raise StudyError(
            "The device runs out of memory on a single text. Use dtype bfloat16, device_map auto, "
            "or a lower data.max_tokens."
        )
    elif heavy:
        model.heavy_tokens = tokens // 2
    else:
        model.tokens_per_batch = tokens // 2
