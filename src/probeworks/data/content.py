"""From a record's cells to a row's text, and the spans of it that are read or marked."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from string import Formatter
from typing import Any

from probeworks.common.errors import StudyError, listing
from probeworks.config.data import ChatColumns, Data, Read
from probeworks.data.chat import ASSISTANT, CONTENT, SYSTEM, USER, Chat, Piece, Span
from probeworks.data.messages import chat_from, is_chat
from probeworks.data.records import Column, Record, cell_word, column_key, decoded, decoded_list
from probeworks.data.rows import Row

MOST_CHARACTERS = 1_000_000
SPREADSHEET_ERROR = re.compile(r"#(NAME\?|REF!|VALUE!|DIV/0!|N/A)")


class NothingToRead(ValueError):
    """A row lacks the part that `data.read` names."""


def _pieces(template: str) -> list[tuple[str, Column | None]]:
    try:
        parsed = list(Formatter().parse(template))
    except ValueError as error:
        raise StudyError(f"The template {template!r} has a stray brace. Write {{{{ for a plain one.") from error
    return [(literal, int(name) if name and name.isdigit() else name) for literal, name, _, _ in parsed]


def template_columns(template: str) -> list[Column]:
    return [column for _, column in _pieces(template) if column is not None]


def fill(template: str, record: Record) -> tuple[str, dict[Column, list[Span]]]:
    """The filled template, and where each field landed. Cells are never read as templates themselves."""
    text, fields = "", dict[Column, list[Span]]()
    for literal, column in _pieces(template):
        text += literal
        if column is not None:
            value = "" if record[column] is None else str(record[column]).strip()
            fields.setdefault(column_key(str(column)), []).append((len(text), len(text) + len(value)))
            text += value
    return text, fields


def fits_template(template: str, text: str) -> bool:
    """Does the text hold the template's own words, in order?"""
    position = 0
    for literal, _ in _pieces(template):
        if (position := text.find(literal.strip(), position)) < 0:
            return False
        position += len(literal.strip())
    return True


def chat_row(chat: Chat) -> Row:
    return Row(chat.text, chat=chat)


def as_row(content: Any) -> Row:
    """Text, or a list of words, token ids or chat messages. Raises ValueError for anything else."""
    if isinstance(content, str):
        return Row(content.strip())
    if isinstance(content, Chat) or is_chat(content):
        return chat_row(content if isinstance(content, Chat) else chat_from(content))
    if not isinstance(content, list | tuple):
        if isinstance(content, dict):
            raise ValueError("expected text, or a list of words, token ids or chat messages.")
        return Row(cell_word(content))
    if all(isinstance(item, str) for item in content):
        return Row(" ".join(content))
    if all(isinstance(item, int) for item in content):
        return Row(" ".join(map(str, content)), ids=list(content))
    return chat_row(chat_from(content))


def word_spans(words: list[Any]) -> list[Span]:
    spans, start = [], 0
    for word in words:
        spans.append((start, start + len(str(word))))
        start = spans[-1][1] + 1
    return spans


def _moved(span: Span, removed: Sequence[int]) -> Span:
    start, end = span
    return start - bisect_left(removed, start), end - bisect_left(removed, end)


def labelled_spans(record: Record, column: Column, row: Row, removed: Sequence[int]) -> list[tuple[int, int, str]]:
    """A cell's spans, given as `[start, end]`, with a label or without, or as a phrase to find.

    They count the text as it was written, of which the row's text lacks the positions in `removed`.
    """
    cell = decoded_list(record[column])
    if not isinstance(cell, list):
        phrase = cell_word(cell)
        edges = (r"(?<![A-Za-z0-9])", r"(?![A-Za-z0-9])")
        spans = [(*m.span(), "span") for m in re.finditer(re.escape(phrase).join(edges), row.text)]
        if phrase and not spans:
            raise record.error(column, f"the text does not contain {phrase[:60]!r}.")
        return spans if phrase else []
    spans = []
    for item in [cell] if cell and isinstance(cell[0], int) else cell:
        parts = [item.get(key) for key in ("start", "end", "label")] if isinstance(item, dict) else item
        if not isinstance(parts, list | tuple) or len(parts) < 2 or not all(isinstance(p, int) for p in parts[:2]):
            raise record.error(column, f"{str(item)[:60]} is not a span. Write [start, end] or [start, end, label].")
        start, end = _moved((parts[0], parts[1]), removed)
        if not 0 <= parts[0] < parts[1] or start >= len(row.text):
            raise record.error(column, f"the span {parts[:2]} lies outside the text ({len(row.text)} characters).")
        spans.append((start, min(end, len(row.text)), cell_word(parts[2] if parts[2:] else None) or "span"))
    return spans


def _chosen_pieces(chat: Chat, read: Read) -> list[Piece]:
    roles = [role.lower() for role in read.roles]

    def is_named(piece: Piece) -> bool:
        part = "answer" if (piece.role, piece.kind) == (ASSISTANT, CONTENT) else piece.kind
        return piece.role in roles or part in read.parts

    pieces = list(filter(is_named, chat.pieces)) if roles or read.parts else chat.pieces
    return [piece for piece in pieces if not read.last_turn or piece.turn == pieces[-1].turn]


def with_read_rule(row: Row, read: Read) -> Row:
    """The ways of choosing tokens that need nothing but the row. Raises ValueError if it has none."""
    if read.needs_chat and row.chat is None:
        raise ValueError("data.read names a part of a chat, and this is none. Build one with data.chat.")
    if read.prompt_end and row.chat:
        prompt = row.chat.prompt()
        return replace(row, text=prompt.text, chat=prompt, at_prompt_end=True)
    if read.needs_chat and row.chat:
        if not (pieces := _chosen_pieces(row.chat, read)):
            named = listing([*read.roles, *read.parts])
            raise NothingToRead(f"there is no chat turn by or with {named}. Change data.read, or drop the row.")
        return replace(row, read=[piece.span for piece in pieces])
    if read.regex:
        spans = [match.span(1 if match.re.groups else 0) for match in re.finditer(read.regex, row.text)]
        if not any(start < end for start, end in spans):
            raise NothingToRead("data.read.regex matches nothing here. Change it, or drop the row.")
        return replace(row, read=spans)
    return row


def _chat_of_columns(record: Record, columns: ChatColumns) -> list[dict[str, str]]:
    filled = {name: fill(template, record)[0].strip() for name, template in columns if template}
    for name in (USER, ASSISTANT):
        if filled.get(name) == "" and (name == USER or not filled.get("reasoning")):
            empty = next(iter(template_columns(getattr(columns, name))), name)
            raise record.error(empty, f"the {name}'s turn would be empty. Fill it in, or remove the row.")
    messages = [{"role": role, "content": filled[role]} for role in (SYSTEM, USER) if filled.get(role)]
    if filled.get(ASSISTANT) or filled.get("reasoning"):
        answer = {"content": filled.get(ASSISTANT, ""), "reasoning": filled.get("reasoning", "")}
        messages.append({"role": ASSISTANT, **answer})
    return messages


def _content(record: Record, column: Column, data: Data) -> Any:
    """The cell, as a list if it is a chat, token ids, or words that each have a tag."""
    cell, held = record[column], decoded(record[column])
    if data.holds in ("messages", "ids"):
        if not isinstance(held, list) and not is_chat(held):
            raise record.error(column, f"expected a JSON list of {data.holds}.")
        return held
    if data.holds == "text" or held is cell:
        return cell
    tags = decoded_list(record[data.label_column])
    has_tags = isinstance(tags, list) and len(tags) > 0 and not isinstance(tags[0], list | tuple | dict)
    is_words = isinstance(held, list) and (data.holds == "words" or has_tags)
    return held if is_words or is_chat(held) else cell


def _chat(record: Record, messages: Any, data: Data) -> Chat:
    """With the tools and the system prompt that stand beside the messages."""
    tools = None if data.tools is None else decoded(record[data.tools])
    system = None if data.system is None else decoded_list(record[data.system])
    is_name = isinstance(system, str) and len(system.split()) < 2  # of the system that wrote the row, say
    is_prompt = isinstance(system, str | list) and not is_name
    return chat_from(messages, tools if isinstance(tools, list) else None, system if is_prompt else None)


def _with_answer(row: Row, step: str | None, read: Read) -> Row:
    """A step answers all before it. So does the assistant's reply, and a field that is read after others."""
    if step is not None:
        if (start := row.text.rfind(step)) < 0:
            raise ValueError("the text does not hold the step. Use the column of data.each in it.")
        return replace(row, answer=start or None, read=[(start, start + len(step))] if read == Read() else row.read)
    answer = row.chat.answer_start if row.chat else None
    if read.field is not None and row.read and row.read[0] > min(spans[0] for spans in row.fields.values()):
        answer = row.read[0][0]
    return replace(row, answer=answer if answer and answer < row.seen[1] else None)


def _removed(cell: Any, line_ends: Sequence[int]) -> list[int]:
    """The positions, in a cell as it was written, of its leading space and of the CR of each later CRLF."""
    if not isinstance(cell, str):
        return []
    leading = len(cell) - len(cell.lstrip())
    for position in line_ends:
        leading += position < leading
    return sorted({*range(leading), *line_ends})


def read_content(record: Record, column: Column, data: Data) -> tuple[Row, list[int]]:
    """A row with its text, read spans and marks, and the positions of the written text that it lacks."""
    cell: Any
    fields: dict[Column, list[Span]] = {}
    try:
        if data.chat:
            column = template_columns("".join(data.chat.templates))[-1]  # for messages
            cell = _chat_of_columns(record, data.chat)
        else:
            cell, fields = fill(data.template, record) if data.template else (_content(record, column, data), {})
        row = replace(as_row(_chat(record, cell, data) if is_chat(cell) else cell), place=record.place)
        if not row.text.strip():
            raise ValueError("there is no text. Fill it in, or remove the row.")
        if SPREADSHEET_ERROR.fullmatch(row.text):
            raise ValueError(f"{row.text} is a spreadsheet's error, not text. Restore the cell.")
        if len(row.text) > MOST_CHARACTERS:
            raise ValueError(f"the text is longer than the limit of {MOST_CHARACTERS:,} characters.")
        row.text.encode()  # half of a surrogate pair, which JSON allows, cannot be tokenised
        row = with_read_rule(row, data.read)
    except ValueError as error:
        raise record.error(column, str(error)) from error
    removed = _removed(cell, [] if data.template else record.removed(column))
    row.fields = {str(name): [_moved(span, removed) for span in spans] for name, spans in fields.items()}
    if data.read.field is not None:
        if column_key(data.read.field) not in row.fields:
            raise StudyError(f"data.read.field is {data.read.field!r}, which is not a field of data.template.")
        row.read = row.fields[str(column_key(data.read.field))]
    if data.read.spans is not None:
        row.read = [span[:2] for span in labelled_spans(record, data.read.spans, row, removed)]
    row.marks = {name: [s[:2] for s in labelled_spans(record, c, row, removed)] for name, c in data.marks.items()}
    try:
        return _with_answer(row, record.step, data.read), removed
    except ValueError as error:
        raise record.error(column, str(error)) from error
