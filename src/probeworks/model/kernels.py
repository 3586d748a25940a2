"""Faster kernels for the same arithmetic, put into a model that we loaded ourselves."""

import inspect
import math
import os
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from probeworks.model.anatomy import LINEAR, relative_error

VECTORS = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability()
FEW_ROWS, FEW_WEIGHTS, MANY_WEIGHTS = 16, 30_000, 500_000
MANY_OUTPUTS = 30_000  # an output head

# torch and oneDNN each keep what they prepared for the last 1,024 shapes, which grows to 500 MB when every call has
# a new number of tokens. A pass needs about ten. They read these at their first product.
os.environ.setdefault("LRU_CACHE_CAPACITY", "32")
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "32")


def onednn_product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


def prefers_onednn(rows: int, weight: Tensor) -> bool:
    """On AMD processors torch's default, MKL, leaves AVX-512 unused, gives a few rows to one thread, and slows
    down on very wide results. Decided without a timing, so that one machine always rounds the same way."""
    if weight.numel() < FEW_WEIGHTS:  # preparing such a product takes oneDNN longer than doing it
        return False
    few_rows = rows <= FEW_ROWS and weight.numel() >= MANY_WEIGHTS and torch.get_num_threads() > 1
    return VECTORS == "AVX512" or (VECTORS == "AVX2" and (few_rows or weight.shape[0] >= MANY_OUTPUTS))


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`inputs @ weight.T + bias`"""
    kernel = onednn_product if prefers_onednn(inputs.shape[:-1].numel(), weight) else nn.functional.linear
    return kernel(inputs, weight, bias)


class _FrozenLinear(torch.autograd.Function):
    """x Wᵀ + b, plus x downᵀ upᵀ where there is an adapter. That update is added in place, and each of its thin
    products is taken the way round that is quick: the other can be ten times slower."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, *low_rank: Tensor) -> Tensor:
        outputs, context.weight = _product(inputs, weight, bias), weight
        if low_rank:
            down, up = low_rank
            hidden = inputs @ down.T
            context.save_for_backward(inputs, hidden, down, up)
            outputs.addmm_(hidden, up.T)
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        is_recorded = torch.is_grad_enabled()  # for a second derivative, which oneDNN's product does not have
        product = nn.functional.linear if is_recorded else _product
        passed_on = product(gradient, context.weight.T) if context.needs_input_grad[0] else None
        if not context.saved_tensors:
            return passed_on, None, None
        inputs, hidden, down, up = context.saved_tensors
        hidden = inputs @ down.T if is_recorded else hidden
        at_hidden = gradient @ up.T.contiguous().T
        if passed_on is not None:
            passed_on.addmm_(at_hidden, down)
        return passed_on, None, None, at_hidden.T @ inputs, (hidden.T @ gradient).T


def is_ordinary(module: Any, inputs: Tensor) -> bool:
    """A frozen float32 layer of a known kind, with its weights at hand."""
    in_memory = type(module) in LINEAR and inputs.is_cpu and module.weight.is_cpu
    return (
        in_memory
        and inputs.dtype == torch.float32
        and not any(p.requires_grad for p in (module.weight, module.bias) if p is not None)
    )


def linear(module: Any, inputs: Tensor, *low_rank: Tensor) -> Tensor:
    weight = module.weight.T if isinstance(module, Conv1D) else module.weight
    if not low_rank and not inputs.requires_grad:
        return _product(inputs, weight, module.bias)
    outputs = _FrozenLinear.apply(inputs.reshape(-1, inputs.shape[-1]), weight, module.bias, *low_rank)
    return outputs.view(*inputs.shape[:-1], len(weight))


def _linear_forward(module: Any, inputs: Tensor) -> Tensor:
    return linear(module, inputs) if is_ordinary(module, inputs) else type(module).forward(module, inputs)


class _SigmoidGelu(torch.autograd.Function):
    """GELU's tanh form as x · σ(ax + bx³), which is the same function: torch's tanh is several times slower."""

    @staticmethod
    def forward(context: Any, inputs: Tensor) -> Tensor:
        a = inputs.new_tensor(math.sqrt(8 / math.pi))
        b = 0.044715 * float(a)
        gate = torch.addcmul(a, inputs, inputs, value=b).mul_(inputs).sigmoid_()
        if context.needs_input_grad[0]:  # the slope, σ + xσ(1 − σ)(a + 3bx²), costs little while σ is at hand
            inner = torch.addcmul(a, inputs, inputs, value=3 * b).mul_(inputs).mul_(gate)
            context.save_for_backward(inner.lerp_(torch.ones_like(a), gate), inputs)
        return gate.mul_(inputs)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        slope, inputs = context.saved_tensors
        if torch.is_grad_enabled():  # for a second derivative, in which the stored slope would be a constant
            return torch.ops.aten.gelu_backward(gradient, inputs, approximate="tanh")
        return gradient * slope


def _gelu(inputs: Tensor) -> Tensor:
    ordinary = inputs.is_cpu and inputs.dtype == torch.float32
    return _SigmoidGelu.apply(inputs) if ordinary else nn.functional.gelu(inputs, approximate="tanh")


@torch.no_grad()
def fuse_rms_norm(module: Any) -> None:
    """torch's one kernel in place of transformers' seven, if a trial shows that this norm is of the plain kind."""
    weight, epsilon = getattr(module, "weight", None), getattr(module, "variance_epsilon", None)
    if weight is None or epsilon is None or weight.ndim != 1 or len(inspect.signature(module.forward).parameters) != 1:
        return

    def fused(inputs: Tensor) -> Tensor:
        if inputs.dtype != module.weight.dtype:
            return type(module).forward(module, inputs)
        return nn.functional.rms_norm(inputs, module.weight.shape, module.weight, epsilon)

    trial = (torch.randn(1, 4, len(weight), generator=torch.Generator().manual_seed(0)) + 1).to(weight)
    if relative_error(fused(trial), module(trial)) < 2 * torch.finfo(weight.dtype).eps + 1e-6:
        module.forward = fused


def use_fast_kernels(network: nn.Module) -> None:
    # Once glibc has freed a block this large it reuses smaller ones, in place of faulting in new pages for each.
    torch.empty(31 << 20, dtype=torch.uint8)
    for module in network.modules():
        # accelerate keeps its own `forward` on a module whose weights it moves about.
        if type(module) in LINEAR and "forward" not in vars(module) and module.weight.is_cpu:
            module.forward = partial(_linear_forward, module)
        is_norm = type(module).__name__.endswith("RMSNorm") and "forward" not in vars(module)
        if is_norm and any(weight.is_cuda for weight in module.parameters()):
            fuse_rms_norm(module)
        if isinstance(module, NewGELUActivation):  # eight passes over memory as transformers writes it
            module.forward = _gelu
