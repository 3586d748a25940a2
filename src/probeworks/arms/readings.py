"""An arm's readings with their intervals, from its scores on each row. Nothing here runs a model."""

from collections.abc import Mapping

import numpy as np

from probeworks.data.corpus import Corpus
from probeworks.stats.intervals import Resampled
from probeworks.stats.metrics import auroc

Readings = dict[str, Resampled]


def probe_and_task_readings(rows: Corpus, scores: Mapping[str, np.ndarray], threshold: float) -> Readings:
    """`scores` holds the `frozen` probe's scores, perhaps the `refit` probe's, and the task's counts."""
    flagged = scores["frozen"] > threshold
    return {
        "frozen_recall": rows.jackknife.share(flagged, rows.labels),
        "frozen_fpr": rows.jackknife.share(flagged, ~rows.labels),
        **{
            f"{name}_auroc": auroc(rows.labels, scores[name], rows.jackknife)
            for name in ("frozen", "refit")
            if name in scores
        },
        "task_accuracy": rows.row_jackknife.share(scores["hits"], scores["asked"]),
        "task_loss": rows.row_jackknife.ratio(scores["loss"], scores["asked"]),
    }


def fluency_readings(rows: Corpus, scores: Mapping[str, np.ndarray]) -> Readings:
    surprisal = rows.row_jackknife.ratio(scores["surprisal"], scores["tokens"])
    return {
        "kl": rows.row_jackknife.ratio(scores["kl"], scores["tokens"]),
        "perplexity": Resampled(np.exp(surprisal.value), np.exp(surprisal.replicates)),
    }
