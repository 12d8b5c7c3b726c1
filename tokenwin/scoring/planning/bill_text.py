"""The estimated cost as `--dry-run` prints it, with a rough time from a few short scoring passes."""

import asyncio
import math
import time

import numpy as np
from rich.filesize import decimal

from tokenwin.backends.protocol import ModelInput, RequestFailed, ScoreRequest
from tokenwin.errors import count
from tokenwin.scoring.planning.bill import Bill, Load
from tokenwin.scoring.planning.models import Model
from tokenwin.scoring.planning.plan import Plan

_TEXT = "To solve this problem, we need to work through it step by step, and then check the result. "
_TIMED_TOKENS = 512
_SERVER_SECONDS = 30


async def bill_text(bill: Bill, plan: Plan) -> str:
    loads = bill.loads.values()
    rollouts = f"{bill.rollouts:,}, of {count(len(plan.rows), 'problem')}"
    if plan.options.shard:
        rollouts += f" in shard {plan.options.shard}"
    rollouts += f"; {bill.to_sample:,} to sample"
    if bill.finished:
        rollouts += f", {bill.finished:,} already scored"
    prompt_tokens = sum(load.prompt_tokens for load in loads)
    lines = {
        "rollouts": rollouts,
        "teacher samples": f"{bill.teacher_samples:,}" if plan.options.teacher_samples else "",
        "scoring passes": f"at most {sum(load.passes for load in loads):,}",
        "tokens to sample": f"at most {sum(load.sampled_tokens for load in loads):,}",
        "tokens to score": (
            f"at most {sum(load.scored_tokens for load in loads):,}, plus {prompt_tokens:,} prompt tokens"
        ),
        "images": _images(bill),
        "longest prompt": _longest_prompt(plan),
        "disk": (
            f"at most {decimal(bill.disk_bytes)}: {decimal(bill.output_bytes)} of output, and "
            f"{decimal(bill.journal_bytes)} for a temporary journal"
        ),
        "time": await _time(bill, plan),
    }
    return "\n".join(
        ["--- estimated cost ---", *(f"{name:<18}{text}" for name, text in lines.items() if text)]
    )


def _images(bill: Bill) -> str:
    sent = sum(load.images for load in bill.loads.values())
    text = f"{len(bill.pictures):,}, sent at most {count(sent, 'time')}. Their tokens are not counted here"
    return text if bill.pictures else ""


def _longest_prompt(plan: Plan) -> str:
    rows, scorers = set(plan.rows), {scorer.pair: scorer for scorer in plan.scorers}
    sizes = {key: size.tokens for key, size in plan.prompt_sizes.items() if key[1] in rows}
    if not sizes:
        return ""
    pair, row = max(sizes, key=sizes.__getitem__)
    later = any(scorer.context.sees_rollout for scorer in plan.scorers)
    return f"{count(sizes[pair, row], 'token')}, for the {scorers[pair]} on problem {row}" + (
        ". Prompts with a hint from the rollout may be longer" if later else ""
    )


async def _time(bill: Bill, plan: Plan) -> str:
    if not bill.loads:
        return "none: no model has work left"
    seconds = 0.0
    for load in bill.loads.values():
        model = load.scorer.model
        patience = None if model.info.backend == "transformers" else _SERVER_SECONDS  # it must load first
        try:
            seconds += await asyncio.wait_for(_seconds(load, plan), patience)
        except RequestFailed as reason:
            return f"unknown, as a short pass of {model.label} failed ({reason})"
        except asyncio.TimeoutError:
            return f"unknown, as {model.label} took over {patience} s for a short pass"
    return (
        f"roughly {_duration(seconds)}, from short scoring passes. It assumes that every response reaches "
        "the limit,\n" + " " * 18 + "that the models work in turn, and that long texts are as fast as short "
        "ones"
    )


async def _seconds(load: Load, plan: Plan) -> float:
    """Nothing is sampled. A pass over one token stands for a step of sampling."""
    model = load.scorer.model
    await _timed(model, 1, 0)  # loads the weights, or opens the connection
    step = await _timed(model, 1, 0)
    size = max(min(_TIMED_TOKENS, (model.info.max_tokens or math.inf) - 1), 1)
    top_k = plan.options.top_logprobs if load.scorer.shares_ids else 0
    per_token = await _timed(model, int(size), top_k) / size
    rounds = math.ceil(load.samples / plan.options.concurrency)
    sampling = max(rounds * load.longest_sample * step, load.sampled_tokens * per_token)
    seeing = load.images and load.images * await _per_image(model, plan)
    return sampling + seeing + (load.scored_tokens + load.prompt_tokens) * per_token


async def _per_image(model: Model, plan: Plan) -> float:
    """From the first prompt that has any."""
    scorers = {scorer.pair: scorer for scorer in plan.scorers if scorer.model.backend is model.backend}
    for (pair, row), size in plan.prompt_sizes.items():
        if pair in scorers and size.images and (prompt := scorers[pair].prompt(row)).images:
            assert prompt.ids is not None
            given, response = ModelInput(prompt.ids, tuple(prompt.images)), model.tokenizer.encode(_TEXT)[:1]
            started = time.perf_counter()
            await model.backend.score(ScoreRequest(given, response, model.id_limit))
            return (time.perf_counter() - started) / len(prompt.images)
    return 0.0


async def _timed(model: Model, tokens: int, top_k: int) -> float:
    ids = np.resize(model.tokenizer.encode(_TEXT), tokens + 1)
    model.check_sendable(ids[:1], ids[1:])
    started = time.perf_counter()
    await model.backend.score(ScoreRequest(ModelInput(ids[:1]), ids[1:], model.id_limit, top_k))
    return time.perf_counter() - started


def _duration(seconds: float) -> str:
    """In one or two digits, as more would claim too much."""
    for unit, size in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= 1.5 * size:
            return count(int(float(f"{round(seconds / size):.2g}")), unit)
    return count(max(round(seconds), 1), "second")
