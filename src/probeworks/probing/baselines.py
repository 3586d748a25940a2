"""What can be read from a text's length, or by memorising its words."""

import numpy as np
from sklearn.preprocessing import SplineTransformer

from probeworks.common.storage import digest
from probeworks.data.corpus import Corpus
from probeworks.data.target import ManyClasses
from probeworks.probing.features import Features
from probeworks.probing.learner import Featuriser

LENGTH_GRID = (0.01, 1.0, 100.0)


def _lengths(corpus: Corpus) -> np.ndarray:
    pairs = zip(corpus.rows, corpus.examples, strict=True)
    if corpus.per_token:
        return np.log1p(
            [(at, len(piece), len(e.ids)) for _, e in pairs for at, piece in zip(e.read, e.pieces, strict=True)]
        )
    return np.log1p([(len(e.ids), len(e.read), len(row.text), len(row.text.split())) for row, e in pairs])


def length(train: Corpus) -> Featuriser:
    """Tokens, characters and words, with splines so that the label need not rise with them."""
    splines = SplineTransformer(n_knots=6, degree=1).fit(_lengths(train))

    def features(corpus: Corpus) -> Features:
        lengths = _lengths(corpus)
        return Features(np.hstack([lengths, splines.transform(lengths)]).astype(np.float32))

    return features


def control_labels(corpus: Corpus, seed: int) -> np.ndarray:
    """Hewitt and Liang's control task: a random label for each word type, which only memorising can learn."""
    words = [piece.strip().casefold() for example in corpus.examples for piece in example.pieces]
    draws = {word: int(digest(word, "control", seed), 16) for word in set(words)}
    if isinstance(corpus.target, ManyClasses):
        return np.array([draws[word] % len(corpus.target.classes) for word in words])
    return np.array([draws[word] % 2 == 1 for word in words])
