"""The `tfidf` baseline: the best linear classifier of the wording that the model saw.

One bag of all features would drown the few that matter, such as a long text's last character. So each view of the
text is tried alone, and all together, and cross-validation inside `train` chooses.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.sparse import csr_array, hstack, vstack
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from probeworks.data.corpus import Corpus
from probeworks.data.parts import Parts
from probeworks.data.rows import Row
from probeworks.model.example import Example
from probeworks.probing.families.linear import linear_learner
from probeworks.probing.features import Features
from probeworks.probing.learner import Featuriser
from probeworks.probing.probe import Probe

GRID = (0.1, 1.0, 10.0, 100.0)
RIDGE_GRID = (0.01, 0.1, 1.0, 10.0)  # R², unlike a ranking, suffers from too weak a penalty
END_TOKENS, END_CHARACTERS = 6, 3
WIDEST_PAIR = 3  # in tokens
NEAR_TOKENS = 32
CONTEXT_VOCABULARY = 1000  # so that a token's context takes about as much memory as its activations
_WORD = re.compile(r"\w+|[^\w\s]")
Terms = Callable[[Row, Example], Iterator[list[str]]]  # a list for each of the example's units
View = Callable[[Corpus], csr_array]  # [unit, feature]


def _seen(row: Row, example: Example) -> tuple[str, tuple[int, ...]]:
    """The text and the tokens up to the last that is read. The tokens include whatever a chat template adds."""
    return row.text[example.seen[0] : example.seen[1]], example.ids[: example.read[-1] + 1]


def _words(row: Row, example: Example) -> Iterator[list[str]]:
    """Words and word pairs, and the model's own tokens, which also serve unspaced scripts."""
    text, ids = _seen(row, example)
    words = _WORD.findall(text.casefold())
    yield [*words, *map(" ".join, itertools.pairwise(words)), *(f"token {id_}" for id_ in ids)]


def _read_tokens(_: Row, example: Example) -> Iterator[list[str]]:
    ids = [example.ids[position] for position in example.read]
    yield [*map(str, ids), *map(str, itertools.pairwise(ids))]


def _ends(row: Row, example: Example) -> Iterator[list[str]]:
    """The first and last tokens that are read, and the last characters, each by its place."""
    text, ids = _seen(row, example)
    characters = END_CHARACTERS if row.ids is None else 0  # the model never saw the digits of a token id
    yield [
        *(f"last {back} {id_}" for back, id_ in enumerate(ids[::-1][:END_TOKENS])),
        *(f"first {place} {example.ids[position]}" for place, position in enumerate(example.read[:2])),
        *(f"ending {text[-count:]}" for count in range(1, characters + 1)),
    ]


def _ordered_pairs(row: Row, example: Example) -> Iterator[list[str]]:
    _, ids = _seen(row, example)
    yield [
        f"{first} {second}" for gap in range(1, WIDEST_PAIR + 1) for first, second in zip(ids, ids[gap:], strict=False)
    ]


def _character_class(character: str) -> str:
    return "A" if character.isupper() else "a" if character.isalpha() else "0" if character.isdigit() else character


def _token_and_neighbours(row: Row, example: Example) -> Iterator[list[str]]:
    """Each token's identity and shape, and what just precedes it: a causal model sees nothing later either."""
    # A text's label on its tokens can rest on any earlier word; a word's tag rests mostly on its neighbours.
    reach = NEAR_TOKENS if row.tags is None else 2
    shapes = [re.sub(r"(.)\1+", r"\1", "".join(map(_character_class, piece))) for piece in example.pieces]
    for index, (position, piece) in enumerate(zip(example.read, example.pieces, strict=True)):
        before = example.ids[max(position - reach, 0) : position][::-1]
        yield [
            f"token {example.ids[position]}",
            f"word {piece.strip().casefold()}",
            f"ending {piece[-1:]}",
            f"pair {before[:1]} {example.ids[position]}",
            *(f"shape {shapes[max(index - back, 0) : index + 1]}" for back in range(3)),
            *(f"before {min(back, 2)} {id_}" for back, id_ in enumerate(before)),
        ]


def _tfidf(train: Corpus, terms: Terms) -> View:
    def documents(corpus: Corpus) -> Iterator[list[str]]:
        return itertools.chain.from_iterable(map(terms, corpus.rows, corpus.examples, strict=True))

    vectoriser = TfidfVectorizer(analyzer=list, sublinear_tf=True, dtype=np.float32).fit(documents(train))
    return lambda corpus: csr_array(vectoriser.transform(documents(corpus)))


def _columns(train: Corpus, most: int | None = None) -> dict[int, int]:
    """A column for each token that is seen in `train`, or for those that the most texts hold."""
    holders = Counter(id_ for example in train.examples for id_ in set(example.ids[: example.read[-1] + 1]))
    return {id_: column for column, id_ in enumerate(sorted(holders, key=lambda id_: (-holders[id_], id_))[:most])}


def _places(train: Corpus) -> View:
    """How early (−1) or late (1) each token comes, so that "A before B" is linear however far apart they are."""
    columns = _columns(train)

    def view(corpus: Corpus) -> csr_array:
        cells = []
        for index, (row, example) in enumerate(zip(corpus.rows, corpus.examples, strict=True)):
            _, ids = _seen(row, example)
            places = np.linspace(-1, 1, len(ids)).tolist()
            cells += [(at, index, columns[id_]) for at, id_ in zip(places, ids, strict=True) if id_ in columns]
        values, *where = np.array(cells).reshape(-1, 3).T
        shape = len(corpus), len(columns)
        return csr_array(normalize(csr_array((values, np.array(where, np.int32)), shape, np.float32)))

    return view


def _whole_context(train: Corpus) -> View:
    """For each read token, the tokens that came anywhere before it, the recent ones weighing more."""
    columns = _columns(train, CONTEXT_VOCABULARY)

    def context(example: Example) -> csr_array:
        ids, read = example.ids[: example.read[-1]], np.array(example.read)
        latest = np.full((len(read), len(columns)), -1, np.int32)
        for position, id_ in enumerate(ids):
            if id_ in columns:
                latest[np.searchsorted(read, position, side="right"), columns[id_]] = position
        latest = np.maximum.accumulate(latest)
        weight = (1 + 1 / (1 + np.log(read[:, None] - latest))) / 8
        return csr_array(np.where(latest >= 0, weight, 0).astype(np.float32))

    return lambda corpus: vstack(list(map(context, corpus.examples)), format="csr")


def _views(train: Corpus) -> list[View]:
    if train.per_token:
        return [_tfidf(train, _token_and_neighbours), _whole_context(train)]
    views = [_tfidf(train, _words), _tfidf(train, _ends), _tfidf(train, _ordered_pairs), _places(train)]
    reads_a_part = any(row.read is not None for row in train.rows)
    return [*views, _tfidf(train, _read_tokens)] if reads_a_part else views


def _joined(blocks: Sequence[csr_array]) -> Features:
    return Features(hstack(blocks, format="csr"))


def fit_text_baseline(parts: Parts) -> tuple[Featuriser, Probe]:
    """The chosen view of a text, and the classifier fitted to it on `train`."""
    views, sample = _views(parts.train), parts.sample()
    blocks, folds = [view(sample) for view in views], parts.folds_of(sample)
    learner, every = linear_learner(sample.target), tuple(range(len(views)))
    choices = [*((index,) for index in every), every]
    candidates = ((choice, _joined([blocks[index] for index in choice])) for choice in choices)
    chosen, C = learner.choose(candidates, sample.labels, folds, GRID if sample.target.flagging else RIDGE_GRID)

    def load(corpus: Corpus) -> Features:
        return _joined([blocks[index] if corpus is sample else views[index](corpus) for index in chosen])

    return load, learner.fit(load(parts.train), parts.train.labels, C)
