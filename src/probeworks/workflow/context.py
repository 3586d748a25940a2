"""What a stage is handed: its job, the plan, and where to put its results."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from probeworks.config.schema import ModelSpec, Study
from probeworks.stats.verdict import Verdict
from probeworks.workflow.jobs import Job
from probeworks.workflow.plan import Plan


@dataclass
class Context:
    plan: Plan
    job: Job
    key: str
    folder: Path  # swapped into place when the job succeeds
    threads: int
    facts: dict[str, Any] = field(default_factory=dict)
    published: list[Path] = field(default_factory=list)  # results that lie outside `folder`

    @property
    def study(self) -> Study:
        assert self.plan.study
        return self.plan.study

    @property
    def spec(self) -> ModelSpec:
        assert self.job.model
        return self.job.model

    @property
    def root(self) -> Path:
        return self.plan.results.root

    def sibling(self, stage: str, name: str = "") -> str:
        """The id of another job for the same model."""
        return f"{stage}/{self.spec.label}/{name}".rstrip("/")

    def file_of(self, job_id: str, name: str) -> Path:
        return self.plan.results.folder(job_id) / name

    def table(self, name: str, rows: Any) -> None:
        """This job's rows of `tables/<name>.csv`, as a data frame or a list of mappings."""
        import pandas as pd

        from probeworks.results.tables import write_table

        table = rows.copy() if isinstance(rows, pd.DataFrame) else pd.DataFrame(list(rows))
        if self.job.model:
            table.insert(0, "model", self.spec.label)
        if len(table):
            write_table(self.folder / "tables" / f"{name}.csv", table)

    def verdicts(self, *verdicts: Verdict) -> None:
        self.table("verdicts", map(vars, verdicts))
