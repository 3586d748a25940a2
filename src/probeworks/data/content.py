"""From a record's cells to a row's text, and the spans of it that are read or marked."""

import ast
import json
import re
import warnings
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from string import Formatter
from typing import Any

from probeworks.common.errors import StudyError, listing
from probeworks.config.schema import Data, Read
from probeworks.data.records import Column, Record, cell_word, column_key
from probeworks.data.rows import Row, Span

MOST_CHARACTERS = 1_000_000
SPREADSHEET_ERROR = re.compile(r"#(NAME\?|REF!|VALUE!|DIV/0!|N/A)")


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


def decoded_list(cell: Any) -> Any:
    """Formats without lists hold them as JSON or, from pandas, as Python writes them."""
    if not isinstance(cell, str) or not cell.lstrip().startswith("[") or not cell.rstrip().endswith("]"):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # numpy writes ['a' 'b'], which Python would read as ['ab'].
        if isinstance(items := ast.literal_eval(cell.strip()), list) and repr(items) == cell.strip():
            return [list(item) if isinstance(item, tuple) else item for item in items]
    return cell


def _is_chat(cell: Any) -> bool:
    turns = cell if isinstance(cell, list) else []
    return bool(turns) and all(isinstance(turn, dict) and "role" in map(column_key, map(str, turn)) for turn in turns)


def _message(message: Any) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if isinstance(message, dict):
        fields = {str(column_key(key)): value for key, value in message.items() if value is not None}
    content = fields.get("content")
    if isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content):
        content = "".join(part["text"] for part in content)
    if not isinstance(content, str) or not isinstance(fields.get("role"), str):
        raise ValueError("each chat message needs a role, and text as its content.")
    return {**fields, "role": fields["role"].strip().lower(), "content": content.strip()}


def as_row(content: Any) -> Row:
    """Text, or a list of words, token ids or chat messages. Raises ValueError for anything else."""
    if isinstance(content, str):
        return Row(content.strip())
    if not isinstance(content, list | tuple):
        if isinstance(content, dict):
            raise ValueError("expected text, or a list of words, token ids or chat messages.")
        return Row(cell_word(content))
    if all(isinstance(item, str) for item in content):
        return Row(" ".join(content))
    if all(isinstance(item, int) for item in content):
        return Row(" ".join(map(str, content)), ids=list(content))
    messages = [_message(message) for message in content]
    return Row("\n".join(message["content"] for message in messages), messages=messages)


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


def read_by_rule(row: Row, read: Read) -> list[Span] | None:
    """The ways of choosing tokens that need nothing but the row. Raises ValueError if it has none."""
    if read.roles:
        roles = [role.lower() for role in read.roles]
        turns = [span for span, m in zip(row.turns(), row.messages or (), strict=True) if m["role"] in roles]
        if not turns:
            raise ValueError(f"there is no chat turn by {listing(roles)}. Change data.read, or drop the row.")
        return turns
    if read.regex:
        spans = [match.span(1 if match.re.groups else 0) for match in re.finditer(read.regex, row.text)]
        if not any(start < end for start, end in spans):
            raise ValueError("data.read.regex matches nothing here. Change it, or drop the row.")
        return spans
    return None


def _content(record: Record, column: Column, data: Data) -> Any:
    """The cell, as a list if it is a chat, token ids, or words that each have a tag."""
    cell, decoded = record[column], decoded_list(record[column])
    if data.holds in ("messages", "ids"):
        if not isinstance(decoded, list):
            raise record.error(column, f"expected a JSON list of {data.holds}.")
        return decoded
    if data.holds == "text" or decoded is cell:
        return cell
    tags = decoded_list(record[data.label])
    has_tags = isinstance(tags, list) and len(tags) > 0 and not isinstance(tags[0], list | tuple | dict)
    return decoded if data.holds == "words" or has_tags or _is_chat(decoded) else cell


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
    cell, fields = fill(data.template, record) if data.template else (_content(record, column, data), {})
    removed = _removed(cell, [] if data.template else record.removed(column))
    try:
        row = replace(as_row(cell), place=record.place)
        if not row.text.strip():
            raise ValueError("there is no text. Fill it in, or remove the row.")
        if SPREADSHEET_ERROR.fullmatch(row.text):
            raise ValueError(f"{row.text} is a spreadsheet's error, not text. Restore the cell.")
        if len(row.text) > MOST_CHARACTERS:
            raise ValueError(f"the text is longer than the limit of {MOST_CHARACTERS:,} characters.")
        row.text.encode()  # half of a surrogate pair, which JSON allows, cannot be tokenised
        row.read = read_by_rule(row, data.read)
    except ValueError as error:
        raise record.error(column, str(error)) from error
    row.fields = {str(name): [_moved(span, removed) for span in spans] for name, spans in fields.items()}
    if data.read.field is not None:
        if column_key(data.read.field) not in row.fields:
            raise StudyError(f"data.read.field is {data.read.field!r}, which is not a field of data.template.")
        row.read = row.fields[str(column_key(data.read.field))]
    if data.read.spans is not None:
        row.read = [span[:2] for span in labelled_spans(record, data.read.spans, row, removed)]
    row.marks = {name: [s[:2] for s in labelled_spans(record, c, row, removed)] for name, c in data.marks.items()}
    return row, removed
