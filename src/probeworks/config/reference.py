"""Writes docs/config.md from the schema."""

import json
from collections.abc import Iterator
from typing import Any, get_args

from probeworks.config.schema import Data, Settings, Study

_OPENING = """\
# Settings

<!-- Generated from src/probeworks/config/schema.py by `make docs/config.md`. -->

A study needs `name`, `models` and `data.path`. An unknown key is an error. Where a list is expected, one value will
do. Labels, answer keys and revisions are read as written: `yes` stays `yes`. Change any setting for one run with
`probeworks run study.yaml --set a.b=c`.
"""


def _sections(annotation: Any) -> Iterator[type[Settings]]:
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections(argument)


def _tables(kind: type[Settings], path: str) -> Iterator[str]:
    rows, nested = [], []
    for name, field in kind.model_fields.items():
        inner = next(_sections(field.annotation), None)
        if inner and not (inner is Data and name != "data"):  # a transfer set has the keys of `data`
            nested.append((inner, f"{path}.{name}".lstrip(".")))
        if field.description:
            value = (
                field.default.model_dump(exclude_defaults=True)
                if isinstance(field.default, Settings)
                else field.default
            )
            default = "required" if field.is_required() else f"`{json.dumps(value)}`"
            choices = ", ".join(f"`{choice}`" for choice in get_args(field.annotation) if isinstance(choice, str))
            meaning = " ".join(field.description.split()) + (f" One of {choices}." if choices else "")
            rows.append(f"| `{name}` | {default} | {meaning} |\n")
    yield f"\n## {path or 'Top level'}\n\n| Key | Default | Meaning |\n|---|---|---|\n{''.join(rows)}"
    for inner, where in nested:
        yield from _tables(inner, where)


def reference() -> str:
    return _OPENING + "".join(_tables(Study, ""))


if __name__ == "__main__":
    print(reference(), end="")
