"""A rule's one params dict. Snakemake reruns a job when it changes, and the job can read nothing else."""

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

from probeworks.common.code import code_digest
from probeworks.common.storage import files_under, fingerprint
from probeworks.config.schema import ModelSpec, Study, is_remote
from probeworks.config.slices import take
from probeworks.model.files import local_files
from probeworks.workflow.places import WORKFLOW, custom_folder, results_folder

Files = Callable[[Any], list[Path]]  # of the wildcards


def _spec(study: Study, wildcards: Any) -> ModelSpec:
    return next(model for model in study.models if model.label == wildcards.model)


def job_params(
    study: Study,
    script: str,
    *settings: str,
    modules: Iterable[str] = (),
    files: Files | None = None,
    draws: bool = False,
    **more: Any,
) -> Callable[[Any], dict[str, Any]]:
    """The named `settings`, a digest of the script with all that it imports and of more `modules`, and `more`.

    In a rule for one model, `models` holds that one alone. A function in `more` is given the wildcards. `files` are
    the user's: Snakemake alone would miss one that is removed, or replaced by an older one.
    """

    def params(wildcards: Any) -> dict[str, Any]:
        own = study.model_copy(update={"models": [_spec(study, wildcards)]}) if wildcards.get("model") else study
        return {
            "root": str(results_folder(study.name)),
            "settings": take(own, settings),
            "code": digest_of_code(),
            **({"files": fingerprint(files(wildcards))} if files else {}),
            **{name: value(wildcards) if callable(value) else value for name, value in more.items()},
        }

    @cache
    def digest_of_code() -> str:
        return code_digest(WORKFLOW / "scripts" / f"{script}.py", *modules, draws=draws)

    return params


def as_input(files: Files) -> Callable[[Any], list[str]]:
    """Snakemake would take a brace in a name for a wildcard, so such a file is watched through the params alone."""
    return lambda wildcards: [str(path) for path in files(wildcards) if not {"{", "}"} & set(str(path))]


def _local(sources: Iterable[str]) -> list[Path]:
    return [Path(source).expanduser() for source in sources if not is_remote(source)]


def prompt_files(study: Study) -> Files:
    return lambda _: _local(study.data.path)


def data_files(study: Study) -> Files:
    """Where texts are cut, the models' tokenizers and limits decide which rows are the same, so they count too."""
    sources = [path for data in study.sources.values() for path in data.path]
    sources += [path for model in study.models for path in model.transcripts]
    files = _local(sources)
    if any(data.cuts for data in study.sources.values()):
        files += [file for model in study.models for file in local_files(model) if file.suffix != ".safetensors"]
    return lambda _: files


def traffic_files(study: Study) -> Files:
    return lambda _: _local(study.monitor.traffic)


def model_files(study: Study) -> Files:
    return lambda wildcards: local_files(_spec(study, wildcards))


def fetched_files(study: Study) -> Files:
    """With any activations that were made elsewhere, which can be too many files to name as a rule's input."""
    return lambda wildcards: [*model_files(study)(wildcards), *_local(_spec(study, wildcards).activations)]


def report_files(study: Study) -> Files:
    """The user's sections, templates and references, and ours."""
    custom = custom_folder(results_folder(study.name), study.report)
    return lambda _: [*files_under(custom), *files_under(WORKFLOW / "report")]
