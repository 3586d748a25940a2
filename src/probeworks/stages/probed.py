"""The inputs of the jobs that need the split's parts or the probe."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

from probeworks.common.errors import StudyError
from probeworks.data.split import CALIBRATION, TRAIN
from probeworks.model.sites import SURPRISAL, Site
from probeworks.probing.corpus import Corpus
from probeworks.probing.features import Features
from probeworks.probing.parts import Parts
from probeworks.probing.probe import Probe, load_probe
from probeworks.stages.inputs import Inputs

SURPRISAL_ROWS = 200  # plenty for three features


class Probed(Inputs):
    @cached_property
    def parts(self) -> Parts:
        parts = Parts.of(self.corpus, self.study.split.folds, self.study.probe.sweep_vectors, self.study.seed)
        if (name := self.study.probe.strict_threshold_on) is None:
            return parts
        traffic = self.corpus.part(TRAIN, CALIBRATION, source=name)
        # A probe scores the rows that it was fitted to too well, and so would set the threshold too low.
        traffic = traffic.where(not (row.overlaps and row.part == TRAIN) for row in traffic.rows)
        if traffic.labels.all():
            raise StudyError(f"probe.strict_threshold_on is {name!r}, which has no negatives of its own. Name another.")
        return replace(parts, traffic=traffic)

    @property
    def surprisal(self) -> Site:
        return Site(self.about["blocks"], SURPRISAL)

    @property
    def surprisal_parts(self) -> Parts:
        return replace(self.parts, train=self.parts.train.whole_groups(SURPRISAL_ROWS, self.parts.seed))

    @property
    def probe_folder(self) -> Path:
        return self.context.root / "probes" / self.context.spec.label

    @cached_property
    def probe(self) -> Probe:
        return load_probe(self.probe_folder)

    def features(self, corpus: Corpus) -> Features:
        """At the probe's site, in the model as it was before any training."""
        return self.store.features(corpus.examples, self.probe.site, self.probe.pooling)

    def adapter_folder(self, run: str) -> Path:
        return self.context.root / "adapters" / self.context.spec.label / run
