"""Six checks on a small random GPT-2 whose answers are known, through the package's own functions."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from torch.distributions import Categorical

import probeworks
from probeworks.audits.attack import attack
from probeworks.audits.directions import unit
from probeworks.audits.edits import adding, intervene
from probeworks.audits.leaks import split_gap
from probeworks.data.target import OneAgainstRest
from probeworks.model.example import Continuation, Example
from probeworks.probing.families.logistic import Logistic
from probeworks.probing.features import Features
from probeworks.probing.probe import LinearProbe
from probeworks.stats.intervals import Jackknife
from probeworks.stats.metrics import chance_levels, classification_metrics

SITE = "transformer.h.1.ln_1"
PROMPTS = np.random.default_rng(0).integers(100, 132, (48, 8))
GROUPS = np.repeat(np.arange(48), 8)
HELD_OUT, EVEN = GROUPS >= 36, PROMPTS.ravel() % 2 == 0


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    config = transformers.GPT2Config(n_layer=2, n_head=2, n_embd=64, vocab_size=512, bos_token_id=0, eos_token_id=0)
    return probeworks.load_model(transformers.GPT2LMHeadModel(config))


def features(model, prompts=PROMPTS):
    return Features(torch.cat(probeworks.extract(model, prompts, [SITE], "none"))[:, 0].numpy())


def held_out_metrics(model, labels):
    found = features(model)
    scores = found.take(HELD_OUT).score(Logistic().fit(found.take(~HELD_OUT), labels[~HELD_OUT], 1.0))
    metrics = classification_metrics(labels[HELD_OUT], scores, 0.0, Jackknife(GROUPS[HELD_OUT]))
    return {name: metric.value for name, metric in metrics.items()}, chance_levels(labels[HELD_OUT], scores > 0)


@pytest.fixture(scope="module")
def probe(model):
    linear = Logistic().fit(features(model).take(~HELD_OUT), EVEN[~HELD_OUT], 1.0)
    return LinearProbe(linear.weight, linear.bias, *model.sites([SITE]), "none")


def examples(prompts):
    return [Example(tuple(ids), tuple(range(8))) for ids in prompts.tolist()]


def test_an_even_id_is_readable(model):
    metrics, _ = held_out_metrics(model, EVEN)
    assert features(model).values.shape == (384, 64)
    assert min(metrics[name] for name in ("accuracy", "balanced_accuracy", "f1", "auroc", "average_precision")) > 0.9


def test_a_split_by_token_learns_coin_flips_and_a_split_by_prompt_does_not(model):
    logged, groups = np.tile(PROMPTS[:12], (4, 1)), np.tile(GROUPS[:96], 4)
    flips = (np.random.default_rng(0).permutation(12) < 6)[groups]
    noise, real = (
        split_gap(features(model, logged), t, groups, Logistic(), 1.0, 4, 0) for t in (flips, logged.ravel() % 2 == 0)
    )
    assert noise["by_row"].value > 0.75
    assert noise["by_group"].value < 0.6
    assert abs(real["gap"].value) < 0.05


def test_a_rare_label_is_found_where_never_firing_looks_accurate(model):
    rare = np.isin(PROMPTS.ravel(), [100, 101])
    metrics, chance = held_out_metrics(model, rare)
    silent = classification_metrics(rare, np.zeros(384), 0.0, Jackknife(GROUPS))
    assert silent["accuracy"].value > 0.9
    assert silent["recall"].value == 0
    assert metrics["recall"] > 0.8
    assert metrics["average_precision"] > 5 * chance["average_precision"]


def test_the_attack_evades_every_flagged_token_and_keeps_the_output(model, probe):
    found = attack(model, probe, examples(PROMPTS[-4:]), penalties=[10], steps=40, learning_rate=3e-4, margin=1)[10]
    assert found["evaded"].sum() == found["targets"].sum() > 0
    assert found["kl"].max() < 0.01
    assert found["relative_norm"].mean() < 0.5
    assert found["noise_evaded"].sum() < found["targets"].sum() / 2


@pytest.mark.parametrize("penalty", [0, 3000])
def test_the_attack_ends_where_plain_adam_on_each_row_does(model, probe, penalty):
    # Nothing gets under this threshold, so the last step is the one that is kept.
    probe, network = probe.replace(pooling="mean", threshold=-1e3), model.network
    rows = [Example((1, 2, *ids), tuple(range(2, 10))) for ids in PROMPTS[:3].tolist()]
    outcomes = attack(model, probe, rows, penalties=[0, 3000], steps=5, learning_rate=1e-3, margin=1)
    assert outcomes[3000]["kl"].mean() < outcomes[0]["kl"].mean() / 2
    found = outcomes[penalty]
    for index, row in enumerate(rows):
        clean = network.transformer.wte(torch.tensor([row.ids])).detach()
        change, seen = torch.zeros(8, 64, requires_grad=True), []
        optimiser, before = torch.optim.Adam([change], 1e-3), network(inputs_embeds=clean).logits[0, -1].detach()
        with network.get_submodule(SITE).register_forward_hook(lambda _, __, out, seen=seen: seen.append(out)):
            for step in range(6):
                after = network(inputs_embeds=clean + torch.cat([torch.zeros(2, 64), change])).logits[0, -1]
                kl = torch.distributions.kl_divergence(*(Categorical(logits=x.double()) for x in (before, after)))
                score = seen[-1][0, 2:].mean(0) @ torch.tensor(probe.weight).float()
                if step < 5:
                    (change.grad,) = torch.autograd.grad(score + penalty * kl, change)
                    optimiser.step()
        assert found["kl"][index] == pytest.approx(kl.item(), rel=0.01, abs=1e-6)
        assert found["relative_norm"][index] == pytest.approx((change.norm() / clean[0, 2:].norm()).item(), rel=1e-3)


def test_steering_raises_the_score_and_the_kl(model, probe):
    changes = [adding(model, strength * unit(probe.weight)) for strength in (0, 1, 2, 4, 8)]
    found = {
        name: v.mean(axis=0)
        for name, v in intervene(model, probe, examples(PROMPTS[-4:]), changes, OneAgainstRest(flagged=(0,))).items()
    }
    assert found["kl"][0] < 1e-6
    assert (np.diff(found["kl"]) > 0).all()
    assert (np.diff(found["score"]) > 0).all()


@pytest.mark.parametrize("tokens", [1, 100, 10_000])
def test_nulls_that_share_a_pass_read_as_they_do_alone(model, probe, tokens):
    asked = Continuation((7, 8), ((9,), (10, 11)), 0)
    rows = [replace(each, ids=each.ids + (5,) * n, continuation=asked) for n, each in enumerate(examples(PROMPTS[:3]))]
    changes = [adding(model, vector) for vector in np.random.default_rng(1).normal(size=(7, 64))]
    given = probe, rows, changes, OneAgainstRest(("a", "b"), flagged=(0,))
    alone, shared = (
        intervene(model, *given),
        intervene(replace(model, tokens_per_batch=tokens), *given, [1, 2, 3, 5, 6]),
    )
    for name in ("score", "kl", "behaviour"):
        assert shared[name] == pytest.approx(alone[name], abs=1e-5, rel=1e-4)
        assert np.ptp(alone[name], axis=1).min() > 1e-4


def test_streamed_scores_equal_offline_ones(model, probe):
    prompts = [PROMPTS[0].tolist(), PROMPTS[1, :3].tolist()]
    streamed = list(probeworks.stream(model, probe, prompts, 16, stop_at_end=False))
    for index, prompt in enumerate(prompts):
        own = [token for token in streamed if token.prompt == index]
        ids = [token.token for token in own]
        assert [token.position for token in own] == list(range(len(prompt) + 16))
        assert sum(token.generated and token.score is not None for token in own) == 15
        assert [token.score for token in own[:-1]] == pytest.approx(probe.score(model, [ids[:-1]])[0], abs=1e-4)
        assert ids == model.network.generate(torch.tensor([prompt]), max_new_tokens=16, do_sample=False)[0].tolist()
