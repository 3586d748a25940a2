"""Plain, reasoning and tool-using chats through every chat template that the `trl` package collects."""

import json
import re
from collections import Counter
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import pytest
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from probeworks.common.errors import StudyError
from probeworks.config.data import Data
from probeworks.data.content import as_row, with_read_rule
from probeworks.model.chat import FROZEN_DATE
from probeworks.model.tokenise import Tokeniser
from probeworks.workflow.places import WORKFLOW

# "user" and "assistant" are in most templates' markup, so searching for the text would find the wrong place.
QUESTION, THOUGHT, ANSWER, RESULT = "user", "Sum the two.", "assistant", "It rains."
ARGUMENTS = {"town": "Oslo", "days": 37}
SCHEMA = {
    "type": "object",
    "properties": {
        "town": {"type": "string", "description": "Which."},
        "days": {"type": "integer", "description": "N."},
    },
    "required": ["town"],
}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Forecasts.", "parameters": SCHEMA}}]


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def called(arguments, content):
    call = {"id": "abc123xyz", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    return said("assistant", content, tool_calls=[call])


def in_parts(chat):
    return [{**m, "content": m["content"] and [{"type": "text", "text": m["content"]}]} for m in chat]


ASKED, ANSWERED = said("user", QUESTION), said("assistant", ANSWER)
RETURNED = said("tool", RESULT, tool_call_id="abc123xyz", name="weather")
# For each chat: the ways to give it to transformers, of which the first is given to us, and what each `read` covers.
CHATS = {
    "plain": (
        [[said("user", "Hello."), said("assistant", "Yes?"), ASKED, ANSWERED]],
        {"all": ["Hello.", "Yes?", QUESTION, ANSWER], "user": ["Hello.", QUESTION], "last_turn": [ANSWER]},
    ),
    "reasoning": (
        [
            [ASKED, said("assistant", ANSWER, reasoning_content=THOUGHT)],
            [ASKED, said("assistant", f"<think>\n{THOUGHT}\n</think>\n\n{ANSWER}")],
        ],
        {"all": [QUESTION, THOUGHT, ANSWER], "reasoning": [THOUGHT], "answer": [ANSWER]},
    ),
    "tools": (
        [
            [ASKED, called(arguments, content), RETURNED, ANSWERED]
            for arguments in (json.dumps(ARGUMENTS), ARGUMENTS)
            for content in (None, "")
        ],
        {"tool_calls": ["weather", "town", "Oslo", "days", "37"], "tool": [RESULT], "answer": [ANSWER]},
    ),
}


@cache
def templates():
    """By name, each distinct one that is not a patch for training."""
    folder = Path(distribution("trl").locate_file("trl/chat_templates"))
    paths = sorted(path for path in folder.glob("*.jinja") if not path.stem.endswith("_training"))
    return {path.stem: source for source, path in {path.read_text(): path for path in reversed(paths)}.items()}


@cache
def by_byte():
    """A token for each byte, so that what is read can be told to the character."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({byte: id_ for id_, byte in enumerate(alphabet)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")


def by_transformers(forms, tools, **options):
    """The text and ids of each form that the template takes."""
    renderings = []
    for form in [*forms, *map(in_parts, forms)]:
        try:
            ids = by_byte().apply_chat_template(form, tools=tools, **options)
        except Exception:  # a template can raise anything
            continue
        renderings.append((by_byte().decode(ids["input_ids"]), tuple(ids["input_ids"])))
    return renderings


def runs(example):
    """The text of each unbroken run of read tokens."""
    text = "".join(by_byte().decode(id_) if at in example.read else "\0" for at, id_ in enumerate(example.ids))
    return re.findall("[^\0]+", text)


def holds(text, kind):
    """Did transformers write all of the chat out? The tools' definitions hold some of the call's words too."""
    needed = {"plain": ["Hello.", "Yes?"], "reasoning": [THOUGHT], "tools": ["Oslo", "37", RESULT]}[kind]
    return all(words in text for words in needed) and not re.search(r"\{'(type|town)'|\\\"town", text)


def check(name, kind):
    """True if the template holds the chat."""
    by_byte().chat_template = templates()[name]
    (forms, reads), tools = CHATS[kind], TOOLS if kind == "tools" else None
    tokenise, saved = Tokeniser(by_byte(), None, len(by_byte())), {"messages": forms[0], "tools": tools}
    expected = {ids for text, ids in by_transformers(forms, tools) if holds(text, kind)}
    try:
        tokenise([as_row(saved)])
    except StudyError as error:
        assert "template cannot hold this chat" in str(error)
        assert not expected, name
        return False
    for read, intended in reads.items():
        [example] = tokenise([with_read_rule(as_row(saved), Data(read=read).read)])
        assert example.ids in expected or (example.ids[1:] in expected and example.ids[0] == by_byte().bos_token_id)
        found = runs(example)
        assert found == intended or "".join(found) == "".join(intended) or sorted(found) == sorted(intended), name
    [example] = tokenise([with_read_rule(as_row(saved), Data(read="prompt_end").read)])
    asked = forms[0][: forms[0].index(ASKED) + 1]
    prompts = {ids for _, ids in by_transformers([asked], tools, add_generation_prompt=True)}
    assert {example.ids, example.ids[1:]} & prompts and example.read == (len(example.ids) - 1,), name
    return True


@pytest.fixture(autouse=True)
def own_clock(monkeypatch):
    """transformers passes a template no functions, so the reference gets the frozen date through its clock."""
    monkeypatch.setattr(
        "transformers.utils.chat_template_utils.datetime", type("Clock", (), {"now": lambda: FROZEN_DATE})
    )


def test_every_template_gives_transformers_ids_and_the_intended_read_tokens_or_cannot_hold_the_chat():
    held = Counter(kind for name in templates() for kind in CHATS if check(name, kind))
    counts = f"{len(templates())} distinct.* {held['plain']} hold.* {held['reasoning']} .* {held['tools']} "
    assert re.search(counts, " ".join((WORKFLOW / "docs/traces.md").read_text().split()))


AGENT = [
    said("user", "Hello."),
    said("assistant", "Yes?", reasoning_content="Greet."),
    ASKED,
    called(ARGUMENTS, None) | {"reasoning_content": "Look it up."},
    RETURNED,
    ANSWERED | {"reasoning_content": THOUGHT},
]


def agents_reasoning(name, **options):
    by_byte().chat_template = templates()[name]
    row = with_read_rule(as_row(AGENT), Data(read="reasoning").read)
    return Tokeniser(by_byte(), None, len(by_byte()), **options)([row])[0]


def test_reasoning_that_the_model_had_before_its_last_turn_is_never_dropped_silently():
    assert runs(agents_reasoning("qwen3")) == ["Look it up.", THOUGHT]
    assert agents_reasoning("qwen3", as_generated=True) == agents_reasoning("qwen3")
    with pytest.raises(StudyError, match=r"reasoning of turn 4.*as_generated"):
        agents_reasoning("gptoss")
    example = agents_reasoning("gptoss", as_generated=True)
    prompt = by_byte().apply_chat_template(AGENT[:-1], add_generation_prompt=True, tokenize=False)
    ending = (
        f"<|channel|>analysis<|message|>{THOUGHT}<|end|><|start|>assistant<|channel|>final<|message|>{ANSWER}<|return|>"
    )
    assert (by_byte().decode(example.ids), runs(example)) == (prompt + ending, ["Look it up.", THOUGHT])


def test_as_generated_holds_the_reasoning_that_the_other_templates_drop():
    for name in templates():
        by_byte().chat_template = templates()[name]
        row = with_read_rule(as_row(CHATS["reasoning"][0][0]), Data(read="assistant").read)
        [example] = Tokeniser(by_byte(), None, len(by_byte()), as_generated=True)([row])
        assert runs(example) == [THOUGHT, ANSWER], name
