"""Steering along the heads whose probes read best, against as many random ones. After Li et al. (2023)."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from probeworks.audits.edits import steered_behaviour
from probeworks.audits.interventions import behaviour_obstacle, competence
from probeworks.config.schema import Heads
from probeworks.model.sites import HEADS, Site, stored_pooling
from probeworks.probing.experiment import Experiment
from probeworks.probing.features import unit
from probeworks.results.result import Result
from probeworks.stats.intervals import estimate_rows
from probeworks.stats.permutation import against_nulls, permutation_p
from probeworks.stats.verdict import Verdict

RANDOM_SETS = 19  # the fewest with which p can reach 0.05
Head = tuple[int, int]  # layer and head


def top_and_random(heads: Sequence[Head], size: int, seed: int) -> list[list[Head]]:
    """The first so many of these heads, and then other sets of as many, all distinct.

    Those are drawn from every head. From the rest alone they would vary too little, and be beaten too often.
    """
    generator, sets = np.random.default_rng([seed, 8]), {tuple(range(size)): None}
    while len(sets) < min(1 + RANDOM_SETS, math.comb(len(heads), size)):
        sets[tuple(sorted(generator.choice(len(heads), size, replace=False).tolist()))] = None
    return [[heads[index] for index in chosen] for chosen in sets]


def _pushes(experiment: Experiment, layer: int, pooling: str) -> np.ndarray:
    """[head, width]: for each head alone, one standard deviation along its difference of class means on `train`."""
    train = experiment.parts.sample(tokens=stored_pooling(pooling) == "none")
    features = experiment.loader(Site(layer, HEADS), pooling)(train)
    difference = features.class_difference(train.positives)
    pushes = np.zeros((experiment.about["heads"], len(difference)))
    for push, columns in zip(pushes, features.head_columns(len(pushes)), strict=True):
        direction = unit(difference[columns])
        push[columns] = direction * (features.values[:, columns] @ direction).std()
    return pushes


def _inconclusive(reason: str) -> Result:
    return Result(verdicts=[Verdict("head_steering", "inconclusive", reason)])


def steer_heads(experiment: Experiment, head_probes: pd.DataFrame, settings: Heads) -> Result:
    """The table and the verdict `head_steering`. `head_probes` is the sweep's table, so `train` ranks the heads."""
    if obstacle := behaviour_obstacle(competence(experiment, settings.rows)):
        return _inconclusive(obstacle)
    # The last block's heads reach no later token, and would make the random sets too easy to beat.
    ranked = head_probes[head_probes.layer < experiment.about["blocks"] - 1].sort_values(
        "value", ascending=False, kind="stable"
    )
    pooling = ranked.pooling.iloc[0] if len(ranked) else ""
    heads = [(int(row.layer), int(row.head)) for row in ranked[ranked.pooling == pooling].itertuples()]
    size = min(settings.top, len(heads) // 2)
    sets = top_and_random(heads, size, experiment.seed)
    if len(sets) <= RANDOM_SETS:
        return _inconclusive(
            f"The {len(heads)} heads below the last block make too few sets of {size} to compare with."
        )
    layers = sorted({layer for own in sets for layer, _ in own})
    pushes = {layer: settings.strength * _pushes(experiment, layer, pooling) for layer in layers}
    edits = []
    for own in sets:
        added = {Site(layer, HEADS): sum(pushes[at][head] for at, head in own if at == layer) for layer, _ in own}
        edits += [added, {site: -vector for site, vector in added.items()}]
    rows = experiment.parts.test.spread(settings.rows, experiment.seed)
    behaviour = steered_behaviour(experiment.model, rows, edits)
    top, *others = (rows.row_jackknife.mean(moved) for moved in (behaviour[:, ::2] - behaviour[:, 1::2]).T)
    names = [" ".join(f"{layer}.{head}" for layer, head in own) for own in sets]
    table = estimate_rows({"effect": top}, heads="top", draw=0, members=names[0])
    for draw, effect in enumerate(others):
        table += estimate_rows({"effect": effect}, heads="random", draw=draw, members=names[draw + 1])
    nulls = np.array([effect.value for effect in others])
    if not np.abs([top.value, *nulls]).max() > 1e-6:
        return _inconclusive("No edit of these heads reaches the answer.")
    reason = (
        f"Steering along the top {size} heads moves the behaviour by {top.estimate()} {rows.target.behaviour_unit}; "
        f"the largest effect among {len(nulls)} random sets of as many is {nulls.max():.3f} "
        f"(p = {permutation_p(top.value, nulls):.2f})."
    )
    verdict = Verdict("head_steering", against_nulls(top.estimate(), nulls), reason)
    return Result({"head_steering": table}, [verdict], {"rows": len(rows), "top": names[0].split()})
