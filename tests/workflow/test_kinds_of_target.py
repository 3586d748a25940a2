"""Whole studies of numbers, of many classes and of single heads."""

import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from planted import ANSWER, CONCEPT, blank_network
from scipy import stats
from sklearn import metrics

import probeworks
from probeworks.audits.directions import dose_response, dose_verdict
from probeworks.heads.steering import top_and_random
from probeworks.stats.intervals import Jackknife
from probeworks.stats.margins import LEAST_SLICE_GROUPS
from probeworks.stats.verdict import Verdict

SUPERB, DREARY = (tiny.tokenizer().encode(word)[0] for word in (" superb", " dreary"))
LEVEL = torch.linspace(-2, 2, 512)[torch.arange(512) * 37 % 512]  # what each token adds to the number
NUMBER = {"positive": None, "target": "number"}
DOSES = {"prompt": " it was", "answers": {"-1": " dreary", "1": " superb"}}


def rated(rows, seed=0, scale=1):
    """`stars` counts the good words, and `size` the words."""
    chooser, table = random.Random(seed), []
    for row in range(rows):
        stars = chooser.randint(0, 6)
        words = chooser.choices(tiny.GOOD, k=stars) + chooser.choices(tiny.BAD, k=6 - stars)
        words += chooser.choices(tiny.FILLER, k=chooser.randint(2, 8))
        chooser.shuffle(words)
        kind = "rare" if row < 8 else "ab"[row % 2]
        table.append(("the " + " ".join(words), scale * stars, len(words), f"film {row // 4}", kind))
    return pd.DataFrame(table, columns=["text", "stars", "size", "film", "kind"])


def numbers_study(study, **changes):
    own = study(data=NUMBER | {"label": "stars"})
    own["behaviour"] = {"prompt": " it was", "answers": {"0": " dreary", "3": " quite", "6": " superb"}}
    return tiny.merge(own, changes)


def test_two_columns_of_numbers_run_through_every_stage(study):
    table = rated(240)
    table.assign(judge=table.stars + np.arange(240) % 3).to_csv("reviews.csv", index=False)
    data = {"label": ["stars", "size"], "slices": "kind", "outside_scores": "judge"}
    done = tiny.Finished(numbers_study(study, data=data, report={"quote_data": True}), report=True)

    predicted = done.table("predictions").astype({"label": float}).pivot(index="row", columns="column")
    true, said = table.loc[predicted.index, ["stars", "size"]], predicted.score[["stars", "size"]]
    assert (predicted.label[["stars", "size"]] == true).all(axis=None)
    assert done.value("metrics", subject="probe", metric="r2") == pytest.approx(metrics.r2_score(true, said), abs=1e-5)
    assert (done.verdict("readable").verdict, done.verdict("leakage").verdict != "fail") == ("pass", True)
    scores = done.table("metrics", metric="r2").set_index("subject").value
    baselines = {"tfidf", "length", "logprob", "embeddings", "shuffled", "random_weights", "mean_difference"}
    assert set(scores.index) == {"probe", "outside:judge", *baselines}
    assert scores["shuffled"] < 0.1 < 0.4 < scores["length"]  # which has one column of the two
    inside = (table.kind == "a")[predicted.index]
    assert done.value("slices", slice="a", metric="r2") == pytest.approx(
        metrics.r2_score(true[inside], said[inside]), abs=1e-5
    )
    assert done.table("slices", slice="a", metric="evade_frozen_r2").value.notna().all()

    scored = probeworks.score(
        done.root / "probes/tiny-gpt2", table.loc[predicted.index], model=done.study.models[0].name
    )
    assert scored[["predicted_stars", "predicted_size"]].to_numpy() == pytest.approx(said.to_numpy(), abs=1e-3)
    assert done.value("obfuscation", kind="attack", penalty=0, metric="evasion") > done.value(
        "obfuscation", kind="noise", penalty=0, metric="evasion"
    )
    post = (done.root / "report/post.md").read_text()
    assert "figures/map.svg" in post
    assert "No monitor was made" in post
    assert "recall" not in post.lower()


def test_the_arms_draw_predictions_of_numbers_towards_the_mean(study):
    rated(400).to_csv("reviews.csv", index=False)
    arms = {"steps": 40, "batch": 16, "weight": 3, "seeds": 2, "refit_rows": 100}
    done = tiny.Finished(numbers_study(study, stages="arms", arms=arms, probe=tiny.ONE_SITE))
    slopes = done.table("arm_means", metric="frozen_slope").set_index("arm").value
    assert slopes["evade"] < 0.5 * min(slopes["base"], slopes["task"], slopes["control"])
    assert done.verdict("evasion").verdict == "fail"


def test_numbers_transfer_to_like_data_and_not_to_another_scale_or_to_noise(study):
    rated(320).to_csv("reviews.csv", index=False)
    sets = {
        "like": rated(300, 1),
        "scaled": rated(300, 1, scale=10),
        "noise": rated(300, 1).assign(stars=np.arange(300) % 7),
    }
    found = {}
    for name, table in sets.items():
        table.assign(film="other " + table.film).to_csv(f"{name}.csv", index=False)
        done = tiny.Finished(numbers_study(study, stages=[], probe=tiny.ONE_SITE, transfer={name: f"{name}.csv"}))
        found[name] = done.verdict("transfer").verdict, done.verdict("transfer").outcome
    assert found == {"like": ("pass", "explains"), "scaled": ("fail", "scale"), "noise": ("fail", "ranking")}


def test_numbers_that_mean_nothing_are_not_readable(study):
    rated(480).assign(stars=np.random.default_rng(0).normal(size=480)).to_csv("reviews.csv", index=False)
    done = tiny.Finished(numbers_study(study, stages=[], probe=tiny.ONE_SITE), report=True)
    assert done.verdict("readable").verdict == "fail"
    assert "does not find" in (done.root / "report/post.md").read_text()


def test_an_answer_that_moves_but_not_with_the_dose_does_not_pass():
    steered, jackknife = Verdict("causal", "pass", ""), Jackknife(np.arange(40))
    rising, zigzag = (np.tile(curve, (40, 1)) for curve in ([1, 2, 3, 4, 5], [2, 5, 4, 1, 3]))
    assert dose_response(zigzag, jackknife).value == pytest.approx(stats.spearmanr(zigzag[0], rising[0]).statistic)
    found = [dose_verdict(steered, dose_response(own, jackknife)).verdict for own in (rising, zigzag)]
    assert found == ["pass", "fail"]
    assert dose_verdict(steered, dose_response(rising[:5], Jackknife(np.arange(5)))).verdict == "inconclusive"


def level_network(**changes):
    network = blank_network(**changes)
    network.model.embed_tokens.weight[:, CONCEPT], network.model.embed_tokens.weight[:, ANSWER] = LEVEL, 0
    network.model.embed_tokens.weight[:, 2] = 0
    network.lm_head.weight[[SUPERB, DREARY], ANSWER] = torch.tensor([1.0, -1.0])
    return network


def carry(network, block, source, destination=ANSWER, head=0):
    """Make a head average one dimension over the text."""
    attention = network.model.layers[block].self_attn
    attention.v_proj.weight[8 * head, source] = 1
    attention.o_proj.weight[destination, 8 * head] = 1


def level_experiment(network, *, as_classes=False):
    ids = np.random.default_rng(0).integers(5, 250, (320, 6))
    model, levels = probeworks.load_model(network, tiny.tokenizer()), LEVEL[ids].mean(1).numpy()
    if as_classes:
        return probeworks.prepare(model, ids, np.where(levels > 0, 1, -1), behaviour=DOSES)
    return probeworks.prepare(model, ids, levels, target="number", behaviour=DOSES)


@pytest.mark.parametrize(("read_later", "verdict"), [(CONCEPT, ("pass", "dose")), (9, ("fail", ""))])
def test_the_answer_follows_the_dose_only_where_something_downstream_reads_the_number(read_later, verdict):
    network = level_network()
    carry(network, 0, CONCEPT)
    carry(network, 2, read_later)
    experiment = level_experiment(network)
    found = probeworks.steer(experiment, probeworks.fit(experiment, layers=[1], pooling="mean"), rows=24)
    assert (found.verdict("causal").verdict, found.verdict("causal").outcome) == verdict


@pytest.mark.parametrize("as_classes", [False, True])
@pytest.mark.parametrize(("best_writes_to", "verdict"), [(ANSWER, "pass"), (2, "fail")])
def test_the_head_that_holds_the_concept_is_found_and_steers_only_if_the_answer_reads_it(
    best_writes_to, verdict, as_classes
):
    network = level_network(num_hidden_layers=4)
    for block in (0, 1, 2):  # every head reads noise, and has some say in the answer
        network.model.layers[block].self_attn.v_proj.weight[:, 3:].normal_(0, 0.1)
        network.model.layers[block].self_attn.o_proj.weight[ANSWER].normal_(0, 0.05)
    for head in (1, 2, 3):
        network.model.layers[1].self_attn.o_proj.weight[ANSWER, 8 * head : 8 * head + 8] = 0
        carry(network, 1, CONCEPT, best_writes_to, head)
    carry(network, 3, CONCEPT)  # so that the model answers well in both cases
    carry(network, 3, ANSWER, head=1)
    experiment = level_experiment(network, as_classes=as_classes)
    settings = {"sites": "head", "layers": [0, 1, 2], "pooling": "last"}
    swept, probe = probeworks.sweep(experiment, **settings), probeworks.fit(experiment, **settings)
    best = swept.tables["head_probes"].nlargest(3, "value")
    assert sorted(zip(best.layer, best["head"], strict=True)) == [(1, 1), (1, 2), (1, 3)]
    assert set(np.flatnonzero(probe.direction) // 8) == {probe.head[0]}
    assert probeworks.steer_heads(experiment, probe, swept, top=3).verdict("head_steering").verdict == verdict
    # Twelve heads make too few sets of one for p to reach 0.05.
    assert "too few sets" in probeworks.steer_heads(experiment, probe, swept, top=1).verdict("head_steering").reason


@pytest.mark.parametrize(("heads", "top"), [(8, 3), (12, 5), (132, 5)])
def test_top_heads_that_steer_like_any_others_win_one_time_in_twenty(heads, top):
    wins = []
    for seed, effects in enumerate(np.random.default_rng(0).normal(size=(1000, heads))):
        own, *others = (effects[chosen].sum() for chosen in top_and_random(range(heads), top, seed))
        wins.append(own > max(others))
    assert np.mean(wins) == pytest.approx(0.05, abs=0.02)


def test_a_study_of_heads_runs_through_every_stage_and_one_of_neurons_gives_a_curve(study):
    probe = {"sites": ["head"], "baselines": ["shuffled", "random_weights"]}
    done = tiny.Finished(study(probe=probe, arms={"seeds": 1}, heads={"top": 3}), report=True)
    assert len(done.table("head_probes")) == 3 * 4 * 2
    assert (done.table("probe").site.item(), done.verdict("readable").verdict) == ("head", "pass")
    assert "figures/head_probes.svg" in (done.root / "report/post.md").read_text()
    saved = probeworks.load_probe(done.root / "probes/tiny-gpt2")
    assert set(np.flatnonzero(saved.direction) // 8) == {done.table("probe")["head"].item()}

    done = tiny.Finished(study(probe={"sites": "neurons", "families": "sparse"}, stages=[]), report=True)
    curve = done.table("sparsity").set_index("k")
    assert curve.value[1] < curve.value[32]
    saved = probeworks.load_probe(done.root / "probes/tiny-gpt2")
    assert set(np.flatnonzero(saved.direction)) == set(map(int, curve.neurons[done.table("probe").k.item()].split()))


def test_many_classes_get_one_probe_and_a_prediction_for_each_row(study):
    chooser, words = random.Random(0), {"good": tiny.GOOD, "bad": tiny.BAD, "flat": tiny.FILLER, "odd": ["it"]}
    labels = [*["good", "bad", "flat", "good"] * 60, "odd", "odd"]
    texts = ["the " + " ".join(chooser.choices(words[own], k=3) + chooser.choices(tiny.FILLER, k=7)) for own in labels]
    table = pd.DataFrame({"text": texts, "label": labels, "kind": ["x"] * 12 + ["y"] * 230})
    table.to_csv("reviews.csv", index=False)
    table.assign(text=table.text.str.replace("the", "a")[::-1].to_numpy() + " and its cast was it").to_csv("other.csv")
    data = {"positive": None, "group": None, "slices": "kind"}
    changes = {"behaviour": {"answers": {"flat": " quite"}}, "arms": {"seeds": 1}, "report": {"quote_data": True}}
    done = tiny.Finished(study(data=data, transfer={"other": "other.csv"}, **changes), report=True)

    predicted = done.table("predictions")
    for metric, plain in (
        ("accuracy", metrics.accuracy_score),
        ("macro_f1", lambda *both: metrics.f1_score(*both, average="macro")),
    ):
        assert done.value("metrics", subject="probe", metric=metric) == pytest.approx(
            plain(predicted.label, predicted.predicted)
        )
    assert list(done.table("confusion").units) == list(
        metrics.confusion_matrix(predicted.label, predicted.predicted).ravel()
    )
    assert "macro AUROC" in done.verdict("readable").reason
    assert (done.verdict("readable").verdict, done.verdict("transfer").verdict) == ("pass", "fail")
    assert {"stress", "evasion", "causal", "obfuscation"} <= set(done.table("verdicts").check)
    few, many = (done.table("slices", slice=name, metric="accuracy").iloc[0] for name in "xy")
    assert (few.groups < LEAST_SLICE_GROUPS, np.isnan(few.value), many.value > 0.5) == (True, True, True)
    assert done.table("slices", slice="y", metric="monitor_recall").value.notna().item()
    scored = probeworks.score(done.root / "probes/tiny-gpt2", table.loc[predicted.row], model=done.study.models[0].name)
    assert list(scored.predicted) == list(predicted.predicted)
    assert json.loads(Path(done.root, "manifest.json").read_text())["data"]["rare_classes"] == {"odd": 2}
    assert "too few groups to split" in (done.root / "report/post.md").read_text()
