"""The Snakefile's view of a study: receipts for inputs and outputs, resources, and what to say at the end."""

import csv
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from probeworks.common.errors import StudyError
from probeworks.config.loading import merge, parse_study, read_settings
from probeworks.config.schema import Report
from probeworks.workflow.jobs import DOCUMENTS
from probeworks.workflow.machine import can_fork, gpus, memory_mb, minutes
from probeworks.workflow.places import WORKFLOW, Results
from probeworks.workflow.plan import Plan
from probeworks.workflow.runner import explain
from probeworks.workflow.warm import start

RESULTS_ONLY = "results_only"  # a config key: the working directory is a results folder, and this its report
CLUSTER_THREADS = 4


def _plan(workflow: Any, report_only: bool) -> Plan:
    # Read again, because Snakemake's own reading turns `yes` into true and `010` into 8.
    files, overrides = workflow.config_settings.configfiles, dict(workflow.config_settings.config or {})
    own_data = isinstance(overrides.get("data"), Mapping) and "path" in overrides["data"]
    settings: dict[str, Any] = {}
    for path in files or ([] if own_data else [WORKFLOW / "config" / "config.yaml"]):
        settings = merge(settings, read_settings(Path(path)))
    settings = merge(settings, overrides)
    if RESULTS_ONLY in settings:
        return Plan(Results(Path()), Report.model_validate(settings[RESULTS_ONLY]))
    study = parse_study(settings)
    return Plan(Results.named(study.name), study.report if report_only else study)


class Schedule:
    def __init__(self, workflow: Any) -> None:
        from snakemake.cli import get_argument_parser

        # Snakemake does not know its targets yet while it reads the Snakefile.
        arguments = get_argument_parser().parse_known_args()[0]
        self.workflow, self.report_only = workflow, arguments.targets == ["report"]
        self.on_cluster = not workflow.is_main_process or bool(
            arguments.executor == "slurm" or "slurm" in str(arguments.profile)
        )
        try:
            self.plan = _plan(workflow, self.report_only) if workflow.is_main_process else self._running_plan()
            self.results = self.plan.results
            if workflow.is_main_process and not arguments.lint:
                self._begin()
        except (StudyError, OSError) as error:
            print(f"probeworks: {explain(error)}", file=sys.stderr, flush=True)
            os._exit(1)  # Snakemake would bury the message of any exception in a traceback

    def _running_plan(self) -> Plan:
        return Plan.load(_plan(self.workflow, self.report_only).results)

    def _begin(self) -> None:
        """Withdraw the receipts of jobs that are out of date, which is all that Snakemake needs to know."""
        if self.report_only and not (self.results.root / "manifest.json").exists():
            raise StudyError(f"{self.results.root.resolve()} has no manifest.json to report on. Run the study first.")
        # The system releases this lock when the process dies, so a killed run needs no unlocking.
        self.lock = FileLock(self.results.work / "locks" / "study")
        try:
            self.lock.acquire(blocking=False)
        except Timeout as error:
            raise StudyError(f"Another run is using {self.results.root}. Wait for it, or use another name.") from error
        self.plan.save()
        shutil.rmtree(self.results.work / "failures", ignore_errors=True)
        if self.report_only:
            self.results.record(DOCUMENTS).unlink(missing_ok=True)
        stale = [job.id for job in self.plan.jobs.values() if not self.plan.is_current(job)]
        for job_id in stale:
            self.results.receipt(job_id).unlink(missing_ok=True)
        if not stale:
            self.announce()

    def warm_up(self) -> None:
        computes = any(job.model and not self.results.receipt(job.id).exists() for job in self.plan.jobs.values())
        if computes and not self.on_cluster and can_fork():
            self.private = tempfile.TemporaryDirectory(prefix="probeworks-")  # which no other user can enter
            with suppress(OSError):  # a path too long for a socket: each job then imports for itself
                self.warm = start(f"{self.private.name}/warm")

    def receipt(self, stage: str) -> str:
        return str(self.results.receipt(f"{stage}/{{job}}"))

    def log(self, stage: str) -> str:
        return str(self.results.log(f"{stage}/{{job}}"))

    def every_receipt(self) -> list[str]:
        return [str(self.results.receipt(job_id)) for job_id in self.plan.jobs]

    def inputs(self, stage: str) -> Callable[[Any], list[str]]:
        def receipts(wildcards: Any) -> list[str]:
            job = self.plan.jobs[f"{stage}/{wildcards.job}"]
            return [str(self.results.receipt(other)) for other in (*job.needs, *job.after)]

        return receipts

    def threads(self, *, alone: bool = False) -> int:
        """Two jobs side by side use cores better than one, and load their libraries at the same time."""
        if self.on_cluster:
            return CLUSTER_THREADS
        cores = self.workflow.resource_settings.cores or 1
        return cores if alone else max(cores // 2, 1)

    @property
    def few_jobs(self) -> bool:
        """Without the arms, nothing is left to keep the other cores busy beside a long job."""
        return not self.plan.study or "arms" not in self.plan.study.stages

    def resources(self, stage: str) -> dict[str, Callable[..., int]]:
        """They follow from the model and the data, and memory and time double on each retry."""

        def asking(ask: Callable[..., int]) -> Callable[..., int]:
            return lambda wildcards, input, attempt: ask(self.plan, self.plan.jobs[f"{stage}/{wildcards.job}"], attempt)

        return {
            "mem_mb": asking(memory_mb),
            "runtime": asking(minutes),
            "gpu": asking(lambda plan, job, _: gpus(plan, job)),
        }

    def captions(self, wildcards: Any, input: Any) -> dict[str, str]:
        return self.plan.facts(DOCUMENTS)["captions"] if self.plan.record(DOCUMENTS) else {}

    def announce(self) -> None:
        with (self.results.root / "tables" / "verdicts.csv").open(encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file))
        lines = [f"  {row['model']}  {row['check']:<12} {row['verdict']:<13} {row['reason']}" for row in rows]
        report = (self.results.root / "report").resolve()
        print(
            "",
            "Verdicts",
            *lines,
            "",
            f"Report  {report / 'index.html'}",
            f"Paper   {report / 'paper.pdf'}",
            sep="\n",
        )

    def lament(self) -> None:
        """Each distinct failure, once, as the last thing on the screen."""
        failed = {
            self.results.failure(job).read_text(encoding="utf-8"): job
            for job in self.plan.jobs
            if self.results.failure(job).exists()
        }
        for message, job_id in failed.items():
            print(
                f"\nprobeworks: {job_id} failed (log: {self.results.log(job_id)}).\n{message}",
                file=sys.stderr,
            )
