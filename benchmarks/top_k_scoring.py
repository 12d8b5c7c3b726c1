"""`score` with the top 20 and two pairs, on rollouts of 32,768 tokens: its memory and its CPU time.

`python -m benchmarks.top_k_scoring [ROLLOUTS ...]` runs 32 and 320 by default, which needs 12 GB in the
temporary folder. It then stops a run of 512 after two minutes.
"""

import json
import resource
import signal
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from benchmarks.measure import TOKENWIN, Results, cost_of, peak_megabytes, start

FIRST_SECONDS = 120


def command(url: str, folder: Path, rollouts: int) -> list[object]:
    # Of one length in tokens, so that the server renders few replies.
    problems = ({"question": f"Synthetic problem {i:04}", "answer": "42"} for i in range(rollouts))
    (folder / "problems.jsonl").write_text("\n".join(map(json.dumps, problems)))
    return [
        *(*TOKENWIN, "score", "--student", url, "--teacher", "self"),
        *("--context", "answer_only", "--context", "same_as_student"),
        *("--top-logprobs", 20, "--max-new-tokens", 32768),
        *("--dataset", folder / "problems.jsonl", "--output", folder / f"top-k-{rollouts}.parquet"),
    ]


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def whole_run(url: str, folder: Path, rollouts: int, results: Results) -> None:
    before = children_cpu_seconds()
    cost = cost_of(*command(url, folder, rollouts))
    seconds = children_cpu_seconds() - before
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    parsing = json.load(opener.open(f"{url}/parse_seconds"))
    results.amount(f"`score`, {rollouts} x 32,768 tokens, top 20", cost.megabytes, "MB")
    results.ratio("its CPU time, to msgspec parsing its replies into lists", seconds, parsing["untyped"])
    results.ratio("its CPU time, to msgspec parsing them into structs", seconds, parsing["typed"])


def first_minutes(url: str, folder: Path, results: Results) -> None:
    process = start(*command(url, folder, 512))
    time.sleep(FIRST_SECONDS)
    process.send_signal(signal.SIGTERM)
    megabytes = peak_megabytes(process, exit_code=143)
    results.amount(f"the first {FIRST_SECONDS} s of 512 rollouts", megabytes, "MB")


def main(sizes: list[int]) -> None:
    results = Results()
    with start(sys.executable, "-m", "benchmarks.top_k_server") as server:
        try:
            assert server.stdout
            url = server.stdout.readline().strip()
            for rollouts in sizes:
                with tempfile.TemporaryDirectory() as folder:
                    whole_run(url, Path(folder), rollouts, results)
            with tempfile.TemporaryDirectory() as folder:
                first_minutes(url, Path(folder), results)
        finally:
            server.terminate()


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [32, 320])
