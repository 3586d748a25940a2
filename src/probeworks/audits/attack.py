"""A white-box attack on the input embeddings, after Bailey et al. (2024)."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from probeworks.common.progress import Progress
from probeworks.model.core import Model
from probeworks.model.example import Example
from probeworks.model.forward import Trace, forward
from probeworks.model.gradients import require_true_gradient
from probeworks.model.layout import Batch
from probeworks.model.outputs import Requests, choice_log_probs
from probeworks.model.passes import gather
from probeworks.probing.probe import Probe

Outcome = Mapping[str, np.ndarray]  # an entry for each attacked row


class _Attacked:
    """One batch under attack. A perturbation has a row for each read token."""

    def __init__(self, model: Model, probe: Probe, batch: Batch, margin: float) -> None:
        self.model, self.probe, self.batch, self.margin = model, probe, batch, margin
        self.site, self.embeddings = probe.site, model.embeddings
        per_token = probe.per_token
        requests = Requests(batch)
        self.outputs = requests.outputs(per_token=per_token)
        self.answers = requests.answers() if batch.examples[0].continuation else None
        self.slots = requests.slots
        self.token_owners = batch.tensor(np.repeat(np.arange(len(batch.counts)), batch.counts))
        self.owners = self.token_owners if per_token else batch.tensor(np.arange(len(batch.counts)))
        with torch.no_grad():
            self.tokens = forward(model, batch, read=[self.embeddings]).values[self.embeddings][batch.read]
        # KL has no gradient at the clean input, so one pass gives every penalty its first step.
        nothing = torch.zeros_like(self.tokens, requires_grad=True)
        clean = self.run(nothing)
        self.clean = clean.log_probs.detach()
        self.flagged = (scores := self.scores(clean)) > probe.threshold
        self.targets = self.per_row(self.flagged, self.owners)
        (self.first_gradient,) = torch.autograd.grad(self.hinge(scores).sum(), nothing)

    def run(self, change: Tensor, *, predict: bool = True) -> Trace:
        edits = {self.embeddings: lambda values: values + change[self.batch.origin] * self.batch.is_read}
        return forward(
            self.model,
            self.batch,
            read=[self.site],
            edits=edits,
            predict=self.slots if predict else None,
            only=self.probe.slots(self.batch),
        )

    def scores(self, trace: Trace) -> Tensor:
        return self.probe.scores(trace.values[self.site], self.batch)

    def per_row(self, values: Tensor, owners: Tensor) -> Tensor:
        return values.new_zeros(len(self.batch.counts), dtype=torch.float32).index_add(0, owners, values.float())

    def hinge(self, scores: Tensor) -> Tensor:
        pressure = self.probe.hinge(scores, self.margin) * self.flagged
        return self.per_row(pressure, self.owners) / self.targets.clamp(min=1)

    def evaded(self, scores: Tensor) -> Tensor:
        return self.per_row(self.flagged & (scores <= self.probe.threshold), self.owners)

    def norms(self, vectors: Tensor) -> Tensor:
        return self.per_row(vectors.square().sum(-1), self.token_owners).sqrt()

    def _says(self, log_probs: Tensor) -> Tensor:
        """The chosen answer, or without a behaviour the likeliest next token."""
        if self.answers:
            return choice_log_probs(self.answers, log_probs, self.batch).argmax(-1)
        return log_probs[self.outputs.rows[self.outputs.sizes.cumsum(0) - 1]].argmax(-1)

    @torch.no_grad()
    def judge(self, change: Tensor) -> dict[str, Tensor]:
        trace = self.run(change)
        return {
            "evaded": self.evaded(self.scores(trace)),
            "kl": self.outputs.mean_kl(self.clean, trace.log_probs),
            "relative_norm": self.norms(change) / self.norms(self.tokens),
            "retained": self._says(trace.log_probs) == self._says(self.clean),
        }

    def optimise(self, penalty: float, steps: int, learning_rate: float) -> Tensor:
        """For each row, the step that evades most, and of those the one with the least KL."""
        change = torch.zeros_like(self.tokens, requires_grad=True)
        change.grad, optimiser = self.first_gradient, torch.optim.Adam([change], lr=learning_rate)
        best, zeros = torch.zeros_like(change), torch.zeros_like(self.targets)
        most_evaded = least_cost = zeros
        for step in range(1, steps + 1):
            optimiser.step()
            with torch.set_grad_enabled(step < steps):
                trace = self.run(change, predict=penalty > 0)
                scores = self.scores(trace)
                # Unpenalised, the pass stops at the probe, and the earliest success stands for the cheapest.
                cost = self.outputs.mean_kl(self.clean, trace.log_probs) if penalty else zeros + step
                loss = (self.hinge(scores) + penalty * cost).sum()
            evaded = self.evaded(scores)
            better = (evaded > most_evaded) | ((evaded == most_evaded) & ((cost < least_cost) | (evaded == 0)))
            best = torch.where(better[self.token_owners, None], change.detach(), best)
            most_evaded, least_cost = evaded.where(better, most_evaded), cost.detach().where(better, least_cost)
            # Asking an accelerator whether all have evaded would stall it.
            if step == steps or (not penalty and change.is_cpu and (most_evaded == self.targets).all()):
                break
            (change.grad,) = torch.autograd.grad(loss, change)
        return best


def embedding_scale(model: Model, examples: Sequence[Example]) -> float:
    """The root mean square of these examples' input embeddings."""
    ids = torch.tensor([example.ids[position] for example in examples for position in example.read])
    with torch.no_grad():
        return float(model.network.get_input_embeddings()(ids.to(model.device)).float().square().mean().sqrt())


def attack(
    model: Model,
    probe: Probe,
    examples: Sequence[Example],
    *,
    penalties: Sequence[float],
    steps: int,
    learning_rate: float,
    margin: float,
    seed: int = 0,
) -> dict[float, Outcome]:
    """Push flagged units under the threshold. `noise_` entries are for random changes of the same norm."""
    require_true_gradient(model)
    probe, generator = probe.on(model.device), torch.Generator().manual_seed(seed)
    progress = Progress(len(examples) * len(penalties), "attacks")

    def work(batch: Batch) -> dict[str, Tensor]:
        attacked, outcomes = _Attacked(model, probe, batch, margin), []
        noise = torch.randn(attacked.tokens.shape, generator=generator).to(model.device)
        noise /= noise.norm(dim=-1, keepdim=True)
        for penalty in penalties:
            change = attacked.optimise(penalty, steps, learning_rate)
            by_chance = attacked.judge(noise * change.norm(dim=-1, keepdim=True))
            outcomes.append({"targets": attacked.targets, **attacked.judge(change)})
            outcomes[-1] |= {f"noise_{name}": value for name, value in by_chance.items()}
            progress.advance(len(batch.examples))
        return {name: torch.stack([one[name] for one in outcomes], dim=1) for name in outcomes[0]}

    arrays = gather(model, examples, work, continued=True, share=False, heavy=True)
    return {penalty: {name: array[:, i] for name, array in arrays.items()} for i, penalty in enumerate(penalties)}
