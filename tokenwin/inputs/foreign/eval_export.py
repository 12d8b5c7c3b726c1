"""Write a run as an eval JSONL, for the research scripts and their viewer."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tokenwin import files
from tokenwin.errors import InputError, count, warn
from tokenwin.inputs.foreign.eval_row import QUESTION_KEYS, Extras
from tokenwin.run.jsonl import json_list
from tokenwin.run.records import STUDENT_PAIR, Rollout, Score
from tokenwin.run.spans import inner_tokens
from tokenwin.text.arrays import Floats
from tokenwin.text.pieces import token_texts
from tokenwin.text.segments import ANSWER, STOP, THINK, TOOL

_OWN_START = b'{"tokenwin":{'


def check_output(path: Path) -> None:
    if path.suffix.lower() != ".jsonl":
        raise InputError(f"The output {path} must end in .jsonl to hold an eval JSONL.")
    files.check_writable(path)
    # An eval file of the scripts' own may be the only copy, and a run holds more than this format.
    if os.path.exists(path) and files.first_bytes(path, len(_OWN_START)) not in (b"", _OWN_START):
        raise InputError(
            f"{path} exists and is not an earlier conversion. Remove it, or choose another name."
        )


def write(records: Iterable[Rollout], path: Path) -> None:
    encoder = msgspec.json.Encoder(enc_hook=_python_list)
    spanned = with_tools = with_images = 0
    with files.replacing(path) as file:
        for record in records:
            file.write(encoder.encode(_row(record)) + b"\n")
            spanned += any(score.span_ends is not None for score in record.scores)
            with_tools += TOOL in record.segment
            with_images += bool(record.images)
    if with_images:
        warn(
            f"An eval JSONL cannot hold images, so those of {count(with_images, 'rollout')} are left out. "
            "To score these rollouts again, use the run file."
        )
    if spanned:
        warn(
            "An eval JSONL cannot hold a value for a span of several tokens. In "
            f"{count(spanned, 'rollout')}, a teacher with another tokenizer keeps only the values of single "
            "tokens, so its means will differ."
        )
    if with_tools:
        warn(
            f"An eval JSONL cannot mark turns. In {count(with_tools, 'rollout')}, the tokens of tools and "
            "users will read as the model's own, unscored."
        )


def _row(record: Rollout) -> dict[str, Any]:
    problem = record.as_problem()
    student = record.score(STUDENT_PAIR) or Score()
    texts = None if record.byte_len is None else token_texts(record.data, record.byte_len).to_pylist()
    metadata = problem.metadata
    if problem.question and not any(map(metadata.get, QUESTION_KEYS)):
        metadata = {**metadata, "question": problem.question}
    index = metadata.get("index")
    return {
        "tokenwin": Extras(
            messages=problem.messages,
            solution=record.solution,
            finish=record.finish,
            origin=record.origin,
            student_source=student.source,
            misaligned=record.misaligned,
            misaligned_reason=record.misaligned_reason,
        ),
        "index": index if isinstance(index, int) else record.rollout,
        "label": record.answer,
        "student_response": "".join(texts[:-1]) if texts and record.segment[-1] == STOP else record.response,
        "student_reward": record.reward,
        "metadata": metadata,
        "token_stats": {
            "student_logprobs": student.logprob,
            "student_entropies": student.entropy,
            **_teachers(record),
            **_marks(record),
            "student_token_ids": record.ids,
            "student_token_texts": texts,
        },
    }


def _teachers(record: Rollout) -> dict[str, Any]:
    teachers = [
        {
            "mode": s.context,
            "model": s.teacher,
            "api_base": "",
            "logprobs": _per_token(record, s),
            "reason": s.reason,
        }
        for s in record.scores
        if s.pair != STUDENT_PAIR
    ]
    return {"teachers": teachers, "teacher_logprobs": teachers[0]["logprobs"]} if teachers else {}


def _per_token(record: Rollout, score: Score) -> Floats | None:
    """A span's sum would be set against the student's value for its last token alone."""
    if score.logprob is None or (inner := inner_tokens(record, score.pair)) is None:
        return score.logprob
    return np.where(np.roll(inner, 1), np.float32(np.nan), score.logprob)


def _marks(record: Rollout) -> dict[str, int | None]:
    thought, answer = ((np.flatnonzero(record.segment == code) + 1) for code in (THINK, ANSWER))
    return {
        "answer_token_start": int(answer[0]) if len(answer) else None,
        "thinking_token_start": int(thought[0]) if len(thought) else None,
        "thinking_token_end": int(thought[-1]) if len(thought) else None,
    }


def _python_list(array: Any) -> msgspec.Raw:
    """With the bare NaN and -Infinity that the scripts expect."""
    return msgspec.Raw(bytes(json_list(array)).replace(b"null", b"NaN").replace(b"-inf", b"-Infinity"))
