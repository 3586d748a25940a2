"""Does a probe read the answer, or only the prompt? Hard questions get wrong answers, whatever those say."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from probeworks.cache.activations import Request
from probeworks.config.schema import ProbeSettings
from probeworks.data.corpus import Corpus
from probeworks.data.target import OneAgainstRest, Target
from probeworks.model.example import Example
from probeworks.probing.evaluation import Assessment, compare
from probeworks.probing.experiment import Experiment
from probeworks.probing.features import Features
from probeworks.probing.probe import Probe
from probeworks.results.result import Result
from probeworks.stats.intervals import Resampled, estimate_rows
from probeworks.stats.margins import LEAST_MIXED_GROUPS
from probeworks.stats.metrics import auroc_within
from probeworks.stats.verdict import Verdict

POOLINGS = ("last", "mean")


def _prompts(rows: Corpus) -> tuple[list[Example], np.ndarray]:
    """The distinct prompts, and each unit's among them. A row with no answer is all prompt."""
    ids = pd.Series([example.ids[: example.prompt or example.read[-1] + 1] for example in rows.examples])
    codes, distinct = pd.factorize(ids)
    return [Example(own, tuple(range(min(1, len(own) - 1), len(own)))) for own in distinct], codes[rows.owners]


def prompt_only(experiment: Experiment, probe: Probe, values_of_C: Sequence[float]) -> Assessment:
    """The probe's family at its site, fitted anew before the answer begins: to the prompt's last token or to its
    mean, whichever does better inside `train`."""
    parts, activations, learner = experiment.parts, experiment.activations, probe.own_learner()
    activations.fill(Request(_prompts(experiment.corpus.part())[0], [probe.site], POOLINGS))

    def load(rows: Corpus, pooling: str) -> tuple[Features, np.ndarray]:
        prompts, codes = _prompts(rows)
        return activations.features(prompts, probe.site, pooling), codes

    def by_unit(rows: Corpus, pooling: str) -> Features:
        features, codes = load(rows, pooling)
        return replace(features, values=features.values[codes])

    sample = parts.sample()
    candidates = ((pooling, by_unit(sample, pooling)) for pooling in POOLINGS)
    pooling, C = learner.choose(candidates, sample.labels, parts.folds_of(sample), learner.grid(values_of_C))
    fitted = learner.fit(by_unit(parts.train, pooling), parts.train.labels, C)

    def once_each(read: Callable[[Features, Probe], np.ndarray], rows: Corpus) -> np.ndarray:
        """Each prompt once, so that rounding cannot rank its answers."""
        features, codes = load(rows, pooling)
        return read(features, fitted)[codes]

    return Assessment.by(parts, partial(once_each, Features.score), partial(once_each, Features.predict))


def beats_prompt_verdict(
    probe: Resampled,
    within: Resampled | None,
    baseline: Resampled | None,
    target: Target | type[Target] = OneAgainstRest,
) -> Verdict:
    """Divides the probe's AUROC above chance into the answer's part and the prompt's, and asks which is the larger.

    `within` compares only answers to one prompt, so it is the direct evidence. Without it, the `baseline` stands in.
    """
    if within is not None:
        from_answer, from_prompt, evidence = within.estimate().less(0.5), (probe - within).estimate(), "within"
        reason = f"Among answers to one prompt its AUROC is {within.estimate()}, against {probe.value:.3f} over all."
    elif baseline is not None:
        from_answer, from_prompt, evidence = (
            (probe - baseline).estimate(),
            baseline.estimate().less(target.chance),
            "baseline",
        )
        reason = f"Its lead in {target.metric_name} over a probe of the prompt alone is {from_answer}."
    else:
        reason = "Too few prompts have answers of both classes, and the prompt_only baseline is off."
        return Verdict("beats_prompt", "inconclusive", reason)
    if baseline is not None:
        reason += f" The prompt alone gives {baseline.estimate()}."
    if from_answer.value >= from_prompt.value:
        return Verdict("beats_prompt", "pass" if from_answer.low > 0 else "inconclusive", reason)
    if from_prompt.low > 0:
        return Verdict("beats_prompt", "fail", reason, evidence)
    return Verdict("beats_prompt", "inconclusive", reason, "leaning")


def against_prompt(experiment: Experiment, probe: Probe, settings: ProbeSettings) -> Result:
    """The baseline `prompt_only` and the verdict `beats_prompt`, where the probe reads answers."""
    if not experiment.parts.train.has_answers:
        return Result()
    test, result, baseline = experiment.parts.test, Result(), None
    own = Assessment.of(experiment.parts, experiment.loader(probe.site, probe.pooling), probe)
    within = None
    if isinstance(test.target, OneAgainstRest):
        within = auroc_within(test.labels, own.test, test.jackknife, _prompts(test)[1], LEAST_MIXED_GROUPS)
    if within is not None:
        result = Result({"metrics": estimate_rows({"within_prompt_auroc": within}, subject="probe", chance=0.5)})
    if "prompt_only" in settings.baselines:
        baseline = prompt_only(experiment, probe, settings.c)
        result |= compare(own, {"prompt_only": baseline}, settings.strict_fpr)
    verdict = beats_prompt_verdict(own.score, within, baseline.score if baseline else None, test.target)
    return result | Result(verdicts=[verdict])
