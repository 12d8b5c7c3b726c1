"""The built-in grader on plain text, without a run or a grading process."""

from tokenwin.run.problem import Problem
from tokenwin.scoring.grading.comparing import is_right
from tokenwin.scoring.grading.extracting import find_answer
from tokenwin.scoring.grading.labels import read_label
from tokenwin.text.formats import thinking


def problem(label, question="Why?"):
    return Problem([{"role": "user", "content": question}], label)


def extracted(response, label, answer_format="auto", cut=False, starts_in_thinking=False, question="Why?"):
    data = response.encode()
    thoughts = thinking(data, starts_in_thinking)
    span = find_answer(data, thoughts, problem(label, question), answer_format, cut=cut)
    return span and data[slice(*span)].decode()


def grade(response, label, answer_format="auto", question="Why?", **reading):
    """1, 0, or None for a label that cannot be graded."""
    if not read_label(problem(label, question)).kind.is_gradable:
        return None
    answer = extracted(response, label, answer_format, question=question, **reading)
    return int(answer is not None and is_right(answer, problem(label, question)))
