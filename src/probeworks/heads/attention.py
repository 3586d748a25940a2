"""Seeing attention weights as they are computed, a few queries at a time, without ever storing a map."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

from probeworks.model.core import Model

IMPLEMENTATION = "probeworks_observed"
MOST_WEIGHTS = 1 << 25  # held at once
Observer = Callable[[int, Tensor, int], None]  # layer, weights [row, head, query, key], first query


def _eager_function(module: nn.Module) -> Any:
    """The model's own, which knows about its grouped keys, soft caps and sinks."""
    return getattr(sys.modules[type(module).__module__], "eager_attention_forward", None)


@contextmanager
def observing_attention(model: Model, observe: Observer) -> Iterator[None]:
    modules = {model.network.get_submodule(b.attention): layer for layer, b in enumerate(model.blocks) if b.attention}

    def in_chunks(module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, **options: Any) -> tuple:
        size, outputs = max(MOST_WEIGHTS // (query.shape[0] * query.shape[1] * key.shape[2]), 1), []
        for start in range(0, query.shape[2], size):
            chunk = slice(start, start + size)
            output, weights = _eager_function(module)(
                module, query[:, :, chunk], key, value, mask[:, :, chunk], **options
            )
            observe(modules[module], weights, start)
            outputs.append(output)
        return torch.cat(outputs, dim=1), None

    config, previous = model.network.config, model.network.config._attn_implementation
    with ExitStack() as stack:
        stack.callback(setattr, config, "_attn_implementation", previous)
        if all(map(_eager_function, modules)):
            AttentionInterface.register(IMPLEMENTATION, in_chunks)
            AttentionMaskInterface.register(IMPLEMENTATION, eager_mask)
            config._attn_implementation = IMPLEMENTATION
        else:  # older architectures make a layer's whole map themselves, and return it
            config._attn_implementation = "eager"
            for module in modules:
                stack.enter_context(
                    module.register_forward_hook(lambda m, _, output: observe(modules[m], output[1], 0))
                )
        yield
