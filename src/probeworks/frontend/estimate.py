"""Roughly how much time, memory and disk one model's part of a study takes, from its shape and the data's size."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch

from probeworks.cache.activations import MOST_SHARD_BYTES, SHARD_BYTES
from probeworks.cache.contents import cache_bytes
from probeworks.config.monitor import BURIAL
from probeworks.config.schema import ModelSpec, Study
from probeworks.data.size import Size
from probeworks.generation.answering import HOST_BYTES
from probeworks.model.capacity import bytes_per_token
from probeworks.model.core import Model
from probeworks.model.loading import choose_device, choose_dtype
from probeworks.model.sites import LAYER_KINDS, RESIDUAL, Site, stored_pooling
from probeworks.probing.features import MOST_BYTES_IN_MEMORY
from probeworks.probing.prefixes import TRACE_TOKENS
from probeworks.workflow.machine import usable_cores
from probeworks.workflow.resources import rows_passed

# Seconds of one core, measured on 50,000 texts: for each token, or each value of the features.
READING, LAYING_OUT, LOADING_ROWS = 32e-6, 15e-6, 1e-6  # with grouping and tokenising; in each pass; in each job
TUNING_WORDS, FITTING_WORDS = 100e-6, 45e-6  # the text baseline on the sweep's sample; with the leakage audit, on all
TUNING, FITTING = 1.3e-6, 3e-6  # one site's cross-validation; all the fits to the whole of `train`
SECONDS_PER_STUDY, SECONDS_PER_JOB = 20, 1
DISK_RATE = 3e8  # bytes each second
EFFICIENCY = 0.75  # of a plain matrix product's rate
LIBRARY_BYTES, JOB_BYTES = 1.0e9, 0.1e9  # Snakemake and the libraries, which jobs share; and each job's own
BYTES_PER_ROW, BYTES_PER_TOKEN = 3000, 150  # as Python objects
STORED_BYTES_PER_ROW, STORED_BYTES_PER_TOKEN = 600, 50  # as JSON, under work/
# How many arrays of each size exist at once.
STREAM_COPIES, LOGIT_COPIES, FEATURE_COPIES, SWEEP_COPIES = 20, 3, 2.5, 4


@dataclass(frozen=True)
class Machine:
    device: str  # its type
    dtype: torch.dtype
    rate: float  # of a large matrix product, in FLOP/s
    cores: int

    @staticmethod
    def here(spec: ModelSpec) -> Machine:
        device = choose_device(spec.device)
        dtype = choose_dtype(spec.dtype, device)
        size = 1024 if device.type == "cpu" else 8192
        matrix, seconds = torch.ones(size, size, device=device, dtype=dtype), list[float]()
        while len(seconds) < 2 or (len(seconds) < 9 and sum(seconds) < 1):
            started = time.perf_counter()
            float((matrix @ matrix)[0, 0])
            seconds.append(time.perf_counter() - started)
        return Machine(device.type, dtype, 2 * size**3 / min(seconds), usable_cores())


def _widths(model: Model, study: Study) -> dict[Site, int]:
    """The sweep's sites. A skeleton has no blocks to look them up in."""
    blocks, layers, widths = model.config.num_hidden_layers, study.probe.layers, {}
    for kind in study.probe.sites:
        count = blocks + (kind == RESIDUAL)
        named: Sequence[int | str] = range(count) if layers == "all" else layers
        for layer in named if kind in LAYER_KINDS else [kind]:
            site = Site(int(layer) % count, kind) if str(layer).lstrip("-").isdigit() else Site(1, str(layer))
            widths[site] = model.width_of(site.kind)
    return widths


@dataclass(frozen=True)
class Estimate:
    """Of one model's part of a study. `model` needs no weights. Memory and disk are in bytes."""

    model: Model
    study: Study
    size: Size
    machine: Machine

    @cached_property
    def _sites(self) -> dict[Site, int]:
        return _widths(self.model, self.study)

    @cached_property
    def _jobs(self) -> list[str]:
        """The rule of each."""
        study, size = self.study, self.size
        jobs = ["tokenise", *["cache"] * study.cache.shards, "readability", "probe", "predict", "controls", "leakage"]
        jobs += study.audit_names
        is_trace = study.generate or size.read >= TRACE_TOKENS * size.rows
        jobs += ["prefixes"] if study.probe.prefixes or (study.probe.prefixes is None and is_trace) else []
        jobs += ["generate"] * study.cache.shards if study.generate else []
        jobs += ["forecast", *["arm"] * (len(study.runs) + 1), "outcome"] if study.runs else []
        jobs += ["head_steering"] if study.probes_heads else []
        if "monitor" in study.stages and not size.per_token and study.data.target != "number":
            jobs += ["monitor", "stress", "text_attack", *["monitor_arms"] * bool(study.runs)]
        return [*jobs, "heads"] if "heads" in study.stages else jobs

    @property
    def _weights(self) -> int:
        return (
            0 if self.study.models[0].activations else self.model.network.num_parameters() * self.machine.dtype.itemsize
        )

    @property
    def _is_pooled(self) -> bool:
        return not self.size.per_token and "none" not in map(stored_pooling, self.study.probe.pooling)

    @property
    def _vectors(self) -> int:
        return self.size.vectors(pooled=self._is_pooled)

    @property
    def _swept(self) -> float:
        """The vectors on which choices are made."""
        return min(self.size.train * self._vectors, self.study.probe.sweep_vectors)

    @property
    def _cells(self) -> int:
        return len(self._sites) * (1 if self.size.per_token else len(self.study.probe.pooling))

    @property
    def _monitored(self) -> float:
        """The values that the monitor is trained on: three layers of three copies of `train`, and of its burials."""
        size, settings = self.size, self.study.monitor
        is_buried = settings.stresses is None or BURIAL in settings.stresses
        tokens = min(settings.tokens, size.train * (3 * size.read + 120 * size.rows * is_buried))
        return 3 * tokens * self.model.config.hidden_size * ("monitor" in self._jobs)

    def _passing_seconds(self) -> float:
        size, blocks, length = self.size, self.model.config.num_hidden_layers, self.size.tokens / self.size.rows
        depth = min(max(site.layer + (site.kind != RESIDUAL) for site in self._sites) / blocks, 1)
        tokens = whole_passes = 0.0
        for rule in self._jobs:
            own = rows_passed(self.study, rule, size.rows, length) * length
            stops_early = rule in ("cache", "prefixes") or (
                rule == "controls" and "logprob" not in self.study.probe.baselines
            )
            tokens, whole_passes = tokens + own, whole_passes + own * (depth if stops_early else 1)
        operations = 2 * whole_passes * self.model.network.num_parameters(exclude_embeddings=True)
        return operations / (EFFICIENCY * self.machine.rate) + LAYING_OUT * tokens + 2 * self._weights / DISK_RATE

    def _fitting_seconds(self) -> float:
        """The sweep has every core. The other fits, and the text baseline, run two side by side."""
        size, probing, cores = self.size, self.study.probe, self.machine.cores
        width = max(self._sites.values())
        cell = TUNING * self._swept * width
        sweep = cell * self._cells * len(probing.families) / min(cores, self._cells)
        words = (TUNING_WORDS * self._swept / self._vectors + FITTING_WORDS) * size.tokens
        fits = 2 * cell + FITTING * size.train * self._vectors * width + TUNING * self._monitored
        return sweep + (words + fits) / min(cores, 2)

    @property
    def minutes(self) -> float:
        jobs = len(self._jobs) * (SECONDS_PER_JOB + LOADING_ROWS * self.size.tokens)
        seconds = SECONDS_PER_STUDY + jobs + READING * self.size.tokens + self.cache / DISK_RATE
        return (seconds + self._fitting_seconds() + (self._passing_seconds() if self._weights else 0)) / 60

    def _pass_bytes(self) -> float:
        """On the host."""
        study, size, config = self.study, self.size, self.model.config
        batch = min(max(self.model.tokens_per_batch, size.longest), size.tokens)
        heavy = min(max(batch // 2, size.longest), batch)  # of passes that keep gradients or every token's logits
        stream, at_sites = 4 * config.hidden_size * STREAM_COPIES, 4 * sum(self._sites.values())
        on_host = self.machine.device == "cpu"
        shard = SHARD_BYTES + batch * at_sites * (not self._is_pooled) if on_host else MOST_SHARD_BYTES
        passes = [batch * stream + 2 * min(shard, 5 * self._vectors * at_sites)]
        if on_host and (study.stages or "logprob" in study.probe.baselines):
            passes.append(heavy * (stream + 4 * self.model.vocabulary * LOGIT_COPIES))
        if on_host and {"audits", "arms"} & set(study.stages):
            passes.append(passes[-1] + heavy * stream * config.num_hidden_layers)
        passes.append(passes[0] + 2 * min(4 * self._monitored, MOST_BYTES_IN_MEMORY))  # with a fold; or on disk
        if study.generate:
            passes.append(min(HOST_BYTES, size.tokens * (8 * config.num_hidden_layers * config.hidden_size + at_sites)))
        return max(passes) + self._weights * on_host

    @property
    def memory(self) -> float:
        """Of the host. Two jobs run side by side, each a pass or a fit; the sweep runs on every core."""
        vector, cores = 4 * max(self._sites.values()), self.machine.cores
        own = JOB_BYTES + BYTES_PER_ROW * self.size.rows + BYTES_PER_TOKEN * self.size.tokens
        job = own + max(self._pass_bytes(), FEATURE_COPIES * self._vectors * vector)
        sweep = own + min(cores, self._cells) * SWEEP_COPIES * self._swept * vector
        return LIBRARY_BYTES + max(min(cores, 2) * job, sweep)

    @property
    def device_memory(self) -> float:
        """The least that an accelerator needs: the weights, and the longest text with its gradient."""
        if self.machine.device == "cpu" or not self._weights:
            return 0
        narrower = self.machine.dtype.itemsize / self.model.dtype.itemsize
        return self._weights + self.size.longest * bytes_per_token(self.model)[1] * narrower

    @property
    def cache(self) -> int:
        study, hidden = self.study, self.model.config.hidden_size
        seeds = study.arms.seeds if study.runs else 0
        return cache_bytes(study.probe, self.size, self._sites, hidden, seeds) + int(4 * self._monitored)

    @property
    def disk(self) -> float:
        """With the cache."""
        # LoRA's two matrices, for the layers of four blocks, come to about 80 widths for each unit of rank. A
        # checkpoint holds them again, with two moments of each.
        adapters = len(self.study.runs) * 4 * 4 * 80 * self.study.arms.rank * self.model.config.hidden_size
        return self.cache + adapters + STORED_BYTES_PER_ROW * self.size.rows + STORED_BYTES_PER_TOKEN * self.size.tokens
