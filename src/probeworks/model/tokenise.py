"""From rows to examples: token ids, the read mask, labels and the continuation."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from probeworks.common.errors import StudyError, listing
from probeworks.data.content import as_row, word_spans
from probeworks.data.labels import label_key
from probeworks.data.messages import is_chat
from probeworks.data.rows import OUTSIDE, Row
from probeworks.model.chat import ChatTemplate
from probeworks.model.chat_tokens import ChatTokeniser
from probeworks.model.example import Continuation, Example, Ids, shared_length
from probeworks.model.tokens import Tokens, encode

ROWS_PER_CALL = 2048


@dataclass
class Tokeniser:
    tokenizer: Any
    limit: int | None
    vocabulary: int
    classes: Sequence[str] = ()
    per_token: bool = False
    keep_pieces: bool = False
    skip_unlabelled: bool = False
    too_long: str = "error"
    chat_arguments: Mapping[str, Any] = field(default_factory=dict)
    as_generated: bool = False
    opened: bool = False  # whether a chat ends with the markup that invites the assistant's turn
    counts: Counter[str] = field(default_factory=Counter)  # rows cut, dropped or unread, and `CHAT_COUNTS`

    def first_token(self) -> int:
        """Position 0 is an outlier, so it gets a token that is never read."""
        marked = (self.tokenizer.bos_token_id, self.tokenizer.eos_token_id, self.tokenizer.sep_token_id)
        known = [id_ for id_ in marked if id_ is not None]
        return known[0] if known else self._encode(["\n"], markup=False)["input_ids"][0][-1]

    def _encode(self, strings: list[str], *, markup: bool) -> Any:
        return encode(self.tokenizer, strings, markup=markup)

    @cached_property
    def chats(self) -> ChatTokeniser:
        self._encode([""], markup=True)  # which needs a tokenizer
        return ChatTokeniser(ChatTemplate(self.tokenizer, self.chat_arguments), self.as_generated, self.counts)

    def _chat_tokens(self, row: Row) -> Tokens:
        try:
            tokens = self.chats(row, invites_reply=self.opened or bool(row.answers))
        except ValueError as error:
            raise StudyError(f"{row.place}: {error}") from error
        if self.opened:
            opening = self._encode([tokens.opening], markup=True)["input_ids"][0]
            tokens.ids, tokens.offsets = (*tokens.ids, *opening), np.pad(tokens.offsets, [(0, len(opening)), (0, 0)])
        if tokens.offsets[0].any():  # a template that starts with content
            tokens.ids, tokens.offsets = (self.first_token(), *tokens.ids), np.pad(tokens.offsets, [(1, 0), (0, 0)])
            tokens.added, tokens.prompt = 1, tokens.prompt and tokens.prompt + 1
        return tokens

    def _tokens(self, rows: Sequence[Row]) -> Iterator[Tokens]:
        plain = [row.text for row in rows if row.ids is None and row.chat is None]
        if plain:
            encoded, first = self._encode(plain, markup=False), self.first_token()
            pending = zip(encoded["input_ids"], encoded["offset_mapping"], strict=True)
        for row in rows:
            if row.ids is not None:
                if not all(0 <= id_ < self.vocabulary for id_ in row.ids):
                    raise StudyError(f"{row.place}: token ids must lie between 0 and {self.vocabulary - 1}.")
                yield Tokens(tuple(row.ids), np.array(word_spans(row.ids)))
            elif row.chat is not None:
                yield self._chat_tokens(row)
            else:
                ids, offsets = next(pending)
                yield Tokens((first, *ids), np.array([(0, 0), *offsets]), row.text, 1)

    def _continuation(self, row: Row, tokens: Tokens) -> Continuation:
        """Answers are tokenised with what precedes them: a word's tokens depend on its leading space."""
        chat, prompt = row.chat is not None, tokens.opening + row.prompt
        endings = [prompt + row.answers[label_key(name)] for name in self.classes]
        text = list(tokens.ids[tokens.added :])
        whole = self._encode([tokens.seen + ending for ending in endings], markup=chat)["input_ids"]
        if all(ids[: len(text)] == text for ids in whole):
            tails = [tuple(ids[len(text) :]) for ids in whole]
        else:  # the prompt would fuse with the text's last token, which the probe reads
            tails = [tuple(ids) for ids in self._encode(endings, markup=chat)["input_ids"]]
        shared = min(shared_length(min(tails), max(tails)), min(map(len, tails)) - 1)
        if shared < 0 or len(set(tails)) < len(tails):
            raise StudyError(f"{row.place}: behaviour.answers must differ from one another, and none be empty.")
        return Continuation(tails[0][:shared], tuple(tail[shared:] for tail in tails), self._class_of(row))

    def _class_of(self, row: Row) -> int:
        """For a number, that of the nearest among the behaviour's answers."""
        if not row.numbers:
            return self.classes.index(row.label or "")
        return min(range(len(self.classes)), key=lambda at: abs(float(self.classes[at]) - row.numbers[0]), default=0)

    def _kept(self, row: Row, tokens: Tokens, continuation: Continuation | None) -> np.ndarray | None:
        """The positions that fit the length limit, or None to drop the row."""
        length = len(tokens.ids)
        after = len(continuation.prompt) + max(map(len, continuation.answers)) - 1 if continuation else 0
        if self.limit is None or length + after <= self.limit:
            return np.arange(length)
        room = self.limit - after
        if self.too_long == "error" or room < 2:
            raise StudyError(
                f"{row.place} takes {length + after} tokens, and the limit is {self.limit}. "
                "Shorten it, or set data.too_long to drop, keep_start or keep_end."
            )
        if self.too_long == "drop":
            self.counts["dropped"] += 1
            return None
        self.counts["cut"] += 1
        return np.arange(room) if self.too_long == "keep_start" else np.r_[0, length - room + 1 : length]

    def _token_labels(self, row: Row, tokens: Tokens) -> tuple[np.ndarray, np.ndarray]:
        """Each token's class (-1 leaves it out) and span."""
        outside = -1 if self.skip_unlabelled or OUTSIDE not in self.classes else self.classes.index(OUTSIDE)
        labels, spans = np.full(len(tokens.ids), outside), np.full(len(tokens.ids), -1)
        for number, (start, end, name) in enumerate(row.tags or ()):
            inside = tokens.touching([(start, end)])
            labels[inside], spans[inside] = -1 if name is None else self.classes.index(name), number
        return labels, spans

    def _example(self, row: Row, tokens: Tokens) -> Example | None:
        continuation = self._continuation(row, tokens) if row.answers else None
        kept = self._kept(row, tokens, continuation)
        if kept is None:
            return None
        read = tokens.touching([(0, len(row.text))] if row.read is None else row.read)
        if row.at_prompt_end:
            read = np.arange(len(read)) == len(read) - 1
        if row.tags is not None:
            classes, spans = self._token_labels(row, tokens)
            read &= classes >= 0
        positions = np.flatnonzero(read[kept])
        if not len(positions):
            if row.tags is None and len(kept) == len(tokens.ids):
                raise StudyError(f"{row.place}: there is no token to read. Check the text and data.read.")
            self.counts["unread"] += 1
            return None
        labels: Ids = ()
        if row.tags is not None:
            labels = tuple(classes[kept][positions].tolist())
        elif row.label is not None or row.numbers:
            labels = (self._class_of(row),) * (len(positions) if self.per_token else 1)
        so_far = tokens.offsets[kept][: positions[-1] + 1]
        so_far = so_far[so_far[:, 0] < so_far[:, 1]]  # without markup
        pieces = _pieces(row.text, tokens.offsets[kept][positions]) if self.keep_pieces else ()
        if self.keep_pieces and row.at_prompt_end:
            pieces = (self.tokenizer.decode(tokens.ids[-1]),)
        return Example(
            tuple(np.array(tokens.ids)[kept].tolist()),
            tuple(positions.tolist()),
            labels,
            row.group,
            continuation,
            {n: tuple(np.flatnonzero(tokens.touching(s)[kept]).tolist()) for n, s in row.marks.items()},
            () if row.tags is None else tuple(spans[kept][positions].tolist()),
            pieces,
            (int(so_far.min()), int(so_far.max())) if len(so_far) else (0, 0),
            int(np.searchsorted(kept, _prompt_tokens(row, tokens))),
        )

    def __call__(self, rows: Sequence[Row]) -> list[Example | None]:
        """An example for each row, or None where it is dropped."""
        chunks = (rows[start : start + ROWS_PER_CALL] for start in range(0, len(rows), ROWS_PER_CALL))
        return [self._example(r, t) for chunk in chunks for r, t in zip(chunk, self._tokens(chunk), strict=True)]


def _prompt_tokens(row: Row, tokens: Tokens) -> int:
    """How many come before the answer, or 0 if there is none."""
    if row.answer is None:
        return 0
    answered = np.flatnonzero(tokens.touching([(row.answer, len(row.text))]))
    return min([*answered[:1], tokens.prompt or len(tokens.ids)])


def _pieces(text: str, offsets: np.ndarray) -> tuple[str, ...]:
    """The text of each token. A character that is split over several tokens goes with the first."""
    pieces, done, previous = [], 0, 0
    for start, end in offsets.tolist():
        if start < previous:  # a template may sort a call's arguments
            done = start - 1
        pieces.append((" " if done and start > done else "") + text[max(start, done) : end])
        done, previous = max(done, end), start
    return tuple(pieces)


def rows_from(inputs: Any) -> list[Row]:
    """The API's inputs: texts, lists of token ids or chats, in a list or a Series; or one text or one chat."""
    inputs = [inputs] if is_chat(inputs) else inputs
    if isinstance(inputs, Mapping) or hasattr(inputs, "columns"):  # going through it would give the columns' names
        raise StudyError(
            f"Expected texts, and got a {type(inputs).__name__} with {listing(inputs)}. Pass one of its columns, "
            "or give a DataFrame to probeworks.score."
        )
    items = [inputs] if isinstance(inputs, str) else inputs.tolist() if hasattr(inputs, "tolist") else list(inputs)
    if items and all(isinstance(item, dict) and not is_chat(item) for item in items):
        items = [items]
    rows = []
    for number, item in enumerate(items):
        try:
            row = Row(item) if isinstance(item, str) else as_row(item.tolist() if hasattr(item, "tolist") else item)
            if not row.text or not (isinstance(item, str) or hasattr(item, "__len__")):
                raise ValueError("expected a text, a list of token ids or a chat, and not an empty one.")
        except ValueError as error:
            raise StudyError(f"Input {number}: {error}") from error
        rows.append(replace(row, number=number, place=f"Input {number}"))
    return rows
