"""Head measurements against transformers' own attention, and against the probe's score."""

import numpy as np
import pytest
import tiny
import torch

import probeworks
from probeworks.heads.change import change_table
from probeworks.heads.intervene import head_sets, score_changes
from probeworks.heads.measure import read_heads
from probeworks.model.example import Example
from probeworks.model.sites import HEADS, Site
from probeworks.probing.probe import LinearProbe
from probeworks.stats.intervals import Jackknife

SEQUENCES = [(0, 7, 8, 9, 10, 11), (0, 7, 8, 30), (0, 40, 41, 42, 43, 44, 45, 46)]
EXAMPLES = [Example(ids, tuple(range(2, len(ids))), marks={"name": (1, 3)}) for ids in SEQUENCES]


def probe(pooling="last"):
    return LinearProbe(np.random.default_rng(0).normal(size=32), 0.7, Site(2), pooling)


@pytest.mark.parametrize("pooling", ["last", "mean", "max", "score_max"])
@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "llama", "gemma2"])
def test_heads_embeddings_mlps_and_biases_sum_to_the_score(family, pooling):
    model = probeworks.load_model(tiny.network(family))
    found = read_heads(model, probe(pooling), EXAMPLES)
    total = found["contribution"].sum((1, 2)) + sum(found[f"part_{name}"] for name in ("embeddings", "mlps", "biases"))
    assert total == pytest.approx(probe(pooling).score_examples(model, EXAMPLES), abs=1e-3)
    assert np.abs(found["contribution"][:, :2]).min() > 0


@pytest.mark.parametrize("most_weights", [1 << 25, 200])
@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "llama", "mistral", "bloom", "gpt_oss"])
def test_attention_figures_equal_eager_attention_whole_or_in_chunks(family, most_weights, monkeypatch):
    monkeypatch.setattr("probeworks.heads.attention.MOST_WEIGHTS", most_weights)
    found = read_heads(probeworks.load_model(tiny.network(family)), probe(), EXAMPLES)
    eager = tiny.network(family, attn_implementation="eager").requires_grad_(False)
    for row, ids in enumerate(SEQUENCES):
        weights = torch.cat(eager(torch.tensor([ids]), output_attentions=True).attentions).numpy()
        last = weights[:, :, -1]
        expected = {
            "attention_to_text": last[..., 2:].sum(-1),
            "attention_to_first": last[..., 0],
            "attention_to_mark_name": last[..., [1, 3]].sum(-1),
            "entropy": -(last * np.log(last.clip(1e-30))).sum(-1),
            "previous_token": np.diagonal(weights, -1, 2, 3)[..., 1:].mean(-1),
        }
        for metric, values in expected.items():
            assert found[metric][row] == pytest.approx(values, abs=1e-4), metric


def test_zeroing_a_head_under_a_parallel_mlp_removes_exactly_its_contribution():
    model, chosen = probeworks.load_model(tiny.network("gpt_neox")), np.zeros((3, 4), bool)
    chosen[1, 2] = True
    zero = {"zero": lambda *_: {Site(1, HEADS): torch.zeros(32)}}
    change = score_changes(model, probe(), EXAMPLES, [chosen], zero, first_layer=1)["zero"][:, 0]
    assert change == pytest.approx(-read_heads(model, probe(), EXAMPLES)["contribution"][:, 1, 2], abs=1e-4)


def test_only_the_head_that_changed_is_discovered():
    generator, real, every = np.random.default_rng(0), np.zeros((12, 12)), np.ones((12, 12), bool)
    real[3, 5] = 3
    seeds = [{"entropy": Jackknife(np.arange(40)).mean(real + generator.normal(size=(40, 12, 12)))} for _ in range(3)]
    table = change_table(seeds, every, every)
    assert table[table.significant][["layer", "head"]].to_numpy().tolist() == [[3, 5]]


def test_random_heads_are_as_many_as_the_top_ones_and_other_than_them():
    importance = np.arange(12.0).reshape(3, 4)
    top, *others = head_sets(importance, importance < 8, 2, 5, 0)
    assert importance[top].tolist() == [6, 7]
    assert all(other.sum() == 2 and importance[other].max() < 6 for other in others)
