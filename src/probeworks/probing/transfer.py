"""Scoring other datasets with the frozen probe, and probes fitted on them with one another."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from probeworks.config.schema import MAIN
from probeworks.data.corpus import Corpus
from probeworks.data.slices import slice_rows
from probeworks.data.split import CALIBRATION, TEST, TRAIN
from probeworks.data.target import Numbers, varies
from probeworks.probing.evaluation import rate_holds, readable_verdict, threshold_works, worst
from probeworks.probing.learner import Featuriser
from probeworks.probing.probe import Probe
from probeworks.results.result import Result
from probeworks.stats.intervals import Estimate, Resampled, estimate_rows
from probeworks.stats.metrics import readings_at
from probeworks.stats.verdict import Judgement, Verdict


def _can_fit(train: Corpus, calibration: Corpus) -> bool:
    return varies(train.labels) and (not train.target.flagging or varies(calibration.positives))


def unrelated_rows(corpus: Corpus, source: str) -> Corpus:
    """Those of a transfer set that have no relative in the study's own `train` or `calibration`."""
    rows = corpus.part(source=source)
    return rows.where(not row.overlaps for row in rows.rows)


def _held_out(corpus: Corpus, trained_on: str, tested_on: str, threshold_set: str | None) -> Corpus:
    """The frozen probe meets every row unrelated to its training data; the others meet `test` parts."""
    if trained_on == MAIN and tested_on not in (MAIN, threshold_set):
        return unrelated_rows(corpus, tested_on)
    rows, seen = corpus.part(TEST, source=tested_on), corpus.part(TRAIN, CALIBRATION, source=trained_on)
    texts, groups = {row.text for row in seen.rows}, {row.group for row in seen.rows}
    return rows.where(row.text not in texts and row.group not in groups for row in rows.rows)


def _readings(rows: Corpus, scores: np.ndarray, predictions: np.ndarray, probe: Probe) -> dict[str, Resampled]:
    readings = rows.target.readings(rows.labels, predictions, rows.jackknife)
    if rows.target.flagging:
        readings |= readings_at(rows.positives, scores, probe.threshold, rows.jackknife)
    if probe.strict_threshold is not None:
        strictly = readings_at(rows.positives, scores, probe.strict_threshold, rows.jackknife)
        readings |= {f"strict_{name}": value for name, value in strictly.items() if "auroc" not in name}
    return readings


def _slices(rows: Corpus, scores: np.ndarray, predictions: np.ndarray, probe: Probe) -> Iterator[dict[str, Any]]:
    return slice_rows(rows, lambda own, units: _readings(own, scores[units], predictions[units], probe))


def transfer(corpus: Corpus, probe: Probe, load: Featuriser, threshold_set: str | None) -> Result:
    """A train-by-test matrix at the probe's site and C, and the frozen probe's readings on the sets' own slices.

    `threshold_set` fixed the strict threshold.
    """
    sources = list(dict.fromkeys(row.source for row in corpus.rows))
    probes: dict[str, Probe] = {MAIN: probe}
    for source in sources[1:]:
        train, calibration = corpus.part(TRAIN, source=source), corpus.part(CALIBRATION, source=source)
        if _can_fit(train, calibration):
            fitted = probe.refit(load(train), train.labels)
            threshold = corpus.target.threshold(calibration.labels, load(calibration).score(fitted))
            probes[source] = fitted.replace(threshold=threshold)
    matrix, slices = [], list[dict[str, Any]]()
    for trained_on, fitted in probes.items():
        for tested_on in sources:
            if len(rows := _held_out(corpus, trained_on, tested_on, threshold_set)):
                features = load(rows)
                given = rows, features.score(fitted), features.predict(fitted), fitted
                matrix += estimate_rows(_readings(*given), train=trained_on, test=tested_on, rows=len(rows))
                slices += _slices(*given) if trained_on == MAIN != tested_on else ()
    return Result({"transfer": matrix, "slices": slices})


SAID = {"r2": "R²", "spearman": "Spearman", "macro_auroc": "macro AUROC", "auroc": "AUROC"}
SAID |= {"recall": "recall", "fpr": "false alarms"}


def _threshold_holds(there: Mapping[str, Estimate], here: Mapping[str, Estimate]) -> Judgement:
    each = [rate_holds(metric, there[metric], here[metric]) for metric in ("recall", "fpr") if metric in there]
    is_monitor = bool(there) and ("auroc" not in there or threshold_works(there["recall"], there["fpr"]))
    return worst([*each, "pass" if is_monitor else "inconclusive"])


def _for_numbers(sets: Sequence[Mapping[str, Estimate]], here: Estimate) -> tuple[Judgement, str]:
    """The verdict and its outcome. On each set R² must be above chance, and about what it is `here`."""
    each: list[Judgement] = []
    for there in sets:
        r2 = there.get("r2")
        each += [readable_verdict(r2, Numbers).verdict, rate_holds("r2", r2, here)] if r2 else ["inconclusive"]
    keeps_order = all(there["spearman"].low > 0 for there in sets if "spearman" in there)
    outcomes = {"pass": "explains", "inconclusive": "", "fail": "scale" if keeps_order else "ranking"}
    return worst(each), outcomes[worst(each)]


def transfer_verdict(rows: Sequence[Mapping[str, Any]], names: Sequence[str]) -> Verdict:
    """The frozen probe does as well as on the worst of the sets in `names`, in ranking and at its threshold."""
    readings: dict[str, dict[str, Estimate]] = defaultdict(dict)
    for row in rows:
        if row["train"] == MAIN and row["metric"] in SAID:
            readings[row["test"]][row["metric"]] = Estimate(row["value"], row["low"], row["high"])
    sentences = []
    for name in names:
        said = ", ".join(f"{SAID[metric]} {value}" for metric, value in readings[name].items())
        sentences.append(f"On {name}: {said or 'too few rows are unrelated to the training data'}.")
    here = readings[MAIN]
    if "r2" in here:
        verdict, outcome = _for_numbers([readings[name] for name in names], here["r2"])
        return Verdict(
            "transfer", verdict, " ".join([*sentences, f"On the test part: R² {here['r2'].value:.3f}."]), outcome
        )
    sentences.append(f"On the test part: recall {here['recall'].value:.3f}, false alarms {here['fpr'].value:.3f}.")
    aurocs = [value for name in names for metric, value in readings[name].items() if metric.endswith("auroc")]
    ranking = worst([readable_verdict(value).verdict for value in aurocs] or ["inconclusive"])
    threshold = worst(_threshold_holds(readings[name], here) for name in names)
    verdict = worst([ranking, threshold])
    outcomes = {"pass": "holds", "inconclusive": "", "fail": "ranking" if ranking == "fail" else "threshold"}
    return Verdict("transfer", verdict, " ".join(sentences), outcomes[verdict])
