"""Finding what a study file names with `use: "package.module:name"`."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

from probeworks.common.errors import StudyError


def allow_working_directory() -> None:
    """A module beside the study file can be named too. It comes last, so that it cannot hide a library."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def resolve(use: str) -> Any:
    """The object that `package.module:name` names."""
    allow_working_directory()
    try:
        return pkgutil.resolve_name(use)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise StudyError(
            f"{use!r} cannot be imported ({error}). Install its package, or put its module in the working directory."
        ) from error
