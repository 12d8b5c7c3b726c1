"""Centre a step's direction at each position, by subtracting its mean under the student's distribution.

All tokens outside the student's top k are treated as one token, so that this mean is known exactly.
"""

from typing import NamedTuple

import numpy as np

from tokenwin.run.gradients import Shares, advantages, blocks, dot
from tokenwin.run.loss import Loss
from tokenwin.text.arrays import Floats, Ints


class Direction(NamedTuple):
    sampled: Floats
    listed: Floats  # of the student's top tokens


def towards(student_top: Floats, teacher: Floats, column: Ints, loss: Loss | None = None) -> Direction:
    """The direction of a step towards the teacher. `column` locates the sampled token, or is -1."""
    sampled, listed = np.empty(len(column)), np.empty(student_top.shape, np.float32)
    for rows in blocks(len(listed), student_top.shape[1]):
        known = ~np.isnan(student_top[rows] + teacher[rows])
        student = Shares.of(student_top[rows], known)
        direction: Floats = Shares.of(teacher[rows], known).log - student.log
        if not known.all():
            np.copyto(direction[:, :-1], direction[:, -1:], where=~known)
        if loss:
            direction = advantages(loss, direction)[2]
        sampled[rows], listed[rows] = _less_mean(direction, student, column[rows])
    return Direction(sampled, listed)


def sharpening(student_top: Floats, column: Ints) -> Direction:
    """The student's own log-prob: a step along it lowers the temperature."""
    sampled, listed = np.empty(len(column)), np.empty(student_top.shape, np.float32)
    for rows in blocks(len(listed), student_top.shape[1]):
        student = Shares.of(student_top[rows], ~np.isnan(student_top[rows]))
        student.log[:, -1] = np.fmin(student.log[:, -1], student_top[rows, -1])
        sampled[rows], listed[rows] = _less_mean(student.log, student, column[rows])
    sampled[np.isnan(student_top[:, 0])] = np.nan
    return Direction(sampled, listed)


def _less_mean(direction: Floats, student: Shares, column: Ints) -> Direction:
    mean = dot(student.plain, direction)
    return Direction(direction[np.arange(len(column)), column] - mean, direction[:, :-1] - mean[:, None])
