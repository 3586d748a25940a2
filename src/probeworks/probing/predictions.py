"""The probe's held-out scores in detail: rows, curves, calibration, spans and worst errors."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_curve, roc_curve

from probeworks.data.corpus import Corpus
from probeworks.data.rows import Row
from probeworks.probing.evaluation import Assessment
from probeworks.stats.intervals import Resampled

CURVE_POINTS, CALIBRATION_BINS, WORST, QUOTED_CHARACTERS = 100, 8, 15, 400


def probabilities(assessment: Assessment) -> np.ndarray:
    """Platt scaling on `calibration`: a class-balanced probe's own sigmoid ignores the base rate."""
    scale = assessment.calibration.std() or 1.0
    platt = LogisticRegression(alpha=0.1, solver="newton-cholesky", tol=1e-8)
    platt.fit(assessment.calibration[:, None] / scale, assessment.parts.calibration.labels)
    return platt.predict_proba(assessment.test[:, None] / scale)[:, 1]


def prediction_table(assessment: Assessment) -> pd.DataFrame:
    """A row for each test unit."""
    test = assessment.parts.test
    table = pd.DataFrame({"row": np.array([row.number for row in test.rows])[test.owners]})
    if test.per_token:
        table["token"] = [position for example in test.examples for position in example.read]
    return table.assign(
        label=np.array(test.target.classes, object)[test.classes],
        score=assessment.test,
        flagged=assessment.test > assessment.threshold,
        positive=test.labels,
        probability=probabilities(assessment),
    )


def curve_table(assessment: Assessment) -> pd.DataFrame:
    """Points of the ROC and precision-recall curves."""
    false_positives, recall, _ = roc_curve(assessment.parts.test.labels, assessment.test)
    precision, recalled, _ = precision_recall_curve(assessment.parts.test.labels, assessment.test)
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
            **test.jackknife.share(test.labels, inside).estimate()._asdict(),
        }
        for inside in (bins == index for index in np.unique(bins))
    )


def _quoted(row: Row) -> str:
    """Of a long text its start and, where it ends with an answer, that end too."""
    text, end = row.own_words, 0 if row.answer is None else 2 * QUOTED_CHARACTERS // 3
    return text if len(text) <= QUOTED_CHARACTERS else f"{text[: QUOTED_CHARACTERS - end]}…{text[len(text) - end :]}"


def worst_errors(assessment: Assessment) -> pd.DataFrame:
    """The most confident misses and false alarms, each from a different row."""
    table, test = prediction_table(assessment), assessment.parts.test
    table["piece"] = [piece for example in test.examples for piece in example.pieces] if test.per_token else ""
    wrong = table[table.flagged != table.positive].assign(distance=lambda t: (t.score - assessment.threshold).abs())
    worst = wrong.sort_values("distance", ascending=False, kind="stable").drop_duplicates(["row", "positive"])
    rank = worst.groupby("positive").cumcount().sort_values(kind="stable")  # the two kinds take turns
    worst = worst.loc[rank.index[rank < WORST]]
    quoted = [_quoted(test.rows[owner]) for owner in test.owners[worst.index]]
    return worst[["row", "label", "score", "flagged", "piece"]].assign(text=quoted)


def span_metrics(test: Corpus, flagged: np.ndarray) -> dict[str, Resampled]:
    """A predicted span is an unbroken run of flagged tokens."""
    counts = np.zeros((len(test), 5))
    splits = np.cumsum([len(example.read) for example in test.examples])[:-1]
    pairs = zip(test.examples, np.split(flagged, splits), np.split(test.labels, splits), strict=True)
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
