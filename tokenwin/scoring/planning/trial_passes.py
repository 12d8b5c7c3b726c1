"""Short passes before a run, which measure each model's noise and try each teacher on the first token."""

import asyncio
import contextlib
from collections.abc import Awaitable
from typing import Any

import numpy as np

from tokenwin.backends.protocol import ModelInput, Refused, RequestFailed, Scored, ScoreRequest
from tokenwin.errors import InputError, warn
from tokenwin.run.delta import DEFAULT_TIE
from tokenwin.run.records import json_text
from tokenwin.scoring.planning.plan import Plan
from tokenwin.scoring.prompts.scorer import Scorer
from tokenwin.text.arrays import Ints

# A likely start of any answer, so that no sampling is needed.
_OPENING = (
    "To solve this problem, we need to work through it step by step. First, let's write down what we know "
    "and what we are asked to find. Then we can set up an equation, solve it, and check the result."
)
_NEIGHBOURS = (0.3, 0.6)  # the lengths of the other requests in the batch, as shares of this one's
_SURPRISE = -10.0  # nats


async def run_trial_passes(plan: Plan) -> dict[str, Any]:
    """Returns the noise floor, for the provenance. If a model fails here, the run itself reports that."""
    by_backend = {id(scorer.model.backend): scorer for scorer in reversed(plan.scorers)}
    models = [scorer for scorer in plan.scorers if by_backend[id(scorer.model.backend)] is scorer]
    trials, k = plan.trials, plan.options.top_logprobs
    untried = [
        t for t in plan.teachers if plan.student and _asked(plan.student, t) not in trials.first_tokens
    ]
    scorers = [s for s in models if (s.model.backend, k) not in trials.floors]
    alone = await _each_alone(scorers, plan)
    student = alone[0] if scorers and scorers[0] is plan.student else None
    if plan.student and untried and (plan.student.model.backend, k) in trials.floors:
        student = await _try(_alone(plan.student, plan.rows, 1))
    floors, _ = await asyncio.gather(
        asyncio.gather(*(_noise(s, plan.rows, first) for s, first in zip(scorers, alone, strict=True))),
        _first_tokens(plan, untried, student),
    )
    for scorer, floor in zip(scorers, floors, strict=True):
        if floor is not None:
            trials.floors[scorer.model.backend, k] = floor
        if floor is not None and floor > DEFAULT_TIE:
            warn(
                f"Two passes of {scorer.model.label} over the same tokens differ by up to {floor:.2f} nats, "
                f"more than the {DEFAULT_TIE} within which a delta counts as a tie. Smaller deltas are "
                "noise: raise --tie when you view the run, or serve the model in "
                f"float32.{_leak_advice(scorer, models)}"
            )
    floors = [trials.floors.get((scorer.model.backend, k)) for scorer in models]
    known = [floor for floor in (*floors, plan.earlier.noise_floor) if floor is not None]
    return {"noise_floor": max(known, default=None)}


def _asked(*scorers: Scorer) -> tuple[object, ...]:
    return tuple((s.model.backend, s.context.source, json_text(s.template_kwargs)) for s in scorers)


async def _each_alone(scorers: list[Scorer], plan: Plan) -> list[Scored | None]:
    """Adapters go after the other models, so that no base model shares this pass with one."""
    results: dict[int, Scored | None] = {}
    for is_adapter in (False, True):
        group = [s for s in scorers if (s.model.info.base is not None) == is_adapter]
        passes = (_try(_alone(s, plan.rows, plan.options.top_logprobs or (s is plan.student))) for s in group)
        results.update(zip(map(id, group), await asyncio.gather(*passes), strict=True))
    return [results[id(scorer)] for scorer in scorers]


def _leak_advice(scorer: Scorer, scorers: list[Scorer]) -> str:
    info = scorer.model.info
    if info.backend != "vllm" or all(other.model.info.base != info.name for other in scorers):
        return ""
    return (
        " On a CPU the values may be wrong: vLLM 0.32 applies an adapter to the base model's requests in "
        "the same batch. Use 0.35, or give the base model its own server."
    )


async def _try(work: Awaitable[Any]) -> Any:
    with contextlib.suppress(RequestFailed):
        return await work
    return None


async def _score(scorer: Scorer, rows: list[int], response: Ints, top_k: int = 0) -> Scored:
    """After the prompt of the first problem that has this context's hint."""
    row = scorer.first_usable(rows)
    first, model = scorer.prompt(rows[0] if row is None else row), scorer.model
    assert first.ids is not None
    prompt = ModelInput(first.ids, tuple(first.images))
    response = response[: max((model.info.max_tokens or 1 << 30) - len(prompt), 1)]
    model.check_sendable(prompt.ids, response)
    return await model.backend.score(ScoreRequest(prompt, response, model.id_limit, top_k))


async def _alone(scorer: Scorer, rows: list[int], top_k: int) -> Scored:
    try:
        return await _score(scorer, rows, scorer.model.tokenizer.encode(_OPENING), int(top_k))
    except Refused as error:
        if "lm_head LoRA" in str(error):
            raise InputError(
                f"{scorer.model.label} cannot score tokens ({error}). Restart vLLM without LoRA on lm_head."
            ) from error
        if top_k > 1 and "logprobs" in str(error):
            raise InputError(
                f"{scorer.model.label} refuses --top-logprobs {top_k} ({error}). Lower it."
            ) from error
        raise


async def _noise(scorer: Scorer, rows: list[int], alone: Scored | None) -> float | None:
    """The 99th percentile of the difference between scoring alone and in a batch."""
    if alone is None:
        return None
    ids = scorer.model.tokenizer.encode(_OPENING)
    batch = await asyncio.gather(
        *(_try(_score(scorer, rows, ids[: round(share * len(ids))])) for share in (1, *_NEIGHBOURS))
    )
    if scorer.model.info.depends_on_length:  # a shorter pass may differ, and that is no noise
        batch = batch[:1]
    with np.errstate(invalid="ignore"):
        differences = [np.abs(s.logprob - alone.logprob[: len(s.logprob)]) for s in batch if s is not None]
    spread = np.concatenate([[], *differences])
    spread = spread[np.isfinite(spread)]
    return float(np.quantile(spread, 0.99)) if len(spread) else None


async def _first_tokens(plan: Plan, untried: list[Scorer], student: Scored | None) -> None:
    """Whether each teacher expects the token that the student is likeliest to start with."""
    if student is None or student.top_ids is None or student.top_logprob is None:
        return
    token = student.top_ids[0, :1]
    plan.trials.first_tokens.update(_asked(plan.student, t) for t in untried if plan.student)
    teachers = [t for t in untried if t.shares_ids and token[0] < t.model.tokenizer.vocabulary.size]
    teachers = [t for t in teachers if not t.context.shows_other_images]  # which may well surprise it
    scores = await asyncio.gather(*(_try(_score(teacher, plan.rows, token)) for teacher in teachers))
    for teacher, scored in zip(teachers, scores, strict=True):
        if scored is not None and (gap := scored.logprob[0] - student.top_logprob[0, 0]) < _SURPRISE:
            text = teacher.model.tokenizer.vocabulary.piece(int(token[0])).decode(errors="replace")
            warn(
                f"The {teacher} does not expect the student's first token, {text!r}: its delta is {gap:.0f}, "
                "which will swamp the mean. Their thinking modes may differ: compare the prompts with "
                "--dry-run."
            )
