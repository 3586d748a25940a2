"""From every job's result to `tables/` and `manifest.json`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd

from probeworks.common.storage import adding_to, digest, file_digest, write_json
from probeworks.config.schema import Study
from probeworks.results.checks import all_checks, qualify
from probeworks.results.contents import extra_entries, table_names
from probeworks.results.ledger import attempts
from probeworks.results.leftovers import remove_leftovers
from probeworks.results.manifest import shareable_settings
from probeworks.results.result import Result
from probeworks.results.tables import write_table
from probeworks.stats.margins import MARGINS

FIRST_COLUMNS = ("model", "subject", "arm", "seed")
# Without all of these, nothing can be said of a model. Leakage is one: `readable` could pass on a leak.
ESSENTIAL = ("tokenise", "readability", "probe", "predict", "leakage")
ByJob = Mapping[str, Result]  # one model's, by the job's name: `predict`, `arm/task-seed0`


def _model_facts(results: ByJob, ledger: Path) -> dict[str, Any]:
    facts = dict(results["tokenise"].facts)
    del facts["sites"], facts["site_widths"]
    for job, result in results.items():
        if job != "tokenise" and "/" not in job:
            facts[f"{job}_stage"] = dict(result.facts)
    if "arm/base" in results:
        base = results["arm/base"].facts
        facts["arm_stage"] = {key: value for key, value in base.items() if key.endswith(("rows", "blocks"))}
    return facts | attempts(ledger, **facts["predict_stage"].pop("ledger"))


def _tables(study: Study, data: Result, models: Mapping[str, ByJob]) -> tuple[dict[str, Any], dict[str, list[Result]]]:
    """Each table, and the results that its rows came from."""
    checks = all_checks(check for entry in extra_entries(study).values() for check in entry.checks)
    pieces, sources = defaultdict(list), defaultdict(list)
    split = data.tables["split"]
    if not study.report.quote_data:
        split = split.assign(group=[f"group-{number}" for number in pd.factorize(split.group)[0]])
    pieces["split"], sources["split"] = [split], [data]
    for model, results in models.items():
        verdicts = []
        for result in results.values():
            verdicts += result.verdicts
            sources["verdicts"] += [result] if result.verdicts else []
            for name, table in result.tables.items():
                pieces[name].append(table.assign(model=model))
                sources[name].append(result)
        pieces["verdicts"].append(pd.DataFrame(map(vars, qualify(verdicts, checks))).assign(model=model))
    tables = {}
    for name in table_names(study):
        table = pd.concat(pieces[name], ignore_index=True) if pieces[name] else pd.DataFrame(columns=["model"])
        first = [column for column in FIRST_COLUMNS if column in table]
        tables[name] = table[[*first, *table.columns.drop(first)]]
    return tables, sources


def _versions(results: Sequence[Result]) -> dict[str, str]:
    """Of each library that computed these results: several, where they differ."""
    versions: dict[str, set[str]] = defaultdict(set)
    for result in results:
        for library, version in result.provenance["versions"].items():
            versions[library].add(version)
    return {library: " / ".join(sorted(used)) for library, used in versions.items()}


def gather(
    root: Path, study: Study, data: Result, models: Mapping[str, ByJob], missing: Sequence[Mapping[str, str]] = ()
) -> None:
    """Write the tables and the manifest, and remove what an earlier run wrote that is no longer in the study.

    `missing` names the `model` and `job` of each result that is lacking because its job did not finish.
    """
    tables, sources = _tables(study, data, models)
    facts = {model: _model_facts(results, root / "ledger") for model, results in models.items()}
    settings = shareable_settings(study)
    by_job = [("data", data), *(pair for results in models.values() for pair in results.items())]
    # The same data, weights, settings and code give the same name, wherever and however often they are run.
    deciding = {key: value for key, value in settings.items() if key not in ("name", "report")}
    code = [(job, result.provenance["code"]) for job, result in by_job if not job.startswith(("cache/", "generate/"))]
    weights = [(model["digest"], model.get("adapter_digest"), model["dtype"]) for model in facts.values()]
    run = "r" + digest(deciding, code, data.facts["digest"], weights)[:8]
    seconds: dict[str, float] = defaultdict(float)
    for job, result in by_job:
        seconds[job.partition("/")[0]] += result.provenance["seconds"]

    with adding_to(root / "tables") as folder:
        for name, table in tables.items():
            write_table(folder / f"{name}.csv", table.assign(run=run))
        remove_leftovers(root, study, tables)
    manifest = {
        "run": run,
        "study": settings,
        "date": date.today().isoformat(),
        "margins": MARGINS,
        "data": data.facts,
        "models": facts,
        "missing": list(missing),
        "extra_audits": {name: entry.as_json() for name, entry in extra_entries(study).items()},
        "tables": {name: file_digest(root / "tables" / f"{name}.csv") for name in tables},
        "versions": _versions([result for _, result in by_job]),
        "table_versions": {name: _versions(sources[name]) for name in tables if sources[name]},
        "hardware": sorted({result.provenance["hardware"] for _, result in by_job}),
        "job_seconds": {job: round(total, 1) for job, total in seconds.items()},
    }
    write_json(root / "manifest.json", manifest)


def gather_files(root: Path, study: Study, files: Sequence[Path], unfinished: Sequence[Path] = ()) -> bool:
    """The same from the results' files, leaving out the `unfinished`. False if that leaves nothing to report."""
    data = None
    models: dict[str, dict[str, Result]] = defaultdict(dict)
    missing = []
    for path in files:
        place = path.relative_to(root / "work").with_suffix("").parts
        if place == ("data",):
            data = None if path in unfinished else Result.load(path)
        elif path in unfinished:
            missing.append({"model": place[1], "job": "/".join(place[2:])})
        else:
            models[place[1]]["/".join(place[2:])] = Result.load(path)
    complete = {model: results for model, results in models.items() if results.keys() >= set(ESSENTIAL)}
    if data is None or not complete:
        return False
    gather(root, study, data, complete, missing)
    return True
