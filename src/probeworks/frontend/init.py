"""Writing a first study file from a data file's columns."""

import json
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from probeworks.common.errors import StudyError, listing
from probeworks.config.data import Data
from probeworks.data.files import read_file
from probeworks.data.labels import flagged_classes
from probeworks.data.messages import is_chat
from probeworks.data.nesting import unnested
from probeworks.data.records import Column, Sheet, cell_word, column_key, decoded
from probeworks.frontend.shapes import (
    columns_of,
    guess_group,
    guess_label,
    guess_nesting,
    guess_numbers,
    guess_text,
    guess_turns,
)
lazy from probeworks.model.files import locate
lazy from probeworks.model.loading import load_tokenizer

DEFAULT_MODEL, CHAT_MODEL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
_STUDY = """\
# Written by `probeworks init`. The columns are guesses: read them, then run `probeworks check {file}`.
name: {name}  # results go to results/<name>/
models: [{model}]  # hub names or folders
data:
{data}
stages: []  # the costly ones are off; turn them on with [audits, monitor, arms, heads]

# What the model should do with the concept. The causal audit needs it.
# behaviour:
#   prompt: " The answer is"
#   answers: {{CLASS: " yes", OTHER_CLASS: " no"}}
"""


def _written(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _read(source: str) -> Sheet:
    """A first row whose last cell comes again below it, or is a measured number, is data, not a header."""
    sheet = read_file(source, [], Data())
    last = next((column for column in reversed(sheet.columns) if column != ""), None)
    comes_again = any(cell_word(record[last]) == last for record in sheet.records[:1000]) if last else False
    if isinstance(last, str) and (comes_again or re.fullmatch(r"-?\d+([.,]\d+|\d\d+)", last)):
        return read_file(source, [0], Data())
    return sheet


def _takes_chats(model: str | None) -> bool:
    """One that cannot be looked at now is taken to."""
    with suppress(StudyError, OSError, ValueError):
        return model is None or bool(
            getattr(load_tokenizer(locate(model, weights=False), False), "chat_template", None)
        )
    return True


def _exchange(turns: dict[str, Column], model: str | None, *, is_step: bool) -> dict[str, Any]:
    """The settings that make a prompt and its answer one text, of which the answer is read."""
    fields = {turn: f"{{{column}}}" for turn, column in turns.items()}
    if _takes_chats(model):
        return {"chat": fields} | ({} if is_step else {"read": "assistant"})
    return {"template": "\n".join(fields.values())} | ({} if is_step else {"read": {"field": turns["assistant"]}})


def _label_lines(label: Column, classes: Counter[str]) -> list[str]:
    lines = [f"label: {_written(label)}  # {listing(sorted(classes))}"]
    try:
        flagged_classes(classes, None, tagged=False)
    except StudyError:
        rarer = min(classes, key=lambda name: (classes[name], name))
        lines.append(f"positive: {_written(rarer)}  # the class to flag; this is the rarer")
    return lines


def _guess(sheet: Sheet, model: str | None) -> tuple[list[str], bool]:
    """The lines under `data`, and whether the rows are chats."""
    settings, outer = guess_nesting(sheet), columns_of(sheet)
    rows = unnested("The file", sheet, Data(**settings), labelled=False) if settings else sheet
    columns = columns_of(rows)
    # An item's own fields say most about it. A field that `a.b` reaches as well needs no second name.
    is_repeated = {c for c in columns for each in settings.get("each", ()) if str(c).startswith(f"{each}.")}
    columns = [column for column in columns if column not in is_repeated]
    own = [c for c in columns if c in settings.get("each", ()) or c not in outer] if settings else columns
    text = guess_text(rows, own)
    is_step, holds_chats = "first_wrong" in settings, is_chat(decoded(rows.records[0][text]))
    is_whole = holds_chats or (column_key(text) == "text" and not settings)
    turns = {} if is_whole else guess_turns(rows, columns, text if settings else None)
    used = [text, *turns.values()]
    labelling = []
    unused = [column for column in columns if column not in used]
    if not is_step and (numbers := guess_numbers(rows, unused)):
        labelling = [f"label: {_written(numbers if len(numbers) > 1 else numbers[0])}", "target: number"]
        used += numbers
    elif not is_step:
        label, classes = guess_label(rows, unused)
        labelling, used = _label_lines(label, classes), [*used, label]
    settings |= _exchange(turns, model, is_step=is_step) if turns else {"text": text}

    others = [c for c in outer if c in columns and c not in (*used, settings.get("first_wrong"))]
    group = guess_group(sheet, others)
    grouping = "# group: COLUMN" if group is None else f"group: {_written(group)}"
    rest = listing(column for column in others if column != group) or "none"
    lines = [f"{key}: {_written(value)}" for key, value in settings.items()] + labelling
    lines.append(f"{grouping}  # rows that share it stay on one side of the split; other columns: {rest}")
    return lines, holds_chats or "chat" in settings


def init(data: str | Path, output: str | Path = "study.yaml", *, model: str | None = None) -> Path:
    """Write a commented study file for a data file, with the costly stages off.

    The `model` is GPT-2 by default, and a small instruction-tuned one for chats.
    """
    if Path(output).exists():
        raise StudyError(f"{output} exists already. Move it, or choose another name with --output.")
    sheet = _read(str(data))
    if not sheet.records:
        raise StudyError(f"{data} has no rows.")
    lines, are_chats = _guess(sheet, model)
    name = re.sub(r"\W+", "-", Path(data).name.partition(".")[0]).strip("-")[:60] or "study"
    values = {"name": name, "model": model or (CHAT_MODEL if are_chats else DEFAULT_MODEL), "file": str(output)}
    written = {key: _written(value) for key, value in values.items()}
    indented = "\n".join(f"  {line}" for line in [f"path: {_written(str(data))}", *lines])
    Path(output).write_text(_STUDY.format(**written, data=indented), encoding="utf-8")
    return Path(output)
