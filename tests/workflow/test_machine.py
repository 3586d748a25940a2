import subprocess
import sys

JOB = """
import os, tqdm.auto
from probeworks.workflow.machine import prepare_process
prepare_process(1)
tqdm.auto.tqdm([], disable=True)
os._exit(0)
"""


def test_a_job_that_made_a_progress_bar_as_peft_does_ends_without_a_warning():
    assert subprocess.run([sys.executable, "-c", JOB], capture_output=True, text=True, check=True).stderr == ""
