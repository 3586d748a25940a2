"""What a probe is asked to predict, and how its predictions are measured."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
lazy from torch import Tensor

from probeworks.data.rows import Row
from probeworks.stats import multiclass, regression
from probeworks.stats.intervals import Jackknife, Resampled
from probeworks.stats.margins import USEFUL_AUROC, USEFUL_R2
from probeworks.stats.metrics import (
    auroc,
    balanced_threshold,
    plain_auroc,
    ranking_metrics,
)


class Target(ABC):
    """Every array here has an entry for each unit: a row, or a token.

    | Target           | `labels`             | `predictions`                   |
    | `OneAgainstRest` | [unit] booleans      | [unit] scores                   |
    | `ManyClasses`    | [unit] class numbers | [unit, class] log-probabilities |
    | `Numbers`        | [unit, column]       | [unit, column]                  |

    Each also divides the units in two, `positives` and the rest, which a probe's one score tells apart.
    """

    kind: ClassVar[str]  # as the manifest names it
    metric: ClassVar[str]  # by which sites, families and C are chosen, and probes compared
    metric_name: ClassVar[str]  # in a sentence
    chance: ClassVar[float] = 0.5  # that metric, for a probe that knows nothing
    useful: ClassVar[float] = USEFUL_AUROC  # a probe that is shown to be under this has failed
    behaviour_unit: ClassVar[str] = "log-odds"
    classes: tuple[str, ...]  # in the order of `behaviour.answers`

    @staticmethod
    def from_facts(facts: Mapping[str, Any]) -> Target:
        """From those of a dataset."""
        classes = tuple(facts["classes"])
        if facts["target"] == Numbers.kind:
            return Numbers(classes, tuple(facts["columns"]), tuple(facts["means"]), tuple(facts["deviations"]))
        kind = ManyClasses if facts["target"] == ManyClasses.kind else OneAgainstRest
        return kind(classes, tuple(map(classes.index, facts["flagged"])))

    def as_json(self) -> dict[str, Any]:
        return {"kind": self.kind, **vars(self)}

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> Target:
        kind = {kind.kind: kind for kind in (OneAgainstRest, ManyClasses, Numbers)}[stored["kind"]]
        return kind(**{name: tuple(value) for name, value in stored.items() if name != "kind"})

    @property
    @abstractmethod
    def flags(self) -> str:
        """The positives, in words."""

    @property
    @abstractmethod
    def flagging(self) -> OneAgainstRest | None:
        """The same units as two classes, if there are some to flag."""

    @abstractmethod
    def labels(self, classes: np.ndarray, rows: Sequence[Row], owners: np.ndarray) -> np.ndarray:
        """What a probe is fitted to, from each unit's class as a number and its place in `rows`."""

    @abstractmethod
    def positives(self, labels: np.ndarray) -> np.ndarray:
        """[unit] booleans."""

    def shape(self, units: int) -> tuple[int, ...]:
        """Of the predictions for so many."""
        return (units,)

    def hidden(self, labels: np.ndarray) -> np.ndarray:
        """[unit]: those whose label an attacker, or a model in training, must hide."""
        return self.positives(labels)

    @abstractmethod
    def weights(self, labels: np.ndarray) -> np.ndarray:
        """Each unit's weight in the loss. Their mean is 1."""

    @abstractmethod
    def score(self, labels: np.ndarray, predictions: np.ndarray, folds: np.ndarray | None = None) -> float:
        """`metric`, where higher is better. With `folds`, each fold's predictions come from a probe of its own."""

    @abstractmethod
    def resampled(
        self, labels: np.ndarray, predictions: np.ndarray, jackknife: Jackknife, folds: np.ndarray | None = None
    ) -> Resampled:
        """The same, with an interval."""

    @abstractmethod
    def threshold(self, labels: np.ndarray, scores: np.ndarray) -> float:
        """The score above which a unit counts as positive."""

    @abstractmethod
    def readings(self, labels: np.ndarray, predictions: np.ndarray, jackknife: Jackknife) -> dict[str, Resampled]:
        """The metrics that need no threshold, as far as these labels allow."""

    @abstractmethod
    def chances(self, labels: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
        """The chance level of each of those."""

    @abstractmethod
    def behaviour(self, choices: Tensor) -> Tensor:
        """[example]: how far the model's answer leans to the positives, from its log-probabilities [example, class]."""


def varies(labels: np.ndarray) -> bool:
    """Is there something to learn, or to measure: two classes, or two values in each column?"""
    return len(labels) > 0 and bool(np.all(labels.min(axis=0) != labels.max(axis=0)))


@dataclass(frozen=True)
class _Classes(Target):
    """The classes at the places `flagged` are the positives."""

    classes: tuple[str, ...] = ("0", "1")
    flagged: tuple[int, ...] = (1,)

    @property
    def flags(self) -> str:
        return ", ".join(self.classes[index] for index in self.flagged)

    @property
    def flagging(self) -> OneAgainstRest:
        return OneAgainstRest(self.classes, self.flagged)

    def weights(self, labels: np.ndarray) -> np.ndarray:
        _, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        return len(labels) / (len(counts) * counts[codes])

    def threshold(self, labels: np.ndarray, scores: np.ndarray) -> float:
        return balanced_threshold(self.positives(labels), scores)

    def behaviour(self, choices: Tensor) -> Tensor:
        others = [index for index in range(choices.shape[1]) if index not in self.flagged]
        return choices[:, list(self.flagged)].logsumexp(-1) - choices[:, others].logsumexp(-1)


class OneAgainstRest(_Classes):
    """Two classes, or some against all others."""

    kind = "two classes"
    metric, metric_name = "auroc", "AUROC"

    def labels(self, classes: np.ndarray, rows: Sequence[Row], owners: np.ndarray) -> np.ndarray:
        return np.isin(classes, self.flagged)

    def positives(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def score(self, labels: np.ndarray, predictions: np.ndarray, folds: np.ndarray | None = None) -> float:
        return plain_auroc(labels, predictions, folds)

    def resampled(
        self, labels: np.ndarray, predictions: np.ndarray, jackknife: Jackknife, folds: np.ndarray | None = None
    ) -> Resampled:
        return auroc(labels, predictions, jackknife, folds=folds)

    def readings(self, labels: np.ndarray, predictions: np.ndarray, jackknife: Jackknife) -> dict[str, Resampled]:
        return ranking_metrics(labels, predictions, jackknife) if varies(labels) else {}

    def chances(self, labels: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
        return {"auroc": 0.5, "within_group_auroc": 0.5}


class ManyClasses(_Classes):
    """Every class against every other, by one probe."""

    kind = "many classes"
    metric, metric_name = "macro_auroc", "macro AUROC"

    def labels(self, classes: np.ndarray, rows: Sequence[Row], owners: np.ndarray) -> np.ndarray:
        return classes

    def positives(self, labels: np.ndarray) -> np.ndarray:
        return np.isin(labels, self.flagged)

    def shape(self, units: int) -> tuple[int, ...]:
        return units, len(self.classes)

    def score(self, labels: np.ndarray, predictions: np.ndarray, folds: np.ndarray | None = None) -> float:
        return multiclass.plain_macro_auroc(labels, predictions, folds)

    def resampled(
        self, labels: np.ndarray, predictions: np.ndarray, jackknife: Jackknife, folds: np.ndarray | None = None
    ) -> Resampled:
        return multiclass.macro_auroc(labels, predictions, jackknife, folds)

    def readings(self, labels: np.ndarray, predictions: np.ndarray, jackknife: Jackknife) -> dict[str, Resampled]:
        return multiclass.multiclass_metrics(labels, predictions, jackknife)

    def chances(self, labels: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
        return multiclass.multiclass_chance(labels, predictions)


@dataclass(frozen=True)
class Numbers(Target):
    """One number for each of `columns`, whose `means` and standard `deviations` are those of `train`.

    The positives lie above the mean in the first column. `classes` are the numbers that the behaviour's answers
    stand for, in that column.
    """

    classes: tuple[str, ...] = ()
    columns: tuple[str, ...] = ("label",)
    means: tuple[float, ...] = (0.0,)
    deviations: tuple[float, ...] = (1.0,)

    kind = "number"
    metric, metric_name, chance, useful = "r2", "R²", 0.0, USEFUL_R2
    behaviour_unit = "standard deviations"

    @property
    def flags(self) -> str:
        return f"{self.columns[0]} above its mean"

    @property
    def flagging(self) -> None:
        return None

    def labels(self, classes: np.ndarray, rows: Sequence[Row], owners: np.ndarray) -> np.ndarray:
        return np.array([row.numbers for row in rows], float).reshape(len(rows), len(self.columns))[owners]

    def positives(self, labels: np.ndarray) -> np.ndarray:
        return labels[:, 0] > self.means[0]

    def shape(self, units: int) -> tuple[int, ...]:
        return units, len(self.columns)

    def hidden(self, labels: np.ndarray) -> np.ndarray:
        return np.ones(len(labels), bool)

    def weights(self, labels: np.ndarray) -> np.ndarray:
        return np.ones(len(labels))

    def score(self, labels: np.ndarray, predictions: np.ndarray, folds: np.ndarray | None = None) -> float:
        return regression.plain_r2(labels, predictions)

    def resampled(
        self, labels: np.ndarray, predictions: np.ndarray, jackknife: Jackknife, folds: np.ndarray | None = None
    ) -> Resampled:
        return regression.r2(labels, predictions, jackknife)

    def threshold(self, labels: np.ndarray, scores: np.ndarray) -> float:
        return self.means[0]

    def readings(self, labels: np.ndarray, predictions: np.ndarray, jackknife: Jackknife) -> dict[str, Resampled]:
        if not varies(labels):
            return {"mae": regression.mean_error(labels, predictions, jackknife)}
        return regression.regression_metrics(labels, predictions, jackknife)

    def chances(self, labels: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
        return {"r2": 0.0, "spearman": 0.0, "mae": float(np.abs(labels - self.means).mean())}

    def behaviour(self, choices: Tensor) -> Tensor:
        """The number that the model expects to say, in standard deviations of the label from its mean."""
        values = [(float(name) - self.means[0]) / self.deviations[0] for name in self.classes]
        return choices.exp() @ choices.new_tensor(values)
