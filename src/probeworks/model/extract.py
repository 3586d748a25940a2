"""Activations for many examples, on the fastest exact path."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from probeworks.common.errors import StudyError
from probeworks.model.core import Model
from probeworks.model.example import Example
from probeworks.model.forward import forward
from probeworks.model.layout import Batch
from probeworks.model.outputs import Requests
from probeworks.model.passes import each_batch
from probeworks.model.pooling import pool, pooled_slots
from probeworks.model.sites import RESIDUAL, SURPRISAL, Site
from probeworks.model.tokenise import rows_from


def activations(
    model: Model, examples: Sequence[Example], sites: Sequence[Site], poolings: Sequence[str]
) -> Iterator[tuple[Batch, dict[Site, dict[str, Tensor]]]]:
    """For each batch, float32 activations on the CPU by site and pooling. Surprisal is never pooled."""
    inner, surprisal = ([site for site in sites if (site.kind == SURPRISAL) == wanted] for wanted in (False, True))

    @torch.no_grad()
    def work(batch: Batch) -> dict[Site, dict[str, Tensor]]:
        requests = Requests(batch)
        text = requests.text() if surprisal else None
        trace = forward(
            model,
            batch,
            read=inner,
            reduce=lambda v: {p: pool(v, batch, p) for p in poolings},
            predict=requests.slots if text else None,
            only=pooled_slots(batch, poolings),
        )
        found = {site: {p: value.cpu() for p, value in pooled.items()} for site, pooled in trace.values.items()}
        if text:
            predicted = torch.tensor([position > 0 for example in batch.examples for position in example.read])
            values = -trace.log_probs[text.rows, text.tokens].cpu()
            found[surprisal[0]] = {"none": torch.zeros(len(predicted)).masked_scatter(predicted, values)[:, None]}
        return found

    trimmed = [example.up_to_last_read() for example in examples]
    for batch, found in each_batch(model, trimmed, work, heavy=bool(surprisal)):
        for site, pooled in found.items():
            if not all(value.sum().isfinite() for value in pooled.values()):
                raise StudyError(
                    f"Activations at {site} are not finite (NaN or infinity). Check the weights, or use float32."
                )
        yield batch, found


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
    for batch, found in activations(model, examples, sites, [pooling]):
        if len({found[s][pooling].shape for s in sites}) > 1:
            raise StudyError("These sites have different widths. Extract them in separate calls.")
        if not len(result):
            result = torch.empty(sum(counts), len(sites), found[sites[0]][pooling].shape[1])
        result[torch.cat([places[i] for i in batch.indices])] = torch.stack([found[s][pooling] for s in sites], dim=1)
    return list(result.split(counts)) if pooling == "none" else result
