"""What a context's template can be given about a problem and a rollout. Everything random here is seeded."""

import bisect
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from tokenwin.run.problem import Problem
from tokenwin.run.records import Entry
from tokenwin.scoring.grading.answer_format import instruction
from tokenwin.scoring.prompts.album import Album
from tokenwin.scoring.prompts.attempts import STAND_IN, Attempt
from tokenwin.text.chat import ChatTokenizer
from tokenwin.text.pieces import token_texts

OF_GRADE = ("reward", "right", "feedback")
OF_ROLLOUT = ("response", *OF_GRADE, "siblings", "sibling_solution")
VARIABLES = (
    "question",
    "instruction",
    "answer",
    "solution",
    "metadata",
    "masked_solution",
    "wrong_answer",
    "other_solution",
    *OF_ROLLOUT,
)
MASK = " [MASK]"
_NEIGHBOURS = 16  # solutions on either side, by length, among which another is sought
# Not a subscript, which only names a variable.
_NUMBER = re.compile(r"(?<![_\d])(?<!_\{)(?:\d{1,3}(?:,\d{3})+(?!\d)|\d{1,15})")
_OPPOSITES = {"yes": "no", "no": "yes", "true": "false", "false": "true"}


class Pool(dict[int, Problem]):
    """Problems by row, of a set that may be too large to hold whole."""

    def __init__(self, problems: Mapping[int, Problem], others: Collection[Problem]) -> None:
        super().__init__(problems)
        self.others = others  # those that a control may borrow from, whatever was drawn

    @cached_property
    def by_solution_length(self) -> list[Problem]:
        distinct = {problem.solution: problem for problem in self.others if problem.solution}
        return sorted(distinct.values(), key=_solution_length)

    @cached_property
    def answers_by_kind(self) -> tuple[list[str], list[str]]:
        """Up to 100 each: of answers without digits, then of any."""
        answers = list(dict.fromkeys(problem.answer for problem in self.others if problem.answer))
        return [answer for answer in answers if not re.search(r"\d", answer)][:100], answers[:100]


@dataclass(frozen=True)
class Hints:
    """Supplies the values of a template's variables."""

    problems: Pool  # so that a control is the same in any draw
    answer_format: str | None  # None adds no instruction
    seed: int
    mask_ratio: float
    own: Problem | None = None  # as one rollout's row of a log has it, with that row's metadata and answer
    attempt: Attempt | None = None
    album: Album = field(default_factory=Album)

    def about(self, record: Entry, attempt: Attempt | None = None) -> "Hints":
        own = None if record.origin == "sampled" else record.as_problem()
        return replace(self, own=own, attempt=attempt or self.attempt)

    def problem(self, row: int) -> Problem:
        return self.own or self.problems[row]

    def value(self, name: str, row: int, tokenizer: ChatTokenizer | None) -> Any:
        """None if the problem lacks it. With no tokenizer, a masked solution is returned unmasked."""
        problem, attempt = self.problem(row), self.attempt or STAND_IN
        if name == "sibling_solution":
            return attempt.solution_of_sibling()
        if name == "siblings":
            return [_filled(vars(sibling)) for sibling in attempt.siblings]
        if name in OF_ROLLOUT:
            return _filled(vars(attempt)).get(name)
        if name == "instruction":
            return "" if self.answer_format is None else instruction(problem, self.answer_format)
        if name == "metadata":
            return _filled(problem.metadata)
        if name == "masked_solution":
            return (
                self._masked(row, tokenizer) if problem.solution and tokenizer else problem.solution or None
            )
        if name == "wrong_answer":
            return self._wrong_answer(row)
        if name == "other_solution":
            return self._other_solution(row)
        return getattr(problem, name) or None

    def _masked(self, row: int, tokenizer: ChatTokenizer) -> str:
        ids = tokenizer.encode(self.problem(row).solution or "")
        texts = token_texts(*tokenizer.vocabulary.spell(ids)).to_numpy(zero_copy_only=False)
        texts[self._random(row).permutation(len(ids))[: round(self.mask_ratio * len(ids))]] = MASK
        return "".join(texts)

    def _wrong_answer(self, row: int) -> str | None:
        """Of the same form as the right one: its first number moved a little, or another problem's answer."""
        answer, random = self.problem(row).answer, self._random(row)
        if not answer:
            return None
        if number := _NUMBER.search(answer, answer.rfind("=") + 1) or _NUMBER.search(answer):
            value = int(number[0].replace(",", ""))
            step = int(random.integers(1, max(3, value // 4) + 1))
            moved = value - step if value > step and random.random() < 0.5 else value + step
            changed = (
                f"{moved:,}" if "," in number[0] else str(moved).zfill(len(number[0]) * (number[0][0] == "0"))
            )
            return answer[: number.start()] + changed + answer[number.end() :]
        if choice := re.fullmatch(r"(\W*|\\text\{\W*)([A-J])(\W*)", answer):
            offered = {*re.findall(r"(?<!\S)\(?([A-J])[).:]\s", self.problem(row).question)}
            letters = sorted(offered if {"A", "B", choice[2]} <= offered else "ABCD")
            return (
                f"{choice[1]}{random.choice([other for other in letters if other != choice[2]])}{choice[3]}"
            )
        if opposite := _OPPOSITES.get(word := _letters(answer)):
            return re.sub(word, opposite if answer.islower() else opposite.title(), answer, flags=re.I)
        for answers in self.problems.answers_by_kind:
            if others := [other for other in answers if _letters(other) != word]:
                return others[random.integers(len(others))]
        return None

    def _other_solution(self, row: int) -> str | None:
        """The nearest in length that is not about this question, with another answer if there is one."""
        problem, solved = self.problem(row), self.problems.by_solution_length
        if not problem.solution:
            return None
        at = bisect.bisect_left(solved, len(problem.solution), key=_solution_length)
        near = [
            p for p in solved[max(at - _NEIGHBOURS, 0) : at + _NEIGHBOURS] if p.question != problem.question
        ]
        others = [p for p in near if p.solution != problem.solution]

        def distance(other: Problem) -> tuple[bool, int]:
            return other.answer == problem.answer, abs(_solution_length(other) - _solution_length(problem))

        return min(others, key=distance).solution if others else None

    def _random(self, row: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, row])


def _letters(answer: str) -> str:
    """What two spellings of one answer have in common."""
    return re.sub(r"\\(?:text|math)\w*|[\s${}().*]", "", answer).lower()


def _solution_length(problem: Problem) -> int:
    return len(problem.solution or "")


def _filled(value: Any) -> Any:
    """Without empty fields, so that a template cannot print "None" or nothing as its hint."""
    if not isinstance(value, Mapping):
        return value
    empty = [
        k
        for k, v in value.items()
        if v is None or (isinstance(v, float) and v != v) or (isinstance(v, str) and not v.strip())
    ]
    return {name: _filled(inner) for name, inner in value.items() if name not in empty}
