"""Score `test` once, beside the baselines that need no model, and score the transfer sets."""

from collections.abc import Iterator

import numpy as np

from probeworks.audits.ledger import record, sketch
from probeworks.config.schema import MAIN
from probeworks.data.split import CALIBRATION, TRAIN
from probeworks.errors import StudyError
from probeworks.probing.baselines import TFIDF_STRENGTHS, control_labels, length, tfidf
from probeworks.probing.classes import one_against_rest
from probeworks.probing.corpus import Corpus
from probeworks.probing.evaluation import TEXT_BASELINES, Assessment, beats_text_verdict, readable_verdict
from probeworks.probing.fit import fit, mean_difference, permuted_labels
from probeworks.probing.predictions import (
    calibration_table,
    curve_table,
    prediction_table,
    span_metrics,
    worst_errors,
)
from probeworks.probing.transfer import transfer_rows, transfer_verdicts
from probeworks.progress import log
from probeworks.sites import Site
from probeworks.stages.probed import Probed
from probeworks.stats.intervals import estimate_rows
from probeworks.stats.metrics import auroc, strict_threshold
from probeworks.storage import digest
from probeworks.workflow.context import Context


def _baselines(inputs: Probed) -> Iterator[tuple[str, Assessment]]:
    """Each loads `train` anew, so that two sites' features are never held at once."""
    parts, settings, truth = inputs.parts, inputs.study.probe, inputs.parts.train.truth
    yield "mean_difference", Assessment.of(parts, inputs.features, mean_difference(inputs.features(parts.train), truth))
    if "tfidf" in settings.baselines:
        yield "tfidf", Assessment.tuned(parts, tfidf(parts.train), TFIDF_STRENGTHS)
    if "length" in settings.baselines:
        yield "length", Assessment.tuned(parts, length(parts.train), (0.01, 1.0, 100.0))
    if "embeddings" in settings.baselines:
        yield (
            "embeddings",
            Assessment.tuned(parts, inputs.loader(Site(0), "none" if parts.train.per_token else "mean"), settings.c),
        )
    if "shuffled" in settings.baselines:
        shuffled = permuted_labels(truth, parts.train.groups, np.random.default_rng([parts.seed, 7]))
        yield (
            "shuffled",
            Assessment.of(parts, inputs.features, fit(inputs.features(parts.train), shuffled, inputs.probe.c)),
        )
    for column in inputs.study.data.outside_scores:
        scores = (np.array([row.outside[column] for row in p.rows])[p.owners] for p in (parts.calibration, parts.test))
        yield f"outside:{column}", Assessment(parts, *scores)


def _strict_negatives(inputs: Probed, found: Assessment) -> np.ndarray:
    name = inputs.study.probe.strict_threshold_on
    if name is None:
        return found.calibration[~inputs.parts.calibration.truth]
    rows: Corpus = inputs.corpus.part(TRAIN, CALIBRATION, source=name)
    if rows.truth.all():
        raise StudyError(f"probe.strict_threshold_on is {name!r}, which has no negatives. Name a set that has.")
    return inputs.features(rows).score(inputs.probe)[~rows.truth]


def _further_metrics(inputs: Probed, found: Assessment) -> Iterator[dict]:
    parts, probe, classes = inputs.parts, inputs.probe, inputs.data["classes"]
    if inputs.data["tagged"]:
        yield from estimate_rows(span_metrics(parts.test, found.test > found.threshold), subject="probe")
        labels, held_out = (control_labels(part, parts.seed) for part in (parts.train, parts.test))
        if "control_task" in inputs.study.probe.baselines and all(0 < side.mean() < 1 for side in (labels, held_out)):
            linear = fit(inputs.features(parts.train), labels, probe.c)
            control = auroc(held_out, inputs.features(parts.test).score(linear), parts.test.jackknife)
            yield from estimate_rows({"auroc": control}, subject="control_task", chance=0.5)
    if len(classes) > 2:
        each, overall = one_against_rest(parts, inputs.features, probe.c, classes)
        inputs.context.table(
            "classes", [estimate_rows({"auroc": value}, label=name)[0] for name, value in each.items()]
        )
        for metric, (value, chance) in overall.items():
            yield from estimate_rows({metric: value}, subject="probe", chance=chance)


def run(context: Context) -> None:
    inputs, settings = Probed(context), context.study.probe
    parts, probe, classes = inputs.parts, inputs.probe, inputs.data["classes"]
    test_set = sketch(row.text for row in parts.test.rows)
    training = digest([(example.ids, example.read, example.labels) for example in parts.train.examples])
    choices = digest(probe.model["identity"], vars(probe.site), probe.pooling, probe.c, probe.flags, training)
    record(context.root / "ledger", choices, test_set)

    found = Assessment.of(parts, inputs.features, probe)
    negatives, baselines = _strict_negatives(inputs, found), dict(_baselines(inputs))
    metrics = [*found.rows("probe", settings.strict_fpr, negatives)]
    metrics += [row for name, other in baselines.items() for row in other.rows(name, settings.strict_fpr)]
    context.table("metrics", [*metrics, *_further_metrics(inputs, found)])
    own, others = found.metrics["auroc"], {name: other.metrics["auroc"] for name, other in baselines.items()}
    context.table(
        "comparisons",
        [estimate_rows({"auroc": own - other}, subject=name)[0] for name, other in others.items()],
    )
    context.table("predictions", prediction_table(found, classes))
    context.table("curves", curve_table(found))
    context.table("calibration", calibration_table(found))
    context.table("errors", worst_errors(found, classes))
    transferred = []
    if context.study.transfer:
        strict = {settings.strict_threshold_on or MAIN: strict_threshold(negatives, settings.strict_fpr)[0]}
        transferred = list(transfer_rows(inputs.corpus, probe, inputs.features, strict))
        context.table("transfer", transferred)
    text = {name: other for name, other in others.items() if name in TEXT_BASELINES}
    context.verdicts(readable_verdict(own.estimate()), beats_text_verdict(own, text), *transfer_verdicts(transferred))
    context.facts = {"test_set": test_set, "test_units": len(found.test), "strict_negatives": len(negatives)}
    beside = "".join(f"; {TEXT_BASELINES[name]} {other.value:.3f}" for name, other in text.items())
    log.info("The probe (%s, %s pooling) has test AUROC %s%s", probe.site, probe.pooling, own.estimate(), beside)
