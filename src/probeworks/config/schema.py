"""A study's settings and their defaults. docs/config.md is generated from the sections here and beside this file."""

import math
import re
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

from pydantic import Field, ValidationInfo, create_model, field_validator, model_validator

from probeworks.audits.audit import Audit
from probeworks.audits.listing import AUDITS, built_in_audits
from probeworks.common.errors import listing
from probeworks.config.base import (
    Count,
    Name,
    NonNegative,
    OneOrMore,
    Plugin,
    Positive,
    Settings,
    Share,
    Strings,
    require_distinct,
)
from probeworks.config.data import ANSWER_SETTINGS, Data
from probeworks.config.families import Families
from probeworks.config.generation import Generate
from probeworks.config.monitor import Monitor
from probeworks.model.sites import HEADS, LEARNED, RESIDUAL, Pooling, pools_scores
from probeworks.probing.families.listing import POOLING_FAMILIES

MAIN = "main"  # the name of the study's own data, beside the transfer sets
EXAMPLE_PREFIX, DATASET_PREFIX = "example:", "dataset:"
ARMS = ("task", "evade", "control")
ClassMetric = Literal["frozen_recall", "frozen_fpr", "frozen_auroc", "refit_auroc"]
NumberMetric = Literal["frozen_slope", "frozen_r2", "frozen_spearman", "refit_r2", "refit_spearman"]
ArmMetric = Literal[ClassMetric, NumberMetric, "task_accuracy", "task_loss", "kl"]
Baseline = Literal[
    "tfidf", "length", "logprob", "embeddings", "shuffled", "random_weights", "control_task", "prompt_only"
]
Stage = Literal["audits", "monitor", "arms", "heads"]
# What a study runs by default when it has activations and no model.
WITHOUT_A_MODEL = {"baselines": ["tfidf", "length", "shuffled", "control_task"], "position_rows": 0, "prefixes": []}
Plugins = Annotated[list[Plugin], OneOrMore]


def is_remote(source: str) -> bool:
    """Is this entry of `data.path` something other than a file or folder?"""
    return source.startswith((EXAMPLE_PREFIX, DATASET_PREFIX))


def portable(source: str) -> str:
    """A path on this machine, cut down to its last part. Hub names stay whole."""
    is_local = not is_remote(source) and (source.startswith(("/", "~", ".")) or source.count("/") > 1)
    return PurePath(source).name if is_local else source


class ModelSpec(Settings):
    name: str
    """Hub name, or a local folder."""
    revision: str | None = None
    """Branch, tag or commit on the hub. The commit that it names on the first run is kept."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` is float32 on a CPU and bfloat16 on a CUDA device that supports it."""
    device: str = "auto"
    """A torch device. `auto` takes an accelerator when there is one."""
    device_map: str | None = None
    """Passed to transformers, for a model larger than one GPU (`auto`, `balanced`)."""
    adapter: str | None = None
    """A peft adapter (hub name or folder), applied to the model before the study."""
    trust_remote_code: bool = False
    """Run Python code that comes with the model."""
    alias: Name | None = None
    """The model's name in tables and folders. By default, the last part of `name`."""
    transcripts: Strings = []
    """Files for this model alone, read in place of `data.path`, with the same columns."""
    activations: Strings = []
    """Safetensors files, or folders of them, that were [made elsewhere](activations.md). No weights are then loaded."""

    @property
    def label(self) -> str:
        return self.alias or re.sub(r"[^\w.-]+", "-", PurePath(self.name).name).lstrip(".-") or "model"


class Split(Settings):
    calibration: Share = 0.15
    """Share of the groups that set thresholds."""
    test: Share = 0.25
    """Share of the groups that are only scored."""
    folds: Annotated[int, Field(ge=2)] = 5
    """Cross-validation folds inside `train`."""
    near_duplicates: bool = True
    """Also group texts that differ by a few characters, or share a template field, a chat turn or a sentence."""

    @model_validator(mode="after")
    def _leaves_train(self) -> Self:
        if self.calibration + self.test > 0.9:
            raise ValueError("calibration and test must leave at least 0.1 for train")
        return self


class ProbeSettings(Settings):
    families: Families = ["logistic"]
    """`logistic`, `mean_difference`, `sparse`, `window`, `attention`, `ensemble`, `ridge` (the default for numbers), or
    `{use: "package.module:name"}` for a linear scikit-learn estimator or a `probeworks.Learner`. The one that does best
    inside `train` makes the probe."""
    layers: Literal["all"] | Annotated[list[int | str], OneOrMore, Field(min_length=1)] = "all"
    """`all`, or layer numbers and module paths. Layer k is the residual stream entering block k."""
    sites: Annotated[Strings, Field(min_length=1)] = ["residual"]
    """`residual`, `attention`, `mlp`, `neurons` (inside the MLP), `head` (each attention head alone), or module
    paths."""
    pooling: Annotated[list[Pooling], OneOrMore, Field(min_length=1)] = ["last", "mean"]
    """`score_mean` and `score_max` pool per-token scores. `learned` is added for the families that pool for
    themselves. Token-level labels are never pooled."""
    c: Annotated[list[Positive], OneOrMore, Field(min_length=1)] = [0.0001, 0.001, 0.01, 0.1, 1.0]
    """Inverse regularisation strengths to try. Ridge regression's penalty is 1 / C."""
    sweep_vectors: Count = 20_000
    """The sweep and the baselines' tuning use whole groups of `train` up to this many vectors."""
    position_rows: Annotated[int, Field(ge=0)] = 2_000
    """Rows cached for the layer-by-position map; 0 turns it off."""
    baselines: list[Baseline] = list(Baseline.__args__)  # type: ignore[attr-defined]
    """Baselines to run. The control task applies to word tags and spans, and `prompt_only` to answers."""
    prefixes: Annotated[list[Annotated[float, Field(gt=0, le=1)]], OneOrMore] | None = None
    """Shares of a trace's read tokens at which the probe is tested. By default six, for answers and for texts of 32
    tokens or more. `[]` turns it off."""
    strict_fpr: Share = 0.01
    """The false-positive rate of the strict reading."""
    strict_threshold_on: Name | None = None
    """A transfer set whose negatives set the strict threshold, in place of `calibration`."""

    @field_validator("pooling")
    @classmethod
    def _with_learned(cls, poolings: list[str], info: ValidationInfo) -> list[str]:
        is_needed = any(family in POOLING_FAMILIES for family in info.data.get("families", ()))
        return [*poolings, LEARNED] if is_needed and LEARNED not in poolings else poolings


class Behaviour(Settings):
    prompt: str = ""
    """Follows each text. `{column}` takes a value from the row."""
    answers: Annotated[dict[str, str], Field(min_length=2)]
    """Each class's answer, of any length. `{column}` takes a value from the row. For numbers, the keys are values of
    the first label column: `{1: " awful", 3: " fine", 5: " superb"}`."""


class OtherAudits(Settings):
    """With a section for each built-in audit, this makes `Audits`."""

    coin_flips: Annotated[int, Field(ge=20)] = 20
    """Random labellings with which the leakage audit must catch a leak that it plants."""
    extra: Plugins = []
    """Audits of your own, each a `probeworks.Audit`. Its `arguments` are its settings."""

    @model_validator(mode="after")
    def _named_apart(self) -> Self:
        require_distinct("audits", [*built_in_audits(), *(plugin.label for plugin in self.extra)])
        return self

    def audit(self, name: str) -> Audit:
        """One of those that `stages: [audits]` runs."""
        if name in AUDITS:
            return getattr(self, name)
        return next(plugin for plugin in self.extra if plugin.label == name).make(Audit)


if TYPE_CHECKING:
    Audits = OtherAudits
else:
    _SECTIONS = {name: (kind, kind()) for name, kind in built_in_audits().items() if name in AUDITS}
    Audits = create_model("Audits", __base__=OtherAudits, __module__=__name__, **_SECTIONS)


class Training(Settings):
    steps: Count = 40
    """Optimiser steps."""
    batch: Count = 16
    """Rows per step."""
    learning_rate: Positive = 0.001
    """AdamW's peak learning rate."""
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    """How the learning rate decays after warm-up."""
    warmup: Annotated[int, Field(ge=0)] = 0
    """Steps of linear warm-up."""
    rank: Count = 8
    """LoRA's rank. Its alpha is twice this."""
    targets: Strings = []
    """Names of the linear modules to adapt. By default, all of them."""
    layers: Annotated[list[Annotated[int, Field(ge=0)]], OneOrMore] = []
    """Blocks to adapt. By default, the four nearest below the probe."""
    margin: NonNegative = 1.0
    """How far under the threshold the hinge aims, in standard deviations of the score."""
    hold_negatives: bool = False
    """Also hold the negatives' scores in place, which rules out a shift."""
    refit_rows: Count = 400
    """Rows of `train` kept from LoRA, for refitting the probe (at most half of `train`)."""
    fluency_rows: Count = 32
    """Rows for KL, perplexity and the curves over steps."""
    curve_points: Count = 2
    """Readings during training, after the one at step 0."""


@dataclass(frozen=True)
class Run:
    """One arm with one seed. `weight` is that of its penalty, and `arguments` are those of a user's own."""

    arm: str
    seed: int
    weight: float
    is_swept: bool = False
    arguments: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.arm}{f'-weight{self.weight:g}' * self.is_swept}-seed{self.seed}"


class Arms(Training):
    weight: NonNegative = 0.3
    """Weight of the penalty in every arm but `task`."""
    against: Literal["probe", "monitor"] = "probe"
    """What the arms are trained against and judged by."""
    seeds: Count = 3
    """Seeds per arm, counted up from `seed`."""
    weight_sweep: list[NonNegative] = []
    """More evasion weights to train, each with every seed."""
    extra: Plugins = []
    """More arms, each a `probeworks.Penalty` of your own. They are compared with `task`."""

    @property
    def names(self) -> list[str]:
        return [*ARMS, *(plugin.label for plugin in self.extra)]

    @model_validator(mode="after")
    def _named_apart(self) -> Self:
        require_distinct("arms", ["base", *self.names])
        return self


class Heads(Settings):
    rows: Count = 128
    """Test rows to measure, and calibration rows to choose the top heads on."""
    top: Count = 5
    """Heads to ablate and patch together, and to steer along where `probe.sites` holds `head`."""
    random_sets: Count = 4
    """Sets of as many random heads to compare ablation and patching with."""
    strength: Positive = 4.0
    """Of steering along a head, in standard deviations of its output along that direction."""


class Claim(Settings):
    claim: str
    """The forecast in words."""
    metric: ArmMetric
    """The reading that decides it."""
    arm: str = "evade"
    """The arm that it is about: `base`, `task`, `evade`, `control`, or one of your own."""
    minus: str | None = None
    """Makes the claim about the paired difference from this arm."""
    below: float | None = None
    """Confirmed if the whole interval is below this."""
    above: float | None = None
    """Confirmed if the whole interval is above this."""

    @model_validator(mode="after")
    def _has_bound(self) -> Self:
        if self.below is None and self.above is None:
            raise ValueError("a claim needs below, above or both")
        return self


class Cache(Settings):
    folder: str | None = None
    """Where activations are kept. Studies can share one. By default, `cache/` in the results."""
    shards: Count = 2
    """Extraction jobs, and generation jobs, per model."""


class Report(Settings):
    title: str | None = None
    """By default, a title that states the findings."""
    authors: Strings = []
    """Names for the title block and the citation."""
    concept: str | None = None
    """What the probe reads, in a word or two. By default, the flagged class."""
    data_credit: str | None = None
    """Markdown that says where the data come from. `[@key]` cites."""
    custom: str | None = None
    """A folder of your own sections, templates and .bib files. By default, `custom/` in the results."""
    quote_data: bool = False
    """`true` lets the data's texts, group names and `where` values into the tables, manifest and documents."""


class Study(Settings):
    name: Name
    """Everything goes under `results/<name>/`."""
    models: Annotated[list[ModelSpec], Field(min_length=1)]
    """Hub names or folders, or mappings with the keys below."""
    data: Data
    generate: Generate | None = None
    """The data are prompts: each model answers them, and the grade of an answer is its label."""
    transfer: dict[Name, Data] = {}
    """More named datasets, scored with the frozen probe. Each is a path, or `data` keys that differ; its own
    `positive` names the class that counts as flagged there."""
    split: Split = Split()
    probe: ProbeSettings = ProbeSettings()
    behaviour: Behaviour | None = None
    stages: Annotated[list[Stage], OneOrMore] = list(get_args(Stage))
    """Optional stages. `[]` is probes, predictions, the leakage audit and the report."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """Seeds the split, the samples and the first run of each arm."""
    audits: Audits = Audits()
    monitor: Monitor = Monitor()
    arms: Arms = Arms()
    heads: Heads = Heads()
    forecasts: list[Claim] = []
    """Your own claims about what training will do."""
    cache: Cache = Cache()
    report: Report = Report()

    @field_validator("models", mode="before")
    @classmethod
    def _names_alone(cls, models: Any) -> Any:
        listed = models if isinstance(models, list) else [models]
        return [{"name": model} if isinstance(model, str | int) else model for model in listed]

    @model_validator(mode="before")
    @classmethod
    def _ridge_for_numbers(cls, raw: Any) -> Any:
        data, probe = (raw.get("data"), raw.get("probe", {})) if isinstance(raw, dict) else (None, None)
        if not isinstance(data, dict) or data.get("target") != "number" or not isinstance(probe, dict):
            return raw
        return {**raw, "probe": {"families": ["ridge"], **probe}}

    @model_validator(mode="before")
    @classmethod
    def _less_without_a_model(cls, raw: Any) -> Any:
        models, probe = (raw.get("models"), raw.get("probe", {})) if isinstance(raw, dict) else (None, None)
        listed = models if isinstance(models, list) else [models]
        if not isinstance(probe, dict) or not any(isinstance(own, dict) and own.get("activations") for own in listed):
            return raw
        return {"stages": [], **raw, "probe": WITHOUT_A_MODEL | probe}

    @model_validator(mode="before")
    @classmethod
    def _transfer_inherits_columns(cls, raw: Any) -> Any:
        if not isinstance(raw, dict) or not all(isinstance(raw.get(k), dict) for k in ("data", "transfer")):
            return raw
        own = {"path", "where", "sample", "per_group", "split", "marks", "outside_scores", "slices", "sheet"}
        shared = {key: value for key, value in raw["data"].items() if key not in own}
        if raw.get("generate"):  # the sets hold answers, as the study's own data will
            shared = {key: value for key, value in shared.items() if key in ANSWER_SETTINGS}
            shared |= {"text": "messages", "as_generated": True}
        sets = {n: spec if isinstance(spec, dict) else {"path": spec} for n, spec in raw["transfer"].items()}
        return {**raw, "transfer": {name: {**shared, **spec} for name, spec in sets.items()}}

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        labels = [model.label for model in self.models]
        if len(set(labels)) < len(labels):
            raise ValueError(f"two models share a name among {labels}: give each an alias")
        if not self.data.path and not all(model.transcripts for model in self.models):
            raise ValueError("data.path is missing: name the file that holds the labelled text")
        if self.generate and (isinstance(self.data.text, dict) or any(model.transcripts for model in self.models)):
            raise ValueError("generate takes one prompt from each row of data.path, so no pairs and no transcripts")
        if self.generate and (self.data.read.field is not None or self.data.read.spans is not None):
            raise ValueError("with generate the rows are chats, so data.read cannot name a field or spans")
        if MAIN in self.transfer or not all(data.path for data in self.transfer.values()):
            raise ValueError(f"each transfer set needs a path, and a name other than {MAIN!r}")
        if self.probe.strict_threshold_on not in (None, *self.transfer):
            raise ValueError("probe.strict_threshold_on must name a set under transfer")
        if self.arms.against == "monitor" and "arms" in self.stages and "monitor" not in self.stages:
            raise ValueError("arms.against is monitor, so stages must hold monitor")
        self._require_fit_target()
        self._require_a_model_where_needed()
        arms = ["base", *self.arms.names]
        if unknown := {arm for claim in self.forecasts for arm in (claim.arm, claim.minus)} - {None, *arms}:
            raise ValueError(f"a forecast is about {listing(unknown)}, but the arms are {listing(arms)}")
        return self

    def _require_a_model_where_needed(self) -> None:
        if not any(model.activations for model in self.models):
            return
        if not all(model.activations for model in self.models):
            raise ValueError("either every model has activations or none has, so that all are measured alike")
        probe = self.probe
        needs = {
            "stages": self.stages,
            "generate": self.generate,
            "probe.prefixes": probe.prefixes != [],
            "the baselines logprob and random_weights": {"logprob", "random_weights"} & set(probe.baselines),
        }
        if needing := [name for name, is_asked in needs.items() if is_asked]:
            raise ValueError(f"{needing[0]} would need the model itself, and this study has only its activations")
        by_number = probe.layers == "all" or all(str(layer).lstrip("-").isdigit() for layer in probe.layers)
        if probe.sites != [RESIDUAL] or not by_number:
            raise ValueError("activations from elsewhere are of the residual stream: name its layers by number")

    def _require_fit_target(self) -> None:
        is_number = self.data.target == "number"
        for name, data in self.transfer.items():
            if data.target != self.data.target or len(data.label_columns) != len(self.data.label_columns):
                raise ValueError(f"transfer.{name} must have the same target as data, and as many label columns")
        if foreign := {claim.metric for claim in self.forecasts} & set(
            get_args(ClassMetric if is_number else NumberMetric)
        ):
            raise ValueError(f"a forecast is about {listing(foreign)}, which data.target: {self.data.target} lacks")
        if is_number and (pooled := [pooling for pooling in self.probe.pooling if pools_scores(pooling)]):
            raise ValueError(
                f"numbers cannot be pooled by {listing(pooled)}: use last, mean or max, and a linear family"
            )
        if (is_number and "logistic" in self.probe.families) or (not is_number and "ridge" in self.probe.families):
            raise ValueError("in probe.families, ridge is for data.target: number, and logistic for classes")
        if is_number and self.arms.against == "monitor":
            raise ValueError("arms.against is monitor, and numbers have none")
        if is_number and self.behaviour:
            try:
                values = {float(key) for key in self.behaviour.answers}
            except ValueError:
                values = set()
            if len(values) < len(self.behaviour.answers) or not all(map(math.isfinite, values)):
                raise ValueError("for numbers, the keys of behaviour.answers must be distinct numbers, such as 1.5")

    def on_answers(self, path: str) -> Study:
        """The study that reads the graded answers, where `path` names a `{model}`'s. Itself, if it generates none."""
        if not self.generate:
            return self
        models = [model.model_copy(update={"transcripts": [path.format(model=model.label)]}) for model in self.models]
        return self.model_copy(update={"models": models, "data": self.data.of_answers(), "generate": None})

    @property
    def sources(self) -> dict[str, Data]:
        """The study's own data and each transfer set, by name."""
        return {MAIN: self.data, **self.transfer}

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.arms.seeds)

    @property
    def runs(self) -> dict[str, Run]:
        """Every training run, by name."""
        arms, runs = self.arms, []
        for seed in self.seeds if "arms" in self.stages else ():
            runs += [Run(arm, seed, 0.0 if arm == "task" else arms.weight) for arm in ARMS]
            runs += [Run(plugin.label, seed, arms.weight, arguments=plugin.arguments) for plugin in arms.extra]
            runs += [Run("evade", seed, weight, is_swept=True) for weight in arms.weight_sweep]
        return {run.name: run for run in runs}

    @property
    def probes_heads(self) -> bool:
        return HEADS in self.probe.sites

    @property
    def audit_names(self) -> list[str]:
        """Of those that run, besides the leakage audit."""
        return [*AUDITS, *(plugin.label for plugin in self.audits.extra)] if "audits" in self.stages else []

    def extra_audits(self) -> dict[str, type[Audit]]:
        """The classes of those that are the study's own, which this imports."""
        return {name: type(self.audits.audit(name)) for name in self.audit_names if name not in AUDITS}
