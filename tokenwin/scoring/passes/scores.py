"""Score one rollout with one model: its log-probs and, with --top-logprobs, its top tokens and KLs."""

from dataclasses import replace
from typing import Any

import numpy as np

from tokenwin.backends.protocol import RequestFailed, Scored, ScoreRequest
from tokenwin.run import divergence
from tokenwin.run.records import STUDENT_PAIR, Entry, Rollout, Score
from tokenwin.run.top_tokens import Top, fields_against, has_both_lists, students_fields
from tokenwin.scoring.passes.reading import (
    Pass,
    Reading,
    first_prompt,
    reading_of,
    stored_prompt,
    stored_reading,
)
from tokenwin.scoring.planning.models import Model
from tokenwin.scoring.planning.plan import Plan
from tokenwin.scoring.prompts.scorer import Scorer
from tokenwin.text.arrays import Floats, Ints, Mask
from tokenwin.text.segments import TOOL

_PER_TOKEN = ("logprob", "top_ids", "top_logprob", "at_chosen_ids", "entropy")


def needs_pass(record: Entry, scorer: Scorer, plan: Plan) -> bool:
    return lacks_values(record, scorer, plan) or _lacks_newer_values(record, scorer, plan)


def lacks_values(record: Entry, scorer: Scorer, plan: Plan) -> bool:
    """Whether the score lacks values that every version of tokenwin would have stored."""
    score = record.score(scorer.pair)
    if score is None or not score.holds("logprob") or score.source == "sampler":  # which is on another scale
        return True
    if not (plan.options.top_logprobs and record.outline.n_written) or score.holds("span_ends"):
        return False
    if scorer.pair.is_student or not score.holds("top_ids"):
        return not score.holds("top_ids")
    # A teacher lacks a KL if it went while the student's score, or the student itself, was missing.
    can_reverse = scorer.model.info.scores_chosen_ids and has_both_lists(record, scorer.pair)
    can_forward = _student_can_score_chosen_ids(record, plan)
    return bool(
        (can_reverse and not score.holds("reverse_kl")) or (can_forward and not score.holds("forward_kl"))
    )


def _lacks_newer_values(record: Entry, teacher: Scorer, plan: Plan) -> bool:
    """Earlier versions kept neither the lists' overlap nor each model's values at the other's top tokens."""
    score = record.score(teacher.pair)
    if teacher.pair.is_student or not (plan.options.top_logprobs and score and record.outline.n_written):
        return False
    return has_both_lists(record, teacher.pair) and (
        not score.holds("top_overlap")
        or (bool(teacher.model.info.scores_chosen_ids) and not score.holds("teacher_at_student_top"))
        or (_student_can_score_chosen_ids(record, plan) and not score.holds("student_at_teacher_top"))
    )


async def score_rollout(record: Rollout, scorer: Scorer, plan: Plan) -> Score:
    """A failure becomes the score's reason. Values that an earlier pass stored are kept in any case."""
    earlier = record.score(scorer.pair)
    kept = earlier if earlier and earlier.logprob is not None and earlier.source == "pass" else None
    prompts = []
    try:
        # What is added to kept values must follow their prompt, which this command may no longer give.
        reading = stored_reading(record, kept) if kept else None
        if reading is None:
            prompts = [first_prompt(record, scorer)]
            reading = reading_of(record, scorer, prompts[0])
        if reading.alignment is None:
            prompts = reading.prompts  # known even if the pass fails
        values, prompts = await _measure(record, reading, scorer, plan), reading.prompts
    except RequestFailed as reason:
        if earlier is not None and earlier.logprob is not None:
            return earlier
        values = {"reason": str(reason)}
    if kept:
        values["logprob"] = kept.logprob
    return Score(
        teacher=scorer.pair.teacher, context=scorer.pair.context, source="pass", prompts=prompts, **values
    )


async def _measure(record: Rollout, reading: Reading, scorer: Scorer, plan: Plan) -> dict[str, Any]:
    """The fields of a `Score`."""
    if (aligned := reading.alignment) is not None:  # its top tokens would not compare with the student's
        scored = await _read(scorer.model, reading, 0, None)
        return {
            "logprob": aligned.logprob(scored.logprob),
            "weight_version": scored.weight_version,
            "own_ids": aligned.own_ids,
            "own_span_ends": aligned.own_ends,
            "span_ends": aligned.ends,
        }
    k = plan.options.top_logprobs
    student = _student_top(record, scorer) if k else None
    scored = await _per_token(scorer.model, reading, record, k, student.ids if student else None)
    values: dict[str, Any] = {"logprob": scored.logprob, "weight_version": scored.weight_version}
    if scored.top_ids is None or scored.top_logprob is None:
        return values
    own = Top(scored.top_ids, scored.top_logprob)
    values |= {
        "top_ids": own.ids.ravel(),
        "top_logprob": own.logprob.ravel(),
        "entropy": divergence.entropy(own.logprob) if scored.entropy is None else scored.entropy,
        "entropy_exact": scored.entropy is not None,
    }
    assert record.ids is not None
    if scorer is plan.student:
        return values | students_fields(own, record.ids)
    at_own = await _under_student(own.ids, record, plan)
    if student:
        return values | fields_against(student, own, record.ids, scored.at_chosen_ids, at_own)
    return values if at_own is None else values | {"forward_kl": divergence.kl(own.logprob, at_own)}


def _student_top(record: Rollout, teacher: Scorer) -> Top | None:
    return None if teacher.pair.is_student else Top.of(record, STUDENT_PAIR)


def _student_can_score_chosen_ids(record: Entry, plan: Plan) -> bool:
    has_prompt = not isinstance(record, Rollout) or stored_prompt(record)  # an index cannot tell
    return bool(has_prompt and plan.student and plan.student.model.info.scores_chosen_ids)


async def _under_student(ids: Ints, record: Rollout, plan: Plan) -> Floats | None:
    """Two top-k lists do not give a KL: the student must score the teacher's ids in a pass of its own."""
    if not _student_can_score_chosen_ids(record, plan):
        return None
    prompt = stored_prompt(record)
    assert prompt and plan.student
    reading = reading_of(record, plan.student, prompt)
    return (await _per_token(plan.student.model, reading, record, 0, ids)).at_chosen_ids


async def _per_token(
    model: Model, reading: Reading, record: Rollout, k: int, chosen_ids: Ints | None
) -> Scored:
    """With a row for every token of the rollout. Those that the model did not write hold NaN."""
    written = record.segment != TOOL
    scored = await _read(model, reading, k, None if chosen_ids is None else _taken(chosen_ids, written))
    return replace(scored, **{name: _placed(getattr(scored, name), written) for name in _PER_TOKEN})


async def _read(model: Model, reading: Reading, k: int, chosen_ids: Ints | None) -> Scored:
    """With a row for each token of the replies. Passes go in turn, to make use of a server's cache."""
    parts: list[tuple[Scored, Mask]] = []
    done = 0
    for one in reading.passes():
        size = int(one.written.sum())
        given = None if chosen_ids is None else _placed(chosen_ids[done : done + size], one.written)
        if size:
            parts.append((await _pass(model, one, k, given), one.written))
        done += size
    if not parts:
        return Scored(np.empty(0, np.float32), model.info.weight_version)
    columns: dict[str, Any] = {
        name: _joined([_taken(getattr(scored, name), written) for scored, written in parts])
        for name in _PER_TOKEN
        if all(getattr(scored, name) is not None for scored, _ in parts)
    }
    return Scored(weight_version=parts[0][0].weight_version, **columns)


async def _pass(model: Model, one: Pass, k: int, chosen_ids: Ints | None) -> Scored:
    model.check_sendable(one.prompt, one.response)
    foreign = None
    if chosen_ids is not None and model.info.scores_chosen_ids:
        foreign = chosen_ids >= model.id_limit  # the other model's vocabulary may be padded further
        chosen_ids = np.where(foreign, 0, chosen_ids)
    request = ScoreRequest(
        one.given, one.response, model.id_limit, k, None if foreign is None else chosen_ids
    )
    scored = await model.backend.score(request)
    model.check_weights(scored.weight_version)
    if scored.at_chosen_ids is not None:
        scored.at_chosen_ids[foreign] = np.nan
    return scored


def _taken(rows: Any, where: Mask) -> Any:
    return rows if where.all() else rows[where]


def _joined(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _placed(rows: Any, where: Mask) -> Any:
    """`rows` at the places that are true. Elsewhere NaN or, for ids, 0, 1, 2 and so on."""
    if rows is None or where.all():
        return rows
    placed = np.empty((len(where), *rows.shape[1:]), rows.dtype)
    placed[:] = np.nan if rows.dtype.kind == "f" else np.arange(rows.shape[1])
    placed[where] = rows
    return placed
