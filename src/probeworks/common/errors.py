"""The one error that users are meant to see."""

import errno
from collections.abc import Iterable


class StudyError(Exception):
    """A problem that the user can fix. The message names the cause and the fix."""


class AlreadyReported(StudyError):
    """A run failed, and has printed why."""


def explain(error: Exception) -> str:
    """One message for whatever stopped a job."""
    if isinstance(error, StudyError):
        return str(error)
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error):
        return "The disk is full. Free some space, or set cache.folder to another disk, and run again."
    if isinstance(error, MemoryError):
        return "It ran out of memory. Use fewer rows (data.sample), or a machine with more."
    return f"Unexpected {type(error).__name__}: {error}"


def listing(values: Iterable[object], most: int = 12) -> str:
    """Quote a few values for a message."""
    quoted = [repr(value)[:60] for value in values]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
