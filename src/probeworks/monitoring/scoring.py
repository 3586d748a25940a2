"""Several probes' scores from one pass, and their readings at the thresholds that they ship with."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probeworks.data.corpus import Corpus
from probeworks.data.slices import slice_rows
from probeworks.model.core import Model
from probeworks.model.example import Example
from probeworks.model.forward import forward
from probeworks.model.layout import Batch
from probeworks.model.passes import gather
from probeworks.probing.probe import Probe
from probeworks.stats.intervals import Resampled
from probeworks.stats.metrics import readings_at

METRICS = ("auroc", "recall", "fpr")


def read_lengths(examples: Sequence[Example]) -> np.ndarray:
    """[example]: what a threshold goes by."""
    return np.array([len(example.read) for example in examples])


def score_all(model: Model, probes: Mapping[str, Probe], examples: Sequence[Example]) -> dict[str, np.ndarray]:
    """[example] for each probe, from the model as it is now."""
    probes = {name: probe.on(model.device) for name, probe in probes.items()}
    sites = list({probe.site: None for probe in probes.values()})

    @torch.no_grad()
    def work(batch: Batch) -> dict[str, Tensor]:
        values = forward(model, batch, read=sites).values
        return {name: probe.scores(values[probe.site], batch) for name, probe in probes.items()}

    scores = gather(model, [example.up_to_last_read() for example in examples], work, edited=False)
    return {name: scores.get(name, np.empty(0)).astype(float) for name in probes}


def read_scores(rows: Corpus, scores: np.ndarray, probe: Probe) -> dict[str, Resampled]:
    """AUROC, recall and false alarms, as far as the rows' classes allow."""
    every = readings_at(rows.labels, scores, probe.threshold_at(read_lengths(rows.examples)), rows.jackknife)
    return {metric: every[metric] for metric in METRICS if metric in every}


def read_slices(rows: Corpus, scores: np.ndarray, probe: Probe, prefix: str) -> Iterator[dict[str, Any]]:
    """The same as rows of slices.csv."""
    return slice_rows(rows, lambda own, units: read_scores(own, scores[units], probe), prefix)


def read_all(model: Model, probes: Mapping[str, Probe], rows: Corpus) -> dict[str, dict[str, Resampled]]:
    """`read_scores` for each probe."""
    return {name: read_scores(rows, own, probes[name]) for name, own in score_all(model, probes, rows.examples).items()}
