"""What a study would read and roughly what it would cost, before any model is loaded."""

import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
import transformers

from probeworks.cache.contents import cache_bytes, require_room
from probeworks.config.loading import load_study
from probeworks.config.schema import ModelSpec, Study
from probeworks.data.dataset import Dataset, load_dataset
from probeworks.model.core import Model
from probeworks.model.files import locate
from probeworks.model.loading import choose_device, choose_dtype, load_tokenizer, unsupported
from probeworks.sites import POSITIONS, RESIDUAL
from probeworks.stages.tokenise import examples_for
from probeworks.workflow.cost import rows_passed
from probeworks.workflow.launch import StudySource
from probeworks.workflow.places import Results
from probeworks.workflow.plan import Plan

SECONDS_PER_JOB = 3
EFFICIENCY = 0.75  # of a plain matrix product's rate


def _flops_per_second(device: torch.device, dtype: torch.dtype) -> float:
    size = 1024 if device.type == "cpu" else 8192
    matrix = torch.ones(size, size, device=device, dtype=dtype)
    float((matrix @ matrix)[0, 0])
    started = time.perf_counter()
    for _ in range(8):
        float((matrix @ matrix)[0, 0])
    return 8 * 2 * size**3 / (time.perf_counter() - started)


def _skeleton(spec: ModelSpec) -> Model:
    """The model's shape and tokenizer, with no weights."""
    folder, trust = locate(spec.name, spec.revision, weights=False), spec.trust_remote_code
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust)
        with torch.device("meta"):
            network = transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=trust)
        return Model(network, load_tokenizer(folder, trust), [])
    except (OSError, ValueError) as error:
        raise unsupported(spec.name, error) from error


def _data_lines(dataset: Dataset) -> Iterator[str]:
    facts = dataset.facts
    yield f"Rows      {facts['rows']:,}"
    yield "Classes   " + ", ".join(
        f"{name!r} {count:,}{' (flagged)' * (name in facts['flagged'])}" for name, count in facts["class_rows"].items()
    )
    yield f"Groups    {facts['groups']:,}"
    yield f"Copies    {facts['copies']:,} exact, {facts['near_copies']:,} near"
    yield "Split     " + ", ".join(
        f"{part} {n['rows']:,} rows in {n['groups']:,} groups" for part, n in facts["parts"].items()
    )
    yield from (
        f"Transfer  {name}: {n['rows']:,} rows, {n['overlapping']:,} overlapping"
        for name, n in facts["transfer"].items()
    )
    if crossed := sum(facts["crossings"].values()):
        yield f"Leak      {crossed:,} groups or copies cross the data's own split"
    yield from (f"Note      {note}" for note in facts["notes"])


def _model_lines(plan: Plan, study: Study, spec: ModelSpec, dataset: Dataset) -> Iterator[str]:
    model, probing = _skeleton(spec), study.probe
    by_row, facts = examples_for(model, spec, study, dataset.rows, dataset.facts)
    examples, config = list(by_row.values()), model.config
    lengths, first = [len(example.ids) for example in examples], examples[0]
    shown = [
        (model.tokenizer.decode([id_]) if model.tokenizer else str(id_), at in first.read)
        for at, id_ in enumerate(first.ids)
    ]
    yield f"\nModel     {spec.name}: {config.num_hidden_layers} blocks of width {config.hidden_size}"
    yield (
        f"Lengths   median {np.median(lengths):.0f} tokens, longest {max(lengths)}, limit {facts['limit']}; "
        f"{facts['cut']} cut, {facts['dropped']} dropped"
    )
    yield (
        "Example   "
        + " ".join(f"[{piece!r}]" if read else repr(piece) for piece, read in shown[:80])
        + "  (read tokens in brackets)"
    )

    layers = config.num_hidden_layers + 1 if probing.layers == "all" else len(probing.layers)
    sites = sum(layers if kind in (RESIDUAL, "attention", "mlp") else 1 for kind in probing.sites)
    disk = cache_bytes(examples, sites, ["none"] if dataset.facts["per_token"] else probing.pooling, config.hidden_size)
    disk += cache_bytes(
        examples[: probing.position_rows * (not dataset.facts["per_token"])], sites, list(POSITIONS), config.hidden_size
    )
    require_room(Path(study.cache.folder).expanduser() if study.cache.folder else plan.results.root / "cache", disk)
    device = choose_device(spec.device)
    dtype, jobs = choose_dtype(spec.dtype, device), [job for job in plan.jobs.values() if job.model == spec]
    tokens = sum(rows_passed(study, job.stage, len(examples)) for job in jobs) * np.mean(lengths)
    arithmetic = (
        2
        * tokens
        * model.network.num_parameters(exclude_embeddings=True)
        / (EFFICIENCY * _flops_per_second(device, dtype))
    )
    memory = model.network.num_parameters() * dtype.itemsize + 3 * 4 * facts["vectors"] * config.hidden_size + 1.2e9
    minutes = (arithmetic + SECONDS_PER_JOB * len(jobs)) / 60
    yield (
        f"Estimate  about {max(minutes, 1):.0f} min on this {device.type}, {memory / 1e9:.1f} GB of memory per job, "
        f"{disk / 1e9:.2f} GB of disk"
    )


def check(study: StudySource, *, set: Iterable[str] = ()) -> str:
    """Read and tokenise a study's data, and describe it and the likely cost. Raises on any problem found."""
    loaded = load_study(study, set)
    plan = Plan(Results.named(loaded.name), loaded)
    dataset = load_dataset(loaded, plan.results.downloads)
    return "\n".join(
        [*_data_lines(dataset), *(line for spec in loaded.models for line in _model_lines(plan, loaded, spec, dataset))]
    )
