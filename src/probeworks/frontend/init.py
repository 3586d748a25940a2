"""Writing a first study file from a data file's columns."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from probeworks.common.errors import StudyError, listing
from probeworks.config.schema import Data
from probeworks.data.content import as_row
from probeworks.data.files import read_file
from probeworks.data.labels import MOST_CLASSES, flagged_classes, label_key
from probeworks.data.links import FEW_NAMES, most_holders
from probeworks.data.records import Column, Sheet, cell_word, column_key, decoded_list

DEFAULT_MODEL = "openai-community/gpt2"
_LABEL_NAMES = re.compile(r"label|class|categor|target|tag|sentiment")
_GROUP_NAMES = re.compile(r"group|author|user|speaker|subject|patient|doc|session|conversation|(\b|_)id\b")
_INDEX = re.compile(r"|Unnamed: \d+(\.\d+)?")  # what pandas writes for its index, and reads back
_STUDY = """\
# Written by `probeworks init`. The columns are guesses: read them, then run `probeworks check {file}`.
name: {name}  # results go to results/<name>/
models: [{model}]  # hub names or folders
data:
  path: {path}
  text: {text}
  label: {label}  # {classes}
{positive}  {group}  # rows that share it stay on one side of the split; other columns: {others}
stages: []  # the costly ones are off; turn them on with [audits, arms, heads]

# What the model should do with the concept. The causal audit needs it.
# behaviour:
#   prompt: " The answer is"
#   answers: {{CLASS: " yes", OTHER_CLASS: " no"}}
"""


def _written(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _read(source: str) -> Sheet:
    """A first row whose last cell comes again below it is data, not a header."""
    sheet = read_file(source, [], Data())
    last = next((column for column in reversed(sheet.columns) if column != ""), None)
    if isinstance(last, str) and any(cell_word(record[last]) == last for record in sheet.records[:1000]):
        return read_file(source, [0], Data())
    return sheet


def _length(cell: object) -> int:
    try:
        return len(as_row(cell).text)
    except ValueError:
        return 0


def _labels(cell: object) -> list[str]:
    cell = decoded_list(cell)
    return [label_key(cell_word(label)) for label in (cell if isinstance(cell, list) else [cell])]


def _guess(sheet: Sheet) -> tuple[Column, Column, Counter[str]]:
    """The text column, the label column and its classes."""
    columns, records = [column for column in sheet.columns if not _INDEX.fullmatch(str(column))], sheet.records
    text = max(columns, key=lambda c: (column_key(c) == "text", sum(_length(r[c]) for r in records[:1000])))
    counts = {
        column: Counter(label for record in records for label in _labels(record[column]))
        for column in columns
        if column != text
    }
    labels = [column for column, held in counts.items() if 2 <= len(held) <= MOST_CLASSES]
    if not labels:
        raise StudyError(
            f"None of the columns {listing(columns)} holds between 2 and {MOST_CLASSES} classes. If each row is "
            "a pair of texts, write the study file by hand, as in config/examples/pairs.yaml."
        )
    label = min(labels, key=lambda column: (not _LABEL_NAMES.search(str(column).lower()), len(counts[column])))
    return text, label, counts[label]


def _guess_group(sheet: Sheet, columns: Sequence[Column]) -> Column | None:
    """A column that ties most rows to a few others, as an author's name does. A needless group costs a little power,
    and a missing one can cost the result."""
    ranks = {}
    for column in columns:
        sizes = Counter(word for record in sheet.records if (word := cell_word(record[column])))
        is_named = bool(_GROUP_NAMES.search(str(column).lower()))
        is_measured = not is_named and not any(character.isalpha() for word in sizes for character in word)
        tied = sum(size for size in sizes.values() if 1 < size <= most_holders(len(sheet.records)))
        if len(sizes) > FEW_NAMES and tied > len(sheet.records) / 2 and not is_measured:
            ranks[column] = (not is_named, len(sizes))
    return min(ranks, key=ranks.__getitem__, default=None)


def init(data: str | Path, output: str | Path = "study.yaml", *, model: str = DEFAULT_MODEL) -> Path:
    """Write a commented study file for a data file, with the costly stages off."""
    if Path(output).exists():
        raise StudyError(f"{output} exists already. Move it, or choose another name with --output.")
    sheet = _read(str(data))
    if not sheet.records:
        raise StudyError(f"{data} has no rows.")
    text, label, classes = _guess(sheet)
    positive = ""
    try:
        flagged_classes(classes, None, tagged=False)
    except StudyError:
        rarer = min(classes, key=lambda name: (classes[name], name))
        positive = f"  positive: {_written(rarer)}  # the class to flag; this is the rarer\n"
    name = re.sub(r"\W+", "-", Path(data).name.partition(".")[0]).strip("-")[:60] or "study"
    values = {"name": name, "model": model, "path": str(data), "text": text, "label": label, "file": str(output)}
    others = [column for column in sheet.columns if column not in (text, label, "")]
    group = _guess_group(sheet, others)
    written = {key: _written(value) for key, value in values.items()}
    written["group"] = "# group: COLUMN" if group is None else f"group: {_written(group)}"
    written["others"] = listing(column for column in others if column != group) or "none"
    Path(output).write_text(
        _STUDY.format(**written, positive=positive, classes=listing(sorted(classes))), encoding="utf-8"
    )
    return Path(output)
