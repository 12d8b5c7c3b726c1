"""Synthetic rollouts and runs, for tests that need no model."""

import json
import zlib

import numpy as np

from tokenwin.run.fields import response_fields
from tokenwin.run.records import STUDENT_PAIR, Pair, Prompt, Rollout, Score
from tokenwin.run.run import Run
from tokenwin.text.segments import segment_codes

PAIR = Pair("teacher", "context")
MISSING_REASON = "too long: the teacher holds 8 tokens"


def rollout(number=0, pieces=None, student=None, teachers=None, **fields) -> Rollout:
    """A rollout with a token for each of `pieces` (bytes or str), and any other field of the record.

    `student` is a log-prob per token, -1 by default. `teachers` maps (teacher, context) to log-probs,
    or to None for a missing score; by default PAIR gives -0.5, and {} means no teacher yet.
    Without `pieces`, there are as many as log-probs, or 3. With finish="stop" the last one is the EOS.
    """
    if pieces is None:
        given = [values for values in (student, *(teachers or {}).values()) if values is not None]
        pieces = [f" t{i}" for i in range(len(given[0]) if given else 3)]
    pieces = [piece.encode() if isinstance(piece, str) else piece for piece in pieces]
    data, byte_len = b"".join(pieces), np.array([len(piece) for piece in pieces], np.int64)
    student = [-1.0] * len(pieces) if student is None else student
    teachers = {PAIR: [-0.5] * len(pieces)} if teachers is None else teachers
    defaults = {
        "problem": number,
        "messages": json.dumps([{"role": "user", "content": f"Question {number}?"}]),
        "origin": "sampled",
        "ids": [zlib.crc32(piece) % 50_000 for piece in pieces],
        "byte_len": byte_len,
        "segment": segment_codes(data, byte_len, stopped=fields.get("finish") == "stop"),
        "scores": [score(pair, values) for pair, values in {STUDENT_PAIR: student, **teachers}.items()],
    }
    return Rollout(rollout=number, **defaults | response_fields(data) | fields)


def score(pair, logprob, prompt_ids=(1, 2, 3)) -> Score:
    text = "The student's prompt" if pair == STUDENT_PAIR else f"The prompt of {pair[0]} under {pair[1]}"
    return Score(
        teacher=pair[0],
        context=pair[1],
        source="pass",
        reason=MISSING_REASON if logprob is None else None,
        prompts=[Prompt(ids=list(prompt_ids), text=text)],
        logprob=logprob,
    )


def run(*rollouts: Rollout) -> Run:
    return Run(rollouts)
