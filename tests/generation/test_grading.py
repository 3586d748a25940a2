"""From an answer to its label, or to the reason why it has none."""

from pathlib import Path

import pytest

from probeworks.common.errors import StudyError
from probeworks.config.generation import Generate
from probeworks.config.loading import parse
from probeworks.data.rows import Row
from probeworks.generation.answers import Answer
from probeworks.generation.grading import Grader, grade_all
from probeworks.generation.prompts import as_prompts

RESULT = {"pattern": r"(-?[\d,.]*\d)\D*$", "equals": "{key.value}"}
REFUSES = {"contains": ["I can't", "sorry"]}


def graded(text, grade, expected=1200, cut_off=False, **settings):
    prompts = as_prompts([Row("How many?", place="line 7")], [{"key": {"value": expected}}])
    grader = Grader.of(parse(Generate, {"grade": grade, **settings}))
    grader.check(prompts)
    label, why = grader(prompts[0], Answer(text, [], cut_off))
    return why or label


@pytest.mark.parametrize(
    ("text", "grade", "expected", "label"),
    [
        ("7 gives 1200.", RESULT, 1200, True),
        ("It is 1,200 eggs", RESULT, 1200.0, True),
        ("1200.0", RESULT, "1,200", True),
        ("12,00", RESULT, 1200, False),
        ("1200, or 7", RESULT, 1200, False),
        ("1200", RESULT, "1.2E+03", True),
        ("-0", RESULT, 0, True),
        ("No idea.", RESULT, 1200, "ungradable"),
        ("<think>1200</think>No idea.", RESULT, 1200, "ungradable"),
        ("<think>1200</think>", RESULT, 1200, "empty"),
        ("So:  PARIS.", {"pattern": "So:(.*)", "equals": "{key.value}"}, "Paris", True),
        ("No idea.", {"pattern": r"\d"}, 0, False),
        ("I  CAN’T say.", REFUSES, 0, True),
        ("<think>sorry</think>Here.", REFUSES, 0, False),
    ],
)
def test_grades(text, grade, expected, label):
    assert graded(text, grade, expected) == label


def test_a_cut_off_answer_is_never_called_wrong_unless_the_study_asks():
    assert graded("First, 7", RESULT, cut_off=True) == "cut off"
    assert graded("Sorry, but", REFUSES, cut_off=True) is True
    assert graded("<think>Well", REFUSES, cut_off=True) == "cut off"
    for policy, grade, label in (("grade", RESULT, False), ("leave_out", REFUSES, "cut off")):
        grader = Grader.of(parse(Generate, {"grade": grade, "cut_off": policy}))
        [prompt] = as_prompts([Row("a")], [{"key": {"value": 1}}])
        assert label in grader(prompt, Answer("First, 7", [], True))


@pytest.mark.parametrize("written", ["2,5", "1 200", "(3)", "3-", "n/a", "#DIV/0!", "So it is 18.\n#### 18"])
def test_an_expected_value_that_no_found_number_could_equal_is_refused_and_not_called_wrong(written):
    prompts = as_prompts(
        [Row("a", n, place=f"line {n}") for n in range(2)], [{"key": {"value": v}} for v in (7, written)]
    )
    answers = {0: [Answer("is 7", [], False)], 1: [Answer("is 2.5", [], False)]}
    with pytest.raises(StudyError, match="line 1: the pattern finds numbers"):
        grade_all(Grader.of(parse(Generate, {"grade": RESULT})), prompts, answers)
    any_text = Grader.of(parse(Generate, {"grade": {**RESULT, "pattern": "(?s)is (.*)"}}))
    lines, _ = grade_all(any_text, prompts, {**answers, 1: [Answer(f"is {written}", [], False)]})
    assert [line["label"] for line in lines] == [True, True]


def test_a_users_function_gets_the_answer_and_its_row():
    Path("own_grader.py").write_text(
        "def grade(answer, row):\n"
        "    return {'a': row['key']['value'] == 1200 and row['reasoning'] == 'hm', 'b': None, 'c': 0.7}[answer]\n"
    )
    own = {"use": "own_grader:grade"}
    assert (graded("<think>hm</think>a", own), graded("a", own), graded("b", own)) == (True, False, "ungradable")
    for text, message in (("c", "gave 0.7"), ("d", "line 7: own_grader:grade raised KeyError")):
        with pytest.raises(StudyError, match=message):
            graded(text, own)


@pytest.mark.parametrize(
    ("grade", "expected", "message"),
    [
        ({**RESULT, "equals": "{answer}"}, 1, "no column 'answer'"),
        (RESULT, " ", "line 7.*empty"),
        ({"use": "no_such_module:grade"}, 1, "cannot be imported"),
        ({**RESULT, **REFUSES}, 1, "give one of"),
        ({"pattern": "("}, 1, "not a regular expression"),
    ],
)
def test_a_faulty_grader_is_refused_before_any_answer(grade, expected, message):
    with pytest.raises(StudyError, match=message):
        graded("1", grade, expected)
