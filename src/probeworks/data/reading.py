"""From a study's data settings to labelled rows."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unicodedata import normalize

from probeworks.common.errors import StudyError, listing
from probeworks.common.storage import digest
from probeworks.config.schema import Behaviour, Data
from probeworks.data.builtin import local_path
from probeworks.data.content import fill, read_content, template_columns
from probeworks.data.files import read_file, read_frame
from probeworks.data.labels import Labeller, label_key
from probeworks.data.records import Column, Record, cell_word
from probeworks.data.rows import Row
from probeworks.data.split import CALIBRATION, TEST, TRAIN, sample_groups

_PART_NAMES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("calibration", "validation", "valid", "val", "dev"), CALIBRATION),
    **dict.fromkeys(("test", "testing"), TEST),
}

_TRUTH = {**dict.fromkeys(("true", "1", "yes"), True), **dict.fromkeys(("false", "0", "no"), False)}


def text_columns(data: Data) -> list[Column]:
    """The columns that decide what the model sees and the probe reads."""
    pair = list(data.text.values()) if isinstance(data.text, dict) else [data.text]
    spans = [] if data.read.spans is None else [data.read.spans]
    return [*(template_columns(data.template) if data.template else pair), *spans]


def _needed_columns(data: Data, behaviour: Behaviour | None) -> list[Column]:
    templates = [behaviour.prompt, *behaviour.answers.values()] if behaviour else []
    single = [None if isinstance(data.text, dict) else data.label, data.group, data.split]
    numbered = any(isinstance(column, int) for column in text_columns(data))
    return [
        *text_columns(data),
        *(column for column in single if column is not None),
        *(column for template in templates for column in template_columns(template)),
        *data.marks.values(),
        *(_as_column(name, numbered) for name in [*data.where, *data.outside_scores]),
    ]


def _as_column(name: str, numbered: bool) -> Column:
    return int(name) if numbered and name.isdigit() else name


def _score(record: Record, column: Column) -> float:
    try:
        if math.isfinite(score := float(record.word(column))):
            return score
    except ValueError:
        pass
    raise record.error(column, f"{record[column]!r} is not a number. Write scores like 0.75.")


def _part(record: Record, column: Column) -> str:
    name = label_key(record.word(column))
    if name in _PART_NAMES:
        return _PART_NAMES[name]
    if name not in _TRUTH:
        raise record.error(column, f"{name!r} is not one of {listing(_PART_NAMES)}, true or false.")
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", str(column))]
    meant = {_PART_NAMES[word] for word in words if word in _PART_NAMES}
    if len(meant) != 1 or {"not", "no", "non"} & set(words):
        raise record.error(column, f"its name does not say which part {name!r} means. Call it is_test or is_train.")
    [part] = meant
    return part if _TRUTH[name] else TEST if part == TRAIN else TRAIN


@dataclass
class Reader:
    """Reads a study's files, numbering their rows and noting everything that it leaves out."""

    downloads: Path
    frames: Mapping[str, Any] = field(default_factory=dict)  # DataFrames that stand in for files, by name
    labeller: Labeller = field(default_factory=Labeller)
    notes: list[str] = field(default_factory=list)
    seen: Counter[str] = field(default_factory=Counter)
    settings: dict[str, set[str]] = field(default_factory=dict)  # by source, those that its formats use

    def read(self, source: str, paths: Sequence[str], data: Data, behaviour: Behaviour | None) -> list[Row]:
        rows: list[Row] = []
        numbered = any(isinstance(column, int) for column in text_columns(data))
        where = {_as_column(c, numbered): set(map(label_key, values)) for c, values in data.where.items()}
        for path in paths:
            columns = _needed_columns(data, behaviour)
            if path in self.frames:
                sheet = read_frame(self.frames[path], columns)
            else:
                sheet = read_file(local_path(path, self.downloads), columns, data)
            if not sheet.records:
                raise StudyError(f"{path} has no rows below its header.")
            self.notes += sheet.notes
            self.settings.setdefault(source, set()).update(sheet.settings)
            left_out = Counter[str]()
            for number, record in enumerate(sheet.records, self.seen[source]):
                if any(label_key(cell_word(record[c])) not in allowed for c, allowed in where.items()):
                    left_out["data.where"] += 1
                    continue
                own_rows = self._rows(record, data, behaviour)
                left_out["data.ignore"] += not own_rows
                for row in own_rows:
                    row.number, row.source = number, source
                    row.outside = {c: _score(record, _as_column(c, numbered)) for c in data.outside_scores}
                rows += own_rows
            self.seen[source] += len(sheet.records)
            name = Path(path).name
            self.notes += [f"{name}: {n:,} rows were left out by {why}." for why, n in left_out.items() if n]
        if not rows:
            raise StudyError(f"data.where and data.ignore leave no rows of {listing(paths)}. Loosen them.")
        self.labeller.refuse_missing(rows, data)
        return rows

    def _rows(self, record: Record, data: Data, behaviour: Behaviour | None) -> list[Row]:
        rows = []
        texts: dict = data.text if isinstance(data.text, dict) else {None: data.text}
        for label, column in texts.items():
            row, removed = read_content(record, column, data)
            if label is not None:
                row.label = self.labeller.key(label, data)
            elif not self.labeller.label(row, record, column, data, removed):
                continue
            if row.label is None and row.tags is None:
                continue
            if data.group is not None:
                row.given_group = " ".join(normalize("NFKC", cell_word(record[data.group])).split()) or None
            row.part = "" if data.split is None else _part(record, data.split)
            if behaviour:
                row.prompt = fill(behaviour.prompt, record)[0]
                row.answers = {label_key(c): fill(a, record)[0] for c, a in behaviour.answers.items()}
            rows.append(row)
        return rows

    def sample(self, rows: list[Row], data: Data, seed: int) -> list[Row]:
        """Apply `per_group` and `sample`. A pair stays whole, and labels play no part."""
        first = {row.number: row for row in reversed(rows)}
        group = {number: (row.given_group or digest(row.text)).casefold() for number, row in first.items()}
        kept = set(first)
        if data.per_group:
            taken = Counter[str]()
            for number in sorted(first, key=lambda n: digest(first[n].text, "per group", seed)):
                taken[group[number]] += 1
                if taken[group[number]] > data.per_group:
                    kept.remove(number)
        if data.sample:
            chosen = sample_groups(Counter(group[number] for number in kept), data.sample, seed)
            kept = {number for number in kept if group[number] in chosen}
        if len(kept) < len(first):
            self.notes.append(f"A sample of {len(kept):,} of the {len(first):,} rows was taken.")
        return [row for row in rows if row.number in kept]
