"""Warnings about a plan that will run, but may not measure what its author thinks."""

import json
from collections.abc import Iterator
from contextlib import suppress

from tokenwin.errors import count, warn
from tokenwin.run.records import STUDENT_PAIR, Detail, Entry, Rollout
from tokenwin.scoring.planning.imported import logged_prompt
from tokenwin.scoring.planning.plan import Plan
from tokenwin.scoring.prompts.contexts import Lacking
from tokenwin.scoring.prompts.scorer import Scorer
from tokenwin.text.formats import (
    MARKS,
    THINK,
    closings,
    opens_thinking,
    without_left_padding,
    without_scaffold,
)
from tokenwin.text.messages import Message
from tokenwin.text.transcript import call_style, has_broken_call

_ANSWERS, _OPENS, _INSIDE = "answers without thinking", "expects {} first", "starts inside {}"
_ADVICE = "Give the original problem set with --dataset, and check the prompts with --dry-run."


def warn_of(plan: Plan) -> None:
    options = plan.options
    _imported_prompts(plan)
    for label, model in {
        s.model.label: s.model for s in plan.scorers if "enable_thinking" in s.template_kwargs
    }.items():
        if "enable_thinking" not in str(model.tokenizer.template):
            warn(
                f"The chat template of {label} has no thinking switch, so turning thinking on or off has no "
                "effect on that model."
            )
    _thinking_modes(plan)
    if plan.student and plan.given is None and not plan.student.model.info.takes_seeds:
        warn(
            "This SGLang server ignores seeds, so a new run will sample different responses. For repeatable "
            "runs, start it with --enable-deterministic-inference."
        )
    if options.top_logprobs and plan.teachers:
        if plan.student is None:
            warn(
                "No --student is given, so forward KL and JSD are left out. They need the student's "
                "log-probs of each teacher's top tokens."
            )
        elif not plan.student.model.info.scores_chosen_ids:
            _warn_of_no_chosen_ids("The student's server", "forward", plan.student)
        stored = (record.score(STUDENT_PAIR) for record in plan.given or ())
        if not (plan.student or any(score and score.holds("top_ids") for score in stored)):
            warn("These rollouts lack the student's top tokens, so reverse KL is left out. Give --student.")
        for label, scorer in {s.model.label: s for s in plan.teachers if s.shares_ids}.items():
            if not scorer.model.info.scores_chosen_ids:
                _warn_of_no_chosen_ids(f"The server of {label}", "its reverse", scorer)


def _warn_of_no_chosen_ids(server: str, which: str, scorer: Scorer) -> None:
    why = scorer.model.info.why_no_chosen_ids or ""
    warn(
        f"{server} cannot return log-probs for the other model's top tokens, so {which} KL and JSD are left "
        f"out. {why}".rstrip()
    )


def _student_prompt_text(plan: Plan) -> str | None:
    if plan.given is None:
        return plan.student.prompt_text(plan.rows[0]) if plan.student else None
    score = plan.given[0].read(Detail.LOGPROBS).score(STUDENT_PAIR)
    return score.prompts[0].text if score and score.prompts else None


def _thinking_modes(plan: Plan) -> None:
    """Warns if one model will think first and the other answer at once, as the first token then dominates."""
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


def _imported_prompts(plan: Plan) -> None:
    """Warns where the prompts of imported rollouts may differ from those that the model really had."""
    records = plan.given or []
    if plan.earlier.imported.prompts == "question":
        warn(
            "These rollouts hold their questions but not their full prompts, so each question is scored "
            f"without any system prompt or instruction that the model had. {_ADVICE}"
        )
    if plan.student:
        _compare_with_logged(records, plan.student, plan.options.dataset is not None)
        _check_thinking(records, plan.student)
    with_tools = next((row for row in plan.rows if plan.problems[row].tools), None)
    with_calls = (chat for chat in _chats(records) if '"tool_calls"' in (chat.transcript or ""))
    calls = {chat.rollout: any(map(has_broken_call, _messages(chat))) for chat in with_calls}
    broken = [rollout for rollout, is_broken in calls.items() if is_broken]
    for label, scorer in {scorer.model.label: scorer for scorer in plan.scorers}.items():
        tokenizer = scorer.model.tokenizer
        if with_tools is not None and "tools" not in str(tokenizer.template):
            warn(
                f"The chat template of {label} has no place for tools, so that model does not see their "
                "definitions."
            )
        if calls and call_style(tokenizer) == "none":
            warn(
                f"The chat template of {label} cannot write tool calls, so that model sees them as JSON in "
                "<tool_call> tags."
            )
        elif broken and call_style(tokenizer) == "object":
            warn(
                f"In {count(len(broken), 'rollout')}, such as {broken[0]}, a tool call's arguments are not "
                f"a JSON object, which the chat template of {label} needs. That model sees those calls in "
                "<tool_call> tags."
            )


def _compare_with_logged(records: list[Entry], student: Scorer, has_dataset: bool) -> None:
    """Trainers log a prompt whole, or without its special tokens."""
    firsts = {record.problem: record for record in reversed(records) if record.origin != "sampled"}
    differing, stripped = [], student.model.tokenizer.without_special_tokens
    for row, record in sorted(firsts.items()):
        if logged := logged_prompt(record):
            with suppress(Lacking):
                text = student.about(record).prompt_text(row)
                if logged not in (text, without_left_padding(text), stripped(text)):
                    differing.append((record, logged, text))
    if differing:
        record, logged, text = differing[0]
        who = "Every model gets"
        if record.origin == "ids":
            who = "Teachers that are given a hint get"
        elif not record.why_missing(STUDENT_PAIR):
            who = "The student's scores are kept, and new teachers get"
        advice = "Check --dataset and the template's settings with --dry-run." if has_dataset else _ADVICE
        warn(
            f"The prompts of {len(differing)} of {count(len(firsts), 'problem')} cannot be rebuilt exactly. "
            f"Rollout {record.rollout} had {_ends(logged)}, and the student's template gives {_ends(text)}. "
            f"{who} the rebuilt prompt. {advice}"
        )


def _check_thinking(records: list[Entry], student: Scorer) -> None:
    thinks = [
        any(m.thinking or closings(m.text.encode(errors="replace")) for m in _messages(chat))
        for chat in _chats(records)
    ]
    has_switch = "enable_thinking" in str(student.model.tokenizer.template)
    has_switch &= not (student.model.tokenizer.marks or THINK).switch  # then it is off unless asked for
    if thinks and has_switch and not any(thinks) and "enable_thinking" not in student.template_kwargs:
        warn(
            "These chats hold no thinking, but the student's template may expect it. If thinking was off, "
            "give --student-thinking off. If the log dropped it, the replies are scored without it."
        )


def _chats(entries: list[Entry]) -> Iterator[Rollout]:
    imported = (entry.read(Detail.LOGPROBS) for entry in entries if entry.origin != "sampled")
    return (record for record in imported if record.transcript)


def _messages(record: Rollout) -> list[Message]:
    return [Message.of(message) for message in json.loads(record.transcript or "[]")]


def _ends(text: str) -> str:
    return repr(text if len(text) <= 160 else f"{text[:100]} ... {text[-50:]}")
