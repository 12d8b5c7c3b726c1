"""Warnings about a plan that will run, but may not measure what its author thinks."""

import contextlib
import re

from tokenwin.errors import warn
from tokenwin.run.records import STUDENT_PAIR
from tokenwin.scoring.contexts import Lacking
from tokenwin.scoring.plan import Plan
from tokenwin.scoring.scorer import Scorer
from tokenwin.text.answers import opens_thinking


def warn_of(plan: Plan) -> None:
    options = plan.options
    for label, model in {
        s.model.label: s.model for s in plan.scorers if "enable_thinking" in s.template_kwargs
    }.items():
        if "enable_thinking" not in str(model.tokenizer.template):
            warn(f"The chat template of {label} has no thinking switch, so that setting does nothing.")
    _thinking_modes(plan)
    if plan.student and plan.given is None and not plan.student.model.info.takes_seeds:
        warn("This SGLang ignores seeds without --enable-deterministic-inference, so a new run will differ.")
    if options.top_logprobs and plan.teachers:
        if not (plan.student and plan.student.model.info.scores_given_ids):
            why = "The student's backend cannot score given ids" if plan.student else "No --student is given"
            warn(f"{why}, so forward KL and JSD are left out.")
        for label in {s.model.label: None for s in plan.teachers if not s.model.info.scores_given_ids}:
            warn(f"The backend of {label} cannot score given ids, so its reverse KL and JSD are left out.")


def _student_prompt_text(plan: Plan) -> str | None:
    if plan.given is None:
        return plan.student.prompt_text(plan.rows[0]) if plan.student else None
    score = plan.given[0].score(STUDENT_PAIR)
    return score.prompts[0].text if score and score.prompts else None


def _thinking_modes(plan: Plan) -> None:
    """Where one model is to think and the other to answer, their first tokens are worlds apart."""
    if (students := _student_prompt_text(plan)) is None:
        return
    for scorer in plan.teachers:
        with contextlib.suppress(Lacking):
            _compare_thinking(scorer, students, scorer.prompt_text(plan.rows[0]))


def _compare_thinking(teacher: Scorer, students: str, teachers: str) -> None:
    student_answers, teacher_answers = (re.search(r"</think>\s*\Z", text) for text in (students, teachers))
    may_think = "<think>" in str(teacher.model.tokenizer.template)
    if student_answers and not teacher_answers and (may_think or opens_thinking(teachers)):
        warn(
            f"The student answers without thinking, but the {teacher} expects <think> first. The first "
            "token's delta will be huge and will swamp the mean. Set --teacher-thinking off, unless that is "
            "the experiment."
        )
    elif teacher_answers and not student_answers and may_think:
        warn(
            f"The {teacher} has finished thinking where the student may start to. The first token's delta "
            "will then be huge and swamp the mean. Set --student-thinking off, unless that is the experiment."
        )
