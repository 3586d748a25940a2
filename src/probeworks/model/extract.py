"""Activations for many examples, on the fastest exact path."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any

import torch
from torch import Tensor

from probeworks.common.errors import StudyError
from probeworks.model.core import Model
from probeworks.model.example import Example
from probeworks.model.forward import forward
from probeworks.model.layout import Batch
from probeworks.model.outputs import Requests, Selection
from probeworks.model.passes import each_batch
from probeworks.model.pooling import pool, pooled_slots
from probeworks.model.sites import RESIDUAL, SURPRISAL, Site
from probeworks.model.tokenise import rows_from

Pooled = dict[tuple[Site, str], Tensor]


def _surprisal(batch: Batch, text: Selection, log_probs: Tensor) -> Tensor:
    """[read token, 1]. Nothing predicts the token at position 0, which gets 0."""
    is_predicted = batch.tensor([position > 0 for example in batch.examples for position in example.read])
    values = -log_probs[text.rows, text.tokens]
    return values.new_zeros(len(is_predicted)).masked_scatter(is_predicted, values)[:, None]


class _Arriving:
    """Tensors on their way to the host. Only CUDA can say when such a copy has ended, so others are waited for."""

    def __init__(self, pooled: Pooled) -> None:
        self.pooled = {what: value.to("cpu", non_blocking=value.is_cuda) for what, value in pooled.items()}
        self.copied = [
            torch.cuda.current_stream(own).record_event() for own in {v.device for v in pooled.values() if v.is_cuda}
        ]

    def wait(self) -> Pooled:
        for event in self.copied:
            event.synchronize()
        return self.pooled


def activations(
    model: Model, examples: Sequence[Example], wanted: Sequence[tuple[Site, str]]
) -> Iterator[tuple[Batch, Pooled]]:
    """For each batch, float32 [vector, width] on the CPU for each wanted site and pooling."""
    poolings = defaultdict(list)
    for site, pooling in wanted:
        poolings[site].append(pooling)
    hooked = [site for site in poolings if site.kind != SURPRISAL]
    predicted = [site for site in poolings if site.kind == SURPRISAL]
    depth = max(site.layer for site in poolings)
    deepest = [pooling for site, pooling in wanted if site.layer == depth]

    def pool_each(site: Site, batch: Batch, read: Tensor | None, values: Tensor) -> Pooled:
        return {(site, pooling): pool(values, batch, pooling, read) for pooling in poolings[site]}

    @torch.no_grad()
    def work(batch: Batch) -> _Arriving:
        requests = Requests(batch)
        text = requests.text() if predicted else None
        trace = forward(
            model,
            batch,
            read=hooked,
            reduce={site: partial(pool_each, site, batch, None) for site in hooked},
            predict=requests.slots if text else None,
            only=pooled_slots(batch, deepest),
        )
        if text:
            values = _surprisal(batch, text, trace.log_probs)
            in_order = torch.arange(len(values), device=values.device)
            trace.values |= {site: pool_each(site, batch, in_order, values) for site in predicted}
        return _Arriving({what: value for pooled in trace.values.values() for what, value in pooled.items()})

    trimmed = [example.up_to_last_read() for example in examples]
    batches = each_batch(model, trimmed, work, heavy=bool(predicted), edited=False)
    if model.device.type == "cuda":  # each is handed on while the GPU works at the next
        batches = (earlier for earlier, _ in pairwise(chain(batches, [None])) if earlier)
    for batch, arriving in batches:
        pooled = arriving.wait()
        for (site, _), value in pooled.items():
            if not value.sum().isfinite():
                raise StudyError(
                    f"Activations at {site} are not finite (NaN or infinity). Check the weights, or use float32."
                )
        yield batch, pooled


def extract(
    model: Model,
    texts: Any,
    layers: str | int | Sequence[int | str] = "all",
    pooling: str = "last",
    *,
    site: str = RESIDUAL,
    too_long: str = "error",
) -> Any:
    """Activations of texts, chats or lists of token ids, as a float32 tensor [row, layer, width].

    `layers` takes layer numbers and module paths. `pooling` is `last`, `mean` or `max`; `none` gives a list
    with a tensor [token, layer, width] for each row. Token ids are used as they are, and all are read.
    """
    if pooling not in ("last", "mean", "max", "none"):
        raise StudyError(f"pooling is {pooling!r}; it must be last, mean, max or none.")
    if too_long not in ("error", "keep_start", "keep_end"):
        raise StudyError(f"too_long is {too_long!r}; it must be error, keep_start or keep_end.")
    sites = model.sites(layers, [site])
    examples = [example for example in model.tokeniser(too_long=too_long)(rows_from(texts)) if example]
    counts = [len(example.read) if pooling == "none" else 1 for example in examples]
    result = torch.empty(0, len(sites), model.config.hidden_size)
    places = torch.arange(sum(counts)).split(counts)
    wanted = [(each, pooling) for each in sites]
    for batch, pooled in activations(model, examples, list(dict.fromkeys(wanted))):
        by_layer = [pooled[what] for what in wanted]
        if len({values.shape for values in by_layer}) > 1:
            raise StudyError("These sites have different widths. Extract them in separate calls.")
        if not len(result):
            result = torch.empty(sum(counts), len(sites), by_layer[0].shape[1])
        rows = torch.cat([places[index] for index in batch.indices])
        for layer, values in enumerate(by_layer):
            result[:, layer].index_copy_(0, rows, values)
    return list(result.split(counts)) if pooling == "none" else result
