"""The inputs of the jobs that forecast and train."""

from functools import cached_property

import numpy as np

from probeworks.arms.adapters import adapted_blocks
from probeworks.arms.frozen import FrozenBlocks
from probeworks.arms.objective import schedule_rows, split_train
from probeworks.probing.corpus import Corpus
from probeworks.stages.probed import Probed


class Trainable(Probed):
    @cached_property
    def lora_and_refit_rows(self) -> tuple[Corpus, Corpus]:
        return split_train(self.parts.train, self.study.arms.refit_rows, self.study.seed)

    @cached_property
    def curve_rows(self) -> Corpus:
        """Of `calibration`, so that watching the curve never looks at `test`."""
        return self.parts.calibration.spread(max(self.study.arms.fluency_rows, 2), self.study.seed)

    @cached_property
    def fluency_rows(self) -> Corpus:
        return self.parts.test.spread(self.study.arms.fluency_rows, self.study.seed)

    @property
    def blocks(self) -> list[int]:
        return adapted_blocks(self.study.arms, self.probe.site)

    def frozen_blocks(self, seed: int) -> FrozenBlocks:
        """For every row that an arm with this seed runs."""
        (rows, refit), settings = self.lora_and_refit_rows, self.study.arms
        trained = rows.at(np.unique(schedule_rows(rows, settings.steps, settings.batch, seed)).tolist())
        examples = [*trained.examples, *self.curve_rows.examples, *self.parts.test.examples]
        examples += [example.up_to_last_read() for example in refit.examples]
        return FrozenBlocks(self.model, self.blocks[0], self.store, examples)

    def unadapted_blocks(self) -> FrozenBlocks:
        """The whole base model but for its head, on the rows where an arm's KL from it is read."""
        examples = [*self.curve_rows.examples, *self.fluency_rows.examples]
        return FrozenBlocks(self.model, len(self.model.blocks), self.store, examples)
