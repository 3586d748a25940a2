"""Linear probes with an output for each class, or for each label column."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from probeworks.common.errors import StudyError
from probeworks.data.target import ManyClasses, Numbers, Target
from probeworks.model.core import Model
from probeworks.model.example import Example
from probeworks.model.forward import from_the_embeddings
from probeworks.probing.deviation import Deviation
from probeworks.probing.features import Features
from probeworks.probing.probe import LinearProbe, Probe

UNSEEN_LOGIT = -30.0  # of a class that the fit met no example of


class ManyOutputs(Probe):
    """`weight` [width, output] and `bias` [output] apply to raw activations. Its one score is made from the outputs."""

    weight: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("weight", weight.float().contiguous())
        self.register_buffer("bias", bias.float())

    @abstractmethod
    def _score(self, outputs: Tensor) -> Tensor:
        """[..., output] to [...]."""

    def _prediction(self, outputs: Tensor) -> Tensor:
        return outputs

    def outputs(self, vectors: Tensor) -> Tensor:
        """[..., width] to [..., output]."""
        return vectors @ self.weight + self.bias

    def forward(self, vectors: Tensor) -> Tensor:
        return self._score(self.outputs(vectors))

    def _outputs_of(self, vectors: Any) -> Tensor:
        """In float64, of a dense or sparse array."""
        return torch.from_numpy(vectors @ self.weight.cpu().numpy()).double() + self.bias.cpu()

    def decision_function(self, vectors: Any) -> np.ndarray:
        return self._score(self._outputs_of(vectors)).numpy()

    def predict_features(self, features: Features) -> np.ndarray:
        return features.pooled(self._prediction(self._outputs_of(features.values)).numpy())

    def _read_outputs(self, model: Model, examples: Sequence[Example]) -> tuple[np.ndarray, np.ndarray]:
        """Scores [unit] and predictions [unit, output], from one pass."""
        there = self.on(model.device)
        read = self._read(model, examples, lambda *given: there.outputs(self.pool(*given)), from_the_embeddings)
        outputs = torch.from_numpy(read.reshape(-1, len(self.bias))).double()
        units = Features.of(read, examples, self.pooling)
        return units.pooled(self._score(outputs).numpy()), units.pooled(self._prediction(outputs).numpy())

    def widened(self, columns: np.ndarray, width: int) -> Self:
        weight = self.weight.new_zeros(width, len(self.bias)).index_copy(0, torch.as_tensor(columns), self.weight)
        return type(self)(weight, self.bias).replace(target=self.target)


class MultinomialProbe(ManyOutputs):
    """A softmax over the classes. Its score is the log-odds of the flagged ones."""

    target: ManyClasses

    def _score(self, outputs: Tensor) -> Tensor:
        return self.target.behaviour(outputs.reshape(-1, outputs.shape[-1])).reshape(outputs.shape[:-1])

    def _prediction(self, outputs: Tensor) -> Tensor:
        return outputs.log_softmax(-1)

    @property
    def direction(self) -> np.ndarray:
        """From the other classes' mean weights to the flagged ones'."""
        weight = self.weight.cpu().numpy().astype(float)
        is_flagged = self.target.positives(np.arange(len(self.bias)))
        return weight[:, is_flagged].mean(axis=1) - weight[:, ~is_flagged].mean(axis=1)

    @property
    def is_affine(self) -> bool:
        return False

    def columns(self, model: Model, examples: Sequence[Example]) -> dict[str, np.ndarray]:
        scores, log_probs = self._read_outputs(model, examples)
        predicted = np.array(self.target.classes, object)[log_probs.argmax(axis=1)]
        return {"score": scores, "flagged": self.flagged(scores, examples), "predicted": predicted}

    def predict(self, model: Model, texts: Any, *, check_model: bool = True) -> Any:
        examples = self._examples(model, texts, check_model)
        return self._by_row(self.columns(model, examples)["predicted"], examples)


class NumberProbe(ManyOutputs):
    """Its outputs are in the labels' own units. Where one score is needed, as for steering, it is the first."""

    target: Numbers

    def _score(self, outputs: Tensor) -> Tensor:
        return outputs[..., 0]

    @property
    def direction(self) -> np.ndarray:
        return self.weight[:, 0].cpu().numpy().astype(float)

    def exposed(self, features: Features) -> Probe:
        means, deviations = (self.bias.new_tensor(own) for own in (self.target.means, self.target.deviations))
        standard = Deviation(self.weight / deviations, (self.bias - means) / deviations)
        return standard.replace(site=self.site, pooling=self.pooling).halving(features)

    def columns(self, model: Model, examples: Sequence[Example]) -> dict[str, np.ndarray]:
        scores, predictions = self._read_outputs(model, examples)
        names = [f"predicted_{name}" for name in self.target.columns] if len(self.bias) > 1 else ["predicted"]
        return {"score": scores, **dict(zip(names, predictions.T, strict=True))}

    def predict(self, model: Model, texts: Any, *, check_model: bool = True) -> Any:
        examples = self._examples(model, texts, check_model)
        scores, predictions = self._read_outputs(model, examples)
        return self._by_row(predictions if len(self.bias) > 1 else scores, examples)

    score = predict

    def flag(self, model: Model, texts: Any, *, check_model: bool = True) -> Any:
        raise StudyError("This probe predicts numbers, and flags nothing. Compare `predict` with a value of your own.")


PROBE_TYPES: dict[type[Target], type[ManyOutputs]] = {ManyClasses: MultinomialProbe, Numbers: NumberProbe}


def linear_probe(
    target: Target, labels: np.ndarray, weight: np.ndarray, bias: Any, mean: Any = 0.0, scale: Any = 1.0
) -> Probe:
    """From scikit-learn's `coef_` and `intercept_`, for these `labels` and for features (x − mean) / scale."""
    if type(target) not in PROBE_TYPES:
        return LinearProbe.from_standardised(np.ravel(weight), np.ravel(bias)[0], mean, scale)
    raw = np.atleast_2d(weight).astype(float) / scale
    biases = bias - np.sum(raw * mean, axis=1)
    if isinstance(target, ManyClasses):
        raw, biases = _for_every_class(raw, biases, np.unique(labels), len(target.classes))
    return PROBE_TYPES[type(target)](torch.from_numpy(raw.T), torch.from_numpy(biases)).replace(target=target)


def _for_every_class(weight: np.ndarray, bias: np.ndarray, present: np.ndarray, count: int) -> tuple[Any, Any]:
    """A fold, or a transfer set, can lack a class. For two, scikit-learn gives only their difference."""
    if len(weight) == 1:
        weight, bias = np.vstack([-weight, weight]) / 2, np.hstack([-bias, bias]) / 2
    weights, biases = np.zeros((count, weight.shape[1])), np.full(count, UNSEEN_LOGIT)
    weights[present], biases[present] = weight, bias
    return weights, biases
