"""A window probe that reads several layers at once."""

from collections.abc import Sequence

from probeworks.model.sites import Site, Stack
from probeworks.probing.families.window import Window

DEPTHS = (1 / 3, 1 / 2, 2 / 3)


def spread_over(sites: Sequence[Site]) -> list[Site]:
    """Those at `DEPTHS` of the way through, or all of them if they are no more."""
    ordered = sorted(set(sites))
    if len(ordered) <= len(DEPTHS):
        return ordered
    return sorted({ordered[int(depth * (len(ordered) - 1) + 0.5)] for depth in DEPTHS})


class Ensemble(Window):
    """A token's score is a sum over the layers, whose weights are fitted together."""

    def sites(self, offered: Sequence[Site]) -> list[Site]:
        return [Stack.of(spread_over(own))] if (own := super().sites(offered)) else []
