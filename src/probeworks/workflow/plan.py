"""Snakemake schedules, digests decide: whether a job's stored result is still the right one."""

from pathlib import Path
from typing import Any

from probeworks.common.errors import StudyError
from probeworks.common.storage import digest, read_json, write_json
from probeworks.config.schema import Report, Study
from probeworks.workflow.jobs import BEHAVIOUR_FILE, Job, report_jobs, study_jobs
from probeworks.workflow.places import Results
from probeworks.workflow.sources import code_digest, content_digest, remembered_digest


class Plan:
    """The jobs of a whole study or, given only its report's settings, of the report."""

    def __init__(self, results: Results, scope: Study | Report) -> None:
        self.results = results
        self.study = scope if isinstance(scope, Study) else None
        self.report = scope.report if isinstance(scope, Study) else scope
        jobs = study_jobs(self.study, results) if self.study else report_jobs(results, self.report)
        self.jobs = {job.id: job for job in jobs}
        self._memory = results.work / "digests"

    def save(self) -> None:
        """Jobs read this, so that editing the study file cannot change a run that is under way."""
        write_json(self.results.work / "plan.json", (self.study or self.report).model_dump())

    @staticmethod
    def load(results: Results) -> "Plan":
        stored = read_json(results.work / "plan.json")
        return Plan(results, Study.model_validate(stored) if "models" in stored else Report.model_validate(stored))

    def record(self, job_id: str) -> dict[str, Any] | None:
        """What a finished job left: its key, its files' digests and how long it took."""
        try:
            return read_json(self.results.record(job_id))
        except StudyError:
            return None

    def file_digest(self, path: Path) -> str:
        return remembered_digest(path, self._memory)

    def stamp(self, job: Job) -> str:
        """The job's own inputs: its settings, its code and outside files."""
        outside = [content_digest(path, self._memory) for path in job.files]
        return digest(job.id, job.settings, code_digest(f"probeworks.stages.{job.stage}"), outside)

    def key(self, job: Job) -> str:
        """The stamp, and the content of the results that the job reads. So a job that reruns and gives the
        same files as before does not disturb those after it."""
        read = {}
        for need in job.needs:
            files = (self.record(need) or {}).get("files", {})
            read[need] = {
                name: held for name, held in files.items() if job.reads_behaviour or not name.endswith(BEHAVIOUR_FILE)
            }
        return digest(self.stamp(job), read)

    def is_current(self, job: Job) -> bool:
        record = self.record(job.id)
        if record is None or record["key"] != self.key(job):
            return False
        paths = {self.results.root / name: held for name, held in record["files"].items()}
        return all(path.is_file() and self.file_digest(path) == held for path, held in paths.items())

    def facts(self, job_id: str) -> dict[str, Any]:
        return read_json(self.results.folder(job_id) / "facts.json")
