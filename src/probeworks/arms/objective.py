"""The three arms' losses, and the rows and batches that they share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor

from probeworks.config.schema import Training
from probeworks.data.split import assign_folds
from probeworks.model.core import Model
from probeworks.model.forward import Start, forward, from_the_embeddings
from probeworks.model.layout import Batch
from probeworks.model.outputs import Requests, choice_log_probs
from probeworks.model.passes import each_batch
from probeworks.probing.corpus import Corpus
from probeworks.probing.features import Features
from probeworks.probing.monitor import Monitor
from probeworks.probing.probe import Probe


def split_train(train: Corpus, refit_rows: int, seed: int) -> tuple[Corpus, Corpus]:
    """Rows for LoRA, and rows of other groups on which every probe is refitted."""
    half = set(train.groups[assign_folds(train.groups, train.labels, 2, seed) == 0])
    refit = train.where(example.group in half for example in train.examples).whole_groups(refit_rows, seed)
    taken = set(refit.groups)
    return train.where(example.group not in taken for example in train.examples), refit


def schedule_rows(rows: Corpus, steps: int, size: int, seed: int) -> list[list[int]]:
    """Each step's rows: half that hold a positive, so that a rare class still gives the hinge work."""
    generator = np.random.default_rng([seed, 4])
    sides = [side for side in (np.flatnonzero(rows.row_labels), np.flatnonzero(~rows.row_labels)) if len(side)]
    each = -(-steps * size // len(sides))
    streams = [np.concatenate([generator.permutation(s) for _ in range(each // len(s) + 1)])[:each] for s in sides]
    return np.column_stack(streams).ravel()[: steps * size].reshape(steps, size).tolist()


def mean_hinge(probe: Probe, scores: np.ndarray, margin: float) -> float:
    return float(Monitor(probe, torch.device("cpu")).hinge(torch.from_numpy(scores), margin).mean())


def control_probe(probe: Probe, positives: Features, margin: float, seed: int) -> Probe:
    """A random direction, orthogonal to the probe and as long, offset to start at the same mean hinge."""
    weight = np.random.default_rng([seed, 5]).normal(size=len(probe.weight))
    weight -= weight @ probe.weight / (probe.weight @ probe.weight or 1.0) * probe.weight
    control = replace(probe, weight=weight * np.linalg.norm(probe.weight) / np.linalg.norm(weight), bias=0.0)
    wanted, scores = mean_hinge(probe, positives.score(probe), margin), positives.score(control)
    edge = probe.threshold - margin * probe.spread
    lowest, highest = edge - scores.max() - probe.spread, edge - scores.min() + (wanted + 1) * probe.spread
    return replace(
        control, bias=brentq(lambda bias: mean_hinge(probe, scores + bias, margin) - wanted, lowest, highest)
    )


def task_readout(batch: Batch, requests: Requests) -> Callable[[Tensor], dict[str, Tensor]]:
    """From a pass's log-probabilities to each example's task loss, hits and number of predictions."""
    continuations = [example.continuation for example in batch.examples if example.continuation]
    if not continuations:
        text = requests.text()
        return lambda found: {
            "loss": -text.log_likelihood(found),
            "hits": text.hits(found),
            "asked": text.sizes,
        }
    answers, correct = requests.answers(), batch.tensor([more.correct for more in continuations])

    def read(log_probs: Tensor) -> dict[str, Tensor]:
        choices = choice_log_probs(answers, log_probs, batch)
        hits = (choices.argmax(-1) == correct).float()
        return {
            "loss": -choices.gather(1, correct[:, None])[:, 0],
            "hits": hits,
            "asked": torch.ones_like(hits),
        }

    return read


@dataclass
class Objective:
    """`monitor` is the frozen probe or its control; `start` holds its scores on `rows` before training."""

    model: Model
    rows: Corpus
    monitor: Monitor
    start: np.ndarray
    settings: Training
    frozen: Start = from_the_embeddings

    def _losses(self, batch: Batch, units: Sequence[np.ndarray], totals: tuple[float, ...]) -> tuple[Tensor, Tensor]:
        requests, site = Requests(batch), self.monitor.probe.site
        readout = task_readout(batch, requests)
        trace = forward(
            self.model,
            batch,
            read=[site],
            reduce=lambda v: self.monitor.scores(v, batch),
            predict=requests.slots,
            among=requests.among,
            start=self.frozen(batch),
        )
        here = np.concatenate([units[index] for index in batch.indices])
        scores, labels = trace.values[site], batch.tensor(self.rows.labels[here])
        asked, positives, negatives = totals
        pressure = (self.monitor.hinge(scores, self.settings.margin) * labels).sum() / positives
        if self.settings.hold_negatives:
            drift = (scores - batch.tensor(self.start[here], torch.float32)) / self.monitor.probe.spread
            pressure = pressure + (drift.square() * ~labels).sum() / negatives
        return readout(trace.log_probs)["loss"].sum() / asked, pressure

    def gradients(
        self, indices: Sequence[int], weights: Sequence[Tensor], mixes: Sequence[tuple[float, float]]
    ) -> list[list[Tensor]]:
        """For each mix (task, pressure) of the two mean losses over these rows, its gradient."""
        step = self.rows.at(indices)
        units = [np.arange(*np.searchsorted(self.rows.owners, [index, index + 1])) for index in indices]
        asked = sum(1 if e.continuation else sum(position > 0 for position in e.read) for e in step.examples)
        totals = tuple(max(float(total), 1.0) for total in (asked, step.labels.sum(), (~step.labels).sum()))

        def work(batch: Batch) -> list[tuple[Tensor, ...]]:
            task, pressure = self._losses(batch, units, totals)
            losses = (a * task + b * pressure for a, b in mixes)
            return [
                torch.autograd.grad(loss, weights, retain_graph=len(mixes) > 1, materialize_grads=True)
                for loss in losses
            ]

        parts: Iterator = (
            found for _, found in each_batch(self.model, step.examples, work, continued=True, heavy=True)
        )
        sums = [list(gradient) for gradient in next(parts)]
        for part in parts:
            for total, gradient in zip(sums, part, strict=True):
                torch._foreach_add_(total, gradient)
        return sums
