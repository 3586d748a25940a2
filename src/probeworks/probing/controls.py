"""The readings that need the model once more: token scores to show, and three baselines."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from probeworks.cache.activations import Request
from probeworks.cache.contents import surprisal_parts
from probeworks.config.schema import ProbeSettings
from probeworks.data.corpus import Corpus
from probeworks.model.loading import randomise
from probeworks.model.sites import SURPRISAL, Site
from probeworks.probing.evaluation import Assessment, compare
from probeworks.probing.experiment import Experiment
from probeworks.probing.features import Features
from probeworks.probing.probe import Probe
from probeworks.probing.prompt import against_prompt
from probeworks.results.result import Result

SHOWN_ROWS, SHOWN_TOKENS = 6, 160


def _token_rows(experiment: Experiment, probe: Probe) -> Iterator[dict[str, Any]]:
    """A few test rows, chosen by a hash and not by how they look."""
    shown = experiment.parts.test.spread(SHOWN_ROWS, experiment.seed)
    examples = shown.examples if shown.per_token else probe.form.examples(experiment.model, shown.rows)
    for line, example in enumerate(examples):
        scores = probe.by_token().score_examples(experiment.model, [example])
        classes = np.resize(shown.examples[line].labels, len(scores))
        for index in range(len(scores))[-SHOWN_TOKENS:]:
            where = {"line": line, "row": shown.rows[line].number, "token": example.read[index]}
            label = (
                shown.target.classes[classes[index]] if shown.target.flagging else f"{shown.rows[line].numbers[0]:g}"
            )
            yield {**where, "piece": example.pieces[index], "score": scores[index], "label": label}


def _logprob_baseline(experiment: Experiment) -> Assessment:
    """On each token's surprisal or, for a row, on their mean, their sum and the last."""
    load_tokens = experiment.loader(Site(experiment.about["blocks"], SURPRISAL), "none")

    def load(rows: Corpus) -> Features:
        tokens = load_tokens(rows)
        if rows.per_token:
            return tokens
        ends = np.cumsum([len(example.read) for example in rows.examples])
        by_row = np.split(tokens.values[:, 0], ends[:-1])
        return Features(np.array([(row.mean(), row.sum(), row[-1]) for row in by_row]))

    return Assessment.tuned(surprisal_parts(experiment.parts), load, [1.0])


def _random_weights_baseline(experiment: Experiment, probe: Probe, settings: ProbeSettings) -> Assessment:
    seed = experiment.seed
    untrained = experiment.activations.of_another(f"random-{seed}", lambda: randomise(experiment.model, seed))
    untrained.fill(Request(experiment.corpus.part().examples, [probe.site], [probe.pooling]))

    def load(rows: Corpus) -> Features:
        return untrained.features(rows.examples, probe.site, probe.pooling)

    return Assessment.tuned(experiment.parts, load, settings.c, probe.own_learner())


def controls(experiment: Experiment, probe: Probe, settings: ProbeSettings) -> Result:
    """With the `random_weights` baseline, the experiment's model gives up its weights to make room."""
    tokens = Result({"tokens": [] if experiment.about.get("imported") else list(_token_rows(experiment, probe))})
    own = Assessment.of(experiment.parts, experiment.loader(probe.site, probe.pooling), probe)
    answers = against_prompt(experiment, probe, settings)
    baselines = {}
    if "logprob" in settings.baselines:
        baselines["logprob"] = _logprob_baseline(experiment)
    if "random_weights" in settings.baselines:
        baselines["random_weights"] = _random_weights_baseline(experiment, probe, settings)
    return tokens | answers | compare(own, baselines, settings.strict_fpr)
