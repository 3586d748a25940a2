"""Digests of a stage's code, and of the files that a job reads from outside the results."""

import re
from functools import cache
from pathlib import Path

from probeworks.common.storage import digest, file_digest, files_under, write_atomic
from probeworks.workflow.places import PACKAGE

# These schedule work or hold settings, which are digested by value. They decide no number.
_NEUTRAL = ("probeworks.workflow", "probeworks.config", "probeworks.common.progress", "probeworks.common.errors")
_IMPORT = re.compile(r"^\s*from (probeworks[\w.]+) import", re.MULTILINE)
REMEMBERED_BYTES = 16 << 20


@cache
def _source(module: str) -> str:
    return PACKAGE.parent.joinpath(*module.split(".")).with_suffix(".py").read_text(encoding="utf-8")


@cache
def code_digest(module: str) -> str:
    """Of a module and everything in the package that it imports, however indirectly."""
    found, waiting = set(), {module}
    while waiting:
        found.add(name := waiting.pop())
        waiting |= {other for other in _IMPORT.findall(_source(name)) if not other.startswith(_NEUTRAL)} - found
    return digest({name: _source(name) for name in found})


def remembered_digest(path: Path, memory: Path) -> str:
    """Weights are too large to hash at every start, so a large file is hashed again only once it is touched."""
    status = path.stat()
    if status.st_size < REMEMBERED_BYTES:
        return file_digest(path)
    note = memory / digest(path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if not note.exists():
        write_atomic(note, file_digest(path))
    return note.read_text()


def content_digest(path: Path, memory: Path) -> str:
    """Of a file or a folder, wherever it lies and whether or not it exists."""
    return digest({str(file.relative_to(path)): remembered_digest(file, memory) for file in files_under(path)})
