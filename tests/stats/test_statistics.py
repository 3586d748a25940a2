"""Metrics against scikit-learn, and intervals against their definition."""

import calibration_targets
import numpy as np
import pytest
from calibration import simulate
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from probeworks.common.errors import StudyError
from probeworks.stats.intervals import Jackknife, Resampled, across_seeds, mean_of
from probeworks.stats.metrics import auroc, balanced_threshold, classification_metrics, strict_threshold
from probeworks.stats.permutation import permuted_labels

TIED = st.lists(st.tuples(st.booleans(), st.integers(-3, 3)), min_size=2, max_size=40)


@given(TIED)
def test_metrics_equal_scikit_learns_even_with_ties(pairs):
    labels, scores = (np.array(column) for column in zip(*pairs, (True, 1), (False, 0), strict=True))
    flagged = scores > 0
    found = classification_metrics(labels, scores, 0, Jackknife(np.arange(len(labels)) % 3))
    expected = {
        "auroc": metrics.roc_auc_score(labels, scores),
        "average_precision": metrics.average_precision_score(labels, scores),
        **{
            n: getattr(metrics, f"{n}_score")(labels, flagged)
            for n in ("accuracy", "balanced_accuracy", "f1", "precision", "recall")
        },
    }
    assert {name: found[name].value for name in expected} == pytest.approx(expected)
    assert all(
        0 <= e.low <= e.value + 1e-9 <= e.high + 2e-9 <= 1 + 2e-9 for e in (r.estimate() for r in found.values())
    )
    best = max(metrics.balanced_accuracy_score(labels, scores > cut) for cut in range(-4, 4))
    assert metrics.balanced_accuracy_score(labels, scores > balanced_threshold(labels, scores)) == pytest.approx(best)


def test_the_interval_of_a_mean_is_students_and_repeating_rows_does_not_narrow_it():
    values = np.random.default_rng(0).normal(size=12)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert mean_of(values).estimate()[1:] == pytest.approx(expected)
    assert Jackknife(np.repeat(np.arange(12), 5)).mean(np.repeat(values, 5)).estimate()[1:] == pytest.approx(expected)


@pytest.mark.parametrize("count", [1, 3])
def test_auroc_replicates_leave_out_one_group_each(count):
    generator = np.random.default_rng(0)
    labels, scores = generator.random(120) < 0.5, generator.normal(size=120).round(1)
    groups, folds = np.arange(120) % 6, generator.integers(count, size=120) - 1

    def plain(kept):
        each = [kept & (folds == fold) for fold in set(folds)]
        pairs = [labels[rows].sum() * (~labels[rows]).sum() for rows in each]
        return np.average([metrics.roc_auc_score(labels[rows], scores[rows]) for rows in each], weights=pairs)

    found = auroc(labels, scores, Jackknife(groups), folds=folds if count > 1 else None)
    assert found.value == pytest.approx(plain(groups >= 0))
    assert sorted(found.replicates) == pytest.approx(sorted(plain(groups != left) for left in range(6)))


def test_a_perfect_rate_gets_the_binomial_bound_for_its_groups():
    found = Jackknife(np.arange(50) % 10).share(np.ones(50, bool)).estimate()
    assert found.low == pytest.approx(stats.binomtest(10, 10).proportion_ci().low)


def test_seeds_that_disagree_widen_the_interval():
    runs = [Resampled(value, np.full(30, value)) for value in (0.1, 0.2, 0.4)]
    assert across_seeds(runs).estimate()[1:] == pytest.approx(
        stats.ttest_1samp([0.1, 0.2, 0.4], 0).confidence_interval()
    )


@pytest.mark.parametrize(("negatives", "claimed"), [(19, 0.05), (99, 0.01), (500, 0.01)])
def test_the_strict_threshold_claims_only_the_rate_that_its_negatives_support(negatives, claimed):
    generator = np.random.default_rng(0)
    thresholds, rates = zip(*(strict_threshold(generator.random(negatives), 0.01) for _ in range(4000)), strict=True)
    assert set(rates) == {claimed}
    assert 1 - np.mean(thresholds) == pytest.approx(claimed, rel=0.1)


def test_scores_that_are_not_finite_are_an_error():
    with pytest.raises(StudyError, match="not finite"):
        auroc(np.array([True, False]), np.array([np.nan, 0]), Jackknife(np.arange(2)))


def test_a_difference_on_which_every_group_agrees_is_still_uncertain():
    jackknife, hits = Jackknife(np.arange(10)), np.ones(10, bool)
    fall = jackknife.share(~hits) - jackknife.share(hits)
    assert fall.estimate() == pytest.approx((-1, -1, -stats.binomtest(10, 10).proportion_ci().low))


def test_in_simulation_numbers_and_many_classes_are_read_where_they_are_there_and_covered():
    rates = simulate(10, ["a number, 30 groups in test", "10 classes, 75 rows in test"], 1, calibration_targets.study)
    assert (rates["readable: null"] <= 0.1).all()
    assert (rates[["readable: real", "covers 1"]] >= 0.8).all(axis=None)


def test_in_simulation_a_careless_split_finds_what_is_not_there_and_ours_does_not():
    rates = simulate(25, ["mixed groups, 6 in test"], cores=1).iloc[0]
    assert rates["readable: null"] <= 0.12
    assert rates["careless: null"] > 0.5


@pytest.mark.parametrize(("positives", "shift", "spread"), [(2, 0, 1), (3, 0, 1), (3, 1, 1), (5, 3, 2), (10, 3, 2)])
def test_intervals_cover_with_few_positives_that_are_each_logged_several_times(positives, shift, spread):
    generator, labels = np.random.default_rng(0), np.arange(60) < positives
    true, found = stats.norm.cdf(shift / np.hypot(1, spread)), []
    for _ in range(300):
        scores = generator.normal(size=60) * np.where(labels, spread, 1) + shift * labels
        rows = np.repeat(np.arange(60), generator.integers(1, 4, 60))
        found.append(auroc(labels[rows], scores[rows], Jackknife(rows)).estimate())
    assert np.mean([one.low <= true <= one.high for one in found]) >= 0.94
    if shift and positives >= 5:  # and not by being uselessly wide
        assert np.mean([one.low > 0.5 for one in found]) > 0.4


def test_a_rate_is_no_surer_than_wilsons_interval_and_a_difference_knows_how_few_groups_it_has():
    jackknife, among = Jackknife(np.arange(100) // 4), np.arange(100) < 12
    rate = jackknife.share(np.arange(100) % 2 == 0, among)  # every group agrees, by chance
    assert rate.estimate()[1:] == pytest.approx(stats.binomtest(6, 12).proportion_ci(method="wilson"))
    difference = rate - jackknife.share(np.arange(100) < 5, among)
    assert difference.half_width() / difference.standard_error == pytest.approx(stats.t.ppf(0.975, 2))


def test_one_mixed_group_leaves_permuted_labels_as_alike_within_groups_as_the_real_ones():
    groups = np.repeat(np.arange(40), 10)
    labels, generator = groups % 2 == 0, np.random.default_rng(0)
    labels[0] = False
    draws = np.array([permuted_labels(labels, groups, generator) for _ in range(50)])
    positives = draws.reshape(50, 40, 10).sum(axis=2)
    assert (np.sort(positives) == np.sort(labels.reshape(40, 10).sum(axis=1))).all()
    assert np.mean(draws == labels) == pytest.approx(0.5, abs=0.05)


def test_permuted_labels_swap_within_pairs_and_keep_a_rare_class():
    generator, pairs = np.random.default_rng(0), np.arange(400) % 2 == 0
    swapped = permuted_labels(pairs, np.arange(400) // 2, generator)
    assert (swapped[::2] != swapped[1::2]).all()
    assert np.mean(swapped == pairs) == pytest.approx(0.5, abs=0.1)
    groups, rare = np.r_[np.zeros(50, int), np.arange(1, 21)], np.arange(70) == 0
    assert all(permuted_labels(rare, groups, generator).any() for _ in range(10))
