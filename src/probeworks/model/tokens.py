"""Between text and token ids, keeping track of the characters that each token stands for."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from probeworks.common.errors import StudyError
from probeworks.data.chat import Span
from probeworks.model.example import Ids

MOST_BYTES_IN_CHARACTER = 4
_ENCODING = threading.Lock()  # a tokenizer keeps each call's options on itself


@dataclass
class Tokens:
    """Of one row."""

    ids: Ids
    offsets: np.ndarray  # [token, 2]: its characters in the row's text; none for markup and the first token
    seen: str = ""  # the string that was tokenised
    added: int = 0  # tokens put in front of it
    prompt: int | None = None  # tokens before a chat's answer, where that is not just all before its text
    opening: str = ""  # the markup that would invite the assistant's next turn

    def touching(self, spans: Sequence[Span]) -> np.ndarray:
        """[token]: does it share a character with one of these spans?"""
        starts, ends = self.offsets.T
        edges = np.array([span for span in spans if span[0] < span[1]], int).reshape(-1, 2)
        begun = np.searchsorted(np.sort(edges[:, 0]), ends)
        over = np.searchsorted(np.sort(edges[:, 1]), starts, side="right")
        return (begun > over) & (starts < ends)


def encode(tokenizer: Any, strings: list[str], *, markup: bool) -> Any:
    """`input_ids` and `offset_mapping` for each string. Without `markup`, "<|endoftext|>" in one is just text."""
    if tokenizer is None:
        raise StudyError("This model has no tokenizer. Pass one to load_model, or give token ids.")
    with _ENCODING:
        return tokenizer(
            strings,
            add_special_tokens=False,
            split_special_tokens=not markup,
            return_offsets_mapping=True,
            return_attention_mask=False,
            verbose=False,
        )


class Detokeniser:
    """The text of a sequence's new tokens, as they come. `last_id` precedes them."""

    def __init__(self, tokenizer: Any, last_id: int) -> None:
        self.tokenizer, self.ids, self.shown = tokenizer, [last_id], 1

    def text(self, token: int, *, is_last: bool = False) -> str:
        """Decoded after the token before it, which decides its space. Half a character waits for the rest."""
        if self.tokenizer is None:
            return f" {token}"
        self.ids.append(token)
        before, after = (
            self.tokenizer.decode(ids, clean_up_tokenization_spaces=False) for ids in (self.ids[: self.shown], self.ids)
        )
        if after.endswith("\ufffd") and len(self.ids) - self.shown < MOST_BYTES_IN_CHARACTER and not is_last:
            return ""
        self.ids = self.ids[self.shown :]
        self.shown = len(self.ids)
        return after[len(before) :]


def decode(tokenizer: Any, last_id: int, ids: Sequence[int]) -> tuple[str, np.ndarray]:
    """The text of tokens that follow `last_id`, and each one's characters in it [token, 2]."""
    detokeniser = Detokeniser(tokenizer, last_id)
    pieces = [detokeniser.text(id_, is_last=at == len(ids)) for at, id_ in enumerate(ids, 1)]
    ends = np.cumsum(list(map(len, pieces)), dtype=int)
    starts = ends - list(map(len, pieces))
    # The first bytes of a character stand for it too.
    return "".join(pieces), np.column_stack([starts, np.maximum(ends, starts + 1).clip(max=ends[-1])])
