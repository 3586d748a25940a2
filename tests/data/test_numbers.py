"""Numbers as labels, classes too rare to split, and slices."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
import yaml
from hypothesis import given
from hypothesis import strategies as st
from planted import phrases

import probeworks
from probeworks.common.errors import StudyError
from probeworks.config.loading import parse_study
from probeworks.data.dataset import load_dataset
from probeworks.data.decoding import decode
from probeworks.data.numbers import read_numbers
from probeworks.data.records import Record
from probeworks.data.split import assign_folds

TEXTS = phrases(120, 0)


def read(*cells, decimal=None):
    return read_numbers([Record(f"a.csv, line {n + 2}", {"y": cell}) for n, cell in enumerate(cells)], "y", decimal)


def load(table=None, study=(), **data):
    if table is not None:
        pd.DataFrame({"text": TEXTS, **table}).to_csv("a.csv", index=False)
    return load_dataset(
        parse_study({"name": "a", "models": ["m"], "data": {"path": "a.csv", **data}, **dict(study)}), Path()
    )


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,5", "2", "-0,25"], [1.5, 2, -0.25]),
        (["1 200", "950", "1\u00a0000\u202f000,5"], [1200, 950, 1000000.5]),
        (["12%", "7,5 %", "0"], [0.12, 0.075, 0]),
        (["1,200", "3.5"], [1200, 3.5]),
        (["1,200", "3,5"], [1.2, 3.5]),
        (["1.200", "1.000.000"], [1200, 1e6]),
        (["1.200,50", "7"], [1200.5, 7]),
        (["45.123", "-7.250"], [45.123, -7.25]),
        (["0,250", "1,500"], [0.25, 1.5]),
        (["$1,200.00", "-$3", "1'000.5"], [1200, -3, 1000.5]),
        (["−3", "+.5", "1E-3", " 2. ", "１２"], [-3, 0.5, 0.001, 2, 12]),
        ([1.234, 5, "2,5"], [1.234, 5, 2.5]),
    ],
)
def test_numbers_are_read_as_people_type_them(cells, numbers):
    assert read(*cells) == numbers


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["950", "1,200"], r"line 3, column 'y': '1,200' could be 1200 or 1.2.*data.decimal"),
        (["950", "1.200"], "could be 1.2 or 1200"),
        (["1.5", "2,5"], "line 3.*different decimal marks"),
        (["12%", "15"], "line 3.*different units"),
        (["$5", "€6"], "different units"),
        (["1", ""], "line 3.*empty.*data.ignore"),
        (["1", None], "line 3.*empty"),
        (["1e30"], "past the limit"),
        *(
            ([cell], "not a number")
            for cell in ("NA", "inf", "1 2", "3-5", "<5", "10²", "½", "5kg", "1_000", True, [1])
        ),
    ],
)
def test_what_is_doubtful_is_refused_by_its_cell(cells, message):
    with pytest.raises(StudyError, match=message):
        read(*cells)


def test_a_row_of_totals_is_refused_and_the_word_alone_is_not():
    table = pd.DataFrame({"text": [*TEXTS, "Total"], "y": [*range(120), 7140]})
    table.to_csv("a.csv", index=False)
    with pytest.raises(StudyError, match=r"line 122.*sum up"):
        load(label="y", target="number")
    table.assign(y=range(121)).to_csv("a.csv", index=False)
    assert len(load(label="y", target="number").rows) == 121


def test_a_typographic_minus_sign_leaves_a_small_file_utf8():
    content = "text,price\nthe red lamp,1200.5\na small chair,35\nan old desk,−7.25\n"
    assert decode("a.csv", content.encode(), None) == (content, [])


def test_a_named_decimal_mark_settles_it():
    assert [read("950", "1,200", decimal=mark)[1] for mark in ".,"] == [1200, 1.2]


@given(st.lists(st.integers(-(10**11), 10**11), min_size=1), st.sampled_from([",.", ".,", " ,", " .", "'."]))
def test_any_convention_reads_back(cents, marks):
    cells = [f"{cent / 100:,.2f}".translate(str.maketrans(",.", marks)) for cent in cents]
    assert read(*cells) == [cent / 100 for cent in cents]


def test_each_file_has_its_own_convention_and_ignored_rows_are_left_out():
    values = np.arange(120) / 4
    pd.DataFrame({"text": TEXTS[:60], "y": values[:60]}).to_csv("a.csv", index=False)
    pd.DataFrame({"text": TEXTS[60:], "y": [*values[60:-1], None]}).to_csv("b.csv", index=False, sep=";", decimal=",")
    dataset = load(path=["a.csv", "b.csv"], label="y", target="number", ignore=[""])
    assert [row.numbers for row in dataset.rows] == values[:-1, None].tolist()
    assert dataset.facts["means"] == pytest.approx([np.mean([r.numbers for r in dataset.rows if r.part == "train"])])


@pytest.mark.parametrize(
    ("data", "study", "message"),
    [
        ({"label": ["y", "same"]}, {}, "need target: number"),
        ({"label": "y"}, {}, "data.target: number"),
        ({"label": ["y", "same"], "target": "number"}, {}, "'same' holds one value"),
        ({"label": "y", "target": "number", "positive": "1"}, {}, "positive has no effect"),
        ({"label": "y", "target": "number"}, {"probe": {"families": "window"}}, "numbers cannot be pooled"),
        ({"label": "y", "target": "number"}, {"behaviour": {"answers": {"low": "a", "2": "b"}}}, "distinct numbers"),
        ({"label": "y", "target": "number", "slices": "y"}, {}, "120 values, and the limit is 50"),
    ],
)
def test_settings_that_do_not_fit_the_labels_say_why(data, study, message):
    with pytest.raises(StudyError, match=message):
        load({"y": np.arange(120) / 4, "same": 1}, study, **data)


@pytest.mark.parametrize(
    ("columns", "label"),
    [
        (
            {"id": range(120), "rating": [f"{n / 8:.2f}".replace(".", ",") for n in range(120)], "kind": [*"abc"] * 40},
            "rating",
        ),
        ({"lat": np.arange(120) / 7, "lon": np.arange(120) / 3, "is_test": [True, False] * 60}, ["lat", "lon"]),
        ({"weight": [*(np.arange(119) * 3 + 10), "NA"]}, "weight"),
        ({"label": [0, 1] * 60, "score": np.arange(120) / 7}, None),
        ({"id": range(120), "spam": [0, 1] * 60, "size": np.arange(120) / 7}, None),
    ],
)
def test_init_tells_numbers_from_classes(columns, label):
    pd.DataFrame({"text": TEXTS, **columns}).to_csv("a.csv", index=False)
    data = yaml.safe_load(probeworks.init("a.csv").read_text())["data"]
    assert (data["label"] if data.get("target") == "number" else None) == label


@pytest.mark.parametrize(("positive", "target"), [(None, "many classes"), ("b", "two classes")])
def test_a_class_too_rare_to_split_is_reported_and_left_out(positive, target):
    dataset = load({"label": [*"abc" * 39, *"ddd"]}, positive=positive)
    assert (dataset.facts["target"], dataset.facts["classes"]) == (target, [*"abc"])
    assert (dataset.facts["rare_classes"], len(dataset.rows)) == ({"d": 3}, 117)
    assert any("'d'" in note for note in dataset.facts["notes"])


def test_a_positive_that_is_too_rare_still_stops_the_study():
    with pytest.raises(StudyError, match="Only 3 group"):
        load({"label": [*"abc" * 39, *"ddd"]}, positive="d")


def test_every_fold_has_its_share_of_each_of_many_classes():
    labels = np.repeat([0, 1, 2, 3], [200, 40, 10, 10])
    folds = assign_folds(np.arange(260) // 2, labels, 5, 0)
    assert (pd.crosstab(folds, labels) == [40, 8, 2, 2]).all(axis=None)


def test_slices_merge_spellings_and_keep_empty_cells():
    tiny.reviews(120).assign(kind=["News", "news ", "News", ""] * 30).to_csv("a.csv", index=False)
    assert {row.slices["kind"] for row in load(positive="good", slices="kind").rows} == {"News", "(empty)"}
