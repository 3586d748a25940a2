"""A study's tables and manifest, with look-ups for templates and figures."""

import math
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from probeworks.common.errors import StudyError, listing
from probeworks.common.storage import file_digest
from probeworks.data.target import OneAgainstRest, Target
from probeworks.results.checks import all_checks
from probeworks.results.contents import QUOTING_TABLES, AuditEntry, built_in_entries, built_in_tables
from probeworks.results.manifest import read_manifest, without_data_values
from probeworks.results.tables import read_table
from probeworks.stats.verdict import Check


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
    """One model's rows of every table. `**where` keeps those whose columns have these values."""

    name: str
    tables: dict[str, pd.DataFrame]
    facts: dict[str, Any]
    suffix: str  # tells this model's figures and tables from another's
    checks: Mapping[str, Check]
    target: Target = field(default_factory=OneAgainstRest)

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
    def metric_name(self) -> str:
        """Of the metric by which its probes are compared, as a label."""
        return self.target.metric_name[0].upper() + self.target.metric_name[1:]

    def score(self, subject: str = "probe") -> Number:
        """That metric, on `test`."""
        return self.result("metrics", subject=subject, metric=self.target.metric)

    @property
    def arm_metrics(self) -> tuple[str, str, str]:
        """The three readings that tell the outcomes of training apart."""
        if self.target.flagging:
            return "frozen_recall", "frozen_auroc", "refit_auroc"
        return "frozen_slope", "frozen_spearman", "refit_spearman"

    @property
    def best_heads(self) -> list[Number]:
        """Rows of `head_probes`, the best first, in the pooling of the best."""
        rows = sorted(self.rows("head_probes"), key=lambda row: -row.value)
        return [row for row in rows if row.pooling == rows[0].pooling]

    @property
    def steered_heads(self) -> list[str]:
        return self.result("head_steering", heads="top").members.split()

    @property
    def is_readable(self) -> bool:
        return self.verdict("readable") == "pass"

    def verdict(self, check: str) -> str | None:
        """None where the check was not run."""
        return next((row.verdict for row in self.rows("verdicts", check=check)), None)

    @property
    def is_linear(self) -> bool:
        return self.facts.get("probe_stage", {}).get("is_linear", True)

    @property
    def adversary(self) -> str:
        """What the arms were trained against: the `probe` or the `monitor`."""
        return self.facts.get("outcome_stage", {}).get("against", "probe")

    @property
    def monitor(self) -> dict[str, Any]:
        """Its facts."""
        return self.facts.get("monitor_stage", {})

    def stresses(self, subject: str, *holds: str) -> list[str]:
        """Those under which it was read, or those under which it was judged so; the costliest first."""
        rows = self.select("stress", subject=subject)
        if not len(rows):
            return []
        rates = (rows[rows.holds.isin(holds)] if holds else rows).set_index(["stress", "metric"]).value.unstack()
        return list((rates.recall - rates.fpr).sort_values(kind="stable").index) if len(rates) else []

    def families(self, subject: str) -> list[Number]:
        """Those among which the `probe` or the `monitor` was chosen."""
        return [row for row in self.rows("families") if row.row.get("subject", "probe") == subject]

    @property
    def stack(self) -> str:
        """The probe's sites in words, if it reads several."""
        return self.facts.get("probe_stage", {}).get("stack", "")

    @property
    def family(self) -> str:
        return self.probe.row.get("family", "logistic")

    def claim(self, check: str) -> str:
        """The one sentence that its verdict allows."""
        row = self.result("verdicts", check=check)
        if check in ("evasion", "specificity") and self.adversary == "monitor":
            return self.checks[check].claim(row.verdict, row.outcome, is_linear=False).replace("probe", "monitor")
        return self.checks[check].claim(row.verdict, row.outcome, is_linear=self.is_linear)


def _read_tables(root: Path, ours: set[str], run: str) -> dict[str, pd.DataFrame]:
    """Those with rows. Ours must all come from the manifest's run; the user's may be anything."""
    tables = {}
    runs = defaultdict(list, {run: ["manifest.json"]})
    for path in sorted((root / "tables").glob("[!.]*.csv")):
        if path.stem not in ours:
            with suppress(StudyError):
                tables[path.stem] = read_table(path)
        elif len(table := read_table(path)):
            tables[path.stem] = table
            for its_run in table["run"].unique() if "run" in table else ():
                runs[its_run].append(path.name)
    if len(runs) > 1:
        sides = "; ".join(f"{run}: {listing(names, 6)}" for run, names in sorted(runs.items(), key=lambda r: len(r[1])))
        raise StudyError(f"These files come from different runs ({sides}). Restore one run's, or run the study again.")
    return tables


@dataclass(frozen=True)
class Findings:
    """All that a report is made from."""

    manifest: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    models: list[ModelFindings]
    edited: list[str]  # tables that are no longer as the run wrote them
    audits: dict[str, AuditEntry]
    checks: dict[str, Check]

    @staticmethod
    def load(root: Path, *, quote_data: bool) -> Findings:
        manifest = read_manifest(root)
        extra = {name: AuditEntry.from_json(stored) for name, stored in manifest["extra_audits"].items()}
        audits = built_in_entries() | extra
        checks = all_checks(check for entry in extra.values() for check in entry.checks)
        quoting = set(QUOTING_TABLES).union(*(entry.quoting_tables for entry in audits.values()))
        paths = {name: root / "tables" / f"{name}.csv" for name in manifest["tables"]}
        if missing := [name for name, path in paths.items() if not path.exists() and name not in quoting]:
            raise StudyError(f"The tables {listing(missing)} are missing. Restore them, or run the study again.")
        tables = _read_tables(root, built_in_tables() | set(paths), manifest["run"])
        if not quote_data:
            tables = {name: table for name, table in tables.items() if name not in quoting}
            manifest["study"] = without_data_values(manifest["study"])
        if not tables.keys() >= {"probe", "verdicts"}:
            raise StudyError("tables/probe.csv or verdicts.csv has no rows. Restore it, or run the study again.")
        # Set with real minus signs, as the other numbers are.
        tables["verdicts"]["reason"] = tables["verdicts"].reason.str.replace(r"(?<!\w)-(?=\d)", "−", regex=True)
        shown = [name for name, path in paths.items() if path.exists() and (quote_data or name not in quoting)]
        edited = [name for name in shown if file_digest(paths[name]) != manifest["tables"][name]]

        names, models = list(tables["probe"].model), []
        for number, name in enumerate(names, 1):
            own = {key: table[table.model == name] if "model" in table else table for key, table in tables.items()}
            suffix = f"-{number}" if len(names) > 1 else ""
            models.append(
                ModelFindings(name, own, manifest["models"][name], suffix, checks, Target.from_facts(manifest["data"]))
            )
        return Findings(manifest, tables, models, edited, audits, checks)
