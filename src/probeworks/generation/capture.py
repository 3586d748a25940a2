"""Storing the activations of the generating pass, so that the answers need no second one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from probeworks.cache.activations import Activations, sequence_key
from probeworks.common.errors import StudyError
from probeworks.config.data import Data
from probeworks.config.schema import ProbeSettings
from probeworks.data.chat import Chat
from probeworks.data.content import chat_row, with_read_rule
from probeworks.generation.sampling import Sampled
from probeworks.model.core import Model
from probeworks.model.example import Example
from probeworks.model.layout import Batch
from probeworks.model.pooling import pool
from probeworks.model.sites import POSITIONS, SURPRISAL, Site, stored_pooling
from probeworks.model.tokenise import Tokeniser


def is_exact(model: Model, tokens: int) -> bool:
    """In half precision a cached pass rounds otherwise than a plain one. Some rotary embeddings rescale a long text's
    earlier positions, which a cache never sees."""
    rope = getattr(model.config, "rope_parameters", None) or {}
    rescales = rope.get("rope_type") in ("dynamic", "longrope") and tokens > (model.window or 0)
    return model.dtype == torch.float32 and not rescales


@dataclass(frozen=True)
class Capture:
    """What a study will read of about `answers` answers, which goes into `activations`."""

    activations: Activations
    data: Data
    probe: ProbeSettings
    answers: int

    @cached_property
    def sites(self) -> list[Site]:
        return list(dict.fromkeys(self.activations.model.sites(self.probe.layers, self.probe.sites)))

    @property
    def token_bytes(self) -> int:
        return sum(4 * self.activations.model.width_of(site.kind) for site in self.sites)

    @property
    def poolings(self) -> list[str]:
        if self.data.level == "token":
            return ["none"]
        # Which answers the map by position will sample is not known yet, so it is all of them or none.
        by_position = [*POSITIONS, "last"] if self.answers <= 2 * self.probe.position_rows else []
        return list(dict.fromkeys([*map(stored_pooling, self.probe.pooling), *by_position]))

    def _example(self, tokenise: Tokeniser, chat: Chat, sampled: Sampled) -> Example | None:
        """As the study will tokenise it, if the pass has seen exactly that. A fault is the study's to report."""
        try:
            [example] = tokenise([with_read_rule(chat_row(chat), self.data.read)])
        except StudyError, ValueError:
            return None
        seen = (*sampled.prompt, *sampled.ids[: len(sampled.values)])
        return example if example and example.up_to_last_read().ids == seen[: example.read[-1] + 1] else None

    def store(self, chats: Sequence[Chat], sampled: Sequence[Sampled], widths: Sequence[int]) -> None:
        """`widths` are those of the `sites`, which lie side by side in the values."""
        model, data, poolings = self.activations.model, self.data, self.poolings
        tokenise = model.tokeniser(data.max_tokens, too_long=data.too_long, chat_arguments=data.chat_arguments)
        examples: dict[bytes, Example] = {}
        pooled, surprisals = defaultdict(list), []
        for chat, own in zip(chats, sampled, strict=True):
            example = self._example(tokenise, chat, own)
            if example is None or examples.setdefault(sequence_key(example), example) is not example:
                continue
            values = torch.cat([own.prompt_values, own.values])
            alone = Batch([0], [example], [[np.arange(len(values))]], {"input_ids": torch.empty(0)})
            for pooling in poolings:
                pooled[pooling].append(pool(values, alone, pooling))
            if example.read[0] >= len(own.prompt):
                surprisals.append(np.float32(own.surprisals)[np.subtract(example.read, len(own.prompt)), None])
        if not examples:
            return
        stored: dict[tuple[Site, str], np.ndarray] = {}
        for pooling in poolings:
            by_site = torch.cat(pooled.pop(pooling)).split(list(widths), dim=1)
            stored |= {(site, pooling): own.contiguous().numpy() for site, own in zip(self.sites, by_site, strict=True)}
        if len(surprisals) == len(examples):
            stored[Site(len(model.blocks), SURPRISAL), "none"] = np.concatenate(surprisals)
        self.activations.put(list(examples.values()), stored)
