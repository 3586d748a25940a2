"""Names for where a probe reads, and for how it pools the tokens that it reads there."""

from dataclasses import dataclass
from typing import Literal

RESIDUAL, ATTENTION, MLP = "residual", "attention", "mlp"
HEADS = "heads"  # the input of a block's output projection: all heads, side by side
SURPRISAL = "surprisal"  # a site one value wide: −log p of each token

Pooling = Literal["last", "mean", "max", "score_mean", "score_max", "none"]
# One read token, this share of the way through the text.
POSITIONS = {"at25": 0.25, "at50": 0.5, "at75": 0.75}


@dataclass(frozen=True, order=True)
class Site:
    """`kind` is one of the names above or a module path; `layer` is the block it enters or lies in."""

    layer: int
    kind: str = RESIDUAL

    def __str__(self) -> str:
        return f"layer {self.layer}" if self.kind == RESIDUAL else f"{self.kind} (layer {self.layer})"

    @property
    def blocks_below(self) -> int:
        """How many blocks have certainly run by the time this site has its value."""
        return self.layer + (self.kind in (ATTENTION, MLP))

    def is_interior(self, blocks: int) -> bool:
        """Can adapters move this site, and can an edit here reach later tokens?"""
        return 0 < self.blocks_below < blocks


def pools_scores(pooling: str) -> bool:
    """Are tokens scored one by one, and their scores then combined?"""
    return pooling.startswith("score_")


def stored_pooling(pooling: str) -> str:
    """Poolings that combine scores need every token's activations."""
    return "none" if pools_scores(pooling) else pooling
