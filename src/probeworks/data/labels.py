"""Class names in any spelling, word tags, and which class is flagged."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from probeworks.common.errors import StudyError, listing
from probeworks.config.data import Data
from probeworks.data.content import SPREADSHEET_ERROR, labelled_spans, word_spans
from probeworks.data.nesting import RIGHT, WRONG
from probeworks.data.numbers import COMMA, POINT, as_number
from probeworks.data.records import Column, Record, cell_word, decoded_list
from probeworks.data.rows import OUTSIDE, Row

MOST_CLASSES = 50
_OBVIOUS_POSITIVE = [("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"), (RIGHT, WRONG)]
_MISSING = {"na", "n/a", "n.a.", "nan", "null", "<na>"}
# These are classes in their own right only among few others: `unknown` against `known`, or the tag of a dash.
_UNSURE = {"unknown", "unlabelled", "unlabeled", "missing", "tbd", "?", "-", "--", "—", "–", "."}
_MISSING_CODES = {"-1", "-9", "-99", "-100", "-999", "99", "999"}
ROWS_TO_FLAG = 20  # a class is flagged unasked only if this many rows hold it, where any is that common
_TAG = re.compile(r"([BIESLU])-(.+)")


def label_key(label: str) -> str:
    return " ".join(cell_word(label).casefold().split())


class Labeller:
    """Applies the map and the ignore list, and remembers how each class was spelt."""

    def __init__(self) -> None:
        self.spellings: dict[str, Counter[str]] = {}
        self.first_seen: dict[str, str] = {}  # the place and column of each class's first label

    def key(self, written: str, data: Data) -> str | None:
        """The class of a written label, or None if it is ignored."""
        mapped = next((new for old, new in data.label_map.items() if label_key(old) == label_key(written)), written)
        if any(label_key(ignored) in (label_key(written), label_key(mapped)) for ignored in data.ignore):
            return None
        key = OUTSIDE if label_key(mapped) == label_key(OUTSIDE) else label_key(mapped)
        self.spellings.setdefault(key, Counter())[mapped] += 1
        return key

    def label(self, row: Row, record: Record, text: Column, data: Data, removed: Sequence[int]) -> bool:
        """Give the row its label or tags. False if it is to be left out."""
        cell = decoded_list(record[data.label_column])
        if not isinstance(cell, list):
            row.label = self.key(cell_word(cell) if "" in data.ignore else record.word(data.label_column), data)
        else:
            is_spans = not cell or isinstance(cell[0], list | tuple | dict)
            spans = (
                labelled_spans(record, data.label_column, row, removed)
                if is_spans
                else _tagged_words(record, text, data.label_column, cell)
            )
            row.tags = [(start, end, self.key(name, data)) for start, end, name in spans]
            row.has_untagged = data.unlabelled == "negative" and _leaves_text_out(row.text, spans)
        for key in row.classes - self.first_seen.keys():
            self.first_seen[key] = f"{record.place}, column {data.label_column!r}"
        return row.label is not None or row.tags is not None

    def refuse_missing(self, rows: Sequence[Row], data: Data) -> None:
        """A label that stands for "no label" is a class only if the study names it as one."""
        named = map(label_key, [*data.label_map.values(), data.positive or ""])
        keys = {key for row in rows for key in row.classes}
        missing = _missing_labels(keys, tagged=rows[0].tags is not None) - set(named)
        if places := [place for key, place in self.first_seen.items() if key in missing]:
            names = sorted(map(self.name, missing))
            kept = ", ".join(f"{name!r}: {name!r}" for name in names)
            raise StudyError(
                f"{places[0]}: {listing(names)} may stand for a missing label. To leave such labels out, set "
                f"data.ignore: [{listing(names)}]. To keep them as classes, set data.label_map: {{{kept}}}."
            )

    def name(self, key: str) -> str:
        spellings = self.spellings.get(key)
        return key if key == OUTSIDE or not spellings else min(spellings, key=lambda s: (-spellings[s], s))

    def respell(self, rows: Sequence[Row]) -> list[str]:
        """Write each class in its commonest spelling, and say which spellings were merged."""
        names = {key: self.name(key) for key in self.spellings}
        for row in rows:
            row.label = None if row.label is None else names[row.label]
            row.tags = row.tags and [(s, e, None if key is None else names[key]) for s, e, key in row.tags]
        merged = [sorted(spellings) for spellings in self.spellings.values() if len(spellings) > 1]
        return [f"The labels {listing(spellings)} were read as one class." for spellings in merged]


def _leaves_text_out(text: str, spans: Sequence[tuple[int, int, str]]) -> bool:
    covered = 0
    for start, end, _ in sorted(spans):
        if text[covered:start].strip():
            return True
        covered = max(covered, end)
    return bool(text[covered:].strip())


def is_missing(label: str) -> bool:
    """Does it stand for no label, whatever the others are?"""
    return label_key(label) in _MISSING or bool(SPREADSHEET_ERROR.fullmatch(label.upper()))


def _missing_labels(keys: set[str], *, tagged: bool) -> set[str]:
    missing = set(filter(is_missing, keys))
    doubtful = keys & (_UNSURE | _MISSING_CODES | {"none"})
    real = keys - missing - doubtful - {OUTSIDE}
    # Beside 0, 1, 2... or yes and no, anything doubtful is a code. Beside 1 alone, -1 is the other class.
    is_counted = len(real) > 1 and real in ({str(first + n) for n in range(len(real))} for first in (0, 1))
    if is_counted or any(real == set(pair) for pair in _OBVIOUS_POSITIVE):
        return missing | doubtful
    if real == {"1"} and "-1" in doubtful:
        return missing | doubtful - {"-1"}
    return missing if tagged or len(real) < 2 else missing | doubtful & _UNSURE


def _tagged_words(record: Record, text: Column, label: Column, tags: list) -> list[tuple[int, int, str]]:
    """One span for each word, but one for a whole entity under a BIO-style scheme."""
    words = decoded_list(record[text])
    words = words.split() if isinstance(words, str) and " ".join(words.split()) == words.strip() else words
    if not isinstance(words, list) or len(words) != len(tags):
        raise record.error(label, f"{len(tags)} tags need as many words in a list, or between single spaces.")
    spans: list[tuple[int, int, str]] = []
    for (start, end), tag in zip(word_spans(words), map(cell_word, tags), strict=True):
        scheme = _TAG.fullmatch(tag)
        if not tag:
            raise record.error(label, "a word has no tag.")
        if scheme and scheme[1] in "IEL" and spans and spans[-1][2] == scheme[2]:
            start = spans.pop()[0]
        spans.append((start, end, scheme[2] if scheme else tag))
    return spans


def looks_continuous(labels: Collection[str]) -> bool:
    """Are these distinct labels numbers, and too many or too fine to be the codes of classes?"""
    if len(labels) <= 10 or any(as_number(label, POINT) is as_number(label, COMMA) is None for label in labels):
        return False
    return len(labels) > MOST_CLASSES or any(not label.lstrip("+-").isdigit() for label in labels)


def check_classes(counts: Counter[str], column: Column) -> None:
    if looks_continuous(counts):
        raise StudyError(
            f"The labels in column {column!r} look continuous ({len(counts)} values: {listing(counts, 4)}). "
            "Set data.target: number to predict them."
        )
    if len(counts) > MOST_CLASSES:
        raise StudyError(
            f"Column {column!r} has {len(counts)} classes ({listing(counts, 4)}); the limit is {MOST_CLASSES}. "
            "Check data.label, or merge classes with data.label_map."
        )
    if len(counts) < 2:
        raise StudyError(
            f"Column {column!r} holds a single class ({listing(counts)}), and a probe needs two. "
            "Add rows of another class, or check data.label, data.where and data.ignore."
        )


def flagged_classes(counts: Counter[str], positive: str | None, *, tagged: bool) -> list[str]:
    by_key = {label_key(name): name for name in counts}
    if positive is not None:
        if label_key(positive) not in by_key:
            raise StudyError(f"data.positive is {positive!r}, but the labels are {listing(counts)}. Name one of them.")
        return [by_key[label_key(positive)]]
    for pair in _OBVIOUS_POSITIVE:
        if set(pair) == set(by_key) - ({label_key(OUTSIDE)} if tagged else set()):
            return [by_key[pair[1]]]
    if tagged and OUTSIDE in counts:
        return sorted(set(counts) - {OUTSIDE})
    if len(counts) > 2:
        return [min(counts, key=lambda name: (counts[name] < ROWS_TO_FLAG, counts[name], name))]
    raise StudyError(f"The labels are {listing(sorted(counts))}. Say which to flag with data.positive.")
