"""Continuing a batch of prompts a token at a time, with a KV cache."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer

from probeworks.common.errors import StudyError
from probeworks.model.core import Model
from probeworks.model.example import Ids, shared_length
from probeworks.model.forward import forward
from probeworks.model.layout import Batch
from probeworks.model.sites import Site


class _RoomyLayer(DynamicLayer):
    """A block's keys and values with room for all that will come. transformers' own copies them at every token."""

    def __init__(self, filled: Any, rows: Tensor, columns: int) -> None:
        super().__init__()
        self.device, self.is_initialized, self.rooms = filled.keys.device, True, []
        for states in (filled.keys, filled.values):
            self.rooms.append(states.new_empty(len(rows), states.shape[1], columns, states.shape[3]))
            self.rooms[-1][:, :, : states.shape[2]] = states[rows.to(self.device)]
        self._show(len(rows), filled.keys.shape[2])

    def _show(self, rows: int, columns: int) -> None:
        self.keys, self.values = (room[:rows, :, :columns] for room in self.rooms)

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        rows, _heads, filled, _width = self.keys.shape
        self._show(rows, filled + key_states.shape[2])
        self.keys[:, :, filled:], self.values[:, :, filled:] = key_states, value_states
        return self.keys, self.values

    def reorder_cache(self, beam_idx: Tensor) -> None:
        """Only the rows that move are copied. There can be no more rows than before."""
        moved = (beam_idx != torch.arange(len(beam_idx))).nonzero()[:, 0]
        for states in (self.keys, self.values):
            states[moved] = states[beam_idx[moved]]
        self._show(len(beam_idx), self.keys.shape[2])


class Decoding:
    """Rows that are each `copies` of one of the `prompts`, which the model takes in once.

    `log_probs` [row, vocabulary] are those of each row's next token. `prompt_values` holds each prompt's
    [token, width], where the widths of the `sites` lie side by side; `widths` says how.
    """

    log_probs: Tensor
    widths: list[int]
    cache: Any

    def __init__(
        self, model: Model, prompts: Sequence[Ids], new_tokens: int, sites: Sequence[Site] = (), copies: Any = 1
    ) -> None:
        """`new_tokens` is the most that will be given to `step`. `copies` is one count, or one for each prompt."""
        self.model, self.sites, self.cache = model, sites, None
        self.takes_positions = "position_ids" in inspect.signature(model.network.forward).parameters
        width = max(map(len, prompts))
        # A common opening is taken in once, which puts the padding after it. A window or a recurrence would feel that.
        shares = model.packs and len(prompts) > 1 and width + new_tokens <= (model.window or np.inf)
        shared = min(shared_length(min(prompts), max(prompts)), min(map(len, prompts)) - 1) if shares else 0
        columns = [np.r_[:shared, width - len(prompt) + shared : width] for prompt in prompts]
        ids, mask = np.zeros((2, len(prompts), width + new_tokens), np.int64)
        for row, prompt in enumerate(prompts):
            ids[row, columns[row]], mask[row, columns[row]], mask[row, width:] = prompt, 1, 1
        self.mask, self.filled = torch.from_numpy(mask).to(model.device), 0
        self.positions = (self.mask.cumsum(1) - 1).clamp(min=0)

        taken = []
        if shared:
            taken.append(self._take_in(ids[:1, :shared]).expand(len(prompts), -1, -1))
            self._repeat(torch.zeros(len(prompts), dtype=torch.long), width)
        taken.append(self._take_in(ids[:, shared:width]))
        values = torch.cat(taken, dim=1)
        self.prompt_values = [values[row, own.tolist()] for row, own in enumerate(columns)]
        rows = torch.arange(len(prompts)).repeat_interleave(torch.as_tensor(copies))
        self._repeat(rows, width + new_tokens)
        self._select(rows)

    def _take_in(self, ids: np.ndarray) -> Tensor:
        """Long prompts go in parts, where a model keeps nothing but keys and values between passes."""
        most = max(self.model.tokens_per_batch // len(ids), 1) if self.model.packs else ids.shape[1]
        return torch.cat([self._pass(part) for part in torch.from_numpy(ids).split(most, dim=1)], dim=1)

    def _repeat(self, rows: Tensor, columns: int) -> None:
        layers = self.cache.layers
        for index, layer in enumerate(layers):
            if type(layer) in (DynamicLayer, _RoomyLayer) and layer.get_seq_length():
                layers[index] = _RoomyLayer(layer, rows, columns)
            else:
                layer.reorder_cache(rows)

    def _select(self, rows: Tensor) -> None:
        self.mask, self.positions, self.log_probs = self.mask[rows], self.positions[rows], self.log_probs[rows]

    @torch.no_grad()
    def _pass(self, ids: Tensor) -> Tensor:
        """[row, token] to [row, token, width]."""
        (rows, count), device = ids.shape, self.model.device
        start, self.filled = self.filled, self.filled + count
        inputs = {"input_ids": ids.to(device), "attention_mask": self.mask[:rows, : self.filled], "use_cache": True}
        inputs |= {"position_ids": self.positions[:rows, start : self.filled]} if self.takes_positions else {}
        inputs |= {} if self.cache is None else {"cache": self.cache}
        last = torch.arange(1, rows + 1, device=device) * count - 1
        trace = forward(self.model, Batch([], [], [], inputs), read=self.sites, predict=last)
        if not hasattr(trace.cache, "layers"):
            raise StudyError(
                "This model keeps no cache of the kind that transformers shares, so it cannot generate here."
            )
        self.cache, self.log_probs = trace.cache, trace.log_probs
        self.widths = [trace.values[site].shape[1] for site in self.sites]
        values = [torch.empty(rows * count, 0, device=device), *(trace.values[site] for site in self.sites)]
        return torch.cat(values, dim=1).view(rows, count, sum(self.widths))

    def step(self, tokens: Sequence[int]) -> Tensor:
        """Give each row its next token. Returns that token's values [row, width]."""
        return self._pass(torch.tensor(tokens)[:, None])[:, 0]

    def keep(self, goes_on: Sequence[bool]) -> list[int]:
        """Drop the other rows. Returns the old number of each row that is left: the last ones fill the gaps."""
        count = sum(goes_on)
        fillers = (row for row in range(count, len(goes_on)) if goes_on[row])
        rows = [row if goes_on[row] else next(fillers) for row in range(count)]
        if 0 < count < len(goes_on):
            self.cache.reorder_cache(torch.tensor(rows))
            self._select(torch.tensor(rows))
        return rows


def end_tokens(model: Model) -> set[int]:
    """Those with which a model ends its turn. The tokenizer's is often one that the model's settings lack."""
    own = np.atleast_1d(model.network.generation_config.eos_token_id).tolist()
    return {id_ for id_ in (*own, getattr(model.tokenizer, "eos_token_id", None)) if id_ is not None}
