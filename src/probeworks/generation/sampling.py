"""Sampling answers to a batch of prompts, each from a random stream of its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from probeworks.common.errors import StudyError
from probeworks.config.generation import Sampling
from probeworks.model.core import Model
from probeworks.model.decoding import Decoding, end_tokens
from probeworks.model.example import Ids
from probeworks.model.sites import Site
from probeworks.model.tokens import Detokeniser


@dataclass
class Sampled:
    """One answer. Its `ids` lack the token or the stop text that ended it."""

    prompt: Ids
    ids: list[int] = field(default_factory=list)
    surprisals: list[float] = field(default_factory=list)  # of each, at temperature 1
    cut_off: bool = True
    prompt_values: Tensor = field(default_factory=lambda: torch.empty(0))  # [token, width], as in `Decoding`
    values: Tensor = field(default_factory=lambda: torch.empty(0))  # the same for the new tokens that were taken in


def draw(log_probs: Tensor, temperature: float, generators: Sequence[np.random.Generator]) -> Tensor:
    """A token [row] from each distribution [row, vocabulary], by the Gumbel-max trick.

    Unlike a search of the cumulative sum, that is all but blind to the rounding in which batches differ. Choosing a
    block of tokens first, and then one in it, needs noise for only twice the square root of the vocabulary.
    """
    if temperature == 0:
        return log_probs.argmax(-1)
    rows, vocabulary = log_probs.shape
    side = math.isqrt(vocabulary - 1) + 1
    weights = log_probs.new_zeros(rows, side * side)
    torch.sub(log_probs, log_probs.amax(-1, keepdim=True), out=weights[:, :vocabulary]).div_(temperature).exp_()
    weights = weights.view(rows, side, side)
    drawn = np.stack([generator.gumbel(size=(2, side)) for generator in generators])
    noise = torch.from_numpy(drawn.astype(np.float32)).to(log_probs.device)
    block = (weights.sum(-1).log() + noise[:, 0]).argmax(-1)
    inside = weights[torch.arange(rows, device=block.device), block]
    return block * side + (inside.log() + noise[:, 1]).argmax(-1)


class _Stopper:
    """Watches one answer's text for the `stops`."""

    def __init__(self, model: Model, prompt: Ids, stops: Sequence[str]) -> None:
        self.detokeniser, self.stops = Detokeniser(model.tokenizer, prompt[-1]), stops
        self.text, self.starts = "", list[int]()

    def kept(self, token: int) -> int | None:
        """Once the text holds a stop: how many tokens begin before it."""
        self.starts.append(len(self.text))
        self.text += self.detokeniser.text(token)
        found = [self.text.find(stop, max(self.starts[-1] - len(stop), 0)) for stop in self.stops]
        first = min((at for at in found if at >= 0), default=None)
        return None if first is None else sum(start < first for start in self.starts)


def _turn_ends(model: Model) -> set[int]:
    """With the special token that the template puts after an answer, which some models' settings leave out."""
    chats = model.tokeniser().chats
    closing = model.tokenizer.encode(chats.closing.strip(), add_special_tokens=False)
    return end_tokens(model) | (set(closing[:1]) & set(chats.template.special_ids))


def sample(
    model: Model, prompts: Sequence[Ids], seeds: Sequence[Sequence[int]], settings: Sampling, sites: Sequence[Site] = ()
) -> tuple[list[Sampled], list[int]]:
    """An answer for each of each prompt's `seeds`, with its values at the `sites`; and those sites' widths."""
    most = settings.max_new_tokens
    decoding = Decoding(model, prompts, most, sites, copies=list(map(len, seeds)))
    answers, generators = [], list[np.random.Generator]()
    for prompt, values, own_seeds in zip(prompts, decoding.prompt_values, seeds, strict=True):
        answers += [Sampled(prompt, prompt_values=values.cpu()) for _ in own_seeds]
        generators += map(np.random.default_rng, own_seeds)
    stoppers = [_Stopper(model, answer.prompt, settings.stop) for answer in answers] if settings.stop else []
    values = torch.empty(len(answers), most, sum(decoding.widths))
    ends, live = _turn_ends(model), list(range(len(answers)))

    def goes_on(index: int, token: int, surprisal: float) -> bool:
        answer = answers[index]
        kept = len(answer.ids) if token in ends else stoppers[index].kept(token) if stoppers else None
        answer.ids.append(token)
        answer.surprisals.append(surprisal)
        if kept is not None:
            answer.ids, answer.cut_off = answer.ids[:kept], False
        return kept is None

    for position in range(most):
        tokens = draw(decoding.log_probs, settings.temperature, [generators[index] for index in live])
        surprisals = (
            -decoding.log_probs.gather(1, tokens[:, None].clamp(max=decoding.log_probs.shape[1] - 1))[:, 0]
        ).tolist()
        if not np.isfinite(surprisals).all():
            raise StudyError("The model's probabilities are not finite (NaN or infinity). Use float32.")
        chosen = tokens.tolist()
        rows = decoding.keep(list(map(goes_on, live, chosen, surprisals, strict=True)))
        live = [live[row] for row in rows]
        if not live or (position == most - 1 and not sites):
            break
        values[live, position] = decoding.step([chosen[row] for row in rows]).cpu()
    for answer, own in zip(answers, values, strict=True):
        answer.values = own[: len(answer.surprisals) - (not answer.cut_off)]
    return answers, decoding.widths
