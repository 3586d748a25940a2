"""CoNLL and CoNLL-U: a word on each line, and a blank line after each sentence."""

import re
from collections.abc import Collection

from probeworks.common.errors import StudyError
from probeworks.data.records import Column, Record, Sheet, require_columns

CONLLU_COLUMNS = {"text": 1, "form": 1, "lemma": 2, "label": 3, "upos": 3, "xpos": 4, "feats": 5, "deprel": 7}
_NEW_DOCUMENT = re.compile(r"-DOCSTART-|# *newdoc")


def read_conll(name: str, text: str, needed: Collection[Column], *, universal: bool) -> Sheet:
    """Each record is a sentence whose cells are lists, by column name and by number, and its `document`."""
    named = CONLLU_COLUMNS if universal else {"text": 0, "label": -1}
    records: list[Record] = []
    words: list[list[str]] = []
    document = width = 0
    for number, line in enumerate([*text.split("\n"), ""], 1):
        if _NEW_DOCUMENT.match(line):
            document += 1
        elif line.startswith("#") and (universal or (line.startswith("# ") and "=" in line and "\t" not in line)):
            continue  # a comment; elsewhere "#" starts a hashtag
        elif line.strip():
            fields = [field.strip() for field in line.strip("\t ").split("\t" if "\t" in line else None)]
            width = width or max(len(fields), 10 if universal else 2)
            if len(fields) != width:
                raise StudyError(f"{name}, line {number}: {len(fields)} fields where {width} are expected.")
            if not universal or fields[0].isdigit():  # ranges such as 1-2 repeat the words below them
                words.append(fields)
        elif words:
            columns = [list(column) for column in zip(*words, strict=True)]
            cells: dict[Column, object] = {"document": f"{name} {document}"}
            cells.update({key: columns[index] for key, index in named.items()})
            cells.update(enumerate(columns))
            records.append(Record(f"{name}, sentence ending on line {number - 1}", cells))
            words = []
    available: list[Column] = [*named, "document", *range(width)]
    require_columns(name, available, needed)
    return Sheet(available, records)
