"""Finding copies and near-copies of texts without comparing all pairs."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cpdist

ORDERINGS = 24
NEIGHBOURS = 2
MOST_EDITS = 50
_IGNORED = re.compile(r"[\s_!-/:-@\[-`{-~\u00a1\u00ab\u00bb\u00bf\u200b-\u206f\u3001\u3002\ufeff]+")


def normalise(text: str) -> str:
    """The text without letter case, spacing and punctuation, unless that is all it has."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return _IGNORED.sub("", folded) or folded.strip()


def allowed_edits(length: np.ndarray) -> np.ndarray:
    """One per 10 characters up to three, then one per 20."""
    return np.clip(length // 20, np.minimum(length // 10, 3), MOST_EDITS)


def near_pairs(texts: Sequence[str]) -> np.ndarray:
    """Index pairs of normalised texts that are a few edits apart.

    Sorting by MinHash puts similar texts side by side, so each is compared with a fixed number of others.
    """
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
            close = np.abs(lengths[first] - lengths[second]) <= allowed_edits(lengths[first])
            candidates.append(first[close] * len(texts) + second[close])
    first, second = np.divmod(np.unique(np.concatenate(candidates)), len(texts))
    strings = np.array(texts, object)
    edits = cpdist(strings[first], strings[second], scorer=Levenshtein.distance, score_cutoff=MOST_EDITS)
    near = edits.ravel() <= allowed_edits(np.minimum(lengths[first], lengths[second]))
    return np.column_stack([first[near], second[near]])
