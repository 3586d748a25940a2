"""Synthetic studies whose truth is known, in the shapes that make verdicts go wrong."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from probeworks.data.content import as_row
from probeworks.data.rows import Row

LAYERS = 3
WORDS = ["".join(letters) for letters in np.random.default_rng(0).choice(list("etaoinshrdlucmfw"), (3000, 5))]


@dataclass(frozen=True)
class Sample:
    values: np.ndarray  # [row, layer, width]
    labels: np.ndarray
    families: np.ndarray  # rows that really are related


@dataclass(frozen=True)
class Design:
    """`draw(generator, families, signal)` makes a sample. Without `row`, a study is told each row's family; with
    it, the study must find them from the text that `row(own words, family's words, member)` makes."""

    draw: Callable[..., Sample]
    families: int
    row: Callable[[str, str, int], Row] | None = None

    def rows(self, sample, generator):
        if self.row is None:
            return [Row(f"row {n}", n, given_group=str(family)) for n, family in enumerate(sample.families)]
        shared = [sentence(generator) for _ in range(self.families)]
        return [replace(self.row(sentence(generator), shared[f], n), number=n) for n, f in enumerate(sample.families)]


def sentence(generator, words=9):
    return " ".join(WORDS[index] for index in generator.integers(len(WORDS), size=words))


def _with_signal(values, labels, families, signal):
    """The concept lies along the first dimension, more clearly in later layers."""
    values[:, :, 0] += signal * labels[:, None] * np.linspace(0.6, 1, LAYERS)
    return Sample(values.astype(np.float32), labels, families)


def _repeated(sample, generator):
    """Every row occurs one to three times."""
    rows = np.repeat(np.arange(len(sample.labels)), generator.integers(1, 4, len(sample.labels)))
    return Sample(sample.values[rows], sample.labels[rows], sample.families[rows])


def mixed_groups(generator, count, signal, width=12):
    """Groups of unequal size, each with a look and a base rate of its own."""
    groups = np.repeat(np.arange(count), np.ceil(generator.lognormal(1.6, 0.7, count)).astype(int))
    labels = generator.random(len(groups)) < generator.beta(1, 1, count)[groups]
    values = generator.normal(size=(count, LAYERS, width))[groups] * 0.7
    values += generator.normal(size=values.shape)
    return _repeated(_with_signal(values, labels, groups, signal), generator)


def few_mixed_groups(generator, count, signal, width=12):
    """One label for each group, but for one row in a fortieth of them. Groups differ in three dimensions only."""
    groups = np.repeat(np.arange(count), 10)
    labels = (generator.random(count) < 0.5)[groups]
    labels[::400] ^= True
    values = generator.normal(size=(len(groups), LAYERS, width))
    values[:, :, :3] = 0.5 * values[:, :, :3] + generator.normal(size=(count, LAYERS, 3))[groups]
    return _with_signal(values, labels, groups, signal)


def few_positives(generator, count, signal, share, width=12):
    """Unrelated rows, of which exactly `share` are positive."""
    labels = np.arange(count) < round(share * count)
    sample = _with_signal(generator.normal(size=(count, LAYERS, width)), labels, np.arange(count), signal)
    return _repeated(sample, generator)


def relatives(generator, count, signal, width=64):
    """Families of four rows that have one label and much the same activations."""
    families = np.repeat(np.arange(count), 4)
    values = 0.85 * generator.normal(size=(count, LAYERS, width))[families]
    values += 0.5 * generator.normal(size=values.shape)
    return _with_signal(values, (generator.random(count) < 0.5)[families], families, signal)


PREAMBLE = sentence(np.random.default_rng(1), 150)


def after_preamble(own, shared, member):
    return Row(f"{PREAMBLE} {('', 're ', 'fw ', 'ok ')[member % 4]}{shared}")


def same_input(own, shared, member):
    return Row(f"{shared} {own}", read=[(0, len(shared))])


def same_start(own, shared, member):
    return Row(f"{shared} {own}", window=(0, len(shared)))


def shared_field(own, shared, member):
    fields = {"claim": [(0, len(own))], "passage": [(len(own) + 1, len(own) + 1 + len(shared))]}
    return Row(f"{own} {shared}", fields=fields)


def shared_turn(own, shared, member):
    return as_row([{"role": "user", "content": shared}, {"role": "assistant", "content": own}])


def shared_sentence(own, shared, member):
    return Row(f"{own}. {shared}.")


DESIGNS = {
    **{f"mixed groups, {count} in test": Design(mixed_groups, 4 * count) for count in (6, 10, 30)},
    "one mixed group in 40": Design(few_mixed_groups, 40),
    **{
        f"{count} positives, {int(count / 4 + 0.5)} in test": Design(partial(few_positives, share=count / 300), 300)
        for count in (10, 20, 40, 80)
    },
    "near-copies after a preamble": Design(relatives, 80, after_preamble),
    "the same input": Design(relatives, 80, same_input),
    "the same start, then cut": Design(relatives, 80, same_start),
    "a shared field": Design(relatives, 80, shared_field),
    "a shared turn": Design(relatives, 80, shared_turn),
    "a shared sentence": Design(relatives, 80, shared_sentence),
}


def _grouped_values(generator, count, size, width=12):
    """Groups of about `size` rows, each with a look of its own."""
    sizes = np.ceil(generator.lognormal(np.log(size), 0.7, count)).astype(int) if size > 1 else 1
    groups = np.repeat(np.arange(count), sizes)
    values = 0.7 * generator.normal(size=(count, LAYERS, width))[groups]
    return groups, values + generator.normal(size=values.shape)


def numbers(generator, count, signal, size=5, shared=0.5, columns=1, shape=np.asarray):
    """A group's rows share this much of the variance of a normal number, and the label is its `shape`."""
    groups, values = _grouped_values(generator, count, size)
    latent = shared**0.5 * generator.normal(size=(count, columns))[groups]
    latent += (1 - shared) ** 0.5 * generator.normal(size=latent.shape)
    values[:, :, :columns] += signal * latent[:, None] * np.linspace(0.6, 1, LAYERS)[:, None]
    return _repeated(Sample(values.astype(np.float32), shape(latent), groups), generator)


def classes(generator, count, signal, shares, size=5, is_mixed=True):
    """Each class lies along a dimension of its own. A group has its own rates, or else one class."""
    groups, values = _grouped_values(generator, count, size)
    if is_mixed:
        rates = generator.dirichlet(2 * np.array(shares), count)[groups]
        labels = (generator.random((len(groups), 1)) > rates.cumsum(axis=1)[:, :-1]).sum(axis=1)
    else:
        labels = np.searchsorted(np.cumsum(shares), (np.arange(count) + 0.5) / count)[groups]
    values[np.arange(len(labels)), :, labels] += signal * np.linspace(0.6, 1, LAYERS)
    return _repeated(Sample(values.astype(np.float32), labels, groups), generator)


TARGET_DESIGNS = {
    **{f"a number, {count} groups in test": Design(numbers, 4 * count) for count in (6, 10, 30)},
    "one number for each group, 10 in test": Design(partial(numbers, shared=1), 40),
    "two columns, 25 rows in test": Design(partial(numbers, size=1, columns=2), 100),
    "ratings from 1 to 5, 25 rows in test": Design(
        partial(numbers, size=1, shape=lambda z: np.clip(np.round(z + 4), 1, 5)), 100
    ),
    "log-normal, 75 rows in test": Design(partial(numbers, size=1, shape=np.exp), 300),
    **{
        f"3 classes, {count} groups in test": Design(partial(classes, shares=[1 / 3] * 3), 4 * count)
        for count in (6, 30)
    },
    "3 classes, one for each group, 12 in test": Design(partial(classes, shares=[1 / 3] * 3, is_mixed=False), 48),
    "4 classes, 3 of the rarest in test": Design(
        partial(classes, shares=[0.04, 0.16, 0.3, 0.5], size=1, is_mixed=False), 300
    ),
    "10 classes, 75 rows in test": Design(partial(classes, shares=[0.1] * 10, size=1, is_mixed=False), 300),
}
