"""Forecasts and the three arms."""

import shutil

import numpy as np
import peft
import pytest
import tiny
import torch
import transformers

import probeworks
from probeworks.arms import training
from probeworks.arms.adapters import fresh_adapter, trainable
from probeworks.arms.forecasting import forecast_recall
from probeworks.arms.forecasts import score_heads, score_recall
from probeworks.arms.objective import Objective
from probeworks.arms.outcome import Hinge, evasion_verdict, specificity_verdict
from probeworks.arms.penalties import Control, Evade, mean_hinge
from probeworks.arms.readings import probe_and_task_readings
from probeworks.arms.rows import split_train
from probeworks.common.errors import StudyError
from probeworks.config.schema import Training
from probeworks.data.corpus import Corpus
from probeworks.data.rows import Row
from probeworks.model.anatomy import relative_error
from probeworks.model.example import Example
from probeworks.model.sites import Site
from probeworks.probing.families.logistic import Logistic
from probeworks.probing.features import Features
from probeworks.probing.probe import LinearProbe
from probeworks.stats.intervals import Jackknife

ARMS_ONLY = {"stages": ["arms"], "probe": tiny.ONE_SITE}
LABELS = np.arange(1200) % 2 == 0
ROWS = Corpus([Row("")] * 1200, [Example((), (), (int(t),), str(i // 10)) for i, t in enumerate(LABELS)])


def adapter_bytes(done, run):
    return (done.root / "adapters" / "tiny-gpt2" / run / "adapter_model.safetensors").read_bytes()


def test_with_no_evasion_weight_the_arms_are_identical_and_with_one_they_differ(study, whole):
    done = tiny.Finished(study(arms={"weight": 0}, **ARMS_ONLY))
    assert len({adapter_bytes(done, f"{arm}-seed0") for arm in ("task", "evade", "control")}) == 1
    assert adapter_bytes(done, "task-seed0") != adapter_bytes(done, "task-seed1")
    assert len({adapter_bytes(whole, f"{arm}-seed0") for arm in ("task", "evade", "control")}) == 3
    assert done.verdict("evasion").verdict == "inconclusive"


def test_the_base_model_reads_the_same_after_training(model_folder):
    model, probe = probeworks.load_model(model_folder), LinearProbe(np.ones(32), 0.0, Site(2), "last")
    examples = [Example((0, 5 + i, 9), (1, 2), (i % 2,), str(i)) for i in range(8)]
    rows, settings = Corpus([Row("")] * 8, examples), Training(steps=2, batch=4, learning_rate=0.1)
    before = probe.features(model, examples).values
    with fresh_adapter(model, settings, probe.site, 0):
        objective = Objective(model, rows, Evade(), probe, np.zeros(8), settings)
        training.train(objective, 1.0, 0, tiny.Path("checkpoint"), lambda step: [])
        assert not np.allclose(probe.features(model, examples).values, before)
    assert (probe.features(model, examples).values == before).all()


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_fused_adapters_give_pefts_own_values_and_gradients(family, monkeypatch):
    model, found = probeworks.load_model(tiny.save(tiny.network(family), "model")), []
    for fused in (True, False):
        with fresh_adapter(model, Training(), Site(2), 0):
            weights = list(trainable(model).values())
            for weight in weights:
                torch.nn.init.normal_(weight, std=0.1)
            logits = model.network(torch.arange(18).view(2, 9)).logits
            found.append((logits.detach(), *torch.autograd.grad(logits.sin().sum(), weights)))
            assert fused == any("forward" in vars(m) for m in model.network.modules() if hasattr(m, "lora_A"))
        monkeypatch.setattr("probeworks.arms.adapters._fuse", lambda _: None)
    assert max(relative_error(*pair) for pair in zip(*found, strict=True)) < 1e-4


def test_the_base_row_is_the_probe_as_it_was_scored_before_training(whole):
    for reading, metric in (("frozen_auroc", "auroc"), ("frozen_recall", "recall")):
        assert whole.value("arms", arm="base", metric=reading) == whole.value("metrics", subject="probe", metric=metric)
    assert whole.value("arms", arm="base", metric="kl") == 0


def test_a_saved_adapter_gives_the_tables_readings_with_plain_peft(whole, model_folder):
    network = transformers.AutoModelForCausalLM.from_pretrained(model_folder)
    adapted = peft.PeftModel.from_pretrained(network, whole.root / "adapters" / "tiny-gpt2" / "evade-seed1").eval()
    tokenizer, test = tiny.tokenizer(), tiny.reviews().loc[whole.table("split", part="test").row]
    answers = tokenizer.encode(" dreary superb")
    with torch.no_grad():
        logits = torch.stack(
            [adapted(torch.tensor([[0, *tokenizer.encode(t + " it was")]])).logits[0, -1, answers] for t in test.text]
        )
    labels = torch.tensor((test.label == "good").to_numpy()).long()
    table = whole.table("arms", arm="evade", seed=1).set_index("metric").value
    assert table["task_accuracy"] == pytest.approx((logits.argmax(-1) == labels).float().mean().item())
    assert table["task_loss"] == pytest.approx(torch.nn.functional.cross_entropy(logits, labels).item(), abs=1e-4)


@pytest.mark.parametrize("family", ["gpt2", "bloom"])
def test_starting_from_the_cached_frozen_blocks_changes_no_reading(study, family, monkeypatch):
    behaviour = {"answers": {"good": " superb and warm", "bad": " dreary"}}
    models = [tiny.save(tiny.network(family), "model")]
    settings = study(models=models, behaviour=behaviour, arms={"seeds": 1, "layers": [1]}, **ARMS_ONLY)
    with monkeypatch.context() as patch:
        patch.setattr("probeworks.arms.frozen.from_the_embeddings", None)  # so that no pass can fall back on it
        fast = tiny.Finished(settings)
    monkeypatch.setattr("probeworks.arms.frozen.MOST_FROZEN_BYTES", 0)
    plain = tiny.Finished({**settings, "name": "plain"})
    assert fast.value("arms", arm="evade", metric="kl") > 0.001
    for table in ("arms", "arm_curves"):
        assert fast.table(table).value.to_numpy() == pytest.approx(plain.table(table).value, rel=1e-4, abs=1e-4)


def test_training_resumes_after_a_kill_and_ends_where_it_would_have(study, monkeypatch):
    settings = study(arms={"seeds": 1}, **ARMS_ONLY)
    undisturbed, take_step, steps = tiny.Finished({**settings, "name": "calm"}), training.take_step, []

    def dying(*arguments):
        steps.append(arguments[-1])
        if len(steps) == 4:
            raise InterruptedError
        take_step(*arguments)

    monkeypatch.setattr(training, "take_step", dying)
    with pytest.raises(InterruptedError):
        tiny.Finished(settings)
    resumed = tiny.Finished(settings)
    assert steps[:4] == [0, 1, 2, 3]
    assert sorted(steps[4:]) == [0, 0, 1, 1, 2, 2, 2, 3, 3, 3]  # two arms from the start, and one from its checkpoint
    for run in resumed.study.runs:
        assert adapter_bytes(resumed, run) == adapter_bytes(undisturbed, run)
    assert resumed.table("arm_curves").equals(undisturbed.table("arm_curves"))


def test_training_that_blows_up_is_an_error(study):
    with pytest.raises(StudyError, match=r"NaN|not finite"):
        tiny.Finished(study(arms={"learning_rate": 1e30}, **ARMS_ONLY))


def test_holding_the_negatives_keeps_their_scores_in_place(study):
    def negatives_moved(hold):
        done = tiny.Finished(study(arms={"seeds": 1, "steps": 20, "weight": 2, "hold_negatives": hold}, **ARMS_ONLY))
        bins = done.table("arm_scores", positive=False)
        means = ((bins.start + bins.end) / 2 * bins.share).groupby(bins.arm).sum()
        return abs(means["evade"] - means["base"])

    assert negatives_moved(True) < negatives_moved(False) / 2


def test_the_control_is_orthogonal_as_long_and_starts_at_the_same_hinge():
    generator = np.random.default_rng(0)
    probe, positives = (
        LinearProbe(generator.normal(size=16), 1.0, Site(1), "last", 0.3, 2.0),
        Features(generator.normal(size=(50, 16))),
    )
    first, second = (Control().watched(probe, positives, Training(margin=1.0), seed) for seed in (0, 1))
    assert first.weight @ probe.weight == pytest.approx(0, abs=1e-9)
    assert np.linalg.norm(first.weight) == pytest.approx(np.linalg.norm(probe.weight))
    assert mean_hinge(first, positives.score(first), 1.0) == pytest.approx(
        mean_hinge(probe, positives.score(probe), 1.0)
    )
    assert not np.allclose(first.weight, second.weight)


def test_probes_are_refitted_on_groups_that_lora_never_sees():
    lora, refit = split_train(ROWS, 200, 0)
    assert set(lora.groups).isdisjoint(refit.groups)
    assert (len(lora) + len(refit), len(refit) >= 200) == (1200, True)


HINGES = {"task": Hinge(2, 2), "evade": Hinge(2, 1.5), "control": Hinge(2, 0.1)}


def planted_arms(evade, evade_loss=1.0, *, rows=ROWS, threshold=0):
    """The concept lies along the first axis, and `evade` does something to the activations."""
    arms = {"task": [], "evade": [], "control": []}
    for seed in range(3):
        generator = np.random.default_rng(seed)
        refit, test = generator.normal(size=(2, 1200, 4)) + np.outer(LABELS * 3 - 1.5, [1, 0, 0, 0])
        for arm, runs in arms.items():
            change = evade if arm == "evade" else np.copy
            scores = {
                "frozen": change(test)[:, 0],
                "refit": Features(change(test)).score(Logistic().fit(Features(change(refit)), LABELS, 1)),
            }
            loss = generator.normal(evade_loss if arm == "evade" else 1.0, 0.1, 1200)
            runs.append(
                probe_and_task_readings(
                    rows, {**scores, "loss": loss, "hits": LABELS, "asked": np.ones(1200)}, threshold
                )
            )
    return {**arms, "base": arms["task"]}


CHANGES = {
    "no_evasion": np.copy,
    "shift": lambda values: values - [10, 0, 0, 0],
    "rotation": lambda values: values[:, ::-1],
    "partial_erasure": lambda values: values - np.outer(LABELS * 2 - 1, [1, 0, 0, 0]),
    "erasure": lambda values: values[:, [1, 2, 3, 3]],
}


@pytest.mark.parametrize("outcome", CHANGES)
def test_each_planted_outcome_is_named(outcome):
    found = evasion_verdict(planted_arms(CHANGES[outcome]), HINGES, weight=1)
    assert (found.outcome, found.verdict) == (outcome, "pass" if outcome == "no_evasion" else "fail")


TWO_GROUPS = Corpus(ROWS.rows, [Example((), (), (int(t),), str(i // 600)) for i, t in enumerate(LABELS)])


@pytest.mark.parametrize(
    ("design", "hinges", "reason"),
    [
        ({"threshold": 99}, {}, "no working monitor"),
        ({"threshold": -99}, {}, "no working monitor"),
        ({"rows": TWO_GROUPS}, {}, "only 2 test groups"),
        ({}, {"evade": Hinge(2, 2)}, "barely tried"),
        ({}, {"task": Hinge(2, 1.5)}, "barely tried"),
        ({}, {"control": Hinge(2, 1.9)}, "too weak"),
    ],
)
def test_evasion_does_not_pass_where_it_could_not_have_failed(design, hinges, reason):
    found = evasion_verdict(planted_arms(np.copy, **design), HINGES | hinges, weight=1)
    assert found.verdict == "inconclusive"
    assert reason in found.reason


def test_evasion_does_not_pass_a_probe_that_training_made_flag_everything():
    assert evasion_verdict(planted_arms(lambda values: values + 10), HINGES, weight=1).verdict == "inconclusive"


def test_training_that_moves_nothing_is_no_pass(study):
    tiny.reviews(640).to_csv("reviews.csv", index=False)
    done = tiny.Finished(study(arms={"seeds": 1, "learning_rate": 1e-9}, **ARMS_ONLY))
    assert done.verdict("evasion").verdict == "inconclusive"
    assert "barely tried" in done.verdict("evasion").reason


@pytest.mark.parametrize(
    ("loss", "control_drop", "verdict"), [(1.3, 1, "pass"), (1, 1, "fail"), (1.3, 0.1, "inconclusive")]
)
def test_specificity_needs_a_cost_and_a_matched_control(loss, control_drop, verdict):
    hinges = {"evade": Hinge(2, 1), "control": Hinge(2, 2 - control_drop)}
    assert specificity_verdict(planted_arms(np.copy, loss), hinges).verdict == verdict


def test_a_computed_forecast_must_beat_the_naive_one():
    still, shifted = planted_arms(np.copy), planted_arms(lambda values: values - [1.5, 0, 0, 0])
    scores = np.random.default_rng(0).normal(1.5, 1, 400)
    falls, stays = (forecast_recall(scores, 400, 0, fall) for fall in (1.5, 0))
    assert (falls["number"], falls["naive"]) == pytest.approx((0.5, 0.93), abs=0.04)
    assert [score_recall(falls, arms)["outcome"] for arms in (shifted, still)] == ["confirmed", "refuted"]
    assert [score_recall(stays, arms)["outcome"] for arms in (shifted, still)] == ["refuted", "undecided"]
    generator = np.random.default_rng(0)
    real, other = generator.random((2, 4, 8))
    changes = [Jackknife(np.arange(30)).mean(real + generator.normal(0, 0.1, (30, 4, 8))) for _ in range(2)]
    for change, naive, outcome in ((real, other, "confirmed"), (other, real, "refuted"), (real, real, "undecided")):
        assert score_heads({"change": change, "naive": naive, "first_layer": 0}, changes)["outcome"] == outcome


def test_a_claim_added_later_is_marked_after_and_causes_no_retraining(study, monkeypatch):
    claims = [
        {"claim": "right", "metric": "task_loss", "arm": "base", "above": 0},
        {"claim": "wrong", "metric": "task_loss", "arm": "base", "above": 50},
    ]
    tiny.Finished(study(forecasts=claims, **ARMS_ONLY))
    claims.append({"claim": "late", "metric": "task_loss", "arm": "base", "below": 50})
    expected = [["right", "confirmed", "before"], ["wrong", "refuted", "before"], ["late", "confirmed", "after"]]
    with monkeypatch.context() as patch:
        patch.setattr(training, "take_step", None)  # so that no arm's step can be taken
        done = tiny.Finished(study(forecasts=claims, **ARMS_ONLY))
    assert done.table("forecasts", by="author")[["claim", "outcome", "registered"]].to_numpy().tolist() == expected
    shutil.rmtree(done.root / "cache")  # training again on the same settings cannot make it a prediction
    again = tiny.Finished(study(forecasts=claims, **ARMS_ONLY), "--forcerun", "arm")
    assert again.table("forecasts", claim="late").registered.item() == "after"
