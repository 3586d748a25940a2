"""Finding a model's files. Nothing here needs torch."""

from pathlib import Path

from probeworks.common.errors import StudyError

_ENDINGS = (".json", ".safetensors", ".txt", ".model", ".jinja", ".tiktoken", ".py")


def model_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix in _ENDINGS and path.is_file())


def locate(name: str, revision: str | None = None, *, fetched: bool = False, weights: bool = True) -> Path:
    """The model's folder, downloaded if need be. With `fetched`, the network is a last resort."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        from huggingface_hub import snapshot_download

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
