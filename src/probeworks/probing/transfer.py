"""Scoring other datasets with the frozen probe, and probes fitted on them with one another."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from probeworks.config.schema import MAIN
from probeworks.data.split import CALIBRATION, TEST, TRAIN
from probeworks.probing.corpus import Corpus
from probeworks.probing.evaluation import readable_verdict
from probeworks.probing.features import Features, Linear
from probeworks.probing.fit import fit
from probeworks.probing.probe import Probe
from probeworks.stats.intervals import Estimate, Resampled, estimate_rows
from probeworks.stats.metrics import auroc, balanced_threshold
from probeworks.verdict import Verdict


def _has_both(corpus: Corpus) -> bool:
    return bool(corpus.truth.any() and not corpus.truth.all())


def _readings(corpus: Corpus, scores: np.ndarray, threshold: float) -> dict[str, Resampled]:
    """Only those that the set's classes allow."""
    sides = {"recall": corpus.truth, "fpr": ~corpus.truth}
    rates = {name: corpus.jackknife.share(scores > threshold, side) for name, side in sides.items() if side.any()}
    return {"auroc": auroc(corpus.truth, scores, corpus.jackknife), **rates} if _has_both(corpus) else rates


def _held_out(corpus: Corpus, trained_on: str, tested_on: str, threshold_set: str | None) -> Corpus:
    """The frozen probe meets every row unrelated to its training data; the others meet `test` parts."""
    if trained_on == MAIN and tested_on not in (MAIN, threshold_set):
        rows = corpus.part(source=tested_on)
        return rows.where(not row.overlaps for row in rows.rows)
    rows, seen = corpus.part(TEST, source=tested_on), corpus.part(TRAIN, CALIBRATION, source=trained_on)
    texts, groups = {row.text for row in seen.rows}, {row.group for row in seen.rows}
    return rows.where(row.text not in texts and row.group not in groups for row in rows.rows)


def transfer_rows(
    corpus: Corpus, probe: Probe, load: Callable[[Corpus], Features], strict: Mapping[str, float]
) -> Iterator[dict[str, Any]]:
    """A train-by-test matrix at the probe's site and C. `strict` maps the set that fixed the strict
    threshold, or the main data, to that threshold."""
    sources = list(dict.fromkeys(row.source for row in corpus.rows))
    [(threshold_set, strict_threshold)] = strict.items()
    probes: dict[str, tuple[Linear, float]] = {MAIN: (probe, probe.threshold)}
    for source in sources[1:]:
        train, calibration = corpus.part(TRAIN, source=source), corpus.part(CALIBRATION, source=source)
        if _has_both(train) and _has_both(calibration):
            linear = fit(load(train), train.truth, probe.c)
            probes[source] = linear, balanced_threshold(calibration.truth, load(calibration).score(linear))
    for trained_on, (linear, threshold) in probes.items():
        for tested_on in sources:
            if len(rows := _held_out(corpus, trained_on, tested_on, threshold_set)):
                scores = load(rows).score(linear)
                found = _readings(rows, scores, threshold)
                if trained_on == MAIN:
                    strictly = _readings(rows, scores, strict_threshold)
                    found |= {f"strict_{name}": value for name, value in strictly.items() if name != "auroc"}
                yield from estimate_rows(found, train=trained_on, test=tested_on, rows=len(rows))


def transfer_verdicts(rows: Sequence[Mapping[str, Any]]) -> list[Verdict]:
    """The frozen probe is as readable as on its worst set. No verdict if no set holds both classes."""
    aurocs = {
        row["test"]: Estimate(row["value"], row["low"], row["high"])
        for row in rows
        if row["train"] == MAIN != row["test"] and row["metric"] == "auroc"
    }
    said = " and ".join(f"{found} on {name}" for name, found in aurocs.items())
    each = (readable_verdict(found).verdict for found in aurocs.values())
    worst = sorted(each, key=("fail", "inconclusive", "pass").index)[:1]
    return [Verdict("transfer", verdict, f"The frozen probe's AUROC is {said}.") for verdict in worst]
