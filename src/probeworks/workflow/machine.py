"""What a job asks of the machine, and how it keeps to that."""

import gc
import itertools
import math
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from threadpoolctl import threadpool_limits

from probeworks.common.errors import StudyError
from probeworks.workflow.cost import rows_passed
from probeworks.workflow.jobs import DATA, Job
from probeworks.workflow.plan import Plan

# The sweep may extract a damaged shard again, and fits on the model's GPU.
RUNS_MODEL = (
    "tokenise",
    "cache",
    "readability",
    "controls",
    "obfuscation",
    "causal",
    "stream",
    "forecast",
    "arm",
    "heads",
)
GPU_FROM_BYTES = 2 << 30  # on a cluster, `device: auto` asks for a GPU once the weights are this large
GPU_BYTES = 32 << 30  # of weights for each GPU, under `device_map`
SLOW_CPU_FLOPS, SLOW_GPU_FLOPS = 2e10, 2e13


def _facts(plan: Plan, job_id: str) -> dict:
    try:
        return plan.facts(job_id)
    except StudyError:  # asked before that job has run; Snakemake asks again before it submits
        return {}


def _weights(plan: Plan, job: Job) -> int:
    return _facts(plan, f"fetch/{job.model.label}").get("bytes", 0) if job.model and job.stage in RUNS_MODEL else 0


def gpus(plan: Plan, job: Job) -> int:
    if not job.model or job.stage not in RUNS_MODEL or job.model.device == "cpu":
        return 0
    if job.model.device_map:
        return max(math.ceil(_weights(plan, job) / GPU_BYTES), 1)
    return int(job.model.device != "auto" or _weights(plan, job) >= GPU_FROM_BYTES)


def memory_mb(plan: Plan, job: Job, attempt: int = 1) -> int:
    """The weights (half precision on disk doubles in float32), one site's features, the rows, and room."""
    sizes = _facts(plan, f"tokenise/{job.model.label}") if job.model else {}
    features = sizes.get("vectors", 0) * sizes.get("width", 0) * 4 * 3
    rows = _facts(plan, DATA).get("characters", 0) * 40
    return (2048 + int(2.5 * _weights(plan, job) + features + rows) // 2**20) * 2 ** (attempt - 1)


def minutes(plan: Plan, job: Job, attempt: int = 1) -> int:
    """A generous limit, as if the machine were slow."""
    seconds = 0.0
    if plan.study and job.model:
        sizes = _facts(plan, f"tokenise/{job.model.label}")
        rows = max(sizes.get("rows", 1), 1)
        passed = rows_passed(plan.study, job.stage, rows)
        speed = SLOW_GPU_FLOPS if gpus(plan, job) else SLOW_CPU_FLOPS
        seconds = passed / rows * sizes.get("tokens", 0) * _weights(plan, job) / speed
        seconds += sizes.get("vectors", 0) * sizes.get("width", 0) * 2e-5
    return (20 + int(seconds / 60)) * 2 ** (attempt - 1)


def prepare_process(threads: int) -> None:
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"):
        os.environ[name] = str(threads)
    if torch := sys.modules.get("torch"):  # in a warm process, the libraries have read those already
        torch.set_num_threads(threads)
        threadpool_limits(threads)
    # Importing torch makes millions of objects that never die; looking at each of them costs a second.
    gc.set_threshold(200_000, 20, 100)
    os.environ["SCIPY_ARRAY_API"] = "1"  # lets scikit-learn fit on a GPU; scipy reads it on import
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch's large tensors then cost far fewer page faults
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "0" if sys.stderr.isatty() else "1")


def _visible_gpus() -> list[str]:
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return [name for name in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if name and name != "-1"]
    if not shutil.which("nvidia-smi"):
        return []
    listed = subprocess.run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True)
    return listed.stdout.split() if listed.returncode == 0 else []


def can_fork() -> bool:
    """A GPU's driver and macOS's frameworks do not survive it."""
    return sys.platform == "linux" and not _visible_gpus() and not Path("/dev/kfd").exists()


@contextmanager
def own_gpu(job: Job) -> Iterator[None]:
    """Wait for a GPU that no other job of this user holds. Under Slurm, the scheduler has seen to it."""
    wanted = job.model and job.stage in RUNS_MODEL and job.model.device != "cpu" and "SLURM_JOB_ID" not in os.environ
    names = _visible_gpus() if wanted else []
    if not names or not job.model:
        yield
        return
    locks = {
        name: FileLock(Path(tempfile.gettempdir()) / f"probeworks-{os.getuid()}-gpu-{name.replace('/', '-')}")
        for name in names
    }
    if job.model.device_map or ":" in job.model.device:  # it chooses its own devices, so it takes them all
        held = [lock.acquire().lock for _, lock in sorted(locks.items())]
    else:
        for name in itertools.cycle(names):
            with suppress(Timeout):
                held = [locks[name].acquire(blocking=False).lock]
                os.environ["CUDA_VISIBLE_DEVICES"] = name
                break
            time.sleep(0.2)
    try:
        yield
    finally:
        for lock in held:
            lock.release()


def hardware() -> str:
    """The accelerator if this process used one, and otherwise the processor."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        return torch.cuda.get_device_name()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        return next(line for line in lines if line.startswith("model name")).partition(":")[2].strip()
    return platform.processor() or platform.machine()
