"""A SYNTHETIC SGLang whose replies have the size and digits of real top-20 ones. It prints its URL.

Every rollout is the same 32,768 tokens, so each kind of reply is rendered once. `/parse_seconds` tells how
long msgspec takes to parse the replies sent since it was last asked: each kind is timed, then multiplied.
"""

import asyncio
import gc
import socket
import time
import zlib
from collections import Counter
from typing import Any

import msgspec
import numpy as np
from aiohttp import web

from benchmarks.measure import TOKENIZER

TOKENS, K, SHARED = 32768, 20, 0.8
SAMPLING_SECONDS = 2
_rng = np.random.default_rng(0)
RESPONSE = [*_rng.integers(1000, 49_000, TOKENS - 1).tolist(), 2]
# 2 K different ids at each position. The teacher swaps a fifth of the student's for spare ones.
_IDS = _rng.permuted(np.arange(2 * K) * 1200 + _rng.integers(100, 1300, (TOKENS, 2 * K)), axis=1)
_STUDENT_IDS = _IDS[:, :K]
_TEACHER_IDS = _rng.permuted(np.where(_rng.random((TOKENS, K)) < SHARED, _STUDENT_IDS, _IDS[:, K:]), axis=1)


class Request(msgspec.Struct):
    input_ids: list[int]
    sampling_params: dict[str, float]
    logprob_start_len: int = 0
    top_logprobs_num: int = 0
    token_ids_logprob_rows: msgspec.Raw = msgspec.Raw()


class Cell(msgspec.Struct, array_like=True, gc=False):
    logprob: float | None
    id: int


class Meta(msgspec.Struct):
    input_token_logprobs: list[Cell] = []
    output_token_logprobs: list[Cell] = []
    input_top_logprobs: list[list[Cell] | None] = []
    input_token_ids_logprobs: list[list[Cell] | None] = []


class Reply(msgspec.Struct):
    meta_info: Meta
    output_ids: list[int] = []


def cells(logprobs: Any, ids: Any) -> list[tuple[float, int, None]]:
    """float32 values with a double's digits, as SGLang writes them."""
    return [(value, i, None) for value, i in zip(logprobs.astype(np.float32).tolist(), ids, strict=False)]


def rendered(request: Request) -> bytes:
    rng, meta = np.random.default_rng(len(request.token_ids_logprob_rows)), {}
    if request.sampling_params["max_new_tokens"]:
        meta["output_token_logprobs"] = cells(-rng.gamma(0.25, 1.3, TOKENS), RESPONSE)
        meta |= {"finish_reason": {"type": "stop"}, "prompt_tokens": len(request.input_ids)}
        return msgspec.json.encode({"output_ids": RESPONSE, "meta_info": meta})
    first, *tokens = request.input_ids[request.logprob_start_len :]
    meta["input_token_logprobs"] = [(None, first, None), *cells(-rng.gamma(0.25, 1.3, len(tokens)), tokens)]
    if k := request.top_logprobs_num:
        logits = -rng.exponential(0.7, (len(tokens), K + 5)).cumsum(1)
        logprobs = logits - np.log(np.exp(logits).sum(1, keepdims=True))
        ids = _TEACHER_IDS if request.token_ids_logprob_rows else _STUDENT_IDS
        meta["input_top_logprobs"] = [None, *map(cells, logprobs, ids[:, :k].tolist())]
    if request.token_ids_logprob_rows:
        rows = msgspec.json.decode(request.token_ids_logprob_rows)
        meta["input_token_ids_logprobs"] = [None, *map(cells, rng.uniform(-25, -15, (len(rows), K)), rows)]
    meta |= {"finish_reason": {"type": "length"}, "prompt_tokens": len(request.input_ids)}
    return msgspec.json.encode({"meta_info": meta})


def parse_seconds(reply: bytes, kind: Any) -> float:
    """The least CPU time of three tries, with the garbage collector off."""
    times = []
    gc.disable()
    for _ in range(3):
        started = time.process_time()
        msgspec.json.decode(reply, type=kind)
        times.append(time.process_time() - started)
    gc.enable()
    return min(times)


async def serve() -> None:
    replies: dict[object, bytes] = {}
    sent: Counter[object] = Counter()

    async def generate(http: web.Request) -> web.StreamResponse:
        request = msgspec.json.decode(await http.read(), type=Request)
        samples = bool(request.sampling_params["max_new_tokens"])
        scored = () if samples else tuple(request.input_ids[request.logprob_start_len :])
        chosen = zlib.crc32(request.token_ids_logprob_rows)
        key = (len(request.input_ids), hash(scored), request.top_logprobs_num, chosen)
        if key not in replies:
            replies[key] = rendered(request)
        sent[key] += 1
        await asyncio.sleep(SAMPLING_SECONDS * samples)
        return web.Response(body=replies[key], content_type="application/json")

    async def about(_: web.Request) -> web.Response:
        return web.json_response({"model_path": TOKENIZER, "version": "1.0.1", "max_req_input_len": 40_000})

    async def yardstick(_: web.Request) -> web.Response:
        seconds = {
            name: sum(times * parse_seconds(replies[key], kind) for key, times in sent.items())
            for name, kind in (("typed", Reply), ("untyped", Any))
        }
        sent.clear()
        return web.json_response(seconds)

    app = web.Application(client_max_size=1 << 26)
    app.add_routes([web.post("/generate", generate), web.get("/parse_seconds", yardstick)])
    app.add_routes([web.get("/get_model_info", about), web.get("/server_info", about)])
    runner = web.AppRunner(app)
    await runner.setup()
    listener = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listener, backlog=2048).start()
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve())
