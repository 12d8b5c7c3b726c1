"""One score of one rollout: the pass itself and, with --top-logprobs, what else is drawn from it."""

import numpy as np

from tokenwin.backends.protocol import RequestFailed, Scored, ScoreRequest
from tokenwin.run.records import STUDENT_PAIR, Prompt, Rollout, Score
from tokenwin.scoring import divergence
from tokenwin.scoring.models import Model
from tokenwin.scoring.plan import Plan
from tokenwin.scoring.scorer import Scorer
from tokenwin.text.arrays import Ints


def stored_prompt(record: Rollout) -> Prompt | None:
    """The student's prompt, as it was sent."""
    score = record.score(STUDENT_PAIR)
    return score.prompts[0] if score and score.prompts and score.prompts[0].ids is not None else None


def needs_pass(record: Rollout, scorer: Scorer, top_k: int) -> bool:
    """The sampler's values are on another scale, so they are no score."""
    score = record.score(scorer.pair)
    return (
        score is None
        or score.logprob is None
        or score.source == "sampler"
        or (top_k > 0 and score.top_ids is None)
    )


async def score_rollout(record: Rollout, scorer: Scorer, plan: Plan) -> Score:
    """A failure becomes the score's reason. Values that an earlier pass stored are kept in any case."""
    earlier = record.score(scorer.pair)
    score = Score(teacher=scorer.pair[0], context=scorer.pair[1], source="pass")
    try:
        prompt = (stored_prompt(record) if scorer is plan.student else None) or scorer.prompt(record.problem)
        score.prompts = [prompt]
        await _fill(score, record, prompt, scorer, plan)
    except RequestFailed as reason:
        if earlier is not None and earlier.logprob is not None:
            return earlier
        return Score(
            teacher=score.teacher,
            context=score.context,
            source="pass",
            prompts=score.prompts,
            reason=str(reason),
        )
    if earlier is not None and earlier.logprob is not None and earlier.source == "pass":
        score.logprob = earlier.logprob
    return score


async def _fill(score: Score, record: Rollout, prompt: Prompt, scorer: Scorer, plan: Plan) -> None:
    k, student = plan.options.top_logprobs, record.score(STUDENT_PAIR)
    student_ids = student_top = None
    if (
        k
        and scorer is not plan.student
        and student
        and student.top_ids is not None
        and student.top_logprob is not None
    ):
        student_ids = student.top_ids.reshape(record.n_tokens, -1)
        student_top = student.top_logprob.reshape(record.n_tokens, -1)
    scored = await _pass(scorer.model, prompt, record, k, student_ids)
    score.logprob, score.weight_version = scored.logprob, scored.weight_version
    if scored.top_ids is None or scored.top_logprob is None:
        return
    top = scored.top_logprob
    score.top_ids, score.top_logprob = scored.top_ids.ravel(), top.ravel()
    score.entropy_exact = scored.entropy is not None
    score.entropy = divergence.entropy(top) if scored.entropy is None else scored.entropy
    if scorer is plan.student:
        return
    if student_top is not None and scored.at_given_ids is not None:
        score.reverse_kl = divergence.kl(student_top, scored.at_given_ids)
    # Two top-k lists do not give a KL: the student must score the teacher's ids in a pass of its own.
    student_prompt = stored_prompt(record)
    if plan.student and student_prompt and plan.student.model.info.scores_given_ids:
        back = (await _pass(plan.student.model, student_prompt, record, 0, scored.top_ids)).at_given_ids
        if back is not None:
            score.forward_kl = divergence.kl(top, back)
            if student_ids is not None and student_top is not None and scored.at_given_ids is not None:
                score.jsd = divergence.jsd(
                    student_ids, student_top, scored.at_given_ids, scored.top_ids, top, back
                )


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
        foreign = given_ids >= model.id_limit
        given_ids = np.where(foreign, 0, given_ids)
    request = ScoreRequest(prompt.ids, record.ids, model.id_limit, k, None if foreign is None else given_ids)
    scored = await model.backend.score(request)
    model.check_weights(scored.weight_version)
    if scored.at_given_ids is not None:
        scored.at_given_ids[foreign] = np.nan
    return scored
