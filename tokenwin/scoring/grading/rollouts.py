"""Decide which rollouts need a grade, and grade them."""

import os
from pathlib import Path

from msgspec.structs import replace

from tokenwin.run.journal import ExtractedAnswer, Grade
from tokenwin.run.problem import Problem
from tokenwin.run.records import STUDENT_PAIR, Branch, Entry, Prompt, Rollout
from tokenwin.scoring.functions import function_name
from tokenwin.scoring.grading.answer_format import demanded_markers
from tokenwin.scoring.grading.extracting import find_answer
from tokenwin.scoring.grading.labels import read_label
from tokenwin.scoring.grading.pool import Graders
from tokenwin.scoring.grading.reasons import Unknown, is_gap, with_earlier_reward
from tokenwin.scoring.planning.plan import Plan
from tokenwin.text.answers import marked_answer, without
from tokenwin.text.formats import Span, opens_thinking, thinking
from tokenwin.text.pieces import byte_offsets
from tokenwin.text.segments import tokens_of, unspoken, with_answer
from tokenwin.text.turns import own_words


class Grading:
    def __init__(self, plan: Plan, graders: Graders, output: Path) -> None:
        self._plan, self._graders = plan, graders
        self._format = plan.answer_format or plan.options.answer_format
        self._regrades = bool(plan.options.reward) and not _fills_gaps_in_place(plan, output)
        # Where a log's column decides what is right, a rollout that it left ungraded needs a value too.
        self._fills_column = not plan.options.reward and any(r.correct is not None for r in plan.given or ())

    def prepare(self, record: Rollout) -> None:
        """For a rollout that enters the run: it keeps its reward, or waits for a grade."""
        if self._plan.has_other_reward:
            record.branches = list(map(without_grade, record.branches))
        if self._regrades:
            record.reward, record.reward_reason, record.correct = None, Unknown.NOT_YET.reason(), None
        elif record.reward is None:
            is_environments = Unknown.of(record.reward_reason) is Unknown.NOT_GIVEN
            if not (is_environments or _earlier_reward_function(self._plan)):
                record.reward_reason = Unknown.NOT_YET.reason()
        elif record.extracted_answer is None:
            _mark_demanded_answer(record)

    def is_due(self, record: Rollout) -> bool:
        waits = Unknown.of(record.reward_reason) is Unknown.NOT_YET or is_gap(record.reward_reason)
        return waits and not lacks_its_reward_function(self._plan)

    async def of_rollout(self, record: Rollout, given: Entry | None) -> Grade:
        """`given` is the rollout as --rollouts held it."""
        problem = record.as_problem() if given else self._plan.problems[record.problem]
        data = record.data
        span = find_answer(data, _unspoken(record), problem, self._format, cut=record.finish == "length")
        answer = ExtractedAnswer(_text(data, span))
        if record.byte_len is not None:
            tokens = tokens_of(span or (0, 0), byte_offsets(record.byte_len))
            answer.tokens = tokens.start, tokens.stop
            data = own_words(data, record.byte_len, record.segment)
        grade = await self._grade(data, answer.text, problem)
        grade.answer = answer
        if self._fills_column and grade.reward is not None:
            grade.correct = grade.reward == 1
        if given and is_gap(grade.reason):
            grade.reason = with_earlier_reward(grade.reason or "", given.reward, given.reward_reason)
        return grade

    async def of_teacher(self, data: bytes, row: int, finish: str | None, prompt: Prompt) -> Grade:
        problem, thoughts = self._plan.problems[row], thinking(data, opens_thinking(prompt.text or ""))
        span = find_answer(data, thoughts, problem, self._format, cut=finish == "length")
        return await self._grade(data, _text(data, span), problem)

    async def _grade(self, response: bytes, answer: str | None, problem: Problem) -> Grade:
        if self._plan.options.reward:
            return await self._graders.grade(response.decode(errors="replace"), problem)
        if (label := read_label(problem)) is None:
            return Grade(None, Unknown.NO_LABEL.reason())
        if not label.kind.is_gradable:
            advice = (
                f"the label is {label.kind.value}. Grade it with your own function: --reward file.py:name"
            )
            return Grade(None, Unknown.UNGRADABLE.reason(advice))
        return Grade(0.0) if answer is None else await self._graders.grade(answer, problem)


def without_grade(branch: Branch) -> Branch:
    """Drops the grade of an earlier reward function, which must not be counted with those of the new one."""
    reason = Unknown.NOT_YET.reason("the reward function has changed")
    return branch if branch.n_tokens is None else replace(branch, reward=None, reason=reason)


def lacks_its_reward_function(plan: Plan) -> bool:
    """The built-in grader must not fill in for the function that graded the given rollouts."""
    return bool(_earlier_reward_function(plan)) and not plan.options.reward


def _earlier_reward_function(plan: Plan) -> str | None:
    return plan.earlier.settings.reward


def _fills_gaps_in_place(plan: Plan, output: Path) -> bool:
    """Whether this repeats an earlier command, so that only the grades that failed are retried.

    If everything were graded again, a function that fails at random would only fail on other rollouts.
    """
    options = plan.options
    if options.overwrite or not options.reward or not isinstance(options.rollouts, str | os.PathLike):
        return False
    return (
        _earlier_reward_function(plan) == function_name(options.reward)
        and plan.earlier.settings.reward_digest in (None, plan.reward_digest)
        and Path(options.rollouts).expanduser().resolve() == output.resolve()
        and any(
            is_gap(record.reward_reason) or any(is_gap(sample.reason) for sample in record.teacher_samples)
            for record in plan.given or ()
        )
    )


def _mark_demanded_answer(record: Rollout) -> None:
    """Moves the `answer` segment to the format that the prompt asks for, which the import did not know."""
    if record.byte_len is None or not (markers := demanded_markers(record.as_problem())):
        return
    if span := marked_answer(without(record.data, _unspoken(record)), markers):
        record.segment = with_answer(record.segment, tokens_of(span, byte_offsets(record.byte_len)))


def _unspoken(record: Rollout) -> list[Span]:
    if record.byte_len is not None:
        return unspoken(record.data, record.byte_len, record.segment)
    student = record.score(STUDENT_PAIR)
    prompt = student.prompts[0].text if student and student.prompts else None
    return thinking(record.data, opens_thinking(prompt or ""))


def _text(data: bytes, span: Span | None) -> str | None:
    return None if span is None else data[slice(*span)].decode(errors="replace")
