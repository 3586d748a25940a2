"""CSV and its relatives, read so that a stray quotation mark cannot merge rows."""

import csv
import io
from collections.abc import Collection

from probeworks.common.errors import StudyError
from probeworks.data.records import (
    HEADER_WITHIN,
    Column,
    Record,
    Sheet,
    is_blank,
    is_headerless,
    names_in,
    sheet_from_grid,
)

SEPARATORS = "\t,;|"
Grid = list[tuple[int, list[str]]]
csv.field_size_limit(2**31 - 1)  # the limit on a text's length is checked where its row is known


def _separator(lines: list[str], needed: Collection[Column]) -> str:
    """The one that shows the named columns, or else that cuts the most lines into equally many cells."""
    head = [line[:100_000] for line in lines[:1000] if line.strip()]

    def fitness(separator: str) -> tuple[int, int]:
        rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in head]
        widths = [
            line.count(separator) + 1 if separator == "\t" else len(r) for line, r in zip(head, rows, strict=True)
        ]
        named = [0 if is_headerless(needed) else names_in(row, needed) for row in rows[:HEADER_WITHIN]]
        if any(named):  # the header says how wide the table is, even if that is one column
            return max(named), widths.count(widths[named.index(max(named))])
        return 0, max((widths.count(width) for width in set(widths) if width > 1), default=0)

    return max(SEPARATORS, key=fitness)


def _with_leading_spaces(lines: list[str], cells: list[str], separator: str) -> list[str]:
    """The record's cells with the spaces that were skipped, unless those stood before a quotation mark."""
    spaced = next(csv.reader(lines, delimiter=separator))
    return spaced if [cell.lstrip(" ") for cell in spaced] == [cell.lstrip(" ") for cell in cells] else cells


def _with_quotes(name: str, lines: list[str], separator: str) -> Grid:
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True)
    grid: Grid = []
    start = 1
    try:
        for cells in reader:
            if not is_blank(cells):
                grid.append((start, _with_leading_spaces(lines[start - 1 : reader.line_num], cells, separator)))
            start = reader.line_num + 1
    except csv.Error as error:
        raise StudyError(
            f"{name}, line {start}: a quoted cell does not close properly ({error}). Double the quotation "
            "marks inside it, or set data.quotes: false if this file never wraps cells in them."
        ) from error
    return grid


def _header_index(grid: Grid, needed: Collection[Column]) -> int:
    least = min(len(needed), 2)
    return next((i for i, (_, row) in enumerate(grid[:HEADER_WITHIN]) if names_in(row, needed) >= least), 0)


def _is_regular(grid: Grid, needed: Collection[Column]) -> bool:
    """Do all lines from the header down have as many cells as it has?"""
    return len({len(cells) for _, cells in grid[_header_index(grid, needed) :]}) == 1


def _with_lf(record: Record) -> Record:
    if not any("\r" in cell for cell in record.cells.values()):
        return record
    cells = {column: cell.replace("\r\n", "\n").replace("\r", "\n") for column, cell in record.cells.items()}
    return Record(record.place, cells, written=record.cells)


def _sheet(name: str, grid: Grid, needed: Collection[Column]) -> Sheet:
    """Character spans count a cell as it was written, so its spaces stay unless they belong to the separator."""
    header = grid[_header_index(grid, needed)][1] if grid else []
    if len(header) > 1 and all(cell.startswith(" ") for cell in header[1:]):
        grid = [(number, [cells[0], *(cell.lstrip(" ") for cell in cells[1:])]) for number, cells in grid]
    sheet = sheet_from_grid(name, grid, needed)
    sheet.records = list(map(_with_lf, sheet.records))
    return sheet


def read_delimited(name: str, text: str, needed: Collection[Column], quotes: bool | None) -> Sheet:
    # Not splitlines(), which also cuts at characters that reviews contain.
    ended = list(io.StringIO(text, newline=""))
    lines = [line.rstrip("\r\n") for line in ended]
    separator = _separator(lines, needed)
    by_line = [(number, line.split(separator)) for number, line in enumerate(lines, 1)]
    by_line = [row for row in by_line if not is_blank(row[1])]
    if quotes is False:
        return _sheet(name, by_line, needed)
    could_be_literal = quotes is None and _is_regular(by_line, needed)
    try:
        quoted = _with_quotes(name, ended, separator)
    except StudyError:
        if not could_be_literal:
            raise
        sheet = _sheet(name, by_line, needed)
        sheet.notes.append(f"{name}: quotation marks do not pair up, so they were read as part of the text.")
        return sheet
    merged = next((number for number, cells in quoted if any("\n" in cell or "\r" in cell for cell in cells)), None)
    if could_be_literal and merged:
        raise StudyError(
            f"{name}, line {merged}: the file has {len(by_line)} rows if quotation marks are plain text, and "
            f"{len(quoted)} if they wrap cells. Set data.quotes to false for the first, or true for the second."
        )
    return _sheet(name, quoted, needed)
