"""How every script runs: in the warm process if there is one, with a log, and with one message if it fails."""

import logging
import signal
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

lazy from filelock import FileLock

from probeworks.common.errors import explain
from probeworks.common.progress import log
from probeworks.workflow.resident import is_serving
from probeworks.workflow.warm import GPU_ADDRESS, delegate, finish
lazy from probeworks.workflow.job import Job
lazy from probeworks.workflow.machine import own_gpu, prepare_process

FAILED = "\nFAILED: "  # in a log, before the message


def failure_in(path: str | Path) -> str | None:
    """The message with which a job's log ends, if it failed and could say why."""
    if not Path(path).is_file():
        return None
    _, failed, message = Path(path).read_text(encoding="utf-8", errors="replace").rpartition(FAILED)
    return message.strip() if failed else None


def _log_to(path: Path, name: str) -> None:
    terminal = logging.StreamHandler()
    terminal.setFormatter(logging.Formatter(f"[{name}] %(message)s"))
    terminal.setLevel(logging.INFO)
    logging.raiseExceptions = False  # a full disk is reported once, not for every line
    log.setLevel(logging.DEBUG)
    for earlier in list(log.handlers):  # of the last job in this process
        log.removeHandler(earlier)
        earlier.close()
    log.addHandler(terminal)
    log.addHandler(logging.FileHandler(path, encoding="utf-8"))


def _run_here(main: Callable[[Job], None], snakemake: Any, runs_model: bool) -> int:
    prepare_process(snakemake.threads)  # before `Job` brings in numpy
    name, path = "/".join([snakemake.rule, *snakemake.wildcards]), Path(snakemake.log[0])
    try:
        _log_to(path, name)
        job = Job(snakemake)
        # A job orphaned by a killed run may still be at work.
        with (
            FileLock(job.root / "work" / "locks" / name),
            own_gpu(job.study.models[0]) if runs_model and not is_serving() else nullcontext(),
        ):
            job.started = time.monotonic()
            main(job)
        log.info("done in %.0f s", time.monotonic() - job.started)
    except Exception as error:
        log.debug("The job failed.", exc_info=True)
        log.debug("%s%s", FAILED, explain(error))
        if failure_in(path) is None:
            print(f"probeworks: {explain(error)}", file=sys.stderr)
            path.unlink(missing_ok=True)  # or it would pass for that of a job that was killed
        return 1
    return 0


def run(main: Callable[[Job], None], snakemake: Any, *, runs_model: bool = False, is_light: bool = False) -> None:
    """Call a script's `main`, and end the process. A script imports lazily, so that one which is only
    handed to the warm process starts at once. One that `is_light` needs no torch, and does not wait for its import.
    """
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # any kill is safe, so Ctrl-C needs no traceback
    script = main.__globals__["__file__"]
    wants_gpu = runs_model and snakemake.params.job["settings"]["models"][0]["device"] != "cpu"
    status = delegate(script, snakemake, GPU_ADDRESS) if wants_gpu else None
    if status is None and not is_light:
        status = delegate(script, snakemake)
    if status is None:
        status = _run_here(main, snakemake, runs_model)
    sys.stdout.flush()
    if is_serving():
        raise SystemExit(status)
    finish(status)
