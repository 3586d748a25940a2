"""What happens around a run: the lock and the warm process before it, and what is said after it."""

import logging
import os
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from snakemake.io import is_flagged
from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from probeworks.common.errors import StudyError, explain
from probeworks.config.schema import Study
from probeworks.results.folder import locked, summary
from probeworks.workflow import warm
from probeworks.workflow.machine import can_fork, gpu_shares, usable_cores
from probeworks.workflow.places import WORKFLOW, results_folder
from probeworks.workflow.resources import is_on_cluster
from probeworks.workflow.runner import failure_in
lazy from probeworks.report.build import rebuild
lazy from probeworks.results.gather import gather_files

KILLED = "It was killed, perhaps for lack of memory or time. Run the same command again to go on from there."


class _OneMessage(logging.Filter):
    """A job of ours that fails is reported by its own message, once, and not as a process that exited with 1."""

    def __init__(self, logs: Path) -> None:
        self.logs, self.said = logs, set[str]()

    def filter(self, record: logging.LogRecord) -> bool:
        fields = vars(record)
        if fields.get("event") != LogEvent.JOB_ERROR:
            return not all(sign in str(record.msg) for sign in ("CalledProcessError", str(WORKFLOW / "rules")))
        path = Path(next(iter(fields["log"]), ""))
        if not (path.is_relative_to(self.logs) and path.is_file()):  # it is not ours, or it never started
            return True
        message = failure_in(path) or KILLED
        if message not in self.said:
            print(f"\nprobeworks: {fields['rule_name']} failed (log: {path}).\n{message}\n", file=sys.stderr)
        self.said.add(message)
        return False


class Hooks:
    """Making one writes nothing and takes no lock, since Snakemake reads a Snakefile for `-n` too."""

    def __init__(self, workflow: Any, study: Study) -> None:
        self.workflow, self.study, self.root = workflow, study, results_folder(study.name)
        self.held = ExitStack()
        logger.addFilter(_OneMessage(self.root / "logs"))

    def start(self) -> None:
        try:
            self.held.enter_context(locked(self.root))
        except (StudyError, OSError) as error:
            print(f"probeworks: {explain(error)}", file=sys.stderr, flush=True)
            os._exit(1)
        computes = any("model" in job.wildcards_dict for job in self.workflow.dag.needrun_jobs())
        if computes and not self.workflow.touch and not is_on_cluster(self.workflow):
            gpus = gpu_shares(self.study.models)
            if gpus or can_fork():
                private = self.held.enter_context(tempfile.TemporaryDirectory(prefix="probeworks-"))
                with suppress(OSError):  # a path too long for a socket: each job then imports for itself
                    for server in warm.start(f"{private}/warm", gpus):
                        self.held.callback(server.communicate)  # which closes its input, and so ends it

    def succeed(self) -> None:
        """Show the verdicts, if this run made a report."""
        made = {Path(path) for job in self.workflow.dag.needrun_jobs(exclude_finished=False) for path in job.log}
        if made & {self.root / "logs" / "documents.log", self.root / "logs" / "report.log"}:
            print(summary(self.root))
        self.held.close()

    def fail(self, results: Sequence[str], manifest: Path) -> None:
        """With `--keep-going`, report on those of the `results` that are up to date."""
        jobs = list(self.workflow.dag.needrun_jobs())
        for job in jobs:
            # Snakemake puts a failed job's `update` outputs back, and would then take them for new ones.
            if any(is_flagged(path, "update") for path in job.output):
                job.register()  # as begun, just as a kill would leave it
        unfinished = [Path(path) for job in jobs for path in job.output]
        files = list(map(Path, results))
        is_partial = manifest in unfinished and set(files) & set(unfinished)
        if self.workflow.execution_settings.keep_going and is_partial:
            try:
                if gather_files(self.root, self.study, files, unfinished):
                    rebuild(self.root, self.study.report, self.study.extra_audits(), usable_cores())
                    print(summary(self.root))
            except (StudyError, OSError) as error:
                print(f"probeworks: {explain(error)}", file=sys.stderr)
        self.held.close()
