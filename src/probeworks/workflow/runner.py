"""Running one job: at once if its digests are unchanged, and atomically otherwise."""

import errno
import logging
import sys
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from filelock import FileLock

from probeworks.common.errors import StudyError
from probeworks.common.progress import log
from probeworks.common.storage import files_under, replacing, write_atomic, write_json
from probeworks.workflow.context import Context
from probeworks.workflow.jobs import Job
from probeworks.workflow.machine import hardware, own_gpu, prepare_process
from probeworks.workflow.places import Results
from probeworks.workflow.plan import Plan
from probeworks.workflow.warm import serve

KILLED = "It was killed, perhaps for lack of memory or time. Run the same command again to go on from there."


def execute(plan: Plan, job: Job, threads: int = 1) -> bool:
    """Returns whether there was anything to do."""
    if plan.is_current(job):
        return False
    results, started, key = plan.results, time.monotonic(), plan.key(job)
    results.record(job.id).unlink(missing_ok=True)
    with own_gpu(job), replacing(results.folder(job.id)) as folder:
        context = Context(plan, job, key, folder, threads)
        import_module(f"probeworks.stages.{job.stage}").run(context)
        write_json(folder / "facts.json", context.facts)
    files = [file for path in (results.folder(job.id), *context.published) for file in files_under(path)]
    digests = {file.relative_to(results.root).as_posix(): plan.file_digest(file) for file in files}
    cost = {"seconds": round(time.monotonic() - started, 1), "threads": threads, "hardware": hardware()}
    write_json(results.record(job.id), {"key": key, "files": digests, **cost})
    return True


def explain(error: Exception) -> str:
    if isinstance(error, StudyError):
        return str(error)
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error):
        return "The disk is full. Free some space, or set cache.folder to another disk, and run again."
    if isinstance(error, MemoryError):
        return "It ran out of memory. Use fewer rows (data.sample), or a machine with more."
    return f"Unexpected {type(error).__name__}: {error}"


def _log_to(path: Path, job_id: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    terminal = logging.StreamHandler()
    terminal.setFormatter(logging.Formatter(f"[{job_id.removesuffix('/study')}] %(message)s"))
    terminal.setLevel(logging.INFO)
    logging.raiseExceptions = False  # a full disk is reported once, not for every line
    log.setLevel(logging.DEBUG)
    log.addHandler(terminal)
    log.addHandler(logging.FileHandler(path, encoding="utf-8"))


def serve_warm(descriptor: int) -> None:
    prepare_process(1)
    serve(descriptor, run_job)


def run_job(root: str, job_id: str, threads: int) -> int:
    prepare_process(threads)
    results = Results(Path(root))
    try:
        _log_to(results.log(job_id), job_id)
        # Stays behind only if the process dies without a chance to say why.
        write_atomic(results.failure(job_id), KILLED)
        # A job orphaned by a killed run may still be at work.
        with FileLock(results.work / "locks" / job_id):
            plan, started = Plan.load(results), time.monotonic()
            if execute(plan, plan.jobs[job_id], threads):
                log.info("done in %.0f s", time.monotonic() - started)
        write_atomic(results.receipt(job_id), "")
        results.failure(job_id).unlink()
    except Exception as error:
        log.debug("The job failed.", exc_info=True)
        try:
            write_atomic(results.failure(job_id), explain(error))
        except OSError:
            with suppress(OSError):
                results.failure(job_id).unlink()
            print(f"probeworks: {explain(error)}", file=sys.stderr)
        return 1
    return 0
