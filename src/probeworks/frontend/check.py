"""What a study would read and roughly what it would cost, before any model is loaded."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch

from probeworks.arms.penalties import penalty_for
from probeworks.cache.contents import require_room
from probeworks.cache.imported import describe_dump
from probeworks.common.errors import listing
from probeworks.config.loading import load_study
from probeworks.config.schema import ModelSpec, Study
from probeworks.data.corpus import Corpus
from probeworks.data.dataset import Dataset, load_dataset
from probeworks.data.labelling import describe_labels
from probeworks.data.relations import describe_links
from probeworks.data.rows import Row
from probeworks.data.size import Size
from probeworks.frontend.estimate import Estimate, Machine
from probeworks.generation.answering import prompt_ids
from probeworks.generation.grading import check_study
from probeworks.generation.prompts import Prompt, read_prompts
from probeworks.model.chat_tokens import CHAT_COUNTS
from probeworks.model.core import Model
from probeworks.model.example import Example
from probeworks.model.examples import corpus_for
from probeworks.model.loading import load_skeleton
from probeworks.monitoring.stresses import own_stress
from probeworks.monitoring.traffic import load_traffic
from probeworks.probing.families.listing import learner_for
from probeworks.results.contents import extra_entries
from probeworks.workflow.launch import StudySource
from probeworks.workflow.places import cache_folder, downloads_folder, results_folder

SHOWN_PARTS, SHOWN_CHARACTERS = 80, 240


def _data_lines(dataset: Dataset) -> Iterator[str]:
    facts = dataset.facts
    yield f"Rows      {facts['rows']:,}"
    yield describe_labels(facts)
    yield f"Groups    {facts['groups']:,}"
    yield from (f"Linked    {line}" for line in list(describe_links(facts["links"])) or ["no two rows"])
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


def _shortened(text: str) -> str:
    half = SHOWN_CHARACTERS // 2
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:half]} … {text[-half:]}"


def _shown(model: Model, example: Example, *, by_token: bool) -> str:
    """The model's input, as tokens or as runs of them, with those that are read in brackets."""
    read, parts = set(example.read), []
    for is_read, run in groupby(range(len(example.ids)), read.__contains__):
        ids = [example.ids[at] for at in run]
        for some in [[id_] for id_ in ids] if by_token else [ids]:
            text = _shortened(model.tokenizer.decode(some) if model.tokenizer else " ".join(map(str, some)))
            parts.append(f"[{text!r}]" if is_read else repr(text))
    half = SHOWN_PARTS // 2
    return " ".join(parts if len(parts) <= SHOWN_PARTS else [*parts[:half], "…", *parts[-half:]])


def _example_lines(model: Model, corpus: Corpus, facts: Mapping[str, Any]) -> Iterator[str]:
    lengths = [len(example.ids) for example in corpus.examples]
    yield (
        f"Lengths   median {np.median(lengths):.0f} tokens, longest {max(lengths)}, limit {facts['limit']}; "
        f"{facts['cut']} cut, {facts['dropped']} dropped"
    )
    yield from (f"Template  {facts[what]:,} {said}" for what, said in CHAT_COUNTS.items() if facts[what])
    kinds = [len({piece.kind for piece in row.chat.pieces}) if row.chat else 0 for row in corpus.rows]
    richest = int(np.argmax(kinds))
    by_token = corpus.rows[richest].chat is None and lengths[richest] <= SHOWN_PARTS
    yield f"Example   {_shown(model, corpus.examples[richest], by_token=by_token)}  (read tokens in brackets)"


def _longest_answers(model: Model, study: Study, prompts: Sequence[Prompt]) -> Corpus:
    """A stand-in for what will be generated, in which every answer reaches the limit."""
    assert study.generate
    most, examples = study.generate.max_new_tokens, []
    for ids in prompt_ids(model, prompts, most, study.data.chat_arguments):
        read = tuple(range(len(ids), len(ids) + most))
        examples += [Example(ids + (n,) * most, read, (0,), prompt=len(ids)) for n in range(study.generate.samples)]
    return Corpus([Row("")] * len(examples), examples, per_token=study.data.level == "token")


def _model_lines(study: Study, spec: ModelSpec, data: Dataset | Sequence[Prompt]) -> Iterator[str]:
    model = load_skeleton(spec)
    yield f"\nModel     {spec.name}: {model.config.num_hidden_layers} blocks of width {model.config.hidden_size}"
    if isinstance(data, Dataset):
        corpus, facts = corpus_for(model, spec, study, data.rows, data.facts)
        yield from _example_lines(model, corpus, facts)
        if spec.activations:
            sites, about = describe_dump(model, spec, corpus, study.probe)
            yield f"Files     hold every row in {about['dtype']}, at the layers {listing(site.layer for site in sites)}"
            probing = study.probe.model_copy(update={"layers": [site.layer for site in sites]})
            study = study.model_copy(update={"probe": probing})
    else:
        corpus = _longest_answers(model, study, data)
        first = corpus.examples[0]
        yield f"Example   {_shown(model, Example(first.ids[: first.prompt], ()), by_token=False)}  (the answer follows)"
    cost = Estimate(model, study, Size.of(corpus), machine := Machine.here(spec))
    require_room(cache_folder(results_folder(study.name), study.cache), cost.cache)
    needs = [f"about {max(cost.minutes, 1):.0f} min on this {machine.device}", f"{cost.memory / 1e9:.1f} GB of memory"]
    needs += [f"at least {cost.device_memory / 1e9:.1f} GB on the device"] if cost.device_memory else []
    needs += [f"{cost.disk / 1e9:.2f} GB of disk"]
    needs += ["if every answer reaches the limit"] if study.generate else []
    yield f"Estimate  {', '.join(needs)}"
    has_bfloat16 = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    if machine.device == "cpu" and has_bfloat16 and spec.dtype == "auto" and not spec.activations:
        yield "Note      With this CPU's instructions, dtype: bfloat16 should be faster, for slightly other scores."


def check(study: StudySource, *, set: Iterable[str] = ()) -> str:
    """Read and tokenise a study's data, and describe it and the likely cost. Raises on any problem."""
    loaded = load_study(study, set)
    extra_entries(loaded)
    for family in (*loaded.probe.families, *loaded.monitor.families):
        learner_for(family)
    for stress in loaded.monitor.stresses or ():
        if not isinstance(stress, str):
            own_stress(stress)
    for arm in loaded.arms.names:
        penalty_for(arm, loaded.arms.extra)
    data: Dataset | list[Prompt]
    downloads = downloads_folder(results_folder(loaded.name))
    if loaded.generate:
        data, notes = read_prompts(loaded.data, loaded.seed, downloads)
        check_study(loaded, data)
        lines = [f"Prompts   {len(data):,}, for {len(data) * loaded.generate.samples:,} answers by each model"]
        lines += [f"Note      {note}" for note in notes]
    else:
        data = load_dataset(loaded, downloads)
        lines = list(_data_lines(data))
        if "monitor" in loaded.stages and loaded.monitor.traffic:
            traffic = load_traffic(loaded, data)
            lines += [
                f"Traffic   {len(traffic.rows):,} rows",
                *(f"Note      {note}" for note in traffic.facts["notes"]),
            ]
    for spec in loaded.models:
        lines += _model_lines(loaded, spec, data)
    return "\n".join(lines)
