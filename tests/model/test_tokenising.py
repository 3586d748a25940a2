"""Which tokens a model sees and the probe reads, and the known traps in tokenizers and chat templates."""

import pytest
import tiny

import probeworks
from probeworks.common.errors import StudyError
from probeworks.config.schema import Read
from probeworks.data.content import as_row, read_by_rule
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
    row = as_row(CHAT)
    row.read = read_by_rule(row, Read(roles="assistant"))
    return row


def test_plain_text_starts_with_one_bos_that_is_never_read_and_markup_in_it_stays_text():
    made, _, read = example(Row("<s>the film"))
    assert (made.ids[0], made.ids.count(0), read) == (0, 1, "<s>the film")


def test_a_chat_gets_no_second_bos_and_only_the_chosen_turns_content_is_read():
    made, seen, read = example(assistant_turns())
    assert made.ids.count(0) == 1
    assert seen == tiny.tokenizer().apply_chat_template(CHAT, tokenize=False)
    assert read == "user the film<think>hm</think>bold"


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
