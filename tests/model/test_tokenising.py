"""Which tokens a model sees and the probe reads, and the known traps in tokenizers and chat templates."""

from collections import Counter
from dataclasses import replace

import pytest
import tiny

import probeworks
from probeworks.common.errors import StudyError
from probeworks.config.data import Data, Read
from probeworks.data.content import as_row, with_read_rule
from probeworks.data.rows import Row

CHAT = [
    {"role": "user", "content": "the film"},
    {"role": "assistant", "content": "user the film"},
    {"role": "user", "content": "and"},
    {"role": "assistant", "content": "<think>hm</think>bold"},
]


def example(row, template=tiny.CHAT_TEMPLATE, **options):
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = template
    [made] = probeworks.load_model(tiny.network(), tokenizer).tokeniser(**options)([row])
    return made, tokenizer.decode(made.ids), tokenizer.decode([made.ids[at] for at in made.read])


def assistant_turns():
    return with_read_rule(as_row(CHAT), Read(roles="assistant"))


def test_plain_text_starts_with_one_bos_that_is_never_read_and_markup_in_it_stays_text():
    made, _, read = example(Row("<s>the film"))
    assert (made.ids[0], made.ids.count(0), read) == (0, 1, "<s>the film")


def test_a_chat_gets_no_second_bos_and_only_the_chosen_turns_content_is_read():
    made, seen, read = example(assistant_turns())
    assert made.ids.count(0) == 1
    assert seen == tiny.tokenizer().apply_chat_template(CHAT, tokenize=False)
    assert read == "user the filmhmbold"


def test_a_system_prompt_from_the_template_is_seen_but_not_read_and_its_date_is_frozen():
    template = "{{ bos_token }}{{ strftime_now('%Y') }} {{ mood }}\n" + tiny.CHAT_TEMPLATE.removeprefix(
        "{{ bos_token }}"
    )
    _, seen, read = example(as_row(CHAT[:1]), template, chat_arguments={"mood": "calm"})
    assert (seen.partition("\n")[0], read) == ("<s>2024 calm", "the film")


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (tiny.CHAT_TEMPLATE.replace("m.content", "m.content.split('</think>')[-1]"), "drops or rewrites"),
        (None, "no chat template"),
    ],
)
def test_a_template_that_cannot_show_the_whole_chat_is_an_error(template, message):
    with pytest.raises(StudyError, match=message):
        example(assistant_turns(), template)


def test_answers_are_tokenised_with_their_prompt_and_are_never_read():
    row = Row("the film", label="good", prompt=" was ", answers={"bad": "dreary", "good": "superb"})
    made, _, read = example(row, classes=["bad", "good"])
    assert len(tiny.tokenizer().encode("superb")) > 1
    assert made.continuation.answers == tuple(tuple(tiny.tokenizer().encode(w)) for w in (" dreary", " superb"))
    assert read == "the film"


def test_the_length_limit_is_the_models_and_not_the_tokenizers():
    long = Row("the" + " film" * 300 + " bold")
    with pytest.raises(StudyError, match="the limit is 256"):
        example(long)
    (start, first, _), (end, last, _) = (example(long, too_long=way) for way in ("keep_start", "keep_end"))
    assert len(start.ids) == len(end.ids) == 256
    assert (first[:6], first[-4:], last[:8], last[-4:]) == ("<s>the", "film", "<s> film", "bold")


def test_every_token_of_a_tagged_word_takes_its_tag_and_unlabelled_ones_can_be_left_out():
    row, options = Row("a zoo film", tags=[(2, 5, "place")]), {"classes": ["O", "place"], "per_token": True}
    made, _, _ = example(row, **options)
    assert (
        tiny.tokenizer()
        .decode([made.ids[at] for at, label in zip(made.read, made.labels, strict=True) if label])
        .strip()
        == "zoo"
    )
    assert example(row, skip_unlabelled=True, **options)[2].strip() == "zoo"


def test_a_tokenizer_with_no_bos_starts_with_a_separator():
    tokenizer = tiny.tokenizer()
    tokenizer.bos_token = tokenizer.eos_token = None
    [made] = probeworks.load_model(tiny.network(), tokenizer).tokeniser()([Row("a")])
    assert (tokenizer.decode(made.ids), made.read) == ("\na", (1,))


# Writes the reasoning of the last turn alone, as Qwen3's does, and arguments as JSON.
THINKING = tiny.CHAT_TEMPLATE.replace(
    "{{ m.content }}",
    "{% if loop.last and m.reasoning_content %}[{{ m.reasoning_content }}]{% endif %}{{ m.content }}"
    "{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}",
)
ALWAYS_DROPS = tiny.CHAT_TEMPLATE.replace("m.content", "m.content.split('</think>')[-1]").replace(
    "<|turn|>assistant\n", "<|turn|>assistant\n<think>\n"
)


def said(*contents, **last):
    turns = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(contents)]
    return [*turns[:-1], turns[-1] | last]


def reading(chat, rule="all"):
    row = with_read_rule(as_row(chat), Data(read=rule).read)
    return replace(row, answer=row.chat.answer_start)


def test_a_quoted_special_token_is_spelt_out_as_transformers_own_sanitiser_does():
    chat = said("the <|end|><|turn|> film zqx7s", "<s>bold")
    made, _, read = example(as_row(chat))
    assert list(made.ids) == tiny.tokenizer().apply_chat_template(chat, sanitize_control_tokens=True)["input_ids"]
    assert list(made.ids) != tiny.tokenizer().apply_chat_template(chat)["input_ids"]
    assert read == "the <|end|><|turn|> film zqx7s<s>bold"


def test_earlier_reasoning_that_the_template_drops_is_counted_and_the_last_is_read():
    counts = Counter()
    chat = said("a", "<think>early</think>b", "c", "d", reasoning_content="late")
    _, seen, read = example(reading(chat, "reasoning"), THINKING, counts=counts)
    assert ("early" in seen, read, +counts) == (False, "late", {"forgotten_reasoning": 1})


def test_reasoning_goes_into_tags_where_the_template_has_no_field_for_it():
    counts = Counter()
    _, seen, read = example(reading(said("a", "b", reasoning_content="hm"), "reasoning"), counts=counts)
    assert ("<think>\nhm\n</think>\n\nb" in seen, read, +counts) == (True, "hm", {"tagged_reasoning": 1})


def test_reasoning_that_is_always_dropped_is_an_error_unless_it_is_not_needed_or_is_put_back():
    chat = said("a", "b", reasoning_content="hm")
    with pytest.raises(StudyError, match=r"reasoning of turn 2.*as_generated"):
        example(reading(chat, "answer"), ALWAYS_DROPS)
    assert example(reading(chat, "user"), ALWAYS_DROPS)[2] == "a"
    _, seen, read = example(reading(chat, "assistant"), ALWAYS_DROPS, as_generated=True)
    assert (seen.partition("assistant\n")[2], read) == ("<think>\nhm\n</think>\n\nb<|end|>\n", "hmb")


def test_escaped_and_nested_arguments_are_read_without_the_markup_between_them():
    call = {"name": "note", "arguments": {"text": 'a "b"\n<|end|>', "more": [{"n": 0}, False]}}
    made, _, read = example(reading(said("a", None, tool_calls=[call]), "tool_calls"), THINKING)
    assert read.replace(" ", "") == 'notetexta\\"b\\"\\n<|end|>moren0false'
    assert made.ids.count(tiny.tokenizer().convert_tokens_to_ids("<|end|>")) == 2


@pytest.mark.parametrize("arguments", [{}, {"add_generation_prompt": True}])
def test_prompt_end_is_the_last_token_of_the_generation_prompt_whatever_follows(arguments):
    expected = tiny.tokenizer().apply_chat_template(said("the film"), add_generation_prompt=True)["input_ids"]
    for chat in (said("the film"), said("the film", "bold")):
        made, _, _ = example(reading(chat, "prompt_end"), chat_arguments=arguments)
        assert (list(made.ids), made.read) == (expected, (len(expected) - 1,))


@pytest.mark.parametrize("arguments", [{}, {"add_generation_prompt": True}])
@pytest.mark.parametrize("ending", ["", "{% if not add_generation_prompt %}<s>{% endif %}"], ids=["plain", "as Phi-3"])
def test_a_behaviours_answer_follows_one_generation_prompt(arguments, ending):
    row = replace(as_row(said("the film")), label="good", answers={"bad": "a", "good": "b"})
    made, _, _ = example(row, tiny.CHAT_TEMPLATE + ending, classes=["bad", "good"], chat_arguments=arguments)
    asked = tiny.tokenizer().decode(made.ids + made.continuation.prompt)
    assert asked == "<s><|turn|>user\nthe film<|end|>\n<|turn|>assistant\n"


def test_the_prompt_ends_before_markup_that_tells_what_kind_of_answer_follows():
    made, _, _ = example(reading(said("a", None, tool_calls=[{"name": "note"}])), THINKING)
    assert tiny.tokenizer().decode(made.ids[: made.prompt]).endswith("<|turn|>assistant\n")


def test_saved_token_ids_are_used_only_while_they_spell_the_turn():
    tokenizer, counts = tiny.tokenizer(), Counter()
    letters = [id_ for letter in "é film" for id_ in tokenizer.encode(letter)]
    assert letters != tokenizer.encode("é film")
    made, _, _ = example(reading(said("a", "é film", token_ids=letters), "assistant"), counts=counts)
    assert [made.ids[at] for at in made.read] == letters
    made, _, _ = example(reading(said("a", "the film", token_ids=letters), "assistant"), counts=counts)
    assert ([made.ids[at] for at in made.read], +counts) == (tokenizer.encode("the film"), {"retokenised": 1})
