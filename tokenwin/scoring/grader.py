"""Grade a response with math-verify. `serve` is the whole life of a grading process."""

import json
import logging
import os
import signal
import sys
from typing import Any

from tokenwin.errors import gist
from tokenwin.text.answers import answer_lines, boxes, final_answer, last_outside, thinking

_TAIL_CHARACTERS = 2000  # where an unmarked answer is looked for


def grade(response: str, answer: str, answer_format: str, *, cut: bool, starts_in_thinking: bool) -> float:
    """1 if the last answer outside thinking equals `answer`. Only "auto" accepts an unmarked one."""
    from math_verify import parse, verify

    data = response.encode()
    thoughts = thinking(data, starts_in_thinking)
    if answer_format == "auto":
        span = final_answer(data, thoughts)
    else:
        span = last_outside((boxes if answer_format == "boxed" else answer_lines)(data), thoughts)
    if span is not None:
        stated = data[slice(*span)].decode().strip()
        if _plain(stated) == _plain(answer):
            return 1.0
        guesses = [_boxed(stated)] if data[span[1] : span[1] + 1] == b"}" else [_boxed(stated), stated]
    elif answer_format == "auto" and not cut:  # the last number of a cut-off text is no answer
        guesses = [data[thoughts[-1][1] if thoughts else 0 :].decode()[-_TAIL_CHARACTERS:]]
    else:
        return 0.0
    # Its own time limits would turn a slow comparison into a wrong answer. The pool has one instead.
    gold = parse(_boxed(answer), parsing_timeout=None)
    return float(
        any(verify(gold, parse(guess, parsing_timeout=None), timeout_seconds=None) for guess in guesses)
    )


def _plain(text: str) -> str:
    return text.strip().removesuffix(".").strip("$ ")


def _boxed(text: str) -> str:
    return text if "\\boxed" in text else f"\\boxed{{{_plain(text)}}}"


def serve(seconds: int) -> None:
    """Answer each JSON line on stdin with one on stdout, until stdin closes."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # so that a stray print cannot pass for a reply
    logging.getLogger("math_verify").setLevel(logging.CRITICAL)
    grade("\\boxed{1+1}", "2", "auto", cut=False, starts_in_thinking=False)  # imports, outside the time limit
    alarm: Any = getattr(signal, "alarm", lambda _: None)
    print("null", file=replies)
    for line in sys.stdin.buffer:
        alarm(2 * seconds)  # ends a stuck process even if its parent was killed
        try:
            reply: list[Any] = [grade(**json.loads(line)), None]
        except Exception as error:
            reply = [None, f"grader failed: {gist(error)}"]
        alarm(0)
        print(json.dumps(reply), file=replies)
