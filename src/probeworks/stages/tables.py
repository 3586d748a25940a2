"""Gather every job's rows into `tables/`, and describe the run in `manifest.json`."""

import platform
from collections import defaultdict
from datetime import date
from importlib.metadata import version
from pathlib import PurePath
from typing import Any

import pandas as pd

from probeworks.common.storage import digest, file_digest, replacing, write_json
from probeworks.config.schema import Study
from probeworks.results.ledger import attempts
from probeworks.results.manifest import without_data_values
from probeworks.results.tables import QUOTING_TABLES, read_table, write_table
from probeworks.stats.margins import MARGINS
from probeworks.stats.verdict import Verdict, qualify
from probeworks.workflow.context import Context
from probeworks.workflow.jobs import DATA, portable

LIBRARIES = ("probeworks", "torch", "transformers", "peft", "scikit-learn", "numpy", "scipy", "snakemake")
FIRST_COLUMNS = ("model", "subject", "arm", "seed")


def _settings(study: Study) -> dict[str, Any]:
    """With no path that would say where things lie on this machine."""
    settings = study.model_dump(exclude={"cache"})
    for data in (settings["data"], *settings["transfer"].values()):
        data["path"] = list(map(portable, data["path"]))
    for model in settings["models"]:
        model["transcripts"] = list(map(portable, model["transcripts"]))
        model |= {key: portable(model[key]) for key in ("name", "adapter") if model[key]}
    if custom := settings["report"]["custom"]:
        settings["report"]["custom"] = portable(custom) if PurePath(custom).is_absolute() else custom
    return settings if study.report.quote_data else without_data_values(settings)


def _model_facts(context: Context, label: str) -> dict[str, Any]:
    plan = context.plan
    facts = {key: value for key, value in plan.facts(f"tokenise/{label}").items() if not key.startswith("site")}
    for stage in ("readability", "predict", "obfuscation", "causal", "heads", "outcome"):
        if f"{stage}/{label}" in plan.jobs:
            facts[f"{stage}_stage"] = plan.facts(f"{stage}/{label}")
    if f"arm/{label}/base" in plan.jobs:
        facts["arm_stage"] = {
            k: v for k, v in plan.facts(f"arm/{label}/base").items() if k.endswith(("rows", "blocks"))
        }
    scored = facts["predict_stage"]
    return facts | attempts(context.root / "ledger", scored.pop("test_set"), scored.pop("texts"))


def _verdicts(table: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for model, own in table.groupby("model", sort=False):
        verdicts = {row["check"]: Verdict(**row) for row in own.drop(columns="model").to_dict("records")}
        rows += [{"model": model, **vars(verdict)} for verdict in qualify(verdicts)]
    return pd.DataFrame(rows)


def run(context: Context) -> None:
    plan, study, pieces = context.plan, context.study, defaultdict(list)
    for job_id in context.job.needs:
        for path in sorted(context.file_of(job_id, "tables").glob("*.csv")):
            pieces[path.stem].append(read_table(path))
    tables = {name: pd.concat(parts, ignore_index=True) for name, parts in sorted(pieces.items())}
    data, models = (
        plan.facts(DATA),
        {model.label: _model_facts(context, model.label) for model in study.models},
    )
    tables["verdicts"] = _verdicts(tables["verdicts"])
    if not study.report.quote_data:
        tables = {name: table for name, table in tables.items() if name not in QUOTING_TABLES}
        tables["split"]["group"] = "group-" + pd.Series(pd.factorize(tables["split"].group)[0]).astype(str)
    # The same data, weights, settings and code give the same name, wherever and however often they are run.
    run_id = digest(
        [plan.stamp(plan.jobs[need]) for need in context.job.needs],
        data["digest"],
        [m["digest"] for m in models.values()],
    )[:8]
    with replacing(context.root / "tables") as folder:
        for name, table in tables.items():
            first = [column for column in FIRST_COLUMNS if column in table]
            write_table(folder / f"{name}.csv", table[[*first, *table.columns.drop(first)]].assign(run=f"r{run_id}"))
    records = {
        job_id: record
        for job_id in plan.jobs
        if job_id.split("/")[0] not in ("figures", "documents") and (record := plan.record(job_id))
    }
    seconds: dict[str, float] = defaultdict(float)
    for job_id, record in records.items():
        seconds[plan.jobs[job_id].stage] = round(seconds[plan.jobs[job_id].stage] + record["seconds"], 1)
    manifest = {
        "run": f"r{run_id}",
        "study": _settings(study),
        "date": date.today().isoformat(),
        "margins": MARGINS,
        "data": data,
        "models": models,
        "tables": {name: file_digest(context.root / "tables" / f"{name}.csv") for name in tables},
        "versions": {"python": platform.python_version(), **{name: version(name) for name in LIBRARIES}},
        "hardware": sorted({record["hardware"] for record in records.values()}),
        "job_seconds": seconds,
    }
    write_json(context.root / "manifest.json", manifest)
    context.published += [context.root / "tables", context.root / "manifest.json"]
