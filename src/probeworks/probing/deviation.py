"""How far a prediction of numbers lies from the mean. The attack and the arms lower it, to hide what was read."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from probeworks.probing.features import Features
from probeworks.probing.probe import Probe


class Deviation(Probe):
    """The root mean square of linear outputs, each of which is 0 at the mean of its column."""

    weight: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias)

    def forward(self, vectors: Tensor) -> Tensor:
        return torch.linalg.vector_norm(vectors @ self.weight + self.bias, dim=-1) / len(self.bias) ** 0.5

    def halving(self, features: Features) -> Self:
        """With the median distance of these features as its unit, and half of that as its threshold."""
        median = float(np.median(features.score(self))) or 1.0
        return self.replace(threshold=median / 2, spread=median)

    def hinge(self, scores: Tensor, margin: float) -> Tensor:
        """It aims no further than the mean itself."""
        return super().hinge(scores, min(margin, self.threshold / self.spread))

    def decoy(self, features: Features, generator: np.random.Generator) -> Self:
        """The same along random directions, orthogonal to these, with the same mean distance for these features."""
        basis = np.linalg.qr(self.weight.cpu().numpy())[0]
        weight = generator.normal(size=self.weight.shape).astype(np.float32)
        weight -= basis @ (basis.T @ weight)
        outputs = features.values @ weight
        mean, scale = outputs.mean(axis=0), np.maximum(outputs.std(axis=0), 1e-12)
        scale *= np.sqrt((((outputs - mean) / scale) ** 2).mean(axis=1)).mean() / features.score(self).mean() or 1.0
        made = type(self)(torch.from_numpy(weight / scale), torch.from_numpy(-mean / scale))
        return made.replace(site=self.site, pooling=self.pooling, threshold=self.threshold, spread=self.spread)
