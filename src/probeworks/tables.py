"""Tidy CSV in which text stays text, in pandas and in a spreadsheet."""

import re
from pathlib import Path

import pandas as pd

from probeworks.errors import StudyError
from probeworks.storage import write_atomic

TEXT_COLUMNS = frozenset(
    "model group label text piece prompt claim reason outcome run source train test class predicted".split()  # noqa: SIM905
)
QUOTING_TABLES = ("errors", "tokens", "stream")  # the only ones that hold the data's own text
_FORMULA = re.compile(r"'*(?![+-]?\d+\.?\d*\Z)[=+\-@\t\r]")


def _guard(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def table_text(table: pd.DataFrame) -> str:
    texts = [column for column in table if not pd.api.types.is_numeric_dtype(table[column])]
    guarded = table.assign(**{c: table[c].fillna("").astype(str).map(_guard) for c in texts})
    # CRLF makes the writer quote a cell that holds either kind of line end.
    return guarded.to_csv(index=False, float_format="%.7g", lineterminator="\r\n")


def write_table(path: Path, table: pd.DataFrame) -> None:
    write_atomic(path, table_text(table))


def read_table(path: Path) -> pd.DataFrame:
    try:
        table = pd.read_csv(
            path, converters=dict.fromkeys(TEXT_COLUMNS, _unguard), keep_default_na=False, na_values=[""]
        )
    except (OSError, ValueError) as error:
        raise StudyError(f"Cannot read the table {path} ({error}). Restore it, or rerun the study.") from error
    return table.assign(**{c: table[c].astype("str").fillna("") for c in TEXT_COLUMNS.intersection(table)})
