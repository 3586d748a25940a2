"""Does the model's answer respond to the concept, and does it rely on it?"""

from typing import Annotated

from pydantic import Field
lazy from matplotlib.figure import Figure

from probeworks.audits.audit import Audit
from probeworks.config.base import Count, Positive
from probeworks.results.result import Result
from probeworks.stats.verdict import Check
lazy from probeworks.audits.interventions import Interventions
lazy from probeworks.probing.experiment import Experiment
lazy from probeworks.probing.probe import Probe
lazy from probeworks.report.figures.audits import steering
lazy from probeworks.report.findings import ModelFindings

CAUSAL = Check(
    "causal",
    "Does steering move the answer?",
    {
        "pass": "Steering along the probe’s direction changes the model’s answer more than steering along meaningless "
        "probes does.",
        "pass:dose": "The model’s answer follows the dose along the probe’s direction, and further than along "
        "meaningless probes.",
        "fail:uneven": "Steering along the probe’s direction moves the model’s answer, but not in step with the dose.",
        "inconclusive:uneven": "Steering along the probe’s direction moves the model’s answer, but whether that "
        "follows the dose is not settled.",
        "fail": "Steering along the probe’s direction changes the model’s answer no more than meaningless probes can.",
        "inconclusive": "Whether steering along the probe’s direction changes the model’s answer is not settled.",
    },
    in_abstract=True,
)
RELIANCE = Check(
    "reliance",
    "Does the answer rely on it?",
    {
        "pass": "The model’s answer relies on the concept at this site: erasing it costs more than random removals do.",
        "fail": "Erasing the concept at this site costs the model’s answer no more than a random removal can.",
        "inconclusive": "Whether the model’s answer relies on the concept at this site is not settled.",
    },
    in_abstract=True,
)


class Causal(Audit):
    """Steers along the probe's direction, and erases the concept, at the probe's site."""

    checks = (CAUSAL, RELIANCE)
    tables = ("steering", "steering_effects", "erasure", "behaviour")
    figure = "steering"

    rows: Count = 96
    """Test rows to steer."""
    strength: Positive = 2.0
    """The deciding strength, in distances between the class means on `train`."""
    permutations: Annotated[int, Field(ge=19)] = 19
    """Labellings that mean nothing, whose directions are the null for steering and for erasure."""
    random_directions: Count = 3
    """Isotropic directions, and random erasures, drawn for comparison."""

    def measure(self, experiment: Experiment, probe: Probe) -> Result:
        return Interventions(experiment, probe, self).steer_and_erase()

    @classmethod
    def draw(cls, model: ModelFindings) -> Figure:
        return steering(model)

    def rows_passed(self) -> float:
        return 400 + 0.4 * self.rows * (2 * self.permutations + 3 * self.random_directions + 20)
