"""`score` against a bare replay of its requests: `python -m benchmarks.scoring`. Takes about 7 minutes."""

import contextlib
import json
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import TOKENWIN, Cost, Results, cost_of, start

ROLLOUTS = 512
MODULE = [sys.executable, "-m"]
# Run apart, to keep this process small.
FEWEST_IDS = """
import sys, tokenwin
run = tokenwin.load(sys.argv[1])
print(sum(len(score.prompts[0].ids) + r.n_tokens for r in run._records for score in r.scores))
"""


@contextlib.contextmanager
def slow_server(seconds: float) -> Iterator[str]:
    with start(*MODULE, "benchmarks.slow_server", "serve", seconds) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def scoring_ids(url: str) -> int:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return int(json.load(opener.open(f"{url}/server_info"))["scoring_ids"])


def score(url: str, folder: Path, rollouts: int) -> Cost:
    problems = (json.dumps({"question": f"Synthetic problem {i}", "answer": "42"}) for i in range(rollouts))
    (folder / "problems.jsonl").write_text("\n".join(problems))
    models = [
        "--student",
        url,
        "--teacher",
        "self",
        "--context",
        "answer_only",
        "--context",
        "same_as_student",
    ]
    files = ["--dataset", folder / "problems.jsonl", "--output", folder / "run.parquet", "--overwrite"]
    return cost_of(*TOKENWIN, "score", *models, *files, "--concurrency", 256)


def against_replay(folder: Path, results: Results) -> None:
    with slow_server(7.5) as url:  # 2,048 requests in 256 slots: 60 s
        ours = score(url, folder, ROLLOUTS)
        sent = scoring_ids(url)
        replay = cost_of(*MODULE, "benchmarks.slow_server", "replay", url, ROLLOUTS)
    fewest = int(cost_of(sys.executable, "-c", FEWEST_IDS, folder / "run.parquet").stdout)
    results.ratio("`score`, 512 x 8,000 tokens, to the replay", ours.seconds, replay.seconds)
    results.amount("its memory", ours.megabytes, "MB")
    results.ratio("ids sent for scoring, to one pass each", sent / 1e6, fewest / 1e6, "million")


def tenfold(folder: Path, results: Results) -> None:
    with slow_server(0.75) as url:  # quick, so that tokenwin's own work shows
        once, ten = score(url, folder, ROLLOUTS), score(url, folder, 10 * ROLLOUTS)
    results.ratio("10 x the rollouts, to 1 x", ten.seconds, once.seconds)
    results.ratio("its memory, to 1 x", ten.megabytes, once.megabytes, "MB")


def in_process(results: Results) -> None:
    engine, plain = (cost_of(*MODULE, "benchmarks.forward", way) for way in ("engine", "plain"))
    (seconds, mean), (plain_seconds, plain_mean) = (
        map(float, cost.stdout.split()) for cost in (engine, plain)
    )
    if abs(mean - plain_mean) > 1e-4:
        raise SystemExit(f"The two ways disagree: {mean} and {plain_mean}")
    results.ratio("in-process scoring, to a plain batched pass", seconds, plain_seconds)
    results.ratio("its memory, to that pass", engine.megabytes, plain.megabytes, "MB")


def main() -> None:
    results = Results()
    with tempfile.TemporaryDirectory() as folder:
        against_replay(Path(folder), results)
        tenfold(Path(folder), results)
    in_process(results)


if __name__ == "__main__":
    main()
