"""Groups, parts and folds."""

import json
import random
import string
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from probeworks.common.errors import StudyError
from probeworks.config.loading import parse_study
from probeworks.data import duplicates
from probeworks.data.dataset import load_dataset
from probeworks.data.split import assign_folds


def load(table, **data):
    table.to_csv("a.csv", index=False)
    return load_dataset(parse_study({"name": "a", "models": ["m"], "data": {"path": "a.csv", **data}}), Path())


def unrelated(count, seed=0):
    chooser = random.Random(seed)
    return ["".join(chooser.choices(string.ascii_lowercase + "    ", k=60)).strip() for _ in range(count)]


def labelled(texts, **columns):
    return pd.DataFrame({"text": texts, "label": np.arange(len(texts)) % 2, **columns})


def test_groups_copies_near_copies_and_chains_of_them_stay_together():
    texts, groups = unrelated(100), [f"g{i}" for i in range(100)]
    texts[1] = f"  {texts[0].upper()}!! "
    groups[1], groups[2] = "film 1", " Film\u00a0 \uff11"
    texts[3] = texts[2][:20] + "zz" + texts[2][22:]
    rows = load(labelled(texts, g=groups), group="g").rows
    assert len({(row.group, row.part) for row in rows[:4]}) == 1
    assert len({row.group for row in rows}) == 97


def test_near_copies_are_found_with_work_that_grows_as_the_rows_do(monkeypatch):
    compared, compare = [], duplicates.cpdist
    monkeypatch.setattr(duplicates, "cpdist", lambda a, b, **how: compared.append(len(a)) or compare(a, b, **how))
    texts = unrelated(5000)
    texts += [text[:10] + "q" + text[11:40] + text[41:] for text in texts[:200]]
    assert set(map(tuple, duplicates.near_pairs(texts, texts)[0].tolist())) == {(i, 5000 + i) for i in range(200)}
    assert compared[0] <= 48 * len(texts)


def test_sentences_from_one_template_do_not_collapse_into_one_group():
    dataset = load(labelled([f"The number that we are thinking of today is {i}." for i in range(300)]))
    assert dataset.facts["groups"] == 300


def test_the_split_is_stratified_and_neither_order_nor_a_few_new_rows_move_it():
    table = labelled(unrelated(1010)).assign(label=lambda t: (t.index % 10 == 0).astype(int))
    first, shuffled, grown = (
        {row.text: row.part for row in load(t).rows} for t in (table[:1000], table[:1000][::-1], table)
    )
    assert first == shuffled
    assert sum(first[text] != grown[text] for text in first) <= 10
    assert table[:1000].label.groupby(table.text.map(first)).sum().to_dict() == {
        "train": 60,
        "calibration": 15,
        "test": 25,
    }


@given(st.integers(0, 1000))
def test_every_fold_holds_a_positive_when_they_are_one_in_a_hundred(seed):
    generator = np.random.default_rng(seed)
    groups, labels = generator.integers(0, 80, 1000), generator.permutation(1000) < 10
    folds = assign_folds(groups, labels, 5, seed)
    assert set(folds[labels]) == set(folds[~labels]) == set(range(5))
    assert pd.Series(folds).groupby(groups).nunique().max() == 1


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a"] * 100, "single class"),
        (["cat", "dog"] * 50, "data.positive"),
        (np.linspace(0, 1, 100), "continuous"),
        ([1] * 3 + [0] * 97, r"Only 3 group.*at least 4, 1, 2"),
    ],
)
def test_labels_that_allow_no_study_say_why(labels, message):
    with pytest.raises(StudyError, match=message):
        load(pd.DataFrame({"text": unrelated(100), "label": labels}))


@pytest.mark.parametrize("pair", [("0", "1"), ("FALSE", "TRUE"), ("No", "Yes"), ("0.0", "1.0")])
def test_an_obvious_positive_needs_no_setting(pair):
    dataset = load(tiny.reviews().assign(label=pair * 80))
    assert dataset.facts["flagged"] == [dataset.rows[1].label]


def test_a_row_whose_group_cell_is_empty_is_its_own_group():
    groups = [f"g{i // 2}" if i < 60 else ("", " ", None)[i % 3] for i in range(100)]
    assert load(labelled(unrelated(100), g=groups), group="g").facts["groups"] == 30 + 40


def test_three_tags_with_no_outside_are_three_classes_of_which_one_is_flagged():
    texts = unrelated(100)
    tags = [json.dumps([("short", "middle", "long")[min(len(word) // 3, 2)] for word in t.split()]) for t in texts]
    facts = load(pd.DataFrame({"text": [json.dumps(text.split()) for text in texts], "label": tags})).facts
    assert (facts["classes"], len(facts["flagged"])) == (["long", "middle", "short"], 1)
