"""Does anything about a test row reach the probe through its training rows?"""

from typing import Annotated

from pydantic import Field
lazy from matplotlib.figure import Figure

from probeworks.audits.audit import Audit
from probeworks.results.result import Result
from probeworks.stats.verdict import Check
lazy from probeworks.audits.leaks import find_leaks
lazy from probeworks.probing.experiment import Experiment
lazy from probeworks.probing.probe import Probe
lazy from probeworks.report.figures.audits import leakage
lazy from probeworks.report.findings import ModelFindings

LEAKAGE = Check(
    "leakage",
    "Is the split free of detectable leaks?",
    {
        "pass": "We find no leak across the split.",
        "fail": "The split leaks, so held-out scores may be inflated.",
        "inconclusive": "Whether the split leaks is not settled.",
    },
    needs_readable=False,
    in_abstract=True,
)


class Leakage(Audit):
    """Looks for test rows with unusually near neighbours in `train`, and for what they add to the score."""

    checks = (LEAKAGE,)
    tables = ("leakage",)
    figure = "leakage"

    coin_flips: Annotated[int, Field(ge=20)] = 20

    def measure(self, experiment: Experiment, probe: Probe) -> Result:
        return find_leaks(experiment, probe, self.coin_flips)

    @classmethod
    def draw(cls, model: ModelFindings) -> Figure:
        return leakage(model)

    def rows_passed(self) -> float:
        return 0
