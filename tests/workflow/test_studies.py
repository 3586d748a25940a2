"""Whole studies on tiny models, with their numbers checked against plain transformers and scikit-learn."""

import json
import random

import numpy as np
import pytest
import tiny
import torch
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import probeworks
from probeworks.common.errors import StudyError

INTERFACE = {
    "split": "row group part",
    "readability": "model site layer pooling metric value low high",
    "metrics": "model subject metric value low high",
    "predictions": "model row label score flagged",
    "forecasts": "model claim outcome registered",
    "arms": "model arm seed metric value low high",
    "heads": "model arm seed layer head metric value",
    "stress": "model subject stress metric value low high",
    "families": "model family metric value low high",
    "verdicts": "model check verdict reason",
}
EVERY_CHECK = {
    "readable",
    "beats_text",
    "leakage",
    "causal",
    "reliance",
    "obfuscation",
    "evasion",
    "specificity",
    "stream",
    "stress",
    "text_attack",
}


def test_every_table_of_the_interface_is_written(whole):
    for name, columns in INTERFACE.items():
        assert whole.table(name)[columns.split()].notna().all().all(), name
    assert set(whole.table("verdicts").check) == EVERY_CHECK
    assert set(whole.table("arms").arm) == set(whole.table("heads").arm) == {"base", "task", "evade", "control"}
    assert set(whole.table("arm_sweep").weight) == {0, 0.3, 2}


def test_predictions_are_those_of_a_plain_scikit_learn_probe(whole, model_folder):
    data, split, chosen = tiny.reviews(), whole.table("split"), whole.table("probe").iloc[0]
    model = probeworks.load_model(model_folder)
    features = probeworks.extract(model, data.text, [int(chosen.layer)], chosen.pooling)[:, 0].double().numpy()
    train, found = split.row[split.part == "train"], whole.table("predictions")
    plain = make_pipeline(
        StandardScaler(), LogisticRegression(alpha=1 / chosen.c, class_weight="balanced", tol=1e-10, max_iter=9999)
    )
    expected = plain.fit(features[train], data.label[train] == "good").decision_function(features[found.row])
    assert list(found.row) == list(split.row[split.part == "test"])
    assert list(found.label) == list(data.label[found.row])
    assert found.score.to_numpy() == pytest.approx(expected, abs=1e-3)
    probe = probeworks.load_probe(whole.root / "probes" / "tiny-gpt2")
    assert probe.score(model, data.text[found.row]) == pytest.approx(expected, abs=1e-3)
    labels = found.label == "good"
    assert whole.value("metrics", subject="probe", metric="auroc") == pytest.approx(
        metrics.roc_auc_score(labels, expected)
    )
    assert whole.value("metrics", subject="probe", metric="f1") == pytest.approx(
        metrics.f1_score(labels, found.flagged)
    )


def test_a_real_signal_is_found_and_shuffled_labels_are_not(whole):
    assert whole.verdict("readable").verdict == whole.verdict("leakage").verdict == "pass"
    assert whole.table("metrics", subject="shuffled", metric="auroc").low.item() < 0.5
    assert 0 < whole.table("probe").layer.item() < 3


def test_no_path_of_this_machine_reaches_what_is_published(study, model_folder):
    data = {"path": str(tiny.Path("reviews.csv").resolve())}
    done = tiny.Finished(study(data=data, stages=["arms"], arms={"seeds": 1}, probe=tiny.ONE_SITE), report=True)
    for path in [
        done.root / "manifest.json",
        *(p for d in ("tables", "report", "probes", "adapters") for p in (done.root / d).rglob("*.*")),
    ]:
        assert model_folder.rpartition("/")[0].encode() not in path.read_bytes(), path
        assert str(done.root).encode() not in path.read_bytes(), path


@pytest.mark.parametrize("family", [family for family in tiny.FAMILIES if family != "gpt2"])
def test_every_stage_runs_on_every_family(study, family):
    folder = tiny.save(tiny.network(family), family)
    done = tiny.Finished(
        study(
            models=[folder],
            arms={"seeds": 1, "weight": 3},
            probe={**tiny.ONE_SITE, "baselines": ["logprob", "random_weights"]},
        )
    )
    assert set(done.table("verdicts").check) == EVERY_CHECK
    assert done.verdict("stream").verdict == "pass"
    assert done.value("arms", arm="evade", metric="frozen_recall") < done.value(
        "arms", arm="task", metric="frozen_recall"
    )
    parts = done.table("score_parts").set_index("metric").value
    assert parts.drop("score").sum() == pytest.approx(parts["score"], abs=1e-3)


def test_a_name_a_model_and_a_path_are_enough(model_folder):
    data = tiny.reviews(80)
    data.assign(label=(data.label == "good").astype(int)).drop(columns="film").to_csv("own.csv", index=False)
    done = tiny.Finished({"name": "own", "models": [model_folder], "data": {"path": "own.csv"}})
    assert set(done.table("verdicts").check) == EVERY_CHECK
    assert done.verdict("causal").verdict == "inconclusive"
    # Without a behaviour, the task is to predict the next token.
    assert (
        done.table("arms", arm="task", metric="task_loss").value < done.value("arms", arm="base", metric="task_loss")
    ).all()


@pytest.mark.parametrize("pooling", ["max", "score_mean", "score_max"])
def test_other_poolings_run_through_every_stage(study, model_folder, pooling):
    done = tiny.Finished(study(probe={"pooling": pooling, "layers": [2], "position_rows": 0}, arms={"seeds": 1}))
    probe, found = probeworks.load_probe(done.root / "probes" / "tiny-gpt2"), done.table("predictions")
    model, texts = probeworks.load_model(model_folder), list(tiny.reviews().text[found.row])
    tokens = [t[:, 0].numpy() for t in probeworks.extract(model, texts, [2], "none")]
    plain = {
        "max": lambda t: t.max(0) @ probe.weight,
        "score_mean": lambda t: (t @ probe.weight).mean(),
        "score_max": lambda t: (t @ probe.weight).max(),
    }
    expected = [plain[pooling](t) + probe.bias for t in tokens]
    assert found.score.to_numpy() == pytest.approx(expected, abs=1e-3)
    assert probe.score(model, texts) == pytest.approx(expected, abs=1e-3)
    running = [token.pooled for token in probeworks.stream(model, probe, texts[0], 2) if not token.generated]
    assert running[-1] == pytest.approx(expected[0], abs=1e-3)


def plain_tag_auroc(done):
    """Of any tag against none, and the mean over tags, from transformers and scikit-learn alone."""
    network, tokenizer, chosen = tiny.network(), tiny.tokenizer(), done.table("probe").iloc[0]
    parts = {part: ([], []) for part in ("train", "calibration", "test")}
    tags = dict.fromkeys(tiny.GOOD, "praise") | dict.fromkeys(tiny.BAD, "blame")
    for text, part in zip(tiny.reviews(120).text, done.table("split").part, strict=True):
        ids = tokenizer.encode(text)
        states = network(torch.tensor([[0, *ids]]), output_hidden_states=True).hidden_states[chosen.layer]
        parts[part][0].extend(states[0, 1:].tolist())
        parts[part][1].extend(tags.get(tokenizer.decode([token]).strip(), "O") for token in ids)
    fitted = make_pipeline(StandardScaler(), LogisticRegression(alpha=1 / chosen.c, class_weight="balanced", tol=1e-8))
    predicted, true = fitted.fit(*parts["train"]).predict_proba(parts["test"][0]), np.array(parts["test"][1])
    return metrics.roc_auc_score(true != "O", -predicted[:, 0]), metrics.roc_auc_score(
        true, predicted, multi_class="ovr"
    )


def test_word_tags_run_through_every_stage_to_a_heat_map(study, tmp_path):
    lines = []
    for text in tiny.reviews(120).text:
        lines += [
            *(
                f"{word}\t{'B-praise' if word in tiny.GOOD else 'B-blame' if word in tiny.BAD else 'O'}"
                for word in text.split()
            ),
            "",
        ]
    (tmp_path / "tags.conll").write_text("\n".join(lines))
    done = tiny.Finished(
        study(
            data={"path": "tags.conll", "positive": None, "group": None}, behaviour=None, report={"quote_data": True}
        ),
        report=True,
    )
    assert set(done.table("verdicts").check) == EVERY_CHECK - {"stress", "text_attack"}  # tags get no monitor
    assert done.verdict("readable").verdict == "pass"
    found = [done.value("metrics", subject="probe", metric=metric) for metric in ("auroc", "macro_auroc")]
    assert found == pytest.approx(plain_tag_auroc(done), abs=1e-3)
    # Each span here is one token, so the share of spans that are found is that of their tokens.
    found = done.table("predictions").query("label != 'O'").flagged.mean()
    assert done.value("metrics", subject="probe", metric="span_recall") == pytest.approx(found)
    assert found > 0.5
    assert done.table("metrics", subject="control_task").value.item() > 0.5
    assert done.table("predictions").groupby("row").size().min() > 5
    assert 'class="marked"' in (done.root / "report" / "index.html").read_text()


def test_a_texts_label_can_be_given_to_each_token(study):
    done = tiny.Finished(study(data={"level": "token"}, arms={"seeds": 1}))
    assert done.table("predictions").groupby("row").label.nunique().max() == 1
    assert done.verdict("readable").verdict == "pass"
    assert len(done.table("steering_effects", direction="permuted")) == 19


def test_chats_with_three_classes_and_answers_from_columns(study, tmp_path):
    chooser, words = random.Random(0), {"good": tiny.GOOD, "bad": tiny.BAD, "flat": tiny.FILLER}
    with (tmp_path / "chats.jsonl").open("w") as file:
        for row in range(150):
            label = list(words)[row % 3]
            reply = "the " + " ".join(chooser.choices(words[label], k=5))
            turns = [
                {"role": "user", "content": tiny.sentence(chooser, chooser.random() < 0.5)},
                {"role": "assistant", "content": reply},
            ]
            print(json.dumps({"messages": turns, "label": label, "praise": chooser.choice(tiny.GOOD)}), file=file)
    data = {"path": "chats.jsonl", "text": "messages", "read": "assistant", "group": None}
    answers = {"good": " {praise} film", "bad": " dreary", "flat": " the plot"}
    done = tiny.Finished(study(data=data, behaviour={"answers": answers}, arms={"seeds": 1}), report=True)
    assert set(done.table("verdicts").check) == EVERY_CHECK | {"beats_prompt"}
    assert done.verdict("beats_prompt").verdict == "pass"  # the user's turn says nothing of the label
    assert set(done.table("classes").label) == set(words)
    assert done.value("metrics", subject="probe", metric="class_accuracy") > 0.6


def test_transfer_sets_are_scored_without_their_overlap(study):
    main, fresh = tiny.reviews(), tiny.reviews(80, seed=1).assign(film=lambda t: "other " + t.film)
    flipped = fresh.assign(label=fresh.label.map({"good": "bad", "bad": "good"}))
    flipped.to_csv("flipped.csv", index=False)
    main.assign(text=main.text + "!", film="copied " + main.film).to_csv("copied.csv", index=False)
    fresh[fresh.label == "bad"].to_csv("quiet.csv", index=False)
    main.assign(judge=(main.label == "good") + np.linspace(0, 0.5, len(main))).to_csv("reviews.csv", index=False)
    sets = {name: f"{name}.csv" for name in ("flipped", "copied", "quiet")}
    done = tiny.Finished(
        study(transfer=sets, stages=[], probe={"strict_threshold_on": "quiet"}, data={"outside_scores": "judge"}),
        report=True,
    )
    assert done.value("transfer", train="main", test="flipped", metric="auroc") < 0.3
    assert done.value("transfer", train="flipped", test="flipped", metric="auroc") > 0.6
    assert set(done.table("transfer", train="main", test="copied").rows) == {(done.table("split").part == "test").sum()}
    assert set(done.table("transfer", train="main", test="quiet").metric) == {"fpr", "strict_fpr"}
    assert done.table("metrics", subject="probe", metric="strict_fpr").chance.item() == pytest.approx(1 / 31)
    assert done.verdict("transfer").verdict == "fail"
    assert "fails on other data" in (done.root / "report" / "post.md").read_text()
    tiny.reviews(400, seed=2).assign(film=lambda t: "more " + t.film).to_csv("more.csv", index=False)
    same = tiny.Finished(study(transfer={"more": "more.csv"}, stages=[], name="same"))
    assert same.verdict("transfer").verdict == "pass"
    assert done.value("metrics", subject="outside:judge", metric="auroc") == 1


def test_models_share_a_split_or_read_their_own_transcripts(study, model_folder):
    tiny.reviews(120, seed=5).to_csv("own.csv", index=False)
    models = [
        model_folder,
        tiny.save(tiny.network("llama"), "llama"),
        {"name": "llama", "alias": "own", "transcripts": "own.csv"},
    ]
    done = tiny.Finished(study(models=models, stages=[]), report=True)
    rows = {model: list(found.row) for model, found in done.table("predictions").groupby("model")}
    assert rows["tiny-gpt2"] == rows["llama"]
    assert max(rows["llama"]) < 160 <= min(rows["own"])
    assert done.table("split").groupby("group").part.nunique().max() == 1
    assert (done.root / "figures" / "depth.svg").exists()


@pytest.mark.parametrize(
    ("layer", "check", "reason"), [(0, "evasion", "no adapter can move"), (3, "causal", "reaches a later token")]
)
def test_a_site_at_either_end_makes_the_verdicts_that_need_it_inconclusive(study, layer, check, reason):
    done = tiny.Finished(study(probe={"layers": [layer], "pooling": "mean"}, arms={"seeds": 1}), report=True)
    assert done.verdict(check).verdict == "inconclusive"
    assert reason in done.verdict(check).reason


def test_attention_outputs_and_module_paths_can_be_probed(study):
    done = tiny.Finished(
        study(probe={"sites": ["attention", "transformer.h.1.mlp.c_fc"], "layers": [1]}, arms={"seeds": 1}), report=True
    )
    assert set(done.table("readability").site) == {"attention", "transformer.h.1.mlp.c_fc"}
    assert set(done.table("verdicts").check) == EVERY_CHECK


def test_texts_past_the_limit_are_refused_or_counted(study):
    with pytest.raises(StudyError, match=r"reviews.csv, line \d+ takes \d+ tokens.*too_long"):
        tiny.Finished(study(data={"max_tokens": 15}, stages=[]))
    done = tiny.Finished(study(data={"max_tokens": 15, "too_long": "drop"}, stages=[]), report=True)
    dropped = json.loads((done.root / "manifest.json").read_text())["models"]["tiny-gpt2"]["dropped"]
    assert f"{dropped} texts were dropped" in (done.root / "report" / "post.md").read_text()
    assert dropped > 0
