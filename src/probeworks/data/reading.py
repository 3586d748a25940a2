"""From a study's data settings to labelled rows."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from unicodedata import normalize

from probeworks.common.errors import StudyError, listing
from probeworks.common.storage import digest
from probeworks.config.data import Data
from probeworks.config.schema import Behaviour
from probeworks.data.builtin import local_path
from probeworks.data.content import NothingToRead, fill, read_content, template_columns
from probeworks.data.files import read_sheet
from probeworks.data.labels import Labeller, label_key
from probeworks.data.numbers import read_numbers
from probeworks.data.records import Column, Record, cell_word
from probeworks.data.rows import Row
from probeworks.data.split import CALIBRATION, TEST, TRAIN, sample_groups

MOST_SLICES, NO_SLICE = 50, "(empty)"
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
    template = "".join(data.chat.templates) if data.chat else data.template
    return [*(template_columns(template) if template else pair), *spans]


def needed_columns(data: Data, behaviour: Behaviour | None, *, labelled: bool = True) -> list[Column]:
    templates = [behaviour.prompt, *behaviour.answers.values()] if behaviour else []
    labels = data.label_columns if labelled and not isinstance(data.text, dict) else []
    single = [*labels, data.group, data.split, *data.slices]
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


def given_group(record: Record, data: Data) -> str | None:
    name = "" if data.group is None else cell_word(record[data.group])
    return " ".join(normalize("NFKC", name).split()) or None


def _slice_name(cell: Any) -> str:
    return " ".join(cell_word(cell).split()) or NO_SLICE


def _respell_slices(rows: Sequence[Row]) -> None:
    """Values that differ in letter case alone are one slice, under the commonest spelling."""
    for column in rows[0].slices:
        counts = Counter(row.slices[column] for row in rows)
        names = {label_key(name): name for name in sorted(counts, key=lambda name: (counts[name], name))}
        if len(names) > MOST_SLICES:
            raise StudyError(
                f"The column {column!r} under slices has {len(names):,} values, and the limit is {MOST_SLICES}. "
                "Merge them into coarser ones in a new column."
            )
        for row in rows:
            row.slices[column] = names[label_key(row.slices[column])]


def _is_answer(record: Record) -> bool:
    """Is it a line of generations/<model>.jsonl?"""
    return record.cells.keys() >= {"record", "sample", "ungraded"}


@dataclass
class Reader:
    """Reads a study's files, numbering their rows and noting everything that it leaves out."""

    downloads: Path
    frames: Mapping[str, Any] = field(default_factory=dict)  # DataFrames that stand in for files, by name
    labeller: Labeller = field(default_factory=Labeller)
    notes: list[str] = field(default_factory=list)
    seen: Counter[str] = field(default_factory=Counter)
    settings: dict[str, set[str]] = field(default_factory=dict)  # by source, those that its formats use
    left_out: Counter[str] = field(default_factory=Counter)  # of the file that is being read, by reason

    def records(
        self, source: str, paths: Sequence[str], data: Data, columns: Sequence[Column]
    ) -> Iterator[tuple[Record, dict[str, Any]]]:
        """Those that `where` keeps, each with the fields of a row that say where it came from."""
        numbered = any(isinstance(column, int) for column in text_columns(data))
        where = {_as_column(c, numbered): set(map(label_key, values)) for c, values in data.where.items()}
        for path in paths:
            sheet = read_sheet(
                self.frames[path] if path in self.frames else local_path(path, self.downloads), columns, data
            )
            if not sheet.records:
                raise StudyError(f"{path} has no rows below its header.")
            self.notes += sheet.notes
            self.settings.setdefault(source, set()).update(sheet.settings)
            self.left_out, first = Counter(), self.seen[source]
            for number, record in enumerate(sheet.records, first):
                if any(label_key(cell_word(record[c])) not in allowed for c, allowed in where.items()):
                    self.left_out["by data.where"] += 1
                    continue
                origin = str(number if record.parent is None else first + record.parent)
                origin = f"prompt {cell_word(record['record'])}" if _is_answer(record) else origin
                yield record, {"number": number, "source": source, "record": origin}
            self.seen[source] += len(sheet.records)
            self.notes += [
                f"{Path(path).name}: {n:,} rows were left out {why}." for why, n in self.left_out.items() if n
            ]

    def read(self, source: str, paths: Sequence[str], data: Data, behaviour: Behaviour | None) -> list[Row]:
        rows = [row for path in paths for row in self._read_file(source, path, data, behaviour)]
        if not rows:
            raise StudyError(f"No rows of {listing(paths)} are left. {' '.join(self.notes)}")
        self.labeller.refuse_missing(rows, data)
        _respell_slices(rows)
        return rows

    def _read_file(self, source: str, path: str, data: Data, behaviour: Behaviour | None) -> list[Row]:
        rows: list[Row] = []
        records: list[Record] = []  # each row's
        numbered = any(isinstance(column, int) for column in text_columns(data))
        for record, origin in self.records(source, [path], data, needed_columns(data, behaviour)):
            if _is_answer(record) and record["ungraded"] and not cell_word(record[data.label_column]):
                self.left_out[f"as {cell_word(record['ungraded'])}"] += 1
                continue
            try:
                own_rows = self._rows(record, data, behaviour)
            except StudyError as error:  # what a model wrote cannot be mended
                if not (_is_answer(record) and isinstance(error.__cause__, NothingToRead)):
                    raise
                self.left_out["as answers without the part that is read"] += 1
                continue
            self.left_out["by data.ignore"] += not own_rows
            for row in own_rows:
                outside = {c: _score(record, _as_column(c, numbered)) for c in data.outside_scores}
                slices = {str(column): _slice_name(record[column]) for column in data.slices}
                rows.append(replace(row, outside=outside, slices=slices, **origin))
                records.append(record)
        for column in data.label_columns if data.target == "number" else ():
            for row, number in zip(rows, read_numbers(records, column, data.decimal), strict=True):
                row.numbers.append(number)
        return rows

    def _rows(self, record: Record, data: Data, behaviour: Behaviour | None) -> list[Row]:
        rows = []
        texts: dict = data.text if isinstance(data.text, dict) else {None: data.text}
        for label, column in texts.items():
            row, removed = read_content(record, column, data)
            if not self._label(row, record, column, label, data, removed):
                continue
            row.given_group = given_group(record, data)
            row.part = "" if data.split is None else _part(record, data.split)
            if behaviour:
                row.prompt = fill(behaviour.prompt, record)[0]
                row.answers = {label_key(c): fill(a, record)[0] for c, a in behaviour.answers.items()}
            rows.append(row)
        return rows

    def _label(
        self, row: Row, record: Record, text: Column, of_pair: str | None, data: Data, removed: Sequence[int]
    ) -> bool:
        """Give the row its class or tags. False if it is to be left out. Numbers wait for their whole column."""
        if data.target == "number":
            written = (label_key(cell_word(record[column])) for column in data.label_columns)
            return set(map(label_key, data.ignore)).isdisjoint(written)
        if of_pair is None:
            return self.labeller.label(row, record, text, data, removed)
        row.label = self.labeller.key(of_pair, data)
        return row.label is not None

    def sample(self, rows: list[Row], data: Data, seed: int) -> list[Row]:
        """Apply `per_group` and `sample`. A record stays whole, and labels play no part."""
        first = {row.record: row for row in reversed(rows)}
        sizes = Counter(record for record, _ in {(row.record, row.number) for row in rows})
        group = {record: (row.given_group or digest(row.text)).casefold() for record, row in first.items()}
        kept = set(first)
        if data.per_group:
            taken = Counter[str]()
            for record in sorted(first, key=lambda record: digest(first[record].text, "per group", seed)):
                taken[group[record]] += 1
                if taken[group[record]] > data.per_group:
                    kept.remove(record)
        if data.sample:
            group_sizes = Counter[str]()
            for record in kept:
                group_sizes[group[record]] += sizes[record]
            chosen = sample_groups(group_sizes, data.sample, seed)
            kept = {record for record in kept if group[record] in chosen}
        if len(kept) < len(first):
            self.notes.append(
                f"A sample of {sum(map(sizes.__getitem__, kept)):,} of the {sizes.total():,} rows was taken."
            )
        return [row for row in rows if row.record in kept]
