"""What can be read from the text alone."""

import itertools
import re
from collections.abc import Callable, Iterator

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import SplineTransformer

from probeworks.data.rows import Row
from probeworks.model.example import Example
from probeworks.probing.corpus import Corpus
from probeworks.probing.features import Features
from probeworks.storage import digest

TFIDF_STRENGTHS = (0.1, 1.0, 10.0, 100.0)
CONTEXT_TOKENS = 32
_WORD = re.compile(r"\w+|[^\w\s]")
Featuriser = Callable[[Corpus], Features]


def _row_terms(row: Row, example: Example) -> list[str]:
    """Words and word pairs of all the text, and the model's own tokens, which also serve unspaced scripts."""
    words = _WORD.findall(row.text.casefold())
    tokens = [f"token {example.ids[position]}" for position in example.read]
    return [*words, *map(" ".join, itertools.pairwise(words)), *tokens]


def _token_terms(example: Example, context: int) -> Iterator[list[str]]:
    """Each token's identity and shape, and what precedes it: a causal model sees nothing later either."""
    shapes = [re.sub(r"(.)\1+", r"\1", "".join(map(_character_class, piece))) for piece in example.pieces]
    for index, (position, piece) in enumerate(zip(example.read, example.pieces, strict=True)):
        before = example.ids[max(position - context, 0) : position][::-1]
        yield [
            f"token {example.ids[position]}",
            f"word {piece.strip().casefold()}",
            f"pair {before[:1]} {example.ids[position]}",
            *(f"shape {shapes[max(index - back, 0) : index + 1]}" for back in range(3)),
            *(f"before {min(back, 2)} {id_}" for back, id_ in enumerate(before)),
        ]


def _character_class(character: str) -> str:
    return "A" if character.isupper() else "a" if character.isalpha() else "0" if character.isdigit() else character


def _terms(corpus: Corpus) -> Iterator[list[str]]:
    for row, example in zip(corpus.rows, corpus.examples, strict=True):
        if corpus.per_token:
            # A text's label on its tokens can rest on any earlier word; a word's tag rests on its neighbours.
            yield from _token_terms(example, CONTEXT_TOKENS if row.tags is None else 2)
        else:
            yield _row_terms(row, example)


def tfidf(train: Corpus) -> Featuriser:
    vectoriser = TfidfVectorizer(analyzer=list, sublinear_tf=True, dtype=np.float32).fit(_terms(train))
    return lambda corpus: Features(vectoriser.transform(_terms(corpus)))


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
    """Hewitt and Liang's control task: a coin flip for each word type, which only memorising can learn."""
    words = [piece.strip().casefold() for example in corpus.examples for piece in example.pieces]
    flips = {word: int(digest(word, "control", seed), 16) % 2 == 1 for word in set(words)}
    return np.array([flips[word] for word in words])
