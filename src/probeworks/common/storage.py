"""Digests, atomic writes and versioned JSON."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from probeworks.common.errors import StudyError

FORMAT_VERSION = 2
LARGE_BYTES = 16 << 20


def digest(*values: Any) -> str:
    """A stable hash of JSON-like values. It also serves as a seeded, order-free shuffle key."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_under(path: Path) -> list[Path]:
    """The file itself, or a folder's files in a fixed order. Hidden ones belong to other tools."""
    if not path.is_dir():
        return [path] if path.exists() else []
    visible = (child for child in sorted(path.iterdir()) if not child.name.startswith("."))
    return [file for child in visible for file in files_under(child)]


def remembered_digest(path: Path, memory: Path) -> str:
    """Weights take long to hash, so the folder `memory` keeps a large file's digest until the file is touched."""
    status = path.stat()
    if status.st_size < LARGE_BYTES:
        return file_digest(path)
    note = memory / digest(path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if not note.exists():
        write_atomic(note, file_digest(path))
    return note.read_text()


def fingerprint(paths: Iterable[Path]) -> str:
    """Quick to take, and different once one of these files or folders is replaced, even by an older one."""
    marks = []
    for file in (file for path in paths for file in files_under(path)):
        status = file.stat()
        is_large = status.st_size >= LARGE_BYTES
        marks.append((file.name, (status.st_size, status.st_mtime_ns) if is_large else file_digest(file)))
    return digest(marks)


def _aside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")


def write_atomic(path: Path, content: bytes | str) -> None:
    """A reader, or a kill, meets the old content or the new and never a part."""
    temporary = _aside(path)
    try:
        with temporary.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def _folder_beside(folder: Path) -> Iterator[Path]:
    for leftover in folder.parent.glob(f".{folder.name}.*.partial"):
        shutil.rmtree(leftover, ignore_errors=True)
    fresh = _aside(folder)
    fresh.mkdir()
    try:
        yield fresh
    finally:
        shutil.rmtree(fresh, ignore_errors=True)


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Build a folder aside and swap it in, so that a failure leaves the previous one."""
    with _folder_beside(folder) as fresh:
        yield fresh
        previous = _aside(folder)
        if folder.exists():
            folder.rename(previous)
        fresh.rename(folder)
        shutil.rmtree(previous, ignore_errors=True)


@contextmanager
def adding_to(folder: Path) -> Iterator[Path]:
    """Build files aside and then move them all in, so that a failure changes nothing. Other files stay."""
    with _folder_beside(folder) as fresh:
        yield fresh
        folder.mkdir(exist_ok=True)
        for path in fresh.iterdir():
            path.replace(folder / path.name)


def _from_numpy(value: Any) -> Any:
    return value.tolist()


def write_json(path: Path, content: Mapping[str, Any], *, indent: int | None = 1, allow_nan: bool = False) -> None:
    document = {"format_version": FORMAT_VERSION, **content}
    text = json.dumps(document, indent=indent, ensure_ascii=False, allow_nan=allow_nan, default=_from_numpy)
    write_atomic(path, text + "\n")


def write_json_lines(path: Path, lines: Iterable[Mapping[str, Any]]) -> None:
    """Each with the format's version. ASCII, since some readers end a line at characters that a model can write."""
    write_atomic(path, "".join(json.dumps({**line, "format_version": FORMAT_VERSION}) + "\n" for line in lines))


def read_json(path: Path) -> dict[str, Any]:
    """Of any released format. Each later one only adds keys, which the reader of an older file fills in."""
    try:
        document = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise StudyError(f"Cannot read {path} ({error}). Check the path, or run the study again.") from error
    version = document.pop("format_version", None)
    if version not in range(1, FORMAT_VERSION + 1):
        raise StudyError(
            f"{path} has format version {version}, and this probeworks reads up to {FORMAT_VERSION}. "
            "Upgrade probeworks."
        )
    return document
