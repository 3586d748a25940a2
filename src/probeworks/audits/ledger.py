"""An append-only record of which probe settings have been scored against which test rows."""

from collections.abc import Iterable
from pathlib import Path

from probeworks.storage import digest, read_json, write_json

SKETCH = 64


def sketch(texts: Iterable[str]) -> list[str]:
    """The least hashes of a test set, which mostly survive when a few rows are added or removed."""
    return sorted({digest(text)[:12] for text in texts})[:SKETCH]


def record(ledger: Path, settings: str, test: list[str]) -> None:
    """One file per entry, named by its content: a retry adds nothing, and jobs need no lock."""
    write_json(ledger / f"{digest(settings, test)}.json", {"settings": settings, "test": test}, indent=None)


def settings_scored(ledger: Path, test: list[str]) -> int:
    """Distinct settings scored against this test set, or one that shares about half of it."""
    entries = map(read_json, ledger.glob("*.json"))
    return len(
        {e["settings"] for e in entries if 2 * len(set(e["test"]) & set(test)) >= min(len(test), len(e["test"]))}
    )
