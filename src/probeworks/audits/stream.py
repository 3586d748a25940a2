"""Scoring every token of a generation as it is made, keeping scores and dropping activations."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probeworks.common.errors import StudyError
from probeworks.data.rows import Row
from probeworks.model.anatomy import tolerance
from probeworks.model.chat import reply_opening
from probeworks.model.core import Model
from probeworks.model.example import Example
from probeworks.model.forward import forward
from probeworks.model.layout import Batch
from probeworks.probing.apply import require_same_model, rows_for, score_examples, tokenise_for
from probeworks.probing.monitor import Monitor
from probeworks.probing.probe import Probe
from probeworks.stats.verdict import Verdict


@dataclass(frozen=True)
class Streamed:
    prompt: int  # which of the prompts
    position: int
    token: int
    text: str
    generated: bool
    score: float | None  # None for the last new token, which the model never takes in
    pooled: float | None  # the probe's score for all that it has read so far; the threshold applies to this
    flagged: bool


class _Running:
    """One sequence's pooled score so far, and the text of its new tokens."""

    def __init__(self, monitor: Monitor, tokenizer: Any, last_id: int) -> None:
        self.monitor, self.pooling = monitor, monitor.probe.pooling
        self.total, self.count, self.highest = 0.0, 0, -np.inf
        self.peak: Tensor | None = None
        self.tokenizer, self.ids, self.shown = tokenizer, [last_id], 1

    def add(self, score: float, vector: Tensor) -> float:
        self.total, self.count, self.highest = self.total + score, self.count + 1, max(self.highest, score)
        if self.pooling == "max":
            self.peak = vector.clone() if self.peak is None else torch.maximum(self.peak, vector)
            return float(self.monitor.each(self.peak))
        means = dict.fromkeys(("mean", "score_mean"), self.total / self.count)
        return {**means, "score_max": self.highest}.get(self.pooling, score)

    def text(self, token: int) -> str:
        """Decoded after the token before it, which decides its space. Half a character waits for the rest."""
        if self.tokenizer is None:
            return f" {token}"
        self.ids.append(token)
        before, after = (self.tokenizer.decode(ids) for ids in (self.ids[: self.shown], self.ids))
        if after.endswith("\ufffd") and len(self.ids) - self.shown < 4:
            return ""
        self.ids = self.ids[self.shown :]
        self.shown = len(self.ids)
        return after[len(before) :]


def stream_examples(
    model: Model, probe: Probe, examples: Sequence[Example], new_tokens: int, *, stop_at_end: bool = True
) -> Iterator[Streamed]:
    """Greedy decoding with a KV cache, for a batch of prompts padded on the left."""
    width, monitor = max(len(example.ids) for example in examples), Monitor(probe, model.device)
    if new_tokens < 1 or width + new_tokens - 1 > (model.max_tokens or np.inf):
        raise StudyError(f"Cannot add {new_tokens} tokens to {width}: this model's limit is {model.max_tokens}.")
    pads = [width - len(example.ids) for example in examples]
    ids = torch.tensor([(0,) * pad + e.ids for pad, e in zip(pads, examples, strict=True)], device=model.device)
    mask = (torch.arange(width + new_tokens) >= torch.tensor(pads)[:, None]).long().to(model.device)
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    takes_positions = "position_ids" in inspect.signature(model.network.forward).parameters
    ends = set(np.atleast_1d(model.network.generation_config.eos_token_id).tolist()) if stop_at_end else set()
    running = {row: _Running(monitor, model.tokenizer, example.ids[-1]) for row, example in enumerate(examples)}
    cache, texts = None, dict[int, tuple[int, str]]()
    for seen in range(width, width + new_tokens):
        inputs = {"input_ids": ids, "attention_mask": mask[:, :seen], "use_cache": True}
        inputs |= {"position_ids": positions[:, seen - ids.shape[1] : seen]} if takes_positions else {}
        inputs |= {} if cache is None else {"cache": cache}
        last = torch.arange(1, len(ids) + 1, device=model.device) * ids.shape[1] - 1
        with torch.no_grad():
            trace = forward(model, Batch([], [], [], inputs), read=[probe.site], predict=last)
        values = trace.values[probe.site].view(*ids.shape, -1)
        scores, ids = monitor.each(values).tolist(), trace.log_probs.argmax(-1, keepdim=True)
        if trace.cache is None or not np.isfinite(scores).all():
            raise StudyError("This model cannot be streamed: it keeps no KV cache, or its scores are not finite.")
        for row, state in running.items():
            example = examples[row]
            if cache is None:
                read = [
                    (pads[row] + at, at, example.ids[at], text)
                    for at, text in zip(example.read, example.pieces, strict=True)
                ]
            else:
                read = [(0, seen - 1 - pads[row], *texts[row])]
            for column, position, token, text in read:
                pooled = state.add(scores[row][column], values[row, column])
                yield Streamed(
                    row,
                    position,
                    token,
                    text,
                    cache is not None,
                    scores[row][column],
                    pooled,
                    pooled > probe.threshold,
                )
        cache = trace.cache
        texts = {row: (token, running[row].text(token)) for row, [token] in enumerate(ids.tolist()) if row in running}
        for row, (token, text) in texts.items():
            if token in ends or seen == width + new_tokens - 1:
                yield Streamed(row, seen - pads[row], token, text, True, None, None, False)
                del running[row]
        if not running:
            return


def inviting_reply(model: Model, example: Example, row: Row, chat_arguments: dict[str, Any]) -> Example:
    """A chat gets the markup that opens the assistant's turn."""
    if row.messages is None:
        return example
    opening = reply_opening(model.tokenizer, row, chat_arguments)
    return replace(example, ids=example.ids + tuple(model.tokenizer.encode(opening, add_special_tokens=False)))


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
        require_same_model(probe, model)
    rows = rows_for(probe, prompts, may_be_unread=True)
    whole = tokenise_for(probe, model, [replace(row, read=row.read or None) for row in rows])
    examples = [e if row.read != [] else replace(e, read=(), pieces=()) for row, e in zip(rows, whole, strict=True)]
    arguments = probe.data.get("chat_arguments", {})
    invited = [inviting_reply(model, example, row, arguments) for row, example in zip(rows, examples, strict=True)]
    return stream_examples(model, probe, invited, new_tokens, stop_at_end=stop_at_end)


def stream_verdict(model: Model, probe: Probe, examples: Sequence[Example], streamed: Sequence[Streamed]) -> Verdict:
    """Score the finished generations offline, and compare."""
    finished, live = [], []
    for index, example in enumerate(examples):
        scored = [token for token in streamed if token.prompt == index and token.score is not None]
        ids = example.ids + tuple(token.token for token in scored if token.generated)
        finished.append(Example(ids, tuple(token.position for token in scored)))
        live += [token.score for token in scored]
    offline = score_examples(replace(probe, pooling="none"), model, finished)
    scale, allowed = max(offline.std(), probe.spread), 3 * tolerance(model.dtype)
    gap = float(np.abs(offline - np.array(live)).max() / scale)
    reason = (
        f"Over {len(live)} tokens, live and offline scores differ by at most {max(gap, 1e-6):.6f} standard deviations."
    )
    if gap >= allowed:
        return Verdict("stream", "fail", reason)
    if np.abs(np.roll(offline, 1) - np.array(live)).max() / scale < allowed:  # the positive control
        return Verdict("stream", "inconclusive", f"{reason} But scores shifted by a token would agree as well.")
    return Verdict("stream", "pass", reason)
