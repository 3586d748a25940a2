"""A study of a model's own answers, through the workflow."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
from harness import planned

import probeworks
from probeworks.cache.activations import Activations
from probeworks.common import code
from probeworks.common.errors import StudyError
from probeworks.data.corpus import Corpus
from probeworks.generation.answering import MOST_ROWS
from probeworks.generation.answers import AnswerStore
from probeworks.model.extract import activations
from probeworks.model.sites import SURPRISAL, Site

GENERATIONS = Path("results/tiny/generations/talker.jsonl")
# An answer's first letter, if it has one.
GENERATE = {"samples": 4, "max_new_tokens": 12, "grade": {"pattern": "(?s)[a-z]", "equals": "{letter}"}}


def talker(folder="talker", seed=0):
    network = tiny.network(seed=seed)
    network.generation_config.eos_token_id = list(range(150, 200))
    return "./" + tiny.save(network, folder)


def settings(**changes):
    own = {
        "name": "tiny",
        "models": ["./talker"],
        "data": {"path": "prompts.csv", "read": "assistant"},
        "generate": {**GENERATE, "grade": {"use": "first_letter:is_early"}},
        "probe": {"layers": [0, 2], "c": [0.1], "baselines": ["tfidf", "prompt_only", "logprob"], "prefixes": [0.5]},
        "split": {"folds": 3},
        "stages": [],
    }
    return tiny.merge(own, changes)


def lines(path=GENERATIONS):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_inputs():
    talker()
    tiny.reviews(60).assign(letter="e").to_csv("prompts.csv", index=False)
    Path("first_letter.py").write_text(
        "import re\n\ndef is_early(answer, row):\n"
        "    letter = re.search('[a-z]', answer)\n    return letter and letter[0] < 'm'\n"
    )


@pytest.fixture(scope="session")
def answered(once):
    def answered_study():
        write_inputs()
        return tiny.Finished(settings(), report=True)

    return once(answered_study)


@pytest.fixture
def here(answered):
    shutil.copytree(answered.root.parents[1], ".", dirs_exist_ok=True)
    return answered


def test_every_answer_is_kept_and_those_with_no_grade_are_counted_in_the_report(here):
    every = pd.DataFrame(lines())
    assert list(zip(every.row, every["sample"], strict=True)) == [(row, n) for row in range(60) for n in range(4)]
    assert list(every.input_label[::4]) == list(tiny.reviews(60).label)
    cut_off, ungraded = every.cut_off.sum(), (every.label.isna() & ~every.cut_off).sum()
    assert cut_off > 5 < ungraded and every.label[every.cut_off].isna().all()
    post = (here.root / "report/post.md").read_text()
    assert f"240 answers to 60 prompts, {cut_off} were cut off and {ungraded} could not be graded" in post

    split = here.table("split").join(every.rename(columns={"row": "prompt", "label": "grade"}), on="row")
    assert list(split.row) == list(every.index[every.label.notna()])
    assert (split.label == split.grade.astype(str)).all()
    assert (split.groupby("prompt").group.nunique() == 1).all() and split.group.nunique() > 40


def test_the_probe_reads_the_generated_ids_and_the_generating_passs_activations_equal_a_plain_ones(here):
    corpus, every = Corpus.load(here.root / "work/models/talker/corpus.json"), lines()
    tokenizer, retokenised = tiny.tokenizer(), 0
    for row, example in zip(corpus.rows, corpus.examples, strict=True):
        *asked, answer = every[row.number]["messages"]
        prompt = tokenizer.apply_chat_template(asked, add_generation_prompt=True)["input_ids"]
        assert list(example.ids) == [*prompt, *answer["token_ids"], *tokenizer.encode("<|end|>\n")]
        assert example.prompt == len(prompt) <= example.read[0]
        retokenised += tokenizer.encode(answer["content"]) != answer["token_ids"]
    assert retokenised > 50

    assert [here.facts(f"models/talker/cache/{shard}")["extracted"] for shard in range(2)] == [
        {"sweep": 0, "positions": 0, "logprob": 0}
    ] * 2
    [folder] = here.root.glob("cache/activations/*")
    stored = Activations(folder, lambda: pytest.fail("The store lacks something."))
    wanted = [(Site(2), "last"), (Site(2), "mean"), (Site(0), "at50"), (Site(3, SURPRISAL), "none")]
    for batch, pooled in activations(probeworks.load_model("talker"), corpus.examples, wanted):
        examples = [corpus.examples[index] for index in batch.indices]
        for what in wanted:
            np.testing.assert_allclose(stored.features(examples, *what).values, pooled[what], atol=1e-4)


def test_a_new_grader_generates_nothing_and_more_samples_only_the_new_ones(here):
    before = lines()
    other = {**settings(), "generate": {**GENERATE, "grade": {"contains": ["e"]}}}
    ran = tiny.Finished(other, target="generations/talker.jsonl").ran
    assert ran == ["grader", "grade/talker"]
    assert [line["messages"] for line in lines()] == [line["messages"] for line in before]
    assert all(line["label"] in (None, "e" in line["messages"][-1]["content"].lower()) for line in lines())

    more = tiny.Finished(tiny.merge(other, {"generate": {"samples": 5}}), target="generations/talker.jsonl")
    assert sum(more.facts(f"models/talker/generate/{shard}")["generated"] for shard in range(2)) == 60
    assert [line["messages"] for line in lines() if line["sample"] < 4] == [line["messages"] for line in before]


def test_a_graders_phrases_stay_text_in_the_report(here):
    phrases = ["e", "<b>x</b>*y*"]
    tiny.Finished({**settings(), "generate": {**GENERATE, "grade": {"contains": phrases}}}, report=True)
    page = Path("results/tiny/report/index.html").read_text()
    assert "“e”, “&lt;b&gt;x&lt;/b&gt;*y*”" in page and "graded as far as they got" in page


def test_nothing_reruns_until_the_graders_code_changes(here, monkeypatch):
    assert planned("--configfile", "finished.json") == set()
    monkeypatch.setattr(code, "read_source", lambda path: path.read_bytes() + b"A = 1" * (path.stem == "first_letter"))
    assert {"grade", "generate"} & planned("--configfile", "finished.json") == {"grade"}


def test_a_run_that_was_stopped_goes_on_where_it_was_whatever_the_shards(answered, monkeypatch):
    write_inputs()
    add, one_shard = AnswerStore.add, settings(cache={"shards": 1})

    def until_the_third(store, answers):
        if len(store.answers) >= 80:
            raise KeyError("stopped")
        add(store, answers)

    monkeypatch.setitem(MOST_ROWS, "cpu", 40)
    with monkeypatch.context() as patch, pytest.raises(KeyError):
        patch.setattr(AnswerStore, "add", until_the_third)
        tiny.Finished(one_shard, target="generations/talker.jsonl")
    damaged = next(Path("results/tiny/cache/answers").glob("*/*.json"))
    damaged.write_text(damaged.read_text().replace("false", "true", 1))
    resumed = tiny.Finished(one_shard, target="generations/talker.jsonl")
    assert resumed.facts("models/talker/generate/0")["generated"] == 240 - 40
    assert lines() == lines(answered.root / "generations/talker.jsonl")


def test_another_study_reads_the_answers_as_its_data_and_the_probe_scores_them(here):
    data = {"path": str(GENERATIONS), "text": "messages", "read": "assistant"}
    again = tiny.Finished({**settings(name="again", probe={"baselines": []}), "data": data, "generate": None})
    expected = here.table("predictions")
    assert again.table("predictions").score.to_numpy() == pytest.approx(expected.score, abs=1e-3)
    graded = pd.DataFrame(lines()).loc[expected.row]
    scored = probeworks.score(here.root / "probes/talker", graded, model="talker")
    assert scored.score.to_numpy() == pytest.approx(expected.score, abs=1e-3)


def test_several_models_answer_for_themselves_on_one_split_with_every_stage(here):
    talker("other", seed=1)
    quick = tiny.merge(tiny.QUICK, {"arms": {"seeds": 1}, "probe": {"layers": [2], "baselines": [], "prefixes": []}})
    more = {
        "models": ["./talker", "./other"],
        "data": {"group": "film", "read": "all"},
        "stages": ["audits", "arms", "heads"],
    }
    both = tiny.Finished(tiny.merge(settings(**more), quick))
    every = pd.DataFrame([*lines(), *lines("results/tiny/generations/other.jsonl")])
    assert list(every.messages[:240]) != list(every.messages[240:])
    split = both.table("split").join(every.film, on="row")
    assert (split.groupby("film").part.nunique() == 1).all() and split.row.max() >= 240
    assert list(both.table("verdicts", check="stream").verdict) == ["pass", "pass"]


def test_mistakes_in_the_study_file_cost_no_answer(here):
    shutil.rmtree("results")
    wrong = {**settings(), "generate": {**GENERATE, "grade": {"pattern": "a", "equals": "{key}"}}}
    for attempt in (probeworks.check, tiny.Finished):
        with pytest.raises(StudyError, match="no column 'key'"):
            attempt(wrong)
    assert not Path("results/tiny/cache/answers").exists()
    with pytest.raises(StudyError, match=r"data\.label has no effect"):
        probeworks.check(settings(data={"label": "film"}))
    assert "60, for 240 answers" in probeworks.check(settings())


def test_an_answer_without_the_part_that_is_read_is_left_out_and_counted(here):
    done = tiny.Finished(settings(data={"read": {"regex": "[a-m][^\\n]*$"}}), target="work/data.json")
    assert any("without the part that is read" in note for note in done.facts("data")["notes"])


def test_where_every_answer_is_cut_off_the_error_says_so(here):
    with pytest.raises(StudyError, match=r"No rows .* left out as cut off"):
        tiny.Finished(settings(generate={"max_new_tokens": 1}))
