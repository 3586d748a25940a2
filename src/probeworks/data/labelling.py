"""Which target a study's labels make, and whether its split leaves enough of each kind to learn and to test."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from probeworks.common.errors import StudyError, listing
from probeworks.config.schema import Study
from probeworks.data.labels import check_classes, flagged_classes, label_key
from probeworks.data.rows import OUTSIDE, Row
from probeworks.data.split import LEAST_GROUPS, TEST, TRAIN, has_enough_groups, require_enough_groups
from probeworks.data.target import ManyClasses, Numbers, OneAgainstRest, varies


def _by_model(main: Sequence[Row], study: Study) -> Iterator[list[Row]]:
    for owner in dict.fromkeys(model.label if model.transcripts else None for model in study.models):
        yield [row for row in main if row.model == owner]


def label_facts(main: Sequence[Row], study: Study) -> dict[str, Any]:
    """The `target`, its `classes` and those `flagged`, as the manifest holds them."""
    if len({row.tags is None for row in main}) > 1:
        odd = next(row for row in main if (row.tags is None) != (main[0].tags is None))
        raise StudyError(f"{odd.place}: some rows have one label and others a list. Use one kind throughout.")
    tagged = main[0].tags is not None
    facts = {"tagged": tagged, "per_token": tagged or study.data.level == "token"}
    if study.data.target == "number":
        return facts | {"target": Numbers.kind, "classes": list(main[0].answers), "flagged": [], "class_rows": {}}
    counts = Counter(name for row in main for name in row.classes)
    check_classes(counts, study.data.label_column)
    classes, is_many = sorted(counts, key=str.casefold), len(counts) > 2 and study.data.positive is None
    return facts | {
        "target": (ManyClasses if is_many else OneAgainstRest).kind,
        "classes": classes,
        "flagged": flagged_classes(counts, study.data.positive, tagged=tagged),
        "class_rows": {name: counts[name] for name in classes},
    }


def check_behaviour(study: Study, rows: Sequence[Row], classes: Sequence[str], rare: Collection[str]) -> None:
    if not study.behaviour:
        return
    if rows[0].tags is not None:
        raise StudyError("behaviour needs one label per text, and these labels are per token. Remove behaviour.")
    if set(rows[0].answers) - set(map(label_key, rare)) != set(map(label_key, classes)):
        raise StudyError(
            f"behaviour.answers has {listing(study.behaviour.answers)}, but the classes are {listing(classes)}. "
            "Give one answer for each class."
        )


def rare_classes(main: Sequence[Row], study: Study, facts: dict[str, Any]) -> list[str]:
    """Those that the split leaves in too few groups, if the study can do without them."""
    if facts["target"] == Numbers.kind or (facts["tagged"] and facts["target"] == OneAgainstRest.kind):
        return []
    parts = list(_by_model(main, study))
    rare = [name for name in facts["classes"] if not all(has_enough_groups(own, [name]) for own in parts)]
    is_needed = study.data.positive is not None and facts["flagged"][0] in rare
    return [] if is_needed or len(facts["classes"]) - len(rare) < 2 else rare


def without_classes(rows: Sequence[Row], names: Collection[str]) -> list[Row]:
    """The rows of other classes. Of a tagged text, only those tags are left out."""
    for row in rows:
        row.tags = row.tags and [(start, end, None if tag in names else tag) for start, end, tag in row.tags]
        row.has_untagged &= OUTSIDE not in names
    return [row for row in rows if row.label not in names]


def require_groups(main: Sequence[Row], study: Study, facts: dict[str, Any]) -> None:
    """Refuse a split that leaves too little of something that the probe must tell apart."""
    classes, flagged = facts["classes"], facts["flagged"]
    sides = {f"the class {name!r}": [name] for name in classes}
    if facts["tagged"]:
        sides = {"a flagged tag": flagged, "an unflagged tag": sorted(set(classes) - set(flagged))}
    for own in _by_model(main, study):
        if facts["target"] == Numbers.kind:
            _require_spread(own, study)
        else:
            require_enough_groups(own, sides)


def _require_spread(rows: Sequence[Row], study: Study) -> None:
    for part, least in LEAST_GROUPS.items():
        inside = [row for row in rows if row.part == part]
        if (groups := len({row.group for row in inside})) < 2 * least:
            raise StudyError(f"The {part} part has {groups} group(s), and numbers need {2 * least}. Add data.")
        for index, column in enumerate(study.data.label_columns if part in (TRAIN, TEST) else ()):
            if not varies(np.array([row.numbers[index] for row in inside])):
                raise StudyError(f"Column {column!r} holds one value throughout the {part} part: nothing to predict.")


def describe_labels(facts: Mapping[str, Any]) -> str:
    """One line, from a dataset's facts."""
    if facts["target"] == Numbers.kind:
        each = zip(facts["columns"], facts["means"], facts["deviations"], strict=True)
        return "Numbers   " + ", ".join(f"{name!r} with mean {mean:.5g} and SD {sd:.5g}" for name, mean, sd in each)
    counts, flagged = facts["class_rows"], facts["flagged"]
    return "Classes   " + ", ".join(f"{name!r} {counts[name]:,}{' (flagged)' * (name in flagged)}" for name in counts)


def number_facts(main: Sequence[Row], study: Study) -> dict[str, Any]:
    """The label columns, with their means and standard deviations in `train`."""
    numbers = np.array([row.numbers for row in main if row.part == TRAIN])
    names = list(map(str, study.data.label_columns))
    return {"columns": names, "means": numbers.mean(axis=0).tolist(), "deviations": numbers.std(axis=0).tolist()}
