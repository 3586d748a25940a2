"""Setting thresholds on `calibration`, scoring `test`, and the verdicts on those scores."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from probeworks.data.corpus import Corpus
from probeworks.data.parts import Parts
from probeworks.data.slices import slice_rows
from probeworks.data.target import OneAgainstRest, Target, varies
from probeworks.probing.families.linear import linear_learner
from probeworks.probing.learner import Featuriser, Learner
from probeworks.probing.probe import Probe
from probeworks.results.result import Result
from probeworks.stats.intervals import Estimate, Resampled, estimate_rows
from probeworks.stats.margins import CLEAR_LEAD, CLEAR_SHIFT, LEAST_LEAD, TOLERATED_SHIFT
from probeworks.stats.metrics import chance_levels, classification_metrics, readings_at, strict_threshold
from probeworks.stats.verdict import Judgement, Verdict

TEXT_BASELINES = {"tfidf": "TF-IDF", "length": "length"}
Reading = Callable[[Corpus], np.ndarray]


def read_at(rows: Corpus, scores: np.ndarray, predictions: np.ndarray, threshold: Any) -> dict[str, Resampled]:
    """The target's own metrics and, if it flags anything, those of the flagged classes, as far as the rows allow."""
    readings = rows.target.readings(rows.labels, predictions, rows.jackknife)
    if not rows.target.flagging:
        return readings
    flagging = classification_metrics if varies(rows.positives) else readings_at
    return readings | flagging(rows.positives, scores, threshold, rows.jackknife) | readings


@dataclass(frozen=True)
class Assessment:
    """One probe's or baseline's scores outside `train`."""

    parts: Parts
    calibration: np.ndarray
    test: np.ndarray
    negatives: np.ndarray  # those that set the strict threshold: the same rows for every classifier
    predictions: np.ndarray  # on `test`. For two classes, its scores.

    @staticmethod
    def by(parts: Parts, score: Reading, predict: Reading | None = None) -> Assessment:
        """Of functions from rows to their scores [unit], and to their predictions."""
        test = score(parts.test)
        predictions = predict(parts.test) if predict and not isinstance(parts.test.target, OneAgainstRest) else test
        return Assessment(parts, score(parts.calibration), test, parts.strict_negatives(score), predictions)

    @staticmethod
    def of(parts: Parts, load: Featuriser, probe: Probe) -> Assessment:
        test = load(parts.test)  # once, for its scores and its predictions

        def score(rows: Corpus) -> np.ndarray:
            return (test if rows is parts.test else load(rows)).score(probe)

        return Assessment.by(parts, score, lambda _: test.predict(probe))

    @staticmethod
    def tuned(
        parts: Parts, load: Featuriser, values_of_C: Sequence[float], learner: Learner | None = None
    ) -> Assessment:
        """Of a probe that is tuned and fitted on `train`: by default, logistic or ridge regression."""
        learner = learner or linear_learner(parts.train.target)
        return Assessment.of(parts, load, learner.fit_tuned(parts, load, values_of_C))

    @cached_property
    def threshold(self) -> float:
        calibration = self.parts.calibration
        return calibration.target.threshold(calibration.labels, self.calibration)

    @cached_property
    def metrics(self) -> dict[str, Resampled]:
        return read_at(self.parts.test, self.test, self.predictions, self.threshold)

    @property
    def score(self) -> Resampled:
        """The metric by which probes are compared."""
        return self.metrics[self.parts.test.target.metric]

    def _strictly(self, rate: float) -> Iterator[tuple[str, Resampled, float]]:
        """Readings at a low rate of false positives, each with its chance level."""
        positives, share = self.parts.test.positives, self.parts.test.jackknife.share
        if np.isfinite(self.negatives).all():  # outside scores may be missing there
            strict, supported = strict_threshold(self.negatives, rate, self.threshold)
            alarms = share(self.test > strict, ~positives)
            yield "strict_recall", share(self.test > strict, positives), float(alarms.value)
            yield "strict_fpr", alarms, supported
        # Strict thresholds miss their aim by different amounts, so classifiers are compared at one point of their
        # test ROC curves.
        matched, chance = strict_threshold(self.test[~positives], rate)
        yield "matched_recall", share(self.test > matched, positives), chance

    def rows(self, subject: str, rate: float) -> Iterator[dict[str, Any]]:
        """Rows of metrics.csv. `rate` is the false-positive rate that the strict readings aim at."""
        test = self.parts.test
        chances = chance_levels(test.positives, self.test > self.threshold) if test.target.flagging else {}
        chances |= test.target.chances(test.labels, self.predictions)
        readings = [(metric, reading, chances[metric]) for metric, reading in self.metrics.items()]
        for metric, reading, chance in (*readings, *(self._strictly(rate) if test.target.flagging else ())):
            yield {"subject": subject, "metric": metric, **reading.estimate()._asdict(), "chance": chance}

    def slices(self, baseline: str = "") -> Iterator[dict[str, Any]]:
        """Rows of slices.csv. A `baseline` gives only the metric by which it is compared, under its own name."""

        def read(rows: Corpus, units: np.ndarray) -> dict[str, Resampled]:
            if not baseline:
                return read_at(rows, self.test[units], self.predictions[units], self.threshold)
            if not varies(rows.labels):
                return {}
            reading = rows.target.resampled(rows.labels, self.predictions[units], rows.jackknife)
            return {f"{baseline}_{rows.target.metric}": reading}

        return slice_rows(self.parts.test, read)


def compare(own: Assessment, baselines: Mapping[str, Assessment], strict_fpr: float) -> Result:
    """Each baseline's metrics, and the probe's paired lead over it."""
    tables: dict[str, Any] = {"metrics": [], "comparisons": [], "slices": []}
    for name, baseline in baselines.items():
        tables["metrics"] += baseline.rows(name, strict_fpr)
        tables["comparisons"] += estimate_rows({own.parts.test.target.metric: own.score - baseline.score}, subject=name)
        tables["slices"] += baseline.slices(name)
    return Result(tables)


def threshold_works(recall: Estimate, fpr: Estimate) -> bool:
    """Does it flag most positives and few negatives? Otherwise there is no monitor to make a claim about."""
    return recall.value > 0.5 > fpr.value and recall.low > fpr.high


def useless_threshold(recall: Estimate, fpr: Estimate) -> str:
    """Why no claim about the monitor can pass, or nothing if one can."""
    if threshold_works(recall, fpr):
        return ""
    return f"At its threshold the probe has a recall of {recall} and false alarms of {fpr}: no working monitor."


def worst(judgements: Iterable[Judgement]) -> Judgement:
    return min(judgements, key=("fail", "inconclusive", "pass").index)


def rate_holds(metric: str, there: Estimate, here: Estimate) -> Judgement:
    """Is `recall` or `r2`, or for `fpr` the share of negatives left alone, about as high `there` as it is `here`?"""
    if metric == "fpr":
        there, here = (Estimate(1 - rate.value, 1 - rate.high, 1 - rate.low) for rate in (there, here))
    if there.high < min(here.value - TOLERATED_SHIFT, here.low):
        return "fail"
    holds = there.value >= here.value - TOLERATED_SHIFT and there.low >= here.value - CLEAR_SHIFT
    return "pass" if holds else "inconclusive"


def readable_verdict(score: Estimate, target: Target | type[Target] = OneAgainstRest) -> Verdict:
    """`score` is the target's `metric` on `test`."""
    said = f"Test {target.metric_name} is {score}"
    if score.low > target.chance:
        return Verdict("readable", "pass", f"{said}, above chance.")
    if score.high < target.useful:
        return Verdict("readable", "fail", f"{said}: not above chance, and below {target.useful}.")
    return Verdict("readable", "inconclusive", f"{said}, which allows both chance and a useful probe.")


def beats_text_verdict(
    probe: Resampled, baselines: Mapping[str, Resampled], target: Target | type[Target] = OneAgainstRest
) -> Verdict:
    """`baselines` holds the target's `metric` for the text baselines that were run."""
    leads = {name: (probe - baseline).estimate() for name, baseline in baselines.items()}
    said = " and ".join(f"{lead} over {TEXT_BASELINES[name]}" for name, lead in leads.items())
    reason = f"The probe's lead in {target.metric_name} is {said}."
    if any(lead.low <= 0 and lead.high < CLEAR_LEAD for lead in leads.values()):
        return Verdict("beats_text", "fail", reason)
    if set(leads) != set(TEXT_BASELINES):
        return Verdict("beats_text", "inconclusive", "It needs the TF-IDF and length baselines, which are not both on.")
    ahead = all(lead.low > 0 and lead.value >= LEAST_LEAD for lead in leads.values())
    return Verdict("beats_text", "pass" if ahead else "inconclusive", reason)
