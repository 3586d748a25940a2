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


def _groups_holding(rows: Sequence[Row], labels: Collection[str]) -> Counter[str]:
    """By part."""
    return Counter(part for part, _ in {(row.part, row.group) for row in rows if not row.classes.isdisjoint(labels)})


def has_enough_groups(rows: Sequence[Row], labels: Collection[str]) -> bool:
    """Does each part have enough groups that hold one of these labels?"""
    return _groups_holding(rows, labels) >= Counter(LEAST_GROUPS)


def require_enough_groups(rows: Sequence[Row], classes: Mapping[str, Collection[str]]) -> None:
    """`classes` maps a description to the labels that it stands for."""
    for name, labels in classes.items():
        if not has_enough_groups(rows, labels):
            counts = _groups_holding(rows, labels)
            example = next((f" (first at {row.place})" for row in rows if not row.classes.isdisjoint(labels)), "")
            raise StudyError(
                f"Only {counts.total()} group(s) hold {name}{example}: "
                + ", ".join(f"{counts[part]} in {part}" for part in PARTS)
                + ". The parts need at least "
                + ", ".join(str(LEAST_GROUPS[part]) for part in PARTS)
                + f", which takes about {ENOUGH_GROUPS} unrelated groups per class. Add data, use a finer "
                "data.group, or leave a stray label out with data.ignore or data.label_map."
            )


def _two_class_order(codes: np.ndarray, labels: np.ndarray) -> tuple[list[np.ndarray], int]:
    rare = labels if labels.mean() <= 0.5 else ~labels
    has_rare, has_common = (np.bincount(codes, side) > 0 for side in (rare, ~rare))
    # Mixed groups lie between the two pure kinds, so that each class's groups are dealt in one unbroken run.
    return [has_common, ~has_rare], int(min(has_rare.sum(), has_common.sum()))


def _many_class_order(codes: np.ndarray, labels: np.ndarray) -> tuple[list[np.ndarray], int]:
    holds = np.zeros((codes.max() + 1, labels.max() + 1), bool)
    holds[codes, labels] = True
    holders = holds.sum(axis=0)
    rarest = holds[:, np.argsort(holders, kind="stable")].argmax(axis=1)
    return [rarest], int(np.sort(holders)[-2:].min()) if len(holders) > 1 else 0


def assign_folds(groups: np.ndarray, labels: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Each unit's fold. Groups are dealt out in the order of their rarest class, so that every fold has its share of
    each. Those of numbers go by a hash alone."""
    names, codes = np.unique(groups, return_inverse=True)
    keys, most = list[np.ndarray](), len(names)
    if labels.ndim == 1:
        keys, most = (_two_class_order if labels.dtype == bool else _many_class_order)(codes, labels)
    if min(folds, most) < 2:
        raise StudyError("Cross-validation needs each class in two groups or more. Add data, or use finer groups.")
    rank = np.argsort(np.argsort([digest(str(name).casefold(), "fold", seed) for name in names]))
    fold_of = np.empty(len(names), int)
    fold_of[np.lexsort([rank, *keys])] = np.arange(len(names)) % min(folds, most)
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
