"""The probe and the monitor on `test` under each stress, and the rule that judges the monitor."""

from collections.abc import Mapping
from typing import Any

from probeworks.common.errors import listing
from probeworks.config.monitor import CLEAN, MONITOR, PLAIN, PROBE
from probeworks.monitoring.cascade import cascade
from probeworks.monitoring.scoring import read_lengths, read_scores, read_slices, score_all
from probeworks.monitoring.stressor import Stressor
from probeworks.probing.evaluation import rate_holds, threshold_works, worst
from probeworks.probing.experiment import Experiment
from probeworks.probing.probe import Probe
from probeworks.probing.transfer import unrelated_rows
from probeworks.results.result import Result
from probeworks.stats.intervals import Estimate, estimate_rows
from probeworks.stats.metrics import auroc, chance_levels, classification_metrics
from probeworks.stats.verdict import Judgement, Verdict

ByStress = Mapping[str, Mapping[str, Estimate]]  # one subject's `recall` and `fpr`, under each stress and `clean`


def holds(readings: ByStress, rate: float | None = None) -> dict[str, Judgement]:
    """For each stress: is recall about what it is on clean text, and are false alarms about `rate`, or without one
    about what they are on clean text?"""
    clean, judged = readings[CLEAN], {}
    works = threshold_works(clean["recall"], clean["fpr"])  # what flags nothing would hold under anything
    promised = clean["fpr"] if rate is None else Estimate(rate, rate, rate)
    for stress, own in readings.items():
        each = [rate_holds("fpr", own["fpr"], promised)]
        each += [] if stress == CLEAN else [rate_holds("recall", own["recall"], clean["recall"])]
        each += ["inconclusive"] if own["fpr"].low > promised.high or not works else []
        judged[stress] = worst(each)
    return judged


def _said(readings: ByStress, stresses: list[str]) -> str:
    """The one with the least recall beyond its false alarms."""
    stress = min(stresses, key=lambda name: readings[name]["recall"].value - readings[name]["fpr"].value)
    own, where = readings[stress], "on clean text" if stress == CLEAN else f"under “{stress}”"
    return f"{where} its recall is {own['recall']} and its false alarms {own['fpr']}"


def stress_verdict(monitor: ByStress, controls: list[ByStress], rate: float) -> Verdict:
    """`controls` holds the same readings of plain probes, of which the stresses must break one."""
    if len(monitor) < 2:
        return Verdict("stress", "inconclusive", "No stress could be applied to these rows.")
    judged, clean = holds(monitor, rate), monitor[CLEAN]
    verdict, count = worst(judged.values()), len(monitor) - 1
    deciding = [stress for stress in judged if judged[stress] == verdict]
    tally = " and ".join(
        f"{said} under {number}"
        for said, word in (("holds", "pass"), ("fails", "fail"), ("is unsettled", "inconclusive"))
        if (number := sum(own == word for stress, own in judged.items() if stress != CLEAN))
    )
    reason = (
        f"Of {count} stress{'es' * (count > 1)}, the monitor {tally}. Its recall on clean text is "
        f"{clean['recall'].value:.3f}, and {_said(monitor, deciding)}, against a target of {rate:g}."
    )
    if not threshold_works(clean["recall"], clean["fpr"]):
        return Verdict("stress", verdict, f"{reason} Even on clean text it is not shown to be a working monitor.")
    if verdict == "pass" and not any("fail" in holds(control).values() for control in controls):
        return Verdict("stress", "inconclusive", f"{reason} But no plain probe breaks either, so the test may be weak.")
    return Verdict("stress", verdict, reason)


def _on_other_rows(experiment: Experiment, probe: Probe, monitor: Probe) -> Result:
    """On the whole test part, beside any judge, and on each transfer set."""
    test, model = experiment.parts.test, experiment.model
    scores = score_all(model, {MONITOR: monitor}, test.examples)[MONITOR]
    thresholds = monitor.threshold_at(read_lengths(test.examples))
    readings = classification_metrics(test.labels, scores, thresholds, test.jackknife)
    chance = chance_levels(test.labels, scores > thresholds)
    metrics = [{**row, "chance": chance[row["metric"]]} for row in estimate_rows(readings, subject=MONITOR)]
    lead = auroc(test.labels, experiment.scores(test, probe), test.jackknife) - readings["auroc"]
    transfer, slices = [], list(read_slices(test, scores, monitor, f"{MONITOR}_"))
    for name in experiment.corpus.transfer_sets:
        if len(rows := unrelated_rows(experiment.corpus, name)):
            there = score_all(model, {MONITOR: monitor}, rows.examples)[MONITOR]
            transfer += estimate_rows(read_scores(rows, there, monitor), test=name, rows=len(rows))
            slices += read_slices(rows, there, monitor, f"{MONITOR}_")
    tables = {"metrics": metrics, "comparisons": estimate_rows({"auroc": lead}, subject=MONITOR), "slices": slices}
    return Result(tables | {"monitor_transfer": transfer, "cascade": cascade(experiment, monitor, scores - thresholds)})


def stress_test(stressor: Stressor, probe: Probe, monitors: Mapping[str, Probe]) -> Result:
    """The table and the verdict `stress`, and the monitor's other readings. `monitors` are those of `fit_monitors`."""
    if not monitors:
        return Result()
    subjects = {PROBE: probe, MONITOR: monitors[MONITOR], PLAIN: monitors[PLAIN]}
    table, untested, slices = [], [], list[dict[str, Any]]()
    estimates: dict[str, dict[str, dict[str, Estimate]]] = {subject: {} for subject in subjects}
    for stress, rows in stressor.test():
        if rows.labels.all() or not rows.labels.any():
            untested.append(stress)
            continue
        sizes = {"rows": len(rows), "groups": len(set(rows.groups))}
        for subject, scores in score_all(stressor.experiment.model, subjects, rows.examples).items():
            readings = read_scores(rows, scores, subjects[subject])
            if subject != PLAIN and stress != CLEAN:
                slices += read_slices(rows, scores, subjects[subject], f"{stress}_{subject}_")
            estimates[subject][stress] = {metric: reading.estimate() for metric, reading in readings.items()}
            table += estimate_rows(readings, subject=subject, stress=stress, **sizes) if subject != PLAIN else []
    rate = stressor.settings.fpr
    verdict = stress_verdict(estimates[MONITOR], [estimates[PROBE], estimates[PLAIN]], rate)
    if untested:
        reason = f"{verdict.reason} Under {listing(untested)}, the rows no longer fit the model, so that is untested."
        verdict = Verdict("stress", worst([verdict.verdict, "inconclusive"]), reason)
    judged = {PROBE: holds(estimates[PROBE]), MONITOR: holds(estimates[MONITOR], rate)}
    table = [{**row, "holds": judged[row["subject"]][row["stress"]]} for row in table]
    own = Result({"stress": table, "slices": slices}, [verdict], {"untested": untested})
    return own | _on_other_rows(stressor.experiment, probe, monitors[MONITOR])
