"""Applying the adapter that comes with a model."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
lazy import peft

from probeworks.model.anatomy import LINEAR


def _add_update(module: Any, inputs: tuple, output: Tensor) -> Tensor:
    down, up = module.update_down, module.update_up
    return (output + inputs[0].to(down) @ down.T @ up.T).to(output.dtype)


def update_of(module: nn.Module) -> Tensor | None:
    """What `apply_adapter` left beside a layer's weight, in that weight's shape."""
    if not hasattr(module, "update_down"):
        return None
    update = module.update_up @ module.update_down  # type: ignore[operator]
    return update if isinstance(module, nn.Linear) else update.T


@torch.no_grad()
def apply_adapter(network: Any, folder: Path) -> Any:
    """Merged into the weights. Half-precision or quantised weights would round much of a small update away, so there
    plain LoRA stays beside them, in float32."""
    wrapped = peft.PeftModel.from_pretrained(network, folder, torch_device="cpu")
    for layer in list(wrapped.modules()):
        is_lora = isinstance(layer, peft.tuners.lora.LoraLayer) and isinstance(layer.base_layer, LINEAR)
        is_plain = is_lora and not layer.lora_variant and not any(layer.lora_bias.values())
        if is_plain and layer.base_layer.weight.dtype != torch.float32:
            down, up = layer.lora_A.pop("default").weight, layer.lora_B.pop("default").weight
            layer.base_layer.register_buffer("update_down", down.float().clone(), persistent=False)
            layer.base_layer.register_buffer("update_up", up.float() * layer.scaling["default"], persistent=False)
            layer.base_layer.register_forward_hook(_add_update)
    return wrapped.merge_and_unload()
