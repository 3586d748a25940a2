"""How a job keeps to its threads and its GPU."""

import gc
import itertools
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from threadpoolctl import threadpool_limits
lazy from tqdm import tqdm

lazy from probeworks.config.schema import ModelSpec


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def prepare_process(threads: int) -> None:
    """Call it before numpy and torch are imported."""
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"):
        os.environ[name] = str(threads)
    if torch := sys.modules.get("torch"):  # in a warm process, the libraries have read those already
        torch.set_num_threads(threads)
        threadpool_limits(threads)
    # Importing torch makes millions of objects that never die; looking at each of them costs a second.
    gc.set_threshold(200_000, 20, 100)
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch's large tensors then cost far fewer page faults
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "0" if sys.stderr.isatty() else "1")
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a job that ends at once would be warned about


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


def gpu_locks() -> dict[str, FileLock]:
    """For each visible GPU, among this user's processes. Each Slurm allocation numbers its own GPUs from 0."""
    prefix = f"probeworks-{os.getuid()}-{os.environ.get('SLURM_JOB_ID', 'local')}-gpu-"
    return {
        name: FileLock(Path(tempfile.gettempdir(), prefix + name.replace("/", "-"))) for name in sorted(_visible_gpus())
    }


def gpu_shares(specs: Sequence[ModelSpec]) -> list[str]:
    """CUDA_VISIBLE_DEVICES for each job that can run at once: a GPU each, or all where a model chooses its own."""
    names = _visible_gpus() if any(spec.device != "cpu" for spec in specs) else []
    return [",".join(names)] if names and any(spec.device_map or ":" in spec.device for spec in specs) else names


@contextmanager
def own_gpu(spec: ModelSpec) -> Iterator[None]:
    """Wait for a share of the GPUs that no other process of this user holds."""
    shares, locks = gpu_shares([spec]), gpu_locks()
    for share in itertools.cycle(shares):
        with ExitStack() as held:
            try:
                for name in sorted(share.split(",")):
                    held.enter_context(locks[name].acquire(blocking=False))
            except Timeout:
                time.sleep(0.2)
                continue
            os.environ["CUDA_VISIBLE_DEVICES"] = share
            yield
            return
    yield


def hardware() -> str:
    """The accelerator if this process used one, and otherwise the processor."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        return torch.cuda.get_device_name()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        return next(line for line in lines if line.startswith("model name")).partition(":")[2].strip()
    return platform.processor() or platform.machine()
