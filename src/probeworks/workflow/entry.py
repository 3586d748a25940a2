"""A job's first step. It imports little, because most jobs are only handed to the warm process."""

from pathlib import Path

from probeworks.workflow.places import Results
from probeworks.workflow.warm import delegate

LIGHT = ("data", "fetch", "figures", "documents")  # these need no torch, and so do not wait for its import


def main(root: str, receipt: str, threads: int) -> int:
    job_id = Results(Path(root)).job_of(Path(receipt))
    status = None if job_id.partition("/")[0] in LIGHT else delegate(root, job_id, threads)
    if status is not None:
        return status
    from probeworks.workflow.runner import run_job

    return run_job(root, job_id, threads)
