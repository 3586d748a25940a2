"""A file's rows before they mean anything: cells by column, and where each came from."""

import ast
import json
import re
import unicodedata
import warnings
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from probeworks.common.errors import StudyError, listing

Column = int | str
HEADER_WITHIN = 30  # rows of titles and notes that may stand above the header
MOST_ROWS = 5_000_000


def column_key(column: Column) -> Column:
    """Names match whatever their letter case, spacing or underscores."""
    if isinstance(column, int):
        return column
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFC", column).strip().casefold())


def cell_word(cell: Any) -> str:
    """A label or a name as text. Spreadsheets and JSON turn 1 into 1.0."""
    word = "" if cell is None or cell != cell else unicodedata.normalize("NFC", str(cell)).strip()
    return re.sub(r"^([+-]?\d+)\.0$", r"\1", word)


def refuse_past(name: str, amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise StudyError(f"{name} holds more than the limit of {limit:,} {unit}. Take a sample of it first.")


def decoded(cell: Any) -> Any:
    """Formats without lists and objects hold them as JSON or, from pandas, as Python writes them."""
    written = cell.strip() if isinstance(cell, str) else ""
    if written[:1] + written[-1:] not in ("[]", "{}"):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(written)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # numpy writes ['a' 'b'], which Python would read as ['ab'].
        if isinstance(items := ast.literal_eval(written), list | dict) and repr(items) == written:
            return items if isinstance(items, dict) else [list(i) if isinstance(i, tuple) else i for i in items]
    return cell


def decoded_list(cell: Any) -> Any:
    """The list that a cell holds, or else the cell."""
    return items if isinstance(items := decoded(cell), list) else cell


def holder(column: Column, keys: Collection[Column]) -> Column:
    """Of these keys, the column's own or, for `a.b`, that of the object that it reaches into."""
    key = column_key(column)
    while isinstance(key, str) and key not in keys and "." in key:
        key = key.rpartition(".")[0]
    return key


def _reach(cells: dict[Column, Any], key: Column) -> Any:
    own = holder(key, cells)
    if own == key or own not in cells:
        return cells.get(key)
    inner, rest = decoded(cells[own]), str(key).removeprefix(f"{own}.")
    if isinstance(inner, list):
        return _reach({str(index): item for index, item in enumerate(inner)}, rest)
    return (
        _reach({column_key(str(name)): item for name, item in inner.items()}, rest) if isinstance(inner, dict) else None
    )


@dataclass(frozen=True, slots=True)
class Record:
    place: str
    cells: dict[Column, Any]
    written: dict[Column, Any] | None = None  # the cells before their line ends became LF, if any changed
    parent: int | None = None  # the record or prompt that it came from, whose rows are one group
    step: str | None = None  # the one of a list of steps that it stands for

    def __getitem__(self, column: Column) -> Any:
        """`a.b` reaches into an object, and `a.0` into a list."""
        return _reach(self.cells, column_key(column))

    def removed(self, column: Column) -> list[int]:
        """Where the cell, as the file holds it, has a CR that its text has lost."""
        written = self.written and self.written.get(column_key(column))
        return [match.start() for match in re.finditer("\r\n", written or "")]

    def error(self, column: Column, problem: str) -> StudyError:
        return StudyError(f"{self.place}, column {column!r}: {problem}")

    def word(self, column: Column) -> str:
        word = cell_word(self[column])
        if not word:
            outer = holder(column, self.cells)
            is_inside = outer != column_key(column) and outer in self.cells
            lack = f"it is empty, or {outer!r} holds no object with that field" if is_inside else "the cell is empty"
            raise self.error(column, f"{lack}. Fill it in, or leave the row out with data.where.")
        return word


@dataclass
class Sheet:
    columns: list[Column]
    records: list[Record]
    notes: list[str] = field(default_factory=list)
    settings: set[str] = field(default_factory=set)  # which of `encoding`, `quotes` and `sheet` its format uses


def require_columns(name: str, columns: Sequence[Column], needed: Collection[Column]) -> None:
    keys = [column_key(column) for column in columns]
    for column in needed:
        if holder(column, keys) not in keys:
            raise StudyError(
                f"{name} has no column {column!r}; it has {listing(columns)}. Name the right one in the "
                "study file (data.text, data.label, data.group), or by 0-based number if there is no header."
            )
        if keys.count(column_key(column)) > 1:
            raise StudyError(f"{name} has two columns called {column!r}. Rename one of them.")


def require_reachable(name: str, sheet: Sheet, needed: Collection[Column]) -> None:
    """A misspelt `a.b` would read as empty in every row."""
    keys = set(map(column_key, sheet.columns))
    for column in needed:
        if column_key(column) not in keys and all(record[column] is None for record in sheet.records):
            inner = decoded(sheet.records[0][holder(column, keys)])
            fields = f" The first has the fields {listing(inner)}." if isinstance(inner, dict) else ""
            raise StudyError(f"No row of {name} has a value at {column!r}.{fields}")


def is_blank(cells: Iterable[Any]) -> bool:
    return all(cell is None or (isinstance(cell, str) and not cell.strip()) for cell in cells)


def is_headerless(needed: Collection[Column]) -> bool:
    numbered = [isinstance(column, int) for column in needed]
    if any(numbered) and not all(numbered):
        raise StudyError(
            f"The columns {listing(needed)} mix numbers and names. A number means that the file has no "
            "header, so give every column (data.text and data.label at least) by number, or all by name."
        )
    return any(numbered)


def names_in(cells: Iterable[Any], needed: Collection[Column]) -> int:
    keys = {column_key(cell_word(cell)) for cell in cells}
    return len(keys & {holder(column, keys) for column in needed})


def sheet_from_grid(name: str, grid: Iterable[tuple[int, Sequence[Any]]], needed: Collection[Column]) -> Sheet:
    """Find the header among numbered rows of cells, and make records of the rows below it."""
    rows = [(number, cells) for number, cells in grid if not is_blank(cells)]
    if not rows:
        raise StudyError(f"{name} is empty.")
    notes = []
    columns: list[Column]
    if is_headerless(needed):
        columns = list(range(len(rows[0][1])))
    else:

        def fitness(index: int) -> tuple[int, int]:
            """A title fills fewer cells than the header does, but pandas leaves its index column unnamed."""
            cells = rows[index][1]
            return names_in(cells, needed), sum(not is_blank([cell]) for cell in cells[1:])

        header = max(range(min(len(rows), HEADER_WITHIN)), key=fitness)
        if header:
            notes.append(f"{name}: the {header} row(s) above the header were skipped.")
        columns, rows = [cell_word(cell) for cell in rows[header][1]], rows[header + 1 :]
    require_columns(name, columns, needed)
    keys = [column_key(column) for column in columns]
    while keys and keys[-1] == "":
        keys.pop()
    records = []
    for number, cells in rows:
        if not is_blank(cells[len(keys) :]):
            raise StudyError(
                f"{name}, line {number}: {len(cells)} cells, but the table has {len(keys)} columns. "
                "Put quotes around text that holds the separator, and a name on every column."
            )
        records.append(Record(f"{name}, line {number}", dict(zip(keys, cells, strict=False))))
    return Sheet(columns, records, notes)
