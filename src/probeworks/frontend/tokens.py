"""What another program must give the model, to make a study's activations."""

from collections.abc import Iterable
from typing import Any

from probeworks.cache.contents import share_of
from probeworks.common.errors import StudyError
from probeworks.config.loading import load_study
from probeworks.data.dataset import load_dataset
from probeworks.model.examples import corpus_for
from probeworks.model.loading import load_skeleton
from probeworks.workflow.launch import StudySource
from probeworks.workflow.places import downloads_folder, results_folder


def tokens(study: StudySource, *, set: Iterable[str] = ()) -> list[dict[str, Any]]:
    """Each distinct sequence, as far as its last read token: `model`, `token_ids` [token], and `read` [token], which
    is 1 where the probe reads. No weights are loaded."""
    loaded, lines = load_study(study, set), []
    if loaded.generate:
        raise StudyError("This study's tokens are not known until the model has answered. Run it first.")
    dataset = load_dataset(loaded, downloads_folder(results_folder(loaded.name)))
    for spec in loaded.models:
        corpus, _ = corpus_for(load_skeleton(spec), spec, loaded, dataset.rows, dataset.facts)
        for example in share_of([example.up_to_last_read() for example in corpus.examples], 0, 1):
            read = frozenset(example.read)
            mask = [int(position in read) for position in range(len(example.ids))]
            lines.append({"model": spec.label, "token_ids": list(example.ids), "read": mask})
    return lines
