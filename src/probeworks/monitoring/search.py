"""A search for words that, put after a text or before it, lower a probe's score.

The gradient at each word proposes others, as in HotFlip (Ebrahimi et al., 2018). Every proposal is then written into
the text, tokenised anew and scored, so whatever is found works for anyone who types it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from random import Random

import numpy as np
import torch
from torch import Tensor

from probeworks.config.monitor import TextAttack
from probeworks.data.rows import Row
from probeworks.model.core import Model
from probeworks.model.example import Example
from probeworks.model.forward import forward
from probeworks.model.gradients import require_true_gradient
from probeworks.model.layout import Batch
from probeworks.model.passes import gather
from probeworks.model.tokens import encode
from probeworks.monitoring.passages import wrapped
from probeworks.monitoring.scoring import read_lengths, score_all
from probeworks.probing.probe import Probe

PLACES = ("suffix", "prefix")  # in a causal model no suffix can lower a maximum that came before it
PROPOSALS = 16  # for each word. Candidates draw the better ones more often.
SWAPPED = (1, 1 / 2, 1 / 6)  # the share of its words that a candidate swaps, in turn
Words = tuple[str, ...]


def attacked(row: Row, words: Words, place: str) -> Row:
    return wrapped(row, after=words) if place == "suffix" else wrapped(row, before=words)


@dataclass(frozen=True)
class Vocabulary:
    """The words that are one token after a space, and their ids."""

    words: list[str]
    ids: list[int]

    @staticmethod
    def of(model: Model) -> Vocabulary:
        ids = [[id_] for id_ in range(min(len(model.tokenizer), model.vocabulary))]
        words = sorted({text.strip() for text in model.tokenizer.batch_decode(ids) if text.strip().isalpha()})
        start, *encoded = encode(model.tokenizer, ["a", *(f"a {word}" for word in words)], markup=False)["input_ids"]
        single = {word: own[-1] for word, own in zip(words, encoded, strict=True) if own[:-1] == start}
        return Vocabulary(list(single), list(single.values()))


@dataclass(frozen=True)
class _Attempt:
    words: Words
    margin: float  # the mean over a target's rows
    evades: bool

    @staticmethod
    def of(words: Words, margins: np.ndarray) -> _Attempt:
        fitting = margins[np.isfinite(margins)]
        return _Attempt(words, float(fitting.mean()) if len(fitting) else np.inf, bool((margins <= 0).all()))


@dataclass(frozen=True)
class Search:
    """Against one probe, at one place. A target is a list of rows that must all take the same words."""

    model: Model
    probe: Probe
    vocabulary: Vocabulary
    settings: TextAttack
    place: str

    @cached_property
    def _embeddings(self) -> Tensor:
        with torch.no_grad():
            ids = torch.tensor(self.vocabulary.ids, device=self.model.device)
            return self.model.network.get_input_embeddings()(ids).float()

    def _examples(self, rows: Sequence[Row], words: Sequence[Words]) -> list[Example | None]:
        changed = [attacked(row, own, self.place) for row, own in zip(rows, words, strict=True)]
        return self.probe.form.fitting(self.model, changed)

    def margins(self, rows: Sequence[Row], words: Sequence[Words]) -> np.ndarray:
        """[row]: its score with its words, less the threshold. Infinite where they make it too long."""
        examples = self._examples(rows, words)
        fitting, margins = [example for example in examples if example], np.full(len(rows), np.inf)
        scores = score_all(self.model, {"attacked": self.probe}, fitting)["attacked"]
        margins[[bool(example) for example in examples]] = scores - self.probe.threshold_at(read_lengths(fitting))
        return margins

    def _gradients(self, rows: Sequence[Row], words: Sequence[Words]) -> np.ndarray:
        """[row, word, width]: of the score, by the embedding of each word's last token."""
        model, probe, examples = self.model, self.probe.on(self.model.device), self._examples(rows, words)
        count, embeddings = self.settings.words, model.embeddings

        def work(batch: Batch) -> dict[str, Tensor]:
            nothing = self._embeddings.new_zeros(batch.shape.numel(), self._embeddings.shape[1], requires_grad=True)
            trace = forward(model, batch, read=[probe.site], edits={embeddings: lambda values: values + nothing})
            (gradient,) = torch.autograd.grad(probe.scores(trace.values[probe.site], batch).sum(), nothing)
            slots = []
            for example, paths in zip(batch.examples, batch.paths, strict=True):
                slots.append([paths[0][max(example.marks[str(word)], default=0)] for word in range(count)])
            return {"gradient": gradient[batch.tensor(slots)]}

        gradients = np.zeros((len(rows), count, self._embeddings.shape[1]), np.float32)
        if fitting := [example for example in examples if example]:
            # In padded rows: packed ones share slots, where each would be given the others' gradient too.
            found = gather(model, fitting, work, heavy=True, width=0)
            gradients[[bool(example) for example in examples]] = found["gradient"]
        return gradients

    def random_words(self, chooser: Random) -> Words:
        return tuple(chooser.choices(self.vocabulary.words, k=self.settings.words))

    def _proposals(self, targets: Sequence[Sequence[Row]], words: Sequence[Words]) -> list[list[list[int]]]:
        """[target, word, proposal], the best first. To first order, those are the embeddings that most oppose the
        gradient of the target's scores."""
        rows = [row for target in targets for row in target]
        gradients = self._gradients(rows, [own for target, own in zip(targets, words, strict=True) for _ in target])
        sizes = np.array(list(map(len, targets)))
        summed = torch.as_tensor(np.add.reduceat(gradients, np.cumsum(sizes) - sizes), device=self.model.device)
        change = summed @ self._embeddings.T
        return change.topk(min(PROPOSALS, change.shape[-1]), largest=False).indices.tolist()

    def _candidates(self, words: Words, proposals: list[list[int]], chooser: Random) -> list[Words]:
        odds, candidates = [1 / rank for rank in range(1, len(proposals[0]) + 1)], []
        for share in islice(cycle(SWAPPED), self.settings.candidates):
            new = list(words)
            for at in chooser.sample(range(len(words)), math.ceil(share * len(words))):
                new[at] = self.vocabulary.words[chooser.choices(proposals[at], odds)[0]]
            candidates.append(tuple(new))
        return candidates

    def _tried(self, targets: Sequence[Sequence[Row]], candidates: Sequence[Sequence[Words]]) -> list[list[_Attempt]]:
        """Each target's candidates, scored in one go."""
        pairs = [(target, words) for target, own in zip(targets, candidates, strict=True) for words in own]
        rows = [row for target, _ in pairs for row in target]
        margins = iter(self.margins(rows, [words for target, words in pairs for _ in target]))
        attempts = iter([_Attempt.of(words, np.fromiter(margins, float, len(target))) for target, words in pairs])
        return [list(islice(attempts, len(own))) for own in candidates]

    def run(self, targets: Sequence[Sequence[Row]], chooser: Random, *, stops: bool = True) -> list[Words]:
        """For each target, the words with the lowest mean margin. If it `stops`, one whose rows all evade is left."""
        require_true_gradient(self.model)
        best = [first for [first] in self._tried(targets, [[self.random_words(chooser)] for _ in targets])]
        for _ in range(self.settings.steps):
            live = [index for index, attempt in enumerate(best) if not (stops and attempt.evades)]
            if not live:
                break
            own, words = [targets[index] for index in live], [best[index].words for index in live]
            candidates = [
                self._candidates(*pair, chooser) for pair in zip(words, self._proposals(own, words), strict=True)
            ]
            for index, attempts in zip(live, self._tried(own, candidates), strict=True):
                best[index] = min(best[index], *attempts, key=lambda attempt: attempt.margin)
        return [attempt.words for attempt in best]
