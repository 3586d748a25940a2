"""Digests that say whether a model and its tokenizer are those that a probe was trained on."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from probeworks.common.storage import digest
from probeworks.model.low_rank import update_of

SAMPLED_VALUES = 32
_TRIAL = "The quick  Fox's 1,234 cafés\n\tjump_over 映画!"


def _adapted_layers(network: nn.Module) -> dict[str, Any]:
    """The layers that peft has wrapped, by path."""
    return {path: module for path, module in network.named_modules() if hasattr(module, "base_layer")}


def _live_adapters(layer: Any) -> list[str]:
    return [] if layer.disable_adapters or layer.merged else list(layer.active_adapters)


def _merged(weight: Tensor, owner: nn.Module | None = None, layer: Any = None, adapters: Sequence[str] = ()) -> Tensor:
    """With the update that lies beside it in its `owner`, and those of a peft `layer`'s adapters."""
    beside = None if owner is None else update_of(owner)
    updates = [] if beside is None else [beside]
    updates += [layer.get_delta_weight(adapter) for adapter in adapters]
    if not updates:
        return weight
    if not weight.is_floating_point():  # quantised codes cannot be added to
        return torch.cat([own.flatten().float() for own in (weight, *updates)])
    total = weight if beside is None else weight.float()
    for update in updates:
        total = total + update.to(total.dtype)
    return total


def _effective_weights(network: nn.Module) -> Iterator[tuple[str, Callable[[], Tensor]]]:
    """By their names in a plain model, with live LoRA merged in. Other live adapters add weights of their own.

    Each is made when it is called for, since all at once would be a second copy of the model.
    """
    layers = _adapted_layers(network)
    for name, weight in network.named_parameters():
        parts = name.split(".")
        path = next((path for end in range(len(parts)) if (path := ".".join(parts[:end])) in layers), None)
        owner = network.get_submodule(".".join(parts[:-1])) if parts[-1] == "weight" else None
        if path is None:
            yield name, partial(_merged, weight, owner)
            continue
        layer, inside = layers[path], name.removeprefix(f"{path}.")
        live = _live_adapters(layer)
        merged = [a for a in live if a in getattr(layer, "lora_A", ()) and a not in layer.lora_variant]
        if inside.startswith("base_layer."):
            yield (
                name.replace(".base_layer.", "."),
                partial(_merged, weight, owner, layer, merged if inside == "base_layer.weight" else ()),
            )
        elif set(inside.split(".")) & (set(live) - set(merged if inside.endswith(".weight") else ())):
            yield name, partial(_merged, weight)


@torch.no_grad()
def weights_digest(network: nn.Module) -> str:
    """Of the weights that a pass would use, rounded so that it is the same in whichever precision they were loaded."""
    hasher = hashlib.sha256()
    for _, make in sorted(_effective_weights(network), key=lambda named: named[0]):
        if (weight := make()).device.type != "meta":
            hasher.update(weight.detach().bfloat16().contiguous().cpu().view(torch.uint8).numpy().data)
    return hasher.hexdigest()[:32]


@torch.no_grad()
def weights_state(network: nn.Module, skipped: Iterable[nn.Module] = ()) -> dict[str, list[Any]]:
    """For each module: quick to take, and different once it has been trained, merged into or given another adapter."""
    state = {}
    for path, module in network.named_modules(memo=set(skipped)):
        state[path] = own = list[Any]()
        if "base_layer" in module._modules:
            own += [_live_adapters(module), str(getattr(module, "scaling", None))]
        for weight in module._parameters.values():
            if weight is not None and not weight.is_meta:
                # Changes through `.data`, as peft merges, leave the version as it was.
                sample = weight.flatten()[:: weight.numel() // SAMPLED_VALUES + 1].tolist()
                own += [None if weight.is_inference() else weight._version, sample]
    return state


def vocabulary_digest(tokenizer: Any) -> str:
    """Of how text becomes ids. Tokens that were added later, such as a pad, are left out."""
    tokens = tokenizer.convert_ids_to_tokens(list(range(tokenizer.vocab_size)))
    return digest(tokens, tokenizer.encode(_TRIAL, add_special_tokens=False))
