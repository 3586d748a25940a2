"""A study's rows: read, checked, grouped and split."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from probeworks.common.errors import StudyError, listing
from probeworks.common.storage import digest, read_json, write_json
from probeworks.config.schema import MAIN, Study
from probeworks.config.unused import is_set, refuse_unused
from probeworks.data.grouping import Grouping, group_rows
from probeworks.data.labelling import (
    check_behaviour,
    label_facts,
    number_facts,
    rare_classes,
    require_groups,
    without_classes,
)
from probeworks.data.labels import label_key
from probeworks.data.reading import Reader
from probeworks.data.relations import describe_links
from probeworks.data.rows import OUTSIDE, Row
from probeworks.data.split import CALIBRATION, PARTS, TEST, TRAIN, assign_parts, part_sizes
from probeworks.data.target import ManyClasses, Numbers
from probeworks.model.sites import LEARNED
lazy from probeworks.model.examples import mark_windows


@dataclass
class Dataset:
    """The rows of every source, each with its group and part."""

    rows: list[Row]
    facts: dict[str, Any]  # classes, flagged classes, counts and notes, as the manifest holds them

    def save(self, path: str | Path) -> None:
        write_json(Path(path), {"facts": self.facts, "rows": list(map(Row.as_json, self.rows))}, indent=None)

    @staticmethod
    def load(path: str | Path) -> Dataset:
        stored = read_json(Path(path))
        return Dataset(list(map(Row.from_json, stored["rows"])), stored["facts"])

    def split_table(self) -> list[dict[str, Any]]:
        """The rows of split.csv."""
        main = [row for row in self.rows if row.source == MAIN]
        return [{"row": row.number, "group": row.group, "part": row.part, "label": _written(row)} for row in main]


def _written(row: Row) -> str:
    return row.label or " ".join(f"{number:.7g}" for number in row.numbers)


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


def _unused(study: Study, sources: dict[str, list[Row]], reader: Reader) -> Iterator[tuple[str, str]]:
    """Settings that the files turn out to have no use for."""
    needs = {
        "encoding": "no file is plain text",
        "quotes": "no file is a CSV or its like",
        "sheet": "no file is a workbook or a dataset on the hub",
        "chat_arguments": "no row is a chat",
        "as_generated": "no row is a chat",
        "unlabelled": "each text has one label",
    }
    used = {name: set(reader.settings[name]) for name in sources}
    for name, rows in sources.items():
        used[name] |= {"chat_arguments", "as_generated"} if any(row.chat for row in rows) else set()
        used[name] |= {"unlabelled"} if rows[0].tags is not None else set()
    for name, data in study.sources.items():
        for key, why in needs.items():
            # A transfer set inherits the study's settings, so one that uses it is enough.
            sharing = [other for other, its in study.sources.items() if getattr(its, key) == getattr(data, key)]
            if is_set(data, key) and name == sharing[0] and not any(key in used[other] for other in sharing):
                yield f"{'data' if name == MAIN else f'transfer.{name}'}.{key}", why
    main = sources[MAIN]
    per_token = main[0].tags is not None or study.data.level == "token"
    if per_token and LEARNED in study.probe.pooling:
        yield "A family that pools, in probe.families,", "labels for tokens are never pooled"
    elif per_token and is_set(study.probe, "pooling") and study.probe.pooling != ["none"]:
        yield "probe.pooling", "labels for tokens are never pooled"
    for part in (CALIBRATION, TEST):
        if is_set(study.split, part) and not study.transfer and any(row.part == part for row in main):
            yield f"split.{part}", "data.split gives that part"


def _in_study_classes(name: str, rows: Sequence[Row], study: Study, facts: dict[str, Any]) -> None:
    """A transfer set's own `positive` becomes the flagged class, and its other labels unflagged ones."""
    positive, classes, flagged = study.transfer[name].positive, facts["classes"], facts["flagged"]
    if positive is not None and positive != study.data.positive:
        if facts["target"] == ManyClasses.kind:
            raise StudyError(
                f"transfer.{name}.positive names one class, and the probe tells {len(classes)} apart. "
                f"Set data.positive too, or give the set the study's classes with transfer.{name}.label_map."
            )
        held = {label for row in rows for label in row.classes}
        if label_key(positive) not in map(label_key, held):
            raise StudyError(f"transfer.{name}.positive is {positive!r}, but its labels are {listing(sorted(held))}.")
        unflagged = [label for label in classes if label not in flagged]
        names: dict[Any, Any] = {label: label if label in unflagged else unflagged[0] for label in held}
        names |= {label: flagged[0] for label in held if label_key(label) == label_key(positive)}
        for row in rows:
            row.label = names.get(row.label)
            row.tags = row.tags and [(start, end, names.get(tag)) for start, end, tag in row.tags]
    if stray := next((row for row in rows if not row.classes <= set(classes)), None):
        raise StudyError(
            f"{stray.place}: {listing(stray.classes - set(classes))} is not one of the study's classes "
            f"({listing(classes)}). Map it with transfer.{name}.label_map, or set transfer.{name}.positive."
        )


def _split(rows: Sequence[Row], study: Study, flagged: Sequence[str]) -> list[str]:
    """Keep the parts that came with the rows, and cut the others from `train`. Returns those that were cut."""
    shares = {TEST: study.split.test, CALIBRATION: study.split.calibration}
    missing = {part: share for part, share in shares.items() if all(row.part != part for row in rows)}
    assign_parts([row for row in rows if row.part in (TRAIN, "")], flagged, missing, study.seed)
    return [part for part in PARTS if part in missing]


def _split_transfer(rows: list[Row], main: list[Row], study: Study, flagged: Sequence[str]) -> None:
    """Rows related to the main data follow it into its parts; the main split never depends on them."""
    names = group_rows([*main, *rows], similar=study.split.near_duplicates).names([*main, *rows])
    parts = defaultdict(set)
    for row, name in zip(main, names, strict=False):
        parts[name].add(row.part)
    for row, name in zip(rows, names[len(main) :], strict=True):
        row.group = name
        row.part = next((part for part in PARTS if part in parts[name]), row.part)
        row.overlaps = bool(parts[name] & {TRAIN, CALIBRATION})
    _split([row for row in rows if not parts[row.group]], study, flagged)


def _label_facts(main: Sequence[Row], study: Study, reader: Reader) -> dict[str, Any]:
    try:
        return label_facts(main, study)
    except StudyError as error:  # what was left out may be why a class is missing
        raise StudyError(" ".join([str(error), *reader.notes])) from error


def _require_groups(study: Study, main: list[Row], facts: dict[str, Any], grouping: Grouping) -> None:
    try:
        require_groups(main, study, facts)
    except StudyError as error:
        linked = "".join(f"\n  Linked: {line}" for line in describe_links(grouping.summary()))
        raise StudyError(f"{error}{linked}") from error


def load_dataset(study: Study, downloads: Path, frames: Mapping[str, Any] | None = None, model: Any = None) -> Dataset:
    """Read every file of a study, group the related rows and split them. Raises on any problem.

    `frames` holds DataFrames that stand in for files, and `model` one in memory that stands in for the study's.
    """
    reader = Reader(downloads, frames or {})
    main = _read_main(study, reader)
    others = {n: reader.sample(reader.read(n, d.path, d, None), d, study.seed) for n, d in study.transfer.items()}
    rows = [*main, *(row for other in others.values() for row in other)]
    refuse_unused(_unused(study, {MAIN: main, **others}, reader))
    notes = reader.notes + reader.labeller.respell(rows)
    facts = _label_facts(main, study, reader)
    for name, other in others.items():
        _in_study_classes(name, other, study, facts)
    if any(data.cuts for data in study.sources.values()):
        mark_windows(rows, study, facts, model)

    grouping = group_rows(main, similar=study.split.near_duplicates)
    for row, group in zip(main, grouping.names(main), strict=True):
        row.group = group
    cut_parts, crossings = _split(main, study, facts["flagged"]), grouping.crossings(main)
    rare = {name: facts["class_rows"][name] for name in rare_classes(main, study, facts)}
    if rare:
        main = without_classes(main, rare)
        others = {name: without_classes(other, rare) for name, other in others.items()}
        rows = [*main, *(row for other in others.values() for row in other)]
        notes.append(f"Classes in too few groups to split were left out: {listing(rare, len(rare))}.")
        facts = _label_facts(main, study, reader)
    if facts["target"] == ManyClasses.kind and not (facts["tagged"] and OUTSIDE in facts["classes"]):
        notes.append(f"The flagged class, {facts['flagged'][0]!r}, was chosen as the rarest with enough rows.")
    check_behaviour(study, main, facts["classes"], rare)
    _require_groups(study, main, facts, grouping)
    for other in others.values():
        _split_transfer(other, main, study, facts["flagged"])
    facts |= number_facts(main, study) if facts["target"] == Numbers.kind else {}
    facts |= {
        "rare_classes": rare,
        "rows": len(main),
        "characters": sum(len(row.text) for row in rows),
        "digest": digest([(row.text, row.numbers or row.label, row.tags, row.given_group) for row in rows]),
        "groups": len({row.group for row in main}),
        "given_groups": study.data.group is not None
        or len({row.record for row in main}) < len({row.number for row in main}),
        "given_split": study.data.split is not None,
        "cut_parts": cut_parts,
        "links": grouping.summary(),
        "crossings": crossings,
        "parts": part_sizes(main),
        "transfer": {
            name: {"rows": len(other), "overlapping": sum(row.overlaps for row in other)}
            for name, other in others.items()
        },
        "notes": notes,
    }
    return Dataset(rows, facts)
