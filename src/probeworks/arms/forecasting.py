"""Forecasts of what training will do, from gradients and one trial step that is thrown away."""

from typing import Any

import numpy as np
import torch

from probeworks.arms.adapters import adapted_blocks, trainable
from probeworks.arms.objective import Objective, schedule_rows
from probeworks.heads.measure import measure_heads, ranking_metric
from probeworks.probing.apply import site_features
from probeworks.stats.metrics import plain_auroc

BATCHES, TRIAL_ROWS = 3, 48


def compute_forecasts(objective: Objective, seed: int) -> list[dict[str, Any]]:
    """`objective`'s model holds a fresh adapter, which is left as it was found. Only `train` rows are used."""
    model, probe, settings = objective.model, objective.monitor.probe, objective.settings
    weights = list(trainable(model).values())
    rows = np.ravel(schedule_rows(objective.rows, BATCHES, settings.batch, seed)).tolist()
    gradients = objective.gradients(rows, weights, [(1.0, 0.0), (0.0, 1.0)])
    task, pressure = (torch.cat([part.flatten() for part in gradient]) for gradient in gradients)
    alignment = float(torch.cosine_similarity(task.double(), pressure.double(), dim=0, eps=1e-30))

    trial, initial = (
        objective.rows.spread(TRIAL_ROWS, seed),
        torch.nn.utils.parameters_to_vector(weights).detach(),
    )
    before = site_features(model, probe, trial.examples).score(probe)
    stepped = {}
    for arm, weight in (("task", 0.0), ("evade", settings.weight)):
        # Adam's first step is the gradient's sign.
        torch.nn.utils.vector_to_parameters(
            initial - settings.learning_rate * (task + weight * pressure).sign(), weights
        )
        stepped[arm] = measure_heads(model, probe, trial.examples, attention=False)
    change = site_features(model, probe, trial.examples).score(probe) - before
    torch.nn.utils.vector_to_parameters(initial, weights)

    # Carry that step on in a straight line until the hinge is met on average, or the steps run out.
    needed = max(float(before[trial.labels].mean()) - probe.threshold + settings.margin * probe.spread, 0.0)
    fall = -float(change[trial.labels].mean())
    steps = min(needed / fall, settings.steps) if fall > 0 else 1.0
    movement = plain_auroc(trial.labels, before + steps * change) - plain_auroc(trial.labels, before)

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
