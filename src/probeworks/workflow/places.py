"""Where things are: the workflow's own files, and a study's results."""

from pathlib import Path

lazy from probeworks.config.schema import Cache, Report

PACKAGE = Path(__file__).resolve().parents[1]
# An editable install holds a stale copy of the workflow, so a checkout comes first.
WORKFLOW = PACKAGE.parents[1] if (PACKAGE.parents[1] / "rules" / "probe.smk").exists() else PACKAGE / "_checkout"
SNAKEFILE = str(WORKFLOW / "Snakefile")
DEFAULT_STUDY = WORKFLOW / "config" / "config.yaml"


def results_folder(name: str) -> Path:
    return Path("results") / name


def downloads_folder(root: Path) -> Path:
    return root / "cache" / "downloads"


def cache_folder(root: Path, settings: Cache) -> Path:
    return Path(settings.folder).expanduser() if settings.folder else root / "cache"


def custom_folder(root: Path, settings: Report) -> Path:
    return Path(settings.custom).expanduser() if settings.custom else root / "custom"
