"""The same as calibration.py, for numbers and for many classes: calibration_targets.py [--studies N]"""

from dataclasses import replace

import numpy as np
from calibration import GRID, NULLS, SHARES, features_of, main
from designs import LAYERS, TARGET_DESIGNS

from probeworks.audits.directions import permuted_directions
from probeworks.audits.leaks import Side, is_leak, neighbour_lift
from probeworks.audits.neighbours import near_neighbours
from probeworks.data.corpus import Corpus
from probeworks.data.parts import Parts
from probeworks.data.split import assign_parts, has_enough_groups
from probeworks.data.target import ManyClasses, Numbers
from probeworks.model.example import Example
from probeworks.model.sites import Site
from probeworks.probing.choice import choose
from probeworks.probing.evaluation import readable_verdict
from probeworks.probing.families.linear import linear_learner
from probeworks.probing.features import Features, unit
from probeworks.probing.sweep import Candidate, cross_validate_all
from probeworks.stats.intervals import Jackknife
from probeworks.stats.permutation import against_nulls

COLUMNS = {"r2": 1, "spearman": 2, "mae": 3, "macro_auroc": 1, "accuracy": 2, "macro_f1": 3}


def split(design, sample, seed):
    """None where a class is too rare to split, since a study would leave it out."""
    rows = [replace(row, group=row.given_group) for row in design.rows(sample, None)]
    if sample.labels.ndim == 2:
        rows = [replace(row, numbers=own) for row, own in zip(rows, sample.labels.tolist(), strict=True)]
        count = sample.labels.shape[1]
        target = Numbers((), tuple("abc"[:count]), tuple(sample.labels.mean(axis=0)), tuple(sample.labels.std(axis=0)))
    else:
        rows = [replace(row, label=str(own)) for row, own in zip(rows, sample.labels, strict=True)]
        target = ManyClasses(tuple(map(str, range(sample.labels.max() + 1))), (0,))
    assign_parts(rows, ["0"], SHARES, seed)
    if not all(has_enough_groups(rows, [name]) for name in target.classes):
        return None
    return Parts.of(Corpus(rows, [Example((), (), (int(row.label or 0),), row.group) for row in rows], target), 3)


def fitted(sample, parts):
    train, learner = parts.train, linear_learner(parts.train.target)
    candidates = [Candidate(Site(layer + 1), "last", {"linear": (learner, GRID)}) for layer in range(LAYERS)]
    cells = cross_validate_all(
        candidates, lambda site, _: features_of(sample, train, site), train, parts.folds_of(train)
    )
    chosen = choose(cells, LAYERS + 1)
    probe = learner.fit(features_of(sample, train, chosen.site), train.labels, chosen.C)
    return probe.replace(site=chosen.site, c=chosen.C, learner=learner)


def steers(probe, train, test, parts, generator):
    """The rule of `causal`, for a behaviour that reads a random direction."""
    reads, labels = unit(generator.normal(size=test.values.shape[1])), parts.train.labels
    step = 2 * np.linalg.norm(train.class_difference(parts.train.positives))
    effects = []
    for direction in (unit(probe.direction), *permuted_directions(probe, train, labels, parts.train.groups, NULLS, 0)):
        up, down = (np.tanh((test.values + sign * step * direction) @ reads / 3) for sign in (1, -1))
        effects.append(parts.test.jackknife.mean(up - down))
    return against_nulls(effects[0].estimate(), np.array([null.value for null in effects[1:]])) == "pass"


def study(name, signal, seed):
    design, parts = TARGET_DESIGNS[name], None
    generator = np.random.default_rng([list(TARGET_DESIGNS).index(name), int(signal > 0), seed])
    while parts is None:
        sample = design.draw(generator, design.families, signal)
        parts = split(design, sample, seed)
    probe, target = fitted(sample, parts), parts.test.target
    train, test = (features_of(sample, part, probe.site) for part in (parts.train, parts.test))
    readings = target.readings(parts.test.labels, test.predict(probe), parts.test.jackknife)
    readable = readable_verdict(readings[target.metric].estimate(), target).verdict == "pass"
    if not signal:
        sides = (
            Side.of_rows(own.values, part.labels, part.row_groups)
            for own, part in ((train, parts.train), (test, parts.test))
        )
        lift = neighbour_lift(*sides, near_neighbours(train.values, test.values), probe.learner, probe.c)["lift"]
        rates = {"readable: null": readable, "leakage: null": is_leak(lift.estimate())}
        rates["causal: null"] = steers(probe, train, test, parts, generator)
    else:
        population = design.draw(generator, 4000, signal)
        predictions = Features(population.values[:, probe.site.layer - 1]).predict(probe)
        true = target.readings(population.labels, predictions, Jackknife(population.families % 2))
        rates = {"readable: real": readable, "true value": true[target.metric].value}
        for metric in readings.keys() & COLUMNS:
            _, low, high = readings[metric].estimate()
            rates[f"covers {COLUMNS[metric]}"] = low <= true[metric].value <= high
    return [(name, rate, float(value)) for rate, value in sorted(rates.items())]


if __name__ == "__main__":
    main(tuple(TARGET_DESIGNS), study)
    print("The intervals are 1: R² or macro AUROC; 2: Spearman or accuracy; 3: mean error or macro F1.")
