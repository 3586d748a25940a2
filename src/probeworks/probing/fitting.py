"""Fitting the chosen probe on `train`, and setting its thresholds on `calibration`."""

from collections.abc import Mapping
from typing import Any

from probeworks.model.sites import Site
from probeworks.probing.experiment import Experiment
from probeworks.probing.families.one_head import OneHead
from probeworks.probing.features import unit
from probeworks.probing.learner import Learner
from probeworks.probing.probe import Probe
from probeworks.results.result import Result
from probeworks.stats.metrics import strict_threshold


def fit_probe(experiment: Experiment, learner: Learner, choice: Mapping[str, Any], strict_fpr: float) -> Probe:
    """`choice` holds the `site`, `pooling`, `family`, `c` and perhaps a `head`, as the sweep's facts do."""
    parts, corpus = experiment.parts, experiment.corpus
    site = Site.from_json(choice["site"])
    load = experiment.loader(site, choice["pooling"])
    head = None if choice.get("head") is None else (choice["head"], experiment.about["heads"])
    aimed = learner.aimed_at(corpus.target)
    probe = (OneHead(aimed, *head) if head else aimed).fit(load(parts.train), parts.train.labels, choice["c"])
    scores = load(parts.calibration).score(probe)
    threshold = corpus.target.threshold(parts.calibration.labels, scores)
    strict, supported = None, None
    if corpus.target.flagging:
        negatives = parts.strict_negatives(lambda rows: load(rows).score(probe))
        strict, supported = strict_threshold(negatives, strict_fpr, threshold)
    return probe.replace(
        site=site,
        head=head,
        target=corpus.target,
        pooling=choice["pooling"],
        family=choice["family"],
        c=choice["c"],
        learner=learner,
        threshold=threshold,
        spread=float(scores.std()) or 1.0,
        strict_threshold=strict,
        strict_fpr=supported,
        flags=corpus.target.flags,
        form=experiment.form,
    )


def _mean_difference_cosine(experiment: Experiment, probe: Probe) -> float | None:
    """On `train`, in the model's own coordinates."""
    if probe.direction is None:
        return None
    train = experiment.parts.sample(tokens=probe.keeps_tokens)
    difference = experiment.features(train, probe).class_difference(train.positives)
    return float(unit(probe.direction) @ unit(difference))


def describe_probe(experiment: Experiment, probe: Probe) -> Result:
    """Its row of probe.csv."""
    blocks = experiment.about["blocks"]
    where = {"site": probe.site.kind, "layer": probe.site.layer, "blocks": blocks, "pooling": probe.pooling}
    thresholds = {"threshold": probe.threshold, "spread": probe.spread, "strict_threshold": probe.strict_threshold}
    row = {**where, "c": None, **thresholds, "family": probe.family, (probe.learner or Learner).setting: probe.c}
    row["mean_difference_cosine"] = _mean_difference_cosine(experiment, probe)
    row |= {"head": probe.head[0]} if probe.head else {}
    return Result(
        {"probe": [row]},
        facts={"is_linear": probe.direction is not None, "stack": str(probe.site) if len(probe.site.parts) > 1 else ""},
    )
