"""A SYNTHETIC SGLang that costs almost no CPU, and the barest client that can do a run's requests.

    python -m benchmarks.slow_server serve SECONDS_PER_ROLLOUT    # prints its URL
    python -m benchmarks.slow_server replay URL ROLLOUTS

It has 256 slots, and holds one for a time in proportion to the tokens sampled or scored.
"""

import asyncio
import json
import random
import socket
import sys

import aiohttp
import msgspec
from aiohttp import web

from benchmarks.measure import TOKENIZER

SLOTS, RESPONSE_TOKENS, PASSES = 256, 8000, 3
_random = random.Random(0)
RESPONSE = [_random.randrange(1000, 40_000) for _ in range(RESPONSE_TOKENS - 1)] + [2]


def entries(ids: list[int]) -> str:
    same_each_time = random.Random(1)
    return json.dumps([[-same_each_time.gammavariate(0.25, 1.3), i, None] for i in ids])[1:-1]


async def serve(seconds: float) -> None:
    slots, whole, sent = asyncio.Semaphore(SLOTS), entries(RESPONSE), {"scoring_ids": 0}
    output_ids = json.dumps(RESPONSE)

    async def generate(request: web.Request) -> web.Response:
        body = msgspec.json.decode(await request.read())
        ids = body["input_ids"]
        if body["sampling_params"]["max_new_tokens"]:
            tokens, finish = RESPONSE, "stop"
            values = f'"output_token_logprobs": [{whole}]}}, "output_ids": {output_ids}'
        else:
            sent["scoring_ids"] += len(ids)
            (first, *tokens), finish = ids[body["logprob_start_len"] :], "length"
            scored = whole if tokens == RESPONSE else entries(tokens)
            values = f'"input_token_logprobs": [[null, {first}, null], {scored}]'
            if body.get("top_logprobs_num"):  # preflight asks for the top token
                values += (
                    f', "input_top_logprobs": {json.dumps([None] + [[[-0.5, i, None]] for i in tokens])}'
                )
            values += "}"
        async with slots:
            await asyncio.sleep(seconds * len(tokens) / RESPONSE_TOKENS)
        meta = f'"finish_reason": {{"type": "{finish}"}}, "prompt_tokens": {len(ids)}'
        return web.Response(text=f'{{"meta_info": {{{meta}, {values}}}', content_type="application/json")

    async def about(_: web.Request) -> web.Response:
        return web.json_response(
            {"model_path": TOKENIZER, "version": "1.0.1", "max_req_input_len": 40_000, **sent}
        )

    app = web.Application(client_max_size=1 << 24)
    app.add_routes(
        [web.post("/generate", generate), web.get("/get_model_info", about), web.get("/server_info", about)]
    )
    runner = web.AppRunner(app)
    await runner.setup()
    listener = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listener, backlog=2048).start()
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    await asyncio.Event().wait()


async def replay(url: str, rollouts: int) -> None:
    """Sends bodies made beforehand, and parses no reply."""
    prompt, slots = list(range(100, 160)), asyncio.Semaphore(SLOTS)
    sampling = json.dumps({"input_ids": prompt, "sampling_params": {"max_new_tokens": 8192}})
    scoring = json.dumps(
        {
            "input_ids": prompt + RESPONSE,
            "logprob_start_len": len(prompt) - 1,
            "sampling_params": {"max_new_tokens": 0},
        }
    )
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def send(body: str) -> None:
            async with slots, session.post(f"{url}/generate", data=body, raise_for_status=True) as reply:
                await reply.read()

        async def rollout() -> None:
            await send(sampling)
            await asyncio.gather(*(send(scoring) for _ in range(PASSES)))

        await asyncio.gather(*(rollout() for _ in range(rollouts)))


if __name__ == "__main__":
    role, *values = sys.argv[1:]
    asyncio.run(serve(float(values[0])) if role == "serve" else replay(values[0], int(values[1])))
