"""What the manifest may say of a study, and reading those of earlier formats."""

from pathlib import Path, PurePath
from typing import Any

from probeworks.common.storage import read_json
from probeworks.config.schema import Study, portable
from probeworks.config.slices import take
from probeworks.stats.margins import MARGINS

WITHHELD = "(withheld)"


def without_data_values(settings: dict[str, Any]) -> dict[str, Any]:
    """A study's settings without the values under `where`, which are cells of the data."""

    def withheld(data: dict[str, Any]) -> dict[str, Any]:
        return {**data, "where": {column: [WITHHELD] for column in data["where"]}}

    transfer = {name: withheld(data) for name, data in settings["transfer"].items()}
    return {**settings, "data": withheld(settings["data"]), "transfer": transfer}


def shareable_settings(study: Study) -> dict[str, Any]:
    """With no path that would say where things lie on this machine, and no cell of the data unless that is allowed."""
    settings = take(study, [key for key in Study.model_fields if key != "cache"])
    for data in (settings["data"], *settings["transfer"].values()):
        data["path"] = list(map(portable, data["path"]))
    settings["monitor"]["traffic"] = list(map(portable, settings["monitor"]["traffic"]))
    for model in settings["models"]:
        model |= {key: list(map(portable, model[key])) for key in ("transcripts", "activations")}
        model |= {key: portable(model[key]) for key in ("name", "adapter") if model[key]}
    if custom := settings["report"]["custom"]:
        settings["report"]["custom"] = portable(custom) if PurePath(custom).is_absolute() else custom
    return settings if study.report.quote_data else without_data_values(settings)


def _from_format_1(manifest: dict[str, Any]) -> None:
    """Add what format 2 records, as far as it is known. The verdicts stay those of their own day's rules."""
    data = manifest["data"]
    kinds = ["group"] * data["given_groups"] + ["copy"] + ["near_copy"] * data["near_copies_linked"]
    data["links"] = [{"kind": kind, "name": "", "dropped": 0} for kind in kinds]
    data["cut_parts"] = None
    for model in manifest["models"].values():
        model["used"] = {key: data[key] for key in ("rows", "groups", "class_rows", "parts", "transfer")}
        model |= {"splits_scored": None, "seeds_scored": []}
    manifest["margins"] = MARGINS | manifest["margins"]
    manifest["earlier_rules"] = True


def read_manifest(root: Path) -> dict[str, Any]:
    """The manifest of a results folder, in today's format."""
    manifest = read_json(root / "manifest.json")
    if "links" not in manifest["data"]:
        _from_format_1(manifest)
    manifest["data"] = {"target": "two classes", "rare_classes": {}, **manifest["data"]}
    return {"earlier_rules": False, "missing": [], "extra_audits": {}, **manifest}
