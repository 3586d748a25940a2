"""The sweeps of numbers and of heads against scikit-learn's, on the same activations, penalties and cores."""

from functools import partial

import bank_data
import numpy as np
from extraction import quickest
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import PredefinedSplit
from sklearn.preprocessing import StandardScaler

import probeworks
from probeworks.cache.activations import Request
from probeworks.config.schema import ProbeSettings
from probeworks.probing.families.linear import linear_learner
from probeworks.probing.sweep import Candidate, cross_validate_all
from probeworks.stats.metrics import plain_auroc
from probeworks.workflow.machine import usable_cores

GRID = ProbeSettings().c


def prepared(model, name, rows, kind, **data):
    """The rows of `train`, their folds, and each layer's features."""
    table = bank_data.dataset(name, rows)
    experiment = probeworks.prepare(model, table.text, table.label, **data)
    train, sites = experiment.parts.train, model.sites("all", [kind])[1:]
    experiment.activations.fill(Request(train.examples, sites, ["last"]))
    return train, experiment.parts.folds_of(train), {site: experiment.loader(site, "last")(train) for site in sites}


def ours(train, folds, features, heads=0):
    """With each layer's or head's interval, which the plain sweeps are spared."""
    families = {"linear": (linear_learner(train.target), GRID)}
    candidates = [Candidate(site, "last", families, heads) for site in features]
    cells = cross_validate_all(candidates, lambda site, _: features[site], train, folds, processes=usable_cores())
    return [cell.metric.value for cell in cells]


def ridge_cv(values, labels, folds):
    """Without folds it leaves out one row at a time, which is its quickest way, and leaks within a group."""
    values, penalties = StandardScaler().fit_transform(values), 1 / np.array(GRID)
    if folds is None:
        return 1 + RidgeCV(penalties).fit(values, labels).best_score_ / labels.var()
    return RidgeCV(penalties, cv=PredefinedSplit(folds)).fit(values, labels).best_score_


def logistic_loop(values, labels, folds):
    """Each fit starts from that for the last C."""
    aurocs = []
    for fold in np.unique(folds):
        scaler, solver = StandardScaler(), LogisticRegression(class_weight="balanced", warm_start=True, max_iter=1000)
        train, held_out = scaler.fit_transform(values[folds != fold]), scaler.transform(values[folds == fold])
        fits = (solver.set_params(alpha=1 / C).fit(train, labels[folds != fold]) for C in GRID)
        aurocs.append([plain_auroc(labels[folds == fold], fit.decision_function(held_out)) for fit in fits])
    return np.mean(aurocs, axis=0).max()


def compared(case, own, plain, blocks, *given, repeats):
    """The plain sweep gets the quicker of one process with every core, and a process for each core."""
    found = {}

    def theirs(processes):
        found[processes] = Parallel(processes)(delayed(plain)(block, *given) for block in blocks)

    seconds, alone = quickest(own, 3), min(quickest(lambda n=n: theirs(n), repeats) for n in {usable_cores(), 1})
    return {
        "sweep": case,
        "seconds": f"{seconds:.2f}",
        "scikit-learn": f"{alone:.2f}",
        "times as fast": f"{alone / seconds:.1f}",
        "largest difference in the metric": f"{np.abs(np.subtract(own(), found[1])).max():.3f}",
    }


def sweeps(name):
    model = probeworks.load_model(name)
    for rows in (800, 4600):
        train, folds, features = prepared(model, "2_hist_fig_birthyear", rows, "residual", target="number")
        own, layers = partial(ours, train, folds, features), [each.values for each in features.values()]
        case = f"numbers, {len(train):,} rows"
        yield compared(f"{case}, RidgeCV on our folds", own, ridge_cv, layers, train.labels, folds, repeats=2)
        yield compared(f"{case}, RidgeCV's leave-one-out", own, ridge_cv, layers, train.labels, None, repeats=3)
    for rows in (800, 4300):
        train, folds, features = prepared(model, "7_hist_fig_ispolitician", rows, "head")
        heads = [own for each in features.values() for own in np.split(each.values, model.heads, axis=1)]
        own = partial(ours, train, folds, features, model.heads)
        yield compared(
            f"{len(heads)} heads, {len(train):,} rows", own, logistic_loop, heads, train.labels, folds, repeats=2
        )
