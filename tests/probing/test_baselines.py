"""Studies whose right `readable` and `beats_text` are known by construction, each beside its opposite."""

import random

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from planted import CONCEPT, blank_network

from probeworks.cache.activations import Activations

SWEPT = {"position_rows": 0, "baselines": []}
TEXT = {"position_rows": 0, "baselines": ["tfidf", "length"]}


def labelled(study, make, rows=400):
    chooser = random.Random(0)
    table = pd.DataFrame({"text": make(chooser, row % 2), "label": ["bad", "good"][row % 2]} for row in range(rows))
    table.to_csv("made.csv", index=False)
    return tiny.Finished(study(data={"path": "made.csv", "group": None}, stages=[], probe=TEXT))


def words(chooser, count):
    return " ".join(chooser.choices(tiny.FILLER, k=count))


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda chooser, good: words(chooser, chooser.randint(6, 9) + 8 * good), id="length"),
        pytest.param(lambda chooser, good: f"{words(chooser, 9)} {['stale', 'bold'][good]}", id="keyword"),
        pytest.param(lambda chooser, good: f"a{'!.'[good]} {words(chooser, 30)}{'.!'[good]}", id="last character"),
        pytest.param(lambda chooser, good: f"{'.!'[good]} {words(chooser, 9)} {'!.'[good]} a", id="first character"),
    ],
)
def test_a_label_that_the_text_gives_away_is_readable_but_does_not_beat_the_text(study, make):
    done = labelled(study, make)
    assert done.verdict("readable").verdict == "pass"
    assert done.verdict("beats_text").verdict == "fail"


def in_order(chooser, first, second):
    """Far enough apart, and from the ends, for no pair of neighbours to show which comes first."""
    return f"{words(chooser, chooser.randint(3, 9))} {first} {words(chooser, 6)} {second} {words(chooser, 8)}"


def test_the_text_baseline_sees_the_order_of_distant_words(study):
    done = labelled(study, lambda chooser, good: in_order(chooser, *[["bold", "stale"], ["stale", "bold"]][good]))
    assert done.value("metrics", subject="tfidf", metric="auroc") > 0.97


@pytest.mark.parametrize(("read", "least", "most"), [("assistant", 0.97, 1), ("user", 0, 0.7)])
def test_the_text_baseline_sees_what_the_model_had_seen_and_no_more(study, read, least, most):
    """The label shows only in a field that the chat template writes between the two turns."""
    folder, chooser = tiny.save(tiny.network(), "thinking"), random.Random(0)
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = tiny.CHAT_TEMPLATE.replace("{{ m.content }}", "{{ m.note }}\n{{ m.content }}")
    tokenizer.save_pretrained(folder)
    rows = []
    for row in range(300):
        reply = {"role": "assistant", "content": words(chooser, 9), "note": ["stale", "bold"][row % 2]}
        rows.append({"text": [{"role": "user", "content": words(chooser, 12)}, reply], "label": row % 2})
    pd.DataFrame(rows).to_json("chats.jsonl", orient="records", lines=True)
    data = {"path": "chats.jsonl", "read": read, "group": None, "positive": None}
    done = tiny.Finished(study(models=[folder], data=data, stages=[], behaviour=None, probe=TEXT))
    assert least < done.value("metrics", subject="tfidf", metric="auroc") <= most


def test_a_tokens_text_baseline_sees_a_word_long_before_it(study):
    chooser = random.Random(0)
    texts = [f"the {['stale', 'bold'][row % 2]} {words(chooser, 40)} ; {words(chooser, 3)}" for row in range(120)]
    pd.DataFrame({"text": texts, "label": np.arange(120) % 2}).to_csv("far.csv", index=False)
    data = {"path": "far.csv", "level": "token", "read": {"regex": ";(.*)"}, "group": None, "positive": None}
    done = tiny.Finished(study(data=data, stages=[], behaviour=None, probe=TEXT))
    assert done.value("metrics", subject="tfidf", metric="auroc") > 0.97


def test_a_probe_beats_the_text_where_the_model_knows_what_the_words_do_not_show(study):
    network, generator = blank_network(), np.random.default_rng(0)
    network.resize_token_embeddings(20_000, mean_resizing=False)
    network.model.embed_tokens.weight.data.normal_()[:, CONCEPT] = torch.arange(20_000) % 2
    ids = generator.permutation(np.arange(1000, 9999))[:400]  # no id comes twice, so words teach nothing
    pd.DataFrame({"text": [[1, int(i)] for i in ids], "label": ids % 2}).to_json(
        "ids.jsonl", orient="records", lines=True
    )
    done = tiny.Finished(
        {
            "name": "known",
            "models": [tiny.save(network, "m")],
            "data": {"path": "ids.jsonl"},
            "stages": [],
            "probe": TEXT,
        }
    )
    assert done.verdict("beats_text").verdict == "pass"


def test_labels_that_mean_nothing_are_not_readable(study):
    assert labelled(study, lambda chooser, _: words(chooser, 12), rows=1200).verdict("readable").verdict == "fail"


@pytest.mark.parametrize(("part", "changes_choices"), [("test", False), ("train", True), ("calibration", True)])
def test_the_test_rows_activations_decide_no_choice(study, monkeypatch, part, changes_choices):
    before = tiny.Finished(study(stages=[], probe=SWEPT, report={"quote_data": True}))  # for the groups' own names
    spoilt, honest = set(before.table("split", part=part).group), Activations.features

    def features(self, examples, *where):
        found = honest(self, examples, *where)
        if len(found.values) == len(examples):
            rows = np.array([example.group in spoilt for example in examples])
            found.values[rows] = np.random.default_rng(0).normal(size=found.values[rows].shape)
        return found

    monkeypatch.setattr(Activations, "features", features)
    after = tiny.Finished(study(stages=[], probe=SWEPT, name="spoilt"))
    choices = [done.table("probe")[["layer", "pooling", "c", "threshold"]] for done in (before, after)]
    assert choices[0].equals(choices[1]) != changes_choices
    assert not before.table("predictions").flagged.equals(after.table("predictions").flagged)
