"""From a path to records, for every supported format."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

lazy import datasets
lazy import openpyxl
lazy import pyarrow.parquet

from probeworks.common.errors import StudyError, listing
from probeworks.config.data import Data
from probeworks.config.schema import DATASET_PREFIX
from probeworks.data.conll import read_conll
from probeworks.data.decoding import decode
from probeworks.data.delimited import read_delimited
from probeworks.data.nesting import unnested
from probeworks.data.records import (
    MOST_ROWS,
    Column,
    Record,
    Sheet,
    column_key,
    holder,
    refuse_past,
    require_columns,
    require_reachable,
    sheet_from_grid,
)

MOST_BYTES = 1 << 30
MOST_NESTING = 20
FRAME = "The DataFrame"
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_DAMAGED = (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile)


def _unpack(path: Path) -> tuple[bytes, str]:
    """A file's bytes, and the ending that tells their format."""
    refuse_past(path.name, path.stat().st_size, MOST_BYTES, "bytes")
    ending = path.suffix.lower()
    if ending == ".zip":
        with zipfile.ZipFile(path) as archive:
            members = [n for n in archive.namelist() if not n.endswith("/") and not n.startswith("__MACOSX")]
            if len(members) != 1:
                raise StudyError(f"{path.name} holds {listing(members)}. Unpack it and list the files you want.")
            refuse_past(path.name, archive.getinfo(members[0]).file_size, MOST_BYTES, "bytes")
            return archive.read(members[0]), PurePath(members[0]).suffix.lower()
    if ending not in _OPENERS:
        return path.read_bytes(), ending
    with _OPENERS[ending](path) as file:
        content = file.read(MOST_BYTES + 1)
    refuse_past(path.name, len(content), MOST_BYTES, "bytes")
    return content, PurePath(path.stem).suffix.lower()


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list)]:
        depth, level = depth + 1, [child for children in level for child in children]
    return depth


def _from_objects(name: str, objects: Iterable[tuple[str, Any]], needed: Collection[Column]) -> Sheet:
    records = []
    columns: dict[Column, Column] = {}
    for place, item in objects:
        if not isinstance(item, dict | list):
            raise StudyError(f"{name}, {place}: each row must be an object with named fields.")
        refuse_past(f"{name}, {place},", _depth(item), MOST_NESTING, "levels of nesting")
        cells: dict[Column, Any] = item if isinstance(item, dict) else dict(enumerate(item))
        record = Record(f"{name}, {place}", {column_key(key): value for key, value in cells.items()})
        if len(record.cells) < len(cells):
            require_columns(record.place, list(cells), [c for c in needed if column_key(c) in record.cells])
        columns.update({column_key(key): key for key in cells})
        records.append(record)
    require_columns(name, list(columns.values()), needed if records else ())
    return Sheet(list(columns.values()), records)


def _frame_rows(frame: Any) -> list[dict[Any, Any]]:
    """With numpy's arrays as lists, and every kind of missing value as None."""
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return [{key: cell.tolist() if hasattr(cell, "tolist") else cell for key, cell in row.items()} for row in rows]


def _read_frame(frame: Any, needed: Collection[Column], kept: Collection[Column]) -> Sheet:
    require_columns(FRAME, list(frame.columns), needed)
    keys = [column_key(column) for column in frame.columns]
    is_kept = [key in {holder(column, keys) for column in kept} for key in keys]
    return _from_objects(FRAME, _numbered(_frame_rows(frame.loc[:, is_kept])), needed)


def _numbered(rows: Iterable[Any]) -> Iterable[tuple[str, Any]]:
    return ((f"row {number}", row) for number, row in enumerate(rows, 1))


def _read_json(name: str, text: str, needed: Collection[Column]) -> Sheet:
    """One value after another: JSON Lines, or a single document that holds the rows."""
    decoder, values, position, line = json.JSONDecoder(), [], 0, 1
    skip = json.decoder.WHITESPACE.match  # type: ignore[attr-defined]
    try:
        while (start := skip(text, position).end()) < len(text):
            line += text.count("\n", position, start)
            value, position = decoder.raw_decode(text, start)
            values.append((f"line {line}", value))
            line += text.count("\n", start, position)
    except RecursionError as error:
        raise StudyError(f"{name}, line {line}: more than {MOST_NESTING} levels of nesting.") from error
    except ValueError as error:
        raise StudyError(f"{name} is not valid JSON: {error}.") from error
    if len(values) != 1:
        return _from_objects(name, values, needed)
    rows = values[0][1]
    if isinstance(rows, dict):
        tables = [key for key, v in rows.items() if isinstance(v, list) and v and isinstance(v[0], dict)]
        keys = set(map(column_key, rows))
        is_row = needed and all(holder(column, keys) in keys for column in needed)
        if len(tables) > 1 and not is_row:
            raise StudyError(f"{name} holds several lists of rows ({listing(tables)}). Save each as a file.")
        rows = rows[tables[0]] if tables and not is_row else [rows]
    return _from_objects(name, _numbered(rows if isinstance(rows, list) else [rows]), needed)


def _read_parquet(name: str, content: bytes, needed: Collection[Column]) -> Sheet:
    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(content))
        refuse_past(name, file.metadata.num_rows, MOST_ROWS, "rows")
        return _from_objects(name, _numbered(file.read().to_pylist()), needed)
    except pyarrow.ArrowException as error:
        raise StudyError(f"{name} is not a readable Parquet file: {error}") from error


def _read_workbook(name: str, content: bytes, needed: Collection[Column], wanted: str | None) -> Sheet:
    unpacked = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())
    refuse_past(name, unpacked, MOST_BYTES, "bytes")
    workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    sheets, errors = {}, []
    for page in workbook.worksheets:
        if wanted in (None, page.title):
            page.reset_dimensions()  # some writers understate them, which would cut rows off
            try:
                sheets[page.title] = sheet_from_grid(name, enumerate(page.values, 1), needed)
            except StudyError as error:
                errors.append(error)
    if len(sheets) == 1:
        return replace(sheets.popitem()[1], settings={"sheet"})
    if errors and not sheets:
        raise errors[0]
    raise StudyError(f"{name} has the sheets {listing(sheets or workbook.sheetnames)}. Choose one with data.sheet.")


def _read_dataset(source: str, needed: Collection[Column], configuration: str | None) -> Sheet:
    """A Hugging Face dataset. Its parts' names become the column `split`, and class numbers their names."""
    name = source if source.startswith(DATASET_PREFIX) else PurePath(source).name
    try:
        if source.startswith(DATASET_PREFIX):
            loaded = datasets.load_dataset(source.removeprefix(DATASET_PREFIX), configuration)
        else:
            loaded = datasets.load_from_disk(source)
    except (OSError, ValueError) as error:
        raise StudyError(f"Cannot load {source} as a Hugging Face dataset: {error}") from error

    def named(feature: Any, value: Any) -> Any:
        if isinstance(value, list):
            return [named(getattr(feature, "feature", None), item) for item in value]
        is_class = isinstance(feature, datasets.ClassLabel) and value is not None and value >= 0
        return feature.int2str(value) if is_class else value

    parts = loaded if isinstance(loaded, datasets.DatasetDict) else {"train": loaded}
    refuse_past(name, sum(map(len, parts.values())), MOST_ROWS, "rows")
    rows = (
        {"split": part, **{key: named(table.features[key], value) for key, value in row.items()}}
        for part, table in parts.items()
        for row in table
    )
    sheet = _from_objects(name, _numbered(rows), needed)
    return replace(sheet, settings={"sheet"}) if source.startswith(DATASET_PREFIX) else sheet


def _read_text(name: str, content: bytes, ending: str, needed: Collection[Column], data: Data) -> Sheet:
    written, notes = decode(name, content, data.encoding)
    text = io.StringIO(written, newline=None).read()
    refuse_past(name, text.count("\n"), 10 * MOST_ROWS if "conll" in ending else MOST_ROWS, "lines")
    if ending in (".json", ".jsonl", ".ndjson"):
        sheet = _read_json(name, text, needed)
    elif ending in (".conll", ".conllu", ".iob", ".bio"):
        sheet = read_conll(name, text, needed, universal=ending == ".conllu")
    else:
        sheet = read_delimited(name, written, needed, data.quotes)
        sheet.settings.add("quotes")
    sheet.settings.add("encoding")
    sheet.notes += notes
    return sheet


def read_file(source: str, needed: Collection[Column], data: Data) -> Sheet:
    path = Path(source).expanduser()
    if source.startswith(DATASET_PREFIX) or path.is_dir():
        return _read_dataset(source, needed, data.sheet)
    if not path.exists():
        raise StudyError(f"There is no file {source}. Correct data.path; it is relative to {Path.cwd()}.")
    try:
        content, ending = _unpack(path)
        if ending in (".parquet", ".pq"):
            return _read_parquet(path.name, content, needed)
        if ending in (".xlsx", ".xlsm"):
            return _read_workbook(path.name, content, needed, data.sheet)
    except _DAMAGED as error:
        raise StudyError(f"Cannot read {source}: {error}. Is the file complete, and its ending right?") from error
    return _read_text(path.name, content, ending, needed, data)


def read_sheet(source: Any, needed: Collection[Column], data: Data, *, labelled: bool = True) -> Sheet:
    """The rows of a file or a pandas DataFrame, once `data.each` has unnested them."""
    outer = [*data.each, *([data.first_wrong] if labelled and data.first_wrong is not None else [])] or needed
    if isinstance(source, str):
        name, sheet = PurePath(source).name, read_file(source, outer, data)
    else:
        beside = [column for column in (data.tools, data.system) if column is not None]
        name, sheet = FRAME, _read_frame(source, outer, source.columns if data.each else [*needed, *beside])
    if data.each:
        sheet = unnested(name, sheet, data, labelled=labelled)
    if sheet.records:
        require_columns(name, sheet.columns, needed)
        require_reachable(name, sheet, needed)
    return sheet
