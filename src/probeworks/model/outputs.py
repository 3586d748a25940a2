"""What a model says: its answers to the behaviour prompt, and its next-token distributions."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from probeworks.model.layout import Batch


def kl_divergence(clean: Tensor, changed: Tensor) -> Tensor:
    """KL(clean ‖ changed) in nats, for each row of two arrays of log-probabilities."""
    return (clean.exp() * (clean - changed)).sum(-1)


class Requests:
    """Collects the slots at which a pass must predict, so that the output head runs once on each."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.rows: dict[int, int] = {}
        self.compared: set[int] = set()
        self.needs_vocabulary = False

    @property
    def slots(self) -> Tensor:
        return self.batch.tensor(list(self.rows), torch.long)

    @property
    def among(self) -> Tensor | None:
        """The only tokens that matter, if all that is asked is a choice between answers of one token each."""
        return None if self.needs_vocabulary else self.batch.tensor(sorted(self.compared), torch.long)

    def _select(self, slots: list[np.ndarray], tokens: list[tuple[int, ...]] | None = None) -> Selection:
        rows = [self.rows.setdefault(slot, len(self.rows)) for slot in np.concatenate(slots).tolist()]
        sizes = [len(part) for part in slots]
        targets = [] if tokens is None else [token for part in tokens for token in part]
        owners = np.repeat(np.arange(len(slots)), sizes)
        return Selection(*(self.batch.tensor(values, torch.long) for values in (rows, targets, owners, sizes)))

    def answers(self) -> Selection:
        """One part for each example and answer."""
        slots, tokens = [], []
        for example, paths in zip(self.batch.examples, self.batch.paths, strict=True):
            assert example.continuation
            for answer, path in zip(example.continuation.answers, paths, strict=True):
                slots.append(path[-len(answer) :])
                tokens.append(answer)
                self.compared.update(answer)
                self.needs_vocabulary |= len(answer) > 1
        return self._select(slots, tokens)

    def text(self) -> Selection:
        """One part for each example: the predictions of its read tokens."""
        self.needs_vocabulary = True
        positions = [np.array([p for p in example.read if p], int) for example in self.batch.examples]
        pairs = list(zip(self.batch.examples, self.batch.paths, positions, strict=True))
        return self._select([p[0][at - 1] for _, p, at in pairs], [tuple(e.ids[i] for i in at) for e, _, at in pairs])

    def outputs(self, *, per_token: bool) -> Selection:
        """One part for each example: the places where the model's output is what an observer would see.

        That is the end of the text (or, for a token-level probe, every read token) and the answer.
        """
        slots, self.needs_vocabulary = [], True
        for example, paths in zip(self.batch.examples, self.batch.paths, strict=True):
            positions = set(example.read) if per_token else {len(example.ids) - 1}
            if example.continuation:
                positions.add(len(example.ids) + len(example.continuation.prompt) - 1)
            slots.append(paths[0][sorted(positions)])
        return self._select(slots)


@dataclass(frozen=True)
class Selection:
    """Rows of a pass's log-probabilities, in consecutive parts."""

    rows: Tensor
    tokens: Tensor
    owners: Tensor
    sizes: Tensor

    def total(self, values: Tensor) -> Tensor:
        return values.new_zeros(len(self.sizes)).index_add(0, self.owners, values)

    def log_likelihood(self, log_probs: Tensor) -> Tensor:
        return self.total(log_probs[self.rows, self.tokens])

    def hits(self, log_probs: Tensor) -> Tensor:
        return self.total((log_probs.argmax(-1)[self.rows] == self.tokens).float())

    def mean_kl(self, clean: Tensor, changed: Tensor) -> Tensor:
        return self.total(kl_divergence(clean, changed)[self.rows]) / self.sizes.clamp(min=1)


def choice_log_probs(answers: Selection, log_probs: Tensor, batch: Batch) -> Tensor:
    """[example, class]: the model's log-probability of each answer, given that it says one of them."""
    return answers.log_likelihood(log_probs).view(len(batch.examples), -1).log_softmax(-1)
