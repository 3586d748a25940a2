"""Finding copies and near-copies of texts without comparing all pairs."""

import itertools
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cpdist

ORDERINGS = 24
NEIGHBOURS = 2
MOST_EDITS = 50
BOILERPLATE_WORDS = 5  # a run this long that many texts hold says nothing about any of them
_IGNORED = r"\s_!-/:-@\[-`{-~\u00a1\u00ab\u00bb\u00bf\u200b-\u206f\u3001\u3002\ufeff"
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u9fff"  # Thai, Japanese and Chinese, where each character counts as a word
_WORD = re.compile(f"[^{_IGNORED}{_UNSPACED}]+|[{_UNSPACED}]")


def plain_words(text: str) -> list[str]:
    """The words without letter case and punctuation, unless that is all the text has."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return _WORD.findall(folded) or [folded.strip()]


def normalise(text: str) -> str:
    """The text without letter case, spacing and punctuation."""
    return "".join(plain_words(text))


def without_boilerplate(texts: Sequence[Sequence[str]], most_holders: float) -> list[str]:
    """Each text's words, joined, less every run of them that more than `most_holders` texts have."""
    counts = np.array([len(words) for words in texts])
    owners = np.repeat(np.arange(len(texts)), counts)
    codes = pd.factorize(np.fromiter(itertools.chain.from_iterable(texts), object))[0].astype(np.uint64)
    starts = np.flatnonzero(owners[: 1 - BOILERPLATE_WORDS] == owners[BOILERPLATE_WORDS - 1 :])
    hashes = np.zeros(len(starts), np.uint64)
    for step in range(BOILERPLATE_WORDS):
        hashes = hashes * np.uint64(0x9E3779B97F4A7C15) + codes[starts + step]
    runs = pd.factorize(hashes)[0]
    holders = np.bincount(pd.unique(runs * len(texts) + owners[starts]) // len(texts))
    common = starts[holders[runs] > most_holders]
    is_own = np.ones(len(codes), bool)
    for step in range(BOILERPLATE_WORDS):
        is_own[common + step] = False
    kept = np.split(is_own, np.cumsum(counts)[:-1])
    return ["".join(itertools.compress(words, own.tolist())) for words, own in zip(texts, kept, strict=True)]


def allowed_edits(length: np.ndarray) -> np.ndarray:
    """One per 10 characters up to three, then one per 20."""
    return np.clip(length // 20, np.minimum(length // 10, 3), MOST_EDITS)


def _candidates(texts: Sequence[str]) -> np.ndarray:
    """[pair, 2]. Sorting by MinHash puts similar texts side by side, so each meets a fixed number of others."""
    lengths = np.array([len(text) for text in texts])
    usable = np.flatnonzero(allowed_edits(lengths) > 0)
    if len(usable) < 2:
        return np.empty((0, 2), int)
    codes = np.frombuffer("".join(texts[i] + "\0\0" for i in usable.tolist()).encode("utf-32-le"), np.uint32)
    trigrams = (codes[:-2] * np.uint32(0x01000193) ^ codes[1:-1]) * np.uint32(0x9E3779B1) ^ codes[2:]
    trigrams[codes[:-2] == 0] = 0  # those that straddle two texts; zero is hashed to the maximum below
    starts = np.concatenate([[0], np.cumsum(lengths[usable] + 2)[:-1]])
    multipliers = np.random.default_rng(0).integers(2**31, size=(ORDERINGS, 3), dtype=np.uint32) * 2 + 1
    candidates = []
    for ordering in multipliers:
        order = usable[np.lexsort([np.minimum.reduceat(~(trigrams * m), starts) for m in ordering])]
        for step in range(1, NEIGHBOURS + 1):
            first, second = np.sort([order[:-step], order[step:]], axis=0)
            candidates.append(first * len(texts) + second)
    return np.column_stack(np.divmod(np.unique(np.concatenate(candidates)), len(texts)))


def _edits(texts: Sequence[str], pairs: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """For each pair; infinite where the lengths alone are further apart than allowed."""
    strings, lengths = np.array(texts, object), np.array([len(text) for text in texts])
    close = np.abs(lengths[pairs[:, 0]] - lengths[pairs[:, 1]]) <= allowed
    first, second = pairs[close].T
    edits = np.full(len(pairs), np.inf)
    edits[close] = cpdist(strings[first], strings[second], scorer=Levenshtein.distance, score_cutoff=MOST_EDITS).ravel()
    return edits


def near_pairs(own: Sequence[str], whole: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Index pairs [pair, 2] of normalised texts that are a few edits apart, and their characters per edit.

    `own` is `whole` without its boilerplate, which earns a pair no edits.
    """
    pairs = _candidates(own)
    lengths = np.array([len(text) for text in own], int)[pairs].max(axis=1)
    allowed = allowed_edits(lengths)
    edits = _edits(own, pairs, allowed)
    if list(own) != list(whole):  # boilerplate can take a common first word with it from one text of a pair
        edits = np.minimum(edits, _edits(whole, pairs, allowed))
    near = edits <= allowed
    return pairs[near], lengths[near] / np.maximum(edits[near], 0.5)
