"""Calling Snakemake, as a subprocess, for the command line and for notebooks."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from probeworks.common.errors import AlreadyReported, StudyError
from probeworks.config.loading import load_study, parse
from probeworks.config.schema import Report
from probeworks.results.folder import locked, summary
from probeworks.results.manifest import read_manifest
from probeworks.workflow.machine import usable_cores
from probeworks.workflow.params import data_files
from probeworks.workflow.places import DEFAULT_STUDY, SNAKEFILE, WORKFLOW, results_folder
from probeworks.workflow.runner import failure_in
lazy from probeworks.report.build import rebuild

StudySource = str | Path | Mapping[str, Any]
QUIET = ("--quiet", "rules", "progress", "host", "reason")  # the jobs speak for themselves


def _logs(root: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in (root / "logs").rglob("*.log")}


def run(
    study: StudySource | None = None,
    *,
    set: Iterable[str] = (),
    cores: int | None = None,
    profile: str | None = None,
    keep_going: bool = False,
) -> Path:
    """Run a study (a file, a mapping of settings, or the default one) and return its results folder.

    `set` holds changes such as "probe.layers=[4, 8]". `profile` is `slurm`, `local`, or a Snakemake profile.
    With `keep_going`, a run in which a stage fails still reports on the rest, and then raises.
    """
    loaded = load_study(DEFAULT_STUDY if study is None else study, set)
    if absent := [path for path in data_files(loaded)(None) if not path.exists()]:
        raise StudyError(f"There is no file {absent[0]}. Paths are relative to the working directory.")
    root = results_folder(loaded.name)
    arguments = ["--snakefile", SNAKEFILE, *QUIET, *["--keep-going"] * keep_going]
    if cores or not profile:
        arguments += ["--cores", str(cores or usable_cores())]
    if profile:
        shipped = WORKFLOW / "config" / "profiles" / profile
        arguments += ["--profile", str(shipped if shipped.is_dir() else profile)]
    (root / "work").mkdir(parents=True, exist_ok=True)
    before = _logs(root)
    # A copy, so that editing the study file cannot change a run that is under way. A cluster's nodes can read it here.
    with tempfile.NamedTemporaryFile("w", suffix=".json", dir=root / "work", encoding="utf-8") as file:
        json.dump(loaded.model_dump(), file, ensure_ascii=False)
        file.flush()
        status = subprocess.run([sys.executable, "-m", "snakemake", *arguments, "--configfile", file.name]).returncode
    written = [path for path, modified in _logs(root).items() if before.get(path) != modified]
    if status:
        messages = dict.fromkeys(filter(None, map(failure_in, written)))
        raise AlreadyReported("\n".join(messages) or "The run failed; its messages say why.")
    if root / "logs" / "documents.log" not in written:
        print(summary(root))
    return root


def build_report(results: str | Path) -> Path:
    """Rebuild the figures and documents of a results folder from its tables, and return the report's folder."""
    root = Path(results).resolve()
    settings = parse(Report, read_manifest(root)["study"]["report"])
    with locked(root):
        rebuild(root, settings, {}, usable_cores())
    print(summary(root))
    return root / "report"
