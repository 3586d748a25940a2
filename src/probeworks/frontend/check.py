"""What a study would read and roughly what it would cost, before any model is loaded."""

from collections.abc import Iterable, Iterator

import numpy as np

from probeworks.arms.penalties import penalty_for
from probeworks.cache.contents import require_room
from probeworks.config.loading import load_study
from probeworks.config.schema import ModelSpec, Study
from probeworks.data.dataset import Dataset, load_dataset
from probeworks.data.relations import describe_links
from probeworks.frontend.estimate import estimate
from probeworks.model.examples import corpus_for
from probeworks.model.loading import load_skeleton
from probeworks.probing.families.listing import learner_for
from probeworks.results.contents import extra_entries
from probeworks.workflow.launch import StudySource
from probeworks.workflow.places import cache_folder, downloads_folder, results_folder


def _data_lines(dataset: Dataset) -> Iterator[str]:
    facts = dataset.facts
    yield f"Rows      {facts['rows']:,}"
    yield "Classes   " + ", ".join(
        f"{name!r} {count:,}{' (flagged)' * (name in facts['flagged'])}" for name, count in facts["class_rows"].items()
    )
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


def _model_lines(study: Study, spec: ModelSpec, dataset: Dataset) -> Iterator[str]:
    model = load_skeleton(spec)
    corpus, facts = corpus_for(model, spec, study, dataset.rows, dataset.facts)
    examples, config = corpus.examples, model.config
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

    cost = estimate(model, spec, study, corpus)
    require_room(cache_folder(results_folder(study.name), study.cache), cost.cache)
    yield (
        f"Estimate  about {max(cost.minutes, 1):.0f} min on this {cost.device}, {cost.memory / 1e9:.1f} GB of memory, "
        f"{cost.disk / 1e9:.2f} GB of disk"
    )


def check(study: StudySource, *, set: Iterable[str] = ()) -> str:
    """Read and tokenise a study's data, and describe it and the likely cost. Raises on any problem."""
    loaded = load_study(study, set)
    extra_entries(loaded)
    for family in loaded.probe.families:
        learner_for(family)
    for arm in loaded.arms.names:
        penalty_for(arm, loaded.arms.extra)
    dataset = load_dataset(loaded, downloads_folder(results_folder(loaded.name)))
    lines = list(_data_lines(dataset))
    for spec in loaded.models:
        lines += _model_lines(loaded, spec, dataset)
    return "\n".join(lines)
