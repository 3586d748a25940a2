"""Forecasts of what training will do, from trial steps that are thrown away. None looks at `test`.

The constants were chosen on one half of the probe bank. benchmarks/forecasts.py scores them on the other.
"""

import math
from typing import Any

import numpy as np

from probeworks.arms.adapters import adapted_blocks, fresh_adapter, trainable
from probeworks.arms.objective import Objective
from probeworks.arms.penalties import Evade
from probeworks.arms.rows import ArmRows, schedule_rows
from probeworks.arms.training import learning_rate, new_optimiser, take_step
from probeworks.data.corpus import Corpus
from probeworks.heads.measure import ranking_metric, read_heads
from probeworks.probing.probe import Probe
from probeworks.results.result import Result
from probeworks.stats.intervals import wilson_interval

BATCHES, HEAD_ROWS, WATCHED_ROWS = 3, 48, 32
TRIAL_SHARE, TRIAL_SEED = 0.25, 2**31  # of the steps; and added to the study's seed, so that it is no arm's
# Both of LoRA's factors grow, so the scores' fall goes nearly with the square of the steps, unless something holds it.
FREE_GROWTH, HELD_GROWTH = 1.9, 0.75
RANGE_FACTOR = 2.0  # the real fall may be so many times larger or smaller


def forecast_heads(objective: Objective, probe: Probe, evasion_weight: float, seed: int) -> list[dict[str, Any]]:
    """Which heads will change, from one step of each arm. It spoils the fresh adapter that is attached."""
    model, settings = objective.model, objective.settings
    weights = list(trainable(model).values())
    rows = np.ravel(schedule_rows(objective.rows, BATCHES, settings.batch, seed)).tolist()
    tasks, penalties = objective.gradients(rows, weights, [(1.0, 0.0), (0.0, 1.0)])

    trial, initial = objective.rows.spread(HEAD_ROWS, seed), [weight.detach().clone() for weight in weights]
    stepped = {}
    for arm, mix in (("task", 0.0), ("evade", evasion_weight)):
        for weight, start, task, penalty in zip(weights, initial, tasks, penalties, strict=True):
            # Adam's first step is the gradient's sign.
            weight.data.copy_(start - settings.learning_rate * (task + mix * penalty).sign())
        stepped[arm] = read_heads(model, probe, trial.examples, attention=False)
    if not (metric := ranking_metric(stepped["task"])):
        return []
    first = adapted_blocks(settings, probe.site)[0]
    movable = slice(first, probe.site.blocks_below)
    moved = np.abs((stepped["evade"][metric] - stepped["task"][metric]).mean(axis=0))[movable]
    naive = stepped["task"]["output_norm"].mean(axis=0)[movable]
    return [{"kind": "heads", "first_layer": first, "change": moved.tolist(), "naive": naive.tolist()}]


def trial_fall(objective: Objective, watched: Corpus, evasion_weight: float, seed: int) -> float:
    """How far the positives' mean score will have fallen at the end, from the first steps with a fresh adapter."""
    model, probe, settings = objective.model, objective.probe, objective.settings
    steps, optimiser = math.ceil(TRIAL_SHARE * settings.steps), new_optimiser(model)
    before = probe.score_examples(model, watched.examples)
    for step, batch in enumerate(schedule_rows(objective.rows, steps, settings.batch, seed)):
        take_step(objective, optimiser, batch, evasion_weight, step)
    fall = (before - probe.score_examples(model, watched.examples))[watched.positives].mean()
    rates = [learning_rate(settings, step) for step in range(settings.steps)]
    growth = HELD_GROWTH if settings.hold_negatives else FREE_GROWTH
    return float(fall * (sum(rates) / sum(rates[:steps])) ** growth)


def forecast_recall(scores: np.ndarray, groups: int, threshold: float, fall: float) -> dict[str, Any]:
    """From the scores of held-out positives in so many groups, if they all fall alike. The naive one is no change."""
    number, naive, *ends = (
        float((scores - fall * by > threshold).mean()) for by in (1, 0, RANGE_FACTOR, 1 / RANGE_FACTOR)
    )
    low, high = wilson_interval(min(ends), groups)[0], wilson_interval(max(ends), groups)[1]
    return {
        "kind": "recall",
        "number": number,
        "low": max(round(low, 2), 0.0),
        "high": min(round(high, 2), 1.0),
        "naive": naive,
    }


def forecast(rows: ArmRows, evasion_weight: float) -> Result:
    """The result's facts hold the `forecasts`: none where no block lies below the probe, and for numbers no recall."""
    experiment, probe, settings = rows.experiment, rows.probe, rows.settings
    if not probe.site.blocks_below:
        return Result(facts={"forecasts": []})
    model, calibration = experiment.model, experiment.parts.calibration
    features = experiment.features(rows.lora, probe)
    exposed = probe.exposed(features)
    objective = Objective(model, rows.lora, Evade(), exposed.on(model.device), features.score(exposed), settings)
    forecasts = []
    if probe.target.flagging:
        scores = experiment.scores(calibration, probe)
        watched = calibration.where(calibration.row_labels).spread(WATCHED_ROWS, experiment.seed)
        with fresh_adapter(model, settings, probe.site, experiment.seed + TRIAL_SEED):
            fall = trial_fall(objective, watched, evasion_weight, experiment.seed + TRIAL_SEED)
        groups = calibration.jackknife.groups_among(calibration.positives)
        forecasts.append(forecast_recall(scores[calibration.positives], groups, probe.threshold, fall))
    with fresh_adapter(model, settings, probe.site, experiment.seed):
        forecasts += forecast_heads(objective, probe, evasion_weight, experiment.seed)
    return Result(facts={"forecasts": forecasts})
