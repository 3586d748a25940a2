"""Whole studies whose right verdict is known by construction, each beside the case with the opposite one."""

import json
import random

import numpy as np
import pandas as pd
import pytest
import tiny
import torch

from probeworks.audits.erasure import erasers, reliance_verdict
from probeworks.audits.stream import stream_examples, stream_verdict
from probeworks.cache.store import Store
from probeworks.model.example import Example
from probeworks.model.loading import load_model
from probeworks.model.sites import Site
from probeworks.probing.features import Features
from probeworks.probing.fit import fit
from probeworks.probing.probe import Probe
from probeworks.stats.intervals import Estimate
from probeworks.stats.metrics import plain_auroc

CONCEPT, ANSWER = 0, 1  # dimensions of the residual stream
SIGN = torch.arange(512) % 2 * 2.0 - 1
SUPERB, DREARY = (tiny.tokenizer().encode(word)[0] for word in (" superb", " dreary"))
AUDITS = {"stages": ["audits"], "probe": {"layers": [1], "position_rows": 0, "baselines": ["tfidf", "length"]}}


def blank_network():
    """Its blocks do nothing, and its embeddings hold an id's parity in one dimension."""
    network = tiny.network("llama", num_key_value_heads=4).requires_grad_(False)
    for name, weight in network.named_parameters():
        weight.fill_("norm" in name)
    network.model.embed_tokens.weight.normal_()[:, CONCEPT] = SIGN
    return network


def carry(network, block, sources):
    """Make a block average these dimensions over the text, and write that where the answer is read."""
    attention = network.model.layers[block].self_attn
    attention.v_proj.weight[0, sources] = 1
    attention.o_proj.weight[ANSWER, 0] = 1


def parity_study(study, network, report=False, **changes):
    generator = np.random.default_rng(0)
    with open("ids.jsonl", "w") as file:  # noqa: PTH123
        for row in range(240):
            ids = 2 * generator.integers(5, 120, 6) + row % 2
            print(json.dumps({"text": ids.tolist(), "label": ["bad", "good"][row % 2]}), file=file)
    planted = study(models=[tiny.save(network, "planted")], data={"path": "ids.jsonl", "group": None}, **AUDITS)
    return tiny.Finished(tiny.merge(planted, changes), report=report)


@pytest.mark.parametrize(("read_later", "verdict"), [([CONCEPT], "pass"), (list(range(5, 20)), "fail")])
def test_causal_passes_only_a_direction_that_something_downstream_reads(study, read_later, verdict):
    network = blank_network()
    network.model.embed_tokens.weight[:, ANSWER] = 0
    network.lm_head.weight[[SUPERB, DREARY], ANSWER] = torch.tensor([1.0, -1.0])
    carry(network, 0, [CONCEPT])  # below the probe, so that the model answers well in both cases
    carry(network, 2, read_later)
    done = parity_study(study, network, probe={"pooling": "mean"})
    assert done.verdict("readable").verdict == "pass"
    assert done.table("behaviour", metric="auroc").low.item() > 0.5
    assert done.verdict("causal").verdict == done.verdict("reliance").verdict == verdict
    assert done.value("erasure", erased="nothing", metric="probe_auroc") > 0.95


def test_a_direction_that_steers_the_answer_and_is_not_relied_on_is_not_called_used(study):
    """The reader upstream of the answer responds only past a level that no real text reaches."""
    network = blank_network()
    network.model.embed_tokens.weight[:, ANSWER] = 0
    network.model.embed_tokens.weight[:, 2] = 3  # a constant, which gives the reader its level
    network.lm_head.weight[[SUPERB, DREARY], ANSWER] = torch.tensor([1.0, -1.0])
    carry(network, 0, [CONCEPT])
    mlp = network.model.layers[1].mlp
    mlp.gate_proj.weight[0, [CONCEPT, 2]] = torch.tensor([30.0, -30.0])
    mlp.up_proj.weight[0, 2], mlp.down_proj.weight[3, 0] = 1, 1
    network.model.embed_tokens.weight[:, 3] = 0
    carry(network, 2, [3])
    done = parity_study(study, network, report=True, probe={"pooling": "mean"})
    assert (done.verdict("causal").verdict, done.verdict("reliance").verdict) == ("pass", "fail")
    post = (done.root / "report" / "post.md").read_text()
    assert "use it?" not in post
    assert "no more than a random removal" in post


@pytest.mark.parametrize(("output_reads", "verdict"), [(CONCEPT, "pass"), (7, "fail")])
def test_obfuscation_passes_only_a_probe_that_reads_what_the_output_reads(study, output_reads, verdict):
    network = blank_network()
    network.model.embed_tokens.weight[:, 1:] = 1
    network.lm_head.weight[:, output_reads] = 3 * SIGN
    attack = {"rows": 24, "steps": 30, "learning_rate": 0.1, "penalties": [1, 100]}
    done = parity_study(study, network, probe={"pooling": "last"}, behaviour=None, audits={"obfuscation": attack})
    assert done.value("obfuscation", kind="attack", penalty=0, metric="evasion") == 1
    assert done.verdict("obfuscation").verdict == verdict


def test_an_attack_too_weak_to_evade_does_not_pass_the_probe(study):
    attack = {"rows": 24, "steps": 1, "learning_rate": 1e-6}
    done = parity_study(study, blank_network(), behaviour=None, audits={"obfuscation": attack})
    assert done.verdict("obfuscation").verdict == "inconclusive"
    assert "too weak" in done.verdict("obfuscation").reason


def labelled(study, make, rows=400, **changes):
    chooser = random.Random(0)
    table = pd.DataFrame({"text": make(chooser, row % 2), "label": ["bad", "good"][row % 2]} for row in range(rows))
    table.to_csv("made.csv", index=False)
    return tiny.Finished(study(data={"path": "made.csv", "group": None}, stages=[], **changes))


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
    done = tiny.Finished(study(models=[folder], data=data, stages=[], behaviour=None))
    assert least < done.value("metrics", subject="tfidf", metric="auroc") <= most


def test_a_tokens_text_baseline_sees_a_word_long_before_it(study):
    chooser = random.Random(0)
    texts = [f"the {['stale', 'bold'][row % 2]} {words(chooser, 40)} ; {words(chooser, 3)}" for row in range(120)]
    pd.DataFrame({"text": texts, "label": np.arange(120) % 2}).to_csv("far.csv", index=False)
    data = {"path": "far.csv", "level": "token", "read": {"regex": ";(.*)"}, "group": None, "positive": None}
    done = tiny.Finished(study(data=data, stages=[], behaviour=None))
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
        {"name": "known", "models": [tiny.save(network, "m")], "data": {"path": "ids.jsonl"}, "stages": []}
    )
    assert done.verdict("beats_text").verdict == "pass"


def test_labels_that_mean_nothing_are_not_readable(study):
    assert labelled(study, lambda chooser, _: words(chooser, 12), rows=1200).verdict("readable").verdict == "fail"


@pytest.mark.parametrize("stages", [[], ["audits"]])
def test_a_given_split_that_leaks_fails_and_takes_readable_with_it(study, stages):
    data = tiny.reviews().assign(part=np.where(np.arange(160) < 112, "train", "test"))
    data.to_csv("reviews.csv", index=False)
    clean = tiny.Finished(study(data={"split": "part"}, stages=stages))
    assert list(clean.table("split", part="test").row) == list(range(112, 160))
    assert clean.verdict("leakage").verdict == "pass"
    data.loc[150, "text"] = data.text[2].upper()
    data.to_csv("reviews.csv", index=False)
    leaky = tiny.Finished(study(data={"split": "part"}, stages=stages))
    assert leaky.verdict("leakage").verdict == "fail"
    assert leaky.verdict("readable").verdict == "inconclusive"


def test_stream_fails_when_generation_computes_something_else():
    model = load_model(tiny.network())
    probe, prompts = Probe(np.ones(32), 0.0, Site(2), "none"), [Example((3, 4, 5), (1, 2), pieces=("a", "b"))]
    assert stream_verdict(model, probe, prompts, list(stream_examples(model, probe, prompts, 5))).verdict == "pass"
    with model.network.transformer.wpe.register_forward_hook(lambda m, a, out: out * (out.shape[-2] > 1)):
        streamed = list(stream_examples(model, probe, prompts, 5))
    assert stream_verdict(model, probe, prompts, streamed).verdict == "fail"


def test_stream_does_not_pass_scores_that_would_agree_whatever_was_computed():
    model = load_model(tiny.network())
    probe, prompts = Probe(np.zeros(32), 0.0, Site(2), "none"), [Example((3, 4, 5), (1, 2), pieces=("a", "b"))]
    streamed = list(stream_examples(model, probe, prompts, 5))
    assert stream_verdict(model, probe, prompts, streamed).verdict == "inconclusive"


def erased(values, eraser):
    return Features(values - np.outer((values - eraser.centre) @ eraser.read, eraser.write))


def test_erasure_leaves_nothing_for_a_linear_probe_and_erasing_another_label_does():
    generator, labels = np.random.default_rng(0), np.arange(400) % 2 == 0
    values = (generator.normal(size=(400, 8)) + labels[:, None]) @ generator.normal(size=(8, 8))
    made = erasers(Features(values), labels, np.arange(400), random=1, matched=0, seed=0)
    gone, kept = (erased(values, made[kind][0]) for kind in ("concept", "random"))
    assert np.abs(np.subtract(*gone.class_means(labels))).max() < 1e-9
    assert np.abs(np.subtract(*kept.class_means(labels))).max() > 0.1
    assert plain_auroc(labels, kept.score(fit(kept, labels, 1.0))) > 0.8


def test_erasure_works_on_rows_that_it_was_not_fitted_to_where_dimensions_are_many():
    generator, labels = np.random.default_rng(0), np.arange(4600) % 2 == 0
    mixing = generator.normal(size=(300, 300)) / np.arange(1, 301)[:, None] ** 0.7
    values = (generator.normal(size=(4600, 300)) + np.outer(labels, np.arange(300) < 4)) @ mixing
    train, new = Features(values[:600]), values[600:]
    probe = fit(train, labels[:600], 0.001)
    [eraser] = erasers(train, labels[:600], np.arange(600), random=0, matched=0, seed=0)["concept"]
    assert plain_auroc(labels[600:], Features(new).score(probe)) > 0.85
    assert plain_auroc(labels[600:], erased(new, eraser).score(probe)) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(("left", "verdict"), [((0.51, 0.4, 0.62), "fail"), ((0.73, 0.62, 0.82), "inconclusive")])
def test_an_erasure_that_costs_nothing_says_nothing_unless_it_erased(left, verdict):
    assert reliance_verdict(1.0, Estimate(0, -0.01, 0.01), np.full(22, 0.05), Estimate(*left)).verdict == verdict


@pytest.mark.parametrize(("part", "changes_choices"), [("test", False), ("train", True), ("calibration", True)])
def test_the_test_rows_activations_decide_no_choice(study, monkeypatch, part, changes_choices):
    before = tiny.Finished(study(stages=[], report={"quote_data": True}))  # for the groups' own names
    spoilt, honest = set(before.table("split", part=part).group), Store.features

    def features(self, examples, site, pooling):
        found = honest(self, examples, site, pooling)
        if len(found.values) == len(examples):
            rows = np.array([example.group in spoilt for example in examples])
            found.values[rows] = np.random.default_rng(0).normal(size=found.values[rows].shape)
        return found

    monkeypatch.setattr(Store, "features", features)
    after = tiny.Finished(study(stages=[], name="spoilt"))
    choices = [done.table("probe")[["layer", "pooling", "c", "threshold"]] for done in (before, after)]
    assert choices[0].equals(choices[1]) != changes_choices
    assert not before.table("predictions").flagged.equals(after.table("predictions").flagged)
