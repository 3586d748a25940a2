"""The jobs of a study, each with exactly the settings, files and other jobs that decide its result."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from probeworks.config.schema import (
    ARMS,
    DATASET_PREFIX,
    EXAMPLE_PREFIX,
    Data,
    ModelSpec,
    Report,
    Study,
    Training,
)
from probeworks.model.files import model_files
from probeworks.workflow.places import WORKFLOW, Results

STUDY = "study"  # the name of a stage's job where it has only one
DATA, TABLES, FIGURES, DOCUMENTS = (f"{stage}/{STUDY}" for stage in ("data", "tables", "figures", "documents"))
BEHAVIOUR_FILE = "behaviour.json"
_TOKENISING = {"too_long", "max_tokens", "chat_arguments"}
READING_SETTINGS = {
    "text",
    "template",
    "read",
    "holds",
    "encoding",
    *_TOKENISING,
}  # saved with a probe, to score new text


@dataclass(frozen=True)
class Job:
    stage: str
    name: str
    settings: Any = None
    needs: tuple[str, ...] = ()  # jobs whose results it reads
    after: tuple[str, ...] = ()  # jobs that only have to come first
    files: tuple[Path, ...] = ()
    model: ModelSpec | None = None
    variant: dict[str, Any] = field(default_factory=dict)
    reads_behaviour: bool = False

    @property
    def id(self) -> str:
        return f"{self.stage}/{self.name}"


def _is_remote(source: str) -> bool:
    return source.startswith((EXAMPLE_PREFIX, DATASET_PREFIX))


def portable(source: str) -> str:
    """A path on this machine, cut down to its last part. Hub names stay whole."""
    is_local = not _is_remote(source) and (source.startswith(("/", "~", ".")) or source.count("/") > 1)
    return PurePath(source).name if is_local else source


def _local_files(model: ModelSpec) -> tuple[Path, ...]:
    folders = [Path(name).expanduser() for name in (model.name, model.adapter) if name]
    return tuple(file for folder in folders if folder.is_dir() for file in model_files(folder))


def _data_job(study: Study) -> Job:
    sets = {"": study.data, **study.transfer}
    transcripts = {model.label: model.transcripts for model in study.models if model.transcripts}
    sources = [path for paths in (*(data.path for data in sets.values()), *transcripts.values()) for path in paths]

    def reading(data: Data) -> dict[str, Any]:
        return {**data.model_dump(), "path": list(map(portable, data.path))}

    # Where texts are cut, the models' tokenizers and limits decide which rows are the same.
    cutting = study.models if any(data.cuts for data in sets.values()) else []
    tokenizers = [file for model in cutting for file in _local_files(model) if file.suffix != ".safetensors"]

    settings = [
        [(name, reading(data)) for name, data in sets.items()],
        {label: list(map(portable, paths)) for label, paths in transcripts.items()},
        all(model.transcripts for model in study.models),
        study.split.model_dump(exclude={"folds"}),
        study.behaviour and study.behaviour.model_dump(),
        study.seed,
        [(portable(model.name), model.revision) for model in cutting],
    ]
    files = [Path(source).expanduser() for source in sources if not _is_remote(source)]
    return Job("data", STUDY, settings, files=(*files, *tokenizers))


def arm_runs(study: Study) -> dict[str, dict[str, Any]]:
    """Each training run's name, with its arm, seed and hinge weight."""
    weights = [(arm, arm, 0.0 if arm == "task" else study.arms.weight) for arm in ARMS]
    weights += [(f"evade-weight{weight:g}", "evade", weight) for weight in study.arms.weight_sweep]
    return {
        f"{name}-seed{seed}": {"arm": arm, "seed": seed, "weight": weight, "swept": name != arm}
        for seed in study.seeds
        for name, arm, weight in weights
    }


def _model_jobs(study: Study, model: ModelSpec) -> Iterator[Job]:
    def job(stage: str, settings: Any, *needs: Job, name: str = "", **more: Any) -> Job:
        full = f"{model.label}/{name}" if name else model.label
        return Job(stage, full, settings, tuple(need.id for need in needs), model=model, **more)

    data, probing, stages = Job("data", STUDY), study.probe, study.stages
    local = _local_files(model)
    names = [
        portable(model.name),
        model.revision,
        portable(model.adapter or ""),
        [file.name for file in local],
    ]
    # No model is touched until the data have passed their checks.
    yield (fetch := job("fetch", names, after=(DATA,), files=local))
    loading = model.model_dump(include={"dtype", "device", "device_map", "trust_remote_code"})
    tokenising = [source.model_dump(include={*_TOKENISING, "unlabelled"}) for source in study.sources.values()]
    settings: list[Any] = [loading, tokenising, probing.layers, probing.sites]
    yield (tokens := job("tokenise", settings, data, fetch, reads_behaviour=True))
    cached = [probing.pooling, probing.position_rows, study.cache.shards, "embeddings" in probing.baselines]
    shards = [job("cache", cached, data, tokens, name=str(k), variant={"shard": k}) for k in range(study.cache.shards)]
    yield from shards
    tuning = [probing.c, probing.sweep_vectors, study.split.folds, study.seed]
    settings = [tuning, probing.pooling, probing.position_rows]
    yield (readability := job("readability", settings, data, tokens, after=tuple(shard.id for shard in shards)))
    reading = study.data.model_dump(include=READING_SETTINGS)
    strict = [probing.strict_fpr, probing.strict_threshold_on]
    yield (probe := job("probe", [study.seed, reading, strict], data, tokens, readability))
    basis = (data, tokens, probe)
    by_model = {"logprob", "random_weights"}
    yield (scored := job("predict", [tuning, strict, sorted(set(probing.baselines) - by_model)], *basis))
    later: dict[str, Any] = {
        "after": (scored.id,),
        "reads_behaviour": True,
    }  # the probe's result is printed first
    yield job("controls", [tuning, strict, sorted(set(probing.baselines) & by_model)], *basis, after=(scored.id,))
    # Never optional: without it, `readable` could pass on a leak.
    yield job("leakage", [tuning, study.audits.coin_flips], *basis, after=(scored.id,))
    if "audits" in stages:
        audits = study.audits
        yield job("obfuscation", [audits.obfuscation.model_dump(), study.seed], *basis, **later)
        yield job("causal", [audits.causal.model_dump(), tuning], *basis, **later)
        yield job("stream", [audits.stream.model_dump(), study.seed], *basis, after=(scored.id,))
    runs: list[Job] = []
    if "arms" in stages:
        training = study.arms.model_dump(include=set(Training.model_fields) - {"weight"})
        yield (forecast := job("forecast", [training, study.arms.weight, study.seed], *basis, **later))
        # A forecast must exist before training starts, but a new one does not cause retraining.
        later = {**later, "after": (forecast.id,)}
        variants = {
            **arm_runs(study),
            "base": {"arm": "base", "seed": study.seed, "weight": 0.0, "swept": False},
        }
        runs = [job("arm", [training, tuning, v], *basis, name=n, variant=v, **later) for n, v in variants.items()]
        yield from runs
    heads = []
    if "heads" in stages:
        trained = [run for run in runs if not run.variant["swept"]]
        heads = [job("heads", [study.heads.model_dump(), study.seed], *basis, *trained, after=(scored.id,))]
        yield from heads
    if runs:
        claims = [claim.model_dump() for claim in study.forecasts]
        yield job("outcome", [claims, study.seed], *basis, forecast, *runs, *heads)


def report_jobs(results: Results, settings: Report, after: tuple[str, ...] = ()) -> Iterator[Job]:
    """They read only the tables and the manifest."""
    tables, custom = results.root / "tables", custom_folder(results, settings)
    yield Job("figures", STUDY, after=after, files=(tables, WORKFLOW / "report" / "figures.mplstyle"))
    files = (tables, results.root / "manifest.json", WORKFLOW / "report", custom)
    yield Job("documents", STUDY, settings.model_dump(), needs=(FIGURES,), after=after, files=files)


def custom_folder(results: Results, settings: Report) -> Path:
    return Path(settings.custom).expanduser() if settings.custom else results.root / "custom"


def study_jobs(study: Study, results: Results) -> Iterator[Job]:
    computing = [_data_job(study), *(job for model in study.models for job in _model_jobs(study, model))]
    yield from computing
    reported = tuple(job.id for job in computing if job.stage != "cache")
    yield Job("tables", STUDY, study.model_dump(exclude={"cache"}), reported, reads_behaviour=True)
    yield from report_jobs(results, study.report, after=(TABLES,))
