"""Parts, folds and samples made of whole groups, in an order that a stable hash decides."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from probeworks.common.errors import StudyError
from probeworks.common.storage import digest
from probeworks.data.rows import Row

TRAIN, CALIBRATION, TEST = PARTS = ("train", "calibration", "test")
LEAST_GROUPS = {TRAIN: 4, CALIBRATION: 1, TEST: 2}  # that hold each class
ENOUGH_GROUPS = 10


def shuffled(names: Collection[str], *salt: object) -> list[str]:
    return sorted(names, key=lambda name: digest(name.casefold(), *salt))


def assign_parts(rows: Sequence[Row], flagged: Collection[str], shares: Mapping[str, float], seed: int) -> None:
    """Give each part its share of the groups of each make-up, and `train` the rest."""
    classes: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        classes[row.group] |= row.classes
    strata = defaultdict(list)
    for group, held in classes.items():
        strata[bool(held & set(flagged)), min(held - set(flagged), default="").casefold()].append(group)
    parts = {}
    for groups in strata.values():
        start = 0
        ordered = shuffled(groups, "split", seed)
        for part, share in shares.items():
            count = int(share * len(ordered) + 0.5)
            parts.update(dict.fromkeys(ordered[start : start + count], part))
            start += count
    for row in rows:
        row.part = parts.get(row.group, TRAIN)


def part_sizes(rows: Sequence[Row]) -> dict[str, dict[str, int]]:
    """The rows and groups in each part."""
    groups = {part: [row.group for row in rows if row.part == part] for part in PARTS}
    return {part: {"rows": len(held), "groups": len(set(held))} for part, held in groups.items()}


def require_enough_groups(rows: Sequence[Row], classes: Mapping[str, Collection[str]]) -> None:
    """`classes` maps a description to the labels that it stands for."""
    for name, labels in classes.items():
        holding = {(row.part, row.group) for row in rows if not row.classes.isdisjoint(labels)}
        counts = Counter(part for part, _ in holding)
        if any(counts[part] < least for part, least in LEAST_GROUPS.items()):
            example = next((f" (first at {row.place})" for row in rows if not row.classes.isdisjoint(labels)), "")
            raise StudyError(
                f"Only {len(holding)} group(s) hold {name}{example}: "
                + ", ".join(f"{counts[part]} in {part}" for part in PARTS)
                + ". The parts need at least "
                + ", ".join(str(LEAST_GROUPS[part]) for part in PARTS)
                + f", which takes about {ENOUGH_GROUPS} unrelated groups per class. Add data, use a finer "
                "data.group, or leave a stray label out with data.ignore or data.label_map."
            )


def assign_folds(groups: np.ndarray, labels: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Each unit's fold. Groups that hold the rarer class are dealt out first, so every fold has some."""
    names, codes = np.unique(groups, return_inverse=True)
    rare = labels if labels.mean() <= 0.5 else ~labels
    has_rare, has_common = (np.bincount(codes, side, len(names)) > 0 for side in (rare, ~rare))
    folds = min(folds, int(has_rare.sum()), int(has_common.sum()))
    if folds < 2:
        raise StudyError("Cross-validation needs each class in two groups or more. Add data, or use finer groups.")
    rank = np.argsort(np.argsort([digest(str(name).casefold(), "fold", seed) for name in names]))
    fold_of = np.empty(len(names), int)
    # Mixed groups lie between the two pure kinds, so that each class's groups are dealt in one unbroken run.
    fold_of[np.lexsort([rank, has_common, ~has_rare])] = np.arange(len(names)) % folds
    return fold_of[codes]


def sample_groups(sizes: Mapping[str, int], most: int, *salt: object) -> set[str]:
    """Whole groups, until their sizes reach `most`."""
    chosen, total = set(), 0
    for group in shuffled(sizes, "sample", *salt):
        if total >= most:
            break
        chosen.add(group)
        total += sizes[group]
    return chosen
