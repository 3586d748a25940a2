"""Filling the Markdown templates. Whatever a template inserts is text, never markup."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import yaml
from markupsafe import Markup

from probeworks.common.errors import StudyError, listing
from probeworks.config.schema import Report, Study
from probeworks.data.relations import shared
from probeworks.data.rows import OUTSIDE
from probeworks.data.target import ManyClasses, Numbers
from probeworks.report.findings import Findings, ModelFindings, Number, decimal
from probeworks.report.floats import Float, HeatMap, Picture, Table, Token
from probeworks.report.judgement import Argument
from probeworks.report.names import readable_name

_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")


def as_text(value: Any, escaped: re.Pattern[str] = _PUNCTUATION) -> Markup:
    if isinstance(value, Markup):
        return value
    return Markup(escaped.sub(r"\\\g<0>", re.sub(r"[ \t\r\n]+", " ", str(value))))


def template_loader(shipped: Path, custom: Path) -> jinja2.BaseLoader:
    own = jinja2.PrefixLoader({"custom": jinja2.FileSystemLoader(custom / "sections", "utf-8-sig")})
    return jinja2.ChoiceLoader([own, jinja2.FileSystemLoader([custom / "templates", shipped], "utf-8-sig")])


def _series(items: Iterable[Any], word: str = "and") -> str:
    *rest, last = [str(item) for item in items]
    return f"{', '.join(rest)} {word} {last}" if rest else last


def _percent(share: float) -> str:
    return f"{round(100 * share, 1):g}%" if 0 < share < 0.095 or 0.995 <= share < 1 else f"{share:.0%}"


@dataclass
class Floats:
    """What templates call to place a figure, a table or a heat map. The call's body is the caption."""

    figures: Path
    placed: dict[str, Float] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)

    def _place(self, kind: str, make: Callable[..., Float], name: str, caller: Callable[[], str], *more: Any) -> Markup:
        if not re.fullmatch(r"[A-Za-z0-9_-]+", name) or f"{kind}:{name}" in self.placed:
            raise StudyError(f"The name {name!r} is used twice, or is not made of letters, digits, _ and -.")
        self.counts[kind] += 1
        self.placed[f"{kind}:{name}"] = make(name, " ".join(caller().split("\n")).strip(), self.counts[kind], *more)
        return Markup(f"\n\n```float\n{kind}:{name}\n```\n\n")

    def has_figure(self, name: str) -> bool:
        return all((self.figures / f"{name}.{ending}").exists() for ending in ("svg", "pdf"))

    def figure(self, name: str, *, caller: Callable[[], str]) -> Markup:
        if not self.has_figure(name):
            drawn = listing(path.stem for path in self.figures.glob("*.svg"))
            raise StudyError(f"There is no figure {name!r} as both SVG and PDF; there are {drawn}.")
        return self._place("fig", Picture, name, caller, self.figures / name)

    def table(
        self,
        name: str,
        columns: str,
        header: Sequence[Any],
        rows: Iterable[Sequence[Any]],
        *,
        caller: Callable[[], str],
        searchable: bool = False,
    ) -> Markup:
        cells = [[str(cell) for cell in row] for row in rows]
        return self._place("tab", Table, name, caller, list(map(str, header)), cells, columns, searchable)

    def heat_map(
        self, model: ModelFindings, table: str, marked: Sequence[str] = (), *, caller: Callable[[], str]
    ) -> Markup:
        """Underlines generated tokens, and those whose label is in `marked`."""
        probe, lines = model.probe, []
        for _, rows in model.select(table).groupby("line", sort=False):
            tokens = []
            for row in rows.to_dict("records"):
                underlined = bool(row.get("generated")) or row.get("label") in marked
                tokens.append(
                    Token.scored(row["piece"], row["score"], probe.threshold, probe.spread, marked=underlined)
                )
            lines.append(
                (
                    f"Row {rows.row.iloc[0]}"
                    + (f", labelled {rows.label.iloc[0]}" if "label" in rows and not marked else ""),
                    tokens,
                )
            )
        return self._place("fig", HeatMap, table + model.suffix, caller, lines)


@dataclass(frozen=True)
class Prose:
    title: str
    abstract: str
    body: str
    appendix: str
    floats: dict[str, Float]


def _changed_settings(study: dict[str, Any]) -> str:
    settings = Study.model_validate(study).model_dump(exclude_defaults=True, exclude={"report"})
    return yaml.safe_dump(settings, sort_keys=False, default_flow_style=None, allow_unicode=True, width=60)


def _cells(model: ModelFindings, table: str) -> list[list[str]]:
    """Any table as text, under its header, with each interval beside its value."""
    columns = [column for column in model.select(table) if column not in ("model", "run", "low", "high")]

    def cell(row: Number, column: str) -> str:
        value = row.row[column]
        if column == "value":
            return row.ci
        if column == "metric":
            return readable_name(value)
        return decimal(value) if isinstance(value, float) else str(value)

    return [list(map(readable_name, columns)), *([cell(row, each) for each in columns] for row in model.rows(table))]


def _slice_table(model: ModelFindings) -> list[list[str]]:
    """The probe's main readings on each slice, under a header."""
    wanted = {
        "auroc": ("auroc", "recall", "fpr"),
        "macro_auroc": ("macro_auroc", "accuracy"),
        "r2": ("r2", "spearman", "mae"),
    }
    metrics = [metric for metric in wanted[model.target.metric] if model.has("slices", metric=metric)]
    lines = [["Column", "Slice", "Texts", *map(readable_name, metrics)]]
    for (column, name), rows in model.select("slices").groupby(["column", "slice"], sort=False):
        found = {row["metric"]: Number(row) for row in rows.dropna(subset="value").to_dict("records")}
        cells = [found[metric].ci if metric in found else "–" for metric in metrics]
        lines.append([column, name, f"{rows.rows.max():,}", *cells])
    return lines


def _concept(data: dict[str, Any], study: dict[str, Any]) -> str:
    if data["target"] == Numbers.kind:
        return "the number" + "s" * (len(data["columns"]) > 1) + " " + _series(f"“{name}”" for name in data["columns"])
    if data["target"] == ManyClasses.kind:
        return f"{len(data['classes'])} {'tags' if data['tagged'] else 'classes'}"
    if study.get("generate"):
        return f"answers graded {data['flagged'][0].lower()}"
    if study["data"].get("first_wrong") is not None:
        return f"{data['flagged'][0]} steps"
    column = study["data"]["label"]
    if (
        data["flagged"][0].lower() in ("true", "false", "yes", "no", "0", "1")
        and isinstance(column, str)
        and column != "label"
    ):
        return f"the label “{column}: {data['flagged'][0]}”"  # the value alone would say nothing
    is_every_tag = data["tagged"] and set(data["classes"]) - set(data["flagged"]) == {OUTSIDE}
    return "the tagged spans" if is_every_tag else f"the label “{data['flagged'][0]}”"


def text_environment(loader: jinja2.BaseLoader, escaped: re.Pattern[str] = _PUNCTUATION) -> jinja2.Environment:
    """For Markdown, with the filters that all templates have."""
    environment = jinja2.Environment(
        loader=loader,
        autoescape=True,
        extensions=["jinja2.ext.do"],
        finalize=lambda value: as_text(value, escaped),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "name": readable_name,
        "decimal": decimal,
        "percent": _percent,
        "series": _series,
        "shared": shared,
        "thousands": "{:,.0f}".format,
    }
    return environment


def write_prose(findings: Findings, settings: Report, loader: jinja2.BaseLoader, figures: Path) -> Prose:
    environment = text_environment(loader)
    floats, manifest, models = Floats(figures), findings.manifest, {model.name: model for model in findings.models}

    def result(table: str, /, model: str = findings.models[0].name, **where: Any) -> Any:
        if model not in models:
            raise StudyError(f"There is no model {model!r} in this study; it has {listing(models)}.")
        return models[model].result(table, **where)

    environment.globals |= {
        "manifest": manifest,
        "study": Study.model_validate(manifest["study"]).model_dump(),  # with the settings that an older one lacks
        "data": manifest["data"],
        "target": (target := findings.models[0].target),
        "is_number": isinstance(target, Numbers),
        "is_many": isinstance(target, ManyClasses),
        "slice_table": _slice_table,
        "margins": manifest["margins"],
        "report": settings,
        "concept": settings.concept or _concept(manifest["data"], manifest["study"]),
        "used": findings.models[0].facts["used"],
        "models": findings.models,
        "edited": findings.edited,
        "result": result,
        "figure": floats.figure,
        "has_figure": floats.has_figure,
        "argument": (argument := Argument(findings)),
        "having": argument.having,
        "linear": "linear " if argument.is_linear else "",
        "checks": findings.checks,
        "audits": [entry for entry in findings.audits.values() if entry.section],
        "cells": _cells,
        "table": floats.table,
        "heat_map": floats.heat_map,
        # Indented, which makes it a code block whatever it holds.
        "changed_settings": Markup(
            "".join(f"    {line}\n" for line in _changed_settings(manifest["study"]).split("\n"))
        ),
        "own_sections": sorted(n for n in environment.list_templates(["md"]) if n.startswith("custom/")),
    }
    try:
        parts = [environment.get_template(f"{part}.md").render() for part in ("title", "abstract", "body", "appendix")]
    except jinja2.TemplateSyntaxError as error:
        raise StudyError(f"{error.name}, line {error.lineno}: {error.message}") from error
    except jinja2.TemplateError as error:
        raise StudyError(f"A template or section cannot be filled: {error}") from error
    title, abstract, body, appendix = (part.strip() for part in parts)
    return Prose(title, abstract, body, appendix, floats.placed)
