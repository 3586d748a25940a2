"""What a job asks of the machine or the cluster."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from probeworks.common.errors import StudyError
from probeworks.common.storage import read_json
from probeworks.config.monitor import BURIAL
from probeworks.config.schema import ModelSpec, Study
from probeworks.workflow.machine import gpu_shares
from probeworks.workflow.places import results_folder

CLUSTER_THREADS = 4
GPU_FROM_BYTES = 2 << 30  # on a cluster, `device: auto` asks for a GPU once the weights are this large
GPU_BYTES = 32 << 30  # of weights for each GPU, under `device_map`
SLOW_CPU_FLOPS, SLOW_GPU_FLOPS = 2e10, 2e13
SLOW_DISK_RATE = 5e7  # bytes each second, from a shared file system
PROMPT_TOKENS, DECODING_SLOWDOWN, GENERATING_BYTES = 256, 5, 4 << 30  # guesses, for generating


def is_on_cluster(workflow: Any) -> bool:
    return workflow.remote_exec or workflow.non_local_exec


def job_threads(workflow: Any, models: Sequence[ModelSpec] = (), *, alone: bool = False) -> Callable[[Any], int]:
    """Two jobs side by side use cores better than one, so only a job that runs `alone` takes them all.

    Where these `models` have more GPUs, as many run side by side.
    """
    gpus = cache(lambda: len(gpu_shares(models)))

    def threads(wildcards: Any) -> int:
        if is_on_cluster(workflow):
            return CLUSTER_THREADS
        cores = workflow.resource_settings.cores or 1
        return cores if alone else max(cores // max(gpus(), 2), 1)

    return threads


def rows_passed(study: Study, rule: str, rows: int, tokens_per_row: float) -> float:
    """A job's arithmetic, in forward passes of one row. A backward pass is one more, since the weights are frozen."""
    if rule in study.audit_names:
        return study.audits.audit(rule).rows_passed()
    arms, baselines, monitor = study.arms, study.probe.baselines, study.monitor
    searched = monitor.attack.rows * monitor.attack.steps * (monitor.attack.candidates + 4)
    is_buried = monitor.stresses is None or BURIAL in monitor.stresses
    calibrated = is_buried * monitor.tokens / 2 / tokens_per_row
    return {
        "cache": rows / study.cache.shards,
        "controls": rows * (0.6 * ("random_weights" in baselines) + 0.8 * ("logprob" in baselines)),
        "generate": rows / study.cache.shards,
        "prefixes": 0.5 * rows,
        "monitor": min(5 * rows, monitor.tokens / tokens_per_row) + 2 * calibrated + 1.3 * searched,
        "stress": study.split.test * rows + 8 * min(monitor.rows, study.split.test * rows) + calibrated,
        "text_attack": 4 * searched,
        "monitor_arms": 0.6 * (1 + 3 * arms.seeds) * min(monitor.rows, study.split.test * rows),
        "head_steering": 40 * study.heads.rows + 256,
        "forecast": 10 * arms.batch + 150,
        "arm": 2 * arms.steps * arms.batch + study.split.test * rows + arms.refit_rows / 2 + 10 * arms.fluency_rows,
        "heads": study.heads.rows * (4 + ("arms" in study.stages) * arms.seeds * (6 + study.heads.random_sets / 2)),
    }.get(rule, 0)


def facts_in(path: str | Path) -> dict[str, Any]:
    """Of a job's result. Empty if that job has yet to run: Snakemake asks again once it has."""
    with suppress(StudyError):
        return read_json(Path(path))["facts"]
    return {}


def _gpus(spec: ModelSpec, weights: int) -> int:
    if spec.device == "cpu":
        return 0
    if spec.device_map:
        return max(math.ceil(weights / GPU_BYTES), 1)
    return int(spec.device != "auto" or weights >= GPU_FROM_BYTES)


def requests(study: Study, spec: ModelSpec, rule: str, attempt: int = 1, *, runs_model: bool = True) -> dict[str, int]:
    """`mem_mb`, `runtime` in minutes, `gpu` and `nodes`. They are generous, and the first two double on each retry."""
    work = results_folder(study.name) / "work"
    sizes = facts_in(work / "models" / spec.label / "tokenise.json")
    weights = facts_in(work / "models" / spec.label / "fetch.json").get("bytes", 0) if runs_model else 0
    gpus = _gpus(spec, weights) if runs_model else 0
    values = sizes.get("vectors", 0) * sizes.get("width", 0)
    # Half precision on disk doubles in float32. Then three copies of one site's features, and the rows.
    memory = 2.5 * weights + 3 * 4 * values + 200 * sizes.get("tokens", 0)
    rows = max(sizes.get("rows", 1), 1)
    tokens_per_row = max(sizes.get("tokens", 0) / rows, 1)
    if rule == "monitor":  # an ensemble's features, and a fold of them, before they go to disk
        memory += min(2 * 3 * 4 * study.monitor.tokens * sizes.get("width", 0), 4 << 30)
    operations = rows_passed(study, rule, rows, tokens_per_row) * tokens_per_row * weights
    if rule == "generate" and study.generate:  # nothing is tokenised yet
        file = work / "prompts.json"
        prompts = len(read_json(file)["prompts"]) if file.exists() else 0
        tokens = prompts * study.generate.samples * (study.generate.max_new_tokens + PROMPT_TOKENS) / study.cache.shards
        operations, memory = tokens * weights * (DECODING_SLOWDOWN if gpus else 1), 2.5 * weights + GENERATING_BYTES
    seconds = operations / (SLOW_GPU_FLOPS if gpus else SLOW_CPU_FLOPS) + 2e-5 * values + weights / SLOW_DISK_RATE
    growth = 2 ** (attempt - 1)
    asked = {"mem_mb": (2048 + int(memory) // 2**20) * growth, "runtime": (20 + int(seconds / 60)) * growth}
    return asked | {"gpu": gpus, "nodes": 1}  # or Slurm may spread a model's GPUs over several


def job_resources(study: Study, rule: str, *, runs_model: bool = True) -> dict[str, Callable[..., int]]:
    """Those requests, for a rule's `resources:`."""
    specs = {spec.label: spec for spec in study.models}

    def asking(name: str) -> Callable[..., int]:
        # Taking `input` makes Snakemake ask again once the inputs exist.
        def ask(wildcards: Any, input: Any, attempt: int) -> int:
            return requests(study, specs[wildcards.model], rule, attempt, runs_model=runs_model)[name]

        return ask

    return {name: asking(name) for name in ("mem_mb", "runtime", "gpu", "nodes")}
