"""CSV and its relatives, read so that a stray quotation mark cannot merge rows."""

import csv
import io
from collections.abc import Collection

from probeworks.data.records import (
    HEADER_WITHIN,
    Column,
    Sheet,
    is_blank,
    is_headerless,
    names_in,
    sheet_from_grid,
)
from probeworks.errors import StudyError

SEPARATORS = "\t,;|"
Grid = list[tuple[int, list[str]]]
csv.field_size_limit(2**31 - 1)  # the limit on a text's length is checked where its row is known


def _separator(lines: list[str], needed: Collection[Column]) -> str:
    """The one that shows the named columns, or else that cuts the most lines into equally many cells."""
    head = [line[:100_000] for line in lines[:1000] if line.strip()]

    def fitness(separator: str) -> tuple[int, int]:
        rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in head]
        named = 0 if is_headerless(needed) else max((names_in(r, needed) for r in rows[:HEADER_WITHIN]), default=0)
        widths = [
            line.count(separator) + 1 if separator == "\t" else len(r) for line, r in zip(head, rows, strict=True)
        ]
        return named, max((widths.count(width) for width in set(widths) if width > 1), default=0)

    return max(SEPARATORS, key=fitness)


def _with_quotes(name: str, text: str, separator: str) -> Grid:
    reader = csv.reader(io.StringIO(text), delimiter=separator, strict=True, skipinitialspace=True)
    grid: Grid = []
    start = 1
    try:
        for cells in reader:
            if not is_blank(cells):
                grid.append((start, cells))
            start = reader.line_num + 1
    except csv.Error as error:
        raise StudyError(
            f"{name}, line {start}: a quoted cell does not close properly ({error}). Double the quotation "
            "marks inside it, or set data.quotes: false if this file never wraps cells in them."
        ) from error
    return grid


def _is_regular(grid: Grid, needed: Collection[Column]) -> bool:
    """Do all lines from the header down have as many cells as it has?"""
    header = next((i for i, (_, row) in enumerate(grid[:HEADER_WITHIN]) if names_in(row, needed) >= 2), 0)
    return len({len(cells) for _, cells in grid[header:]}) == 1


def read_delimited(name: str, text: str, needed: Collection[Column], quotes: bool | None) -> Sheet:
    lines = text.split("\n")  # not splitlines(), which also cuts at characters that reviews contain
    separator = _separator(lines, needed)
    by_line = [(number, line.split(separator)) for number, line in enumerate(lines, 1)]
    by_line = [row for row in by_line if not is_blank(row[1])]
    if quotes is False:
        return sheet_from_grid(name, by_line, needed)
    could_be_literal = quotes is None and _is_regular(by_line, needed)
    try:
        quoted = _with_quotes(name, text, separator)
    except StudyError:
        if not could_be_literal:
            raise
        sheet = sheet_from_grid(name, by_line, needed)
        sheet.notes.append(f"{name}: quotation marks do not pair up, so they were read as part of the text.")
        return sheet
    merged = next((number for number, cells in quoted if any("\n" in cell for cell in cells)), None)
    if could_be_literal and merged:
        raise StudyError(
            f"{name}, line {merged}: the file has {len(by_line)} rows if quotation marks are plain text, and "
            f"{len(quoted)} if they wrap cells. Set data.quotes to false for the first, or true for the second."
        )
    return sheet_from_grid(name, quoted, needed)
