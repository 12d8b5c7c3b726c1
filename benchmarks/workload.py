"""The SYNTHETIC workload: 512 rollouts and 3.9M tokens. Never show it as a result.

The text is random words, and the log-probs are random numbers shaped like real ones: most near 0, with a
heavy tail. `python -m benchmarks.workload FOLDER` writes the files that the benchmarks read.
"""

import json
import re
import shutil
import sys
from pathlib import Path

import msgspec
import numpy as np

import tokenwin as tw
from benchmarks.measure import TOKENIZER
from tokenwin.run import store
from tokenwin.run.records import Detail

ROLLOUTS, MEAN_TOKENS, MAX_TOKENS = 512, 8000, 32768
# Each is one token for TOKENIZER.
WORDS = re.findall(
    r" \w+",
    " the of so we get is and then wait let check sum two three number equal side angle value find first"
    " next since because root square times plus minus x y n",
)


def eval_row(index: int, length: int, rng: np.random.Generator) -> dict[str, object]:
    reward = float(rng.random() < 0.55)
    student = -rng.gamma(0.25, 1.3, length).astype(np.float32)
    teacher = (student * rng.lognormal(0.35 - 0.2 * reward, 0.9, length).astype(np.float32)).tolist()
    return {
        "index": index,
        "label": "42",
        "student_response": "".join(WORDS[i] for i in rng.integers(len(WORDS), size=length)),
        "student_reward": reward,
        "metadata": {"raw_content": f"Synthetic problem {index}"},
        "token_stats": {
            "student_logprobs": student.tolist(),
            "student_entropies": None,
            "teacher_logprobs": teacher,
            "teachers": [
                {"mode": "answer_only", "api_base": "", "model": "synthetic-teacher", "logprobs": teacher}
            ],
            "answer_token_start": max(1, length - 4),
            "thinking_token_start": None,
        },
    }


def write_all(folder: Path) -> None:
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(np.log(MEAN_TOKENS) - 0.32, 0.8, ROLLOUTS).astype(int).clip(8, MAX_TOKENS)
    with (folder / "eval.jsonl").open("w", encoding="utf-8") as out:
        out.writelines(json.dumps(eval_row(i, int(n), rng)) + "\n" for i, n in enumerate(lengths))
    with (folder / "eval-x10.jsonl").open("wb") as out:
        for _ in range(10):
            with (folder / "eval.jsonl").open("rb") as once:
                shutil.copyfileobj(once, out)

    records = list(tw.load(folder / "eval.jsonl", tokenizer=TOKENIZER).contents.records(Detail.TOP_TOKENS))
    store.write(records, folder / "run.parquet")
    replace = msgspec.structs.replace
    tenfold = (replace(r, rollout=i, problem=i) for i, r in enumerate(records * 10))
    store.write(tenfold, folder / "run-x10.parquet")
    for record in records:
        student, teacher = record.scores
        other = student.logprob * rng.lognormal(0, 0.3, record.n_tokens).astype(np.float32)
        record.scores.append(replace(teacher, context="same_as_student", logprob=other))
    store.write(records, folder / "two-contexts.parquet")


if __name__ == "__main__":
    write_all(Path(sys.argv[1]))
