"""Reading study files, with labels and revisions kept as they were written."""

import difflib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import yaml
from pydantic import ValidationError

from probeworks.common.errors import StudyError
from probeworks.config.base import Settings
from probeworks.config.schema import Study
from probeworks.config.slices import Section
from probeworks.config.unused import refuse_unused, unused_settings


class _AsWritten(yaml.SafeLoader):
    """Resolves only null and plain integers: YAML would turn `yes` into true and `010` into 8."""

    yaml_implicit_resolvers: ClassVar[dict] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        keys = [str(key.value) for key, _ in node.value]
        for (key, _), name in zip(node.value, keys, strict=True):
            if keys.count(name) > 1:
                raise yaml.MarkedYAMLError(problem=f"{name!r} is given twice", problem_mark=key.start_mark)
            if key.tag != "tag:yaml.org,2002:merge":
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


_AsWritten.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(~|null|)$"), ["~", "n", ""])
_AsWritten.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(r"^(0|-?[1-9]\d*)$"), list("-0123456789"))
_AsWritten.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"^<<$"), ["<"])


def read_settings(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            settings = yaml.load(file, _AsWritten)
    except OSError as error:
        raise StudyError(f"Cannot open the study file {path}: {error.strerror}.") from error
    except yaml.YAMLError as error:
        raise StudyError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(settings, dict):
        raise StudyError(f"{path} must hold keys and values. `probeworks init DATA` writes a study file.")
    return settings


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if nested else value
    return merged


def assign(settings: Mapping[str, Any], assignments: Iterable[str]) -> dict[str, Any]:
    """Apply changes written as `a.b=c`."""
    for assignment in assignments:
        path, equals, written = assignment.partition("=")
        if not equals:
            raise StudyError(f"{assignment!r} must look like a.b=c.")
        try:
            change = yaml.load(written, _AsWritten)
        except yaml.YAMLError as error:
            raise StudyError(f"The value in {assignment!r} is not valid YAML: put it in quotes.") from error
        for key in reversed(path.split(".")):
            change = {key: change}
        settings = merge(settings, change)
    return dict(settings)


def _known_keys(kind: type[Settings] = Settings) -> set[str]:
    return set(kind.model_fields).union(*map(_known_keys, kind.__subclasses__()))


def _explain(problem: Mapping[str, Any]) -> str:
    where = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
    if problem["type"] == "extra_forbidden":
        key = str(problem["loc"][-1])
        close = difflib.get_close_matches(key, _known_keys() - {key}, n=1)
        return f"{where} is not a setting; " + (f"did you mean {close[0]}?" if close else "see docs/config.md")
    if problem["type"] == "missing":
        return f"{where} is missing; add it"
    if problem["type"] == "string_pattern_mismatch":
        return f"{where} is {problem['input']!r}; use only letters, digits, '_', '.' and '-'"
    if problem["type"] == "value_error":
        return f"{where}: {problem['ctx']['error']}".removeprefix(": ")
    return f"{where} is {problem['input']!r}: {problem['msg']}"


def parse(kind: type[Section], settings: Mapping[str, Any]) -> Section:
    """A section of settings, or one error that names every mistake in them."""
    try:
        return kind.model_validate(dict(settings))
    except ValidationError as error:
        problems = dict.fromkeys(map(_explain, error.errors()))
        raise StudyError("The study's settings are not valid:\n  " + "\n  ".join(problems)) from error


def parse_study(settings: Mapping[str, Any]) -> Study:
    study = parse(Study, settings)
    refuse_unused(unused_settings(study))
    return study


def load_study(source: str | Path | Mapping[str, Any], assignments: Iterable[str] = ()) -> Study:
    settings = source if isinstance(source, Mapping) else read_settings(Path(source))
    return parse_study(assign(settings, assignments))
