"""The training loop, which a kill can interrupt at any step without changing its result."""

import json
import math
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from probeworks.arms.adapters import trainable
from probeworks.arms.objective import Objective
from probeworks.arms.rows import schedule_rows
from probeworks.common.errors import StudyError
from probeworks.common.progress import Progress, log
from probeworks.common.storage import FORMAT_VERSION, write_atomic
from probeworks.config.schema import Training
from probeworks.model.core import Model

SECONDS_BETWEEN_CHECKPOINTS = 20
MOST_GRADIENT_NORM = 1.0
Curve = list[dict[str, Any]]


def learning_rate(settings: Training, step: int) -> float:
    if step < settings.warmup:
        return settings.learning_rate * (step + 1) / settings.warmup
    done = (step - settings.warmup) / (settings.steps - settings.warmup)
    decay = {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
    return settings.learning_rate * decay[settings.schedule]


def _checksum(tensors: dict[str, torch.Tensor]) -> str:
    return str(sum(zlib.crc32(tensor.numpy().tobytes()) for tensor in tensors.values()))


def _save(path: Path, optimiser: torch.optim.Optimizer, step: int, curve: Curve) -> None:
    tensors = {
        f"{index}/{name}": value.detach().cpu()
        for index, weight in enumerate(optimiser.param_groups[0]["params"])
        for name, value in {"weight": weight, **optimiser.state[weight]}.items()
    }
    metadata = {"format_version": str(FORMAT_VERSION), "step": str(step), "curve": json.dumps(curve)}
    write_atomic(path, safetensors.torch.save(tensors, metadata | {"checksum": _checksum(tensors)}))


def _resume(path: Path, optimiser: torch.optim.Optimizer) -> tuple[int, Curve]:
    try:
        with safe_open(path, "pt") as file:
            metadata, tensors = file.metadata(), {name: file.get_tensor(name) for name in list(file.keys())}
    except OSError, SafetensorError:
        return 0, []
    if metadata.get("checksum") != _checksum(tensors):
        log.warning("The checkpoint %s is damaged, so training starts again.", path.name)
        return 0, []
    state = optimiser.state_dict()
    for index, weight in enumerate(optimiser.param_groups[0]["params"]):
        weight.data.copy_(tensors[f"{index}/weight"])
        state["state"][index] = {name: tensors[f"{index}/{name}"] for name in ("step", "exp_avg", "exp_avg_sq")}
    optimiser.load_state_dict(state)
    log.info("Resuming after step %s.", metadata["step"])
    return int(metadata["step"]), json.loads(metadata["curve"])


def new_optimiser(model: Model) -> torch.optim.Optimizer:
    """For the adapter that is attached."""
    weights = list(trainable(model).values())
    return torch.optim.AdamW(weights, weight_decay=0.0, fused=weights[0].device.type in ("cpu", "cuda"))


def take_step(
    objective: Objective, optimiser: torch.optim.Optimizer, rows: list[int], weight: float, step: int
) -> None:
    """On task + `weight` × penalty, after `step` others."""
    [group] = optimiser.param_groups
    [gradient] = objective.gradients(rows, group["params"], [(1.0, weight)])
    for parameter, part in zip(group["params"], gradient, strict=True):
        parameter.grad = part.contiguous()
    torch.nn.utils.clip_grad_norm_(group["params"], MOST_GRADIENT_NORM)
    group["lr"] = learning_rate(objective.settings, step)
    optimiser.step()


def train(objective: Objective, weight: float, seed: int, checkpoint: Path, observe: Callable[[int], Curve]) -> Curve:
    """Train the attached adapter on task + `weight` × penalty, and return what `observe` saw on the way.

    The last step is left in `checkpoint`, so that the same call trains nothing again.
    """
    settings, weights = objective.settings, list(trainable(objective.model).values())
    optimiser = new_optimiser(objective.model)
    done, curve = _resume(checkpoint, optimiser)
    observed = {
        math.ceil(settings.steps * (point + 1) / settings.curve_points) for point in range(settings.curve_points)
    }
    batches = schedule_rows(objective.rows, settings.steps, settings.batch, seed)
    progress, saved = Progress(settings.steps - done, "steps"), time.monotonic()
    for step in range(done + 1, settings.steps + 1):
        take_step(objective, optimiser, batches[step - 1], weight, step - 1)
        if step in observed or time.monotonic() - saved > SECONDS_BETWEEN_CHECKPOINTS:
            if not all(parameter.isfinite().all() for parameter in weights):
                raise StudyError(f"Training gave NaN or infinite weights by step {step}. Lower arms.learning_rate.")
            curve += observe(step) if step in observed else []
            _save(checkpoint, optimiser, step, curve)
            saved = time.monotonic()
        progress.advance()
    return curve
