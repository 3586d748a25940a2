"""A study's folder as a whole: keeping a second run out of it, and saying what it holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from probeworks.common.errors import StudyError
from probeworks.results.manifest import read_manifest
from probeworks.results.tables import read_table


@contextmanager
def locked(root: Path) -> Iterator[None]:
    """The system releases this lock when the process dies, so a killed run needs no unlocking."""
    lock = FileLock(root / "work" / "locks" / "study", thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise StudyError(f"Another run is using {root}. Wait for it, or use another name.") from error
    try:
        yield
    finally:
        lock.release()


def summary(root: Path) -> str:
    """The verdicts, what is missing, and where the report is."""
    lines = ["", "Verdicts"]
    for row in read_table(root / "tables" / "verdicts.csv").itertuples():
        lines.append(f"  {row.model}  {row.check:<12} {row.verdict:<13} {row.reason}")
    lines.append("")
    if missing := read_manifest(root)["missing"]:
        lines.append("Missing " + ", ".join(f"{entry['model']}/{entry['job']}" for entry in missing))
    report = (root / "report").resolve()
    return "\n".join([*lines, f"Report  {report / 'index.html'}", f"Paper   {report / 'paper.pdf'}"])
