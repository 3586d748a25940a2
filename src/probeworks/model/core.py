"""A loaded language model, and what is known about it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from probeworks.common.errors import StudyError
from probeworks.common.storage import digest
from probeworks.model.anatomy import Block
from probeworks.model.identity import vocabulary_digest, weights_digest, weights_state
from probeworks.model.sites import ATTENTION, HEADS, LAYER_KINDS, MLP, NEURONS, RESIDUAL, Site
from probeworks.model.tokenise import Tokeniser

# Past any of these, a model masks or scales by position in a way that a packed row would upset.
_WINDOWS = ("sliding_window", "window_size", "attention_chunk_size", "original_max_position_embeddings")
_INNER_WIDTHS = ("intermediate_size", "n_inner", "ffn_dim")
_LIMITS = ("max_position_embeddings", "max_seq_len", "seq_length")


@dataclass
class Model:
    network: Any  # the transformers model, with its output head
    tokenizer: Any
    blocks: list[Block]
    packs: bool = False  # whether packed rows give the same values as separate ones
    skips: bool = False  # whether a pass can start from a stored block input, and skip its last block's unread tokens
    tokens_per_batch: int = 1536
    heavy_tokens: int = 768  # in a batch that keeps gradients or every token's logits
    recomputes: bool = False  # whether a backward pass runs each block again, in place of keeping its activations
    gradient_cosine: float | None = None  # with a finite difference, once that has been measured
    _digested: tuple[dict, str] | None = field(default=None, repr=False)  # the weights' state, and their digest then

    @cached_property
    def config(self) -> Any:
        return self.network.config.get_text_config()

    @property
    def embeddings(self) -> Site:
        """The token embeddings, before any position embeddings are added."""
        module = self.network.get_input_embeddings()
        return Site(0, next(path for path, other in self.network.named_modules() if other is module))

    @property
    def device(self) -> torch.device:
        device = self.network.get_input_embeddings().weight.device
        return torch.device("cpu") if device.type == "meta" else device

    @property
    def is_released(self) -> bool:
        """Has it given up its weights?"""
        return all(weight.is_meta for weight in self.network.parameters())

    def batch_tokens(self, *, heavy: bool = False) -> int:
        return min(self.heavy_tokens, self.tokens_per_batch) if heavy else self.tokens_per_batch

    @property
    def dtype(self) -> torch.dtype:
        return self.network.get_input_embeddings().weight.dtype

    @property
    def vocabulary(self) -> int:
        return self.network.get_input_embeddings().weight.shape[0]

    @property
    def heads(self) -> int:
        return getattr(self.config, "num_attention_heads", 0)

    @property
    def max_tokens(self) -> int | None:
        """From the model's config: tokenizers claim limits such as 1e30."""
        return next((getattr(self.config, key) for key in _LIMITS if getattr(self.config, key, None)), None)

    @property
    def window(self) -> int | None:
        """The widest row that can be packed."""
        rope = getattr(self.config, "rope_parameters", None) or {}
        sizes = [getattr(self.config, key, None) or rope.get(key) for key in _WINDOWS]
        return min((size for size in [*sizes, self.max_tokens] if isinstance(size, int)), default=None)

    def tokeniser(self, max_tokens: int | None = None, **options: Any) -> Tokeniser:
        limit = min((size for size in (max_tokens, self.max_tokens) if size), default=None)
        return Tokeniser(self.tokenizer, limit, self.vocabulary, **options)

    @property
    def identity(self) -> str:
        """A digest of the weights as they are now, with any adapter that is attached."""
        state = weights_state(self.network)
        if self._digested is None or self._digested[0] != state:
            self._digested = state, weights_digest(self.network)
        return self._digested[1]

    def has_identity(self, identity: str, site: Site | None = None) -> bool:
        """Once it has had this one, blocks above `site` are not looked at again: they cannot change its values."""
        if site and self._digested and self._digested[1] == identity:
            stack = self.network.get_submodule(self.blocks[0].path.rpartition(".")[0])
            above = list(stack)[site.layer + any(part.kind != RESIDUAL for part in site.parts) :]
            if weights_state(self.network, above).items() <= self._digested[0].items():
                return True
        return self.identity == identity

    @cached_property
    def _vocabulary_digest(self) -> str:
        return vocabulary_digest(self.tokenizer)

    @property
    def tokenizer_identity(self) -> dict[str, Any]:
        """What decides the tokens of a text and of a chat. Empty without a tokenizer."""
        if self.tokenizer is None:
            return {}
        return {
            "vocabulary": self._vocabulary_digest,
            "first token": self.tokeniser().first_token(),
            "chat template": digest(self.tokenizer.chat_template),
        }

    def describe(self) -> dict[str, Any]:
        """Its facts, for the manifest and for work that loads no weights."""
        return {
            "identity": self.identity,
            "tokenizer": self.tokenizer_identity,
            "architecture": type(self.network).__name__,
            "parameters": self.network.num_parameters(),
            "dtype": str(self.dtype).removeprefix("torch."),
            "blocks": len(self.blocks),
            "heads": self.heads,
            "width": self.config.hidden_size,
            "packed": self.packs,
        }

    def module_path(self, site: Site) -> str:
        block = self.blocks[min(site.layer, len(self.blocks) - 1)]
        paths = {
            RESIDUAL: block.path,
            ATTENTION: block.attention_write,
            MLP: block.mlp_write,
            HEADS: block.projection,
            NEURONS: block.down,
        }
        path = paths.get(site.kind, site.kind)
        if path is None:
            raise StudyError(f"This model has no separate output for {site}. Name a module path in probe.sites.")
        return path

    def width_of(self, kind: str) -> int:
        """Of a kind of site, for estimates. It needs no weights, and takes an activation function to be as wide as
        the widest layer beside it."""
        modules = dict(self.network.named_modules())
        if kind not in modules:
            hidden = self.config.hidden_size
            inner = next((size for key in _INNER_WIDTHS if (size := getattr(self.config, key, None))), 4 * hidden)
            of_heads = self.heads * (getattr(self.config, "head_dim", None) or 0) or hidden
            return {HEADS: of_heads, NEURONS: max(inner) if isinstance(inner, list) else inner}.get(kind, hidden)
        has_weights = next(modules[kind].parameters(), None) is not None
        layers = [modules[kind]] if has_weights else modules[kind.rpartition(".")[0]].children()
        widths = [getattr(layer, "out_features", None) or getattr(layer, "nf", 0) for layer in layers]
        return max(widths) or self.config.hidden_size

    def _module_site(self, path: str) -> Site:
        order = [name for name, _ in self.network.named_modules()]
        if path not in order:
            example = self.blocks[-1].attention or self.blocks[-1].path
            raise StudyError(f"{path!r} is neither a layer nor a module of this model. Paths look like {example}.")
        inside = [i for i, block in enumerate(self.blocks) if f"{path}.".startswith(f"{block.path}.")]
        if inside:
            return Site(inside[0] + (path == self.blocks[inside[0]].path), path)
        before = isinstance(self.network.get_submodule(path), torch.nn.Embedding | torch.nn.Dropout)
        early = before or "embed" in path or order.index(path) < order.index(self.blocks[0].path)
        return Site(0 if early and "norm" not in path and "_out" not in path else len(self.blocks), path)

    def sites(self, layers: str | int | Sequence[int | str] = "all", kinds: Sequence[str] = (RESIDUAL,)) -> list[Site]:
        """The sites that layer numbers, module paths and kinds name, in the order given."""
        listed = [layers] if isinstance(layers, str | int) else list(layers)
        sites: list[Site] = []
        for kind in kinds:
            if kind not in LAYER_KINDS:
                sites.append(self._module_site(kind))
                continue
            count = len(self.blocks) + (kind == RESIDUAL)
            for layer in range(count) if listed == ["all"] else listed:
                if isinstance(layer, str) and not layer.lstrip("-").isdigit():
                    sites.append(self._module_site(layer))
                elif not -count <= int(layer) < count:
                    raise StudyError(f"There is no {kind} layer {layer}: this model has layers 0 to {count - 1}.")
                else:
                    sites.append(Site(int(layer) % count, kind))
        for site in sites:
            self.module_path(site)
        return sites
