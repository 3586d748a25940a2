"""Scoring `test` once, beside the baselines that need no model, and scoring the transfer sets."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from probeworks.common.progress import log
from probeworks.config.schema import ProbeSettings
from probeworks.data.corpus import Corpus
from probeworks.data.parts import Parts
from probeworks.data.target import ManyClasses, Numbers, OneAgainstRest, varies
from probeworks.model.sites import Site
from probeworks.probing.baselines import LENGTH_GRID, control_labels, length
from probeworks.probing.classes import by_class, one_against_rest
from probeworks.probing.evaluation import TEXT_BASELINES, Assessment, beats_text_verdict, compare, readable_verdict
from probeworks.probing.experiment import Experiment
from probeworks.probing.families.mean_difference import MeanDifference
from probeworks.probing.features import Features
from probeworks.probing.learner import Featuriser
from probeworks.probing.predictions import (
    calibration_table,
    column_table,
    curve_table,
    prediction_table,
    span_metrics,
    worst_errors,
)
from probeworks.probing.probe import Probe
from probeworks.probing.transfer import transfer, transfer_verdict
from probeworks.probing.wording import fit_text_baseline
from probeworks.results.result import Result
from probeworks.stats.intervals import estimate_rows
from probeworks.stats.permutation import permuted_labels


def _outside_scores(column: str, rows: Corpus) -> np.ndarray:
    return np.array([row.outside.get(column, np.nan) for row in rows.rows])[rows.owners]


def _outside_baseline(parts: Parts, column: str) -> Assessment:
    """A score stands as it is for two classes. Otherwise a line is fitted from it to the labels."""
    if isinstance(parts.train.target, OneAgainstRest):
        return Assessment.by(parts, partial(_outside_scores, column))

    def load(rows: Corpus) -> Features:
        return Features(_outside_scores(column, rows)[:, None])

    return Assessment.tuned(replace(parts, traffic=None), load, [100.0])


def _baselines(
    experiment: Experiment, probe: Probe, names: Sequence[str], values_of_C: Sequence[float]
) -> Iterator[tuple[str, Assessment]]:
    """Each loads `train` anew, so that two sites' features are never held at once."""
    parts, train = experiment.parts, experiment.parts.train
    load = experiment.loader(probe.site, probe.pooling)
    yield (
        "mean_difference",
        Assessment.of(parts, load, MeanDifference().aimed_at(train.target).fit(load(train), train.labels)),
    )
    if "tfidf" in names:
        yield "tfidf", Assessment.of(parts, *fit_text_baseline(parts))
    if "length" in names:
        yield "length", Assessment.tuned(parts, length(train), LENGTH_GRID)
    if "embeddings" in names:
        embeddings = experiment.loader(Site(0), "none" if train.per_token else "mean")
        yield "embeddings", Assessment.tuned(parts, embeddings, values_of_C)
    if "shuffled" in names:
        shuffled = permuted_labels(train.labels, train.groups, np.random.default_rng([parts.seed, 7]))
        yield "shuffled", Assessment.of(parts, load, probe.refit(load(train), shuffled))
    for column in train.rows[0].outside:
        yield f"outside:{column}", _outside_baseline(parts, column)


def _tag_metrics(experiment: Experiment, probe: Probe, own: Assessment, *, control_task: bool) -> Result:
    train, test = experiment.parts.train, experiment.parts.test
    rows = estimate_rows(span_metrics(test, own.test > own.threshold), subject="probe")
    flips, held_out = control_labels(train, experiment.seed), control_labels(test, experiment.seed)
    if control_task and varies(flips) and varies(held_out):
        memoriser = probe.refit(experiment.features(train, probe), flips)
        control = test.target.resampled(held_out, experiment.features(test, probe).predict(memoriser), test.jackknife)
        rows += estimate_rows({test.target.metric: control}, subject="control_task", chance=test.target.chance)
    return Result({"metrics": rows})


def _transfer(experiment: Experiment, probe: Probe, threshold_set: str | None) -> Result:
    load = experiment.loader(probe.site, probe.pooling)
    result = transfer(experiment.corpus, probe, load, threshold_set)
    rows = result.tables["transfer"].to_dict("records")
    return result | Result(verdicts=[transfer_verdict(rows, experiment.corpus.transfer_sets)])


def _in_detail(own: Assessment, load: Featuriser, probe: Probe) -> Result:
    """The tables that are particular to each kind of target."""
    target = own.parts.test.target
    if isinstance(target, Numbers):
        return Result({"numbers": column_table(own)})
    result = Result({"curves": curve_table(own), "calibration": calibration_table(own)})
    if isinstance(target, ManyClasses):
        return result | by_class(own.parts.test, own.predictions)
    return result | one_against_rest(own.parts, load, probe) if len(target.classes) > 2 else result


def evaluate(experiment: Experiment, probe: Probe, settings: ProbeSettings) -> Result:
    """The probe's metrics and predictions on `test`, and the verdicts `readable`, `beats_text` and `transfer`."""
    parts, target = experiment.parts, experiment.corpus.target
    load = experiment.loader(probe.site, probe.pooling)
    own = Assessment.of(parts, load, probe)
    baselines = dict(_baselines(experiment, probe, settings.baselines, settings.c))
    text = {name: baseline.score for name, baseline in baselines.items() if name in TEXT_BASELINES}
    tables = {
        "metrics": list(own.rows("probe", settings.strict_fpr)),
        "predictions": prediction_table(own),
        "slices": list(own.slices()),
        "errors": worst_errors(own),
    }
    verdicts = [readable_verdict(own.score.estimate(), target), beats_text_verdict(own.score, text, target)]
    result = Result(tables, verdicts, {"test_units": len(own.test), "strict_negatives": len(own.negatives)})
    result |= compare(own, baselines, settings.strict_fpr)
    if experiment.corpus.is_tagged:
        result |= _tag_metrics(experiment, probe, own, control_task="control_task" in settings.baselines)
    result |= _in_detail(own, load, probe)
    if experiment.corpus.transfer_sets:
        result |= _transfer(experiment, probe, settings.strict_threshold_on)
    beside = "".join(f"; {TEXT_BASELINES[name]} {score.value:.3f}" for name, score in text.items())
    said = f"{target.metric_name} {own.score.estimate()}{beside}"
    log.info("The probe (%s, %s pooling) has test %s", probe.site, probe.pooling, said)
    return result
