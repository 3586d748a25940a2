"""How often the verdicts are wrong, on synthetic studies whose truth is known: calibration.py [--studies N]"""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from probeworks.audits.directions import permuted_directions, steering_verdict, unit
from probeworks.data.rows import Row
from probeworks.data.split import TEST, assign_parts, require_enough_groups
from probeworks.errors import StudyError
from probeworks.model.example import Example
from probeworks.probing.corpus import Corpus
from probeworks.probing.evaluation import readable_verdict
from probeworks.probing.features import Features
from probeworks.probing.fit import fit, mean_difference
from probeworks.probing.parts import Parts
from probeworks.probing.readability import choose, sweep
from probeworks.sites import Site
from probeworks.stats.metrics import auroc, plain_auroc

LAYERS, WIDTH, STRENGTHS = 3, 12, (0.01, 1.0)
SHARES = {"test": 0.25, "calibration": 0.15}


@dataclass
class Sample:
    values: np.ndarray  # [row, layer, width]
    truth: np.ndarray
    groups: np.ndarray

    def features(self, corpus, site):
        return Features(self.values[[row.number for row in corpus.rows], site.layer - 1])

    def parts(self, groups, seed):
        rows = [
            Row("", n, label=str(int(t)), group=str(g)) for n, (t, g) in enumerate(zip(self.truth, groups, strict=True))
        ]
        assign_parts(rows, ["1"], SHARES, seed)
        require_enough_groups(rows, {name: [name] for name in "01"})
        return Parts.of(Corpus(rows, [Example((), (), (int(row.label),), row.group) for row in rows], (1,)), 3)


def draw(generator, count, signal):
    """Groups of unequal size, each with a look and a base rate of its own. Every row occurs one to three times."""
    groups = np.repeat(np.arange(count), np.ceil(generator.lognormal(1.6, 0.7, count)).astype(int))
    truth = generator.random(len(groups)) < generator.beta(1, 1, count)[groups]
    values = generator.normal(size=(count, LAYERS, WIDTH))[groups] * 0.7
    values += generator.normal(size=values.shape)
    values[:, :, 0] += signal * truth[:, None] * np.linspace(0.6, 1, LAYERS)
    repeated = np.repeat(np.arange(len(groups)), generator.integers(1, 4, len(groups)))
    return Sample(values[repeated].astype(np.float32), truth[repeated], groups[repeated])


def ours(sample, parts):
    train = parts.train
    candidates = [(Site(layer + 1), "last", STRENGTHS) for layer in range(LAYERS)]
    cells = sweep(
        candidates, lambda site, _: sample.features(train, site), train.truth, parts.folds_of(train), train.jackknife
    )
    chosen = choose(cells, LAYERS + 1)
    return chosen.site, chosen.strength


def best_on_test(sample, parts):
    def score(site):
        linear = fit(sample.features(parts.train, site), parts.train.truth, 1.0)
        return plain_auroc(parts.test.truth, sample.features(parts.test, site).score(linear))

    return max((Site(layer + 1) for layer in range(LAYERS)), key=score), 1.0


def steering_passes(sample, parts, site, strength, linear, generator):
    """The behaviour reads every dimension but the concept's, so no pass is earned."""
    reads = unit(np.r_[0, generator.normal(size=WIDTH - 1)])
    train, test = sample.features(parts.train, site), sample.features(parts.test, site).values
    step = 2 * np.linalg.norm(mean_difference(train, parts.train.truth).weight)

    def effect(direction):
        return np.tanh((test + step * direction) @ reads / 3) - np.tanh((test - step * direction) @ reads / 3)

    nulls = permuted_directions(
        train, parts.train.truth, parts.train.groups, strength, 19, int(generator.integers(2**31))
    )
    own = parts.test.jackknife.mean(effect(unit(linear.weight))).estimate()
    return steering_verdict(own, np.array([effect(null).mean() for null in nulls])).verdict == "pass"


def study(test_groups, signal, seed):
    generator = np.random.default_rng([test_groups, int(signal > 0), seed])
    while True:  # a study that probeworks would refuse as too small is drawn again
        sample = draw(generator, round(test_groups / SHARES[TEST]), signal)
        try:
            grouped = sample.parts(sample.groups, seed)
        except StudyError:
            continue
        if len(set(grouped.test.groups)) == test_groups:
            break
    population, rows = draw(generator, 4000, signal), []
    by_row = sample.parts(np.arange(len(sample.truth)), seed)
    for method, parts, pick in (("probeworks", grouped, ours), ("by row, best on test", by_row, best_on_test)):
        site, strength = pick(sample, parts)
        linear = fit(sample.features(parts.train, site), parts.train.truth, strength)
        found = auroc(
            parts.test.truth, sample.features(parts.test, site).score(linear), parts.test.jackknife
        ).estimate()
        true = plain_auroc(population.truth, Features(population.values[:, site.layer - 1]).score(linear))
        readable = readable_verdict(found).verdict == "pass"
        steers = steering_passes(sample, parts, site, strength, linear, generator)
        if signal:
            rates = {"covers": found.low <= true <= found.high, "readable: real": readable, "causal: unused": steers}
        else:
            rates = {"readable: null": readable, "causal: null": steers}
        rows += [(method, test_groups, rate, value) for rate, value in rates.items()]
    return rows


def simulate(studies, sizes=(6, 10, 30), cores=-1):
    jobs = (delayed(study)(size, signal, seed) for size in sizes for signal in (0, 1.5) for seed in range(studies))
    rows = [row for found in Parallel(cores)(jobs) for row in found]
    table = pd.DataFrame(rows, columns=["method", "test groups", "rate", "value"])
    return table.pivot_table("value", ["method", "test groups"], "rate", sort=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=500, help="of each size, with and without a signal")
    parser.add_argument("--cores", type=int, default=-1)
    arguments = parser.parse_args()
    print(simulate(arguments.studies, cores=arguments.cores).to_string(float_format="{:.1%}".format))
    print(f"Simulation error at a true 5%: ±{1.96 * np.sqrt(0.05 * 0.95 / arguments.studies):.1%}")
