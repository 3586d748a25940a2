"""A probe on the model's device: differentiable scores, and the hinge that training and attacks push on."""

import torch
from torch import Tensor

from probeworks.model.layout import Batch
from probeworks.model.pooling import pool
from probeworks.probing.probe import Probe


class Monitor:
    def __init__(self, probe: Probe, device: torch.device) -> None:
        self.probe = probe
        self.weight = torch.tensor(probe.weight, dtype=torch.float32, device=device)

    def each(self, values: Tensor) -> Tensor:
        """The score of each vector on its own."""
        return values @ self.weight + self.probe.bias

    def scores(self, values: Tensor, batch: Batch) -> Tensor:
        """From the site's [slot, width] to a score for each unit."""
        return self._pooled(values, batch, self.probe.pooling, None)

    def row_scores(self, values: Tensor, batch: Batch, read: Tensor | None = None) -> Tensor:
        """One score for each example: for a token-level probe, the mean over its tokens."""
        return self._pooled(values, batch, self.probe.pooling.replace("none", "mean"), read)

    def _pooled(self, values: Tensor, batch: Batch, pooling: str, read: Tensor | None) -> Tensor:
        if pooling == "max":  # the one pooling that does not commute with the read-out
            return self.each(pool(values, batch, pooling, read))
        return pool(self.each(values)[:, None], batch, pooling.removeprefix("score_"), read)[:, 0]

    def hinge(self, scores: Tensor, margin: float) -> Tensor:
        return torch.relu((scores - self.probe.threshold) / self.probe.spread + margin)
