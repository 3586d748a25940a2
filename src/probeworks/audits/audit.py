"""What every audit is."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, get_args

lazy from matplotlib.figure import Figure

from probeworks.common.errors import StudyError
from probeworks.config.base import Settings
from probeworks.results.result import Result
from probeworks.stats.verdict import Check, Judgement
lazy from probeworks.probing.experiment import Experiment
lazy from probeworks.probing.probe import Probe
lazy from probeworks.report.findings import ModelFindings


@dataclass(frozen=True)
class Section:
    """An audit's part of the report, in plain text: `method` says what was done, and `caption` what the figure and
    the first table show. Each check's claim and evidence follow the method."""

    title: str
    method: str
    caption: str = ""


class Audit(Settings):
    """A test of a probe that can fail. Its fields are its settings in a study file.

    Snakemake and the report import an audit's module, so it takes whatever needs torch by `lazy` imports.
    """

    checks: ClassVar[tuple[Check, ...]] = ()
    tables: ClassVar[tuple[str, ...]] = ()
    quoting_tables: ClassVar[tuple[str, ...]] = ()  # hold the data's text, so are written only with `quote_data`
    figure: ClassVar[str | None] = None  # the name of what `draw` makes from the first of `tables`
    section: ClassVar[Section | None] = None  # None where report/templates has prose of its own for it

    @abstractmethod
    def measure(self, experiment: Experiment, probe: Probe) -> Result:
        """Rows for its tables, and a verdict for each of its checks."""

    def run(self, experiment: Experiment, probe: Probe) -> Result:
        """`measure`, held to what the class declares."""
        result = self.measure(experiment, probe)
        given, declared = (
            sorted(verdict.check for verdict in result.verdicts),
            sorted(each.name for each in self.checks),
        )
        if given != declared or not {verdict.verdict for verdict in result.verdicts} <= set(get_args(Judgement)):
            raise StudyError(f"{type(self).__name__} must give pass, fail or inconclusive for each of {declared}.")
        if undeclared := result.tables.keys() - {*self.tables, *self.quoting_tables}:
            raise StudyError(f"{type(self).__name__} made {sorted(undeclared)}, which its `tables` do not name.")
        return result

    @classmethod
    def draw(cls, model: ModelFindings) -> Figure:
        """Its figure, from one model's rows of the tables: `model.select(table, column=value)`."""
        raise NotImplementedError

    def rows_passed(self) -> float:
        """About how many whole forward passes of one row it makes, for estimates and a cluster's time limits."""
        return 1000
