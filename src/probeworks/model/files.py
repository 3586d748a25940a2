"""Finding a model's files. Nothing here needs torch."""

from pathlib import Path
from typing import Any

lazy from huggingface_hub import snapshot_download

from probeworks.common.errors import StudyError
from probeworks.common.storage import digest, files_under, remembered_digest, write_atomic
from probeworks.config.schema import ModelSpec, portable

_ENDINGS = (".json", ".safetensors", ".txt", ".model", ".jinja", ".tiktoken", ".py")


def model_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix in _ENDINGS and path.is_file())


def local_files(spec: ModelSpec) -> list[Path]:
    """Those of the model and its adapter, where they are folders and not names on the hub."""
    folders = [Path(name).expanduser() for name in (spec.name, spec.adapter) if name]
    return [file for folder in folders if folder.is_dir() for file in model_files(folder)]


def activation_files(spec: ModelSpec) -> list[Path]:
    """Those of `spec.activations`: each is a file, or a folder that holds some."""
    files = []
    for path in (Path(name).expanduser() for name in spec.activations):
        if not (own := [file for file in files_under(path) if file.suffix == ".safetensors"]):
            raise StudyError(f"There is no .safetensors file at {path}, which the model's activations name.")
        files += own
    return files


def locate(name: str, revision: str | None = None, *, fetched: bool = False, weights: bool = True) -> Path:
    """The model's folder, downloaded if need be. With `fetched`, the network is a last resort."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        try:
            folder = Path(
                snapshot_download(
                    name,
                    revision=revision,
                    allow_patterns=[f"*{ending}" for ending in _ENDINGS],
                    ignore_patterns=["*/*", "consolidated*", *([] if weights else ["*.safetensors"])],
                    local_files_only=fetched,
                )
            )
        except Exception as error:  # the hub client raises its own, its HTTP library's and built-in kinds
            if fetched:
                return locate(name, revision, weights=weights)
            raise StudyError(
                f"The model {name!r} is not a folder, and the hub did not give it ({str(error).splitlines()[0]}). "
                "Check the name and revision; for a gated model, run `hf auth login`."
            ) from error
    if weights and not any(folder.glob("*.safetensors")):
        raise StudyError(
            f"{name} has no .safetensors weights, and pickled ones can run code, so they are not loaded. "
            "If you trust them, load the model once with transformers and call save_pretrained."
        )
    return folder


def fetch(spec: ModelSpec, memory: Path) -> dict[str, Any]:
    """Download a model and its adapter, and say which they are: name, commit, digest and size.

    The folder `memory` keeps the commit that a name had the first time, and the digests of large files.
    """
    facts: dict[str, Any] = {}
    for prefix, name, revision in (("", spec.name, spec.revision), ("adapter_", spec.adapter, None)):
        if not name:
            continue
        pin = memory / f"commit-{digest(name, revision)}"
        is_local = Path(name).expanduser().is_dir()
        commit = pin.read_text() if pin.exists() else None
        folder = locate(name, commit or revision, fetched=bool(commit), weights=not spec.activations)
        if not is_local:
            write_atomic(pin, folder.name)  # the hub names a snapshot by its commit
        files = [file for file in model_files(folder) if not (spec.activations and file.suffix == ".safetensors")]
        facts |= {
            f"{prefix}name": portable(name),
            f"{prefix}revision": None if is_local else folder.name,
            f"{prefix}digest": digest({file.name: remembered_digest(file, memory) for file in files}),
            f"{prefix}bytes": sum(file.stat().st_size for file in files),
        }
    if spec.activations:  # they stand in for the weights
        facts["digest"] = digest(facts["digest"], [remembered_digest(file, memory) for file in activation_files(spec)])
    return facts
