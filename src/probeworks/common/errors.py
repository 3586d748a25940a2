"""The one error that users are meant to see."""

from collections.abc import Iterable


class StudyError(Exception):
    """A problem that the user can fix. The message names the cause and the fix."""


class AlreadyReported(StudyError):
    """A run failed, and has printed why."""


def listing(values: Iterable[object], most: int = 12) -> str:
    """Quote a few values for a message."""
    quoted = [repr(value)[:60] for value in values]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
