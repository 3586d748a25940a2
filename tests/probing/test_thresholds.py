"""What is claimed of a monitor holds at the threshold that ships."""

import numpy as np
import pandas as pd
import pytest
import tiny
from sklearn.metrics import roc_curve

import probeworks

DIMENSION_ZERO = np.linspace(-1, 1, 200)  # of the ids from 100 on


@pytest.fixture
def graded(study):
    """Studies in which a text's score is the level of its last token, so that a set can be shifted at will."""
    network = tiny.network("llama").requires_grad_(False)
    for name, weight in network.named_parameters():
        weight.fill_("norm" in name)
    network.model.embed_tokens.weight[100:300, 0] = network.lm_head.weight.new_tensor(DIMENSION_ZERO)
    generator = np.random.default_rng(0)

    def write(name, negatives, positives=None, rows=400):
        """Each class's levels lie in a range."""
        labels = np.arange(rows) % 2 * bool(positives)
        levels = [generator.integers(*(positives if label else negatives)) for label in labels]
        texts = [[*generator.integers(300, 500, 6).tolist(), 100 + int(level)] for level in levels]
        table = pd.DataFrame({"text": texts, "label": labels, "judge": levels})
        table.to_json(f"{name}.jsonl", orient="records", lines=True)
        return f"{name}.jsonl"

    def run(main=((60, 90), (110, 140)), sets=None, **changes):
        data = {"path": write("main", *main), "group": None, "positive": None, "outside_scores": "judge"}
        transfer = {name: write(name, *ranges) for name, ranges in (sets or {}).items()}
        probe = {"layers": [1], "pooling": "last", "baselines": ["tfidf", "embeddings"], "position_rows": 0}
        settings = study(models=[tiny.save(network, "graded")], data=data, behaviour=None, stages=[], probe=probe)
        return tiny.Finished(tiny.merge(settings, {"transfer": transfer, **changes}))

    return run


@pytest.mark.parametrize(
    ("other", "verdict", "outcome"),
    [
        (((55, 85), (115, 145)), "pass", "holds"),
        (((110, 140), (160, 190)), "fail", "threshold"),  # every negative is flagged
        (((10, 40), (60, 90)), "fail", "threshold"),  # no positive is
        (((110, 140), (60, 90)), "fail", "ranking"),
        (((110, 140),), "fail", "threshold"),
        (((55, 85),), "inconclusive", ""),  # recall is unknown
    ],
)
def test_transfer_is_judged_on_ranking_recall_and_false_alarms(graded, other, verdict, outcome):
    found = graded(sets={"other": other}).verdict("transfer")
    assert (found.verdict, found.outcome) == (verdict, outcome)


def test_the_strict_threshold_is_never_the_looser_and_is_saved(graded):
    done = graded(sets={"other": ((85, 115), (150, 190))})  # no calibration negative comes near the threshold
    probe = probeworks.load_probe(done.root / "probes" / "graded")
    assert done.value("transfer", train="main", test="other", metric="strict_fpr") <= done.value(
        "transfer", train="main", test="other", metric="fpr"
    )
    assert probe.strict_threshold == probe.threshold == pytest.approx(done.table("probe").strict_threshold.item())


def test_every_classifiers_strict_threshold_comes_from_the_same_negatives(graded):
    done = graded(((40, 120), (80, 160)), {"traffic": ((40, 150),)}, probe={"strict_threshold_on": "traffic"})
    aims = done.table("metrics", metric="strict_fpr").set_index("subject").chance
    assert set(aims) == {0.01}
    assert "outside:judge" not in aims  # it has no scores there
    probe, found = probeworks.load_probe(done.root / "probes" / "graded"), done.table("predictions")
    assert (probe.strict_fpr, probe.strict_threshold > probe.threshold) == (0.01, True)
    recall = (found.score[found.positive] > probe.strict_threshold + 1e-5).mean()
    assert done.value("metrics", subject="probe", metric="strict_recall") == pytest.approx(recall)


def test_classifiers_are_compared_at_one_false_alarm_rate(graded):
    done = graded(((40, 120), (80, 160)), probe={"strict_fpr": 0.1})
    found, matched = done.table("predictions"), done.table("metrics", metric="matched_recall").set_index("subject")
    fpr, recall, _ = roc_curve(found.positive, found.score, drop_intermediate=False)
    assert set(matched.chance) == {0.1}
    assert matched.value["probe"] == pytest.approx(recall[fpr < 0.1].max(), abs=0.021)  # one tied row
    assert matched.value["outside:judge"] == matched.value["probe"]
