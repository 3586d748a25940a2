"""How often `leakage` is wrong on real activations, whose unrelated rows are far more alike than random vectors:
leaks.py [--studies N]"""

import argparse
import random
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.sparse import csr_array

import probeworks
from probeworks.audits.leaks import Side, audit_leakage
from probeworks.data.builtin import local_path
from probeworks.data.split import assign_folds
from probeworks.probing.families.logistic import Logistic
from probeworks.probing.features import Features
from probeworks.stats.metrics import plain_auroc

MODEL, LAYER = "distilbert/distilgpt2", 4
GRID = (0.0001, 0.001, 0.01, 0.1, 1.0)
LIFT, STEPS = 0.1, 25


def reworded(text, chooser):
    """Too far from the text to be a near-copy: a fifth of its words are gone."""
    words = text.split()
    return " ".join(words[index] for index in sorted(chooser.sample(range(len(words)), -(-4 * len(words) // 5))))


def activations():
    """Of the example reviews and of their rewordings, each [row, width], with the labels and films."""
    with tempfile.TemporaryDirectory() as folder:
        table = pd.read_csv(local_path("example:reviews", Path(folder))).query("category != 'plot'")
    table = table.drop_duplicates("text")
    model, chooser = probeworks.load_model(MODEL), random.Random(0)
    versions = (list(table.text), [reworded(text, chooser) for text in table.text])
    original, altered = (probeworks.extract(model, texts, [LAYER], "mean")[:, 0].numpy() for texts in versions)
    return original, altered, (table.category == "fresh").to_numpy(), pd.factorize(table.movie_name)[0]


def study(original, altered, labels, films, rows, seed):
    """The verdict on a clean split, and once enough test rows' rewordings are in `train` to lift AUROC by `LIFT`."""
    generator = np.random.default_rng([rows, seed])
    chosen, place = generator.permutation(len(labels))[:rows], generator.random(films.max() + 1)[films]
    train, test = chosen[place[chosen] < 0.6], chosen[place[chosen] >= 0.75]
    C = Logistic().tune(Features(original[train]), labels[train], assign_folds(films[train], labels[train], 3, 0), GRID)
    held_out = Side.of_rows(original[test], labels[test], films[test])

    def with_leak(count):
        rows = np.r_[train, test[:count]]
        return Side.of_rows(np.r_[original[train], altered[test[:count]]], labels[rows], films[rows])

    def score(side):
        return plain_auroc(labels[test], held_out.features.score(Logistic().fit_quickly(side.features, side.labels, C)))

    def verdict(side):
        untold = csr_array((len(test), len(side.labels)), dtype=bool)
        return audit_leakage(side, held_out, untold, {}, learner=Logistic(), C=C, flips=3, seed=seed).verdict.verdict

    clean = with_leak(0)
    results, honest = [(rows, "clean", verdict(clean), 0.0)], score(clean)
    for count in np.linspace(0, len(test), STEPS + 1)[1:].astype(int):
        if (lift := score(leaky := with_leak(count)) - honest) >= LIFT:
            return [*results, (rows, "leaky", verdict(leaky), lift)]
    return results  # this probe is too stiff for any such leak to lift it that far


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=200, help="of each size")
    arguments, data = parser.parse_args(), activations()
    jobs = (delayed(study)(*data, rows, seed) for rows in (300, 1000) for seed in range(arguments.studies))
    table = pd.DataFrame([row for found in Parallel(-1)(jobs) for row in found])
    grouped = table.set_axis(["rows", "split", "verdict", "lift"], axis=1).groupby(["rows", "split"])
    shares = grouped.verdict.value_counts(normalize=True).unstack(fill_value=0)
    print(shares.assign(studies=grouped.size(), lift=grouped.lift.mean()).to_string(float_format="{:.3f}".format))
