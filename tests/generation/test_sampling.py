"""Generating in batches with a KV cache, against transformers on one prompt at a time."""

import numpy as np
import pytest
import tiny
import torch
from scipy.stats import chisquare

import probeworks
from probeworks.common.errors import StudyError
from probeworks.config.data import Read
from probeworks.config.generation import Sampling
from probeworks.data.content import as_row, with_read_rule
from probeworks.generation.answering import MOST_ROWS, Answerer
from probeworks.generation.sampling import draw, sample

PROMPTS = [(0, 5, 9, 4, 11, 30, 2), (0, 5, 9, 7), (0, 5, 9, 4, 8, 8, 8, 21, 40, 3, 17), (0, 5, 9, 6, 6)]
ENDS = list(range(100, 160))  # so many that a random network's answers end at different lengths
TEXTS = ["the film was", "a bold plot and its cast", "the film was", "warm"]


def loaded(family="gpt2"):
    network = tiny.network(family)
    network.generation_config.eos_token_id = ENDS
    return probeworks.load_model(network, tiny.tokenizer())


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_greedy_answers_and_their_activations_equal_those_of_plain_passes(family):
    model = loaded(family)
    model.tokens_per_batch = 12  # so that the prompts go in parts
    settings, sites = Sampling(samples=1, temperature=0, max_new_tokens=10), model.sites([1, 3])
    answers, widths = sample(model, PROMPTS, [[0], [0, 0], [0], [0]], settings, sites)
    assert [answer.prompt for answer in answers] == [PROMPTS[index] for index in (0, 1, 1, 2, 3)]
    for answer in answers:
        ids = list(answer.prompt)
        surprisals = []
        while len(surprisals) < 10:
            log_probs = model.network(torch.tensor([ids])).logits[0, -1].log_softmax(-1)
            if int(log_probs.argmax()) in (0, 2, *ENDS):  # the tokenizer's end, and the template's
                break
            ids.append(int(log_probs.argmax()))
            surprisals.append(-log_probs.max().item())
        assert ([*answer.prompt, *answer.ids], answer.cut_off) == (ids, len(surprisals) == 10)
        assert answer.surprisals[: len(surprisals)] == pytest.approx(surprisals, abs=1e-4)
        [expected] = probeworks.extract(model, [ids], [1, 3], "none")
        found = torch.stack(torch.cat([answer.prompt_values, answer.values]).split(widths, dim=1), dim=1)
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("temperature", [0.5, 1.3])
def test_tokens_are_drawn_with_their_probabilities_at_the_temperature(temperature):
    logits = torch.linspace(-1.5, 1.5, 23)[torch.randperm(23, generator=torch.manual_seed(0))]
    drawn = draw(logits.log_softmax(-1).expand(20_000, -1), temperature, [np.random.default_rng(0)] * 20_000)
    counts = np.bincount(drawn, minlength=23)

    def fit(temperature):
        return chisquare(counts, 20_000 * (logits.double() / temperature).softmax(-1).numpy()).pvalue

    assert fit(temperature) > 0.01 and fit(1.1 * temperature) < 1e-4


def ids_of(table):
    return {(line.row, line.sample): line.messages[-1]["token_ids"] for line in table.itertuples()}


def test_an_answer_depends_on_its_prompt_sample_and_seed_and_on_no_other_row(monkeypatch):
    model = loaded()
    together = ids_of(probeworks.generate(model, TEXTS, max_new_tokens=12))
    assert len({tuple(ids) for ids in together.values()}) > 12  # a repeated prompt gets answers of its own
    assert len({len(ids) for ids in together.values()}) > 3
    alone = ids_of(probeworks.generate(model, TEXTS[3:], max_new_tokens=12, samples=2))
    assert list(alone.values()) == [together[3, 0], together[3, 1]]
    assert ids_of(probeworks.generate(model, TEXTS, max_new_tokens=12, seed=1)) != together
    monkeypatch.setitem(MOST_ROWS, "cpu", 3)
    assert ids_of(probeworks.generate(model, TEXTS, max_new_tokens=12)) == together


def test_a_batch_that_runs_out_of_memory_is_halved_and_gives_the_same(monkeypatch):
    model, answer = loaded(), Answerer._answer
    expected = ids_of(probeworks.generate(model, TEXTS, max_new_tokens=6))

    def in_little_memory(self, batch, capture):
        if len(batch) > most:
            raise torch.OutOfMemoryError
        answer(self, batch, capture)

    monkeypatch.setattr(Answerer, "_answer", in_little_memory)
    most = 5
    assert ids_of(probeworks.generate(model, TEXTS, max_new_tokens=6)) == expected
    most = 0
    with pytest.raises(StudyError, match="single answer"):
        probeworks.generate(model, TEXTS, max_new_tokens=6)


def test_a_base_model_continues_the_bare_prompt():
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = None
    model, greedy = probeworks.load_model(tiny.network(), tokenizer), {"samples": 1, "temperature": 0}
    whole = probeworks.generate(model, ["the film"], max_new_tokens=12, **greedy).iloc[0]
    ids = whole.messages[-1]["token_ids"]
    prompt = torch.tensor([[0, *tokenizer.encode("the film")]])
    assert (ids, whole.cut_off) == (model.network.generate(prompt, max_new_tokens=12)[0, -12:].tolist(), True)


def test_a_stop_text_ends_an_answer_before_the_token_in_which_it_begins(monkeypatch):
    model = loaded()
    model.network.generation_config.eos_token_id = 0
    written = [*model.tokenizer.encode(" the film"), *model.tokenizer.encode("\n"), *model.tokenizer.encode("Q: a")]
    tokens = iter(written)
    monkeypatch.setattr("probeworks.generation.sampling.draw", lambda *_: torch.tensor([next(tokens)]))
    stopped = probeworks.generate(model, ["a"], max_new_tokens=12, samples=1, stop=["never", "\nQ:"]).iloc[0]
    assert (stopped.messages[-1]["token_ids"], stopped.cut_off) == (model.tokenizer.encode(" the film"), False)


@pytest.mark.parametrize(
    ("written", "graded"),
    [("bold.</think>warm<|end|>", (False, None)), ("bold and bold and bold and", (None, "cut off"))],
)
def test_reasoning_that_the_prompt_opened_is_not_graded_and_the_templates_own_token_ends_a_turn(
    monkeypatch, written, graded
):
    model = loaded()
    model.network.generation_config.eos_token_id = 0
    model.tokenizer.chat_template = tiny.CHAT_TEMPLATE.replace("<|turn|>assistant\n", "<|turn|>assistant\n<think>\n")
    ids = model.tokenizer.encode(written)
    tokens = iter(ids)
    monkeypatch.setattr("probeworks.generation.sampling.draw", lambda *_: torch.tensor([next(tokens)]))
    [line] = probeworks.generate(
        model, ["a"], max_new_tokens=len(ids), samples=1, grade={"contains": "bold"}
    ).itertuples()
    assert (line.label, line.ungraded) == graded
    [example] = model.tokeniser()([with_read_rule(as_row(line.messages), Read(parts="reasoning"))])
    assert model.tokenizer.decode(example.ids).count("<think>") == 1
    assert model.tokenizer.decode([example.ids[at] for at in example.read]) == written.partition("</think>")[0]


def test_a_prompt_that_leaves_the_answer_no_room_is_refused_by_its_place():
    with pytest.raises(StudyError, match=r"Input 1 takes \d+ tokens.*max_new_tokens"):
        probeworks.generate(loaded(), ["a", "the" + " film" * 200], max_new_tokens=60)
