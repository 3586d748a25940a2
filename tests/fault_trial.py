"""Kill a study at random moments, run it again, and compare its tables with an undisturbed run's."""

import argparse
import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tiny


def kill_when(is_time, *command):
    """Start a command, and kill it with all its processes once `is_time()`. Returns what it had printed."""
    with tempfile.TemporaryFile("w+") as output:
        run = subprocess.Popen(tiny.command_line(*command), stdout=output, stderr=output, start_new_session=True)
        while run.poll() is None and not is_time():
            time.sleep(0.02)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(run.pid, signal.SIGKILL)
        run.wait()
        output.seek(0)
        return output.read()


def trial(study, kills, seed):
    """For each kill, when it came and whether the tables ended up the same."""
    path, chooser, started = tiny.write_study(study), random.Random(seed), time.monotonic()
    assert tiny.command("probeworks", "run", path).returncode == 0
    duration, expected = time.monotonic() - started, tiny.table_bytes("results/tiny")
    for _ in range(kills):
        shutil.rmtree("results")
        moment = chooser.uniform(0.05, 0.95) * duration
        deadline = time.monotonic() + moment
        running = "Verdicts" not in kill_when(lambda end=deadline: time.monotonic() > end, "probeworks", "run", path)
        again = tiny.command("probeworks", "run", path)
        same = again.returncode == 0 and tiny.table_bytes("results/tiny") == expected
        yield moment, running, same and Path("results/tiny/report/paper.pdf").exists(), again.stdout


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    arguments, failures = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        tiny.reviews().to_csv("reviews.csv", index=False)
        study = tiny.settings(tiny.save(tiny.network(), "model"), arms={"seeds": 1})
        for moment, running, same, output in trial(study, arguments.kills, arguments.seed):
            print(
                f"{'killed' if running else 'had finished'} at {moment:4.1f} s:",
                "identical" if same else output,
                flush=True,
            )
            failures += not same
    sys.exit(failures)
