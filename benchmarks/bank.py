"""Test AUROC over the probe bank, with GPT-2: bank.py [--half choosing]

The reporting half sets our families beside the peers. The choosing half sets the default beside other rules for the
layer, other poolings and other grids of C.
"""

import subprocess
from functools import partial
from pathlib import Path

import bank_data
import numpy as np
import pandas as pd
from extraction import HERE, peers_python

import probeworks
from probeworks.cache.activations import Request
from probeworks.config.schema import ProbeSettings
from probeworks.probing.choice import choose
from probeworks.probing.families.logistic import Logistic
from probeworks.probing.sweep import Candidate, cross_validate_all
from probeworks.stats.intervals import mean_of
from probeworks.stats.metrics import plain_auroc
from probeworks.workflow.machine import usable_cores

MODEL, POOLINGS = "openai-community/gpt2", ("last", "mean")


def within_errors(count, cells, blocks):
    """The rule that takes the earliest interior layer within so many standard errors of the best."""
    cells = [cell for cell in cells if cell.site.is_interior(blocks)]
    best = max(cells, key=lambda cell: cell.metric.value).metric
    close = [cell for cell in cells if cell.metric.value >= best.value - count * best.standard_error]
    return min(close, key=lambda cell: (cell.site.layer, -cell.metric.value))


def fitted_scores(experiment, **settings):
    return experiment.scores(experiment.parts.test, probeworks.fit(experiment, **settings))


def alternatives(experiment):
    """Rules and poolings share one sweep."""
    train, test, sites = experiment.parts.train, experiment.parts.test, experiment.model.sites()

    def swept(grid, poolings):
        candidates = [Candidate(site, own, {"logistic": (Logistic(), grid)}) for site in sites for own in poolings]
        load, folds = lambda *where: experiment.loader(*where)(train), experiment.parts.folds_of(train)
        return cross_validate_all(candidates, load, train, folds, processes=usable_cores())

    def scores(cells, poolings=POOLINGS, rule=choose):
        cell = rule([cell for cell in cells if cell.pooling in poolings], experiment.about["blocks"])
        load = experiment.loader(cell.site, cell.pooling)
        return load(test).score(Logistic().fit(load(train), train.labels, cell.C))

    cells = swept(ProbeSettings().c, (*POOLINGS, "max"))
    yield "default", scores(cells)
    yield "the earliest layer within a standard error", scores(cells, rule=partial(within_errors, 1))
    yield "the best layer", scores(cells, rule=partial(within_errors, 0))
    for poolings in (["last"], ["mean"], ["last", "mean", "max"]):
        yield f"pooling {', '.join(poolings)}", scores(cells, poolings)
    for grid in ([0.01], [0.001, 0.01, 0.1], [1e-5, 1e-4, 3e-4, 0.001, 0.003, 0.01, 0.03, 0.1, 1]):
        yield f"{len(grid)} values of C", scores(swept(grid, POOLINGS))


def rivals(experiment):
    """The peers get the same activations, rows and folds."""
    yield "default", fitted_scores(experiment)
    for family in ("mean_difference", "sparse"):
        yield family, fitted_scores(experiment, families=family)
    parts = experiment.parts
    arrays = {"labels": parts.train.labels, "folds": parts.folds_of(parts.train)}
    for part in ("train", "test"):
        for pooling in POOLINGS:
            layers = [experiment.loader(site, pooling)(getattr(parts, part)) for site in experiment.model.sites()]
            arrays[f"{part}/{pooling}"] = np.stack([features.values for features in layers])
    np.savez("bank.npz", **arrays)
    subprocess.run([peers_python(Path("peers").resolve()), HERE / "bank_peers.py", "bank.npz", "peers.npz"], check=True)
    yield from dict(np.load("peers.npz")).items()


def aurocs(model, name, others):
    table = bank_data.dataset(name)
    experiment = probeworks.prepare(model, table.text, table.label, positive=max(table.label))
    experiment.activations.fill(Request(experiment.corpus.examples, model.sites(), (*POOLINGS, "max")))
    scores = dict(others(experiment))
    found = {probe: plain_auroc(experiment.parts.test.labels, own) for probe, own in scores.items()}
    print(name, *map("{:.3f}".format, found.values()), flush=True)
    return found


if __name__ == "__main__":
    with bank_data.chosen_half(__doc__) as names:
        model, others = probeworks.load_model(MODEL), rivals if names == bank_data.REPORTING else alternatives
        table = pd.DataFrame(aurocs(model, name, others) for name in names)
    print(
        "\n| Probe | Mean test AUROC | The default's lead, paired over datasets | Datasets it wins |\n|---|--:|--:|--:|"
    )
    for probe in table:
        lead = table["default"] - table[probe]
        print(f"| {probe} | {table[probe].mean():.3f} | {mean_of(lead.to_numpy()).estimate()} | {(lead > 0).sum()} |")
