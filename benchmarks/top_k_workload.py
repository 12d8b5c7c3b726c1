"""SYNTHETIC runs of 32,768-token rollouts with two pairs, with the top 20 and without. Never a result.

`python -m benchmarks.top_k_workload FOLDER ROLLOUTS` writes both. Eight rollouts are made, and repeated.
"""

import json
import sys
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from scipy.special import log_softmax

from benchmarks.workload import MAX_TOKENS, WORDS
from tokenwin.run import divergence, store
from tokenwin.run.records import Pair, Prompt, Rollout, Score
from tokenwin.run.top_tokens import Top, fields_against, students_fields

K, CANDIDATES, VOCABULARY, DISTINCT = 20, 32, 49_152, 8
PAIRS = (Pair("synthetic", "answer_only"), Pair("synthetic", "same_as_student"))


def rollout(rng: np.random.Generator) -> Rollout:
    ids = (rng.zipf(1.3, (MAX_TOKENS, CANDIDATES)).clip(max=1000).cumsum(1) % VOCABULARY).astype(np.int32)
    logits = -rng.exponential(0.6, ids.shape).cumsum(1)
    rows = [
        log_softmax(logits + rng.normal(0, spread, ids.shape), 1).astype(np.float32) for spread in (0, 2, 1)
    ]
    drawn = (rows[0] + rng.gumbel(size=ids.shape)).argmax(1)[:, None]
    best = [np.argsort(-values)[:, :K] for values in rows]

    def at(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return np.take_along_axis(values, columns, 1)

    tops = [Top(at(ids, columns), at(values, columns)) for values, columns in zip(rows, best, strict=True)]
    sampled, pieces, scores = at(ids, drawn)[:, 0], np.unique(ids), []
    for pair, values, columns, top in zip((Pair(), *PAIRS), rows, best, tops, strict=True):
        against = (
            students_fields(top, sampled)
            if pair.is_student
            else fields_against(tops[0], top, sampled, at(values, best[0]), at(rows[0], columns))
        )
        scores.append(
            Score(
                **pair._asdict(),
                source="pass",
                prompts=[Prompt(ids=rng.integers(VOCABULARY, size=80), text="Synthetic prompt")],
                logprob=at(values, drawn)[:, 0],
                entropy=divergence.entropy(top.logprob),
                entropy_exact=False,
                top_ids=top.ids.ravel(),
                top_logprob=top.logprob.ravel(),
                **against,
            )
        )
    words = [WORDS[i % len(WORDS)] for i in sampled.tolist()]
    return Rollout(
        rollout=0,
        problem=0,
        finish="length",
        origin="sampled",
        response="".join(words),
        ids=sampled,
        byte_len=np.array(list(map(len, words))),
        segment=np.zeros(MAX_TOKENS, np.int8),
        sampler_logprob=scores[0].logprob,
        piece_ids=pieces,
        piece_texts=[WORDS[i % len(WORDS)] for i in pieces.tolist()],
        scores=scores,
    )


def without_top_k(record: Rollout) -> Rollout:
    kept = ("teacher", "context", "source", "prompts", "logprob")
    scores = [Score(**{name: getattr(score, name) for name in kept}) for score in record.scores]
    return replace(record, piece_ids=None, piece_texts=None, scores=scores)


def write_both(folder: Path, n: int) -> None:
    rng = np.random.default_rng(0)
    made = [rollout(rng) for _ in range(DISTINCT)]
    for name, records in (("plain", list(map(without_top_k, made))), ("top-k", made)):
        numbered = (
            replace(
                records[i % DISTINCT],
                rollout=i,
                problem=i // 4,
                sample=i % 4,
                reward=float(i % 3 == 0),
                messages=json.dumps([{"role": "user", "content": f"Synthetic problem {i // 4}"}]),
            )
            for i in range(n)
        )
        store.write(numbered, folder / f"{name}-{n}.parquet")


if __name__ == "__main__":
    write_both(Path(sys.argv[1]), int(sys.argv[2]))
