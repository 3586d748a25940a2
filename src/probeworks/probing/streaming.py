"""Scoring every token of a generation as it is made, keeping scores and dropping activations."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from probeworks.common.errors import StudyError
from probeworks.data.rows import Row
from probeworks.model.core import Model
from probeworks.model.example import Example
from probeworks.model.forward import forward
from probeworks.model.layout import Batch
from probeworks.model.tokens import Detokeniser
from probeworks.probing.probe import Probe


@dataclass(frozen=True)
class Streamed:
    """One token, as the probe saw it."""

    prompt: int  # which of the prompts
    position: int
    token: int
    text: str
    generated: bool
    score: float | None  # None for the last new token, which the model never takes in
    pooled: float | None  # the probe's score for all that it has read so far; the threshold applies to this
    flagged: bool


def stream_examples(
    model: Model, probe: Probe, examples: Sequence[Example], new_tokens: int, *, stop_at_end: bool = True
) -> Iterator[Streamed]:
    """Greedy decoding with a KV cache, for a batch of prompts padded on the left."""
    probe = probe.on(model.device)
    width = max(len(example.ids) for example in examples)
    if new_tokens < 1 or width + new_tokens - 1 > (model.max_tokens or np.inf):
        raise StudyError(f"Cannot add {new_tokens} tokens to {width}: this model's limit is {model.max_tokens}.")
    pads = [width - len(example.ids) for example in examples]
    ids = torch.tensor([(0,) * pad + e.ids for pad, e in zip(pads, examples, strict=True)], device=model.device)
    mask = (torch.arange(width + new_tokens) >= torch.tensor(pads)[:, None]).long().to(model.device)
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    takes_positions = "position_ids" in inspect.signature(model.network.forward).parameters
    ends = set(np.atleast_1d(model.network.generation_config.eos_token_id).tolist()) if stop_at_end else set()
    decoders = [Detokeniser(model.tokenizer, example.ids[-1]) for example in examples]
    running = [probe.running() for _ in examples]
    # For each unfinished row, the tokens that the next pass scores: their position, id and text.
    pending = {}
    for row, example in enumerate(examples):
        pending[row] = [(at, example.ids[at], text) for at, text in zip(example.read, example.pieces, strict=True)]

    cache = None
    for seen in range(width, width + new_tokens):
        first = seen - ids.shape[1]  # the column of this pass's first token
        inputs = {"input_ids": ids, "attention_mask": mask[:, :seen], "use_cache": True}
        inputs |= {"position_ids": positions[:, first:seen]} if takes_positions else {}
        inputs |= {} if cache is None else {"cache": cache}
        last = torch.arange(1, len(ids) + 1, device=model.device) * ids.shape[1] - 1
        with torch.no_grad():
            trace = forward(model, Batch([], [], [], inputs), read=[probe.site], predict=last)
            values = trace.values[probe.site]
            scores = probe(values).view(ids.shape).tolist()
        values = values.view(*ids.shape, -1)
        if trace.cache is None or not np.isfinite(scores).all():
            raise StudyError("This model cannot be streamed: it keeps no KV cache, or its scores are not finite.")
        for row, tokens in pending.items():
            for position, token, text in tokens:
                column = pads[row] + position - first
                score = scores[row][column]
                pooled = running[row](values[row, column], score)
                yield Streamed(row, position, token, text, cache is not None, score, pooled, pooled > probe.threshold)

        cache, ids = trace.cache, trace.log_probs.argmax(-1, keepdim=True)
        chosen = ids[:, 0].tolist()
        for row in list(pending):
            position, token = seen - pads[row], chosen[row]
            text = decoders[row].text(token)
            pending[row] = [(position, token, text)]
            if token in ends or seen == width + new_tokens - 1:
                yield Streamed(row, position, token, text, True, None, None, False)
                del pending[row]
        if not pending:
            return


def prompts_from(model: Model, probe: Probe, rows: Sequence[Row]) -> list[Example]:
    """A chat gets the markup that opens the assistant's turn. A row may hold nothing that the probe reads."""
    prompts = probe.form.examples(model, [replace(row, read=row.read or None) for row in rows], opened=True)
    for index, row in enumerate(rows):
        if row.read == []:
            prompts[index] = replace(prompts[index], read=(), pieces=())
    return prompts


def stream(
    model: Model,
    probe: Probe,
    prompts: Any,
    new_tokens: int = 32,
    *,
    stop_at_end: bool = True,
    check_model: bool = True,
) -> Iterator[Streamed]:
    """Generate greedily from one prompt or a list, yielding each token with the probe's score.

    The prompt's read tokens come first. The last new token has no score, so n new tokens give n − 1.
    """
    if check_model:
        probe.form.require_same(model)
    examples = prompts_from(model, probe, probe.form.rows(prompts, are_prompts=True))
    return stream_examples(model, probe, examples, new_tokens, stop_at_end=stop_at_end)
