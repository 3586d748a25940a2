"""Related rows stay on one side of the split."""

import random
import string
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
from planted import FAMILIES, FAMILY, MEMBERS, phrases

import probeworks
from probeworks.common.errors import StudyError
from probeworks.config.loading import parse_study
from probeworks.data.dataset import load_dataset

SHARED = [text for text in phrases(FAMILIES, 0) for _ in range(MEMBERS)]
OWN = phrases(len(FAMILY), 1)
LOGGED = [start + text for start, text in zip(["", "Re: ", "Fw: ", "OK, "] * FAMILIES, SHARED, strict=True)]
PREAMBLES = phrases(3, 2, words=200)
FLIPS = np.random.default_rng(0).permutation(FAMILIES)[FAMILY] % 2


def chat(*contents, system=None):
    turns = [{"role": ("user", "assistant")[n % 2], "content": content} for n, content in enumerate(contents)]
    return [{"role": "system", "content": system}, *turns] if system else turns


def settings(columns, model="m", labels=FLIPS, **data):
    pd.DataFrame({**columns, "label": labels}).to_json("a.jsonl", orient="records", lines=True)
    return {"name": "a", "models": [model], "data": {"path": "a.jsonl", **data}, "stages": []}


def groups_of(study):
    return pd.factorize(np.array([row.group for row in load_dataset(parse_study(study), Path()).rows]))[0]


def each(make):
    return [make(shared, own) for shared, own in zip(SHARED, OWN, strict=True)]


RELATED = {
    "a preamble": ({"text": [f"{PREAMBLES[0]} {text}" for text in LOGGED]}, {}),
    "several preambles": ({"text": [f"{PREAMBLES[n % 3]} {text}" for n, text in enumerate(LOGGED)]}, {}),
    "text on both sides": ({"text": [f"{PREAMBLES[0]} {text} {PREAMBLES[1]}" for text in LOGGED]}, {}),
    "a preamble in Chinese": (
        {"text": ["".join(chr(0x4E00 + ord(c)) for c in f"{PREAMBLES[0]}{t}".replace(" ", "")) for t in LOGGED]},
        {},
    ),
    "a preamble in token ids": ({"text": [list(f"{PREAMBLES[0][:300]} {t}".encode()) for t in LOGGED]}, {}),
    "the same turn read": ({"text": each(chat)}, {"read": "user"}),
    "the same match read": ({"text": each("{} {}".format)}, {"read": {"regex": r"^(\w+ ){8}"}}),
    "a passage": ({"passage": SHARED, "claim": OWN}, {"template": "{claim} {passage}"}),
    "a short name": ({"name": [text[:5] for text in SHARED], "claim": OWN}, {"template": "{claim} {name}"}),
    "a passage in either field": (
        {
            name: [pair[(n + side) % 2] for n, pair in enumerate(zip(SHARED, OWN, strict=True))]
            for side, name in enumerate("ab")
        },
        {"template": "{a} {b}"},
    ),
    "a question": ({"text": each(chat)}, {"read": "assistant"}),
    "a one-word question": ({"text": each(lambda shared, own: chat(shared[:5], own))}, {}),
    "a later turn": ({"text": each(lambda shared, own: chat(own, "Thanks!", shared))}, {}),
    "a passage as the system's turn": ({"text": each(lambda shared, own: chat(own, system=shared))}, {}),
    "a passage within the text": ({"text": each("{1}.\nSource: {0}.".format)}, {}),
}


@pytest.mark.parametrize("name", RELATED)
def test_rows_that_share_something_of_their_own_are_one_group(name):
    columns, data = RELATED[name]
    assert list(groups_of(settings(columns, **data))) == list(FAMILY)


UNRELATED = {
    "a preamble": ({"text": [f"{PREAMBLES[0]} {text}" for text in OWN]}, {}),
    "a constant field": ({"a": [PREAMBLES[0]] * 400, "b": OWN}, {"template": "{a} {b}"}),
    "sixteen topics": ({"a": [f"topic {n % 16}" for n in range(400)], "b": OWN}, {"template": "{a}: {b}"}),
    "three system prompts": ({"text": [chat(own, system=PREAMBLES[n % 3]) for n, own in enumerate(OWN)]}, {}),
    "a constant question": ({"text": [chat("Is it so?", system=own) for own in OWN]}, {}),
    "yes and no": ({"text": [chat(own, ("Yes", "No")[n % 2]) for n, own in enumerate(OWN)]}, {}),
    "a stock phrase": ({"text": [chat(own, own[::-1] if n % 40 else "Thanks!") for n, own in enumerate(OWN)]}, {}),
}


@pytest.mark.parametrize("name", UNRELATED)
def test_constants_and_categories_link_nothing(name):
    columns, data = UNRELATED[name]
    assert len(set(groups_of(settings(columns, **data)))) == 400


@pytest.mark.parametrize(("too_long", "make"), [("keep_start", "{} {}".format), ("keep_end", "{1} {0}".format)])
def test_rows_that_are_the_same_once_cut_are_one_group(model_folder, too_long, make):
    study = settings({"text": each(make)}, model_folder, too_long=too_long, max_tokens=24)
    assert list(groups_of(study)) == list(FAMILY)
    assert len(set(groups_of(tiny.merge(study, {"data": {"max_tokens": 200}})))) == 400


def test_a_chain_loses_its_weakest_links_and_keeps_the_rest():
    """Each text is three edits from the next, and has a twin one edit away."""
    chooser, letters, texts = random.Random(0), list(phrases(1, 5, words=12)[0].replace(" ", "")), []
    for step in range(200):
        for place in range(3 * step, 3 * step + 3):
            letters[place % 60] = chooser.choice(sorted(set(string.ascii_lowercase) - {letters[place % 60]}))
        texts += ["".join(letters), "".join(letters) + "s"]
    study = settings({"text": texts}, labels=np.arange(400) // 2 % 2)
    groups = groups_of(study)
    assert (groups[::2] == groups[1::2]).all()
    assert np.bincount(groups).max() <= 20
    assert list(groups_of(settings({"text": texts[::-1]}, labels=np.arange(400) // 2 % 2))[::-1]) == list(
        groups.max() - groups
    )


def test_statements_from_a_template_keep_their_subject_together_and_still_split_well():
    chooser, cities, countries = random.Random(0), phrases(400, 3, words=1), phrases(60, 4, words=1)
    columns = {"city": np.repeat(cities, 2), "country": chooser.choices(countries, k=800)}
    study = settings(columns, labels=np.arange(800) % 2, template="The city of {city} is in {country}.")
    rows = load_dataset(parse_study(study), Path()).rows
    assert all(first.group == second.group for first, second in zip(rows[::2], rows[1::2], strict=True))
    assert pd.Series(row.group for row in rows).value_counts().max() <= 40
    assert np.mean([row.part == "test" for row in rows]) == pytest.approx(0.25, abs=0.05)


def test_check_and_a_refusal_say_what_linked_the_rows(model_folder):
    study = settings({"passage": SHARED, "claim": OWN}, model_folder, template="{claim} {passage}")
    assert "400 rows share the field “passage”" in probeworks.check(study)
    with pytest.raises(StudyError, match="400 rows share all that the model sees"):
        groups_of(settings({"text": [chat(f"Say {n % 3}.", own) for n, own in enumerate(OWN)]}, read="user"))


def test_a_transfer_row_that_shares_a_passage_with_training_is_left_out():
    study = settings({"passage": SHARED, "claim": OWN}, template="{claim} {passage}")
    more = {"passage": SHARED[::4], "claim": phrases(100, 7), "label": FLIPS[::4]}
    pd.DataFrame(more).to_csv("more.csv", index=False)
    facts = load_dataset(parse_study({**study, "transfer": {"more": "more.csv"}}), Path()).facts
    assert facts["groups"] == FAMILIES
    assert facts["transfer"]["more"]["overlapping"] == FAMILIES - facts["parts"]["test"]["groups"]
