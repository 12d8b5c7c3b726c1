"""Synthetic rows of an eval JSONL, written as the research scripts write them.

The files in eval_files/ are real: those scripts wrote them, with SmolLM2-135M-Instruct as both models.
"""

import json
from pathlib import Path

REAL = Path(__file__).with_name("eval_files")


def teacher(logprobs, mode="answer_only", model="org/Big"):
    return {"mode": mode, "model": model, "api_base": "", "logprobs": logprobs}


def row(text="x y", n=3, stats=None, **fields):
    """In the tiny tokenizer, "x y" is three tokens."""
    usual = {
        "student_logprobs": [-1.0] * n,
        "teachers": [teacher([-0.5] * n)],
        "teacher_logprobs": [-0.5] * n,
    }
    return {"student_response": text, "token_stats": usual | (stats or {}), **fields}


def write(folder, *rows):
    path = folder / "eval.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
