"""Guessing, from a file's first records, how its rows are nested and which columns hold what."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from probeworks.common.errors import StudyError, listing
from probeworks.data.content import as_row
from probeworks.data.labels import MOST_CLASSES, is_missing, label_key, looks_continuous
from probeworks.data.links import FEW_NAMES, most_holders
from probeworks.data.messages import is_chat
from probeworks.data.nesting import ITEM, ORIGIN
from probeworks.data.records import Column, Record, Sheet, cell_word, column_key, decoded, decoded_list

LOOKED_AT = 1000  # records
_LABEL_NAMES = re.compile(r"label|class|categor|target|tag|sentiment|correct|verdict|grade")
_MEASURE_NAMES = re.compile(r"score|rating|reward|value|price|year|(\b|_)age\b|similarity|^y$")
_PLACE_NAMES = re.compile(r"lat|latitude|lon|lng|long|longitude")
_PART_NAMES = re.compile(r"split|test|train")
_GROUP_NAMES = re.compile(r"group|author|user|speaker|subject|patient|doc|session|conversation|(\b|_)id\b")
_STEP_NAMES = re.compile(r"mistake|wrong|error|label")
_INDEX = re.compile(r"|Unnamed: \d+(\.\d+)?")  # what pandas writes for its index, and reads back
_TURN_NAMES = {
    "user": ("question", "prompt", "problem", "instruction", "query", "input"),
    "reasoning": ("reasoning", "reasoning_content", "thinking", "chain_of_thought", "cot"),
    "assistant": ("solution", "response", "completion", "reply", "output", "generation", "answer"),
}


def _cells(sheet: Sheet, column: Column) -> list[Any]:
    cells = (decoded(record[column]) for record in sheet.records[:LOOKED_AT])
    return [cell for cell in cells if cell not in (None, "", [])]


def _length(cell: object) -> int:
    try:
        return len(as_row(held if is_chat(held := decoded(cell)) else cell).text)
    except ValueError:
        return len(str(cell)) if is_chat(decoded(cell)) else 0  # the study will say what is wrong with it


def _labels(cell: object) -> list[str]:
    cell = decoded_list(cell)
    return [label_key(cell_word(label)) for label in (cell if isinstance(cell, list) else [cell])]


def _holds_passages(cells: Sequence[Any]) -> bool:
    """Is each a list of texts, and not of words?"""
    items = [item for cell in cells if isinstance(cell, list) for item in cell]
    if not items or not all(isinstance(cell, list) for cell in cells):
        return False
    return all(isinstance(item, str) for item in items) and 2 * sum(" " in item.strip() for item in items) > len(items)


def _indexes(records: Sequence[Record], column: Column, steps: Column) -> bool:
    """Does the column number one of each record's steps, or none? Labels of 0 and 1 alone would seem to."""
    words = [(cell_word(record[column]), len(decoded_list(record[steps]) or ())) for record in records]
    fits = all(word in ("", "-1") or (word.isdecimal() and int(word) < count) for word, count in words)
    return fits and any(word.isdecimal() for word, _ in words) and any(word not in ("0", "1") for word, _ in words)


def guess_nesting(sheet: Sheet) -> dict[str, Any]:
    """The settings `each` and `first_wrong`, if the records seem to hold their rows inside them."""
    alike = defaultdict(list)
    for column in sheet.columns:
        cells = _cells(sheet, column)
        if not cells or any(map(is_chat, cells)):
            continue
        if _holds_passages(cells):
            named = (other for other in sheet.columns if _STEP_NAMES.search(str(other).lower()))
            if index := next((other for other in named if _indexes(sheet.records[:LOOKED_AT], other, column)), None):
                return {"each": [column], "first_wrong": index}
            return {"each": [column]} if column_key(column) != "text" and not _has_row_labels(sheet) else {}
        if all(isinstance(cell, list) and isinstance(cell[0], dict) for cell in cells):
            if not cells[0][0].keys() & {"start", "end", "parameters", "input_schema", "function"}:  # spans, tools
                return {"each": [column]} if not _has_row_labels(sheet) else {}
        elif all(isinstance(cell, dict) for cell in cells):
            alike[frozenset(cells[0])].append(column)
    several = max(alike.values(), key=len, default=[])
    return {"each": several} if len(several) > 1 else {}


def _has_row_labels(sheet: Sheet) -> bool:
    labels = _cells(sheet, "label")
    return bool(labels) and not isinstance(labels[0], list)


def columns_of(sheet: Sheet) -> list[Column]:
    """Each object's fields, as `a.b`, stand in its place."""

    def inside(column: Column) -> Iterator[Column]:
        cells = _cells(sheet, column)
        if not cells or not all(isinstance(cell, dict) and not is_chat(cell) for cell in cells):
            yield column
            return
        for key in dict.fromkeys(key for cell in cells for key in cell):
            yield from inside(f"{column}.{key}")

    return [inner for column in sheet.columns if not _INDEX.fullmatch(str(column)) for inner in inside(column)]


def guess_text(sheet: Sheet, columns: Sequence[Column]) -> Column:
    def rank(column: Column) -> tuple[bool, bool, int]:
        cells = [record[column] for record in sheet.records[:LOOKED_AT]]
        return column_key(column) == "text", is_chat(decoded(cells[0])), sum(map(_length, cells))

    return max(columns, key=rank)


def guess_turns(sheet: Sheet, columns: Sequence[Column], answer: Column | None) -> dict[str, Column]:
    """The columns of a prompt and of its `answer`, by their names. Empty unless there are both."""
    by_name = {str(column_key(column)).rpartition(".")[2]: column for column in reversed(columns)}
    turns = {turn: next((by_name[n] for n in names if n in by_name), None) for turn, names in _TURN_NAMES.items()}
    turns["assistant"] = answer or turns["assistant"]
    found = {turn: column for turn, column in turns.items() if column is not None}
    if not {"user", "assistant"} <= found.keys() or len(set(found.values())) < len(found):
        return {}
    replies = _cells(sheet, found["assistant"])
    are_classes = 2 * len(set(map(str, replies))) <= len(replies)
    are_texts = all(isinstance(cell, str) for column in found.values() for cell in _cells(sheet, column))
    return found if are_texts and not are_classes else {}


def guess_numbers(sheet: Sheet, columns: Sequence[Column]) -> list[Column]:
    """The columns to predict as numbers, or none if the file's label is a class.

    That is a continuous column that is named like a label, or coordinates; or, where no column holds classes, any.
    """
    counts = {column: Counter(map(cell_word, _cells(sheet, column))) for column in columns}
    named = [column for column in columns if _LABEL_NAMES.search(str(column).lower())]
    numbers = [
        column for column in columns if looks_continuous([word for word in counts[column] if not is_missing(word)])
    ]
    numbers = [
        column for column in numbers if not _GROUP_NAMES.search(str(column).lower()) and not _is_counter(counts[column])
    ]
    places = [column for column in numbers if _PLACE_NAMES.fullmatch(str(column_key(column)))]
    if len(places) == 2 and not named:
        return places
    measures = [column for column in numbers if column in named or _MEASURE_NAMES.search(str(column).lower())]
    if any(column not in numbers and 2 <= len(counts[column]) <= MOST_CLASSES for column in named):
        return []
    has_classes = any(len(counts[column]) == 2 for column in columns if not _PART_NAMES.search(str(column).lower()))
    return (measures or ([] if has_classes else numbers))[:1]


def _is_counter(counts: Counter[str]) -> bool:
    """Does the column just number the rows?"""
    return any(counts == Counter(map(str, range(first, first + counts.total()))) for first in (0, 1))


def guess_label(sheet: Sheet, columns: Sequence[Column]) -> tuple[Column, Counter[str]]:
    """The label column and its classes."""
    counts = {}
    for column in columns:
        counts[column] = Counter(label for record in sheet.records for label in _labels(record[column]))
    labels = [name for name, held in counts.items() if 2 <= len(held) <= MOST_CLASSES and name not in (ITEM, ORIGIN)]
    if not labels:
        raise StudyError(
            f"None of the columns {listing(columns)} holds numbers, or between 2 and {MOST_CLASSES} classes. "
            "Write the study file by hand: for a pair of texts in each row as in config/examples/pairs.yaml, and for "
            "prompts that the model is to answer as in config/examples/own-answers.yaml."
        )
    label = min(labels, key=lambda column: (not _LABEL_NAMES.search(str(column).lower()), len(counts[column])))
    return label, counts[label]


def guess_group(sheet: Sheet, columns: Sequence[Column]) -> Column | None:
    """A column that ties most rows to a few others, as an author's name does. A needless group costs a little power,
    and a missing one can cost the result."""
    ranks = {}
    for column in columns:
        sizes = Counter(word for record in sheet.records if (word := cell_word(record[column])))
        is_named = bool(_GROUP_NAMES.search(str(column).lower()))
        is_measured = not is_named and not any(character.isalpha() for word in sizes for character in word)
        tied = sum(size for size in sizes.values() if 1 < size <= most_holders(len(sheet.records)))
        if len(sizes) > FEW_NAMES and tied > len(sheet.records) / 2 and not is_measured:
            ranks[column] = (not is_named, len(sizes))
    return min(ranks, key=ranks.__getitem__, default=None)
