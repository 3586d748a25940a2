"""The readings that need the model once more: token scores to show, log-probability and random weights."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from probeworks.model.loading import randomise
from probeworks.probing.apply import score_examples, tokenise_for
from probeworks.probing.corpus import Corpus
from probeworks.probing.evaluation import Assessment
from probeworks.probing.features import Features
from probeworks.stages.probed import Probed
from probeworks.stats.intervals import estimate_rows
from probeworks.workflow.context import Context

SHOWN_ROWS, SHOWN_TOKENS = 6, 80


def _token_rows(inputs: Probed) -> Iterator[dict[str, Any]]:
    """A few test rows, chosen by a hash and not by how they look."""
    shown, probe, classes = (
        inputs.parts.test.spread(SHOWN_ROWS, inputs.study.seed),
        inputs.probe,
        inputs.data["classes"],
    )
    examples = shown.examples if shown.per_token else tokenise_for(probe, inputs.model, shown.rows)
    for line, (row, labelled, example) in enumerate(zip(shown.rows, shown.examples, examples, strict=True)):
        scores = score_examples(replace(probe, pooling="none"), inputs.model, [example])
        labels = np.resize(labelled.labels, len(scores))
        for token, piece, score, label in list(zip(example.read, example.pieces, scores, labels, strict=True))[
            -SHOWN_TOKENS:
        ]:
            yield {
                "line": line,
                "row": row.number,
                "token": token,
                "piece": piece,
                "score": score,
                "label": classes[label],
            }


def _surprisal_baseline(inputs: Probed) -> Assessment:
    def load(corpus: Corpus) -> Features:
        tokens = inputs.store.features(corpus.examples, inputs.surprisal, "none")
        if corpus.per_token:
            return tokens
        rows = np.split(tokens.values[:, 0], np.cumsum([len(example.read) for example in corpus.examples])[:-1])
        return Features(np.array([(row.mean(), row.sum(), row[-1]) for row in rows]))

    return Assessment.tuned(inputs.surprisal_parts, load, [1.0])


def _random_weights_baseline(inputs: Probed) -> Assessment:
    seed, probe = inputs.study.seed, inputs.probe
    store = inputs.store_for(cache(lambda: randomise(inputs.model, seed)), "random weights", seed)
    store.fill(inputs.corpus.part().examples, [probe.site], [probe.pooling])
    return Assessment.tuned(
        inputs.parts,
        lambda rows: store.features(rows.examples, probe.site, probe.pooling),
        inputs.study.probe.c,
    )


def run(context: Context) -> None:
    inputs, settings = Probed(context), context.study.probe
    context.table("tokens", _token_rows(inputs))
    own = Assessment.of(inputs.parts, inputs.features, inputs.probe).metrics["auroc"]
    # Random weights come last, as they take the real ones' memory.
    makers = {"logprob": _surprisal_baseline, "random_weights": _random_weights_baseline}
    baselines = {name: make(inputs) for name, make in makers.items() if name in settings.baselines}
    context.table(
        "metrics", [row for name, other in baselines.items() for row in other.rows(name, settings.strict_fpr)]
    )
    leads = [
        estimate_rows({"auroc": own - other.metrics["auroc"]}, subject=name)[0] for name, other in baselines.items()
    ]
    context.table("comparisons", leads)
