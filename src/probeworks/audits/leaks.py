"""The evidence of the leakage audit, and its rule."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from probeworks.audits.neighbours import near_neighbours
from probeworks.data.corpus import Corpus
from probeworks.data.grouping import group_rows
from probeworks.data.links import whole_text
from probeworks.data.rows import Row
from probeworks.data.split import assign_folds
from probeworks.data.target import varies
from probeworks.probing.experiment import Experiment
from probeworks.probing.families.logistic import Logistic
from probeworks.probing.features import Features
from probeworks.probing.learner import Learner, unconverged
from probeworks.probing.probe import Probe
from probeworks.results.result import Result
from probeworks.stats.intervals import Estimate, Jackknife, Resampled, across_seeds, estimate_rows
from probeworks.stats.margins import CLEAR_LIFT, LEAST_LIFT
from probeworks.stats.verdict import Verdict

CROSSINGS = {"group": "shared groups", "copy": "copies", "same_input": "equal inputs", "near_copy": "near-copies"}
REFITS = 8  # each leaves out the neighbours of only some test rows, so that most of `train` stays
MEMORISING_C = 1.0  # for the planted leak: a probe regularised for the concept may be too stiff to learn coin flips
LEAST_PLANTED_ROWS, PLANTED_ROWS = 60, 150
PLANTED_NOISE = 0.5  # a planted copy has this much of another row added


@dataclass(frozen=True)
class Side:
    """One side of a split. For each unit: its `labels`, its row in `owners`, and its `groups`."""

    features: Features
    labels: np.ndarray
    owners: np.ndarray
    groups: np.ndarray

    @staticmethod
    def of_rows(vectors: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> Side:
        return Side(Features(vectors), labels, np.arange(len(labels)), groups)

    @property
    def row_starts(self) -> np.ndarray:
        """Each row's first unit."""
        return np.flatnonzero(np.diff(self.owners, prepend=-1))

    def row_vectors(self) -> np.ndarray:
        """[row, width]: the mean of each row's vectors."""
        counts = np.bincount(self.features.per_vector(self.owners))
        if counts.max() == 1:
            return self.features.values
        return (np.add.reduceat(self.features.values, np.cumsum(counts) - counts) / counts[:, None]).astype(np.float32)


@dataclass(frozen=True)
class LeakageAudit:
    readings: dict[str, Resampled]
    verdict: Verdict


def split_gap(
    features: Features, labels: np.ndarray, groups: np.ndarray, learner: Learner, C: float | None, folds: int, seed: int
) -> dict[str, Resampled]:
    """The cross-validated metric with folds of single units and of whole groups, and the paired difference."""
    jackknife, readings = Jackknife(groups), {}
    by_group = assign_folds(groups, labels, folds, seed)
    # Each group's first unit stays where it is, or the luck of another deal would pass for a gap.
    by_row = np.where(
        pd.Series(groups).duplicated(), assign_folds(np.arange(len(labels)), labels, by_group.max() + 1, seed), by_group
    )
    for name, assigned in (("by_row", by_row), ("by_group", by_group)):
        scores = learner.cross_validate(features, labels, assigned, [C])
        if not scores:
            raise unconverged()
        readings[name] = learner.target.resampled(labels, scores[C], jackknife, assigned)
    return {**readings, "gap": readings["by_row"] - readings["by_group"]}


def neighbour_lift(
    train: Side, test: Side, neighbours: csr_array, learner: Learner, C: float | None, refits: int = REFITS
) -> dict[str, Resampled]:
    """The metric on test, the same when no row is scored by a probe that saw its neighbours, and the difference."""
    scores = test.features.predict(learner.fit_quickly(train.features, train.labels, C))
    unaided, aided = scores.copy(), np.flatnonzero(neighbours.sum(axis=1))
    for rows in np.array_split(aided, min(refits, len(aided))) if len(aided) else ():
        kept, scored = (neighbours[rows].sum(axis=0) == 0)[train.owners], np.isin(test.owners, rows)
        if not varies(train.labels[kept]):  # without their neighbours there is nothing to learn from
            unaided[scored] = scores.mean(axis=0) if scores.ndim == 2 else 0.0
            continue
        probe = learner.fit_quickly(train.features.take(kept), train.labels[kept], C)
        unaided[scored] = test.features.take(scored).predict(probe)
    jackknife = Jackknife(test.groups)
    with_them, without = (learner.target.resampled(test.labels, values, jackknife) for values in (scores, unaided))
    return {"with_neighbours": with_them, "without_neighbours": without, "lift": with_them - without}


def is_leak(lift: Estimate) -> bool:
    return lift.low > 0 and lift.value >= LEAST_LIFT


def planted_leaks(train: np.ndarray, test: np.ndarray, groups: np.ndarray, flips: int, seed: int) -> list[Resampled]:
    """The positive control: the lift for each of several coin-flip labellings, with altered copies of test rows put
    into `train`. Takes vectors [row, width], and the test rows' groups."""
    generator = np.random.default_rng([seed, 1])
    train = train[generator.permutation(len(train))[: 2 * PLANTED_ROWS]]
    # Rows of one group can be too alike to be given different labels, so few are taken from each.
    distinct = generator.permutation(np.unique(test, axis=0, return_index=True)[1])
    turn = pd.Series(groups[distinct]).groupby(groups[distinct]).cumcount().to_numpy()
    chosen = distinct[turn < LEAST_PLANTED_ROWS / len(set(groups))][:PLANTED_ROWS]
    if len(chosen) < 2:
        return []
    noise = train[generator.integers(len(train), size=len(chosen))] - train.mean(axis=0)
    leaky = np.concatenate([test[chosen] + PLANTED_NOISE * noise, train])
    neighbours, lifts = near_neighbours(leaky, test[chosen]), []
    for _ in range(flips):
        copied, others = (generator.permutation(count) % 2 == 0 for count in (len(chosen), len(train)))
        fitted_on = Side.of_rows(leaky, np.concatenate([copied, others]), np.arange(len(leaky)))
        scored_on = Side.of_rows(test[chosen], copied, groups[chosen])
        lifts.append(neighbour_lift(fitted_on, scored_on, neighbours, Logistic(), MEMORISING_C, refits=1)["lift"])
    return lifts


def same_family(train: Sequence[int], test: Sequence[int]) -> csr_array:
    """From each row's family, as a number, a mask [test row, train row] of the pairs that have the same."""
    count = max(*train, *test) + 1
    first, second = (
        csr_array((np.ones(len(side), bool), (np.arange(len(side)), side)), shape=(len(side), count))
        for side in (test, train)
    )
    return first @ second.T


def conflicting_copies(rows: Sequence[Row]) -> int:
    """How many texts occur with more than one label."""
    labels = defaultdict(set)
    for row in rows:
        labels[whole_text(row)].add((row.label, *row.numbers))
    return sum(len(held) > 1 for held in labels.values())


def leakage_verdict(
    crossings: Mapping[str, int], lift: Estimate, planted: Sequence[Estimate], metric: str = "AUROC"
) -> Verdict:
    if crossed := ", ".join(f"{CROSSINGS[kind]}: {count}" for kind, count in crossings.items() if count):
        return Verdict("leakage", "fail", f"Related rows stand on both sides of the split ({crossed}).")
    reason = f"No group or copy crosses the split. Test rows’ near neighbours in training add {lift} to the {metric}."
    if is_leak(lift):
        return Verdict("leakage", "fail", reason)
    caught = sum(map(is_leak, planted))
    control = f"A planted leak is caught in {caught} of {len(planted)} trials"
    if 2 * caught <= len(planted):
        return Verdict("leakage", "inconclusive", f"{reason} {control}, so a real one could be missed.")
    if lift.high >= CLEAR_LIFT:
        return Verdict("leakage", "inconclusive", f"{reason} That allows both no leak and one of {CLEAR_LIFT}.")
    return Verdict("leakage", "pass", f"{reason} {control}.")


def audit_leakage(
    train: Side,
    test: Side,
    related: csr_array,
    crossings: Mapping[str, int],
    *,
    learner: Learner,
    C: float | None,
    flips: int,
    seed: int,
) -> LeakageAudit:
    """`related` masks the pairs [test row, train row] that their texts tie; the activations show the rest."""
    vectors = train.row_vectors(), test.row_vectors()
    neighbours = near_neighbours(*vectors) + related
    readings = neighbour_lift(train, test, neighbours, learner, C)
    groups = test.groups[test.row_starts]
    readings["has_neighbour"] = Jackknife(groups).share(neighbours.sum(axis=1) > 0)
    planted = planted_leaks(*vectors, groups, flips, seed)
    if planted:
        readings["planted_lift"] = across_seeds(planted)
    controls = [lift.estimate() for lift in planted]
    verdict = leakage_verdict(crossings, readings["lift"].estimate(), controls, learner.target.metric_name)
    return LeakageAudit(readings, verdict)


def find_leaks(experiment: Experiment, probe: Probe, flips: int) -> Result:
    """The whole audit, from the texts and from the activations. `flips` is the number of planted leaks."""
    parts, seed, learner = experiment.parts, experiment.seed, probe.own_learner()
    sample = parts.sample(tokens=probe.keeps_tokens)
    features = experiment.features(sample, probe)
    # Not the sweep's folds: the site was chosen for doing well on those, which would hide part of the gap.
    gap = split_gap(features, sample.labels, sample.groups, learner, probe.c, parts.folds, seed + 1)
    del features

    main = experiment.corpus.part()
    # Every kind of link, whichever the split went by.
    family_of = dict(zip(map(id, main.rows), group_rows(main.rows).components.tolist(), strict=True))

    def families(rows: Corpus) -> list[int]:
        return [family_of[id(row)] for row in rows.rows]

    def side(rows: Corpus) -> Side:
        return Side(experiment.features(rows, probe), rows.labels, rows.owners, rows.row_groups[rows.owners])

    train = parts.train  # all of it, since a sample would lose the neighbours
    test = parts.test.whole_groups(parts.most_vectors, seed, tokens=probe.keeps_tokens)
    related = same_family(families(train), families(test))
    audit = audit_leakage(
        side(train), side(test), related, main.crossings, learner=learner, C=probe.c, flips=flips, seed=seed
    )
    counts = {f"crossing_{kind}": count for kind, count in main.crossings.items()}
    counts["conflicting_copies"] = conflicting_copies(main.rows)
    table = estimate_rows(gap | audit.readings)
    table += [{"metric": name, "value": count} for name, count in counts.items()]
    return Result({"leakage": table}, [audit.verdict])
