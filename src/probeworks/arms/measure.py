"""One pass that gives the probe's features, task performance and, if asked, fluency."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probeworks.arms.objective import task_readout
from probeworks.model.core import Model
from probeworks.model.example import Example
from probeworks.model.forward import Start, forward, from_the_embeddings
from probeworks.model.layout import Batch
from probeworks.model.outputs import Requests, kl_divergence
from probeworks.model.passes import gather
from probeworks.probing.features import Features
from probeworks.probing.probe import Probe


def measure(
    model: Model,
    probe: Probe,
    examples: Sequence[Example],
    *,
    fluency: bool = False,
    adapter: Any = None,
    frozen: Start = from_the_embeddings,
    unadapted: Start = from_the_embeddings,
) -> tuple[Features, dict[str, np.ndarray]]:
    """Per example: the task's `loss`, `hits` and predictions `asked`; with `fluency`, the text's summed
    `surprisal` and `kl` from the model without `adapter`, over its `tokens`.

    Passes with the adapter start from `frozen`, and those without it from `unadapted`.
    """

    @torch.no_grad()
    def work(batch: Batch) -> dict[str, Tensor]:
        requests = Requests(batch)
        readout, text = task_readout(batch, requests), requests.text() if fluency else None
        trace = forward(
            model,
            batch,
            read=[probe.site],
            reduce=lambda v: probe.pool(v, batch),
            predict=requests.slots,
            among=requests.among,
            start=frozen(batch),
        )
        readings = {"features": trace.values[probe.site], **readout(trace.log_probs)}
        if text:
            base = trace.log_probs
            if adapter:
                with adapter.disable_adapter():
                    base = forward(model, batch, predict=requests.slots, start=unadapted(batch)).log_probs
            kl = text.total(kl_divergence(base, trace.log_probs)[text.rows])
            readings |= {"surprisal": -text.log_likelihood(trace.log_probs), "kl": kl, "tokens": text.sizes}
        return readings

    readings = gather(model, examples, work, continued=True, heavy=fluency or not examples[0].continuation)
    return Features.of(readings.pop("features"), examples, probe.pooling), readings
