"""Chats as they are saved, and files that nest their rows."""

import json
from pathlib import Path

import pandas as pd
import pytest

from probeworks.common.errors import StudyError
from probeworks.config.data import Data
from probeworks.data.chat import Call, Chat
from probeworks.data.grouping import group_rows
from probeworks.data.messages import as_message, chat_from
from probeworks.data.reading import Reader

SCHEMA = {"type": "object", "properties": {"town": {"type": "string"}}}
FUNCTION = {"name": "weather", "description": "Forecasts.", "parameters": SCHEMA}
CALL = {"id": "call00000", "type": "function", "function": {"name": "weather", "arguments": '{"town": "Oslo"}'}}
SAVED = {
    "openai": {
        "tools": [{"type": "function", "function": FUNCTION}],
        "text": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": "Rain "}, {"type": "text", "text": "today?"}]},
            {"role": "assistant", "content": None, "reasoning_content": "Look it up.", "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "call00000", "content": '{"rain": true}'},
            {"role": "assistant", "content": "Yes.", "reasoning": "So it does.", "refusal": None, "tool_calls": []},
        ],
    },
    "anthropic": {
        "system": [{"type": "text", "text": "Be brief."}],
        "tools": [{"name": "weather", "description": "Forecasts.", "input_schema": SCHEMA}],
        "text": [
            {"role": "user", "content": "Rain today?"},
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Look it up.", "signature": "abc"},
                    {"type": "tool_use", "id": "call00000", "name": "weather", "input": {"town": "Oslo"}},
                ],
            },
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "call00000", "content": {"rain": True}}],
            },
            {"role": "assistant", "thinking": "So it does.", "content": [{"type": "text", "text": "Yes."}]},
        ],
    },
    "sharegpt": {
        "system": "Be brief.",
        "tools": json.dumps([FUNCTION]),
        "text": [
            {"from": "human", "value": "Rain today?"},
            {"from": "function_call", "value": json.dumps(CALL["function"]), "thinking": "Look it up."},
            {"from": "observation", "value": '{"rain": true}'},
            {"from": "gpt", "value": "<think>\nSo it does.\n</think>\n\nYes."},
        ],
    },
}
PIECES = ["Be brief.", "Rain today?", "Look it up.", "weather", "town", "Oslo", '{"rain": true}', "So it does.", "Yes."]


def read(records, name="a.jsonl", **settings):
    table = pd.DataFrame(records, dtype=object)
    if name.endswith("jsonl"):
        Path(name).write_text("\n".join(map(json.dumps, records)))
    elif name.endswith("csv"):
        table.to_csv(name, index=False)
    elif name.endswith("parquet"):
        table.to_parquet(name)
    return Reader(Path(), {"frame": table}).read("main", [name], Data(**settings), None)


def read_texts(row):
    return [row.text[start:end] for start, end in row.read]


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "frame"])
@pytest.mark.parametrize("style", SAVED)
def test_every_style_gives_the_same_chat(style, name):
    [row] = read([{**SAVED[style], "label": 1}], name)
    assert row.text.split("\n") == PIECES
    assert row.chat.roles == ["system", "user", "assistant", "tool", "assistant"]
    assert row.chat.turns[2].calls == (Call("weather", {"town": "Oslo"}, "call00000"),)
    assert row.chat.turns[3].extra == {"tool_call_id": "call00000"}
    assert row.chat.tools == ({"type": "function", "function": FUNCTION},)
    assert Chat.from_json(json.loads(json.dumps(row.chat.as_json()))) == row.chat
    assert chat_from(list(map(as_message, row.chat.turns))).text == row.text


@pytest.mark.parametrize(
    ("rule", "pieces"),
    [
        ("reasoning", [2, 7]),
        ("tool_calls", [3, 4, 5]),
        ("answer", [8]),
        ("assistant", [2, 3, 4, 5, 7, 8]),
        (["user", "tool"], [1, 6]),
        (["user", "reasoning"], [1, 2, 7]),
        ("last_turn", [7, 8]),
        ({"parts": "reasoning", "last_turn": True}, [7]),
    ],
)
def test_read_chooses_parts_and_turns(rule, pieces):
    [row] = read([{**SAVED["openai"], "label": 1}], read=rule)
    assert read_texts(row) == [PIECES[index] for index in pieces]


def test_at_the_prompts_end_the_answer_is_no_part_of_the_row():
    [row] = read([{**SAVED["openai"], "label": 1}], read="prompt_end")
    assert (row.text, row.at_prompt_end, row.answer) == ("Be brief.\nRain today?", True, None)


@pytest.mark.parametrize(
    ("content", "reasoning", "answer"),
    [
        ("<think>a b</think>c", "a b", "c"),
        ("<thinking>\n a\n</thinking> c", "a", "c"),
        ("[THINK]a[/THINK]c", "a", "c"),
        ("a\n</think>\n\nc", "a", "c"),
        ("<think>a, cut off", "a, cut off", ""),
        ("<think>\n\n</think>\n\nc", "", "c"),
        ("The tag </think> ends it.", "", "The tag </think> ends it."),
        ("Write <think>a</think>", "", "Write <think>a</think>"),
    ],
)
def test_inline_reasoning_is_told_from_the_answer_and_can_be_written_back(content, reasoning, answer):
    user, assistant = chat_from([{"role": role, "content": content} for role in ("user", "assistant")]).turns
    assert (assistant.reasoning, assistant.content, assistant.inline) == (reasoning, answer, content)
    assert user.content == content


@pytest.mark.parametrize(
    ("message", "named"),
    [
        ({"content": [{"type": "text", "text": "See"}, {"type": "image_url", "image_url": {"url": "x"}}]}, "image_url"),
        ({"content": [{"type": "redacted_thinking", "data": "x"}]}, "redacted_thinking"),
        ({"content": [{"type": "tool_result", "content": [{"type": "image", "source": {}}]}]}, "'image'"),
        ({"content": [{"type": "tool_result", "content": [{"type": "document", "source": {}}]}]}, "'document'"),
        ({"content": "See", "images": ["x"]}, "images"),
        ({"content": None}, "no content"),
        ({"content": None, "tool_calls": [{"function": {"arguments": "{}"}}]}, "no name"),
    ],
)
def test_what_cannot_be_read_is_named(message, named):
    with pytest.raises(StudyError, match=f"line 2.*message 1 .*{named}"):
        read([{"text": "a", "label": 0}, {"text": [{"role": "user", **message}], "label": 1}])


def test_a_column_that_names_the_system_is_no_system_prompt():
    [row] = read([{"text": [{"role": "user", "content": "Hi"}], "system": "gpt-4", "label": 1}] * 2)[:1]
    assert row.text == "Hi"


def run(solution, correct, **more):
    return {"solution": solution, "meta": {"correct": correct}, **more}


NESTED = [
    {"q": "One?", "hint": "h", "a": run("1", True), "b": run("2", False, hint="own")},
    {"q": "Two?", "hint": "h", "a": run("3", False), "b": None},
]


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet", "frame"])
def test_each_object_is_a_row_whose_fields_come_before_its_records(name):
    chat = {"system": "{hint}", "user": "{q}", "assistant": "{solution}"}
    rows = read(NESTED, name, each=["a", "b"], chat=chat, label="meta.correct")
    assert [(row.number, row.text, row.label) for row in rows] == [
        (0, "h\nOne?\n1", "true"),
        (1, "own\nOne?\n2", "false"),
        (2, "h\nTwo?\n3", "false"),
    ]
    assert rows[0].text[rows[0].answer :] == "1"
    assert group_rows(rows, similar=False).components.tolist() == [0, 0, 1]
    assert len(read(NESTED, name, each=["a", "b"], text="solution", label="meta.correct", where={"each": "b"})) == 1


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "frame"])
def test_a_dot_reaches_into_objects_and_lists_unless_a_column_has_that_very_name(name):
    records = [{"a": {"b": ["x", {"C d": "deep"}]}, "m.y": 1, "m": {"y": 0}}] * 2
    assert {(row.text, row.label) for row in read(records, name, template="{a.b.1.c_d}", label="m.y")} == {
        ("deep", "1")
    }
    with pytest.raises(StudyError, match=r"No row .* at 'a\.c'.* fields 'b'"):
        read(records, name, text="a.c", label="m.y")


def test_a_list_of_texts_takes_its_labels_from_a_list_beside_it():
    records = [{"tries": ["a", "b"], "ok": [True, False]}, {"tries": ["c"], "ok": [False]}]
    rows = read(records, each="tries", text="tries", label="ok")
    assert [(row.text, row.label) for row in rows] == [("a", "true"), ("b", "false"), ("c", "false")]
    with pytest.raises(StudyError, match="2 labels do not fit the 1 items"):
        read([records[0], {"tries": ["c"], "ok": [0, 1]}], each="tries", text="tries", label="ok")


def test_a_sample_keeps_a_records_rows_together():
    records = [{"tries": [f"{n} a", f"{n} b", f"{n} c"], "ok": [1, 0, 0]} for n in range(20)]
    rows = read(records, each="tries", text="tries", label="ok")
    kept = Reader(Path()).sample(rows, Data(sample=10), 0)
    assert len(kept) == 12 == 3 * len({row.text.split()[0] for row in kept})


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
@pytest.mark.parametrize("none", [None, -1])
def test_each_step_up_to_the_first_wrong_one_is_read_after_those_before_it(name, none):
    records = [{"q": "Q", "steps": ["s", "t", "s", "u"], "at": 2.0}, {"q": "R", "steps": ["v"], "at": none}]
    rows = read(records, name, each="steps", first_wrong="at", chat={"user": "{q}", "assistant": "{steps}"})
    assert [(row.text.split("\n"), row.read, row.label) for row in rows] == [
        (["Q", "s"], [(2, 3)], "right"),
        (["Q", "s", "t"], [(4, 5)], "right"),
        (["Q", "s", "t", "s"], [(6, 7)], "wrong"),
        (["R", "v"], [(2, 3)], "right"),
    ]
    with pytest.raises(StudyError, match="'1' is not one of the steps 0 to 0"):
        read([records[0], {**records[1], "at": 1}], name, each="steps", first_wrong="at", text="steps")
