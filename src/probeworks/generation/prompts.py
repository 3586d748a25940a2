"""The prompts that a study's models answer."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from probeworks.common.errors import StudyError
from probeworks.common.storage import digest, read_json, write_json
from probeworks.config.data import PROMPT_SETTINGS, Data, Read
from probeworks.config.schema import MAIN
from probeworks.data.chat import ASSISTANT, USER, Chat, Turn
from probeworks.data.content import read_content
from probeworks.data.reading import Reader, given_group, needed_columns
from probeworks.data.rows import Row


@dataclass(frozen=True)
class Prompt:
    row: int
    place: str
    chat: Chat
    columns: dict[str, Any]  # the row's cells, for the grader and for later stages
    record: str = ""  # as a row's
    repeat: int = 0  # how many rows before it ask the very same, whose answers must not be copies of its own

    @property
    def identity(self) -> str:
        """It does not depend on the row's place, so that adding a row changes no other's answers."""
        return digest(self.chat.as_json(), self.repeat)


def as_prompts(rows: Sequence[Row], columns: Sequence[Mapping[Any, Any]]) -> list[Prompt]:
    """A text is the user's turn. A chat that ends with an answer loses it, since the model writes its own."""
    prompts, asked = [], Counter[str]()
    for row, cells in zip(rows, columns, strict=True):
        chat = row.chat or Chat((Turn(USER, row.text),))
        chat = replace(chat, turns=chat.turns[:-1]) if chat.roles[-1] == ASSISTANT else chat
        if row.ids is not None or not chat.turns:
            raise StudyError(f"{row.place}: a prompt must be a text, or a chat with a turn before its answer.")
        key = digest(chat.as_json())
        plain = json.loads(json.dumps(dict(cells), default=str), parse_constant=lambda _: None)
        prompts.append(Prompt(row.number, row.place, chat, plain, row.record or str(row.number), asked[key]))
        asked[key] += 1
    return prompts


def read_prompts(settings: Data, seed: int, downloads: Path) -> tuple[list[Prompt], list[str]]:
    """The prompts, and notes on what was left out."""
    data = Data(**{key: getattr(settings, key) for key in PROMPT_SETTINGS}, read=Read())
    reader, rows, cells = Reader(downloads), [], {}
    for record, origin in reader.records(MAIN, data.path, data, needed_columns(data, None, labelled=False)):
        row, _ = read_content(record, data.text, data)  # type: ignore[arg-type]
        rows.append(replace(row, given_group=given_group(record, data), **origin))
        cells[origin["number"]] = record.cells
    if not rows:
        raise StudyError("data.where leaves no prompts. Loosen it.")
    rows = reader.sample(rows, data, seed)
    if answered := sum(row.chat.roles[-1] == ASSISTANT for row in rows if row.chat):
        reader.notes.append(f"{answered:,} chats ended with an answer, which the model's own replaces.")
    return as_prompts(rows, [cells[row.number] for row in rows]), reader.notes


def save_prompts(path: str | Path, prompts: Sequence[Prompt], notes: Sequence[str]) -> None:
    stored = [vars(prompt) | {"chat": prompt.chat.as_json()} for prompt in prompts]
    write_json(Path(path), {"prompts": stored, "notes": notes}, indent=None)


def load_prompts(path: str | Path) -> tuple[list[Prompt], list[str]]:
    stored = read_json(Path(path))
    prompts = [replace(Prompt(**each), chat=Chat.from_json(each["chat"])) for each in stored["prompts"]]
    return prompts, stored["notes"]


def share_of(prompts: Sequence[Prompt], shard: int, shards: int) -> list[Prompt]:
    """A run of the sorted prompts, so that those with a common opening are answered together."""
    ordered = sorted(prompts, key=lambda prompt: (prompt.chat.text, prompt.repeat))
    return ordered[len(ordered) * shard // shards : len(ordered) * (shard + 1) // shards]
