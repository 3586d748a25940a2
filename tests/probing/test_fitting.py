"""Fits against plain scikit-learn, and the choice among them."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from probeworks.common.errors import StudyError
from probeworks.data.corpus import Corpus
from probeworks.data.rows import Row
from probeworks.model.example import Example
from probeworks.model.sites import Site
from probeworks.probing.choice import Cell, choose
from probeworks.probing.families.logistic import Logistic
from probeworks.probing.features import Features
from probeworks.probing.predictions import span_metrics
from probeworks.stats.intervals import Resampled


@pytest.mark.parametrize("device", [None, "cpu"], ids=["numpy", "torch"])
@pytest.mark.parametrize("rows", [60, 600])
def test_the_sweep_gives_the_scores_of_a_plain_scikit_learn_loop(rows, device):
    generator, labels, folds = np.random.default_rng(0), np.arange(rows) % 5 == 0, np.arange(rows) % 3
    values = ((generator.normal(size=(rows, 80)) + 0.3 * labels[:, None]) * np.geomspace(0.1, 50, 80) + 7).astype(
        np.float32
    )
    tried = []
    for C, scores in Logistic().cross_validate(Features(values), labels, folds, [1e-3, 0.1], device).items():
        tried.append(C)
        plain = make_pipeline(StandardScaler(), LogisticRegression(alpha=1 / C, class_weight="balanced", tol=1e-9))
        expected = cross_val_predict(
            plain, values.astype(float), labels, cv=PredefinedSplit(folds), method="decision_function"
        )
        assert np.abs(scores - expected).max() < 0.03 * expected.std()
    assert tried == [1e-3, 0.1]


def test_a_fit_converges_where_float32_shows_no_more_change_in_the_loss():
    for seed in range(130):
        generator = np.random.default_rng(seed)
        values = generator.normal(size=(200, 8)) @ generator.normal(size=(8, 512))
        values += 0.3 * generator.normal(size=values.shape)
        features, labels = Features(values.astype(np.float32)), generator.random(200) < 0.45
        quick, precise = (
            features.score(fit(features, labels, 1e-4)) for fit in (Logistic().fit_quickly, Logistic().fit)
        )
        assert quick == pytest.approx(precise, abs=0.01)


def test_an_unconverged_fit_is_never_a_result(monkeypatch):
    generator, labels = np.random.default_rng(0), np.arange(200) % 2 == 0
    features = Features((generator.normal(size=(200, 20)) + labels[:, None]) @ generator.normal(size=(20, 20)))
    assert list(Logistic().cross_validate(features, labels, np.arange(200) % 3, [1.0])) == [1.0]
    monkeypatch.setattr("probeworks.probing.families.logistic.MOST_ITERATIONS", 1)
    assert Logistic().cross_validate(features, labels, np.arange(200) % 3, [1.0]) == {}
    with pytest.raises(StudyError, match="did not converge"):
        Logistic().fit(features, labels, 1.0)


@pytest.mark.parametrize(
    ("values", "layer"),
    [
        ((0.6, 0.9, 0.6, 0.88, 0.89, 0.88, 0.7), 4),  # a plateau beats a lone peak that is no better than it
        ((0.6, 0.9, 0.6, 0.85, 0.85, 0.85, 0.7), 1),  # but not one that is
        ((0.99, 0.6, 0.6, 0.8, 0.6, 0.6, 0.99), 3),  # the ends are not interior
        ((1, 1, 1, 1, 1, 1, 1), 1),
    ],
)
def test_the_probe_is_the_interior_layer_that_does_best_with_its_neighbours(values, layer):
    found = [Resampled(value, np.array([value - 0.02, value + 0.02])) for value in values]
    assert (
        choose([Cell(Site(k), "last", "logistic", 1, None, one) for k, one in enumerate(found)], 6).site.layer == layer
    )


def test_span_metrics_count_spans():
    example = Example(tuple(range(9)), tuple(range(1, 9)), (1, 1, 0, 1, 1, 0, 1, 0), spans=(0, 0, 1, 2, 2, 3, 4, 5))
    found = span_metrics(Corpus([Row("")], [example], per_token=True), np.array([1, 1, 0, 0, 1, 0, 0, 1], bool))
    assert [metric.value for metric in found.values()] == pytest.approx([2 / 3, 2 / 3, 1 / 3])
