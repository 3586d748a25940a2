"""Files as people save them give the same rows, or a message that names the cause."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile
from pathlib import Path

import datasets
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import probeworks
from probeworks.common.errors import StudyError
from probeworks.config.data import Data
from probeworks.config.loading import load_study
from probeworks.data.delimited import read_delimited
from probeworks.data.reading import Reader
from probeworks.results.tables import read_table, write_table

TEXTS = ["A café, naïve; déjà vu", 'He said "no" twice', "NA", "null", "two\nlines", "None", "it costs €5"]
LABELS = ["yes", "no", "yes", "no", "yes", "no", "yes"]
TABLE = pd.DataFrame({"text": TEXTS, "label": LABELS})
CSV = TABLE.to_csv(index=False)


def read(path, content=None, **settings):
    if content is not None:
        Path(path).write_bytes(content.encode() if isinstance(content, str) else content)
    reader = Reader(Path("downloads"))
    data = Data(path=path, **settings)
    rows = reader.sample(reader.read("main", data.path, data, None), data, 0)
    reader.labeller.respell(rows)
    return rows


def written(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def zipped(buffer):
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("inner.csv", CSV)


SAVED = {
    "plain.csv": CSV,
    "tabs.tsv": TABLE.to_csv(index=False, sep="\t"),
    "semicolons.csv": TABLE.to_csv(index=False, sep=";"),
    "all-quoted.csv": TABLE.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "with-index.csv": TABLE.to_csv(),
    "bom.csv": CSV.encode("utf-8-sig"),
    "utf16.txt": TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
    "windows.csv": CSV.encode("cp1252"),
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "empty-rows.csv": "\n" + CSV.replace("NA,", ",\n\nNA,") + ",\n\n",
    "title.csv": "Reviews of 2026\nExported, with thanks\n\n" + CSV,
    "case.CSV": CSV.replace("text,label", " Text , LABEL ").replace("NA,yes", "NA, YES "),
    "a.csv.gz": gzip.compress(CSV.encode()),
    "a.csv.bz2": bz2.compress(CSV.encode()),
    "a.jsonl.xz": lzma.compress(TABLE.to_json(orient="records", lines=True).encode()),
    "a.zip": written(zipped),
    "a.json": TABLE.to_json(orient="records", indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": TABLE.to_dict("records")}),
    "a.parquet": written(TABLE.to_parquet),
    "a.xlsx": written(lambda buffer: TABLE.to_excel(buffer, index=False, startrow=2, startcol=1)),
}


@pytest.mark.parametrize("name", SAVED)
def test_however_a_table_was_saved_it_gives_the_same_rows(name):
    assert [(row.number, row.text, row.label) for row in read(name, SAVED[name])] == list(
        zip(range(7), TEXTS, LABELS, strict=True)
    )


@given(st.lists(st.text('ab ,;\t"\n', min_size=1, max_size=8), min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_a_proper_csv_is_read_right_or_refused_but_never_misread(texts, separator):
    text = pd.DataFrame({"text": [f"{t}x" for t in texts], "label": "1"}).to_csv(index=False, sep=separator)
    try:
        records = read_delimited("a.csv", text, ["text", "label"], None).records
    except StudyError as error:
        assert "data.quotes" in str(error)
        records = read_delimited("a.csv", text, ["text", "label"], True).records
    assert [record["text"].strip() for record in records] == [f"{t}x".strip() for t in texts]


def test_stray_quotes_merge_no_rows_and_the_first_row_of_a_headerless_file_is_data():
    lines = ['"It starts well\t1', "then sags\x85 badly\t0", 'a 12" disaster\t0', 'but "ends" well\t1']
    assert [row.text for row in read("a.txt", "\n".join(lines), text=0, label=1)] == [line[:-2] for line in lines]


def test_several_files_are_numbered_on_and_rows_left_out_keep_their_numbers():
    Path("b.jsonl").write_text(SAVED["a.json"])
    Path("a.csv").write_text(CSV)
    assert [row.number for row in read(["a.csv", "b.jsonl"], ignore="YES")] == [1, 3, 5, 8, 10, 12]
    assert [row.label for row in read("a.csv", where={"Text": ["na", "null"]}, label_map={"Yes": "a"})] == ["a", "no"]


def test_a_saved_dataset_gives_class_names_and_its_own_split():
    features = datasets.Features({"text": datasets.Value("string"), "label": datasets.ClassLabel(names=["no", "yes"])})
    part = datasets.Dataset.from_dict({"text": ["a", "b"], "label": [1, 0]}, features)
    datasets.DatasetDict(train=part, validation=part).save_to_disk("saved")
    assert [(row.label, row.part) for row in read("saved", split="split")][1:3] == [
        ("no", "train"),
        ("yes", "calibration"),
    ]


def test_a_dataset_by_name_goes_through_the_datasets_library(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    Path("repository").mkdir()
    TABLE.to_parquet("repository/train.parquet")
    assert [row.text for row in read("dataset:repository")] == TEXTS


def test_conll_joins_the_words_of_an_entity_and_keeps_hashtags():
    first, second = read("a.conll", "-DOCSTART- O\n\nNew B-LOC\nYork I-LOC\n# O\n\n\n#go O\r\nAda B-PER")
    assert (first.text, first.tags) == ("New York #", [(0, 8, "LOC"), (9, 10, "O")])
    assert second.tags == [(0, 3, "O"), (4, 7, "PER")]


def test_conllu_skips_comments_and_ranges():
    words = [("1-2", "del", "_"), ("1", "de", "ADP"), ("2", "el", "DET")]
    [row] = read(
        "a.conllu",
        "# text = del\n" + "".join(f"{n}\t{w}\t_\t{t}" + "\t_" * 6 + "\n" for n, w, t in words),
        label="upos",
    )
    assert (row.text, [tag[2] for tag in row.tags]) == ("de el", ["ADP", "DET"])


def test_templates_pairs_and_ways_of_reading():
    Path("a.csv").write_text("q,a,label\nWhy {a}?,Because 42,1\n")
    [row] = read("a.csv", template="Q: {q} A: {a}", read={"field": "a"})
    assert (row.text, row.text[slice(*row.read[0])]) == ("Q: Why {a}? A: Because 42", "Because 42")
    assert read("a.csv", text="a", read={"regex": r"e (\d+)"})[0].read == [(8, 10)]
    assert [(r.number, r.label) for r in read("a.csv", text={"asks": "q", "tells": "a"})] == [(0, "asks"), (0, "tells")]
    [row] = read("b.jsonl", '{"text": "  Ada ran", "label": [{"start": 2, "end": 5, "label": "name"}]}')
    assert row.text[slice(*row.tags[0][:2])] == "Ada"


def test_a_sample_takes_whole_groups():
    rows = read(
        "a.csv", "text,label,g\n" + "".join(f"t{i},{i % 2},{i // 5}\n" for i in range(100)), group="g", sample=20
    )
    assert list(pd.Series([row.given_group for row in rows]).value_counts()) == [5] * 4


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("absent.csv", None, "There is no file absent.csv"),
        ("a.csv", "", "is empty"),
        ("a.csv", "text,label\n", "no rows"),
        ("a.csv", "review,label\nfine,1\n", "no column 'text'; it has 'review', 'label'"),
        ("a.csv", "text,label,Label\nfine,1,0\n", "two columns"),
        ("a.csv", "text,label\nfine,1\nno label,\n", "a.csv, line 3, column 'label'.*empty"),
        ("a.csv", "text,label\nfine,1\n,0\n", "a.csv, line 3, column 'text'.*no text"),
        ("a.csv", "text,label\nfine,1\nwell, not so,0\n", "line 3: 3 cells"),
        ("a.csv", "text,label\n#NAME?,1\n", "spreadsheet's error"),
        ("a.csv", "text,label\nfine,1\nunsure,NaN\n", "line 3, column 'label'.*missing label"),
        ("a.csv", "text,label\nfine,1\nunsure,#N/A\n", "line 3, column 'label'.*missing label"),
        ("a.tsv", 'text\tlabel\n"open\t1\nshut"\t0\n', "data.quotes"),
        ("a.csv", "text,label\n" + "x" * 1_000_001 + ",1\n", "limit of 1,000,000"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": ', "not valid JSON.*line 2"),
        ("a.jsonl", '{"text": "a", "label": 1, "deep": ' + "[" * 30 + "]" * 30 + "}", "nesting"),
        ("a.json", "[" * 100_000, "nesting"),
        ("a.csv.gz", SAVED["a.csv.gz"][:-9], "Is the file complete"),
        ("a.xlsx", "not a workbook", "Is the file complete"),
        ("a.parquet", "not parquet", "Parquet"),
        ("a.conll", "a O\nb\n", "line 2"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_read_gets_a_message_with_its_place(name, content, message):
    with pytest.raises(StudyError, match=message):
        read(name, content)


def test_a_label_that_looks_missing_can_be_left_out_or_kept_as_a_class():
    content = "text,label\nfine,eng\nunsure,nan\n"
    assert [row.label for row in read("a.csv", content, ignore="nan")] == ["eng"]
    assert [row.label for row in read("a.csv", label_map={"nan": "Min Nan"})] == ["eng", "Min Nan"]


def test_a_compressed_file_past_the_size_limit_is_refused(monkeypatch):
    monkeypatch.setattr("probeworks.data.files.MOST_BYTES", 5000)
    with pytest.raises(StudyError, match="limit of 5,000 bytes"):
        read("a.csv.gz", gzip.compress(b"text,label\n" + b"a,1\n" * 5000))


def test_text_in_a_table_comes_back_as_it_was_and_is_no_formula():
    texts = ["=1+1", "@SUM(A1)", "-2+3", "'=quoted", "\tx", "NA", "007", "", "a\rb", "-1"]
    write_table(Path("t.csv"), pd.DataFrame({"text": texts, "value": -1.5}))
    assert list(read_table(Path("t.csv")).text) == texts
    assert not pd.read_csv("t.csv", dtype=str).text[:5].str.match(r"[=@+\-\t]").any()


def labels_of(labels, **settings):
    content = "text,label\n" + "".join(f"text {number},{label}\n" for number, label in enumerate(labels.split()))
    return [row.label for row in read("a.csv", content, **settings)]


@pytest.mark.parametrize(
    ("labels", "named"),
    [
        ("0 1 NA -1", "'-1', 'NA'"),
        ("0 1 -1", "'-1'"),
        ("0 1 2 -100", "'-100'"),
        ("yes no None", "'None'"),
        ("-1 1 ?", r"'\?'"),
        ("good bad n/a", "'n/a'"),
        ("good bad unknown", "'unknown'"),
    ],
)
def test_a_label_that_stands_for_none_is_no_class_until_it_is_named_as_one(labels, named):
    with pytest.raises(StudyError, match=rf"line 4, column 'label': {named} may stand for.*data.ignore|line 5"):
        labels_of(labels)
    odd = labels.split()[2:] if labels[4] != "2" else ["-100"]
    assert labels_of(labels, ignore=odd) == [label for label in labels.split() if label not in odd]
    assert labels_of(labels, label_map={label: label for label in odd}) == labels.split()


@pytest.mark.parametrize("labels", ["-1 1", "-2 -1 0 1 2", "none mild severe", "known unknown"])
def test_such_a_label_is_a_class_where_it_can_be_nothing_else(labels):
    assert labels_of(labels) == labels.split()


def test_tags_make_a_class_for_other_words_only_if_there_are_any():
    content = '{"text": "ab cd", "label": ["x", "y"]}\n{"text": "ab cd", "label": [[0, 2, "x"], [3, 5, "y"]]}\n'
    rows = read("a.jsonl", content + '{"text": "ab cd", "label": [[0, 2, "x"]]}')
    assert [row.classes for row in rows] == [{"x", "y"}, {"x", "y"}, {"x", "O"}]


@pytest.mark.parametrize(
    ("column", "cells", "parts"),
    [
        ("is_test", "True FALSE", "test train"),
        ("isTrain", "1 0", "train test"),
        ("in validation", "yes no", "calibration train"),
    ],
)
def test_a_split_column_of_true_and_false_means_what_its_name_says(column, cells, parts):
    content = f"text,label,{column}\n" + "".join(f"a,1,{cell}\n" for cell in cells.split())
    assert [row.part for row in read("a.csv", content, split=column)] == parts.split()
    with pytest.raises(StudyError, match="does not say which part"):
        read("a.csv", content.replace(column, "fold"), split="fold")


@given(st.text(" \r\n\t", max_size=3), st.lists(st.sampled_from(["a", " ", "\r\n", "\n", ","]), max_size=5))
def test_spans_count_the_cell_as_it_was_written(leading, before):
    text = f"{leading}x{''.join(before)}Ada{''.join(before)}y"
    start = text.index("Ada")
    table = pd.DataFrame({"n": 1, "text": [text], "label": json.dumps([[start, start + 3, "name"]])})
    for line_end in ("\r\n", "\n"):
        if line_end == "\r\n" or "\r" not in text.replace("\r\n", ""):  # else the writer leaves a bare CR unquoted
            [row] = read("a.csv", table.to_csv(index=False, lineterminator=line_end), quotes=True)
            assert row.text[slice(*row.tags[0][:2])] == "Ada"


def test_a_space_after_every_separator_is_not_part_of_the_text():
    [row] = read("a.csv", 'n, text, label\n1, Ada ran, "[[0, 3]]"\n')
    assert row.text[slice(*row.tags[0][:2])] == "Ada"


@pytest.mark.parametrize("stray", [b"\xe9", b"\x81", b"\x92"])
def test_one_stray_byte_in_utf8_is_refused_by_line_and_garbles_nothing(stray):
    with pytest.raises(StudyError, match=r"a\.csv, line 10: "):
        read("a.csv", CSV.encode() + b"caf" + stray + b",no\n")


def test_windows_text_with_a_pair_of_bytes_that_is_also_utf8_is_still_read():
    rows = read("a.csv", (CSV + CSV.partition("\n")[2] * 2 + "“CAFÉ”,no\n").encode("cp1252"))
    assert (rows[0].text, rows[-1].text) == (TEXTS[0], "“CAFÉ”")


@pytest.mark.parametrize("written", [json.dumps, repr])
def test_lists_in_a_csv_are_the_lists_of_a_json_file(written):
    words = pd.DataFrame({"text": [written(["New", "York", "wins"])], "label": [written(["B-LOC", "I-LOC", "O"])]})
    [row] = read("a.csv", words.to_csv())
    assert (row.text, row.tags[0]) == ("New York wins", (0, 8, "LOC"))
    chat = pd.DataFrame({"text": [written([{"role": "user", "content": "Hi"}]), written(["a list"])], "label": 1})
    assert [row.text for row in read("a.csv", chat.to_csv())] == ["Hi", written(["a list"])]
    assert read("a.csv", holds="text")[0].text == chat.text[0]


@pytest.mark.parametrize(
    "write",
    [
        pytest.param(lambda table: table.to_csv("a.csv"), id="with its index"),
        pytest.param(lambda table: table.reset_index(names="Unnamed: 0").to_csv("a.csv"), id="read and written again"),
        pytest.param(lambda table: table.to_csv("a.csv", sep="\t"), id="tabs"),
        pytest.param(
            lambda table: Path("a.csv").write_text(table.to_csv().replace("\n", ",\n")), id="a separator ends each line"
        ),
    ],
)
def test_init_reads_what_pandas_writes(write):
    write(TABLE.rename(columns={"text": "review", "label": "verdict"}))
    data = load_study(probeworks.init("a.csv")).data
    assert (data.text, data.label) == ("review", "verdict")


@pytest.mark.parametrize(
    ("columns", "group"),
    [
        ({"film": lambda n: f"Film {n // 4}"}, "film"),
        ({"film": lambda n: f"Film {n // 4}", "user_id": lambda n: n % 50}, "user_id"),
        ({"id": lambda n: n, "genre": lambda n: "abcde"[n % 5], "words": lambda n: n % 40, "note": lambda _: ""}, None),
    ],
)
def test_init_groups_by_a_column_that_ties_rows_and_not_by_a_key_a_category_or_a_count(columns, group):
    rows = [{"text": f"this is text {n}", "label": n % 2} | {k: f(n) for k, f in columns.items()} for n in range(200)]
    pd.DataFrame(rows).to_csv("a.csv", index=False)
    assert load_study(probeworks.init("a.csv")).data.group == group
