"""The output of blocks that no adapter changes, which is the same in every arm, seed and step."""

from collections.abc import Sequence

import numpy as np

from probeworks.cache.activations import Activations, Request
from probeworks.cache.contents import MOST_FROZEN_BYTES
from probeworks.model.example import Example
from probeworks.model.forward import Checkpoint, Start, from_the_embeddings
from probeworks.model.layout import Batch
from probeworks.model.sites import Site


class FrozenBlocks:
    """The first `count` blocks, on some examples. The store extracts what it lacks, so no adapter may be attached."""

    def __init__(self, activations: Activations, count: int, examples: Sequence[Example]) -> None:
        model = activations.model
        self.activations, self.count, self.width = activations, count, model.config.hidden_size
        sequences = sorted({ids for example in examples for ids in example.sequences(continued=True)})
        kept = count and model.skips and sum(map(len, sequences)) * self.width * 4 <= MOST_FROZEN_BYTES
        self.whole = [Example(ids, tuple(range(len(ids)))) for ids in sequences] if kept else []

    def fill(self) -> None:
        self.activations.fill(Request(self.whole, [Site(self.count)], ["none"]))

    def load(self) -> Start:
        """Where passes over these examples can start."""
        if not self.whole:
            return from_the_embeddings
        stored = self.activations.features(self.whole, Site(self.count), "none").values
        each = np.split(stored, np.cumsum([len(example.ids) for example in self.whole])[:-1])
        outputs = {example.ids: values for example, values in zip(self.whole, each, strict=True)}

        def start(batch: Batch) -> Checkpoint:
            values = np.zeros((batch.shape.numel(), self.width), np.float32)
            for example, paths in zip(batch.examples, batch.paths, strict=True):
                for ids, path in zip(example.sequences(continued=len(paths) > 1), paths, strict=True):
                    values[path] = outputs[ids]
            return Checkpoint(self.count, batch.tensor(values))

        return start
