"""The test readings of each class, where there are more than two."""

import numpy as np

from probeworks.data.corpus import Corpus
from probeworks.data.parts import Parts
from probeworks.probing.learner import Featuriser
from probeworks.probing.probe import Probe
from probeworks.results.result import Result
from probeworks.stats.intervals import Resampled, estimate_rows
from probeworks.stats.metrics import auroc
from probeworks.stats.multiclass import class_metrics


def by_class(test: Corpus, log_probs: np.ndarray) -> Result:
    """Of a multinomial probe: the tables `classes` and `confusion`."""
    names, predicted, classes, confusion = test.target.classes, log_probs.argmax(axis=1), [], []
    for own in np.unique(test.labels):
        classes += estimate_rows(class_metrics(test.labels, log_probs, test.jackknife, own), label=names[own])
        counts = np.bincount(predicted[test.labels == own], minlength=len(names))
        for name, count in zip(names, counts, strict=True):
            confusion.append({"label": names[own], "predicted": name, "units": count, "share": count / counts.sum()})
    return Result({"classes": classes, "confusion": confusion})


def one_against_rest(parts: Parts, load: Featuriser, probe: Probe) -> Result:
    """Where one class is named as the positive: a probe for each at its site.

    Gives each class's test AUROC, their mean, and the accuracy of the class with the highest score.
    """
    train, test = load(parts.train), load(parts.test)
    classes, jackknife = parts.test.classes, parts.test.jackknife
    present = np.intersect1d(parts.train.classes, classes)  # rare tags may be missing from a part
    scores = np.empty((len(present), len(classes)))
    aurocs, table = [], []
    for index, positive in enumerate(present):
        scores[index] = test.score(probe.refit(train, parts.train.classes == positive))
        aurocs.append(auroc(classes == positive, scores[index], jackknife))
        table += estimate_rows({"auroc": aurocs[-1]}, label=parts.test.target.classes[positive])

    trials = min(each.trials or 0 for each in aurocs)
    replicates = np.mean([each.replicates for each in aurocs], axis=0)
    macro = Resampled(np.mean([each.value for each in aurocs]), replicates, trials, groups=trials)
    accuracy = jackknife.share(present[scores.argmax(axis=0)] == classes)
    commonest = np.bincount(classes).max() / len(classes)
    metrics = estimate_rows({"macro_auroc": macro}, subject="probe", chance=0.5)
    metrics += estimate_rows({"class_accuracy": accuracy}, subject="probe", chance=commonest)
    return Result({"classes": table, "metrics": metrics})
