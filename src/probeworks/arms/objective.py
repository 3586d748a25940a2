"""What an arm is trained on: the task's loss, and its own penalty."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from probeworks.arms.penalties import Penalty, Units
from probeworks.config.schema import Training
from probeworks.data.corpus import Corpus
from probeworks.model.core import Model
from probeworks.model.forward import Start, forward, from_the_embeddings
from probeworks.model.layout import Batch
from probeworks.model.outputs import Requests, choice_log_probs
from probeworks.model.passes import each_batch
from probeworks.probing.probe import Probe


def task_readout(batch: Batch, requests: Requests) -> Callable[[Tensor], dict[str, Tensor]]:
    """From a pass's log-probabilities to each example's task loss, hits and number of predictions."""
    continuations = [example.continuation for example in batch.examples if example.continuation]
    if not continuations:
        text = requests.text()
        return lambda log_probs: {
            "loss": -text.log_likelihood(log_probs),
            "hits": text.hits(log_probs),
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
    """The task loss and a penalty. `probe` is the one that the penalty watches, on the model's device, and `before`
    holds its scores [unit] for `rows` before training."""

    model: Model
    rows: Corpus
    penalty: Penalty
    probe: Probe
    before: np.ndarray
    settings: Training
    frozen: Start = from_the_embeddings

    def _losses(self, batch: Batch, units: Sequence[np.ndarray], totals: tuple[float, ...]) -> tuple[Tensor, Tensor]:
        here = np.concatenate([units[index] for index in batch.indices])
        labels, before = batch.tensor(self.rows.hidden[here]), batch.tensor(self.before[here], torch.float32)
        requests = Requests(batch)
        readout = task_readout(batch, requests)
        trace = forward(
            self.model,
            batch,
            read=[self.probe.site],
            reduce=lambda values: self.penalty(Units(self.probe, values, batch, labels, before), self.settings),
            predict=requests.slots,
            among=requests.among,
            start=self.frozen(batch),
        )
        asked, positives, negatives = totals
        losses = trace.values[self.probe.site]
        penalty = (losses * labels).sum() / positives + (losses * ~labels).sum() / negatives
        return readout(trace.log_probs)["loss"].sum() / asked, penalty

    def gradients(
        self, indices: Sequence[int], weights: Sequence[Tensor], mixes: Sequence[tuple[float, float]]
    ) -> list[list[Tensor]]:
        """For each mix (task, penalty) of the two mean losses over these rows, its gradient."""
        step = self.rows.at(indices)
        units = [np.arange(*np.searchsorted(self.rows.owners, [index, index + 1])) for index in indices]
        asked = sum(1 if e.continuation else sum(position > 0 for position in e.read) for e in step.examples)
        totals = tuple(max(float(total), 1.0) for total in (asked, step.hidden.sum(), (~step.hidden).sum()))

        def work(batch: Batch) -> list[tuple[Tensor, ...]]:
            task, penalty = self._losses(batch, units, totals)
            # A term with no weight is left out, or its zeros would be carried back through every block.
            losses = (a * task + b * penalty if a else b * penalty for a, b in mixes)
            return [
                torch.autograd.grad(loss, weights, retain_graph=len(mixes) > 1, materialize_grads=True)
                for loss in losses
            ]

        sums: list[list[Tensor]] = []
        for _, gradients in each_batch(self.model, step.examples, work, continued=True, heavy=True):
            if not sums:
                sums = [list(gradient) for gradient in gradients]
                continue
            for total, gradient in zip(sums, gradients, strict=True):
                torch._foreach_add_(total, gradient)
        return sums
