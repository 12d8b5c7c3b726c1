"""2,000 synthetic AgentCPM trajectories, read from a real mongod: `python -m benchmarks.mongodb`."""

import random
import sys
import tempfile
import time
import warnings
from pathlib import Path

import pymongo

from benchmarks.measure import REPEATS, Cost, Results, cost_of, typical

TRAJECTORIES, SAMPLES, CALLS = 2000, 8, 8
REPLY_WORDS, RESULT_WORDS = 300, 600  # a word stands for a token
_HERE = [sys.executable, "-m", "benchmarks.mongodb"]


def fill(address: str) -> None:
    """One trajectory in ten has a failed call, and one in ten a reset."""
    from tests.fakes.agentcpm import Documents, calling

    rng, documents = random.Random(0), Documents()
    words = [" " + "".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 6))) for _ in range(5000)]
    logged = {
        w: {"token": w, "bytes": list(w.encode()), "logprob": -rng.random(), "top_logprobs": []}
        for w in words
    }
    with pymongo.MongoClient(address) as client:
        for n in range(TRAJECTORIES):
            if n % SAMPLES == 0:
                documents.move_to(client.get_default_database())
                task = documents.task(f"What is {n} * 7?", str(n * 7))
            episode = documents.episode(task, score=float(n % 2))
            for turn in range(CALLS):
                if turn == CALLS // 2 and n % 10 == 0:
                    episode.fail()
                if turn == CALLS // 2 and n % 10 == 1:
                    episode.drop_tool_results()
                reply, result = rng.choices(words, k=REPLY_WORDS), "".join(rng.choices(words, k=RESULT_WORDS))
                logprobs = {"content": [logged[word] for word in reply]}
                episode.reply("".join(reply) + calling(n, turn), result, logprobs=logprobs)
        documents.move_to(client.get_default_database())


def scan(address: str, fields: list[str] | None = None) -> None:
    """It is told which calls end a chat, as no reader is, and keeps nothing."""
    started = time.perf_counter()
    with pymongo.MongoClient(address) as client:
        database, needed = client.get_default_database(), []
        for n, record in enumerate(database.Record.find().sort("_id")):
            needed += [record["traj"][i].id for i in ((CALLS // 2 - 1, -1) if n % 10 == 1 else (-1,))]
        assert sum(1 for _ in database.Task.find()) == TRAJECTORIES // SAMPLES
        found = database.DispatchedSamplingTask.find({"_id": {"$in": needed}}, fields)
        assert sum(1 for _ in found) == TRAJECTORIES * 11 // 10
    print(time.perf_counter() - started)


def lean_scan(address: str) -> None:
    """Without the sampler's log-probs, which are most of the work of decoding a call."""
    scan(address, ["request", "response.choices.message"])


def load(address: str) -> None:
    from tokenwin import load

    warnings.simplefilter("ignore")
    started = time.perf_counter()
    assert len(load(address)) == TRAJECTORIES * 11 // 10
    print(time.perf_counter() - started)


def timed(job: str, address: str) -> Cost:
    """Without the imports."""
    cost = cost_of(*_HERE, job, address)
    return Cost(float(cost.stdout), cost.megabytes)


def main() -> None:
    from tests.live.mongod import ABSENT, find_mongod, running_mongod

    program = find_mongod() or sys.exit(ABSENT)
    with tempfile.TemporaryDirectory() as scratch, running_mongod(program, Path(scratch), cache_gb=2) as port:
        address = f"mongodb://127.0.0.1:{port}/synthetic"
        cost_of(*_HERE, "fill", address)
        rounds = [[timed(job, address) for job in ("scan", "lean_scan", "load")] for _ in range(REPEATS)]
    bare, lean, ours = map(typical, zip(*rounds, strict=True))
    results = Results()
    results.ratio("`tw.load`, to a bare scan of the documents needed", ours.seconds, bare.seconds)
    results.amount("its memory", ours.megabytes, "MB")
    print(f"\nTo a scan that skips the log-probs: {ours.seconds / lean.seconds:.2f} x ({lean.seconds:.3g} s)")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        {"fill": fill, "scan": scan, "lean_scan": lean_scan, "load": load}[sys.argv[1]](sys.argv[2])
    else:
        main()
