"""Applying a saved probe to new text, read just as the study read its own."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probeworks.common.errors import StudyError, listing
from probeworks.config.schema import Data
from probeworks.data.content import fits_template, read_by_rule
from probeworks.data.rows import Row
from probeworks.model.core import Model
from probeworks.model.example import Example
from probeworks.model.forward import Start, forward, from_the_embeddings
from probeworks.model.layout import Batch
from probeworks.model.passes import gather
from probeworks.model.pooling import pool, pooled_slots
from probeworks.model.sites import stored_pooling
from probeworks.model.tokenise import rows_from
from probeworks.probing.features import Features
from probeworks.probing.monitor import Monitor
from probeworks.probing.probe import Probe


def require_same_model(probe: Probe, model: Model) -> None:
    if probe.model and probe.model["identity"] != model.identity:
        raise StudyError(
            f"This probe was trained on {probe.model['name']}, and this model's weights are different, "
            "so its scores would mean nothing. Load that model, with the adapter that it had and no other."
        )
    trained, given = dict(probe.model.get("tokenizer") or {}), model.tokenizer_identity
    if probe.turns is None:
        trained.pop("chat template", None)
    if different := [what for what in given if what in trained and trained[what] != given[what]]:
        raise StudyError(
            f"This tokenizer differs in its {different[0]} from the one that the probe was trained with, so the "
            "model would see other tokens. Use that tokenizer."
        )


def _at_site(
    model: Model,
    probe: Probe,
    examples: Sequence[Example],
    reduce: Callable[[Tensor, Batch], Tensor],
    start: Start = from_the_embeddings,
) -> np.ndarray:
    @torch.no_grad()
    def work(batch: Batch) -> dict[str, Tensor]:
        how: dict[str, Any] = {"only": pooled_slots(batch, [probe.pooling]), "start": start(batch)}
        trace = forward(model, batch, read=[probe.site], reduce=lambda values: reduce(values, batch), **how)
        return {"at the probe": trace.values[probe.site]}

    return gather(model, [example.up_to_last_read() for example in examples], work).get("at the probe", np.empty(0))


def score_examples(probe: Probe, model: Model, examples: Sequence[Example]) -> np.ndarray:
    return _at_site(model, probe, examples, Monitor(probe, model.device).scores).astype(float)


def site_features(
    model: Model, probe: Probe, examples: Sequence[Example], start: Start = from_the_embeddings
) -> Features:
    """The probe's input under whatever adapter is attached, which the cache knows nothing of."""
    values = _at_site(model, probe, examples, partial(pool, pooling=stored_pooling(probe.pooling)), start)
    return Features.of(values, examples, probe.pooling)


def tokenise_for(probe: Probe, model: Model, rows: Sequence[Row]) -> list[Example]:
    data = Data.model_validate(probe.data)
    too_long = data.too_long.replace("drop", "error")  # a row that was asked about cannot be dropped
    tokenise = model.tokeniser(data.max_tokens, too_long=too_long, chat_arguments=data.chat_arguments, keep_pieces=True)
    examples = tokenise([replace(row, label=None, tags=None, answers={}) for row in rows])
    if None in examples:
        raise StudyError(f"{rows[examples.index(None)].place}: the length limit cuts off all that the probe reads.")
    return [example for example in examples if example]


def as_trained(probe: Probe, row: Row, *, is_prompt: bool = False) -> Row:
    """A bare text in the form that the probe was trained on, or an error: without it the score means something else."""
    if row.messages is not None or row.ids is not None:
        return row
    if probe.turns is not None:
        if not is_prompt and probe.turns != ["user"]:
            turns = f" with the turns {listing(probe.turns)}" if probe.turns else ""
            raise StudyError(
                f"{row.place} is a bare text, and this probe was trained on chats{turns}. "
                "Give a list of messages, each with a role and its content."
            )
        return replace(row, messages=[{"role": "user", "content": row.text}])
    if (template := probe.data.get("template")) and not is_prompt and not fits_template(template, row.text):
        raise StudyError(f"{row.place} is not in the form that this probe was trained on. Fill in {template!r}.")
    return row


def rows_for(probe: Probe, texts: Any, *, may_be_unread: bool = False) -> list[Row]:
    """With `may_be_unread`, a row is a prompt, and need not yet hold what the probe reads."""
    read = Data.model_validate(probe.data).read
    if read.field is not None or read.spans is not None:
        raise StudyError("This probe reads a template field or marked spans. Give it a file: probeworks.score.")
    rows = []
    for row in rows_from(texts):
        row = row if row.messages else as_trained(probe, replace(row, text=row.text.strip()), is_prompt=may_be_unread)
        try:
            rows.append(replace(row, read=read_by_rule(row, read)))
        except ValueError as error:
            if not may_be_unread:
                raise StudyError(f"{row.place}: {error}") from error
            rows.append(replace(row, read=[]))
    return rows


def score_inputs(probe: Probe, model: Model, texts: Any, *, check_model: bool) -> Any:
    if check_model:
        require_same_model(probe, model)
    examples = tokenise_for(probe, model, rows_for(probe, texts))
    scores = score_examples(probe, model, examples)
    if probe.pooling != "none":
        return scores
    return np.split(scores, np.cumsum([len(example.read) for example in examples]))[:-1]
