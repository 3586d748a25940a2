"""Running a model with edits at the probe's site."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probeworks.audits.erasure import Eraser
from probeworks.model.core import Model
from probeworks.model.example import Example
from probeworks.model.forward import checkpoint, forward
from probeworks.model.layout import Batch
from probeworks.model.outputs import Requests, choice_log_probs, preference
from probeworks.model.passes import gather
from probeworks.model.sites import ATTENTION, MLP, RESIDUAL
from probeworks.probing.probe import Probe

Change = Callable[[Tensor], Tensor]  # from the site's values to what is added to them


def _on_device(model: Model, vector: np.ndarray) -> Tensor:
    return torch.tensor(vector, dtype=torch.float32, device=model.device)


def adding(model: Model, vector: np.ndarray) -> Change:
    """The same vector [width] at every token."""
    added = _on_device(model, vector)
    return lambda _: added


def erasing(model: Model, eraser: Eraser) -> Change:
    centre, read, write = (_on_device(model, vector) for vector in vars(eraser).values())
    return lambda values: -((values - centre) @ read)[:, None] * write


def behaviour_odds(model: Model, examples: Sequence[Example], flagged: int) -> np.ndarray:
    """[example]: the log-odds of the answer for the class `flagged`, with no edit."""

    @torch.no_grad()
    def work(batch: Batch) -> dict[str, Tensor]:
        requests = Requests(batch)
        answers = requests.answers()
        log_probs = forward(model, batch, predict=requests.slots, among=requests.among).log_probs
        return {"behaviour": preference(choice_log_probs(answers, log_probs, batch), flagged)}

    return gather(model, examples, work, continued=True)["behaviour"]


def intervene(
    model: Model, probe: Probe, examples: Sequence[Example], changes: Sequence[Change], flagged: int = 0
) -> dict[str, np.ndarray]:
    """Apply each change at every read token. Gives [example, change] arrays of the probe's `score`, the
    `kl` from the unchanged output and, where there are continuations, the `behaviour`."""
    probe, site = probe.on(model.device), probe.site
    # The pass can start at the site's block. A module path may lie at a block's very end, so one earlier.
    first = max(min(site.layer - (site.kind not in (RESIDUAL, ATTENTION, MLP)), len(model.blocks) - 1), 0)

    @torch.no_grad()
    def work(batch: Batch) -> dict[str, Tensor]:
        requests = Requests(batch)
        outputs = requests.outputs(per_token=False)
        answers = requests.answers() if examples[0].continuation else None
        how: dict[str, Any] = {"predict": requests.slots, "start": checkpoint(model, batch, first)}
        clean, readings = forward(model, batch, **how).log_probs, []
        for change in changes:
            edits = {site: lambda values, change=change: values + change(values) * batch.is_read}
            trace = forward(model, batch, read=[site], reduce=lambda v: probe.row_scores(v, batch), edits=edits, **how)
            readings.append({"score": trace.values[site], "kl": outputs.mean_kl(clean, trace.log_probs)})
            if answers:
                readings[-1]["behaviour"] = preference(choice_log_probs(answers, trace.log_probs, batch), flagged)
        return {name: torch.stack([one[name] for one in readings], dim=1) for name in readings[0]}

    return gather(model, examples, work, continued=True)
