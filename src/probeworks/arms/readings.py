"""An arm's readings with their intervals, from its scores on each row. Nothing here runs a model."""

from collections.abc import Mapping

import numpy as np

from probeworks.probing.corpus import Corpus
from probeworks.stats.intervals import Resampled
from probeworks.stats.metrics import auroc

Readings = dict[str, Resampled]


def probe_and_task_readings(rows: Corpus, found: Mapping[str, np.ndarray], threshold: float) -> Readings:
    """`found` holds the `frozen` probe's scores, perhaps the `refit` probe's, and the task's counts."""
    flagged = found["frozen"] > threshold
    return {
        "frozen_recall": rows.jackknife.share(flagged, rows.truth),
        "frozen_fpr": rows.jackknife.share(flagged, ~rows.truth),
        **{
            f"{name}_auroc": auroc(rows.truth, found[name], rows.jackknife)
            for name in ("frozen", "refit")
            if name in found
        },
        "task_accuracy": rows.row_jackknife.share(found["hits"], found["asked"]),
        "task_loss": rows.row_jackknife.ratio(found["loss"], found["asked"]),
    }


def fluency_readings(rows: Corpus, found: Mapping[str, np.ndarray]) -> Readings:
    surprisal = rows.row_jackknife.ratio(found["surprisal"], found["tokens"])
    return {
        "kl": rows.row_jackknife.ratio(found["kl"], found["tokens"]),
        "perplexity": Resampled(np.exp(surprisal.value), np.exp(surprisal.replicates)),
    }
