"""With more than two classes: a probe for each against the rest, at the flagged class's site."""

from collections.abc import Callable, Sequence

import numpy as np

from probeworks.probing.corpus import Corpus
from probeworks.probing.features import Features
from probeworks.probing.fit import fit
from probeworks.probing.parts import Parts
from probeworks.stats.intervals import Resampled
from probeworks.stats.metrics import auroc


def one_against_rest(
    parts: Parts, load: Callable[[Corpus], Features], strength: float, classes: Sequence[str]
) -> tuple[dict[str, Resampled], dict[str, tuple[Resampled, float]]]:
    """Each class's test AUROC; and the overall metrics, each with its chance level."""
    train, test = load(parts.train), load(parts.test)
    # Rare tags may be missing from a part.
    present = np.intersect1d(parts.train.labels, parts.test.labels)
    scores = np.array([test.score(fit(train, parts.train.labels == label, strength)) for label in present])
    labels, jackknife = parts.test.labels, parts.test.jackknife
    each = {classes[label]: auroc(labels == label, row, jackknife) for label, row in zip(present, scores, strict=True)}
    macro = Resampled(
        np.mean([found.value for found in each.values()]),
        np.mean([found.replicates for found in each.values()], axis=0),
        trials := min(found.trials or 0 for found in each.values()),
        groups=trials,
    )
    accuracy = jackknife.share(present[scores.argmax(axis=0)] == labels)
    return each, {
        "macro_auroc": (macro, 0.5),
        "class_accuracy": (accuracy, np.bincount(labels).max() / len(labels)),
    }
