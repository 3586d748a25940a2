"""A row for each item that a record holds: `data.each`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from probeworks.config.data import Data
from probeworks.data.records import MOST_ROWS, Column, Record, Sheet, cell_word, column_key, decoded, refuse_past

ITEM, ORIGIN = "item", "each"  # the columns of an item that is no object, and of the name of the column that held it
RIGHT, WRONG = "right", "wrong"
_NO_WRONG_STEP = ("", "-1", "none", "null", "nan")
MOST_STEP_CHARACTERS = 1 << 28  # in a record's rows together, each of which repeats the steps before it


def _first_wrong(record: Record, column: Column, steps: int) -> int | None:
    written = cell_word(record[column])
    if written.lower() in _NO_WRONG_STEP:
        return None
    if not written.isdecimal() or int(written) >= steps:
        raise record.error(
            column, f"{written[:20]!r} is not one of the steps 0 to {steps - 1}. Count from 0; empty or -1 means none."
        )
    return int(written)


def _steps(record: Record, data: Data, *, labelled: bool) -> Iterator[Record]:
    """Each step after those before it. What follows a wrong step is neither right nor wrong, and is left out."""
    [column], steps = data.each, decoded(record[data.each[0]])
    if not isinstance(steps, list) or not steps or not all(isinstance(step, str) and step.strip() for step in steps):
        raise record.error(column, "expected a list of steps, each with some text.")
    refuse_past(
        record.place, len(steps) * sum(map(len, steps)) // 2, MOST_STEP_CHARACTERS, "characters in its steps' rows"
    )
    steps = [step.strip() for step in steps]
    wrong = _first_wrong(record, data.first_wrong, len(steps)) if labelled and data.first_wrong is not None else None
    for index in range(len(steps) if wrong is None else wrong + 1):
        cells = {**record.cells, column_key(column): "\n".join(steps[: index + 1]), "step": index}
        cells |= {column_key(data.label_column): WRONG if index == wrong else RIGHT} if labelled else {}
        yield Record(f"{record.place}, step {index}", cells, step=steps[index])


def _items(record: Record, column: Column, label: Column) -> Iterator[Record]:
    held = decoded(record[column])
    is_list = isinstance(held, list)
    labels = decoded(record[label])
    for index, item in enumerate(held if is_list else [held]):
        if item in (None, ""):
            continue
        own: dict[Column, Any] = {column_key(column): item}
        if isinstance(item, dict):
            own |= {column_key(key): value for key, value in item.items() if value is not None}
        else:
            own[ITEM] = item
        if is_list and isinstance(labels, list) and column_key(label) not in own:
            if len(labels) != len(held):
                raise record.error(label, f"{len(labels)} labels do not fit the {len(held)} items of {column!r}.")
            own[column_key(label)] = labels[index]
        place = f"{record.place}, {column}" + (f" {index}" if is_list else "")
        yield Record(place, {ORIGIN: str(column), **record.cells, **own})


def unnested(name: str, sheet: Sheet, data: Data, *, labelled: bool = True) -> Sheet:
    """An item's fields come before its record's. Each row's `parent` is its record's place in the file."""
    rows, empty = [], 0
    for index, record in enumerate(sheet.records):
        if data.first_wrong is None:
            own = [row for column in data.each for row in _items(record, column, data.label_column)]
        else:
            own = list(_steps(record, data, labelled=labelled))
        rows += [replace(row, parent=index) for row in own]
        empty += not own
        refuse_past(name, len(rows), MOST_ROWS, "rows")
    columns = {column_key(column): column for column in sheet.columns}
    for row in rows:
        columns |= {key: key for key in row.cells if key not in columns}
    notes = [f"{name}: {empty:,} records hold no item for data.each."] if empty else []
    return Sheet(list(columns.values()), rows, sheet.notes + notes, sheet.settings)
