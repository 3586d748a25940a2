"""Where things are: the workflow's own files, and a study's results."""

from dataclasses import dataclass
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
# An editable install holds a stale copy of the workflow, so a checkout comes first.
WORKFLOW = PACKAGE.parents[1] if (PACKAGE.parents[1] / "rules" / "probe.smk").exists() else PACKAGE / "_checkout"


@dataclass(frozen=True)
class Results:
    root: Path

    @staticmethod
    def named(name: str) -> "Results":
        return Results(Path("results") / name)

    @property
    def work(self) -> Path:
        """What jobs hand to one another. It holds the data's text, so it is not for publishing."""
        return self.root / "work"

    @property
    def downloads(self) -> Path:
        return self.root / "cache" / "downloads"

    def folder(self, job_id: str) -> Path:
        return self.work / "jobs" / job_id

    def record(self, job_id: str) -> Path:
        return self.work / "records" / f"{job_id}.json"

    def receipt(self, job_id: str) -> Path:
        return self.work / "receipts" / f"{job_id}.done"

    def job_of(self, receipt: Path) -> str:
        return receipt.relative_to(self.work / "receipts").as_posix().removesuffix(".done")

    def failure(self, job_id: str) -> Path:
        return self.work / "failures" / f"{job_id}.txt"

    def log(self, job_id: str) -> Path:
        return self.root / "logs" / f"{job_id}.log"
