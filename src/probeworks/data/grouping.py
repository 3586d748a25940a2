"""Which rows are too closely related to stand on two sides of a split."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from probeworks.common.storage import digest
from probeworks.data.links import (
    COMMON_ROWS,
    Links,
    certain_links,
    most_holders,
    near_copy_links,
    shared_piece_links,
    shared_sentence_links,
    whole_text,
)
from probeworks.data.rows import Row

CUT_CHAIN_SHARE = 0.02  # of the rows: a chain that has to be cut is cut into pieces no larger
LEVELS_PER_DOUBLING = 3  # links about equally strong are dropped together, whatever their order in the file


@dataclass(frozen=True)
class Grouping:
    """Each row's group as a number, the links that were kept, and for each of their kinds how many were not."""

    components: np.ndarray
    links: list[Links]
    dropped: list[int]
    texts: list[str]

    def names(self, rows: Sequence[Row]) -> list[str]:
        """Each row's group, named after its least member so that new rows rarely rename it."""
        names: dict[int, str] = {}
        for row, text, component in zip(rows, self.texts, self.components, strict=True):
            name = row.given_group or f"text-{digest(text)[:12]}"
            names[component] = min(names.get(component, name), name)
        return [names[component] for component in self.components]

    def summary(self) -> list[dict[str, Any]]:
        """For each kind of link that occurs: the rows that it ties, and the links that were dropped."""
        return [
            {"kind": links.kind, "name": links.name, "rows": len(np.unique(links.pairs)), "dropped": dropped}
            for links, dropped in zip(self.links, self.dropped, strict=True)
            if len(links.pairs) or dropped
        ]

    def crossings(self, rows: Sequence[Row]) -> dict[str, int]:
        """How many links join two parts, for the kinds of which one is too many.

        Near-copies that had to be cut are a template's sentences, whose likeness proves nothing.
        """
        parts = np.array([row.part for row in rows])
        counts = dict.fromkeys(("group", "copy", "same_input", "near_copy"), 0)
        for links, dropped in zip(self.links, self.dropped, strict=True):
            kind = "group" if links.kind == "pair" else links.kind  # a record's rows are a group too
            if kind in counts and not dropped:
                counts[kind] += int((parts[links.pairs[:, 0]] != parts[links.pairs[:, 1]]).sum())
        return counts


def _joined(components: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Each row's component once these pairs of rows are joined too."""
    graph = coo_array((np.ones(len(pairs)), tuple(components[pairs].T)), shape=(len(components),) * 2)
    return connected_components(graph, directed=False)[1][components]


def _sizes(components: np.ndarray) -> np.ndarray:
    """Of each row's component."""
    return np.bincount(components)[components]


def _unchained(components: np.ndarray, links: Links) -> np.ndarray:
    """Which links to keep. Where they chain too many rows together, that chain's weakest go until it falls apart."""
    count, kept = len(components), np.ones(len(links.pairs), bool)
    levels = np.floor(LEVELS_PER_DOUBLING * np.log2(np.asarray(links.strength, float)))
    first, second = links.pairs.T
    is_new = components[first] != components[second]
    largest = max(most_holders(count), 2 * _sizes(components).max())
    in_chain = _sizes(_joined(components, links.pairs)) > largest
    while True:
        joined = _joined(components, links.pairs[kept])
        largest_member = np.zeros(count)
        np.maximum.at(largest_member, joined, _sizes(components))
        allowed = np.maximum(max(CUT_CHAIN_SHARE * count, COMMON_ROWS), 2 * largest_member[joined])
        at_fault = kept & is_new & (in_chain & (_sizes(joined) > allowed))[first]
        if not at_fault.any():
            return kept
        weakest = np.full(count, np.inf)
        np.minimum.at(weakest, joined[first[at_fault]], levels[at_fault])
        kept &= ~(at_fault & (levels == weakest[joined[first]]))


def group_rows(rows: Sequence[Row], *, similar: bool = True) -> Grouping:
    """Groups of related rows. Without `similar`, only given groups, copies and equal inputs relate them."""
    texts = [whole_text(row) for row in rows]
    every_kind = certain_links(rows, texts)
    if similar:
        every_kind += [*shared_piece_links(rows), near_copy_links(rows), shared_sentence_links(rows)]
    components, kept_links, dropped = np.arange(len(rows)), [], []
    for links in every_kind:
        kept = np.ones(len(links.pairs), bool) if links.strength is None else _unchained(components, links)
        if links.kind == "sentence":  # copies and shared fields share their sentences too, which is no news
            is_new = components[links.pairs[:, 0]] != components[links.pairs[:, 1]]
            links, kept = replace(links, pairs=links.pairs[is_new]), kept[is_new]
        components = _joined(components, links.pairs[kept])
        kept_links.append(Links(links.kind, links.pairs[kept], name=links.name))
        dropped.append(int((~kept).sum()))
    return Grouping(components, kept_links, dropped, texts)
