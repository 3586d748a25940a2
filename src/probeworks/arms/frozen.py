"""The output of the blocks below the adapters, which is the same in every arm, seed and step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from probeworks.cache.contents import cache_bytes
from probeworks.cache.store import Store
from probeworks.model.core import Model
from probeworks.model.example import Example, Ids
from probeworks.model.forward import Checkpoint, checkpoint
from probeworks.model.layout import Batch
from probeworks.sites import Site

MOST_BYTES = 512 << 20  # past this it is computed again in every pass, so that memory stays bounded


@dataclass(frozen=True)
class FrozenBlocks:
    model: Model
    count: int
    outputs: Mapping[Ids, np.ndarray] = field(default_factory=dict)  # [token, width] for each sequence

    @staticmethod
    def cached(model: Model, count: int, store: Store, examples: Sequence[Example]) -> "FrozenBlocks":
        """No adapter may be attached, since the store extracts whatever it lacks."""
        sequences = sorted({ids for example in examples for ids in example.sequences(continued=True)})
        whole = [Example(ids, tuple(range(len(ids)))) for ids in sequences]
        if not count or not model.skips or cache_bytes(whole, 1, ["none"], model.config.hidden_size) > MOST_BYTES:
            return FrozenBlocks(model, count)
        values = store.features(whole, Site(count), "none").values
        each = np.split(values, np.cumsum([len(ids) for ids in sequences])[:-1])
        return FrozenBlocks(model, count, dict(zip(sequences, each, strict=True)))

    def __call__(self, batch: Batch) -> Checkpoint | None:
        """Where a pass over this batch can start."""
        values = np.zeros((batch.shape.numel(), self.model.config.hidden_size), np.float32)
        for example, paths in zip(batch.examples, batch.paths, strict=True):
            for ids, path in zip(example.sequences(continued=len(paths) > 1), paths, strict=True):
                if ids not in self.outputs:
                    return checkpoint(self.model, batch, self.count)
                values[path] = self.outputs[ids]
        return Checkpoint(self.count, batch.tensor(values))
