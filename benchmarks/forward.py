"""Score 8 SYNTHETIC sequences of 1,024 tokens in-process, and print the seconds that it took.

`python -m benchmarks.forward engine` uses tokenwin's engine, and `plain` one batched transformers pass.
"""

import sys
import time

import numpy as np
import torch
import transformers

from benchmarks.measure import TOKENIZER as MODEL
from tokenwin.backends.engine import Engine
from tokenwin.backends.protocol import ModelInput, ScoreRequest

PROMPT_TOKENS = 64
IDS = np.random.default_rng(0).integers(1000, 40_000, (8, 1024))


def with_engine() -> tuple[float, float]:
    engine = Engine(MODEL, trust_remote_code=False)
    requests = [ScoreRequest(ModelInput(ids[:PROMPT_TOKENS]), ids[PROMPT_TOKENS:], 49152) for ids in IDS]
    started, rows = time.perf_counter(), engine.rows_to_score(requests)
    scores = [score for i in range(0, len(requests), rows) for score in engine.score(requests[i : i + rows])]
    return time.perf_counter() - started, float(np.mean([score["logprob"] for score in scores]))


def plainly() -> tuple[float, float]:
    model, ids = (
        transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32),
        torch.as_tensor(IDS),
    )
    started = time.perf_counter()
    with torch.inference_mode():
        logits = model(ids, use_cache=False).logits[:, PROMPT_TOKENS - 1 : -1]
        logprobs = logits.log_softmax(-1).gather(2, ids[:, PROMPT_TOKENS:, None])
    return time.perf_counter() - started, float(logprobs.mean())


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    print(*(with_engine() if sys.argv[1] == "engine" else plainly()))
