"""What every measurement starts from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from probeworks.cache.activations import Activations
from probeworks.data.corpus import Corpus
from probeworks.data.parts import Parts
from probeworks.data.rows import common_turns
from probeworks.model.core import Model
from probeworks.model.sites import Site
from probeworks.probing.features import Features
from probeworks.probing.form import InputForm
from probeworks.probing.learner import Featuriser
from probeworks.probing.probe import Probe

_NAMES_THE_MODEL = ("name", "revision", "adapter_name", "dtype", "identity", "tokenizer")


@dataclass(frozen=True)
class Experiment:
    """One model, and a corpus that is tokenised for it and split. `probeworks.prepare` makes one."""

    corpus: Corpus
    parts: Parts
    activations: Activations
    about: Mapping[str, Any]  # the model's facts, as in the manifest, which need no weights to be loaded

    @property
    def model(self) -> Model:
        """Loaded when it is first asked for."""
        return self.activations.model

    @property
    def seed(self) -> int:
        return self.parts.seed

    @property
    def sites(self) -> list[Site]:
        """Those that a study's `probe.layers` and `probe.sites` name in this model."""
        return [Site(**site) for site in self.about["sites"]]

    @cached_property
    def form(self) -> InputForm:
        """Of any probe that is fitted here."""
        model = {key: self.about.get(key) for key in _NAMES_THE_MODEL}
        model |= {"identity": None} if self.about.get("imported") else {}  # its weights were never seen
        return InputForm(model, dict(self.corpus.reading), common_turns(self.parts.train.rows))

    def as_two_classes(self) -> Experiment:
        """The flagged classes against the rest, as a monitor sees them."""
        return replace(self, corpus=self.corpus.as_two_classes(), parts=self.parts.as_two_classes())

    def loader(self, site: Site, pooling: str) -> Featuriser:
        """From some rows to their features there."""
        return lambda rows: self.activations.features(rows.examples, site, pooling)

    def features(self, rows: Corpus, probe: Probe) -> Features:
        """The probe's input for some rows, such as `parts.test`, from the model as it was before any training."""
        return self.activations.features(rows.examples, probe.site, probe.pooling)

    def scores(self, rows: Corpus, probe: Probe) -> Any:
        """[unit]: the probe's scores for them."""
        return self.features(rows, probe).score(probe)
