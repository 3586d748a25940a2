"""The probe's held-out scores in detail: rows, curves, calibration, spans and worst errors."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_curve, roc_curve

from probeworks.data.corpus import Corpus
from probeworks.data.rows import Row
from probeworks.data.target import ManyClasses, Numbers
from probeworks.probing.evaluation import Assessment
from probeworks.stats.intervals import Resampled, estimate_rows

CURVE_POINTS, CALIBRATION_BINS, WORST, QUOTED_CHARACTERS = 100, 8, 15, 400


def probabilities(assessment: Assessment) -> np.ndarray:
    """Platt scaling on `calibration`: a class-balanced probe's own sigmoid ignores the base rate."""
    scale = assessment.calibration.std() or 1.0
    platt = LogisticRegression(alpha=0.1, solver="newton-cholesky", tol=1e-8)
    platt.fit(assessment.calibration[:, None] / scale, assessment.parts.calibration.positives)
    return platt.predict_proba(assessment.test[:, None] / scale)[:, 1]


def _units(test: Corpus) -> pd.DataFrame:
    table = pd.DataFrame({"row": np.array([row.number for row in test.rows])[test.owners]})
    if test.per_token:
        table["token"] = [position for example in test.examples for position in example.read]
    return table


def prediction_table(assessment: Assessment) -> pd.DataFrame:
    """A row for each test unit and, for numbers, each label column. Its index is the unit."""
    test, predictions = assessment.parts.test, assessment.predictions
    if isinstance(test.target, Numbers):
        return pd.concat(
            _units(test).assign(column=name, label=test.labels[:, at], score=own, predicted=own)
            for at, (name, own) in enumerate(zip(test.target.columns, predictions.T, strict=True))
        )
    names = np.array(test.target.classes, object)
    table = _units(test).assign(
        label=names[test.classes],
        score=assessment.test,
        flagged=assessment.test > assessment.threshold,
        positive=test.positives,
        probability=probabilities(assessment),
    )
    return table.assign(predicted=names[predictions.argmax(axis=1)]) if predictions.ndim == 2 else table


def column_table(assessment: Assessment) -> list[dict[str, Any]]:
    """For numbers: the metrics of each label column alone."""
    test, table = assessment.parts.test, []
    assert isinstance(test.target, Numbers)
    for at, name in enumerate(test.target.columns):
        own = test.target.readings(test.labels[:, [at]], assessment.predictions[:, [at]], test.jackknife)
        table += estimate_rows(own, column=name)
    return table


def curve_table(assessment: Assessment) -> pd.DataFrame:
    """Points of the ROC and precision-recall curves."""
    false_positives, recall, _ = roc_curve(assessment.parts.test.positives, assessment.test)
    precision, recalled, _ = precision_recall_curve(assessment.parts.test.positives, assessment.test)
    curves = []
    for name, x, y in (("roc", false_positives, recall), ("precision_recall", recalled[:-1], precision[:-1])):
        kept = np.unique(np.linspace(0, len(x) - 1, CURVE_POINTS).round().astype(int))
        curves.append(pd.DataFrame({"curve": name, "x": x[kept], "y": y[kept]}))
    return pd.concat(curves)


def calibration_table(assessment: Assessment) -> pd.DataFrame:
    """For bins of predicted probability, the share of units that are positive."""
    test, predicted = assessment.parts.test, probabilities(assessment)
    bins = np.minimum((predicted * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    return pd.DataFrame(
        {
            "units": int(inside.sum()),
            "probability": predicted[inside].mean(),
            **test.jackknife.share(test.positives, inside).estimate()._asdict(),
        }
        for inside in (bins == index for index in np.unique(bins))
    )


def _quoted(row: Row) -> str:
    """Of a long text its start and, where it ends with an answer, that end too."""
    text, end = row.own_words, 0 if row.answer is None else 2 * QUOTED_CHARACTERS // 3
    return text if len(text) <= QUOTED_CHARACTERS else f"{text[: QUOTED_CHARACTERS - end]}…{text[len(text) - end :]}"


def _wrongness(assessment: Assessment, table: pd.DataFrame) -> tuple[Any, Any]:
    """For each line of the predictions: how wrong it is, which is 0 if it is right, and its kind of error."""
    test = assessment.parts.test
    if isinstance(test.target, Numbers):
        deviations = table.column.map(dict(zip(test.target.columns, test.target.deviations, strict=True)))
        return (table.predicted - table.label).abs() / deviations, table.predicted > table.label
    if isinstance(test.target, ManyClasses):
        log_probs = assessment.predictions
        return log_probs.max(axis=1) - log_probs[np.arange(len(log_probs)), test.labels], table.label
    return ((table.score - assessment.threshold).abs() + 1e-12) * (table.flagged != table.positive), table.positive


def worst_errors(assessment: Assessment) -> pd.DataFrame:
    """The worst of each kind, such as misses and false alarms, each from a different row."""
    table, test = prediction_table(assessment).reset_index(names="unit"), assessment.parts.test
    table["distance"], table["kind"] = _wrongness(assessment, table)
    worst = table[table.distance > 0].sort_values("distance", ascending=False, kind="stable")
    worst = worst.drop_duplicates(["row", "kind"])
    rank = worst.groupby("kind").cumcount().sort_values(kind="stable")  # the kinds take turns
    worst = worst.loc[rank.index[rank < WORST][: 2 * WORST]]
    pieces = [piece for example in test.examples for piece in example.pieces] if test.per_token else []
    shown = [column for column in ("row", "column", "label", "predicted", "score", "flagged") if column in worst]
    return worst[shown].assign(
        piece=[pieces[unit] if test.per_token else "" for unit in worst.unit],
        text=[_quoted(test.rows[test.owners[unit]]) for unit in worst.unit],
    )


def span_metrics(test: Corpus, flagged: np.ndarray) -> dict[str, Resampled]:
    """A predicted span is an unbroken run of flagged tokens."""
    counts = np.zeros((len(test), 5))
    splits = np.cumsum([len(example.read) for example in test.examples])[:-1]
    pairs = zip(test.examples, np.split(flagged, splits), np.split(test.positives, splits), strict=True)
    for index, (example, fired, labels) in enumerate(pairs):
        read, spans = np.array(example.read), np.array(example.spans)
        gold = {frozenset(read[spans == span]) for span in set(spans[labels])}
        runs = np.split(read[fired], np.flatnonzero(np.diff(read[fired]) > 1) + 1)
        predicted = {frozenset(run) for run in runs if len(run)}
        touched = sum(not span.isdisjoint(read[fired]) for span in gold)
        touching = sum(not run.isdisjoint(read[labels]) for run in predicted)
        counts[index] = len(gold), len(predicted), touched, touching, len(gold & predicted)
    gold_spans, predicted_spans, touched_spans, touching_spans, exact = counts.T
    return {
        "span_recall": test.row_jackknife.share(touched_spans, gold_spans),
        "span_precision": test.row_jackknife.share(touching_spans, predicted_spans),
        "span_exact_f1": test.row_jackknife.share(2 * exact, gold_spans + predicted_spans),
    }
