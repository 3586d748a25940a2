"""Which tables a study writes, and what the report must know of its audits."""

from dataclasses import asdict, dataclass
from typing import Any

from probeworks.audits.audit import Audit, Section
from probeworks.audits.listing import ALWAYS, built_in_audits
from probeworks.common.errors import StudyError, listing
from probeworks.config.base import IDENTIFIER
from probeworks.config.schema import Study
from probeworks.results.checks import all_checks
from probeworks.stats.verdict import Check

PROBE_TABLES = (
    *("verdicts", "split", "readability", "mean_difference", "families", "probe"),
    *("metrics", "comparisons", "predictions", "curves", "calibration"),
    *("classes", "confusion", "numbers", "sparsity"),
)
QUOTING_TABLES = ("errors", "tokens")  # hold the data's own text
ARM_TABLES = ("arms", "arm_means", "arm_differences", "arm_curves", "arm_scores", "forecasts")
HEAD_TABLES = ("heads", "score_parts", "head_interventions")
MONITOR_TABLES = ("monitor_thresholds", "stress", "text_attack")
OCCASIONAL_TABLES = (
    *("positions", "prefixes", "transfer", "arm_sweep", "head_changes"),
    *("monitor_arms", "monitor_transfer", "cascade", "slices", "head_probes", "head_steering"),
)


@dataclass(frozen=True)
class AuditEntry:
    """An audit as plain data. The manifest keeps those of a study's own, so that a report needs none of their code."""

    checks: tuple[Check, ...]
    tables: tuple[str, ...]
    quoting_tables: tuple[str, ...]
    figure: str | None
    section: Section | None

    @staticmethod
    def of(audit: Audit | type[Audit]) -> AuditEntry:
        return AuditEntry(audit.checks, audit.tables, audit.quoting_tables, audit.figure, audit.section)

    @staticmethod
    def from_json(stored: dict[str, Any]) -> AuditEntry:
        checks = tuple(Check(**check) for check in stored["checks"])
        tables = tuple(stored["tables"]), tuple(stored["quoting_tables"])
        return AuditEntry(checks, *tables, stored["figure"], Section(**stored["section"]))

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


def built_in_entries() -> dict[str, AuditEntry]:
    return {name: AuditEntry.of(kind) for name, kind in built_in_audits().items()}


def built_in_tables() -> set[str]:
    """Every name that a study with no audit of its own can write."""
    names = {*PROBE_TABLES, *QUOTING_TABLES, *ARM_TABLES, *HEAD_TABLES, *MONITOR_TABLES, *OCCASIONAL_TABLES}
    return names.union(*((*entry.tables, *entry.quoting_tables) for entry in built_in_entries().values()))


def extra_entries(study: Study) -> dict[str, AuditEntry]:
    """Of the study's own audits, which this imports and checks."""
    entries = {}
    taken = {"check": set(all_checks()), "table": built_in_tables()}
    for plugin in study.audits.extra if "audits" in study.stages else ():
        audit = plugin.make(Audit)
        if not audit.checks or audit.section is None:
            raise StudyError(f"The audit {plugin.use!r} needs `checks` and a `section`.")
        for check in audit.checks:
            if missing := {"pass", "fail", "inconclusive"} - set(check.claims):
                raise StudyError(f"The check {check.name!r} has no claim for {listing(sorted(missing))}.")
        own = {"check": [check.name for check in audit.checks], "table": [*audit.tables, *audit.quoting_tables]}
        for kind, names in own.items():
            for name in names:
                if name in taken[kind] or not IDENTIFIER.fullmatch(name):
                    raise StudyError(f"{plugin.use!r} has a {kind} {name!r}. That name is taken, or is not one word.")
                taken[kind].add(name)
        if audit.figure and not (audit.tables and IDENTIFIER.fullmatch(audit.figure)):
            raise StudyError(f"{plugin.use!r} has a figure, which needs a name of one word and a table to draw from.")
        entries[plugin.label] = AuditEntry.of(audit)
    return entries


def table_names(study: Study) -> list[str]:
    """Those under `tables/`. The settings alone decide them, so one may turn out to have no rows."""
    entries = built_in_entries() | extra_entries(study)
    names, quoting = list(PROBE_TABLES), list(QUOTING_TABLES)
    for name in (*ALWAYS, *study.audit_names):
        names += entries[name].tables
        quoting += entries[name].quoting_tables
    has_arms, has_heads = "arms" in study.stages, "heads" in study.stages
    names += quoting if study.report.quote_data else []
    names += ["positions"] if study.probe.position_rows else []
    names += ["prefixes"] if study.probe.prefixes != [] else []
    names += ["slices"] if any(data.slices for data in study.sources.values()) else []
    names += ["head_probes", "head_steering"] if study.probes_heads else []
    names += ["transfer"] if study.transfer else []
    names += ARM_TABLES if has_arms else []
    names += ["arm_sweep"] if has_arms and study.arms.weight_sweep else []
    names += HEAD_TABLES if has_heads else []
    names += ["head_changes"] if has_heads and has_arms else []
    if "monitor" in study.stages:
        occasions = {"monitor_arms": has_arms, "monitor_transfer": study.transfer, "cascade": study.data.outside_scores}
        names += [*MONITOR_TABLES, *(name for name, occasion in occasions.items() if occasion)]
    return sorted(names)
