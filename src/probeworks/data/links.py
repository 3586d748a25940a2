"""The ways in which two rows can be related, each as pairs of row indices."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from probeworks.data.chat import CONTENT, USER, Span
from probeworks.data.duplicates import near_pairs, normalise, plain_words, without_boilerplate
from probeworks.data.rows import Row

COMMON_SHARE, COMMON_ROWS = 0.1, 20  # what more rows than both of these hold is a constant or a category
FEW_NAMES, FEW_PASSAGES = 20, 10  # a field with no more values than this, short or long, holds categories
SENTENCE_CHARACTERS = 30
STOCK_CHARACTERS = 16  # unrelated chats share turns shorter than this, such as "Thank you!"
FIRST_ID_CHARACTER = 0x10000
_SENTENCE_END = re.compile(r"(?<=[.!?:;])\s|[\n\u3002]")


@dataclass(frozen=True)
class Links:
    """The pairs [link, 2] of rows that one kind of relation ties. Without `strength` [link], none may be dropped."""

    kind: str  # group, pair, copy, same_input, near_copy, field, turn or sentence
    pairs: np.ndarray
    strength: np.ndarray | None = None
    name: str = ""  # of the field, or of the turn's role


def most_holders(rows: int) -> float:
    """How many of so many rows can share something before it counts as common to the dataset."""
    return max(COMMON_SHARE * rows, COMMON_ROWS)


def _words(row: Row, span: Span) -> list[str]:
    """A token id becomes one character, so that changing it is one edit."""
    text = row.text[span[0] : span[1]]
    if row.ids is None:
        return plain_words(text)
    return [chr(FIRST_ID_CHARACTER + int(id_) % 1_000_000) for id_ in text.split()]


def whole_text(row: Row) -> str:
    """What two rows have in common if they are copies."""
    return normalise(row.text) if row.ids is None else row.text


def _same(keys: Sequence[Hashable]) -> np.ndarray:
    """Links each row to the first one with its key."""
    first: dict[Hashable, int] = {}
    pairs = [(first.setdefault(key, i), i) for i, key in enumerate(keys) if key]
    return np.array([pair for pair in pairs if pair[0] != pair[1]], int).reshape(-1, 2)


def _sharing(kind: str, strengths: Mapping[tuple[int, ...], float], name: str = "") -> Links:
    """Links the rows of each set to its first, all as strongly."""
    pairs = [(holders[0], other) for holders in strengths for other in holders[1:]]
    strength = np.repeat(list(strengths.values()), [len(holders) - 1 for holders in strengths])
    return Links(kind, np.array(pairs, int).reshape(-1, 2), strength, name)


def certain_links(rows: Sequence[Row], texts: Sequence[str]) -> list[Links]:
    """Given groups, copies, and rows that the model cannot tell apart. `texts` holds each row's `whole_text`."""
    groups = _same([row.given_group and row.given_group.casefold() for row in rows])
    records = _same([(row.source, row.record or row.number) for row in rows])  # a pair, items, or a prompt's samples
    seen = []
    for row, text in zip(rows, texts, strict=True):
        is_whole = row.seen == (0, len(row.text)) and row.ids is None
        seen.append(text if is_whole else "".join(_words(row, row.seen)))
    inputs = _same(seen)
    is_new = np.array([texts[first] != texts[second] for first, second in inputs.tolist()], bool)
    return [
        Links("group", groups),
        Links("pair", records),
        Links("copy", _same(texts)),
        Links("same_input", inputs[is_new]),
    ]


def near_copy_links(rows: Sequence[Row]) -> Links:
    """Rows whose own words, as far as the model has seen them, are the same or a few edits apart."""
    seen = [_words(row, row.seen) for row in rows]
    holder = {"".join(words): index for index, words in enumerate(seen)}
    whole = sorted(holder)  # so that the links do not depend on the order of the file
    indices = np.array([holder[text] for text in whole])
    own = without_boilerplate([seen[index] for index in indices], most_holders(len(whole)))
    near, strength = near_pairs(own, whole)
    equal = _same(own)
    equal_strength = np.array([2.0 * len(own[index]) for index in equal[:, 0]])
    pairs, first = np.unique(np.concatenate([equal, near]), axis=0, return_index=True)
    return Links("near_copy", indices[pairs], np.concatenate([equal_strength, strength])[first])


def _pieces(row: Row) -> Iterator[tuple[tuple[str, str], Span]]:
    """Each field or turn, with its kind and name. The user's first turn is the question, and stands apart."""
    for name, spans in row.fields.items():
        yield ("field", name), spans[0]
    roles = row.chat.roles if row.chat else []
    for (turn, kind), span in row.chat.passages().items() if row.chat else ():
        name = "first user" if USER in roles and turn == roles.index(USER) else roles[turn]
        yield ("turn", name if kind == CONTENT else kind.replace("_", " ")), span


def _relating_values(kind: str, holders: Mapping[str, set[int]]) -> set[str]:
    """Of one field's values, those that are neither categories nor stock phrases."""
    are_names = np.median([len(value) for value in holders]) < SENTENCE_CHARACTERS
    if len(holders) <= (FEW_NAMES if are_names else FEW_PASSAGES):
        return set()
    counts = np.array([len(rows) for rows in holders.values()])
    is_repeated_by_design = counts[counts > 1].sum() > counts.sum() / 2
    if kind == "field" or is_repeated_by_design:
        return set(holders)
    return {value for value in holders if len(value) >= STOCK_CHARACTERS}


def shared_piece_links(rows: Sequence[Row]) -> list[Links]:
    """Links for each template field and chat role, the most telling first. A long, rare value links strongly."""
    by_piece: dict[tuple[str, str], dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for index, row in enumerate(rows):
        for piece, (start, end) in _pieces(row):
            if value := normalise(row.text[start:end]):
                by_piece[piece][value].add(index)
    # One row's premise can be another's hypothesis, so a value links its rows whichever field holds it.
    holders: dict[str, set[int]] = defaultdict(set)
    homes: dict[str, tuple[str, str]] = {}
    for piece, values in sorted(by_piece.items()):
        for value in _relating_values(piece[0], values):
            holders[value] |= values[value]
            homes.setdefault(value, piece)
    strengths: dict[tuple[str, str], dict[tuple[int, ...], float]] = defaultdict(lambda: defaultdict(float))
    for value, held in sorted(holders.items()):
        if 1 < len(held) <= most_holders(len(rows)):
            strengths[homes[value]][tuple(sorted(held))] += len(value) / len(held)
    links = [_sharing(kind, shared, name) for (kind, name), shared in sorted(strengths.items())]
    return sorted(links, key=lambda kind: -float(np.median(np.asarray(kind.strength))))


def shared_sentence_links(rows: Sequence[Row]) -> Links:
    """Rows that share sentences or lines, as when a passage and a claim were joined before the file was saved."""
    holders: dict[str, set[int]] = defaultdict(set)
    for index, row in enumerate(rows):
        for sentence in _SENTENCE_END.split(row.text if row.ids is None else ""):
            if len(sentence) >= SENTENCE_CHARACTERS and len(plain := normalise(sentence)) >= SENTENCE_CHARACTERS:
                holders[plain].add(index)
    strengths: dict[tuple[int, ...], float] = defaultdict(float)
    for sentence, held in holders.items():
        if 1 < len(held) <= most_holders(len(rows)):
            strengths[tuple(sorted(held))] += len(sentence)
    return _sharing("sentence", strengths)
