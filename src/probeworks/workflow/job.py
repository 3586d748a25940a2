"""What a rule's script is given: its files, and the settings in its params."""

import platform
import time
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from probeworks.common.code import library_version
from probeworks.common.errors import StudyError
from probeworks.config.monitor import MONITOR
from probeworks.config.schema import Study
from probeworks.config.slices import only
from probeworks.results.result import Result
from probeworks.workflow.machine import hardware
from probeworks.workflow.places import cache_folder
from probeworks.workflow.resident import is_serving, kept
from probeworks.workflow.warm import inherited
lazy from probeworks.cache.activations import Activations, store_key
lazy from probeworks.cache.imported import Imported
lazy from probeworks.data.corpus import Corpus
lazy from probeworks.data.dataset import Dataset
lazy from probeworks.data.parts import Parts
lazy from probeworks.model.core import Model
lazy from probeworks.model.loading import choose_device, load_fetched
lazy from probeworks.monitoring.fitting import NO_MONITOR
lazy from probeworks.monitoring.stressor import Stressor
lazy from probeworks.probing.experiment import Experiment
lazy from probeworks.probing.families.listing import Family, family_name, learner_for
lazy from probeworks.probing.folder import load_probe
lazy from probeworks.probing.learner import Learner
lazy from probeworks.probing.probe import Probe

LIBRARIES = ("probeworks", "torch", "transformers", "peft", "scikit-learn", "numpy", "scipy", "snakemake")


class Job:
    """Made from Snakemake's `snakemake` object. It leaves out `config`, which holds every setting."""

    def __init__(self, snakemake: Any) -> None:
        self.input, self.output, self.wildcards = snakemake.input, snakemake.output, snakemake.wildcards
        self.threads: int = snakemake.threads
        self.params: dict[str, Any] = snakemake.params.job
        self.study = only(Study, self.params["settings"])
        self.root = Path(self.params["root"])
        self.started = time.monotonic()

    @cached_property
    def experiment(self) -> Experiment:
        """From the inputs `corpus` and `model`."""
        study, probing = self.study, self.study.probe
        corpus, about = Corpus.load(self.input.corpus), Result.load(self.input.model).facts
        parts = Parts.of(corpus, study.split.folds, probing.sweep_vectors, study.seed, probing.strict_threshold_on)
        return Experiment(corpus, parts, self.activations(about), about)

    def activations(self, about: Mapping[str, Any]) -> Activations:
        """Of the job's model, whose facts these are."""
        folder = cache_folder(self.root, self.study.cache) / "activations" / store_key(about)
        if about.get("imported"):
            return Imported(folder, self.study.models[0], about["width"])
        return Activations(folder, lambda: self.model(about))

    def model(self, about: Mapping[str, Any]) -> Model:
        """The job's model, which an earlier job may have left loaded."""
        spec = self.study.models[0]
        key, load = (spec.model_dump_json(), store_key(about)), partial(load_fetched, spec, about)
        if is_serving() or choose_device(spec.device).type != "cpu":
            return kept(key, load)
        return inherited(key, load, about["bytes"])

    def learner(self, family: str, families: Sequence[Family] | None = None) -> Learner:
        """The one of `probe.families`, or of these, with this name."""
        return learner_for(next(each for each in families or self.study.probe.families if family_name(each) == family))

    @cached_property
    def probe(self) -> Probe:
        """From the input `probe`. Any code that it needs was named by the study."""
        probe = load_probe(Path(self.input.probe[0]).parent, trust_code=True)
        return probe.replace(learner=self.learner(probe.family))

    @cached_property
    def monitors(self) -> dict[str, Probe]:
        """From the input `monitors`: all that `fit_monitors` gave, by name."""
        folders = sorted(path.parent for path in Path(self.input.monitors).glob("*/probe.json"))
        return {folder.name: load_probe(folder, trust_code=True) for folder in folders}

    @cached_property
    def adversary(self) -> Probe:
        """What `arms.against` names."""
        if self.study.arms.against != MONITOR:
            return self.probe
        if MONITOR not in self.monitors:
            raise StudyError(f"arms.against is monitor, and this study has none. {NO_MONITOR}")
        monitor = self.monitors[MONITOR]
        return monitor.replace(learner=self.learner(monitor.family, self.study.monitor.families))

    @cached_property
    def stressor(self) -> Stressor:
        """From the experiment and the input `traffic`."""
        return Stressor(self.experiment, self.study.monitor, Dataset.load(self.input.traffic).rows)

    def save(self, result: Result) -> None:
        """Write the output `result`, with what computed it."""
        result.provenance = {
            "code": self.params["code"],
            "versions": {"python": platform.python_version(), **{name: library_version(name) for name in LIBRARIES}},
            "hardware": hardware(),
            "threads": self.threads,
            "seconds": round(time.monotonic() - self.started, 1),
        }
        result.save(self.output.result)
