"""Rendering a chat with the model's template, and finding each turn in the result."""

from collections.abc import Mapping
from datetime import date
from typing import Any

import jinja2

from probeworks.common.errors import StudyError
from probeworks.data.rows import Row

FROZEN_DATE = date(2024, 7, 26)  # templates that print today's date would change the tokens daily
# A macro that hides the real clock: transformers passes no functions to a template.
_CLOCK = (
    "{% macro strftime_now(format) %}{{ format"
    + "".join(
        f" | replace('%{code}', '{FROZEN_DATE.strftime(f'%{code}')}')" for code in (*"aAbBdeFHIjmMpSyY", "-d", "-m")
    )
    + " }}{% endmacro %}"
)
_MARKER = "\ue000turn\ue001"


def render_chat(tokenizer: Any, row: Row, messages: list[dict], arguments: Mapping[str, Any], **more: Any) -> str:
    if not tokenizer.chat_template:
        raise StudyError(f"{row.place} is a chat, but the model has no chat template. Use an instruction-tuned one.")
    try:
        template = _CLOCK + tokenizer.get_chat_template()
        return tokenizer.apply_chat_template(messages, tokenize=False, chat_template=template, **arguments, **more)
    except jinja2.TemplateError as error:
        raise StudyError(f"{row.place}: the model's chat template refuses this chat: {error}") from error


def locate_turns(tokenizer: Any, row: Row, arguments: Mapping[str, Any]) -> tuple[str, list[int]]:
    """The rendered chat, and where each turn's content starts in it.

    Stock templates do not mark turns, so the markup is learnt by rendering once more with placeholders.
    """
    messages = row.messages or []
    special = next((token for token in tokenizer.all_special_tokens if token in row.text), None)
    if special:
        raise StudyError(f"{row.place}: a message holds {special}, which the model would take for markup. Remove it.")
    rendered = render_chat(tokenizer, row, messages, arguments)
    markup = render_chat(tokenizer, row, [{**m, "content": _MARKER} for m in messages], arguments).split(_MARKER)
    starts, rebuilt = [], markup[0]
    for message, after in zip(messages, markup[1:], strict=False):
        starts.append(len(rebuilt))
        rebuilt += message["content"] + after
    if len(starts) != len(messages) or rebuilt != rendered:
        raise StudyError(
            f"{row.place}: the chat template drops or rewrites part of this chat (reasoning text or a system "
            "turn, say), so the probe would not see it. Keep it with data.chat_arguments, or remove it."
        )
    return rendered, starts


def reply_opening(tokenizer: Any, row: Row, arguments: Mapping[str, Any]) -> str:
    """The markup that invites the assistant's next turn."""
    messages = row.messages or []
    closed = render_chat(tokenizer, row, messages, arguments)
    opened = render_chat(tokenizer, row, messages, arguments, add_generation_prompt=True)
    if not opened.startswith(closed):
        raise StudyError(f"{row.place}: the chat template rewrites this chat when a reply follows it.")
    return opened[len(closed) :]
