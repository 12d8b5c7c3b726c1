"""The main loop of a grading process, and how a reward function's result becomes a grade."""

import json
import logging
import math
import os
import pickle
import signal
import sys
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from tokenwin.errors import gist
from tokenwin.run.journal import Grade
from tokenwin.run.problem import Problem
from tokenwin.scoring.functions import find_function
from tokenwin.scoring.grading.comparing import is_right
from tokenwin.scoring.grading.reasons import Unknown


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
        text, problem = pickle.load(tasks)
        alarm(min(2 * seconds, 2**31 - 1))  # ends a stuck process even if its parent was killed
        try:
            grade = as_grade(reward(text, problem))
        except Exception as error:
            grade = Grade(None, Unknown.FAILED.reason(_storable(f"{type(error).__name__}: {gist(error)}")))
        alarm(0)
        print(json.dumps(msgspec.to_builtins(grade)), file=replies)


def _load(reward: Any) -> Callable[[str, Problem], Any]:
    """Imports happen here, outside the time limit."""
    if reward is None:
        logging.getLogger("math_verify").setLevel(logging.CRITICAL)
        is_right("x+x", Problem([], "2x"))
        return is_right
    return find_function(reward) if isinstance(reward, str) else reward


def as_grade(result: Any) -> Grade:
    score, feedback, verdict = result, None, None
    if isinstance(result, Mapping) and result.keys() & {"score", "reward"}:
        score = result["score" if "score" in result else "reward"]
        feedback, verdict = result.get("feedback"), result.get("acc")
    elif isinstance(result, tuple | list) and len(result) == 2 and not _is_number(result[1]):
        score, feedback = result
    if score is not None and not _is_number(score):
        expected = "a finite number, None, (score, feedback) or a dict with a score"
        return Grade(None, Unknown.FAILED.reason(_storable(f"it returned {result!r:.80}, not {expected}")))
    if not isinstance(feedback, str | None):
        feedback = json.dumps(feedback, default=str, ensure_ascii=False)
    return Grade(
        reward=None if score is None else float(score),
        reason=Unknown.DECLINED.reason() if score is None else None,  # on purpose, so it is no gap
        correct=bool(verdict) if _is_number(verdict) and verdict in (0, 1) else None,
        feedback=_storable(feedback) if feedback else None,
    )


def _is_number(value: Any) -> bool:
    return hasattr(value, "__float__") and not isinstance(value, str) and math.isfinite(value)


def _storable(text: str) -> str:
    """A program's output may hold lone surrogates, which UTF-8 cannot."""
    return text.encode(errors="replace").decode()
