"""Numbers, many classes, single heads and sparse probes, against scikit-learn and SciPy."""

import numpy as np
import pytest
import tiny
import torch
from scipy import stats
from sklearn import linear_model, metrics
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import probeworks
from probeworks.common.errors import StudyError
from probeworks.config.base import Plugin
from probeworks.data.target import ManyClasses, Numbers, OneAgainstRest
from probeworks.model.sites import Site
from probeworks.probing.families.listing import learner_for
from probeworks.probing.families.logistic import Logistic
from probeworks.probing.families.ridge import Ridge
from probeworks.probing.families.sparse import Sparse
from probeworks.probing.features import Features
from probeworks.probing.learner import Learner
from probeworks.stats.intervals import Jackknife
from probeworks.stats.regression import slope

RANDOM = np.random.default_rng(0)
VALUES = (RANDOM.normal(size=(300, 32)) * RANDOM.uniform(0.1, 20, 32) + RANDOM.normal(0, 30, 32)).astype(np.float32)
STANDARD = StandardScaler().fit_transform(VALUES.astype(float))
NUMBERS = (STANDARD[:, [3, 7]] + 0.5 * RANDOM.normal(size=(300, 2))) * [1, 400] + [0, 1e4]
CLASSES = (2 * STANDARD[:, :4] + [1, 0, 0, -1] + RANDOM.normal(size=(300, 4))).argmax(axis=1)
FOLDS, GROUPS = np.arange(300) % 4, np.arange(300) // 10
OF_NUMBERS, OF_CLASSES = Numbers((), ("a", "b"), (0, 1e4), (1, 400)), ManyClasses(tuple("abcd"), (3,))
TARGETS = {"numbers": (OF_NUMBERS, NUMBERS), "classes": (OF_CLASSES, CLASSES)}


@pytest.mark.parametrize("C", [0.001, 1.0])
def test_a_regression_probe_equals_scikit_learns(C):
    probe = Ridge().aimed_at(OF_NUMBERS).fit(Features(VALUES[:200]), NUMBERS[:200], C)
    plain = make_pipeline(StandardScaler(), linear_model.Ridge(1 / C)).fit(VALUES[:200].astype(float), NUMBERS[:200])
    assert (np.abs(Features(VALUES[200:]).predict(probe) - plain.predict(VALUES[200:])) / [1, 400]).max() < 1e-4


@pytest.mark.parametrize("present", [4, 3, 2])
def test_a_multinomial_probe_equals_scikit_learns_even_where_a_class_is_missing(present):
    kept = 4 - present <= CLASSES
    probe = Logistic().aimed_at(OF_CLASSES).fit(Features(VALUES[kept]), CLASSES[kept], 0.1)
    solver = linear_model.LogisticRegression(alpha=10, class_weight="balanced", tol=1e-9, max_iter=1000)
    plain = make_pipeline(StandardScaler(), solver).fit(VALUES[kept].astype(float), CLASSES[kept]).predict_proba(VALUES)
    assert np.exp(Features(VALUES).predict(probe))[:, 4 - present :] == pytest.approx(plain, abs=1e-4)
    assert Features(VALUES).score(probe) == pytest.approx(np.log(plain[:, -1] / (1 - plain[:, -1])), abs=1e-3)


@pytest.mark.parametrize("rows", [300, 28], ids=["by covariance", "by kernel"])
def test_the_quick_sweep_of_numbers_equals_a_ridge_for_each_fold_and_penalty(rows):
    values, labels, folds = VALUES[:rows], NUMBERS[:rows], FOLDS[:rows]
    found = Ridge().aimed_at(OF_NUMBERS).cross_validate(Features(values), labels, folds, [0.001, 1.0])
    standard = StandardScaler().fit_transform(values.astype(float))
    for C in (0.001, 1.0):
        plain = cross_val_predict(linear_model.Ridge(1 / C), standard, labels, cv=PredefinedSplit(folds))
        assert (np.abs(found[C] - plain) / [1, 400]).max() < 1e-4


@pytest.mark.parametrize("labels", [CLASSES == 3, STANDARD[:, 9] > 0], ids=["noisy", "separable"])
def test_all_heads_at_once_equal_one_at_a_time(labels):
    values, grid = VALUES.copy(), [0.001, 0.1, 1.0]
    values[:, -8:] = 3  # a dead head
    quick = Logistic().cross_validate_heads(Features(values), 4, labels, FOLDS, grid)
    plain = Learner.cross_validate_heads(Logistic(), Features(values), 4, labels, FOLDS, grid)
    for own, other in zip(quick, plain, strict=True):
        assert np.array([own[C] for C in grid]) == pytest.approx(np.array([other[C] for C in grid]), abs=0.02, rel=0.01)


def left_out(metric, *arrays):
    return sorted(metric(*(array[group != GROUPS] for array in arrays)) for group in range(30))


def test_metrics_of_numbers_equal_the_plain_ones_with_any_group_left_out():
    predictions = NUMBERS + np.random.default_rng(1).normal(size=(300, 2)) * [1, 100]
    plain = {
        "r2": metrics.r2_score,
        "mae": metrics.mean_absolute_error,
        "spearman": lambda true, said: stats.spearmanrho(true, said).statistic.mean(),
        "slope": lambda true, said: stats.linregress(true, said).slope.mean(),
    }
    found = OF_NUMBERS.readings(NUMBERS, predictions, Jackknife(GROUPS))
    found["slope"] = slope(NUMBERS, predictions, Jackknife(GROUPS))
    for name, metric in plain.items():
        assert found[name].value == pytest.approx(metric(NUMBERS, predictions))
        assert sorted(found[name].replicates) == pytest.approx(left_out(metric, NUMBERS, predictions))
        assert found[name].estimate().low < found[name].value < found[name].estimate().high


def test_metrics_of_many_classes_equal_scikit_learns_with_any_group_left_out():
    log_probs = torch.tensor(STANDARD[:, :4]).log_softmax(-1).numpy()
    plain = {
        "macro_auroc": lambda true, said: metrics.roc_auc_score(true, np.exp(said), multi_class="ovr"),
        "accuracy": lambda true, said: metrics.accuracy_score(true, said.argmax(1)),
        "balanced_accuracy": lambda true, said: metrics.balanced_accuracy_score(true, said.argmax(1)),
        "macro_f1": lambda true, said: metrics.f1_score(true, said.argmax(1), average="macro"),
    }
    found = OF_CLASSES.readings(CLASSES, log_probs, Jackknife(GROUPS))
    for name, metric in plain.items():
        assert found[name].value == pytest.approx(metric(CLASSES, log_probs))
        assert sorted(found[name].replicates) == pytest.approx(left_out(metric, CLASSES, log_probs))


def test_a_sparse_probe_finds_the_planted_features():
    probe = Sparse().aimed_at(OF_NUMBERS).fit(Features(VALUES), NUMBERS, 2)
    assert probe.weight.abs().sum(1).nonzero().ravel().tolist() == [3, 7]
    assert np.flatnonzero(Sparse().fit(Features(VALUES), NUMBERS[:, 0] > 0, 1).direction).tolist() == [3]


def test_choosing_features_inside_each_fold_finds_nothing_in_noise_where_choosing_first_would():
    noise, labels, folds = np.random.default_rng(2).normal(size=(80, 4000)), np.arange(80) < 40, FOLDS[:80]
    chosen_first = noise[:, np.argsort(-np.abs(noise[labels].mean(0) - noise[~labels].mean(0)))[:16]]
    ours, careless = (Sparse().cross_validate(Features(own), labels, folds, [16])[16] for own in (noise, chosen_first))
    assert OneAgainstRest().score(labels, ours, folds) < 0.65 < 0.9 < OneAgainstRest().score(labels, careless, folds)


@pytest.mark.parametrize(
    ("kind", "family"),
    [
        *(("numbers", own) for own in ("ridge", "mean_difference", "sparse", Plugin(use="sklearn.linear_model:Ridge"))),
        *(("classes", own) for own in ("logistic", "mean_difference", "sparse", Plugin(use="sklearn.svm:LinearSVC"))),
    ],
    ids=str,
)
def test_each_family_learns_a_signal_and_no_noise_and_is_saved_whole(kind, family):
    (target, labels), values = TARGETS[kind], STANDARD.astype(np.float32)
    learner = learner_for(family).aimed_at(target)
    real, null = (
        learner.fit(Features(own), labels[:200], learner.tune(Features(own), labels[:200], FOLDS[:200], [0.001, 0.1]))
        for own in (values[:200], values[:200][::-1])
    )
    scores = [target.score(labels[200:], Features(values[200:]).predict(probe)) for probe in (real, null)]
    assert scores[1] < target.chance + 0.15 < target.chance + 0.3 < scores[0]
    real.save("probe")
    assert (Features(values).predict(probeworks.load_probe("probe")) == Features(values).predict(real)).all()


@pytest.mark.parametrize(
    ("kind", "family"),
    [
        ("classes", "window"),
        ("classes", Plugin(use="sklearn.linear_model:Ridge")),
        ("classes", Plugin(use="sklearn.svm:SVC", arguments={"kernel": "linear"})),
        ("numbers", Plugin(use="sklearn.svm:LinearSVC")),
    ],
    ids=str,
)
def test_a_family_that_cannot_fit_a_target_says_so(kind, family):
    target, labels = TARGETS[kind]
    with pytest.raises(StudyError, match=r"cannot fit this target|no linear score for each class"):
        learner_for(family).aimed_at(target).fit(Features(VALUES), np.minimum(labels, 2), 0.1)


@pytest.mark.parametrize("pooling", ["last", "mean", "max", "none"])
def test_a_pass_gives_the_predictions_of_plain_activations(pooling):
    model, texts = probeworks.load_model(tiny.network(), tiny.tokenizer()), list(tiny.reviews(5).text)
    vectors = probeworks.extract(model, texts, [2], pooling)
    features = Features(torch.cat(list(vectors)).reshape(-1, 32).numpy())
    joined = np.concatenate if pooling == "none" else np.asarray
    numbers, classes = (
        learner.aimed_at(target).fit(Features(STANDARD / 4), labels, 1.0).replace(site=Site(2), pooling=pooling)
        for learner, (target, labels) in zip((Ridge(), Logistic()), TARGETS.values(), strict=True)
    )
    assert joined(numbers.predict(model, texts)) == pytest.approx(features.predict(numbers), rel=1e-4, abs=1e-3)
    assert joined(classes.score(model, texts)) == pytest.approx(features.score(classes), abs=1e-3)
    assert list(joined(classes.predict(model, texts))) == ["abcd"[own] for own in features.predict(classes).argmax(1)]


@pytest.mark.parametrize("family", ["gpt2", "llama", "qwen3", "gpt_neox", "opt"])
def test_neurons_and_heads_are_the_inputs_of_their_projections(family):
    model, seen = probeworks.load_model(tiny.network(family)), {}
    names = {
        "neurons": ("mlp.c_proj", "down_proj", "dense_4h_to_h", "fc2"),
        "head": ("attn.c_proj", "o_proj", "attention.dense", "out_proj"),
    }
    for site, endings in names.items():
        [module] = [own for path, own in model.network.named_modules() if ".1." in path and path.endswith(endings)]
        with module.register_forward_pre_hook(lambda _, args, site=site: seen.update({site: args[0]})):
            model.network(torch.tensor([[0, 7, 8]]))
        found = probeworks.extract(model, [[0, 7, 8]], [1], site=site)[0, 0]
        assert found.numpy() == pytest.approx(seen[site].detach().reshape(3, -1)[-1].numpy(), abs=1e-5)
        assert model.width_of(site) == len(found)
