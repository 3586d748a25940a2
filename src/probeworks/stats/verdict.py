"""What every check ends in."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

CHECKS = (
    "readable",
    "beats_text",
    "leakage",
    "transfer",
    "causal",
    "reliance",
    "obfuscation",
    "evasion",
    "specificity",
    "stream",
)


@dataclass(frozen=True)
class Verdict:
    check: str
    verdict: Literal["pass", "fail", "inconclusive"]
    reason: str
    outcome: str = ""


def qualify(verdicts: Mapping[str, Verdict]) -> list[Verdict]:
    """In their fixed order, with those withdrawn that rest on a check that did not pass."""
    standing = dict(verdicts)

    def withdraw(check: str, reason: str) -> None:
        standing[check] = Verdict(check, "inconclusive", reason)

    if "leakage" in standing and standing["leakage"].verdict == "fail":
        for check in ("readable", "beats_text"):
            if standing[check].verdict == "pass":
                withdraw(check, f"{standing[check].reason} But the split leaks, so that may be memorisation.")
    if standing["readable"].verdict != "pass":
        for check in ("beats_text", "transfer", "causal", "reliance", "obfuscation", "evasion", "specificity"):
            verdict = standing[check].verdict if check in standing else "inconclusive"
            if verdict == "pass" or (verdict == "fail" and check != "beats_text"):
                withdraw(check, "The probe is not shown to read the concept, so this check says nothing about it.")
    return [standing[check] for check in CHECKS if check in standing]
