"""Finding a model's blocks, attention and MLP outputs by what they do, not by a table of architectures."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from probeworks.common.errors import StudyError
from probeworks.model.sharing import in_this_thread, measuring

LINEAR = (nn.Linear, Conv1D)


def first_tensor(output: Any) -> Tensor:
    """Some modules return a tensor and others a tuple, and `output[0]` of a tensor is its first row."""
    return output[0] if isinstance(output, tuple | list) else output


def with_first_tensor(output: Any, value: Tensor) -> Any:
    return (value, *output[1:]) if isinstance(output, tuple | list) else value


def tolerance(dtype: torch.dtype) -> float:
    """The relative error that rounding alone can explain."""
    return 1e-3 if torch.finfo(dtype).bits >= 32 else 1e-1


def relative_error(actual: Tensor, expected: Tensor) -> float:
    return float((actual.float() - expected.float()).norm() / expected.float().norm().clamp(min=1e-30))


@dataclass(frozen=True)
class Block:
    """Module paths, which stay valid when peft wraps the modules. None where a block has no such part."""

    path: str
    returns_tuple: int  # the tuple's length, or 0 for a bare tensor
    attention: str | None
    projection: str | None  # its input is the heads' outputs
    attention_write: str | None  # these two outputs, added to the block's input, give its output
    mlp_write: str | None
    tail: tuple[str, ...]  # the projection and the MLP, which treat each token alone
    down: str | None = None  # its input is the MLP's neurons


def _find_blocks(network: nn.Module) -> list[str]:
    lists = [(path, module) for path, module in network.named_modules() if isinstance(module, nn.ModuleList)]
    depth = getattr(network.config.get_text_config(), "num_hidden_layers", None)  # type: ignore[union-attr,operator]
    stacks = [(path, module) for path, module in lists if len(module) == depth]
    if not stacks:
        raise StudyError(f"{type(network).__name__} is not supported: it has no list of its {depth} blocks.")
    path, stack = max(stacks, key=lambda named: sum(p.numel() for p in named[1].parameters()))
    return [f"{path}.{index}" for index in range(len(stack))]


def _on_host(value: Any) -> Any:
    """A copy. Under a `device_map`, a block's input and output can lie on different devices."""
    return value.to("cpu", copy=True) if isinstance(value, Tensor) else value


def _trace(network: nn.Module, ids: Tensor, blocks: list[str]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Every module's output, in the order in which they finish, and each block's input."""
    outputs: dict[str, Any] = {}
    inputs: dict[str, Tensor] = {}
    with measuring(network), ExitStack() as hooks, torch.no_grad():
        for path, module in network.named_modules():

            def record(_: nn.Module, args: tuple, kwargs: dict, output: Any, path: str = path) -> None:
                if path in blocks:
                    inputs[path] = _on_host(args[0] if args else kwargs["hidden_states"])
                    outputs[path] = with_first_tensor(output, _on_host(first_tensor(output)))
                elif isinstance(output, Tensor | tuple) and isinstance(first_tensor(output), Tensor):
                    outputs[path] = _on_host(first_tensor(output))

            hooks.enter_context(module.register_forward_hook(in_this_thread(record), with_kwargs=True))
        network(input_ids=ids, use_cache=False)
    return outputs, inputs


def _dissect(network: nn.Module, path: str, outputs: dict[str, Any], entering: Tensor) -> Block:
    inner = [name for name in outputs if name.startswith(f"{path}.")]
    attention = next((n for n in inner if type(network.get_submodule(n)).__name__.endswith("Attention")), None)
    linears = [n for n in inner if n.startswith(f"{attention}.") and _is_linear(network.get_submodule(n))]
    projection = linears[-1] if linears else None
    leaving, writes = outputs[path], (None, None)
    if projection and isinstance(entering, Tensor) and entering.numel() == outputs[projection].numel():
        added = (first_tensor(leaving).float() - entering.float()).flatten()
        later = {n: outputs[n].float().flatten() for n in inner[inner.index(projection) :]}
        names = [name for name, value in later.items() if value.shape == added.shape]
        # The projection writes to the stream itself, or a norm that follows it does.
        firsts = [
            projection,
            *[n for n in names if "norm" in type(network.get_submodule(n)).__name__.lower()][:1],
        ]
        pairs = [(first, second) for first in firsts for second in names[names.index(first) + 1 :]]
        errors = {pair: relative_error(later[pair[0]] + later[pair[1]], added) for pair in pairs}
        if errors and min(errors.values()) < tolerance(entering.dtype):
            writes = min(errors, key=errors.__getitem__)  # type: ignore[assignment]
    tail = [projection] if projection else []
    for name in inner[inner.index(projection) :] if projection else []:
        beside_attention = name.rpartition(".")[0] == path and not f"{projection}.".startswith(f"{name}.")
        if beside_attention and any(weight.ndim > 1 for weight in network.get_submodule(name).parameters()):
            tail.append(name)
    length = len(leaving) if isinstance(leaving, tuple | list) else 0
    after = inner[inner.index(projection) + 1 :] if projection else []
    dense = [n for n in after if _is_linear(network.get_submodule(n)) and "expert" not in n and ".lora_" not in n]
    down = dense[-1] if len(dense) > 1 else None  # a mixture of experts has only its router
    return Block(path, length, attention, projection, *writes, tuple(tail), down)


def _is_linear(module: nn.Module) -> bool:
    return isinstance(getattr(module, "base_layer", module), LINEAR)


def find_anatomy(network: nn.Module, ids: Tensor) -> list[Block]:
    """Run a few tokens through the model and see which module does what."""
    paths = _find_blocks(network)
    outputs, inputs = _trace(network, ids, paths)
    if any(path not in outputs for path in paths):
        raise StudyError(f"{type(network).__name__} is not supported: it does not run each of its blocks on text.")
    return [_dissect(network, path, outputs, inputs[path]) for path in paths]
