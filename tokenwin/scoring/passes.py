"""One score of one rollout: the pass itself and, with --top-logprobs, what else is drawn from it."""

from typing import Any, NamedTuple

import numpy as np

from tokenwin.backends.protocol import RequestFailed, Scored, ScoreRequest
from tokenwin.run.records import STUDENT_PAIR, Prompt, Rollout, Score
from tokenwin.scoring import divergence
from tokenwin.scoring.models import Model
from tokenwin.scoring.plan import Plan
from tokenwin.scoring.scorer import Scorer
from tokenwin.text.arrays import Floats, Ints


class _Top(NamedTuple):
    """A row per token, best first."""

    ids: Ints
    logprob: Floats


def stored_prompt(record: Rollout) -> Prompt | None:
    """The student's prompt, as it was sent."""
    score = record.score(STUDENT_PAIR)
    return score.prompts[0] if score and score.prompts and score.prompts[0].ids is not None else None


def needs_pass(record: Rollout, scorer: Scorer, plan: Plan) -> bool:
    score = record.score(scorer.pair)
    if score is None or score.logprob is None or score.source == "sampler":  # which is on another scale
        return True
    if not (plan.options.top_logprobs and record.n_tokens):
        return False
    # A teacher lacks a KL if it went while the student's score, or the student itself, was missing.
    can_reverse = scorer.model.info.scores_given_ids and _student_top(record, scorer) is not None
    can_forward = scorer is not plan.student and _student_can_score_given_ids(record, plan)
    return (
        score.top_ids is None
        or (can_reverse and score.reverse_kl is None)
        or (can_forward and score.forward_kl is None)
    )


async def score_rollout(record: Rollout, scorer: Scorer, plan: Plan) -> Score:
    """A failure becomes the score's reason. Values that an earlier pass stored are kept in any case."""
    earlier = record.score(scorer.pair)
    prompts = []
    try:
        prompts = [
            (stored_prompt(record) if scorer is plan.student else None) or scorer.prompt(record.problem)
        ]
        values = await _measure(record, prompts[0], scorer, plan)
    except RequestFailed as reason:
        if earlier is not None and earlier.logprob is not None:
            return earlier
        values = {"reason": str(reason)}
    if earlier is not None and earlier.logprob is not None and earlier.source == "pass":
        values["logprob"] = earlier.logprob
    return Score(teacher=scorer.pair[0], context=scorer.pair[1], source="pass", prompts=prompts, **values)


async def _measure(record: Rollout, prompt: Prompt, scorer: Scorer, plan: Plan) -> dict[str, Any]:
    """The fields of a `Score`."""
    k = plan.options.top_logprobs
    student = _student_top(record, scorer) if k else None
    scored = await _pass(scorer.model, prompt, record, k, student.ids if student else None)
    values: dict[str, Any] = {"logprob": scored.logprob, "weight_version": scored.weight_version}
    if scored.top_ids is None or scored.top_logprob is None:
        return values
    own = _Top(scored.top_ids, scored.top_logprob)
    values |= {
        "top_ids": own.ids.ravel(),
        "top_logprob": own.logprob.ravel(),
        "entropy": divergence.entropy(own.logprob) if scored.entropy is None else scored.entropy,
        "entropy_exact": scored.entropy is not None,
    }
    if scorer is plan.student:
        return values
    at_students, at_own = scored.at_given_ids, await _under_student(own.ids, record, plan)
    if at_own is not None:
        values["forward_kl"] = divergence.kl(own.logprob, at_own)
    if student and at_students is not None:
        values["reverse_kl"] = divergence.kl(student.logprob, at_students)
        if at_own is not None:
            values["jsd"] = divergence.jsd(*student, at_students, *own, at_own)
    return values


def _student_top(record: Rollout, teacher: Scorer) -> _Top | None:
    score = None if teacher.pair == STUDENT_PAIR else record.score(STUDENT_PAIR)
    if score is None or score.top_ids is None or score.top_logprob is None or not len(score.top_ids):
        return None
    return _Top(score.top_ids.reshape(record.n_tokens, -1), score.top_logprob.reshape(record.n_tokens, -1))


def _student_can_score_given_ids(record: Rollout, plan: Plan) -> bool:
    return bool(stored_prompt(record) and plan.student and plan.student.model.info.scores_given_ids)


async def _under_student(ids: Ints, record: Rollout, plan: Plan) -> Floats | None:
    """Two top-k lists do not give a KL: the student must score the teacher's ids in a pass of its own."""
    if not _student_can_score_given_ids(record, plan):
        return None
    prompt = stored_prompt(record)
    assert prompt and plan.student
    return (await _pass(plan.student.model, prompt, record, 0, ids)).at_given_ids


async def _pass(model: Model, prompt: Prompt, record: Rollout, k: int, given_ids: Ints | None) -> Scored:
    if record.ids is None:
        raise RequestFailed("no token ids: the text of this rollout does not give back its tokens")
    assert prompt.ids is not None
    model.check_sendable(prompt.ids, record.ids)
    if record.byte_len is not None:
        model.check_known(record.ids[record.byte_len > 0])
    if not record.n_tokens:
        return Scored(np.empty(0, np.float32), model.info.weight_version)
    foreign = None
    if given_ids is not None and model.info.scores_given_ids:
        foreign = given_ids >= model.id_limit  # the other model's vocabulary may be padded further
        given_ids = np.where(foreign, 0, given_ids)
    request = ScoreRequest(prompt.ids, record.ids, model.id_limit, k, None if foreign is None else given_ids)
    scored = await model.backend.score(request)
    model.check_weights(scored.weight_version)
    if scored.at_given_ids is not None:
        scored.at_given_ids[foreign] = np.nan
    return scored
