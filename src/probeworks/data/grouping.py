"""Which rows are too closely related to stand on two sides of a split."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from probeworks.data.duplicates import near_pairs, normalise
from probeworks.data.rows import Row
from probeworks.storage import digest

GIANT_SHARE = 0.1
GIANT_ROWS = 20


def _same(keys: Sequence[Hashable]) -> np.ndarray:
    """Links each row to the first one with its key."""
    first: dict[Hashable, int] = {}
    pairs = [(first.setdefault(key, i), i) for i, key in enumerate(keys) if key is not None]
    return np.array([pair for pair in pairs if pair[0] != pair[1]], int).reshape(-1, 2)


@dataclass(frozen=True)
class Links:
    """Pairs of row indices, by the reason that ties them."""

    texts: list[str]
    given: np.ndarray
    copies: np.ndarray
    near: np.ndarray

    def components(self, *, near: bool = True) -> np.ndarray:
        pairs = np.concatenate([self.given, self.copies, self.near if near else self.near[:0]])
        graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(self.texts),) * 2)
        return connected_components(graph, directed=False)[1]

    def collapses(self) -> bool:
        """Do near-copies chain into one giant group, as sentences from one template do?"""
        linked, unlinked = (np.bincount(self.components(near=near)).max() for near in (True, False))
        return bool(linked > max(GIANT_SHARE * len(self.texts), GIANT_ROWS, 2 * unlinked))


def find_links(rows: Sequence[Row], *, near: bool) -> Links:
    texts = [row.text if row.ids else normalise(row.own_words) for row in rows]
    distinct = {text: i for i, text in enumerate(texts) if not rows[i].ids} if near else {}
    # Sorted, so that the links do not depend on the order of the file.
    ordered = sorted(distinct)
    close = np.array([distinct[text] for text in ordered], int)[near_pairs(ordered)]
    groups = [row.given_group and row.given_group.casefold() for row in rows]
    halves = [(row.source, row.number) for row in rows]  # the two texts of a pair share a row
    return Links(texts, np.concatenate([_same(groups), _same(halves)]), _same(texts), close)


def name_groups(rows: Sequence[Row], links: Links, *, near: bool) -> list[str]:
    """Each row's group, named after its least member so that new rows rarely rename it."""
    components = links.components(near=near)
    names: dict[int, str] = {}
    for row, text, component in zip(rows, links.texts, components, strict=True):
        name = row.given_group or f"text-{digest(text)[:12]}"
        names[component] = min(names.get(component, name), name)
    return [names[component] for component in components]


def crossings(rows: Sequence[Row], links: Links) -> dict[str, int]:
    """How many links of each kind join two parts."""
    parts = np.array([row.part for row in rows])
    kinds = {"group": links.given, "copy": links.copies, "near_copy": links.near}
    return {kind: int((parts[pairs[:, 0]] != parts[pairs[:, 1]]).sum()) for kind, pairs in kinds.items()}
