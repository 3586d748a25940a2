"""Reading `monitor.traffic`, and dealing it out to the parts so that no text, nor a relative of one, is in two."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from probeworks.common.errors import StudyError
from probeworks.common.storage import digest
from probeworks.config.data import READING_SETTINGS, Data
from probeworks.config.schema import MAIN, Study
from probeworks.config.slices import take
from probeworks.data.content import with_read_rule
from probeworks.data.dataset import Dataset
from probeworks.data.grouping import group_rows
from probeworks.data.labels import label_key
from probeworks.data.records import Column, Sheet, cell_word
from probeworks.data.rows import Row, common_turns
from probeworks.data.split import CALIBRATION, TEST, assign_parts
from probeworks.probing.form import InputForm

TRAFFIC = "traffic"  # as a row's source
MOST_ROWS = 50_000
SHARES = {TEST: 0.2, CALIBRATION: 0.5}  # a rate of 5% at 1,000 tokens takes 19,000 tokens to set


def _read(source: Any, form: InputForm, text: Column | None) -> tuple[Sheet, list[Row]]:
    """From the column `text`; or else from the data's columns, or from one that is called "text"."""
    read = form.settings.read
    whole = replace(form, data=form.data | {"read": {}})
    if text is None:
        try:
            return (whole if read.field is None and read.spans is None else form).read(source)
        except StudyError as error:
            with suppress(StudyError):
                return whole.read(source, "text")
            raise error
    return whole.read(source, text)


def _in_form(row: Row, form: InputForm) -> Row:
    """As the probe would be given it. One that cannot be has nothing to read, and serves only as filler."""
    read = form.settings.read
    with suppress(StudyError, ValueError):
        if row.read is not None or (read.field is None and read.spans is None):
            return with_read_rule(form.as_trained(row), read)
    return replace(row, read=[])


def read_traffic(
    sources: Sequence[Any], form: InputForm, text: Column | None, flagged: Collection[str], data: Data | None = None
) -> tuple[list[Row], list[str]]:
    """Distinct rows of files or DataFrames, in the probe's form, and notes on what was left out.

    No label is needed. Where there is the column of `data.label`, rows of a `flagged` class are left out.
    """
    data, rows, positives = data or Data(), dict[str, Row](), 0
    names = {label_key(old): label_key(new) for old, new in data.label_map.items()}
    for source in sources:
        sheet, read = _read(source, form, text)
        for row in read:
            label = label_key(cell_word(sheet.records[row.number][data.label_column]))
            if names.get(label, label) in map(label_key, flagged):
                positives += 1
            else:
                rows.setdefault(row.text, replace(row, source=TRAFFIC, record=f"{TRAFFIC} {len(rows)}"))
    notes = [f"Rows of the traffic that were left out for a flagged label: {positives:,}."] if positives else []
    if not rows:
        raise StudyError(" ".join(["The traffic has no harmless row.", *notes]))
    notes += [f"A sample of {MOST_ROWS:,} of the traffic's {len(rows):,} rows was taken."] * (len(rows) > MOST_ROWS)
    kept = [_in_form(rows[text], form) for text in heapq.nsmallest(MOST_ROWS, rows, key=digest)]
    if formless := sum(row.read == [] for row in kept):
        notes.append(f"Rows of the traffic that lack the study’s form, and serve only as filler: {formless:,}.")
    return kept, notes


def split_traffic(
    traffic: Sequence[Row], main: Sequence[Row], flagged: Collection[str], seed: int, *, similar: bool = True
) -> tuple[list[Row], list[str]]:
    """With groups and parts. A relative of the study's own rows follows them, or is left out if it cannot."""
    every = [*main, *traffic]
    names = group_rows(every, similar=similar).names(every)
    relatives = defaultdict(set)
    for row, name in zip(main, names, strict=False):
        relatives[name].add(row.part if row.classes.isdisjoint(flagged) else None)
    kept = []
    for row, name in zip(traffic, names[len(main) :], strict=True):
        if len(relatives[name]) < 2 and None not in relatives[name]:
            kept.append(replace(row, group=name, part=next(iter(relatives[name]), None) or ""))
    assign_parts([row for row in kept if not row.part], (), SHARES, seed)
    left_out = len(traffic) - len(kept)
    said = f"Rows of the traffic that were left out as relatives of flagged texts or of several parts: {left_out:,}."
    return kept, [said] * bool(left_out)


def load_traffic(study: Study, dataset: Dataset) -> Dataset:
    """A study's traffic with its parts, which may have no rows. Its facts hold `notes`."""
    settings, flagged = study.monitor, dataset.facts["flagged"]
    if not settings.traffic:
        return Dataset([], {"notes": []})
    main = [row for row in dataset.rows if row.source == MAIN]
    form = InputForm({}, take(study.data, READING_SETTINGS), common_turns(main))
    try:
        rows, notes = read_traffic(settings.traffic, form, settings.traffic_text, flagged, study.data)
    except StudyError as error:
        raise StudyError(f"monitor.traffic: {error} (monitor.traffic_text can name its column.)") from error
    rows, more = split_traffic(rows, main, flagged, study.seed, similar=study.split.near_duplicates)
    return Dataset(rows, {"notes": notes + more})
