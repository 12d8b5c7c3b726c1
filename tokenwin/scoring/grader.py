"""Grade a response with math-verify. `serve` is the whole life of a grading process."""

import json
import logging
import math
import os
import pickle
import re
import signal
import sys
from typing import Any

from tokenwin.errors import gist
from tokenwin.scoring.functions import find_function
from tokenwin.text.answers import answer_lines, boxes, final_answer, last_outside
from tokenwin.text.formats import thinking

_TAIL_CHARACTERS = 2000  # where an unmarked answer is looked for
_TAGGED = re.compile(rb"<answer>([^<]*(?:<(?!/?answer>)[^<]*){0,100})</answer>")
# Contests print their answers as \textbf{(073)}, which math-verify takes for a word.
_DRESSED_NUMBER = re.compile(r"\\(?:text|math)(?:bf|rm)?\s*\{\s*\(?(-?\d+)\)?\s*\}")


def grade(response: str, answer: str, answer_format: str, *, cut: bool, starts_in_thinking: bool) -> float:
    """1 if the last answer outside thinking equals `answer`. Only "auto" accepts an unmarked one."""
    from math_verify import parse, verify

    data = response.encode()
    thoughts = thinking(data, starts_in_thinking)
    if answer_format == "auto":
        span = final_answer(data, thoughts) or last_outside(
            [m.span(1) for m in _TAGGED.finditer(data)], thoughts
        )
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
    plain = text.strip().removesuffix(".").strip("$ ")
    return number[1] if (number := _DRESSED_NUMBER.fullmatch(plain)) else plain


def _boxed(text: str) -> str:
    return text if "\\boxed" in text else f"\\boxed{{{_plain(text)}}}"


def serve(seconds: int) -> None:
    """Read the reward function, then tasks, as pickles from the parent. Answer each with a line of JSON."""
    tasks, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # so that a reward function can neither eat a task
    os.dup2(2, 1)  # nor print what passes for a reply
    sys.stdout = sys.stderr  # which is not buffered, so a kill loses no print
    try:
        reward = _load(pickle.load(tasks))
    except Exception as error:
        print(json.dumps(str(error) or type(error).__name__), file=replies)
        return
    alarm: Any = getattr(signal, "alarm", lambda _: None)
    print("null", file=replies)
    while tasks.peek(1):
        response, problem, reading = pickle.load(tasks)
        alarm(2 * seconds)  # ends a stuck process even if its parent was killed
        try:
            reply = _reply(
                reward(response, problem) if reward else grade(response, problem.answer, **reading)
            )
        except Exception as error:
            reply = None, f"grader failed: {type(error).__name__}: {gist(error)}"
        alarm(0)
        print(json.dumps(reply), file=replies)


def _load(reward: Any) -> Any:
    """Imports happen here, outside the time limit."""
    if reward is None:
        logging.getLogger("math_verify").setLevel(logging.CRITICAL)
        grade("\\boxed{1+1}", "2", "auto", cut=False, starts_in_thinking=False)
    return find_function(reward) if isinstance(reward, str) else reward


def _reply(reward: Any) -> tuple[float | None, str | None]:
    if reward is None:  # on purpose, so it is no failure
        return None, "the reward function returned None"
    if not hasattr(reward, "__float__") or not math.isfinite(reward):
        return None, f"grader failed: it returned {reward!r:.80}, not a finite number or None"
    return float(reward), None
