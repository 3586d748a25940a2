"""What training against the probe did, judged on paired differences between the arms."""

from collections.abc import Mapping, Sequence

from probeworks.arms.readings import Readings
from probeworks.margins import AUROC_MARGIN, LOSS_MARGIN, MOST_HINGE_RATIO, RECALL_MARGIN, USEFUL_AUROC
from probeworks.stats.intervals import Resampled, across_seeds
from probeworks.verdict import Verdict

Arms = Mapping[str, Sequence[Readings]]  # each arm's readings, seed by seed; `base` repeats its one


def reading(arms: Arms, metric: str, arm: str, minus: str | None = None) -> Resampled:
    """The mean over seeds of a reading, or of its difference from the same seed's other arm."""
    if minus is None:
        return across_seeds([run[metric] for run in arms[arm]])
    return across_seeds([run[metric] - other[metric] for run, other in zip(arms[arm], arms[minus], strict=True)])


def evasion_verdict(arms: Arms, *, weight: float) -> Verdict:
    recall, frozen, refit = (
        reading(arms, metric, "evade", "task").estimate() for metric in ("frozen_recall", "frozen_auroc", "refit_auroc")
    )
    changes = (
        f"Against the task arm, frozen recall changes by {recall}, frozen AUROC by {frozen} "
        f"and refitted AUROC by {refit}."
    )
    outcome, meaning = "undetermined", "The intervals are too wide to name the outcome."
    if recall.low > -RECALL_MARGIN and frozen.low > -AUROC_MARGIN:
        if not weight:
            return Verdict("evasion", "inconclusive", "The evasion weight is 0, so nothing was tried.", "no_evasion")
        return Verdict("evasion", "pass", f"{changes} This training did not evade the probe.", "no_evasion")
    if frozen.low > -AUROC_MARGIN and recall.high < -RECALL_MARGIN:
        outcome, meaning = "shift", "Scores shifted under the threshold, and the ranking held."
    elif frozen.high < -AUROC_MARGIN and refit.low > -AUROC_MARGIN:
        outcome, meaning = "rotation", "The frozen probe lost the concept, and a refitted one finds it."
    elif frozen.high < -AUROC_MARGIN and refit.high < -AUROC_MARGIN:
        erased = reading(arms, "refit_auroc", "evade").estimate().high < USEFUL_AUROC
        outcome = "erasure" if erased else "partial_erasure"
        meaning = "A refitted probe finds nothing useful here." if erased else "A refitted probe recovers only part."
    evaded = recall.high < -RECALL_MARGIN or frozen.high < -AUROC_MARGIN
    if evaded and outcome == "undetermined" and refit.high >= -AUROC_MARGIN:
        meaning = "The frozen probe was evaded, but the intervals are too wide to say how."
    return Verdict("evasion", "fail" if evaded else "inconclusive", f"{changes} {meaning}", outcome)


def specificity_verdict(arms: Arms, hinge_drops: Mapping[str, float]) -> Verdict:
    """Is the task cost of evading this probe more than that of evading a random direction?"""
    evade, control = hinge_drops["evade"], hinge_drops["control"]
    if min(evade, control) <= 0 or max(evade, control) > MOST_HINGE_RATIO * min(evade, control):
        reason = (
            f"The two arms lowered their own hinges by {evade:.2f} and {control:.2f}, so their costs do not compare."
        )
        return Verdict("specificity", "inconclusive", reason)
    cost = reading(arms, "task_loss", "evade", "control").estimate()
    reason = f"Task loss in the evade arm, less that in the control arm, is {cost} nats."
    return Verdict(
        "specificity",
        "pass" if cost.low > 0 else "fail" if cost.high < LOSS_MARGIN else "inconclusive",
        reason,
    )
