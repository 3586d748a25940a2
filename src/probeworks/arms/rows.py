"""The rows and batches that every arm shares."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from probeworks.arms.adapters import adapted_blocks
from probeworks.arms.frozen import FrozenBlocks
from probeworks.config.schema import Training
from probeworks.data.corpus import Corpus
from probeworks.data.split import assign_folds
from probeworks.data.target import OneAgainstRest
from probeworks.probing.experiment import Experiment
from probeworks.probing.probe import Probe


def split_train(train: Corpus, refit_rows: int, seed: int) -> tuple[Corpus, Corpus]:
    """Rows for LoRA, and rows of other groups on which every probe is refitted."""
    half = set(train.groups[assign_folds(train.groups, train.labels, 2, seed) == 0])
    refit = train.where(example.group in half for example in train.examples).whole_groups(refit_rows, seed)
    taken = set(refit.groups)
    return train.where(example.group not in taken for example in train.examples), refit


def schedule_rows(rows: Corpus, steps: int, size: int, seed: int) -> list[list[int]]:
    """[step, row]: half that hold a positive, so that a rare class still gives the hinge work."""
    generator = np.random.default_rng([seed, 4])
    sides = [side for side in (np.flatnonzero(rows.row_labels), np.flatnonzero(~rows.row_labels)) if len(side)]
    each = -(-steps * size // len(sides))
    streams = []
    for side in sides:
        epochs = [generator.permutation(side) for _ in range(each // len(side) + 1)]
        streams.append(np.concatenate(epochs)[:each])
    return np.column_stack(streams).ravel()[: steps * size].reshape(steps, size).tolist()


@dataclass
class ArmRows:
    """`lora` are trained on and `refit` kept for refitting the probe. `curve` are read during training, and
    `fluency` for KL and perplexity after it."""

    experiment: Experiment
    probe: Probe
    settings: Training

    def __post_init__(self) -> None:
        if isinstance(self.probe.target, OneAgainstRest):  # as a monitor is, even among many classes
            self.experiment = self.experiment.as_two_classes()
        parts, settings = self.experiment.parts, self.settings
        self.lora, self.refit = split_train(parts.train, settings.refit_rows, parts.seed)
        # Of `calibration`, so that watching the curve never looks at `test`.
        self.curve = parts.calibration.spread(max(settings.fluency_rows, 2), parts.seed)
        self.fluency = parts.test.spread(settings.fluency_rows, parts.seed)

    @property
    def blocks(self) -> list[int]:
        """Those that get adapters."""
        return adapted_blocks(self.settings, self.probe.site)

    def frozen_blocks(self, seed: int) -> FrozenBlocks:
        """The blocks below the adapters, on every row that an arm with this seed runs."""
        batches = schedule_rows(self.lora, self.settings.steps, self.settings.batch, seed)
        trained = self.lora.at(np.unique(batches).tolist())
        examples = [*trained.examples, *self.curve.examples, *self.experiment.parts.test.examples]
        examples += [example.up_to_last_read() for example in self.refit.examples]
        return FrozenBlocks(self.experiment.activations, self.blocks[0], examples)

    def unadapted_blocks(self) -> FrozenBlocks:
        """The whole base model but for its head, on the rows where an arm's KL from it is read."""
        examples = [*self.curve.examples, *self.fluency.examples]
        return FrozenBlocks(self.experiment.activations, self.experiment.about["blocks"], examples)

    def fill(self, seeds: Iterable[int]) -> None:
        """Cache both now, or arms that run side by side would each extract them."""
        if self.probe.site.blocks_below:
            for blocks in (*map(self.frozen_blocks, seeds), self.unadapted_blocks()):
                blocks.fill()
