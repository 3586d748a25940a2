"""A probe: where it reads, how it pools, and what it makes of the values there."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from probeworks.common.errors import StudyError
from probeworks.data.target import OneAgainstRest, Target
from probeworks.model.core import Model
from probeworks.model.example import Example
from probeworks.model.forward import Start, forward, from_the_embeddings
from probeworks.model.layout import Batch
from probeworks.model.passes import gather
from probeworks.model.pooling import pool, pooled_slots
from probeworks.model.sites import Site, pools_scores, stored_pooling
from probeworks.probing.features import Features
from probeworks.probing.form import InputForm
from probeworks.probing.thresholds import Thresholds
lazy from probeworks.probing.families.one_head import OneHead
lazy from probeworks.probing.folder import save_probe
lazy from probeworks.probing.guard import Guard
lazy from probeworks.probing.learner import Learner
lazy from probeworks.probing.streaming import prompts_from

EMBEDDINGS = Site(0)


class Probe(nn.Module, ABC):
    """Scores units, which are rows or tokens, from a model's activations. It flags those above `threshold`.

    A new kind defines `forward`, and takes the tensors of its state dict as keyword arguments.
    """

    site: Site = EMBEDDINGS
    pooling: str = "last"
    threshold: float = 0.0
    thresholds: Thresholds | None = None  # by length. A monitor has them, and flags by them.
    spread: float = 1.0  # the standard deviation of the calibration scores, in which margins are measured
    strict_threshold: float | None = None  # never below `threshold`
    strict_fpr: float | None = None  # the false-positive rate that it supports
    flags: str = "positive"
    family: str = "logistic"
    c: float | None = 1.0
    head: tuple[int, int] | None = None  # the one that it reads, and of how many, at a site that holds heads
    target: Target = OneAgainstRest()
    form: InputForm = InputForm()
    learner: Learner | None = None  # what fitted it. It is not saved.

    @abstractmethod
    def forward(self, vectors: Tensor) -> Tensor:
        """float32 [..., width] to a score for each vector, differentiably."""

    @property
    def direction(self) -> np.ndarray | None:
        """[width], if there is one along which the score rises."""
        return None

    @property
    def is_affine(self) -> bool:
        """Is a vector's score its product with `direction`, plus a constant?"""
        return self.direction is not None

    def widened(self, columns: np.ndarray, width: int) -> Self:
        """From a probe of only these columns of a site, one of the whole site."""
        raise StudyError(f"{type(self).__name__} is not linear, so it cannot be fitted to a part of a site.")

    def exposed(self, features: Features) -> Probe:
        """The probe whose score an attacker must get under its threshold. `features` are typical ones."""
        return self

    def weights(self) -> dict[str, np.ndarray]:
        """All that `from_weights` needs."""
        return {name: tensor.detach().cpu().contiguous().numpy() for name, tensor in self.state_dict().items()}

    @classmethod
    def from_weights(cls, weights: Mapping[str, np.ndarray]) -> Self:
        return cls(**{name: torch.tensor(array) for name, array in weights.items()})

    def replace(self, **changes: Any) -> Self:
        """The same weights with another `site`, `threshold` and so on."""
        changed = copy.copy(self)
        for name, value in changes.items():
            getattr(self, name)  # a misspelt name is an error
            setattr(changed, name, value)
        return changed

    def on(self, device: torch.device) -> Self:
        """Itself, or a copy: other threads may be using it where it is."""
        is_there = all(tensor.device == device for tensor in (*self.parameters(), *self.buffers()))
        return self if is_there else copy.deepcopy(self).to(device)

    def by_token(self) -> Self:
        """The same probe, giving each token a score of its own."""
        return self.replace(pooling="none", thresholds=None)

    def threshold_at(self, lengths: Any) -> Any:
        """For texts of so many read tokens: a number, or an array of them."""
        return self.thresholds.at(lengths) if self.thresholds else np.full(np.shape(lengths), self.threshold)

    def flagged(self, scores: np.ndarray, examples: Sequence[Example]) -> np.ndarray:
        """[unit], from these examples' scores."""
        if self.per_token:
            return scores > self.threshold
        return scores > self.threshold_at([len(example.read) for example in examples])

    @property
    def per_token(self) -> bool:
        """Are its units tokens?"""
        return self.pooling == "none"

    @property
    def keeps_tokens(self) -> bool:
        """Do its features hold a vector for each read token?"""
        return stored_pooling(self.pooling) == "none"

    # On stored features.

    @torch.no_grad()
    def decision_function(self, vectors: np.ndarray) -> np.ndarray:
        """`forward` for an array [vector, width], in float64."""
        return self.on(torch.device("cpu"))(torch.as_tensor(vectors, dtype=torch.float32)).numpy().astype(float)

    def score_features(self, features: Features) -> np.ndarray:
        """[unit], in float64. Where a unit has several vectors: their highest score for `score_max`, else the mean."""
        return features.pooled(self.decision_function(features.values))

    def predict_features(self, features: Features) -> np.ndarray:
        """In the shape that its `target` measures."""
        return self.score_features(features)

    def refit(self, features: Features, labels: np.ndarray) -> Probe:
        """A probe fitted as this one was, to other features or labels."""
        return self.own_learner().fit(features, labels, self.c)

    def own_learner(self) -> Learner:
        if self.learner is None:
            raise StudyError(f"This probe's family, {self.family}, is not at hand to fit it again. Set its `learner`.")
        learner = self.learner.aimed_at(self.target)
        return OneHead(learner, *self.head) if self.head else learner

    # In a pass. `values` is the site's [slot, width], and the probe must be on its device.

    def slots(self, batch: Batch) -> Tensor | None:
        """The only slots that it looks at, or None if that is most of them."""
        return pooled_slots(batch, [self.pooling])

    def pool(self, values: Tensor, batch: Batch) -> Tensor:
        """[vector, width]: the values of its `Features`."""
        return pool(values, batch, stored_pooling(self.pooling))

    def scores(self, values: Tensor, batch: Batch) -> Tensor:
        """[unit]"""
        return self._pooled_scores(values, batch, self.pooling, None)

    def row_scores(self, values: Tensor, batch: Batch, read: Tensor | None = None) -> Tensor:
        """[example]: where units are tokens, their mean. `read` is as for `pool`."""
        return self._pooled_scores(values, batch, "score_mean" if self.per_token else self.pooling, read)

    def _pooled_scores(self, values: Tensor, batch: Batch, pooling: str, read: Tensor | None) -> Tensor:
        # Pooling one score for each slot is cheaper than pooling vectors, where it gives the same.
        commutes = self.is_affine and pooling != "max"
        if commutes or pools_scores(pooling):
            return pool(self(values)[:, None], batch, pooling.removeprefix("score_"), read)[:, 0]
        return self(pool(values, batch, pooling, read))

    def hinge(self, scores: Tensor, margin: float) -> Tensor:
        """How far each score is from lying `margin` under the threshold, in standard deviations."""
        return torch.relu((scores - self.threshold) / self.spread + margin)

    def running(self) -> Callable[[Tensor, float], float]:
        """A function that takes each next token's vector [width] and own score, and gives the score of all so far."""
        pooled: Any = None
        count = 0

        @torch.no_grad()
        def add(vector: Tensor, score: float) -> float:
            nonlocal pooled, count
            count += 1
            if self.pooling in ("last", "none"):
                return score
            if self.pooling == "score_max":
                pooled = score if pooled is None else max(pooled, score)
                return pooled
            if self.pooling == "score_mean" or (self.pooling == "mean" and self.is_affine):
                pooled = (pooled or 0.0) + score
                return pooled / count
            combine = torch.maximum if self.pooling == "max" else torch.add
            pooled = vector.clone() if pooled is None else combine(pooled, vector)
            return float(self(pooled if self.pooling == "max" else pooled / count))

        return add

    # On a model, as it is now: the cache knows nothing of an adapter that is attached.

    def _read(
        self, model: Model, examples: Sequence[Example], reduce: Callable[[Tensor, Batch], Tensor], start: Start
    ) -> np.ndarray:
        @torch.no_grad()
        def work(batch: Batch) -> dict[str, Tensor]:
            trace = forward(
                model,
                batch,
                read=[self.site],
                reduce=lambda values: reduce(values, batch),
                only=self.slots(batch),
                start=start(batch),
            )
            return {"at the probe": trace.values[self.site]}

        trimmed = [example.up_to_last_read() for example in examples]
        return gather(model, trimmed, work).get("at the probe", np.empty(0))

    def features(self, model: Model, examples: Sequence[Example], start: Start = from_the_embeddings) -> Features:
        """Its input for these examples."""
        return Features.of(self._read(model, examples, self.pool, start), examples, self.pooling)

    def score_examples(self, model: Model, examples: Sequence[Example]) -> np.ndarray:
        """[unit]"""
        return self._read(model, examples, self.on(model.device).scores, from_the_embeddings).astype(float)

    def score(self, model: Model, texts: Any, *, check_model: bool = True) -> Any:
        """Scores for texts, chats or lists of token ids: an array [row], or for a token-level probe a list of [token].

        A probe of chats takes a bare text only if its own were a single user's turn, and then makes it one.
        `check_model=False` allows other weights than the probe was trained on, such as an arm's.
        """
        examples = self._examples(model, texts, check_model)
        return self._by_row(self.score_examples(model, examples), examples)

    def flag(self, model: Model, texts: Any, *, check_model: bool = True) -> Any:
        """Booleans in the shape of `score`'s: is each above the threshold for its text's length?"""
        examples = self._examples(model, texts, check_model)
        return self._by_row(self.flagged(self.score_examples(model, examples), examples), examples)

    def predict(self, model: Model, texts: Any, *, check_model: bool = True) -> Any:
        """In the shape of `score`'s. Of two classes, the same as `flag`; of many, the likeliest one's name; and of
        numbers, their values, with a last axis for the columns if there are several."""
        return self.flag(model, texts, check_model=check_model)

    def columns(self, model: Model, examples: Sequence[Example]) -> dict[str, np.ndarray]:
        """[unit] arrays, by their names in a table of scores."""
        scores = self.score_examples(model, examples)
        return {"score": scores, "flagged": self.flagged(scores, examples)}

    def _examples(self, model: Model, texts: Any, check_model: bool) -> list[Example]:
        if check_model:
            self.form.require_same(model, self.site)
        return self.form.examples(model, self.form.rows(texts))

    def _by_row(self, values: np.ndarray, examples: Sequence[Example]) -> Any:
        return np.split(values, np.cumsum([len(each.read) for each in examples]))[:-1] if self.per_token else values

    def attach(self, model: Model, prompts: Any, new_tokens: int, *, check_model: bool = True) -> Guard:
        """A stopping criterion for the model's own `generate`, which ends each text at its first flag:

        with monitor.attach(model, prompts, 64) as guard:
            model.network.generate(**guard.inputs, max_new_tokens=64, stopping_criteria=[guard])
        """
        if check_model:
            self.form.require_same(model)
        rows = self.form.rows(prompts, are_prompts=True)
        if not rows or new_tokens < 1:
            raise StudyError("attach needs at least one prompt, and at least one new token.")
        return Guard(model, self, prompts_from(model, self, rows), new_tokens)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that `load_probe` reads."""
        save_probe(self, folder)


class LinearProbe(Probe):
    """`weight` [width] and `bias` apply to raw activations."""

    coefficients: Tensor

    def __init__(
        self,
        weight: np.ndarray,
        bias: float,
        site: Site = EMBEDDINGS,
        pooling: str = "last",
        threshold: float = 0.0,
        spread: float = 1.0,
    ) -> None:
        super().__init__()
        self.weight, self.bias = np.asarray(weight, float), float(bias)
        self.site, self.pooling, self.threshold, self.spread = site, pooling, threshold, spread
        self.register_buffer("coefficients", torch.from_numpy(self.weight.astype(np.float32)))

    @classmethod
    def from_standardised(cls, weight: np.ndarray, bias: float, mean: Any, scale: Any) -> Self:
        """From the weights of a classifier of (x − mean) / scale."""
        raw = weight.astype(float) / scale
        return cls(raw, bias - np.sum(raw * mean))

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors @ self.coefficients + self.bias

    @property
    def direction(self) -> np.ndarray:
        return self.weight

    def widened(self, columns: np.ndarray, width: int) -> Self:
        weight = np.zeros(width)
        weight[columns] = self.weight
        return type(self)(weight, self.bias)

    def decision_function(self, vectors: Any) -> np.ndarray:
        return (vectors @ self.weight.astype(vectors.dtype)).astype(float) + self.bias

    def weights(self) -> dict[str, np.ndarray]:
        return {"weight": self.weight, "bias": np.array([self.bias])}

    @classmethod
    def from_weights(cls, weights: Mapping[str, np.ndarray]) -> Self:
        return cls(weights["weight"], weights["bias"].item())
