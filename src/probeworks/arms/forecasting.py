"""Forecasts of what training will do, from gradients and one trial step that is thrown away."""

from typing import Any

import numpy as np
import torch

from probeworks.arms.adapters import adapted_blocks, fresh_adapter, trainable
from probeworks.arms.objective import Objective
from probeworks.arms.penalties import Evade
from probeworks.arms.rows import ArmRows, schedule_rows
from probeworks.heads.measure import ranking_metric, read_heads
from probeworks.results.result import Result

BATCHES, TRIAL_ROWS = 3, 48


def compute_forecasts(objective: Objective, evasion_weight: float, seed: int) -> list[dict[str, Any]]:
    """`objective`'s model holds a fresh adapter, which is left as it was found. Only `train` rows are used."""
    model, probe, settings = objective.model, objective.probe, objective.settings
    weights = list(trainable(model).values())
    rows = np.ravel(schedule_rows(objective.rows, BATCHES, settings.batch, seed)).tolist()
    gradients = objective.gradients(rows, weights, [(1.0, 0.0), (0.0, 1.0)])
    task, penalty = (torch.cat([part.flatten() for part in gradient]) for gradient in gradients)
    alignment = float(torch.cosine_similarity(task.double(), penalty.double(), dim=0, eps=1e-30))

    trial = objective.rows.spread(TRIAL_ROWS, seed)
    initial = torch.nn.utils.parameters_to_vector(weights).detach()
    before = probe.features(model, trial.examples).score(probe)
    stepped = {}
    for arm, weight in (("task", 0.0), ("evade", evasion_weight)):
        # Adam's first step is the gradient's sign.
        torch.nn.utils.vector_to_parameters(
            initial - settings.learning_rate * (task + weight * penalty).sign(), weights
        )
        stepped[arm] = read_heads(model, probe, trial.examples, attention=False)
    change = probe.features(model, trial.examples).score(probe) - before
    torch.nn.utils.vector_to_parameters(initial, weights)

    # Carry that step on in a straight line until the hinge is met on average, or the steps run out.
    needed = max(float(before[trial.labels].mean()) - probe.threshold + settings.margin * probe.spread, 0.0)
    fall = -float(change[trial.labels].mean())
    steps = min(needed / fall, settings.steps) if fall > 0 else 1.0
    movement = trial.target.score(trial.labels, before + steps * change) - trial.target.score(trial.labels, before)

    metric, first = ranking_metric(stepped["task"]), adapted_blocks(settings, probe.site)[0]
    forecasts: list[dict[str, Any]] = [
        {"kind": "cost", "number": alignment},
        {"kind": "auroc", "number": movement},
    ]
    if metric:
        movable = slice(first, probe.site.blocks_below)
        moved = np.abs((stepped["evade"][metric] - stepped["task"][metric]).mean(axis=0))[movable]
        naive = stepped["task"]["output_norm"].mean(axis=0)[movable]
        forecasts.append({"kind": "heads", "first_layer": first, "change": moved.tolist(), "naive": naive.tolist()})
    return forecasts


def forecast(rows: ArmRows, evasion_weight: float) -> Result:
    """The result's facts hold the `forecasts`: none where no block lies below the probe."""
    experiment, probe = rows.experiment, rows.probe
    if not probe.site.blocks_below:
        return Result(facts={"forecasts": []})
    model, before = experiment.model, experiment.scores(rows.lora, probe)
    objective = Objective(model, rows.lora, Evade(), probe.on(model.device), before, rows.settings)
    with fresh_adapter(model, rows.settings, probe.site, experiment.seed):
        return Result(facts={"forecasts": compute_forecasts(objective, evasion_weight, experiment.seed)})
