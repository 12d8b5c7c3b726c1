"""How the student is asked to state its answer, and so where the grader looks for it."""

import re

from tokenwin.run.problem import Problem

_INSTRUCTIONS = {
    "boxed": "\n\nPut your final answer in \\boxed{}.",
    "answer": '\n\nEnd with a line of the form "Answer: <your answer>".',
}
# A demand, not a mention: an empty box, "Answer:" as a pattern, GSM8K's marker or an answer tag.
_DEMAND = re.compile(r"\\boxed|\bAnswer:|(?:after|with) \W?####|<answer>")


def demands_format(problem: Problem) -> bool:
    return any(_DEMAND.search(m["content"]) for m in problem.messages if m["role"] in ("system", "user"))


def instruction(problem: Problem, answer_format: str) -> str:
    """What is added to the question. Nothing if it sets its own format, or has no answer to grade by."""
    if demands_format(problem) or (answer_format == "auto" and problem.answer is None):
        return ""
    return _INSTRUCTIONS["boxed" if answer_format == "auto" else answer_format]
