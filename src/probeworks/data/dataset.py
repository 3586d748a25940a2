"""A study's rows: read, checked, grouped and split."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from probeworks.config.schema import MAIN, Study
from probeworks.data.grouping import crossings, find_links, name_groups
from probeworks.data.labels import check_classes, flagged_classes, label_key
from probeworks.data.reading import Reader
from probeworks.data.rows import OUTSIDE, Row
from probeworks.data.split import CALIBRATION, PARTS, TEST, TRAIN, assign_parts, require_enough_groups
from probeworks.errors import StudyError, listing
from probeworks.storage import digest


@dataclass
class Dataset:
    rows: list[Row]
    facts: dict[str, Any]  # classes, flagged classes, counts and notes, as the manifest holds them


def _read_main(study: Study, reader: Reader) -> list[Row]:
    sharers = any(not model.transcripts for model in study.models)
    rows = reader.read(MAIN, study.data.path, study.data, study.behaviour) if sharers else []
    for model in study.models:
        if model.transcripts:
            own = reader.read(MAIN, model.transcripts, study.data, study.behaviour)
            for row in own:
                row.model = model.label
            rows += own
    return reader.sample(rows, study.data, study.seed)


def _class_counts(rows: Sequence[Row], study: Study) -> Counter[str]:
    if len({row.tags is None for row in rows}) > 1:
        odd = next(row for row in rows if (row.tags is None) != (rows[0].tags is None))
        raise StudyError(f"{odd.place}: some rows have one label and others a list. Use one kind throughout.")
    counts = Counter(name for row in rows for name in row.classes)
    if study.data.unlabelled == "skip" and not any(tag[2] == OUTSIDE for row in rows for tag in row.tags or ()):
        counts.pop(OUTSIDE, None)
    check_classes(counts, study.data.label)
    return counts


def _check_behaviour(study: Study, rows: Sequence[Row], classes: Sequence[str]) -> None:
    if not study.behaviour:
        return
    if rows[0].tags is not None:
        raise StudyError("behaviour needs one label per text, and these labels are per token. Remove behaviour.")
    if set(rows[0].answers) != set(map(label_key, classes)):
        raise StudyError(
            f"behaviour.answers has {listing(study.behaviour.answers)}, but the classes are {listing(classes)}. "
            "Give one answer for each class."
        )


def _split(rows: list[Row], study: Study, flagged: Sequence[str]) -> None:
    shares = {TEST: study.split.test, CALIBRATION: study.split.calibration}
    if study.data.split is None:
        assign_parts(rows, flagged, shares, study.seed)
        return
    # A part that the data's own split lacks is cut from its `train`.
    missing = {part: share for part, share in shares.items() if all(row.part != part for row in rows)}
    assign_parts([row for row in rows if row.part == TRAIN], flagged, missing, study.seed)


def _split_transfer(rows: list[Row], main: list[Row], study: Study, flagged: Sequence[str], near: bool) -> None:
    """Rows related to the main data follow it into its parts; the main split never depends on them."""
    links = find_links([*main, *rows], near=near)
    near = near and not links.collapses()
    names = name_groups([*main, *rows], links, near=near)
    parts = defaultdict(set)
    for row, name in zip(main, names, strict=False):
        parts[name].add(row.part)
    for row, name in zip(rows, names[len(main) :], strict=True):
        row.group = name
        row.part = next((part for part in PARTS if part in parts[name]), "")
        row.overlaps = row.part in (TRAIN, CALIBRATION)
    shares = {TEST: study.split.test, CALIBRATION: study.split.calibration}
    assign_parts([row for row in rows if not row.part], flagged, shares, study.seed)


def load_dataset(study: Study, downloads: Path) -> Dataset:
    reader = Reader(downloads)
    main = _read_main(study, reader)
    others = {n: reader.sample(reader.read(n, d.path, d, None), d, study.seed) for n, d in study.transfer.items()}
    rows = [*main, *(row for other in others.values() for row in other)]
    notes = reader.notes + reader.labeller.respell(rows)
    counts, tagged = _class_counts(main, study), main[0].tags is not None
    classes = sorted(counts, key=str.casefold)
    flagged = flagged_classes(counts, study.data.positive, tagged=tagged)
    if study.data.positive is None and len(classes) > 2 and not tagged:
        notes.append(f"The rarest class, {flagged[0]!r}, is the flagged one; data.positive chooses another.")
    _check_behaviour(study, main, classes)

    links = find_links(main, near=study.split.near_duplicates)
    collapses = links.collapses()
    near = study.split.near_duplicates and not collapses
    if collapses:
        notes.append(
            "Near-copies chain into one giant group, as sentences from a template do, so only given groups "
            "and exact copies were kept together."
        )
    for row, group in zip(main, name_groups(main, links, near=near), strict=True):
        row.group = group
    _split(main, study, flagged)
    sides = {f"the class {name!r}": [name] for name in classes}
    if tagged:
        sides = {"a flagged tag": flagged, "an unflagged tag": sorted(set(classes) - set(flagged))}
    for model in study.models:
        require_enough_groups([r for r in main if r.model == (model.label if model.transcripts else None)], sides)
    for name, other in others.items():
        stray = next((row for row in other if not row.classes <= set(classes)), None)
        if stray:
            raise StudyError(
                f"{stray.place}: {listing(stray.classes - set(classes))} is not one of the study's classes "
                f"({listing(classes)}). Map it with transfer.{name}.label_map."
            )
        _split_transfer(other, main, study, flagged, near)

    crossed = crossings(main, links)
    return Dataset(
        rows,
        {
            "classes": classes,
            "flagged": flagged,
            "class_rows": {name: counts[name] for name in classes},
            "tagged": tagged,
            "per_token": tagged or study.data.level == "token",
            "rows": len(main),
            "characters": sum(len(row.text) for row in rows),
            "digest": digest([(row.text, row.label, row.tags, row.given_group) for row in rows]),
            "groups": len({row.group for row in main}),
            "given_groups": study.data.group is not None,
            "given_split": study.data.split is not None,
            "copies": len(links.copies),
            "near_copies": len(links.near),
            "near_copies_linked": near,
            "crossings": crossed if near else crossed | {"near_copy": 0},
            "parts": {
                part: {
                    "rows": sum(row.part == part for row in main),
                    "groups": len({row.group for row in main if row.part == part}),
                }
                for part in PARTS
            },
            "transfer": {
                name: {"rows": len(other), "overlapping": sum(row.overlaps for row in other)}
                for name, other in others.items()
            },
            "notes": notes,
        },
    )
