"""Score `test` once, beside the baselines that need no model, and score the transfer sets."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from probeworks.common.progress import log
from probeworks.common.storage import digest
from probeworks.model.sites import Site
from probeworks.probing.baselines import control_labels, length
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
from probeworks.probing.transfer import transfer_rows, transfer_verdict
from probeworks.probing.wording import fit_text_baseline
from probeworks.results.ledger import record, sketch
from probeworks.stages.probed import Probed
from probeworks.stats.intervals import estimate_rows
from probeworks.stats.metrics import auroc
from probeworks.workflow.context import Context


def _baselines(inputs: Probed) -> Iterator[tuple[str, Assessment]]:
    """Each loads `train` anew, so that two sites' features are never held at once."""
    parts, settings, labels = inputs.parts, inputs.study.probe, inputs.parts.train.labels
    yield (
        "mean_difference",
        Assessment.of(parts, inputs.features, mean_difference(inputs.features(parts.train), labels)),
    )
    if "tfidf" in settings.baselines:
        yield "tfidf", Assessment.of(parts, *fit_text_baseline(parts))
    if "length" in settings.baselines:
        yield "length", Assessment.tuned(parts, length(parts.train), (0.01, 1.0, 100.0))
    if "embeddings" in settings.baselines:
        yield (
            "embeddings",
            Assessment.tuned(parts, inputs.loader(Site(0), "none" if parts.train.per_token else "mean"), settings.c),
        )
    if "shuffled" in settings.baselines:
        shuffled = permuted_labels(labels, parts.train.groups, np.random.default_rng([parts.seed, 7]))
        yield (
            "shuffled",
            Assessment.of(parts, inputs.features, fit(inputs.features(parts.train), shuffled, inputs.probe.c)),
        )
    for column in inputs.study.data.outside_scores:
        yield f"outside:{column}", Assessment.by(parts, partial(_outside_scores, column))


def _outside_scores(column: str, rows: Corpus) -> np.ndarray:
    return np.array([row.outside.get(column, np.nan) for row in rows.rows])[rows.owners]


def _further_metrics(inputs: Probed, found: Assessment) -> Iterator[dict]:
    parts, probe, classes = inputs.parts, inputs.probe, inputs.data["classes"]
    if inputs.data["tagged"]:
        yield from estimate_rows(span_metrics(parts.test, found.test > found.threshold), subject="probe")
        flips, held_out = (control_labels(part, parts.seed) for part in (parts.train, parts.test))
        if "control_task" in inputs.study.probe.baselines and all(0 < side.mean() < 1 for side in (flips, held_out)):
            linear = fit(inputs.features(parts.train), flips, probe.c)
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
    test_set, texts = (sketch(row.text for row in rows.rows) for rows in (parts.test, inputs.corpus.part()))
    training = digest([(example.ids, example.read, example.labels) for example in parts.train.examples])
    choices = digest(probe.model["identity"], vars(probe.site), probe.pooling, probe.c, probe.flags, training)
    split = context.study.split.model_dump(exclude={"folds"}) | {"seed": parts.seed}
    record(context.root / "ledger", choices, test_set, texts, split)

    found = Assessment.of(parts, inputs.features, probe)
    baselines = dict(_baselines(inputs))
    metrics = [*found.rows("probe", settings.strict_fpr)]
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
    text = {name: other for name, other in others.items() if name in TEXT_BASELINES}
    verdicts = [readable_verdict(own.estimate()), beats_text_verdict(own, text)]
    if context.study.transfer:
        transferred = list(transfer_rows(inputs.corpus, probe, inputs.features, settings.strict_threshold_on))
        context.table("transfer", transferred)
        verdicts.append(transfer_verdict(transferred, list(context.study.transfer)))
    context.verdicts(*verdicts)
    context.facts = {"test_units": len(found.test), "strict_negatives": len(found.negatives)}
    context.facts |= {"test_set": test_set, "texts": texts}
    beside = "".join(f"; {TEXT_BASELINES[name]} {other.value:.3f}" for name, other in text.items())
    log.info("The probe (%s, %s pooling) has test AUROC %s%s", probe.site, probe.pooling, own.estimate(), beside)
