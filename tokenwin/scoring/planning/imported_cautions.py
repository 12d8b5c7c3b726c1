"""Warnings that the prompts of imported rollouts may not be those that the model had."""

import json
from contextlib import suppress

from tokenwin.errors import count, warn
from tokenwin.run.records import STUDENT_PAIR, Rollout
from tokenwin.scoring.planning.imported import logged_prompt
from tokenwin.scoring.planning.plan import Plan
from tokenwin.scoring.prompts.contexts import Lacking
from tokenwin.scoring.prompts.scorer import Scorer
from tokenwin.text.formats import THINK, closings, without_left_padding
from tokenwin.text.messages import Message
from tokenwin.text.transcript import call_style, has_broken_call

_ADVICE = "--dataset supplies the prompts, and --dry-run shows them."


def warn_of_prompts(plan: Plan) -> None:
    records = plan.given or []
    if (plan.earlier.get("imported") or {}).get("prompts") == "question":
        warn(f"These rollouts hold their questions but not their prompts, so each is asked bare. {_ADVICE}")
    if plan.student:
        _compare_with_logged(records, plan.student, plan.options.dataset is not None)
        _check_thinking(records, plan.student)
    with_tools = next((row for row in plan.rows if plan.problems[row].tools), None)
    calls = [record for record in records if '"tool_calls"' in (record.transcript or "")]
    broken = [r.rollout for r in calls if any(map(has_broken_call, _messages(r)))]
    for label, scorer in {scorer.model.label: scorer for scorer in plan.scorers}.items():
        tokenizer = scorer.model.tokenizer
        if with_tools is not None and "tools" not in str(tokenizer.template):
            warn(f"The chat template of {label} has no place for tools, so it is not shown them.")
        if calls and call_style(tokenizer) == "none":
            warn(f"The chat template of {label} has no tool calls, so it gets JSON in <tool_call> tags.")
        elif broken and call_style(tokenizer) == "object":
            warn(
                f"In {count(len(broken), 'rollout')}, such as {broken[0]}, a call's arguments are no JSON "
                f"object, which the chat template of {label} needs. It gets them in <tool_call> tags."
            )


def _compare_with_logged(records: list[Rollout], student: Scorer, has_dataset: bool) -> None:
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
            who = "Teachers under a context get"
        elif not record.why_missing(STUDENT_PAIR):
            who = "The student's scores are kept, and new teachers get"
        advice = "Check --dataset and the template's settings with --dry-run." if has_dataset else _ADVICE
        warn(
            f"The prompts of {len(differing)} of {count(len(firsts), 'problem')} cannot be rebuilt exactly. "
            f"Rollout {record.rollout} had {_ends(logged)}, and the student's template gives {_ends(text)}. "
            f"{who} the rebuilt one. {advice}"
        )


def _check_thinking(records: list[Rollout], student: Scorer) -> None:
    chats = [_messages(record) for record in records if record.transcript]
    thinks = any(m.thinking or closings(m.text.encode(errors="replace")) for chat in chats for m in chat)
    has_switch = "enable_thinking" in str(student.model.tokenizer.template)
    has_switch &= not (student.model.tokenizer.marks or THINK).switch  # then it is off unless asked for
    if chats and has_switch and not thinks and "enable_thinking" not in student.template_kwargs:
        warn(
            "These chats hold no thinking, but the student's template may expect it. If thinking was off, "
            "give --student-thinking off. If the log dropped it, the replies are scored without it."
        )


def _messages(record: Rollout) -> list[Message]:
    return [Message.of(message) for message in json.loads(record.transcript or "[]")]


def _ends(text: str) -> str:
    return repr(text if len(text) <= 160 else f"{text[:100]} ... {text[-50:]}")
