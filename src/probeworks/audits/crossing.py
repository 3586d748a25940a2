"""The verdict on a split that related rows cross."""

from collections.abc import Mapping

from probeworks.verdict import Verdict

_LINKS = {"group": "shared groups", "copy": "copies", "near_copy": "near-copies"}


def crossing_verdict(crossings: Mapping[str, int]) -> Verdict | None:
    found = ", ".join(f"{_LINKS[kind]}: {count}" for kind, count in crossings.items() if count)
    return Verdict("leakage", "fail", f"Related rows stand on both sides of the split ({found}).") if found else None
