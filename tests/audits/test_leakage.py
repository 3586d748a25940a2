"""The audit finds related rows where the split did not keep them together."""

import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
from planted import FAMILIES, FAMILY, MEMBERS, phrases

from probeworks.config.loading import parse_study
from probeworks.data.dataset import load_dataset

SHARED = [text for text in phrases(FAMILIES, 0) for _ in range(MEMBERS)]
LOGGED = [start + text for start, text in zip(["", "Re: ", "Fw: ", "OK, "] * FAMILIES, SHARED, strict=True)]
FLIPS = np.random.default_rng(0).permutation(FAMILIES)[FAMILY] % 2


def settings(columns, model="m", labels=FLIPS, **data):
    pd.DataFrame({**columns, "label": labels}).to_json("a.jsonl", orient="records", lines=True)
    return {"name": "a", "models": [model], "data": {"path": "a.jsonl", **data}, "stages": []}


def groups_of(study):
    return pd.factorize(np.array([row.group for row in load_dataset(parse_study(study), Path()).rows]))[0]


@pytest.fixture(scope="module")
def wide_model(tmp_path_factory):
    """Wide enough for a probe to memorise a few hundred rows."""
    return tiny.save(tiny.network(hidden_size=128), tmp_path_factory.mktemp("models") / "wide")


def audited(study, **changes):
    probe = {"layers": [1], "pooling": "mean", "c": [1.0], "baselines": [], "position_rows": 0}
    return tiny.Finished(tiny.merge({**study, "probe": probe}, changes))


def test_the_audit_fails_near_copies_that_the_split_was_told_to_ignore(wide_model):
    study = settings({"text": LOGGED}, wide_model)
    leaky = audited(study, split={"near_duplicates": False})
    assert leaky.value("metrics", subject="probe", metric="auroc") > 0.75
    assert (leaky.verdict("leakage").verdict, leaky.verdict("readable").verdict) == ("fail", "inconclusive")
    assert leaky.value("leakage", metric="without_neighbours") < 0.65
    clean = audited(study)
    assert clean.verdict("leakage").verdict == "pass"
    assert clean.verdict("readable").verdict != "pass"


def test_the_audit_fails_a_given_split_whose_leak_no_text_shows(wide_model):
    chooser = random.Random(0)
    shuffled = [" ".join(chooser.sample(text.split(), 8)) for text in SHARED]
    study = settings({"text": shuffled, "is_test": np.arange(400) % 4 == 0}, wide_model, split="is_test")
    assert len(set(groups_of(study))) > 390
    assert audited(study).verdict("leakage").verdict == "fail"
    by_family = settings({"text": shuffled, "is_test": FAMILY % 4 == 0}, wide_model, split="is_test")
    assert audited(by_family).verdict("leakage").verdict != "fail"


def test_the_audit_does_not_pass_when_it_cannot_find_the_leak_that_it_plants(study, monkeypatch):
    assert audited(study(stages=[])).verdict("leakage").verdict == "pass"
    monkeypatch.setattr("probeworks.audits.neighbours.CHANCE_NEIGHBOURS", 1e-300)
    blind = audited(study(stages=[], name="blind")).verdict("leakage")
    assert blind.verdict == "inconclusive"
    assert "caught in 0 of 20" in blind.reason
