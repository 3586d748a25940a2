"""Names for where a probe reads, and for how it pools the tokens that it reads there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

RESIDUAL, ATTENTION, MLP = "residual", "attention", "mlp"
HEADS = "head"  # the input of a block's output projection: all heads, side by side
NEURONS = "neurons"  # the input of the MLP's last linear layer
LAYER_KINDS = (RESIDUAL, ATTENTION, MLP, HEADS, NEURONS)  # every block has a site of each
SURPRISAL = "surprisal"  # a site one value wide: −log p of each token

LEARNED = "learned"  # the pooling of a probe that combines its tokens in a way of its own
Pooling = Literal["last", "mean", "max", "score_mean", "score_max", "learned", "none"]
# One read token, this share of the way through the text.
POSITIONS = {"at25": 0.25, "at50": 0.5, "at75": 0.75}


@dataclass(frozen=True, order=True)
class Site:
    """`kind` is one of the names above or a module path; `layer` is the block it enters or lies in."""

    layer: int
    kind: str = RESIDUAL

    def __str__(self) -> str:
        return f"layer {self.layer}" if self.kind == RESIDUAL else f"{self.kind} (layer {self.layer})"

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> Site:
        """From its `vars`."""
        last = Site(stored["layer"], stored["kind"])
        return Stack.of([*(Site(*earlier) for earlier in stored.get("earlier", ())), last])

    @property
    def parts(self) -> tuple[Site, ...]:
        """The places in the model that it reads."""
        return (self,)

    @property
    def blocks_below(self) -> int:
        """How many blocks have certainly run by the time this site has its value."""
        return self.layer + (self.kind in (ATTENTION, MLP))

    def is_interior(self, blocks: int) -> bool:
        """Can adapters move this site, and can an edit here reach later tokens?"""
        return self.blocks_below > 0 and self.layer + (self.kind in LAYER_KINDS[1:]) < blocks


@dataclass(frozen=True)
class Stack(Site):
    """Several sites, whose values lie side by side. It lies where its last does, and can be read but not edited."""

    earlier: tuple[tuple[int, str], ...] = ()

    @staticmethod
    def of(sites: Sequence[Site]) -> Site:
        """Of one site, that site."""
        *earlier, last = sorted(sites)
        return Stack(last.layer, last.kind, tuple((site.layer, site.kind) for site in earlier)) if earlier else last

    def __str__(self) -> str:
        if all(part.kind == RESIDUAL for part in self.parts):
            return f"layers {', '.join(str(layer) for layer, _ in self.earlier)} and {self.layer}"
        return " and ".join(map(str, self.parts))

    @property
    def parts(self) -> tuple[Site, ...]:
        return (*(Site(*earlier) for earlier in self.earlier), Site(self.layer, self.kind))


Wanted = tuple[tuple[Site, str], ...]  # sites, each in a pooling


def parts_of(sites: Sequence[Site]) -> list[Site]:
    """Each once, in order."""
    return list(dict.fromkeys(part for site in sites for part in site.parts))


def pools_scores(pooling: str) -> bool:
    """Are tokens scored one by one, and their scores then combined?"""
    return pooling.startswith("score_") or pooling == LEARNED


def stored_pooling(pooling: str) -> str:
    """Poolings that combine scores need every token's activations."""
    return "none" if pools_scores(pooling) else pooling
