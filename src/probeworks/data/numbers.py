"""Numbers as people type them. A column is read one way throughout, or refused: `1,200` alone could be either."""

import math
import re
from collections.abc import Sequence
from numbers import Real
from typing import Any
from unicodedata import normalize

from probeworks.data.records import Column, Record

POINT, COMMA = ".", ","
LARGEST = 1e15  # past it, squared errors outgrow float32
SUMMARY_ROWS = 3
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|average|mean):?", re.IGNORECASE)
_UNIT = re.compile(r"[%$€£¥₹]")


def _form(decimal: str) -> re.Pattern[str]:
    grouping = re.escape(f" '’{COMMA if decimal == POINT else POINT}")
    whole = rf"[1-9]\d{{0,2}}(?P<by>[{grouping}])\d{{3}}(?:(?P=by)\d{{3}})*|\d*"
    fraction = rf"(?:{re.escape(decimal)}(?P<fraction>\d*))?"
    return re.compile(rf"(?P<sign>[+-]?)(?P<whole>{whole}){fraction}(?P<power>[eE][+-]?\d{{1,3}})?", re.ASCII)


_FORMS = {POINT: _form(POINT), COMMA: _form(COMMA)}


def _bare(cell: Any) -> tuple[str, str]:
    """The digits as they were written, and the sign for percent or a currency that stands before or after them."""
    written = normalize("NFKC", str(cell)) if not re.search("[⁰¹²³⁴-⁹]", str(cell)) else ""
    written = written.replace("−", "-").replace("–", "-").strip()
    parts = re.fullmatch(rf"([+-]?) ?({_UNIT.pattern}?) ?(.*?) ?({_UNIT.pattern}?)", written, re.DOTALL)
    assert parts
    sign, before, digits, after = parts.groups()
    return ("" if before and after else sign + digits), before or after


def as_number(cell: Any, decimal: str) -> float | None:
    """With this decimal mark. `12%` is 0.12, as it is in a spreadsheet. None if it is not a finite number."""
    if isinstance(cell, bool):
        return None
    if isinstance(cell, Real):
        return float(cell) if abs(cell) < math.inf and abs(cell) < 10**308 else None  # type: ignore[operator]
    digits, unit = _bare(cell)
    match = _FORMS[decimal].fullmatch(digits)
    if not match or not (match["whole"] or match["fraction"]):
        return None
    whole, power = re.sub(r"\D", "", match["whole"]), int((match["power"] or "e0")[1:]) - 2 * (unit == "%")
    number = float(f"{match['sign']}{whole or 0}.{match['fraction'] or 0}e{power}")
    return number if math.isfinite(number) else None


def _require_one_unit(records: Sequence[Record], column: Column, numbers: Sequence[float]) -> None:
    """Beside 12%, a bare 12 could be either 12 or 0.12."""
    first: dict[str, Record] = {}
    for record, number in zip(records, numbers, strict=True):
        if abs(number) > LARGEST:
            raise record.error(column, f"{record[column]!r} is past the limit of {LARGEST:g}. Rescale the column.")
        if number:
            first.setdefault(_bare(record[column])[1] if isinstance(record[column], str) else "", record)
    marked = [unit for unit in first if unit]
    if len(marked) > 1 or ("%" in first and len(first) > 1):
        one, other = list(first.values())[:2]
        raise other.error(column, f"{other[column]!r} and {one[column]!r} are in different units. Write all alike.")


def _refuse_summary(records: Sequence[Record], column: Column, numbers: Sequence[float]) -> None:
    """A spreadsheet's last row often sums the others up, and would be a great outlier."""
    for at in range(max(len(records) - SUMMARY_ROWS, 2), len(records)):
        is_named = any(_SUMMARY.fullmatch(cell.strip()) for cell in records[at].cells.values() if isinstance(cell, str))
        total = math.fsum(numbers[:at])
        if is_named and any(math.isclose(numbers[at], own, rel_tol=0.01) for own in (total, total / at)):
            raise records[at].error(column, "this row seems to sum up those above it. Remove it.")


def read_numbers(records: Sequence[Record], column: Column, decimal: str | None = None) -> list[float]:
    """One file's column. Without a `decimal` mark, it is the one with which every cell is a number."""
    cells = [record[column] for record in records]
    readings = {mark: [as_number(cell, mark) for cell in cells] for mark in ([decimal] if decimal else _FORMS)}
    whole: dict[str, Any] = {mark: numbers for mark, numbers in readings.items() if None not in numbers}
    if not whole:
        raise _unreadable(records, column, readings)
    numbers, *others = whole.values()
    # 1.234 and 45.678 are what a program writes with three decimals. Beside a 950, they may be thousands.
    is_fixed = all(POINT in cell for cell in cells if isinstance(cell, str))
    if others and others[0] != numbers and not is_fixed:
        at = next(index for index, number in enumerate(numbers) if number != others[0][index])
        raise records[at].error(
            column,
            f"{cells[at]!r} could be {numbers[at]:g} or {others[0][at]:g}, and no other cell settles it. "
            'Set data.decimal to "." or ",".',
        )
    _require_one_unit(records, column, numbers)
    _refuse_summary(records, column, numbers)
    return numbers


def _unreadable(records: Sequence[Record], column: Column, readings: dict[str, list[float | None]]) -> Exception:
    for record, *numbers in zip(records, *readings.values(), strict=True):
        if all(number is None for number in numbers):
            cell = record[column]
            if cell is None or cell != cell or not str(cell).strip():
                return record.error(column, 'the cell is empty. Fill it in, or leave such rows out: data.ignore: [""].')
            said = repr(cell)[:40]
            return record.error(column, f"{said} is not a number. Mend it, or list it in data.ignore to leave it out.")
    first, second = (records[at] for at in sorted(numbers.index(None) for numbers in readings.values()))
    return second.error(
        column, f"{second[column]!r} and {first[column]!r} ({first.place}) use different decimal marks. Use one."
    )
