"""peft LoRA adapters, attached only for the length of a `with` block: peft changes a model in place."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import peft
import torch
from transformers.pytorch_utils import Conv1D

from probeworks.common.errors import StudyError, listing
from probeworks.config.schema import Training
from probeworks.model.anatomy import LINEAR
from probeworks.model.core import Model
from probeworks.model.gradients import require_true_gradient
from probeworks.model.kernels import is_ordinary, linear
from probeworks.model.sites import Site

NEAREST_BLOCKS = 4
# Their fused kernels read `out_proj`'s weight without calling it, so peft refuses to adapt that.
MAMBA_TYPES = ("falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h")


def adapted_blocks(settings: Training, site: Site) -> list[int]:
    if beyond := [layer for layer in settings.layers if layer >= site.blocks_below]:
        raise StudyError(f"arms.layers holds {listing(beyond)}, but only blocks below the probe ({site}) can move it.")
    return sorted(set(settings.layers)) or list(range(site.blocks_below))[-NEAREST_BLOCKS:]


def _targets(model: Model, settings: Training, site: Site) -> dict[str, torch.nn.Module]:
    linears = {
        path: module
        for layer in adapted_blocks(settings, site)
        for path, module in model.network.get_submodule(model.blocks[layer].path).named_modules(
            prefix=model.blocks[layer].path
        )
        if type(module) in LINEAR or (isinstance(module, LINEAR) and "router" not in type(module).__name__.lower())
    }
    if model.config.model_type in MAMBA_TYPES:
        linears = {path: own for path, own in linears.items() if not path.endswith(".out_proj")}
    for name in settings.targets:
        if not any(path.endswith(f".{name}") for path in linears):
            known = sorted({path.rpartition(".")[2] for path in linears})
            raise StudyError(f"arms.targets holds {name!r}, but this model's linear modules are {listing(known)}.")
    endings = tuple(f".{name}" for name in settings.targets) or ("",)
    return {path: module for path, module in linears.items() if path.endswith(endings)}


def _fused_forward(layer: Any, inputs: torch.Tensor) -> torch.Tensor:
    """What peft's layer computes for one plain adapter without dropout, in fewer passes over memory."""
    if layer.disable_adapters or not is_ordinary(layer.base_layer, inputs):
        return type(layer).forward(layer, inputs)
    [name] = layer.active_adapters
    return linear(layer.base_layer, inputs, layer.lora_A[name].weight, layer.lora_B[name].weight * layer.scaling[name])


def _fuse(network: torch.nn.Module) -> None:
    for module in network.modules():
        if type(module) is peft.tuners.lora.Linear:
            module.forward = partial(_fused_forward, module)


@contextmanager
def _attached(model: Model, attach: Callable[[Any], Any]) -> Iterator[Any]:
    if any(hasattr(module, "base_layer") for module in model.network.modules()):
        raise StudyError("This model has an adapter attached, which ours would displace. Merge it first.")
    trained = list(trainable(model).values())  # by its owner
    wrapped = attach(model.network)
    _fuse(model.network)
    try:
        yield wrapped.eval()  # dropout stays off, so that arms differ in their loss alone
    finally:
        wrapped.unload()
        model.network.requires_grad_(False)
        for weight in trained:
            weight.requires_grad_()


def fresh_adapter(model: Model, settings: Training, site: Site, seed: int) -> Any:
    """A context that gives the peft model, with a new adapter in the blocks below `site`."""
    require_true_gradient(model)
    targets = _targets(model, settings, site)
    config = peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=settings.rank,
        lora_alpha=2 * settings.rank,
        target_modules=list(targets),
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in targets.values()),
    )

    def attach(network: Any) -> Any:
        torch.manual_seed(seed)
        return peft.get_peft_model(network, config)

    return _attached(model, attach)


def saved_adapters(model: Model, folders: Mapping[str, Path]) -> Any:
    """All of them at once; `set_adapter(name)` chooses."""

    def attach(network: Any) -> Any:
        (first, folder), *others = folders.items()
        # Read on the host, or peft puts them on the first GPU, whichever the model is on.
        wrapped = peft.PeftModel.from_pretrained(network, folder, adapter_name=first, torch_device="cpu")
        for name, folder in others:
            wrapped.load_adapter(folder, name, torch_device="cpu")
        return wrapped

    return _attached(model, attach)


def trainable(model: Model) -> dict[str, torch.nn.Parameter]:
    return {name: weight for name, weight in model.network.named_parameters() if weight.requires_grad}


def save_adapter(wrapped: Any, folder: Path, base_name: str) -> None:
    config = wrapped.peft_config["default"]
    config.base_model_name_or_path = base_name  # not this machine's path to it
    config.target_modules = sorted(config.target_modules)  # a set would be written in a different order each run
    with warnings.catch_warnings(action="ignore"):
        wrapped.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink(missing_ok=True)  # an empty model card
