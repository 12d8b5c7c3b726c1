"""How long `Logger.add` holds up a training loop, on random logits. An argument names the device."""

import statistics
import sys
import tempfile
import time
from functools import partial

import torch

import tokenwin as tw
from benchmarks.measure import Results

RESPONSES, KEPT, TOKENS, VOCABULARY, TOP = 4, 2, 512, 151_936, 20


def seconds(work, device: str) -> float:
    wait = torch.cuda.synchronize if device.startswith("cuda") else lambda: None
    wait()
    started = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - started


def bare(*models: torch.Tensor) -> None:
    for logits in models:
        logits[:KEPT].log_softmax(-1).topk(TOP)


def main(device: str = "cpu") -> None:
    results = Results()
    ids = torch.randint(VOCABULARY, (RESPONSES, TOKENS), device=device)
    for dtype in (torch.float32, torch.bfloat16):
        student, teacher = (
            torch.empty(*ids.shape, VOCABULARY, dtype=dtype, device=device).normal_(0, 3) for _ in range(2)
        )
        with tempfile.TemporaryDirectory() as folder, tw.Logger(folder, rollouts=KEPT, strict=True) as log:
            logged, floors = [], []
            for step in range(0, 50, 10):  # by turns, so that both meet the same load
                logged.append(seconds(partial(log.add, step, ids, student, teacher), device))
                log.flush()
                floors.append(seconds(partial(bare, student, teacher), device))
            what = f"`add`, {dtype}, to a log-softmax and top-k of what it keeps"
            results.ratio(what, statistics.median(logged), statistics.median(floors))
            skipped = [seconds(partial(log.add, 41, ids, student, teacher), device) for _ in range(1000)]
            results.amount("`add` on a step that it skips", statistics.median(skipped) * 1e6, "µs")


if __name__ == "__main__":
    main(*sys.argv[1:])
