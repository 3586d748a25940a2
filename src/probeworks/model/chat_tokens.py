"""A chat's tokens, as the model saw them. A chat that it cannot be given whole is a ValueError."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from probeworks.data.chat import ASSISTANT, CONTENT, REASONING, THINK, THINK_END, USER, Chat, Piece, Span, Turn
from probeworks.data.rows import Row
from probeworks.model.chat import ChatTemplate, Rendering
from probeworks.model.tokens import Tokens, decode, encode

CHAT_COUNTS = {
    "forgotten_reasoning": "earlier turns lose their reasoning, as they do in use",
    "tagged_reasoning": "chats have their reasoning put in <think> tags, for want of a field",
    "unshown_tools": "chats have tools whose definitions are left out",
    "retokenised": "chats have token ids that do not spell their text, and are tokenised anew",
}
_KINDS = {REASONING: "reasoning", CONTENT: "text"}


@dataclass
class _Encoded:
    rendering: Rendering
    ids: list[int]
    offsets: np.ndarray  # [token, 2], in the rendering's text


def _in_own_text(offsets: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """From tokens' characters in a rendering to those in the chat's text. `sources` is `Rendering.sources`."""
    own, in_own_text = np.flatnonzero(sources >= 0), np.zeros_like(offsets)
    first, beyond = np.searchsorted(own, offsets.T)
    has_any = first < beyond
    in_own_text[has_any, 0] = sources[own[first[has_any]]]
    in_own_text[has_any, 1] = sources[own[beyond[has_any] - 1]] + 1
    return in_own_text


def opens_reasoning(prompt: str) -> bool:
    """Does the generation prompt write the opening tag, so that the model's own text has none?"""
    return prompt.rstrip().endswith(THINK)


def _dropped(piece: Piece) -> ValueError:
    what = f"the {_KINDS.get(piece.kind, 'tool calls')} of turn {piece.turn + 1} ({piece.role})"
    remedy = "data.as_generated: true or data.chat_arguments" if piece.kind == REASONING else "data.chat_arguments"
    return ValueError(
        f"the model's chat template cannot hold this chat: it drops or rewrites {what}, so the model would not see it. "
        f"Keep it with {remedy}, or remove it."
    )


@dataclass
class ChatTokeniser:
    template: ChatTemplate
    as_generated: bool
    counts: Counter[str]

    def _plain(self, text: str, *, markup: bool) -> tuple[list[int], np.ndarray]:
        encoded = encode(self.template.tokenizer, [text], markup=markup)
        return encoded["input_ids"][0], np.array(encoded["offset_mapping"][0], int).reshape(-1, 2)

    def _encoded(self, rendering: Rendering) -> _Encoded:
        """A quoted special token is spelt out, after a line end so that SentencePiece puts no space before it."""
        ids, offsets = self._plain(rendering.text, markup=True)
        is_quoted = Tokens(tuple(ids), offsets).touching(rendering.quotes)
        is_quoted &= np.isin(ids, self.template.special_ids)
        if not is_quoted.any():
            return _Encoded(rendering, ids, offsets)
        spelt: list[tuple[int, Span]] = []
        for id_, (start, end), quoted in zip(ids, offsets.tolist(), is_quoted, strict=True):
            if not quoted:
                spelt.append((id_, (start, end)))
                continue
            own_ids, own_offsets = self._plain("\n" + rendering.text[start:end], markup=False)
            for own_id, (first, last) in zip(own_ids, own_offsets.tolist(), strict=True):
                spelt += [(own_id, (start + first - 1, start + last - 1))] if last > 1 else []
        return _Encoded(rendering, [id_ for id_, _ in spelt], np.array([span for _, span in spelt]))

    @cached_property
    def closing(self) -> str:
        """The markup that ends an answer."""
        if not self.template.exists:
            return ""
        rendering = self.template.render(Chat((Turn(USER, "a"), Turn(ASSISTANT, "b"))), opened=False)
        return rendering.text[rendering.end :]

    def _followed(self, chat: Chat, prompt: _Encoded, text: str, ids: Sequence[int], offsets: np.ndarray) -> _Encoded:
        """The prompt, then the last turn as `text` with its `ids` and their characters, then the closing markup."""
        turn, rendering, start = chat.turns[-1], prompt.rendering, len(prompt.rendering.text)
        tag = len(turn.tags[0]) if turn.tags and text.lstrip().startswith(turn.tags[0]) else 0
        for index, piece in enumerate(chat.pieces):
            if piece.turn == len(chat.turns) - 1 and piece.text:
                at = start + (text.rindex(piece.text) if piece.kind == CONTENT else text.index(piece.text, tag))
                rendering.regions[index] = at, at + len(piece.text)
        closing_ids, closing_offsets = self._plain(self.closing, markup=True)
        rendering.text += text + self.closing
        every_offset = np.vstack([prompt.offsets, offsets + start, closing_offsets + start + len(text)])
        return _Encoded(rendering, [*prompt.ids, *ids, *closing_ids], every_offset)

    def _as_generated(self, chat: Chat, earlier: Chat) -> _Encoded | None:
        """The last turn after the prompt that the model had for it. A template may write a finished chat otherwise."""
        turn, prompt = chat.turns[-1], self._encoded(self.template.render(earlier, opened=True))
        text = turn.inline.removeprefix(THINK).lstrip() if opens_reasoning(prompt.rendering.text) else turn.inline
        if turn.token_ids:
            spelt, offsets = decode(self.template.tokenizer, prompt.ids[-1], turn.token_ids)
            if spelt.strip() == text and not turn.calls:
                return self._followed(chat, prompt, spelt, turn.token_ids, offsets)
            self.counts["retokenised"] += 1
        if not self.as_generated:
            return None
        if self.template.exists:
            whole = self.template.render(chat)
            if all(piece.turn < len(earlier.turns) for piece in whole.lost):
                return self._encoded(whole.after(prompt.rendering, len(earlier.pieces)))
        if turn.calls:
            return None
        text = text if self.template.exists else f" {text}"
        written = self._encoded(self.template.as_text(text, but=(THINK, THINK_END)))
        return self._followed(chat, prompt, text, written.ids, written.offsets)

    def _as_answered(self, chat: Chat) -> _Encoded:
        earlier = replace(chat, turns=chat.turns[:-1])
        is_answer = bool(earlier.turns) and chat.turns[-1].role == ASSISTANT
        is_generated = is_answer and (self.as_generated or chat.turns[-1].token_ids)
        if is_generated and (encoded := self._as_generated(chat, earlier)):
            return encoded
        rendering = self.template.render(chat)
        if is_answer and rendering.forgotten:  # gpt-oss's drops a call's reasoning only once the answer is there
            in_use = self.template.render(earlier, opened=True).regions
            rendering.lost += [chat.pieces[index] for index in rendering.forgotten if index in in_use]
        return self._encoded(rendering)

    def _prompt_characters(self, chat: Chat, rendering: Rendering) -> int:
        """Markup after the generation prompt can already tell what kind of answer follows."""
        prompt = chat.prompt()
        return self.template.shared_markup(rendering, rendering.end_before(len(prompt.pieces)), prompt)[0]

    def __call__(self, row: Row, *, invites_reply: bool) -> Tokens:
        """With `invites_reply`, the tokens end where they would part from those of a chat that goes on."""
        chat = row.chat
        assert chat
        encoded = (
            self._encoded(self.template.render(chat, opened=True)) if row.at_prompt_end else self._as_answered(chat)
        )
        rendering, ids, offsets = encoded.rendering, encoded.ids, encoded.offsets
        if lost := [piece for piece in rendering.lost if invites_reply or piece.start < row.seen[1]]:
            raise _dropped(lost[0])
        self._count(chat, rendering)
        tokens = Tokens(tuple(ids), _in_own_text(offsets, rendering.sources(chat)), rendering.text)
        if row.answer is not None and row.answer == chat.answer_start:
            tokens.prompt = int((offsets[:, 1] <= self._prompt_characters(chat, rendering)).sum())
        if invites_reply and not row.at_prompt_end:
            end, opening = self.template.shared_markup(rendering, rendering.end, chat)
            kept = int(((offsets[:, 1] <= end) | (offsets[:, 0] < rendering.end)).sum())
            cut = min(end, int(offsets[kept - 1, 1]))
            tokens = replace(tokens, ids=tokens.ids[:kept], offsets=tokens.offsets[:kept], seen=rendering.text[:cut])
            tokens.opening = rendering.text[cut:end] + opening
        return tokens

    def _count(self, chat: Chat, rendering: Rendering) -> None:
        self.counts["forgotten_reasoning"] += len(rendering.forgotten)
        self.counts["tagged_reasoning"] += rendering.has_tags
        if chat.tools and not self.template.shows_tools:
            self.counts["unshown_tools"] += 1
