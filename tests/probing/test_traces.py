"""Whether a probe reads the answer or the prompt, and how early, on traces in which each is planted."""

import math
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
from answers import simulated
from sklearn.metrics import roc_auc_score

import probeworks
from probeworks.stats.intervals import Jackknife, median

PROBE = {"layers": [1], "pooling": ["mean"], "c": [0.1], "position_rows": 0, "prefixes": [0.25, 0.75]}


def traces(planted, samples=4):
    """Easy questions get good answers 9 times in 10 and hard ones once, but only a planted answer shows its label,
    in the third quarter of its words."""
    chooser, rows = random.Random(0), []
    for number in range(400 // samples):
        question = tiny.sentence(chooser, is_easy := number % 2)
        for _ in range(samples):
            good = chooser.random() < ((0.1, 0.9)[is_easy] if planted == "prompt" else 0.5)
            words = chooser.choices(tiny.FILLER, k=16)
            if planted == "answer":
                words[9:12] = chooser.choices(tiny.GOOD if good else tiny.BAD, k=3)
            answer = "a " + " ".join(words[1:])
            rows.append({"question": question, "answer": answer, "label": int(good), "film": number})
    return pd.DataFrame(rows)


def evaluated(model_folder, table, pooling="mean", baselines=("prompt_only",)):
    chats = [[{"role": "user", "content": q}, {"role": "assistant", "content": a}] for q, a in table.iloc[:, :2].values]
    experiment = probeworks.prepare(model_folder, chats, table.label, groups=table.film, read="assistant")
    probe = probeworks.fit(experiment, layers=[1], pooling=pooling, c=[0.1])
    result = probeworks.evaluate(experiment, probe, baselines=list(baselines), prefixes=PROBE["prefixes"], c=[0.1])
    return experiment, probe, result


def value(table, **where):
    return table.loc[(table[list(where)] == pd.Series(where)).all(axis=1)].iloc[0]


@pytest.mark.parametrize("planted", ["prompt", "answer"])
def test_the_abstract_says_when_the_probe_mostly_reads_the_prompt(study, planted):
    traces(planted).to_csv("traces.csv", index=False)
    data = {"path": "traces.csv", "chat": {"user": "{question}", "assistant": "{answer}"}, "positive": None}
    probe = {**PROBE, "baselines": ["tfidf", "prompt_only"]}
    done = tiny.Finished(
        study(data=data, probe=probe, behaviour=None, stages=[], report={"quote_data": True}), report=True
    )
    abstract, _, body = Path("results/tiny/report/post.md").read_text().partition("Introduction")
    predictions = done.table("predictions").assign(question=lambda table: table.row // 4)
    mixed = [rows for _, rows in predictions.groupby("question") if rows.positive.nunique() == 2]
    pairs = [rows.positive.sum() * (~rows.positive).sum() for rows in mixed]
    within = np.average([roc_auc_score(rows.positive, rows.score) for rows in mixed], weights=pairs)
    assert done.value("metrics", subject="probe", metric="within_group_auroc") == pytest.approx(within, abs=1e-6)
    assert done.value("metrics", subject="prompt_only", metric="within_group_auroc") == 0.5

    alone = done.table("metrics", subject="prompt_only", metric="auroc").iloc[0]
    assert done.verdict("readable").verdict == "pass"
    assert (alone.low > 0.5) == ("mostly read" in abstract) == (planted == "prompt")
    assert done.verdict("beats_prompt").verdict == {"prompt": "fail", "answer": "pass"}[planted]
    assert "first flagged" in body and "prefixes.svg" in body and done.table("tokens").line.nunique() == 6


@pytest.mark.parametrize(("planted", "verdict"), [("prompt", "fail"), ("answer", "pass")])
def test_with_one_answer_to_each_prompt_the_baseline_decides(model_folder, planted, verdict):
    table = traces(planted, samples=1)
    if planted == "prompt":  # an answer that repeats its question, so that a random network can read it there
        table["answer"] += " " + table.question
    result = evaluated(model_folder, table)[2]
    assert result.verdict("beats_prompt").verdict == verdict
    assert not result.tables["metrics"].metric.str.startswith("within").any()


@pytest.mark.parametrize("pooling", ["mean", "last", "score_max"])
def test_each_prefix_is_scored_as_if_the_trace_ended_there(model_folder, pooling):
    experiment, probe, result = evaluated(model_folder, traces("answer"), pooling, baselines=())
    test, table = experiment.parts.test, result.tables["prefixes"]

    def scores_after(count):
        cut = [e.read[: count(len(e.read))] for e in test.examples]
        examples = [type(e)(e.ids[: read[-1] + 1], read) for e, read in zip(test.examples, cut, strict=True)]
        return probe.score_examples(experiment.model, examples)

    for share in (0.25, 0.75, 1.0):
        scores = scores_after(lambda read, share=share: math.ceil(share * read))
        assert value(table, share=share, metric="auroc").value == pytest.approx(
            roc_auc_score(test.labels, scores), abs=2e-3
        )
    [length] = {len(example.read) for example in test.examples}
    above = np.column_stack([scores_after(lambda _, n=n: n) > probe.threshold for n in range(1, length + 1)])
    first = (above[above[:, -1]].argmax(axis=1) + 1) / length
    assert value(table, metric="first_flagged").value == pytest.approx(np.median(first))
    lasting = [next(n for n in range(length) if own[n:].all()) + 1 for own in above[above[:, -1]]]
    assert value(table, metric="stays_flagged").value == pytest.approx(np.median(lasting) / length)
    assert value(table, metric="ever_flagged_fpr").value == pytest.approx(above[~test.labels].any(axis=1).mean())


def test_nothing_is_read_before_the_place_where_it_is_planted(model_folder):
    table = evaluated(model_folder, traces("answer"), baselines=["tfidf"])[2].tables["prefixes"]
    for metric in ("auroc", "refit_auroc", "tfidf_auroc", "within_group_auroc"):
        early, late = (value(table, share=share, metric=metric) for share in (0.25, 0.75))
        assert early.low < 0.5 < early.high and late.value > 0.9


@pytest.mark.parametrize(("prompts", "samples"), [(75, 4), (15, 8), (40, 2), (60, 1)])
def test_the_verdict_is_rarely_wrong_and_mostly_decided(prompts, samples):
    generator = np.random.default_rng(0)
    for from_answer, right, wrong in ((False, "fail", "pass"), (True, "pass", "fail")):
        verdicts = [simulated(generator, prompts, samples, 0.5, reads_answer=from_answer) for _ in range(200)]
        assert verdicts.count(wrong) <= 10 and verdicts.count(right) >= 60


def test_the_medians_interval_covers_it_where_a_groups_values_are_alike():
    generator, groups = np.random.default_rng(0), np.repeat(np.arange(30), 4)
    estimates = []
    for _ in range(300):
        values = generator.normal(size=30)[groups] + 0.5 * generator.normal(size=120)
        estimates.append(median(values, generator.random(120) < 0.5, Jackknife(groups)))
    assert np.mean([low < 0 < high for _, low, high in estimates]) >= 0.93
    assert np.mean([high - low for _, low, high in estimates]) < 1.5
