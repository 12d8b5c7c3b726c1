"""Episodes against a bare replay of their requests and sleeps: `python -m benchmarks.episodes`.

The server is SYNTHETIC: it holds one of 256 slots for a time in proportion to the tokens sampled or scored.
"""

import asyncio
import json
import random
import socket
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.measure import TOKENIZER, TOKENWIN, Results, cost_of, start

EPISODES, TURNS, SLOTS, PASSES = 256, 8, 256, 2
TURN_TOKENS, SECONDS_PER_TOKEN, SCORING_SECONDS_PER_TOKEN = 200, 0.025, 0.001
OUTPUT = "A line of a tool's output. " * 12
MODULE = [sys.executable, "-m", "benchmarks.episodes"]


def seconds_of(episode: int, turn: int) -> float:
    """Uneven, so that turns made in lockstep would show: 1 s, and one call in sixteen takes 8 s."""
    return 8 if (episode + turn) % 16 == 0 else 1


class Sleeper:
    def __init__(self, problem: Any) -> None:
        self._episode, self._turn = int(problem.question.split()[-1]), 0

    def step(self, text: str) -> list[dict[str, str]] | None:
        self._turn += 1
        if self._turn == TURNS:
            return None
        time.sleep(seconds_of(self._episode, self._turn))
        return [{"role": "tool", "content": OUTPUT}]

    def reward(self) -> int:
        return self._episode % 2


def turn_ids() -> list[int]:
    return [*random.Random(0).choices(range(1000, 40_000), k=TURN_TOKENS - 1), 2]


async def serve() -> None:
    import msgspec
    from aiohttp import web

    slots, turn = asyncio.Semaphore(SLOTS), turn_ids()

    async def generate(request: web.Request) -> web.Response:
        body = msgspec.json.decode(await request.read())
        ids = body["input_ids"]
        meta: dict[str, Any] = {"prompt_tokens": len(ids), "finish_reason": {"type": "stop"}}
        if body["sampling_params"]["max_new_tokens"]:
            seconds = len(turn) * SECONDS_PER_TOKEN
            meta["output_token_logprobs"] = [(-0.5, i, None) for i in turn]
        else:
            first, *tokens = ids[body["logprob_start_len"] :]
            seconds = len(tokens) * SCORING_SECONDS_PER_TOKEN
            meta["input_token_logprobs"] = [(None, first, None), *((-0.5, i, None) for i in tokens)]
            if body.get("top_logprobs_num"):  # preflight asks for the top token
                meta["input_top_logprobs"] = [None, *([(-0.5, i, None)] for i in tokens)]
        async with slots:
            await asyncio.sleep(seconds)
        return web.Response(body=msgspec.json.encode({"meta_info": meta}), content_type="application/json")

    async def about(_: web.Request) -> web.Response:
        return web.json_response({"model_path": TOKENIZER, "version": "1.0.1", "max_req_input_len": 40_000})

    app = web.Application()
    app.add_routes(
        [web.post("/generate", generate), web.get("/get_model_info", about), web.get("/server_info", about)]
    )
    runner = web.AppRunner(app)
    await runner.setup()
    listener = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listener, backlog=2048).start()
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    await asyncio.Event().wait()


async def replay(url: str, prompt: int, observation: int) -> None:
    """Sends bodies made beforehand, sleeps in between, and parses no reply."""
    import aiohttp

    ids, sampling = [100] * prompt, []
    for turn in range(TURNS):
        ids += [100] * observation if turn else []
        sampling.append(json.dumps({"input_ids": ids, "sampling_params": {"max_new_tokens": 8192}}))
        ids += turn_ids()
    scoring = json.dumps(
        {"input_ids": ids, "logprob_start_len": prompt - 1, "sampling_params": {"max_new_tokens": 0}}
    )
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def send(body: str) -> None:
            async with session.post(f"{url}/generate", data=body, raise_for_status=True) as reply:
                await reply.read()

        async def episode(number: int) -> None:
            for turn, body in enumerate(sampling):
                await asyncio.sleep(seconds_of(number, turn) if turn else 0)
                await send(body)
            await asyncio.gather(*(send(scoring) for _ in range(PASSES)))

        await asyncio.gather(*map(episode, range(EPISODES)))


def print_sizes(path: str) -> None:
    """Of a prompt and of an observation, once the run is known to be whole."""
    import tokenwin as tw

    run = tw.load(path)
    table = run.rollouts()
    scored = run.tokens().delta.notna().sum()
    if table.n_turns.tolist() != [TURNS] * EPISODES or scored != EPISODES * TURNS * TURN_TOKENS:
        raise SystemExit("The run is not whole.")
    print(len(run.prompt_ids(0)), (table.n_tokens[0] - table.n_written[0]) // (TURNS - 1))


def main() -> None:
    results = Results()
    with tempfile.TemporaryDirectory() as folder, start(*MODULE, "serve") as server:
        try:
            assert server.stdout
            url, problems, run = (
                server.stdout.readline().strip(),
                Path(folder, "p.jsonl"),
                Path(folder, "run.parquet"),
            )
            problems.write_text(
                "\n".join(json.dumps({"question": f"Synthetic problem {i}"}) for i in range(EPISODES))
            )
            models = ["--student", url, "--teacher", "self", "--context", "same_as_student"]
            job = ["--environment", "benchmarks.episodes:Sleeper", "--dataset", problems, "--output", run]
            ours = cost_of(*TOKENWIN, "score", *models, *job)
            bare = cost_of(*MODULE, "replay", url, *cost_of(*MODULE, "sizes", run).stdout.split())
        finally:
            server.terminate()
    results.ratio(f"{EPISODES} episodes of {TURNS} turns, to the replay", ours.seconds, bare.seconds)
    results.amount("its memory", ours.megabytes, "MB")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["serve"]:
            asyncio.run(serve())
        case ["replay", url, prompt, observation]:
            asyncio.run(replay(url, int(prompt), int(observation)))
        case ["sizes", path]:
            print_sizes(path)
        case _:
            main()
