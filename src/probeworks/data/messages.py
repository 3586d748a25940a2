"""Chats as OpenAI's and Anthropic's interfaces and ShareGPT save them. What cannot be read is a ValueError."""

import json
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from probeworks.data.chat import ASSISTANT, SYSTEM, TOOL, USER, Call, Chat, Turn
from probeworks.data.records import column_key, decoded

_SHAREGPT_ROLES = {
    "human": USER,
    **dict.fromkeys(("gpt", "chatgpt", "model", "bot", "bard", "bing", "ai"), ASSISTANT),
    **dict.fromkeys(("observation", "function_response"), TOOL),
}
_REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")
_MEDIA_FIELDS = ("images", "image", "audio", "videos", "attachments")
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_MEDIA_PARTS = ("image", "image_url", "input_image", "audio", "input_audio", "document", "file", "input_file")
_THINKING_TAGS = {"<think>": "</think>", "<thinking>": "</thinking>", "[THINK]": "[/THINK]"}
# Where the generation prompt opens the tag, the model writes only its end. In mid-line that is a quotation.
_LONE_END = re.compile(r"^</think>|</think>$", re.MULTILINE)


def _fields(item: dict[Any, Any]) -> dict[str, Any]:
    """Parquet gives every object every key, with null for those that it lacked."""
    return {str(column_key(str(key))): value for key, value in item.items() if value is not None}


def is_chat(cell: Any) -> bool:
    """Is it a list of messages, or an object that holds one?"""
    if isinstance(cell, dict):
        return isinstance(messages := _fields(cell).get("messages"), list) and is_chat(messages)
    if not isinstance(cell, list) or not cell or not all(isinstance(message, dict) for message in cell):
        return False
    return all("role" in fields or fields.keys() >= {"from", "value"} for fields in map(_fields, cell))


def with_inline_reasoning(turn: Turn) -> Turn:
    """Reasoning that the content holds in tags is taken out of it. One that was cut off has no closing tag."""
    content = turn.content
    opening = next((tag for tag in _THINKING_TAGS if content.startswith(tag)), "")
    if opening:
        thought, closing, answer = content.removeprefix(opening).partition(_THINKING_TAGS[opening])
    elif "<think>" not in content and (end := _LONE_END.search(content)):
        thought, closing, answer = content[: end.start()], end[0], content[end.end() :]
    else:
        return turn
    reasoning, answered = thought.strip(), answer.lstrip()
    if turn.reasoning not in ("", reasoning):
        return turn
    before, _, after = thought.partition(reasoning) if reasoning else (thought, "", "")
    tags = opening + before, after + closing + answer.removesuffix(answered)
    return replace(turn, reasoning=reasoning, content=answered, tags=tags)


def _call(saved: Any) -> Call:
    outer = _fields(saved) if isinstance(saved, dict) else {}
    inner = _fields(outer["function"]) if isinstance(outer.get("function"), dict) else outer
    if not isinstance(inner.get("name"), str) or not inner["name"]:
        raise ValueError(f"the tool call {str(saved)[:60]} has no name.")
    arguments = next((inner[key] for key in ("arguments", "input", "args", "parameters") if key in inner), "") or {}
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = parsed if isinstance(parsed := json.loads(arguments), dict) else arguments
    elif not isinstance(arguments, dict):
        arguments = json.dumps(arguments, ensure_ascii=False, default=str)
    return Call(inner["name"], arguments, str(outer.get("id", "")))


def _listed(value: Any) -> list[Any]:
    value = decoded(value)
    return value if isinstance(value, list) else [value] if value else []


def _parts(content: Any) -> Iterator[tuple[str, Any]]:
    """Each part's kind (`text`, `thinking`, `tool_use` or `tool_result`) and its text or fields."""
    for part in content if isinstance(content, list) else [content]:
        if not isinstance(part, dict):
            if not isinstance(part, str | int | float):
                raise ValueError(f"{str(part)[:60]} is not a message's content.")
            yield "text", str(part)
            continue
        fields = _fields(part)
        kind = fields.get("type", "text" if "text" in fields else next(iter(fields), "empty"))
        if kind in _TEXT_PARTS:
            yield "text", _text(fields.get("text", fields.get("refusal", "")))
        elif kind in ("thinking", "reasoning") and (thought := fields.get(kind, fields.get("text"))) is not None:
            yield "thinking", _text(thought)
        elif kind in ("tool_use", "tool_result"):
            yield kind, fields
        else:
            raise ValueError(f"it has a part of the type {kind!r}, and only text can be read. Remove it, or the row.")


def _text(content: Any) -> str:
    parts = list(_parts(content))
    if other := next((kind for kind, _ in parts if kind != "text"), None):
        raise ValueError(f"it has a part of the type {other!r} where only text can stand.")
    return "".join(text for _, text in parts)


def _tool_result(content: Any) -> str:
    """A tool may return data, which a model is given as JSON."""
    items = content if isinstance(content, list) else [content]
    has_parts = any(isinstance(item, dict) and item.get("type") in (*_TEXT_PARTS, *_MEDIA_PARTS) for item in items)
    if isinstance(content, str) or has_parts:
        return _text(content).strip()
    return json.dumps(content, ensure_ascii=False, default=str)


def _from_sharegpt(fields: dict[str, Any]) -> dict[str, Any]:
    speaker, value = str(fields.pop("from")).strip().lower(), fields.pop("value", "")
    if speaker in ("function_call", "tool_call"):
        return {**fields, "role": ASSISTANT, "tool_calls": value}
    return {**fields, "role": _SHAREGPT_ROLES.get(speaker, speaker), "content": value}


def _turns(message: Any) -> Iterator[Turn]:
    """One turn, but for a user's message that carries tools' results: each of those is a turn of its own."""
    fields = _fields(message) if isinstance(message, dict) else {}
    if "role" not in fields and "from" in fields:
        fields = _from_sharegpt(fields)
    if not isinstance(fields.get("role"), str):
        raise ValueError("it needs a `role` and its `content`, or `from` and `value`.")
    if media := next((name for name in _MEDIA_FIELDS if fields.get(name)), None):
        raise ValueError(f"it has {media!r}, and only text can be read. Remove it, or the row.")
    role = fields.pop("role").strip().lower()
    if role in (TOOL, "function"):
        yield Turn(TOOL, _tool_result(fields.pop("content", "")), extra=fields)
        return

    found: dict[str, list[Any]] = {"text": [], "thinking": [], "tool_use": [], "tool_result": []}
    for kind, part in [*_parts(fields.pop("content", [])), *_parts(fields.pop("refusal", []))]:
        found[kind].append(part)
    found["thinking"] += [_text(fields.pop(name)) for name in _REASONING_FIELDS if name in fields]
    found["tool_use"] += _listed(fields.pop("tool_calls", None)) + _listed(fields.pop("function_call", None))
    if not any(found.values()):
        raise ValueError("it has no content, reasoning or tool call.")
    for result in found["tool_result"]:
        answered = {"tool_call_id": result["tool_use_id"]} if "tool_use_id" in result else {}
        yield Turn(TOOL, _tool_result(result.get("content", "")), extra=answered)
    token_ids = fields.pop("token_ids", [])
    if not isinstance(token_ids, list) or not all(isinstance(id_, int) and id_ >= 0 for id_ in token_ids):
        raise ValueError("its token_ids are not a list of whole numbers.")
    reasoning = "\n\n".join(dict.fromkeys(filter(None, map(str.strip, found["thinking"]))))  # servers save it twice
    calls = tuple(map(_call, found["tool_use"]))
    turn = Turn(role, "".join(found["text"]).strip(), reasoning, calls, token_ids=tuple(token_ids), extra=fields)
    if turn.content or not found["tool_result"]:
        yield with_inline_reasoning(turn) if role == ASSISTANT else turn


def _with_call_ids(turns: list[Turn]) -> Iterator[Turn]:
    """Templates match a result to its call by id. Where none was saved, results come in the order of the calls."""
    waiting, count = deque[str](), 0
    for turn in turns:
        if turn.calls:
            calls = [replace(call, id=call.id or f"call{n:05d}") for n, call in enumerate(turn.calls, count)]
            waiting, count = deque(call.id for call in calls), count + len(calls)
            turn = replace(turn, calls=tuple(calls))
        elif turn.role == TOOL and waiting:
            turn = replace(turn, extra={"tool_call_id": waiting.popleft(), **turn.extra})
        yield turn


def _tool(saved: Any) -> dict[str, Any]:
    """In the form that chat templates expect."""
    if not isinstance(saved, dict):
        raise ValueError(f"the tool {str(saved)[:60]!r} is not a JSON schema. If these are no tools, unset data.tools.")
    if "function" in saved:
        return saved
    function = {"parameters" if key == "input_schema" else key: value for key, value in saved.items() if key != "type"}
    return {"type": "function", "function": function}


def chat_from(saved: Any, tools: Any = None, system: Any = None) -> Chat:
    """From a list of messages, or an object with `messages` and perhaps `tools` and `system`."""
    if isinstance(saved, dict):
        fields = _fields(saved)
        saved, tools, system = fields["messages"], fields.get("tools", tools), fields.get("system", system)
    turns: list[Turn] = []
    for number, message in enumerate(saved, 1):
        try:
            turns += _turns(message)
        except ValueError as error:
            raise ValueError(f"message {number} cannot be read: {error}") from error
    if system and not any(turn.role == SYSTEM for turn in turns):
        turns.insert(0, Turn(SYSTEM, _text(system).strip()))
    return Chat(tuple(_with_call_ids(turns)), tuple(map(_tool, _listed(tools))))


def as_message(turn: Turn) -> dict[str, Any]:
    """In the form that transformers takes, and `chat_from` reads back."""
    message: dict[str, Any] = {"role": turn.role, **turn.extra}
    if turn.content or not turn.calls:
        message["content"] = turn.content
    if turn.reasoning:
        message["reasoning_content"] = turn.reasoning
    if turn.calls:
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in turn.calls
        ]
    if turn.token_ids:
        message["token_ids"] = list(turn.token_ids)
    return message
