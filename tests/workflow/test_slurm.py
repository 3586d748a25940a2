"""A study through real Slurm daemons. `make test-slurm` starts them and runs this."""

import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tiny

from probeworks.workflow.places import WORKFLOW

pytestmark = pytest.mark.skipif("PROBEWORKS_TEST_SLURM" not in os.environ, reason="run by make test-slurm")
QUICK = ["--slurm-init-seconds-before-status-checks", "1", "--seconds-between-status-checks", "1", "--max-threads", "1"]


def cancel_once_running(rule, run):
    while not run.done():
        listed = subprocess.run(["squeue", "-h", "-t", "R", "-o", "%i %k"], capture_output=True, text=True).stdout
        for job, comment in (line.split(maxsplit=1) for line in listed.splitlines()):
            if f"rule_{rule}" in comment and Path(f"results/tiny/logs/models/tiny-gpt2/{rule}.log").exists():
                subprocess.run(["scancel", job], check=True)
                return job
        time.sleep(0.3)
    return None


def test_every_stage_runs_on_slurm_survives_a_cancelled_job_and_equals_a_local_run(study):
    settings = study(arms={"seeds": 1})
    expected = tiny.table_bytes(tiny.Finished(settings).root)
    for folder in ("results", ".snakemake"):
        shutil.rmtree(folder)
    line = ["--profile", WORKFLOW / "config" / "profiles" / "slurm", *QUICK, "--configfile", tiny.write_study(settings)]
    with ThreadPoolExecutor() as pool:
        run = pool.submit(tiny.command, "snakemake", *line, timeout=1200)
        cancelled = cancel_once_running("causal", run)
    assert run.result().returncode == 0, run.result().stdout
    assert cancelled
    assert run.result().stdout.count("/rule_causal/") == 2  # submitted again
    assert tiny.table_bytes("results/tiny") == expected
