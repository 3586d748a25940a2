"""Applying a saved probe to new text, read just as the study read its own."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probeworks.config.schema import Data
from probeworks.data.content import read_by_rule
from probeworks.data.rows import Row
from probeworks.errors import StudyError
from probeworks.model.core import Model
from probeworks.model.example import Example
from probeworks.model.forward import Start, forward, from_the_embeddings
from probeworks.model.layout import Batch
from probeworks.model.passes import gather
from probeworks.model.pooling import pool, pooled_slots
from probeworks.model.tokenise import rows_from
from probeworks.probing.features import Features
from probeworks.probing.monitor import Monitor
from probeworks.probing.probe import Probe
from probeworks.sites import stored_pooling


def require_same_model(probe: Probe, model: Model) -> None:
    if probe.model and probe.model["identity"] != model.identity:
        raise StudyError(
            f"This probe was trained on {probe.model['name']}, and this model's weights are different, "
            "so its scores would mean nothing. Load that model."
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


def rows_for(probe: Probe, texts: Any, *, may_be_unread: bool = False) -> list[Row]:
    """With `may_be_unread`, a row need not yet hold what the probe reads, such as an assistant's turn."""
    read = Data.model_validate(probe.data).read
    if read.field is not None or read.spans is not None:
        raise StudyError("This probe reads a template field or marked spans. Give it a file: probeworks.score.")
    rows = []
    for row in rows_from(texts):
        row = row if row.messages else replace(row, text=row.text.strip())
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
