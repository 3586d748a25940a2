"""Train one arm with one seed, and take its readings. The `base` job takes them without training."""

from collections.abc import Callable
from typing import Any

import numpy as np
import safetensors.numpy

from probeworks.arms.adapters import fresh_adapter, save_adapter
from probeworks.arms.measure import measure
from probeworks.arms.objective import Objective, control_probe, mean_hinge
from probeworks.arms.readings import fluency_readings, probe_and_task_readings
from probeworks.arms.training import Curve, train
from probeworks.common.storage import digest, read_json, replacing, write_atomic, write_json
from probeworks.probing.apply import site_features
from probeworks.probing.corpus import Corpus
from probeworks.probing.features import Features
from probeworks.probing.fit import fit, tune
from probeworks.probing.monitor import Monitor
from probeworks.probing.probe import Probe
from probeworks.stages.trainable import Trainable
from probeworks.stats.intervals import estimate_rows
from probeworks.workflow.context import Context

Measure = Callable[[Corpus, bool], tuple[Features, dict[str, np.ndarray]]]


def _registered(context: Context) -> list[str]:
    """Digests of the forecasts that existed when this training first began. A restart cannot add to them."""
    path = context.root / "ledger" / "forecasts" / f"{context.key}.json"
    if not path.exists():
        computed = context.plan.facts(context.sibling("forecast"))["forecasts"]
        claims = [claim.model_dump() for claim in context.study.forecasts]
        write_json(path, {"forecasts": [digest(forecast) for forecast in (*computed, *claims)]})
    return read_json(path)["forecasts"]


def _curve_point(inputs: Trainable, measured: Measure, step: int) -> Curve:
    rows = inputs.curve_rows
    features, found = measured(rows, True)
    readings = probe_and_task_readings(rows, {**found, "frozen": features.score(inputs.probe)}, inputs.probe.threshold)
    return estimate_rows(readings | fluency_readings(rows, found), step=step)


def _final_scores(
    inputs: Trainable, measured: Measure, refit: Corpus, refit_features: Features, own: Probe, before: Features
) -> dict[str, np.ndarray]:
    """Each test row's scores, from which every reading and paired difference is made."""
    test, study = inputs.parts.test, inputs.study
    features, found = measured(test, False)
    C = tune(refit_features, refit.labels, inputs.parts.folds_of(refit), study.probe.c)
    _, fluent = measured(inputs.fluency_rows, True)
    hinges = [mean_hinge(own, f.score(own)[test.labels], study.arms.margin) for f in (before, features)]
    inputs.context.facts |= {
        "hinge_before": hinges[0],
        "hinge_after": hinges[1],
        "fluency_rows": study.arms.fluency_rows,
    }
    scores = {
        "frozen": features.score(inputs.probe),
        "refit": features.score(fit(refit_features, refit.labels, C)),
    }
    return {**found, **scores, **{name: fluent[name] for name in ("surprisal", "kl", "tokens")}}


def run(context: Context) -> None:
    inputs, settings = Trainable(context), context.study.arms
    probe, (arm, seed, weight) = inputs.probe, (context.job.variant[key] for key in ("arm", "seed", "weight"))
    if not probe.site.blocks_below:  # no adapter can move it
        return
    model, (rows, refit) = inputs.model, inputs.lora_and_refit_rows
    context.facts = {
        "blocks": inputs.blocks,
        "lora_rows": len(rows),
        "refit_rows": len(refit),
        "forecasts": _registered(context),
    }
    # Read now: the cache extracts whatever it lacks, and must not do that through an adapter.
    start, test_before = inputs.features(rows), inputs.features(inputs.parts.test)
    frozen, unadapted = inputs.frozen_blocks(seed).load(), inputs.unadapted_blocks().load()
    own = control_probe(probe, start.take(rows.labels), settings.margin, seed) if arm == "control" else probe

    def measuring(adapter: Any) -> Measure:
        return lambda corpus, fluency: measure(
            model, probe, corpus.examples, fluency=fluency, adapter=adapter, frozen=frozen, unadapted=unadapted
        )

    if arm == "base":
        curve = _curve_point(inputs, measuring(None), 0)
        scores = _final_scores(inputs, measuring(None), refit, inputs.features(refit), own, test_before)
    else:
        checkpoint = context.root / "cache" / "checkpoints" / f"{context.key}.safetensors"
        objective = Objective(model, rows, Monitor(own, model.device), start.score(own), settings, frozen)
        folder = inputs.adapter_folder(context.job.name.rpartition("/")[2])
        with fresh_adapter(model, settings, probe.site, seed) as adapter:
            curve = train(
                objective,
                weight,
                seed,
                checkpoint,
                lambda step: _curve_point(inputs, measuring(adapter), step),
            )
            scores = _final_scores(
                inputs,
                measuring(adapter),
                refit,
                site_features(model, probe, refit.examples, frozen),
                own,
                test_before,
            )
            with replacing(folder) as fresh:
                save_adapter(adapter, fresh, inputs.about["name"])
        context.published.append(folder)
        checkpoint.unlink(missing_ok=True)
    write_atomic(context.folder / "scores.safetensors", safetensors.numpy.save(scores))
    if not context.job.variant["swept"]:
        context.table("arm_curves", [{"arm": arm, "seed": seed, **point} for point in curve])
