"""A study's tables and manifest, with look-ups for templates and figures."""

import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from probeworks.common.errors import StudyError, listing
from probeworks.common.storage import file_digest
from probeworks.results.manifest import read_manifest, without_data_values
from probeworks.results.tables import QUOTING_TABLES, read_table


def decimal(value: float, places: int = 3) -> str:
    if math.isnan(value):
        return "n/a"
    places = min(places, 1) if abs(value) >= 20 else places
    return f"{round(value, places) + 0.0:,.{places}f}".replace("-", "−").replace("inf", "∞")


@dataclass(frozen=True)
class Number:
    """A table's row. It prints as its value; `.ci` adds the interval, and any column is an attribute."""

    row: dict[str, Any]

    def __getattr__(self, column: str) -> Any:
        if column not in self.__dict__.get("row", ()):
            raise AttributeError(column)
        return self.row[column]

    def __str__(self) -> str:
        return decimal(self.value)

    @property
    def ci(self) -> str:
        if math.isnan(self.row.get("low", math.nan)):
            return str(self)
        return f"{self} [{decimal(self.low)},\u00a0{decimal(self.high)}]"


@dataclass(frozen=True)
class ModelFindings:
    name: str
    tables: dict[str, pd.DataFrame]
    facts: dict[str, Any]
    suffix: str  # tells this model's figures and tables from another's

    def select(self, table: str, /, **where: Any) -> pd.DataFrame:
        rows = self.tables.get(table, pd.DataFrame(columns=list(where)))
        for column, value in where.items():
            if column not in rows:
                raise StudyError(f"The table {table} has no column {column!r}; it has {listing(rows.columns)}.")
            rows = rows[rows[column] == value]
        return rows

    def has(self, table: str, /, **where: Any) -> bool:
        return len(self.select(table, **where)) > 0

    def rows(self, table: str, /, **where: Any) -> list[Number]:
        return list(map(Number, self.select(table, **where).to_dict("records")))

    def result(self, table: str, /, **where: Any) -> Number:
        rows = self.rows(table, **where)
        if len(rows) != 1:
            raise StudyError(f"{len(rows)} rows of the table {table} match {where} for {self.name}; one must.")
        return rows[0]

    @property
    def probe(self) -> Number:
        return self.result("probe")

    @property
    def is_readable(self) -> bool:
        return self.verdict("readable") == "pass"

    def verdict(self, check: str) -> str | None:
        """None where the check was not run."""
        return next((row.verdict for row in self.rows("verdicts", check=check)), None)


def read_tables(root: Path) -> dict[str, pd.DataFrame]:
    return {path.stem: read_table(path) for path in sorted((root / "tables").glob("[!.]*.csv"))}


def by_model(tables: dict[str, pd.DataFrame], facts: dict[str, Any] | None = None) -> list[ModelFindings]:
    if "probe" not in tables:
        raise StudyError("tables/probe.csv is missing. Restore it, or run the study again.")
    names = list(tables["probe"].model)
    return [
        ModelFindings(
            name,
            {key: table[table.model == name] if "model" in table else table for key, table in tables.items()},
            facts[name] if facts else {},
            f"-{index}" if len(names) > 1 else "",
        )
        for index, name in enumerate(names, 1)
    ]


def require_one_run(tables: dict[str, pd.DataFrame], manifest_run: str | None = None) -> None:
    runs = defaultdict(list, {manifest_run: ["manifest.json"]} if manifest_run else {})
    for name, table in tables.items():
        for run in table["run"].unique() if "run" in table else ():  # a table of the user's own has none
            runs[run].append(f"{name}.csv")
    if len(runs) > 1:
        sides = "; ".join(f"{run}: {listing(names, 6)}" for run, names in sorted(runs.items(), key=lambda r: len(r[1])))
        raise StudyError(f"These files come from different runs ({sides}). Restore one run's, or run the study again.")


@dataclass(frozen=True)
class Findings:
    manifest: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    models: list[ModelFindings]
    edited: list[str]  # tables that are no longer as the run wrote them

    @staticmethod
    def load(root: Path, *, quote_data: bool) -> "Findings":
        manifest, tables = read_manifest(root), read_tables(root)
        require_one_run(tables, manifest["run"])
        if missing := set(manifest["tables"]) - set(tables) - set(QUOTING_TABLES):
            raise StudyError(
                f"The tables {listing(sorted(missing))} are missing. Restore them, or run the study again."
            )
        tables = {name: table for name, table in tables.items() if quote_data or name not in QUOTING_TABLES}
        if not quote_data:
            manifest["study"] = without_data_values(manifest["study"])
        if "verdicts" in tables:  # set with real minus signs, as the other numbers are
            tables["verdicts"]["reason"] = tables["verdicts"].reason.str.replace(r"(?<!\w)-(?=\d)", "−", regex=True)
        digests = {name: held for name, held in manifest["tables"].items() if name in tables}
        edited = [name for name, held in digests.items() if file_digest(root / "tables" / f"{name}.csv") != held]
        return Findings(manifest, tables, by_model(tables, manifest["models"]), edited)
