"""The contract that every family of probes keeps. Add yours to `EVERY_FAMILY`; built-in ones are there already."""

import sys

import numpy as np
import pytest
import tiny
import torch
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import probeworks
from probeworks.common.errors import StudyError
from probeworks.config.base import Plugin
from probeworks.model.example import Example
from probeworks.model.sites import Site
from probeworks.probing.families.listing import FAMILIES, family_name, learner_for
from probeworks.probing.features import Features
from probeworks.stats.metrics import plain_auroc

EVERY_FAMILY = [
    *(family for family in FAMILIES if family != "ridge"),  # test_targets.py has those for numbers
    Plugin(use="sklearn.svm:LinearSVC"),
    Plugin(use="sklearn.linear_model:LogisticRegression"),
    Plugin(use="sklearn.linear_model:Ridge"),
    Plugin(use="sklearn.discriminant_analysis:LinearDiscriminantAnalysis"),
    Plugin(use="gaussian:Gaussian"),
]
POOLINGS = ["last", "mean", "max", "score_mean", "score_max", "none"]
LABELS = np.arange(400) % 4 == 0
NOISE = np.random.default_rng(0).normal(size=(400, 32)).astype(np.float32)
SIGNAL = NOISE + 2 * np.outer(LABELS, np.arange(32) < 3).astype(np.float32)
EXAMPLES = [Example(ids, tuple(range(1, len(ids)))) for ids in [(0, 7, 8, 9, 10), (0, 7, 8, 30), (0, 40)]]


@pytest.fixture(params=EVERY_FAMILY, ids=family_name)
def family(request):
    return request.param


def fitted(family, values=SIGNAL):
    learner = learner_for(family)
    probe = learner.fit(Features(values[:200]), LABELS[:200], 8 if family == "sparse" else learner.grid([0.01, 1.0])[0])
    return probe.replace(site=Site(2), family=family_name(family))


@pytest.fixture(scope="module")
def model():
    return probeworks.load_model(tiny.network(), tiny.tokenizer())


def test_it_finds_a_planted_signal_and_none_in_noise(family):
    real, null = (plain_auroc(LABELS[200:], Features(v[200:]).score(fitted(family, v))) for v in (SIGNAL, NOISE))
    assert (real > 0.95, abs(null - 0.5) < 0.12) == (True, True)


def test_it_is_repeatable_and_leaves_its_input_alone(family):
    values = SIGNAL.copy()
    first, second = (Features(SIGNAL).score(fitted(family, values)) for _ in range(2))
    assert (first == second).all()
    assert (values == SIGNAL).all()


def test_it_takes_a_constant_feature_and_several_vectors_to_a_unit(family):
    values, counts = SIGNAL.copy(), np.full(100, 4)
    values[:, -1] = 7
    learner, features = learner_for(family), Features(values[np.argsort(~LABELS, kind="stable")], counts, "score_max")
    labels = np.arange(100) < 25
    probe = learner.fit(features, labels, learner.tune(features, labels, np.arange(100) % 2, [0.01, 1.0]))
    assert isinstance(probe, learner.probe_type)
    assert plain_auroc(labels, features.score(probe)) > 0.95


def test_its_gradient_is_its_slope_and_its_direction_if_it_has_one(family):
    probe, vectors = fitted(family), torch.tensor(SIGNAL[:3], requires_grad=True)
    (gradient,) = torch.autograd.grad(probe(vectors).sum(), vectors)
    step = 0.01 * np.eye(32, dtype=np.float32)[0]
    slope = (probe.decision_function(SIGNAL[:3] + step) - probe.decision_function(SIGNAL[:3] - step)) / 0.02
    assert gradient[:, 0].numpy() == pytest.approx(slope, abs=0.01)
    if probe.direction is not None:
        assert gradient.numpy() == pytest.approx(np.tile(probe.direction, (3, 1)), abs=1e-5)


@pytest.mark.parametrize("pooling", POOLINGS)
def test_a_pass_stored_features_and_a_running_score_all_give_the_plain_score(family, model, pooling):
    probe = fitted(family).replace(pooling=pooling)
    tokens = [each[1:, 0] for each in probeworks.extract(model, [e.ids for e in EXAMPLES], [2], "none")]
    plain = {
        "last": lambda t: probe(t[-1:]),
        "mean": lambda t: probe(t.mean(0, keepdim=True)),
        "max": lambda t: probe(t.amax(0, keepdim=True)),
        "score_mean": lambda t: probe(t).mean(0, keepdim=True),
        "score_max": lambda t: probe(t).amax(0, keepdim=True),
        "none": probe,
    }
    expected = torch.cat([plain[pooling](each) for each in tokens]).numpy()
    assert probe.score_examples(model, EXAMPLES) == pytest.approx(expected, abs=1e-4)
    assert probe.features(model, EXAMPLES).score(probe) == pytest.approx(expected, abs=1e-4)
    add = probe.running()
    running = [add(vector, probe(vector).item()) for vector in tokens[0]]
    assert running[-1] == pytest.approx(plain[pooling](tokens[0])[-1].item(), abs=1e-4)


def test_its_folder_gives_the_same_probe_back(family, model):
    probe = fitted(family).replace(pooling="mean", threshold=0.25, spread=2.0)
    probe.save("probe")
    loaded = probeworks.load_probe("probe", trust_code=type(probe).__module__ == "gaussian")
    assert (type(loaded), loaded.site, loaded.threshold, loaded.family) == (type(probe), Site(2), 0.25, probe.family)
    assert (loaded.score(model, "the film") == probe.score(model, "the film")).all()
    assert loaded.flag(model, "the film") == (probe.score(model, "the film") > 0.25)


def test_loading_a_probe_imports_nothing_that_its_folder_names_unless_allowed(monkeypatch):
    fitted(Plugin(use="gaussian:Gaussian")).save("probe")
    monkeypatch.delitem(sys.modules, "gaussian")
    with pytest.raises(StudyError, match="trust_code"):
        probeworks.load_probe("probe")
    assert "gaussian" not in sys.modules


def test_an_estimator_gives_the_scores_of_a_plain_scikit_learn_pipeline():
    probe = learner_for(Plugin(use="sklearn.svm:LinearSVC")).fit(Features(SIGNAL), LABELS, 0.01)
    plain = make_pipeline(StandardScaler(), LinearSVC(C=0.01, class_weight="balanced")).fit(SIGNAL, LABELS)
    assert Features(SIGNAL).score(probe) == pytest.approx(plain.decision_function(SIGNAL), abs=1e-3)


def test_the_example_family_is_naive_bayes():
    probe = fitted(Plugin(use="gaussian:Gaussian", arguments={"smoothing": "0.0"}))
    plain = GaussianNB(priors=[0.5, 0.5]).fit(SIGNAL[:200], LABELS[:200]).predict_joint_log_proba(SIGNAL)
    assert Features(SIGNAL).score(probe) == pytest.approx(plain[:, 1] - plain[:, 0], abs=1e-3)


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        ({"use": "sklearn.tree:DecisionTreeClassifier"}, "not linear"),
        ({"use": "sklearn.svm:LinearSVC", "arguments": {"max_iter": 1}}, "did not converge"),
        ({"use": "sklearn.svm:LinearSVC", "arguments": {"colour": 1}}, "cannot be made"),
        ({"use": "collections:Counter"}, "neither a probeworks.Learner"),
        ({"use": "nowhere:Thing"}, "cannot be imported"),
    ],
)
def test_what_is_no_family_is_refused_by_name(plugin, message):
    with pytest.raises(StudyError, match=message):
        fitted(Plugin(**plugin))
