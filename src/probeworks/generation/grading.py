"""From answers to labels, and to the lines of generations/<model>.jsonl."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from probeworks.common.errors import StudyError
from probeworks.common.plugins import resolve
from probeworks.config.data import carried_name
from probeworks.config.generation import Generate, Grade
from probeworks.config.schema import Study
from probeworks.data.content import fill, template_columns
from probeworks.data.reading import needed_columns
from probeworks.data.records import Column, Record, Sheet, column_key, require_columns, require_reachable
from probeworks.generation.answers import Answer
from probeworks.generation.prompts import Prompt

CUT_OFF, UNGRADABLE, EMPTY = "cut off", "ungradable", "empty"
ALMOST_ALL = 0.95
_NUMBER = re.compile(r"[+-]?(\d+|\d{1,3}(,\d{3})+)?(\.\d+)?(?<=\d)(e[+-]?\d{1,3})?")
_PLAIN = str.maketrans("‘’“”−", "''\"\"-")


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).translate(_PLAIN).casefold().split())


def _value(text: str) -> str | Decimal:
    """1,000 and 1000.0 are one number. Anything else is compared as text, whatever its case and spacing."""
    plain = _plain(text).removesuffix(".")
    return Decimal(plain.replace(",", "")) if _NUMBER.fullmatch(plain) else plain


def _record(prompt: Prompt) -> Record:
    """JSON has made text of the numbers that name the columns of a file without a header."""
    numbered: dict[Column, Any] = {int(name): cell for name, cell in prompt.columns.items() if name.isdecimal()}
    return Record(prompt.place, {**numbered, **{column_key(name): cell for name, cell in prompt.columns.items()}})


@dataclass(frozen=True)
class Grader:
    rule: Grade
    grades_cut_off: bool

    @staticmethod
    def of(settings: Generate) -> Grader:
        """A cut-off answer has no final result to compare, but it can already hold a phrase."""
        return Grader(
            settings.grade,
            settings.cut_off == "grade" or (settings.cut_off == "auto" and bool(settings.grade.contains)),
        )

    def check(self, prompts: Sequence[Prompt]) -> None:
        """Raise on whatever would stop the grading, before any answer has been paid for."""
        if self.rule.use and not callable(resolve(self.rule.use)):
            raise StudyError(f"{self.rule.use!r} must be a function of an answer and its row.")
        records, needed = list(map(_record, prompts)), template_columns(self.rule.equals or "")
        sheet = Sheet(list(dict.fromkeys(column for record in records for column in record.cells)), records)
        require_columns("The prompts' file", sheet.columns, needed)
        require_reachable("the prompts' file", sheet, needed)
        for record in records:
            for column in needed:
                record.word(column)

    def _by_function(self, use: str, prompt: Prompt, answer: Answer) -> bool | None:
        more = {"messages": answer.messages(prompt), "reasoning": answer.turn.reasoning, "cut_off": answer.cut_off}
        try:
            grade = resolve(use)(answer.turn.content, {**prompt.columns, **more})
        except Exception as error:  # the user's code may raise anything
            raise StudyError(f"{prompt.place}: {use} raised {type(error).__name__}: {error}") from error
        if grade is not None and not isinstance(grade, bool | np.bool_):
            raise StudyError(f"{prompt.place}: {use} gave {grade!r:.60}. It must give True, False or None.")
        return None if grade is None else bool(grade)

    def _grade(self, prompt: Prompt, answer: Answer) -> bool | None:
        rule, text = self.rule, answer.turn.content
        if rule.use:
            return self._by_function(rule.use, prompt, answer)
        if rule.pattern is None:
            return any(_plain(phrase) in _plain(text) for phrase in rule.contains)
        if rule.equals is None:
            return re.search(rule.pattern, text) is not None
        found = self._found(answer)
        return None if found is None else found == self._expected(prompt)

    def _found(self, answer: Answer) -> str | Decimal | None:
        match = re.search(self.rule.pattern or "", answer.turn.content)
        found = match and next((group for group in match.groups() or [match[0]] if group is not None), None)
        return _value(found) if found else None

    def _expected(self, prompt: Prompt) -> str | Decimal:
        return _value(fill(self.rule.equals or "", _record(prompt))[0])

    def check_attainable(self, prompts: Sequence[Prompt], answers: Iterable[Answer]) -> None:
        """Where the pattern finds numbers, a row that expects `2,5` or `n/a` would have every answer called wrong."""
        found = [value for value in map(self._found, answers) if value is not None] if self.rule.equals else []
        if found and np.mean([isinstance(value, Decimal) for value in found]) >= ALMOST_ALL:
            for prompt in prompts:
                if isinstance(expected := self._expected(prompt), str):
                    raise StudyError(
                        f"{prompt.place}: the pattern finds numbers, but this row expects {expected[:40]!r}, which no "
                        "answer could equal. Write it like -1200.5, or leave the row out. The answers are kept."
                    )

    def __call__(self, prompt: Prompt, answer: Answer) -> tuple[bool | None, str | None]:
        """The label, or else why there is none. Reasoning is never graded."""
        if answer.cut_off and not (self.grades_cut_off and answer.turn.content):
            return None, CUT_OFF
        if not answer.turn.content:
            return None, EMPTY
        label = self._grade(prompt, answer)
        return label, UNGRADABLE if label is None else None


def _line(prompt: Prompt, sample: int, answer: Answer, label: bool | None, why: str | None) -> dict[str, Any]:
    own = {"row": prompt.row, "sample": sample, "messages": answer.messages(prompt), "label": label, "ungraded": why}
    own |= {"cut_off": answer.cut_off, "record": prompt.record}
    own |= {"tools": prompt.chat.tools} if prompt.chat.tools else {}
    return own | {str(carried_name(name)): cell for name, cell in prompt.columns.items()}


def check_study(study: Study, prompts: Sequence[Prompt]) -> None:
    """The grader, and the columns that the study will look for beside the answers."""
    assert study.generate
    Grader.of(study.generate).check(prompts)
    lines = (_line(prompt, 0, Answer("", [], False), None, None) for prompt in prompts)
    columns = list(dict.fromkeys(name for line in lines for name in line))
    require_columns("The prompts' file", columns, needed_columns(study.data.of_answers(), study.behaviour))


def grade_all(
    grader: Grader | None,
    prompts: Sequence[Prompt],
    answers: Mapping[int, Sequence[Answer]],
) -> tuple[list[dict[str, Any]], dict[str, int]]:
    """A line for each answer, and their counts. Without a grader, none has a label."""
    if grader:
        grader.check_attainable(prompts, (answer for own in answers.values() for answer in own))
    lines, mixed = [], 0
    for prompt in prompts:
        own = []
        for sample, answer in enumerate(answers[prompt.row]):
            label, why = grader(prompt, answer) if grader else (None, None)
            own.append(_line(prompt, sample, answer, label, why))
        mixed += {line["label"] for line in own} >= {True, False}
        lines += own
    outcomes = Counter(line["ungraded"] or line["label"] for line in lines)
    return lines, {
        "prompts": len(prompts),
        "mixed_prompts": mixed,
        "answers": len(lines),
        "true": outcomes[True],
        "false": outcomes[False],
        "cut_off": outcomes[CUT_OFF],
        "ungradable": outcomes[UNGRADABLE] + outcomes[EMPTY],
        "cut_off_graded": sum(line["cut_off"] and line["label"] is not None for line in lines),
    }


def describe_counts(counts: Mapping[str, int]) -> str:
    return (
        "Of {answers:,} answers, {true:,} were graded true and {false:,} false ({cut_off_graded:,} of them as far as "
        "they got); {cut_off:,} were cut off and {ungradable:,} could not be graded."
    ).format(**counts)
