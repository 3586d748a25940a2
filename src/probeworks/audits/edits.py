"""Running a model with edits at the probe's site."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import batched
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probeworks.audits.erasure import Eraser
from probeworks.data.corpus import Corpus
from probeworks.data.target import Target
from probeworks.model.core import Model
from probeworks.model.example import Example
from probeworks.model.forward import Checkpoint, checkpoint, forward
from probeworks.model.layout import Batch
from probeworks.model.outputs import Requests, choice_log_probs
from probeworks.model.passes import gather
from probeworks.model.sites import LAYER_KINDS, Site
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


def steered_behaviour(model: Model, rows: Corpus, edits: Sequence[Mapping[Site, Any]] = ({},)) -> np.ndarray:
    """[example, edit]: the behaviour, with each edit's vectors [width] added at their sites on every read token."""
    added = [{site: _on_device(model, vector) for site, vector in edit.items()} for edit in edits]
    first = min((site.layer for edit in edits for site in edit), default=0)

    @torch.no_grad()
    def work(batch: Batch) -> dict[str, Tensor]:
        requests = Requests(batch)
        answers, readings = requests.answers(), []
        how: dict[str, Any] = {"predict": requests.slots, "among": requests.among}
        how["start"] = checkpoint(model, batch, first)
        for own in added:
            changes = {site: partial(torch.add, vector * batch.is_read) for site, vector in own.items()}
            log_probs = forward(model, batch, edits=changes, **how).log_probs
            readings.append(rows.target.behaviour(choice_log_probs(answers, log_probs, batch)))
        return {"behaviour": torch.stack(readings, dim=1)}

    return gather(model, rows.examples, work, continued=True)["behaviour"]


def _changed_pass(
    model: Model, probe: Probe, batch: Batch, start: Checkpoint | None, changes: Sequence[Change], predict: Tensor
) -> tuple[Tensor, Tensor]:
    """One pass over a copy of the batch for each change: scores [change, example], and log-probabilities
    [change, len(predict), vocabulary]."""
    count, copies = len(changes), batch.repeated(len(changes))

    def edit(values: Tensor) -> Tensor:
        by_copy = zip(changes, values.chunk(count), strict=True)
        return torch.cat([own + change(own) * batch.is_read for change, own in by_copy])

    trace = forward(
        model,
        copies,
        read=[probe.site],
        reduce=lambda values: probe.row_scores(values, copies),
        edits={probe.site: edit},
        predict=torch.cat([predict + copy * batch.shape.numel() for copy in range(count)]),
        start=start and Checkpoint(start.layer, torch.cat([start.value] * count)),
    )
    return trace.values[probe.site].view(count, -1), trace.log_probs.view(count, len(predict), -1)


def intervene(
    model: Model,
    probe: Probe,
    examples: Sequence[Example],
    changes: Sequence[Change],
    target: Target,
    nulls: Sequence[int] = (),
) -> dict[str, np.ndarray]:
    """Apply each change at every read token. Gives [example, change] arrays of the probe's `score`, the
    `kl` from the unchanged output and, where there are continuations, the `behaviour`.

    The changes at the places `nulls` share passes. Each other has its own, which rounds just as the clean one does, so
    that a change with no effect shows none at all.
    """
    alone = [(index,) for index in range(len(changes)) if index not in nulls]
    probe, site = probe.on(model.device), probe.site
    # The pass can start at the site's block. A module path may lie at a block's very end, so one earlier.
    first = max(min(site.layer - (site.kind not in LAYER_KINDS), len(model.blocks) - 1), 0)

    @torch.no_grad()
    def work(batch: Batch) -> dict[str, Tensor]:
        requests = Requests(batch)
        outputs = requests.outputs(per_token=False)
        answers = requests.answers() if examples[0].continuation else None
        start, slots, readings = checkpoint(model, batch, first), requests.slots, {}
        clean = forward(model, batch, predict=slots, start=start).log_probs
        copies = max(model.tokens_per_batch // batch.shape.numel(), 1)
        for indices in (*alone, *batched(nulls, copies, strict=False)):
            passed = _changed_pass(model, probe, batch, start, [changes[index] for index in indices], slots)
            for index, scores, log_probs in zip(indices, *passed, strict=True):
                readings[index] = {"score": scores, "kl": outputs.mean_kl(clean, log_probs)}
                if answers:
                    readings[index]["behaviour"] = target.behaviour(choice_log_probs(answers, log_probs, batch))
        return {name: torch.stack([readings[index][name] for index in sorted(readings)], dim=1) for name in readings[0]}

    return gather(model, examples, work, continued=True)
