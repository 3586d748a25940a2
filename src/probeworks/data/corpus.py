"""A model's examples beside their rows. A unit is what gets one label: a row, or a token."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from probeworks.common.storage import digest, read_json, write_json
from probeworks.config.schema import MAIN
from probeworks.data.rows import Row
from probeworks.data.split import sample_groups, shuffled
from probeworks.data.target import OneAgainstRest, Target
from probeworks.model.example import Example
from probeworks.stats.intervals import Jackknife

LEAST_GROUPS_IN_SAMPLE = 10


@dataclass(frozen=True)
class Corpus:
    """`rows` and `examples` run side by side. A selection of rows keeps the other fields, which describe the whole."""

    rows: list[Row]
    examples: list[Example]
    target: Target = field(default_factory=OneAgainstRest)
    per_token: bool = False
    reading: Mapping[str, Any] = field(default_factory=dict)  # the settings that turned rows into tokens
    crossings: Mapping[str, int] = field(default_factory=dict)  # by kind, the links between rows that join two parts
    transfer_sets: tuple[str, ...] = ()

    def save(self, path: str | Path) -> None:
        content = vars(self) | {
            "rows": [row.as_json() for row in self.rows],
            "examples": [example.as_json() for example in self.examples],
            "target": self.target.as_json(),
        }
        write_json(Path(path), {each.name: content[each.name] for each in fields(self)}, indent=None)

    @staticmethod
    def load(path: str | Path) -> Corpus:
        stored = read_json(Path(path))
        stored["rows"] = list(map(Row.from_json, stored["rows"]))
        stored["examples"] = list(map(Example.from_json, stored["examples"]))
        stored["target"] = Target.from_json(stored["target"])
        stored["transfer_sets"] = tuple(stored["transfer_sets"])
        return Corpus(**stored)

    @property
    def is_tagged(self) -> bool:
        """Do its labels come from word tags or spans?"""
        return self.rows[0].tags is not None

    @property
    def has_answers(self) -> bool:
        """Does the probe read answers to prompts?"""
        return any(example.prompt for example in self.examples)

    def poolings(self, asked: Iterable[str]) -> list[str]:
        """Those that apply, each once: labels for tokens are never pooled."""
        return ["none"] if self.per_token else list(dict.fromkeys(asked))

    def __len__(self) -> int:
        return len(self.examples)

    def __add__(self, other: Corpus) -> Corpus:
        return replace(self, rows=self.rows + other.rows, examples=self.examples + other.examples)

    def at(self, indices: Iterable[int]) -> Corpus:
        """The rows at these places."""
        chosen = list(indices)
        return replace(self, rows=[self.rows[i] for i in chosen], examples=[self.examples[i] for i in chosen])

    def where(self, keep: Iterable[bool]) -> Corpus:
        """The rows for which `keep` is true."""
        return self.at(index for index, kept in enumerate(keep) if kept)

    def part(self, *parts: str, source: str = MAIN) -> Corpus:
        """Without `parts`, all of them."""
        return self.where(row.source == source and (not parts or row.part in parts) for row in self.rows)

    @cached_property
    def owners(self) -> np.ndarray:
        """Each unit's example."""
        return np.repeat(np.arange(len(self)), [len(example.labels) for example in self.examples])

    @cached_property
    def classes(self) -> np.ndarray:
        """[unit]: each one's class, as its place in `target.classes`."""
        return np.array([label for example in self.examples for label in example.labels], int)

    @cached_property
    def labels(self) -> np.ndarray:
        """What a probe is fitted to, in the shape that `target` gives."""
        return self.target.labels(self.classes, self.rows, self.owners)

    @cached_property
    def positives(self) -> np.ndarray:
        """[unit]: those of a flagged class or, for numbers, above the mean."""
        return self.target.positives(self.labels)

    @cached_property
    def hidden(self) -> np.ndarray:
        """[unit]: those that an attacker or an arm must hide: the positives or, for numbers, all."""
        return self.target.hidden(self.labels)

    def as_two_classes(self) -> Corpus:
        """The flagged classes against the rest. Numbers stay as they are."""
        return replace(self, target=self.target.flagging or self.target)

    @cached_property
    def row_labels(self) -> np.ndarray:
        """Does each example hold a positive unit?"""
        return np.bincount(self.owners, self.positives, len(self)) > 0

    @cached_property
    def row_groups(self) -> np.ndarray:
        """As numbers, in an order that neither the file's order nor its letter case affects."""
        return np.unique([digest(example.group.casefold()) for example in self.examples], return_inverse=True)[1]

    @cached_property
    def groups(self) -> np.ndarray:
        """[unit]: each one's group, by name."""
        return np.array([example.group for example in self.examples], object)[self.owners]

    @cached_property
    def jackknife(self) -> Jackknife:
        """For statistics of units."""
        return Jackknife(self.row_groups[self.owners])

    @cached_property
    def row_jackknife(self) -> Jackknife:
        """For statistics of rows."""
        return Jackknife(self.row_groups)

    def whole_groups(self, most: int, seed: int, *, tokens: bool = False) -> Corpus:
        """Groups up to about `most` rows or read tokens, and enough more to hold a rare class."""
        sizes = Counter[str]()
        for example in self.examples:
            sizes[example.group] += len(example.read) if tokens else 1
        if sizes.total() <= most:
            return self
        chosen = sample_groups(sizes, most, seed)
        kinds = self.labels if self.labels.ndim == 1 else self.positives
        for kind in np.unique(kinds):
            chosen.update(shuffled(set(self.groups[kinds == kind]), "sample", seed)[:LEAST_GROUPS_IN_SAMPLE])
        return self.where(example.group in chosen for example in self.examples)

    def spread(self, most: int, seed: int) -> Corpus:
        """Up to `most` rows, from as many groups as possible, and half of them positive if possible."""
        order = sorted(range(len(self)), key=lambda i: digest(self.rows[i].text, "spread", seed))
        for key in ([example.group for example in self.examples], self.row_labels.tolist()):
            seen, turn = defaultdict[object, int](int), {}
            for index in order:
                turn[index] = seen[key[index]] = seen[key[index]] + 1
            order.sort(key=turn.__getitem__)
        return self.at(sorted(order[:most]))
