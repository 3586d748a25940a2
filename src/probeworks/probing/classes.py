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
    parts: Parts, load: Callable[[Corpus], Features], C: float, classes: Sequence[str]
) -> tuple[dict[str, Resampled], dict[str, tuple[Resampled, float]]]:
    """Each class's test AUROC; and the overall metrics, each with its chance level."""
    train, test = load(parts.train), load(parts.test)
    # Rare tags may be missing from a part.
    present = np.intersect1d(parts.train.classes, parts.test.classes)
    scores = np.array([test.score(fit(train, parts.train.classes == label, C)) for label in present])
    labels, jackknife = parts.test.classes, parts.test.jackknife
    each = {classes[label]: auroc(labels == label, row, jackknife) for label, row in zip(present, scores, strict=True)}
    macro = Resampled(
        np.mean([one.value for one in each.values()]),
        np.mean([one.replicates for one in each.values()], axis=0),
        trials := min(one.trials or 0 for one in each.values()),
        groups=trials,
    )
    accuracy = jackknife.share(present[scores.argmax(axis=0)] == labels)
    return each, {
        "macro_auroc": (macro, 0.5),
        "class_accuracy": (accuracy, np.bincount(labels).max() / len(labels)),
    }
