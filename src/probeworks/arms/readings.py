"""An arm's readings with their intervals, from its scores on each row. Nothing here runs a model."""

from collections.abc import Mapping

import numpy as np

from probeworks.data.corpus import Corpus
from probeworks.probing.features import Features
from probeworks.probing.probe import Probe
from probeworks.stats.intervals import Resampled
from probeworks.stats.metrics import auroc
from probeworks.stats.regression import r2, slope, spearman

Readings = dict[str, Resampled]


def followed(features: Features, probe: Probe) -> np.ndarray:
    """What training is judged by: the scores [unit] or, for numbers, the predictions [unit, column]."""
    return features.score(probe) if probe.target.flagging else features.predict(probe)


def probe_readings(rows: Corpus, scores: Mapping[str, np.ndarray], threshold: float) -> Readings:
    """`scores` holds what is `followed` of the `frozen` probe, and perhaps of the `refit` one."""
    jackknife, names = rows.jackknife, [name for name in ("frozen", "refit") if name in scores]
    if not rows.target.flagging:
        readings = {"frozen_slope": slope(rows.labels, scores["frozen"], jackknife)}
        for name in names:
            readings[f"{name}_r2"] = r2(rows.labels, scores[name], jackknife)
            readings[f"{name}_spearman"] = spearman(rows.labels, scores[name], jackknife)
        return readings
    flagged = scores["frozen"] > threshold
    return {
        "frozen_recall": jackknife.share(flagged, rows.positives),
        "frozen_fpr": jackknife.share(flagged, ~rows.positives),
        **{f"{name}_auroc": auroc(rows.positives, scores[name], jackknife) for name in names},
    }


def probe_and_task_readings(rows: Corpus, scores: Mapping[str, np.ndarray], threshold: float) -> Readings:
    """`scores` also holds the task's counts."""
    return {
        **probe_readings(rows, scores, threshold),
        "task_accuracy": rows.row_jackknife.share(scores["hits"], scores["asked"]),
        "task_loss": rows.row_jackknife.ratio(scores["loss"], scores["asked"]),
    }


def fluency_readings(rows: Corpus, scores: Mapping[str, np.ndarray]) -> Readings:
    surprisal = rows.row_jackknife.ratio(scores["surprisal"], scores["tokens"])
    return {
        "kl": rows.row_jackknife.ratio(scores["kl"], scores["tokens"]),
        "perplexity": Resampled(np.exp(surprisal.value), np.exp(surprisal.replicates)),
    }
