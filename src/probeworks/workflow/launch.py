"""Calling Snakemake, as a subprocess, for the command line and for notebooks."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from probeworks.common.errors import AlreadyReported
from probeworks.common.storage import read_json
from probeworks.config.loading import load_study
from probeworks.workflow.places import WORKFLOW, Results
from probeworks.workflow.schedule import RESULTS_ONLY

StudySource = str | Path | Mapping[str, Any]


def _snakemake(settings: Mapping[str, Any], results: Results, arguments: Sequence[str]) -> None:
    results.work.mkdir(parents=True, exist_ok=True)
    # Beside the results, where a cluster's nodes can read it too.
    with tempfile.NamedTemporaryFile("w", suffix=".json", dir=results.work, encoding="utf-8") as file:
        json.dump(settings, file, ensure_ascii=False)
        file.flush()
        own = ["--snakefile", str(WORKFLOW / "Snakefile"), "--configfile", str(Path(file.name).resolve())]
        if subprocess.run([sys.executable, "-m", "snakemake", *arguments, *own]).returncode:
            failures = [path.read_text(encoding="utf-8") for path in (results.work / "failures").rglob("*.txt")]
            raise AlreadyReported("\n".join(dict.fromkeys(failures)) or "The run failed; its messages say why.")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run(
    study: StudySource | None = None,
    *,
    set: Iterable[str] = (),
    cores: int | None = None,
    profile: str | None = None,
) -> Path:
    """Run a study (a file, a mapping of settings, or the default one) and return its results folder.

    `set` holds changes such as "probe.layers=[4, 8]". `profile` is `slurm`, `local`, or a Snakemake profile.
    """
    loaded = load_study(WORKFLOW / "config" / "config.yaml" if study is None else study, set)
    arguments = [] if profile and not cores else ["--cores", str(cores or usable_cores())]
    if profile:
        shipped = WORKFLOW / "config" / "profiles" / profile
        arguments += ["--profile", str(shipped if shipped.is_dir() else profile)]
    _snakemake(loaded.model_dump(), Results.named(loaded.name), arguments)
    return Results.named(loaded.name).root


def build_report(results: str | Path) -> Path:
    """Rebuild the figures and documents of a results folder from its tables, and return the report's folder."""
    root = Path(results).resolve()
    settings = read_json(root / "manifest.json")["study"]["report"]
    if settings["custom"]:
        settings["custom"] = str(Path(settings["custom"]).resolve())
    _snakemake(
        {RESULTS_ONLY: settings},
        Results(root),
        ["report", "--cores", str(usable_cores()), "--directory", str(root)],
    )
    return root / "report"
