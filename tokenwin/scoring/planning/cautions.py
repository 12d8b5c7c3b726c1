"""Warnings about a plan that will run, but may not measure what its author thinks."""

from tokenwin.errors import warn
from tokenwin.run.records import STUDENT_PAIR
from tokenwin.scoring.planning.plan import Plan
from tokenwin.scoring.prompts.scorer import Scorer
from tokenwin.text.formats import MARKS, THINK, opens_thinking, without_scaffold

_ANSWERS, _OPENS, _INSIDE = "answers without thinking", "expects {} first", "starts inside {}"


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
        if plan.student is None:
            warn("No --student is given, so forward KL and JSD are left out.")
        elif not plan.student.model.info.scores_chosen_ids:
            _warn_of_no_chosen_ids("The student's server", "forward", plan.student)
        stored = (record.score(STUDENT_PAIR) for record in plan.given or ())
        if not (plan.student or any(score and score.top_ids is not None for score in stored)):
            warn("These rollouts lack the student's top tokens, so reverse KL is left out. Give --student.")
        for label, scorer in {s.model.label: s for s in plan.teachers if s.shares_ids}.items():
            if not scorer.model.info.scores_chosen_ids:
                _warn_of_no_chosen_ids(f"The server of {label}", "its reverse", scorer)


def _warn_of_no_chosen_ids(server: str, which: str, scorer: Scorer) -> None:
    why = scorer.model.info.why_no_chosen_ids or ""
    warn(f"{server} cannot score chosen ids, so {which} KL and JSD are left out. {why}".rstrip())


def _student_prompt_text(plan: Plan) -> str | None:
    if plan.given is None:
        return plan.student.prompt_text(plan.rows[0]) if plan.student else None
    score = plan.given[0].score(STUDENT_PAIR)
    return score.prompts[0].text if score and score.prompts else None


def _thinking_modes(plan: Plan) -> None:
    """Where one model is to think and the other to answer, their first tokens are worlds apart."""
    if (students := _student_prompt_text(plan)) is None:
        return
    student = _start(students, plan.student)
    for scorer in plan.teachers:
        row = scorer.first_usable(plan.rows)
        teacher = None if row is None else _start(scorer.prompt_text(row), scorer)
        if student and teacher and student != teacher:
            advice = {
                (True, False): "Set --teacher-thinking off",
                (False, True): "Set --student-thinking off",
            }.get((student == _ANSWERS, teacher == _ANSWERS), "Compare the prompts with --dry-run")
            own, theirs = ((s and s.model.tokenizer.marks) or THINK for s in (plan.student, scorer))
            warn(
                f"The student {student.format(own.opening)}, but the {scorer} "
                f"{teacher.format(theirs.opening)}. The first token's delta will be huge and will swamp the "
                f"mean. {advice}, unless that is the experiment."
            )


def _start(prompt: str, scorer: Scorer | None) -> str | None:
    """How a response to this prompt begins. None where the template does not tell."""
    if opens_thinking(prompt):
        return _INSIDE
    if without_scaffold(prompt) != prompt:  # it ends with a closing mark
        return _ANSWERS
    after = (prompt.rpartition(marks.closing)[2] for marks in MARKS if marks.is_in(prompt))
    if scorer is None or any("<" not in text for text in after):  # a prefill has begun the answer
        return None
    marks, template = scorer.model.tokenizer.marks, str(scorer.model.tokenizer.template)
    if marks is None or not marks.is_in(template):
        return _ANSWERS
    if marks.switch:
        return _OPENS if marks.switch in prompt else _ANSWERS
    # Without the switch, it may name the mark only to tidy earlier turns.
    return _OPENS if "enable_thinking" in template else None
