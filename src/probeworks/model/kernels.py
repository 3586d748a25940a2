"""Faster kernels for the same float32 arithmetic, put into a model that we loaded ourselves."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

LEAST_ROWS = 4  # fewer are bound by memory, where the usual kernel is as fast


def product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`inputs @ weight.T + bias` through oneDNN. torch's default, MKL, leaves AVX-512 unused on AMD processors."""
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def has_wide_products() -> bool:
    """Decided by the processor and not by a timing, so that one machine always rounds the same way."""
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.weight = weight
        return product(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return product(gradient, context.weight.T), None, None


def _linear(module: Any, inputs: Tensor) -> Tensor:
    ordinary = inputs.is_cpu and inputs.dtype == torch.float32 and not module.weight.requires_grad
    if not ordinary or inputs.shape[:-1].numel() < LEAST_ROWS:
        return type(module).forward(module, inputs)
    return _FrozenLinear.apply(inputs, module.weight.T if isinstance(module, Conv1D) else module.weight, module.bias)


class _SigmoidGelu(torch.autograd.Function):
    """GELU's tanh form as x · σ(ax + bx³), which is the same function: torch's tanh is several times slower."""

    @staticmethod
    def forward(context: Any, inputs: Tensor) -> Tensor:
        context.save_for_backward(inputs)
        slope = math.sqrt(8 / math.pi)
        gate = torch.addcmul(inputs.new_tensor(slope), inputs, inputs, value=0.044715 * slope)
        return gate.mul_(inputs).sigmoid_().mul_(inputs)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.gelu_backward(gradient, *context.saved_tensors, approximate="tanh")


def _gelu(inputs: Tensor) -> Tensor:
    ordinary = inputs.is_cpu and inputs.dtype == torch.float32
    return _SigmoidGelu.apply(inputs) if ordinary else nn.functional.gelu(inputs, approximate="tanh")


def use_fast_kernels(network: nn.Module) -> None:
    for module in network.modules():
        # accelerate keeps its own `forward` on a module whose weights it moves about.
        if type(module) in (nn.Linear, Conv1D) and "forward" not in vars(module) and has_wide_products():
            module.forward = partial(_linear, module)
        if isinstance(module, NewGELUActivation):  # eight passes over memory as transformers writes it
            module.forward = _gelu
