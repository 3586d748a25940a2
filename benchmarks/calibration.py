"""How often the verdicts are wrong, on synthetic studies whose truth is known: calibration.py [--studies N]"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd
from designs import DESIGNS, LAYERS
from joblib import Parallel, delayed

from probeworks.audits.directions import permuted_directions
from probeworks.audits.erasure import erasers
from probeworks.audits.leaks import Side, is_leak, neighbour_lift
from probeworks.audits.neighbours import near_neighbours
from probeworks.common.errors import StudyError
from probeworks.data.corpus import Corpus
from probeworks.data.grouping import group_rows
from probeworks.data.parts import Parts
from probeworks.data.split import assign_parts, require_enough_groups
from probeworks.model.example import Example
from probeworks.model.sites import Site
from probeworks.probing.choice import choose
from probeworks.probing.evaluation import readable_verdict
from probeworks.probing.families.logistic import Logistic
from probeworks.probing.features import Features, unit
from probeworks.probing.sweep import Candidate, cross_validate_all
from probeworks.stats.metrics import auroc, plain_auroc
from probeworks.stats.permutation import against_nulls

GRID = (0.01, 1.0)
SHARES = {"test": 0.25, "calibration": 0.15}
SIGNAL, NULLS = 1.5, 19


def features_of(sample, corpus, site):
    return Features(sample.values[[row.number for row in corpus.rows], site.layer - 1])


def split(sample, rows, groups, seed):
    rows = [replace(r, label=str(int(y)), group=str(g)) for r, y, g in zip(rows, sample.labels, groups, strict=True)]
    assign_parts(rows, ["1"], SHARES, seed)
    require_enough_groups(rows, {name: [name] for name in "01"})
    return Parts.of(Corpus(rows, [Example((), (), (int(row.label),), row.group) for row in rows]), 3)


def by_the_sweep(sample, parts):
    train = parts.train
    candidates = [Candidate(Site(layer + 1), "last", {"logistic": (Logistic(), GRID)}) for layer in range(LAYERS)]
    folds = parts.folds_of(train)
    cells = cross_validate_all(candidates, lambda site, _: features_of(sample, train, site), train, folds)
    chosen = choose(cells, LAYERS + 1)
    return chosen.site, chosen.C


def best_on_test(sample, parts):
    def score(site):
        probe = Logistic().fit(features_of(sample, parts.train, site), parts.train.labels, 1.0)
        return plain_auroc(parts.test.labels, features_of(sample, parts.test, site).score(probe))

    return max((Site(layer + 1) for layer in range(LAYERS)), key=score), 1.0


class Trial:
    """One study's probe, and each rule's verdict on it."""

    def __init__(self, sample, parts, pick):
        self.parts, (self.site, self.C) = parts, pick(sample, parts)
        self.train, self.test = (features_of(sample, part, self.site) for part in (parts.train, parts.test))
        self.probe = Logistic().fit(self.train, parts.train.labels, self.C).replace(learner=Logistic(), c=self.C)
        self.auroc = auroc(parts.test.labels, self.test.score(self.probe), parts.test.jackknife).estimate()
        self.readable = readable_verdict(self.auroc).verdict == "pass"

    def true_auroc(self, population):
        return plain_auroc(population.labels, Features(population.values[:, self.site.layer - 1]).score(self.probe))

    def leaks(self):
        """From the activations alone: the audit is not told what the texts share."""
        train, test = (
            Side.of_rows(features.values, part.labels, part.row_groups)
            for features, part in ((self.train, self.parts.train), (self.test, self.parts.test))
        )
        neighbours = near_neighbours(self.train.values, self.test.values)
        return is_leak(neighbour_lift(train, test, neighbours, Logistic(), self.C)["lift"].estimate())

    def edits_pass(self, behaviours, seed):
        """The rules of `causal` and of `reliance`, for each behaviour, given as the direction that it reads."""
        train, test, values = self.parts.train, self.parts.test, self.test.values
        step = 2 * np.linalg.norm(self.train.class_difference(train.labels))
        directions = permuted_directions(self.probe, self.train, train.labels, train.groups, NULLS, seed)
        removals = erasers(self.train, train.labels, train.groups, random=3, matched=NULLS, seed=seed)
        for reads in behaviours:
            steered, costs = [], []
            for direction in (unit(self.probe.weight), *directions):
                up, down = (np.tanh((values + sign * step * direction) @ reads / 3) for sign in (1, -1))
                steered.append(test.jackknife.mean(up - down))
            for eraser in (*removals["concept"], *removals["random"], *removals["matched"]):
                erased = values - np.outer((values - eraser.centre) @ eraser.read, eraser.write)
                change = np.tanh(values @ reads / 3) - np.tanh(erased @ reads / 3)
                costs.append(test.jackknife.class_gap(change, test.labels))
            yield [
                against_nulls(own.estimate(), np.array([null.value for null in nulls])) == "pass"
                for own, *nulls in (steered, costs)
            ]


def study(name, signal, seed):
    design, generator = DESIGNS[name], np.random.default_rng([list(DESIGNS).index(name), int(signal > 0), seed])
    while True:  # a study that probeworks would refuse as too small is drawn again
        sample = design.draw(generator, design.families, signal)
        rows = design.rows(sample, generator)
        try:
            grouped = split(sample, rows, group_rows(rows).components, seed)
            break
        except StudyError:
            continue
    ours = Trial(sample, grouped, by_the_sweep)
    careless = Trial(sample, split(sample, rows, np.arange(len(rows)), seed), best_on_test)
    width = sample.values.shape[2]
    # One behaviour reads every dimension but the concept's, so no pass is earned. The other reads the concept too.
    unused = unit(np.r_[0, generator.normal(size=width - 1)])
    idle, active = ours.edits_pass([unused, unit(np.r_[2, unused[1:]])], seed)
    if not signal:
        rates = {"readable: null": ours.readable, "careless: null": careless.readable, "causal: null": idle[0]}
        rates |= {"reliance: null": idle[1], "leakage: null": ours.leaks()}
        if design.row:
            rates["leakage: by row"] = Trial(sample, careless.parts, by_the_sweep).leaks()
    else:
        true = ours.true_auroc(design.draw(generator, 3000, signal))
        rates = {"true AUROC": true, "covers": ours.auroc.low <= true <= ours.auroc.high}
        rates["readable: real"] = ours.readable
        rates |= {"causal: unused": idle[0], "causal: used": active[0], "reliance: unused": idle[1]}
        rates |= {"reliance: used": active[1], "leakage: real": ours.leaks()}
    return [(name, rate, float(value)) for rate, value in rates.items()]


def simulate(studies, designs=tuple(DESIGNS), cores=-1, study=study):
    jobs = (delayed(study)(name, signal, seed) for name in designs for signal in (0, SIGNAL) for seed in range(studies))
    rows = [row for found in Parallel(cores)(jobs) for row in found]
    return pd.DataFrame(rows, columns=["design", "rate", "value"]).pivot_table("value", "design", "rate", sort=False)


def main(designs=tuple(DESIGNS), study=study):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=500, help="of each design, with and without a signal")
    parser.add_argument("--cores", type=int, default=-1)
    arguments = parser.parse_args()
    print(simulate(arguments.studies, designs, arguments.cores, study).to_string(float_format="{:.1%}".format))
    print(f"Simulation error at a true 5%: ±{1.96 * np.sqrt(0.05 * 0.95 / arguments.studies):.1%}")


if __name__ == "__main__":
    main()
