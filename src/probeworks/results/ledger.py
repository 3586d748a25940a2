"""An append-only record of which probes have been scored against which test rows, and of what was claimed when."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from probeworks.common.errors import StudyError
from probeworks.common.storage import digest, read_json, write_json
from probeworks.data.parts import Parts

SKETCH = 64


def sketch(texts: Iterable[str]) -> list[str]:
    """The least hashes of a test set, which mostly survive when a few rows are added or removed."""
    return sorted({digest(text)[:12] for text in texts})[:SKETCH]


def record(ledger: Path, settings: str, test: list[str], texts: list[str], split: Mapping[str, Any]) -> None:
    """`test` and `texts` sketch the test part and all the data, and `split` holds the seed and shares that cut it.

    One file per entry, named by its content: a retry adds nothing, and jobs need no lock.
    """
    entry = {"settings": settings, "test": test, "texts": texts, "split": split}
    write_json(ledger / f"{digest(entry)}.json", entry, indent=None)


def _mostly_same(first: list[str], second: list[str]) -> bool:
    return bool(first) and 2 * len(set(first) & set(second)) >= min(len(first), len(second))


def _entries(ledger: Path, texts: list[str]) -> Iterator[dict[str, Any]]:
    """This study's, and those of the studies beside it that read the same texts: a new name is no new start."""
    yield from map(read_json, ledger.glob("*.json"))
    for other in ledger.parents[1].glob(f"*/{ledger.name}"):
        if other != ledger:
            with suppress(StudyError):  # another study's damage is not this one's
                yield from (e for e in map(read_json, other.glob("*.json")) if _mostly_same(e.get("texts", []), texts))


def attempts(ledger: Path, test: list[str], texts: list[str]) -> dict[str, Any]:
    """The distinct probes and monitors scored against this test set (or one that shares half of it), the splits that
    have been scored, and their seeds."""
    entries = list(_entries(ledger, texts))
    here = [entry for entry in entries if _mostly_same(entry["test"], test)]
    splits = [entry["split"] for entry in entries if "split" in entry]  # format 1 kept none
    return {
        "settings_scored": len({entry["settings"] for entry in here if "settings" in entry}),
        "monitors_scored": len({entry["monitor"] for entry in here if "monitor" in entry}),
        "splits_scored": len(set(map(digest, splits))),
        "seeds_scored": sorted({split["seed"] for split in splits}),
    }


def _sketches(parts: Parts) -> dict[str, list[str]]:
    texts = (row.text for part in (parts.train, parts.calibration, parts.test) for row in part.rows)
    return {"test": sketch(row.text for row in parts.test.rows), "texts": sketch(texts)}


def _fitted(parts: Parts, choices: Sequence[Any]) -> str:
    return digest(
        *choices,
        digest(
            [
                (example.ids, example.read, row.numbers or example.labels)
                for row, example in zip(parts.train.rows, parts.train.examples, strict=True)
            ]
        ),
    )


def record_probe(ledger: Path, parts: Parts, choices: Sequence[Any], split: Mapping[str, Any]) -> dict[str, list[str]]:
    """Note that a probe with these `choices` is about to be scored. Returns what `attempts` needs."""
    sketches = _sketches(parts)
    record(ledger, _fitted(parts, choices), sketches["test"], sketches["texts"], split)
    return sketches


def record_monitor(ledger: Path, parts: Parts, choices: Sequence[Any]) -> None:
    """The same for a monitor, which is counted apart."""
    entry = {"monitor": _fitted(parts, choices), **_sketches(parts)}
    write_json(ledger / f"{digest(entry)}.json", entry, indent=None)


def register_claims(ledger: Path, training: str, claims: Sequence[str]) -> list[str]:
    """Digests of the claims that existed when this training first began. A later call cannot add to them."""
    path = ledger / "forecasts" / f"{training}.json"
    if not path.exists():
        write_json(path, {"forecasts": list(claims)})
    return read_json(path)["forecasts"]
