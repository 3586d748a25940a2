"""Training one arm with one seed, and taking its readings."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from probeworks.arms.adapters import fresh_adapter, save_adapter
from probeworks.arms.measure import measure
from probeworks.arms.objective import Objective
from probeworks.arms.penalties import Penalty, mean_hinge
from probeworks.arms.readings import fluency_readings, followed, probe_and_task_readings
from probeworks.arms.rows import ArmRows
from probeworks.arms.training import Curve, train
from probeworks.common.code import code_digest
from probeworks.common.storage import digest
from probeworks.config.schema import Run, Training
from probeworks.config.slices import take
from probeworks.data.corpus import Corpus
from probeworks.probing.features import Features
from probeworks.probing.probe import Probe
from probeworks.results.result import Result
from probeworks.stats.intervals import estimate_rows

TRAINING_SETTINGS = list(Training.model_fields)


def _content(rows: Corpus) -> list[Any]:
    examples = [(example.ids, example.read, example.group, example.continuation) for example in rows.examples]
    return [examples, rows.labels.tolist()]


def design_digest(rows: ArmRows, run: Run) -> str:
    """Of the training that an author would call the same, whichever release or machine runs it."""
    probe = rows.probe
    where = [rows.experiment.about["identity"], vars(probe.site), probe.pooling, probe.family]
    where += [probe.head] if probe.head else []
    return digest(where, take(rows.settings, TRAINING_SETTINGS), run.arm, run.seed, run.weight, _content(rows.lora))


def _checkpoint_name(rows: ArmRows, run: Run, penalty: Penalty) -> str:
    """From all that decides the trained weights and the curve, for one model in one precision."""
    probe = rows.probe
    weights = {name: array.tobytes().hex() for name, array in probe.weights().items()}
    modules = (__name__, type(penalty).__module__, type(probe).__module__)
    key = digest(
        design_digest(rows, run),
        [weights, probe.threshold, probe.spread],
        [type(penalty).__qualname__, run.arguments],
        code_digest(*modules),
        _content(rows.curve),
    )
    return f"{key}.safetensors"


@dataclass
class _Reader:
    """Reads the model as it is, with or without an adapter."""

    rows: ArmRows
    run: Run
    values_of_C: Sequence[float]

    def __post_init__(self) -> None:
        # Loaded now: the cache extracts whatever it lacks, and must not do that through an adapter.
        self.frozen = self.rows.frozen_blocks(self.run.seed).load()
        unadapted = self.rows.unadapted_blocks().load()
        experiment, probe = self.rows.experiment, self.rows.probe
        self.test = experiment.parts.test
        self.test_before = experiment.features(self.test, probe)
        self.measure = partial(measure, experiment.model, probe, frozen=self.frozen, unadapted=unadapted)

    def curve_point(self, adapter: Any, step: int) -> Curve:
        rows, probe = self.rows.curve, self.rows.probe
        features, scores = self.measure(rows.examples, fluency=True, adapter=adapter)
        readings = probe_and_task_readings(rows, {**scores, "frozen": followed(features, probe)}, probe.threshold)
        return estimate_rows(readings | fluency_readings(rows, scores), step=step)

    def result(self, adapter: Any, curve: Curve, refit_features: Features, watched: Probe) -> Result:
        """Its arrays hold each test row's scores, from which every reading and paired difference is made."""
        rows, run, probe = self.rows, self.run, self.rows.probe
        features, scores = self.measure(self.test.examples, adapter=adapter)
        _, fluent = self.measure(rows.fluency.examples, fluency=True, adapter=adapter)
        learner, folds = probe.own_learner(), rows.experiment.parts.folds_of(rows.refit)
        C = learner.tune(refit_features, rows.refit.labels, folds, self.values_of_C)
        refitted = learner.fit(refit_features, rows.refit.labels, C)
        scores |= {"frozen": followed(features, probe), "refit": followed(features, refitted)}
        scores |= {name: fluent[name] for name in ("surprisal", "kl", "tokens")}

        def hinge(features: Features) -> float:
            return mean_hinge(watched, features.score(watched)[self.test.hidden], rows.settings.margin)

        facts = {
            "run": vars(run),
            "blocks": rows.blocks,
            "lora_rows": len(rows.lora),
            "refit_rows": len(rows.refit),
            "fluency_rows": rows.settings.fluency_rows,
            "hinge_before": hinge(self.test_before),
            "hinge_after": hinge(features),
        }
        table = [] if run.is_swept else [{"arm": run.arm, "seed": run.seed, **point} for point in curve]
        return Result({"arm_curves": table}, facts=facts, arrays=scores)


def read_base(rows: ArmRows, values_of_C: Sequence[float]) -> Result:
    """An arm's readings of the model as it came. Empty where no block lies below the probe."""
    experiment, probe = rows.experiment, rows.probe
    if not probe.site.blocks_below:
        return Result()
    reader = _Reader(rows, Run("base", experiment.seed, 0.0), values_of_C)
    return reader.result(None, reader.curve_point(None, 0), experiment.features(rows.refit, probe), probe)


def train_arm(
    rows: ArmRows, run: Run, penalty: Penalty, values_of_C: Sequence[float], checkpoints: Path, folder: Path | None
) -> Result:
    """Train, read, and save the adapter in `folder`. Empty where no block lies below the probe.

    The model is left as it was, and the refitted probe is tuned over `values_of_C`. What the model's own folder
    `checkpoints` holds is not trained again.
    """
    experiment, probe, settings = rows.experiment, rows.probe, rows.settings
    if not probe.site.blocks_below:
        return Result()
    model, reader = experiment.model, _Reader(rows, run, values_of_C)
    before = experiment.features(rows.lora, probe)
    watched = penalty.watched(probe.exposed(before), before.take(rows.lora.hidden), settings, run.seed)
    scores: np.ndarray = before.score(watched)
    objective = Objective(model, rows.lora, penalty, watched.on(model.device), scores, settings, reader.frozen)
    checkpoint = checkpoints / _checkpoint_name(rows, run, penalty)
    with fresh_adapter(model, settings, probe.site, run.seed) as adapter:
        curve = train(objective, run.weight, run.seed, checkpoint, partial(reader.curve_point, adapter))
        result = reader.result(adapter, curve, probe.features(model, rows.refit.examples, reader.frozen), watched)
        if folder:
            save_adapter(adapter, folder, experiment.about["name"])
    return result
