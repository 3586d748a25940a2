"""How early in a trace the concept can be read, and when the probe first flags it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probeworks.config.schema import ProbeSettings
from probeworks.data.corpus import Corpus
from probeworks.data.parts import Parts
from probeworks.model.core import Model
from probeworks.model.forward import forward
from probeworks.model.layout import Batch
from probeworks.model.passes import each_batch
from probeworks.probing.experiment import Experiment
from probeworks.probing.features import Features
from probeworks.probing.probe import Probe
from probeworks.probing.wording import fit_text_baseline
from probeworks.results.result import Result
from probeworks.stats.intervals import estimate_rows, median
from probeworks.stats.metrics import auroc, readings_at

SHARES = (0.1, 0.25, 0.5, 0.75, 0.9, 1.0)
TRACE_TOKENS = 32  # read in a typical text, from which one with no answer counts as a trace
REFIT_ROWS = 2000  # of `train`
ByExample = dict[Any, Sequence[np.ndarray]]


def shares_for(corpus: Corpus, asked: Sequence[float] | None) -> list[float]:
    """None where the units are tokens, only one is read, or the labels are numbers."""
    typical = np.median([len(example.read) for example in corpus.examples])
    if corpus.per_token or typical < 2 or not corpus.target.flagging:
        return []
    if asked is None:
        return list(SHARES) if corpus.has_answers or typical >= TRACE_TOKENS else []
    return sorted({*asked, 1.0}) if asked else []


def _up_to(batch: Batch, share: float) -> Batch:
    """A causal model's values for a prefix are the start of those for the whole."""
    return replace(batch, examples=[example.prefix(share) for example in batch.examples])


def _read(model: Model, probe: Probe, rows: Corpus, reduce: Callable[[Tensor, Batch], ByExample]) -> ByExample:
    """One pass up to the probe's site. `reduce` gives arrays for each of a batch's examples, by name."""

    @torch.no_grad()
    def work(batch: Batch) -> ByExample:
        return forward(model, batch, read=[probe.site], reduce=lambda values: reduce(values, batch)).values[probe.site]

    found: dict[Any, dict[int, np.ndarray]] = {}
    for batch, arrays in each_batch(
        model, [example.up_to_last_read() for example in rows.examples], work, edited=False
    ):
        for name, own in arrays.items():
            found.setdefault(name, {}).update(zip(batch.indices, own, strict=True))
    return {name: [own[index] for index in range(len(rows))] for name, own in found.items()}


def _refitted(model: Model, probe: Probe, train: Corpus, shares: Sequence[float]) -> Iterator[tuple[float, Probe]]:
    """For each share, the probe fitted anew to so much of each trace, where that converges."""

    def pooled(values: Tensor, batch: Batch) -> ByExample:
        by_share: ByExample = {}
        for share in shares:
            prefixes = _up_to(batch, share)
            sizes = prefixes.counts.tolist() if probe.keeps_tokens else 1
            by_share[share] = [own.numpy() for own in probe.pool(values, prefixes).cpu().split(sizes)]
        return by_share

    for share, vectors in _read(model, probe, train, pooled).items():
        features = Features.of(np.concatenate(vectors), [each.prefix(share) for each in train.examples], probe.pooling)
        [fitted] = probe.own_learner().fit_path(features, train.labels, [probe.c])
        if fitted is not None:
            yield share, fitted.replace(site=probe.site, pooling=probe.pooling)


def _running_scores(probe: Probe, values: Tensor, batch: Batch) -> Iterator[np.ndarray]:
    """For each example, [read token]: what a monitor would have said by then."""
    for vectors in values[batch.read].split(batch.counts.tolist()):
        yield np.fromiter(map(probe.running(), vectors, probe(vectors).tolist(), strict=True), float)


def _flagging(test: Corpus, running: Sequence[np.ndarray], threshold: float) -> Iterator[dict[str, Any]]:
    """An early score rests on few tokens, so beside the first flag stand the lasting one, and early false alarms."""
    above = [scores > threshold for scores in running]
    is_flagged, ever = np.array([own[-1] for own in above]), np.array([own.any() for own in above])
    yield from estimate_rows({"ever_flagged_fpr": test.jackknife.share(ever, ~test.labels)}, share=1.0)
    if is_flagged.any():
        first = np.array([(own.argmax() + 1) / len(own) for own in above])
        lasting = np.array([(np.flatnonzero(~own).max(initial=-1) + 2) / len(own) for own in above])
        for metric, points in (("first_flagged", first), ("stays_flagged", lasting)):
            yield {"share": 1.0, "metric": metric, **median(points, is_flagged, test.jackknife)._asdict()}


def _text_so_far(model: Model, rows: Corpus, share: float) -> Corpus:
    """Rows whose text is what their tokens spell, so that no later word reaches the baseline."""
    if share == 1:
        return rows
    shortened, examples = [], []
    for row, example in zip(rows.rows, rows.examples, strict=True):
        prefix = example.prefix(share)
        text = " ".join(map(str, prefix.ids)) if row.ids else model.tokenizer.decode(prefix.ids)
        shortened.append(replace(row, text=text))
        examples.append(replace(prefix, seen=(0, len(text))))
    return replace(rows, rows=shortened, examples=examples)


def _text_scores(model: Model, parts: Parts, share: float) -> np.ndarray:
    load, fitted = fit_text_baseline(replace(parts, train=_text_so_far(model, parts.train, share)))
    return load(_text_so_far(model, parts.test, share)).score(fitted)


def prefixes(experiment: Experiment, probe: Probe, settings: ProbeSettings) -> Result:
    """The table `prefixes`: on `test`, the probe as it is, the probe refitted and the text baseline refitted, each
    given only the first so much of the read tokens."""
    shares = shares_for(experiment.parts.train, settings.prefixes)
    if not shares:
        return Result()
    model, parts, test = experiment.model, experiment.parts, experiment.parts.test.as_two_classes()
    parts = replace(parts, train=parts.sample(tokens=probe.keeps_tokens).whole_groups(REFIT_ROWS, parts.seed))
    probe = probe.on(model.device)
    probes: Mapping[tuple[str, float], Probe] = {
        **{("frozen", share): probe for share in shares},
        **{("refit", share): own.on(model.device) for share, own in _refitted(model, probe, parts.train, shares)},
    }

    def scored(values: Tensor, batch: Batch) -> ByExample:
        scores: ByExample = {key: own.scores(values, _up_to(batch, key[1])).tolist() for key, own in probes.items()}
        return scores | {"running": list(_running_scores(probe, values, batch))}

    scores, table = _read(model, probe, test, scored), []
    for share in shares:
        readings = readings_at(test.labels, np.array(scores["frozen", share]), probe.threshold, test.jackknife)
        if ("refit", share) in scores:
            readings["refit_auroc"] = auroc(test.labels, np.array(scores["refit", share]), test.jackknife)
        if "tfidf" in settings.baselines:
            readings["tfidf_auroc"] = auroc(
                test.labels, _text_scores(model, parts.as_two_classes(), share), test.jackknife
            )
        table += estimate_rows(readings, share=share)
    return Result({"prefixes": [*table, *_flagging(test, scores["running"], probe.threshold)]})
