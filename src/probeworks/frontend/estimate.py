"""Roughly how much time, memory and disk one model's part of a study takes, from its shape and the data's size."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

from probeworks.cache.activations import SHARD_BYTES
from probeworks.cache.contents import cache_bytes
from probeworks.config.monitor import BURIAL
from probeworks.config.schema import ModelSpec, Study
from probeworks.data.corpus import Corpus
from probeworks.data.split import TRAIN
from probeworks.generation.answering import HOST_BYTES
from probeworks.model.capacity import MOST_TOKENS
from probeworks.model.core import Model
from probeworks.model.loading import choose_device, choose_dtype
from probeworks.model.sites import LAYER_KINDS, RESIDUAL, Site, stored_pooling
from probeworks.probing.features import MOST_BYTES_IN_MEMORY
from probeworks.probing.prefixes import shares_for
from probeworks.workflow.machine import usable_cores
from probeworks.workflow.resources import rows_passed

SECONDS_PER_JOB = 3
EFFICIENCY = 0.75  # of a plain matrix product's rate
LIBRARY_BYTES, JOB_BYTES = 1.0e9, 0.1e9  # Snakemake and the libraries, which jobs share; and each job's own
BYTES_PER_ROW, BYTES_PER_TOKEN = 3000, 150  # as Python objects
STORED_BYTES_PER_ROW, STORED_BYTES_PER_TOKEN = 600, 50  # as JSON, under work/
# How many arrays of each size exist at once.
STREAM_COPIES, LOGIT_COPIES, FEATURE_COPIES, SWEEP_COPIES = 20, 3, 2.5, 4


@dataclass(frozen=True)
class Estimate:
    device: str
    minutes: float
    memory: float  # in bytes, of all the jobs that run at once
    cache: int
    disk: float  # with the cache


def _flops_per_second(device: torch.device, dtype: torch.dtype) -> float:
    size = 1024 if device.type == "cpu" else 8192
    matrix = torch.ones(size, size, device=device, dtype=dtype)
    float((matrix @ matrix)[0, 0])
    started = time.perf_counter()
    for _ in range(8):
        float((matrix @ matrix)[0, 0])
    return 8 * 2 * size**3 / (time.perf_counter() - started)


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


def _monitored(study: Study, corpus: Corpus) -> float:
    """The tokens that the monitor is trained on: three copies of `train`, and its burials."""
    rows, settings = corpus.part(TRAIN) or corpus, study.monitor
    is_buried = settings.stresses is None or BURIAL in settings.stresses
    return min(settings.tokens, 3 * sum(len(example.read) for example in rows.examples) + 120 * len(rows) * is_buried)


def _memory(model: Model, study: Study, corpus: Corpus, widths: Mapping[Site, int], weights: int, batch: int) -> float:
    """Two jobs run side by side, each either a pass through the model or a fit; the sweep runs on every core."""
    config, lengths = model.config, [len(example.ids) for example in corpus.examples]
    unpooled = corpus.per_token or "none" in map(stored_pooling, study.probe.pooling)
    vectors = sum(len(example.read) for example in corpus.examples) if unpooled else len(corpus)
    batch = min(max(batch, *lengths), sum(lengths))
    heavy = min(max(batch // 2, *lengths), batch)  # of passes that keep gradients or every token's logits
    stream = 4 * config.hidden_size * STREAM_COPIES
    shard = min(SHARD_BYTES + 4 * batch * sum(widths.values()) * unpooled, 20 * vectors * sum(widths.values()))
    passes = [batch * stream + 2 * shard]
    if study.stages or "logprob" in study.probe.baselines:
        passes.append(heavy * (stream + 4 * model.vocabulary * LOGIT_COPIES))
    if {"audits", "arms"} & set(study.stages):
        passes.append(passes[-1] + heavy * stream * config.num_hidden_layers)
    if "monitor" in study.stages and not corpus.per_token:  # an ensemble's features and a fold of them; or on disk
        passes.append(2 * min(4 * 3 * _monitored(study, corpus) * config.hidden_size, MOST_BYTES_IN_MEMORY) + passes[0])
    if study.generate:
        passes.append(
            min(
                HOST_BYTES,
                4 * sum(lengths) * (2 * config.num_hidden_layers * config.hidden_size + sum(widths.values())),
            )
        )
    vector = 4 * max(widths.values())
    own = JOB_BYTES + BYTES_PER_ROW * len(corpus) + BYTES_PER_TOKEN * sum(lengths)
    job = own + max(weights + max(passes), weights / 2 + FEATURE_COPIES * vectors * vector)
    cells = len(widths) * len(study.probe.pooling)
    sweep = own + min(usable_cores(), cells) * SWEEP_COPIES * min(vectors, study.probe.sweep_vectors) * vector
    return LIBRARY_BYTES + max(min(usable_cores(), 2) * job, sweep)


def _jobs(study: Study, corpus: Corpus) -> list[str]:
    """The rule of each job that runs for one model."""
    jobs = ["tokenise", *["cache"] * study.cache.shards, "readability", "probe", "predict", "controls", "leakage"]
    jobs += study.audit_names
    jobs += ["prefixes"] if shares_for(corpus, study.probe.prefixes) else []
    jobs += ["generate"] * study.cache.shards if study.generate else []
    jobs += ["forecast", *["arm"] * (len(study.runs) + 1), "outcome"] if study.runs else []
    jobs += ["head_steering"] if study.probes_heads else []
    if "monitor" in study.stages and not corpus.per_token and corpus.target.flagging:
        jobs += ["monitor", "stress", "text_attack", *["monitor_arms"] * bool(study.runs)]
    return [*jobs, "heads"] if "heads" in study.stages else jobs


def estimate(model: Model, spec: ModelSpec, study: Study, corpus: Corpus) -> Estimate:
    """`model` needs no weights."""
    jobs = _jobs(study, corpus)
    device = choose_device(spec.device)
    dtype, widths = choose_dtype(spec.dtype, device), _widths(model, study)
    tokens = sum(len(example.ids) for example in corpus.examples)
    passed = sum(rows_passed(study, rule, len(corpus), tokens / len(corpus)) for rule in jobs) * tokens / len(corpus)
    operations = 2 * passed * model.network.num_parameters(exclude_embeddings=True)
    seconds = operations / (EFFICIENCY * _flops_per_second(device, dtype)) + SECONDS_PER_JOB * len(jobs)
    batch = model.tokens_per_batch if device.type == "cpu" else MOST_TOKENS
    memory = _memory(model, study, corpus, widths, model.network.num_parameters() * dtype.itemsize, batch)
    cache = cache_bytes(study.probe, corpus, widths, model.config.hidden_size, study.arms.seeds if study.runs else 0)
    cache += 4 * 3 * _monitored(study, corpus) * model.config.hidden_size if "monitor" in jobs else 0  # three layers
    # LoRA's two matrices, for the layers of four blocks, come to about 80 widths for each unit of rank. A
    # checkpoint holds them again, with two moments of each.
    adapters = len(study.runs) * 4 * 4 * 80 * study.arms.rank * model.config.hidden_size
    work = STORED_BYTES_PER_ROW * len(corpus) + STORED_BYTES_PER_TOKEN * tokens
    return Estimate(device.type, seconds / 60, memory, cache, cache + adapters + work)
