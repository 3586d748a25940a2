"""Tidy CSV in which text stays text, in pandas and in a spreadsheet."""

import json
import re
from pathlib import Path

import pandas as pd

from probeworks.common.errors import StudyError
from probeworks.common.storage import write_atomic

TEXT_COLUMNS = frozenset(
    (
        *("model", "group", "label", "text", "piece", "prompt", "claim", "reason", "outcome", "run", "source"),
        *("train", "test", "class", "predicted", "family", "subject", "stress", "judge"),
        *("column", "slice", "members", "neurons", "record"),
    )
)
_FORMULA = re.compile(r"'*(?![+-]?\d+\.?\d*\Z)[=+\-@\t\r]")


def _guard(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _as_text(cell: object) -> str:
    return _guard(json.dumps(cell, ensure_ascii=False, default=str) if isinstance(cell, list | dict) else str(cell))


def table_text(table: pd.DataFrame) -> str:
    guarded = table.copy()
    for at, kind in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(kind):
            guarded.isetitem(at, table.iloc[:, at].astype(object).fillna("").map(_as_text))
    # CRLF makes the writer quote a cell that holds either kind of line end.
    header = list(map(_as_text, table.columns))
    return guarded.to_csv(index=False, header=header, float_format="%.7g", lineterminator="\r\n")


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
