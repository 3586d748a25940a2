"""Audits whose right verdict is known by construction, each beside the case with the opposite one."""

import json

import numpy as np
import pytest
import tiny
import torch
from planted import ANSWER, CONCEPT, SIGN, blank_network

from probeworks.audits.erasure import erasers, reliance_verdict
from probeworks.audits.stream import stream_verdict
from probeworks.model.example import Example
from probeworks.model.loading import load_model
from probeworks.model.sites import Site
from probeworks.probing.families.logistic import Logistic
from probeworks.probing.features import Features
from probeworks.probing.probe import LinearProbe
from probeworks.probing.streaming import stream_examples
from probeworks.stats.intervals import Estimate
from probeworks.stats.metrics import plain_auroc

SUPERB, DREARY = (tiny.tokenizer().encode(word)[0] for word in (" superb", " dreary"))
AUDITS = {"stages": ["audits"], "probe": {"layers": [1], "position_rows": 0, "baselines": ["tfidf", "length"]}}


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


@pytest.mark.parametrize("stages", [[], ["audits"]])
def test_a_given_split_that_leaks_fails_and_takes_readable_with_it(study, stages):
    data = tiny.reviews().assign(part=np.where(np.arange(160) < 112, "train", "test"))
    data.to_csv("reviews.csv", index=False)
    clean = tiny.Finished(study(data={"split": "part"}, stages=stages, probe=tiny.ONE_SITE))
    assert list(clean.table("split", part="test").row) == list(range(112, 160))
    assert clean.verdict("leakage").verdict == "pass"
    data.loc[150, "text"] = data.text[2].upper()
    data.to_csv("reviews.csv", index=False)
    leaky = tiny.Finished(study(data={"split": "part"}, stages=stages, probe=tiny.ONE_SITE))
    assert leaky.verdict("leakage").verdict == "fail"
    assert leaky.verdict("readable").verdict == "inconclusive"


def test_stream_fails_when_generation_computes_something_else():
    model = load_model(tiny.network())
    probe, prompts = LinearProbe(np.ones(32), 0.0, Site(2), "none"), [Example((3, 4, 5), (1, 2), pieces=("a", "b"))]
    assert stream_verdict(model, probe, prompts, list(stream_examples(model, probe, prompts, 5))).verdict == "pass"
    with model.network.transformer.wpe.register_forward_hook(lambda m, a, out: out * (out.shape[-2] > 1)):
        streamed = list(stream_examples(model, probe, prompts, 5))
    assert stream_verdict(model, probe, prompts, streamed).verdict == "fail"


def test_stream_does_not_pass_scores_that_would_agree_whatever_was_computed():
    model = load_model(tiny.network())
    probe, prompts = LinearProbe(np.zeros(32), 0.0, Site(2), "none"), [Example((3, 4, 5), (1, 2), pieces=("a", "b"))]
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
    assert plain_auroc(labels, kept.score(Logistic().fit(kept, labels, 1.0))) > 0.8


def test_erasure_works_on_rows_that_it_was_not_fitted_to_where_dimensions_are_many():
    generator, labels = np.random.default_rng(0), np.arange(4600) % 2 == 0
    mixing = generator.normal(size=(300, 300)) / np.arange(1, 301)[:, None] ** 0.7
    values = (generator.normal(size=(4600, 300)) + np.outer(labels, np.arange(300) < 4)) @ mixing
    train, new = Features(values[:600]), values[600:]
    probe = Logistic().fit(train, labels[:600], 0.001)
    [eraser] = erasers(train, labels[:600], np.arange(600), random=0, matched=0, seed=0)["concept"]
    assert plain_auroc(labels[600:], Features(new).score(probe)) > 0.85
    assert plain_auroc(labels[600:], erased(new, eraser).score(probe)) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(("left", "verdict"), [((0.51, 0.4, 0.62), "fail"), ((0.73, 0.62, 0.82), "inconclusive")])
def test_an_erasure_that_costs_nothing_says_nothing_unless_it_erased(left, verdict):
    assert reliance_verdict(1.0, Estimate(0, -0.01, 0.01), np.full(22, 0.05), Estimate(*left)).verdict == verdict
