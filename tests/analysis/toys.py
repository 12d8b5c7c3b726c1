"""Synthetic models so small that every response can be listed, which gives the true effect of a step.

A response is a first token, some fillers, and a last token, which is its final answer. It has more fillers
if the first token is 1. The reward is 1 if the first and the last are both 1.
"""

import itertools
import json
from dataclasses import dataclass

import msgspec
import numpy as np

import tokenwin as tw
from tokenwin.run.run import Run
from tokenwin.text.segments import SEGMENTS

FILLERS = (2, 4)  # after a first token of 0, and of 1
RESPONSES = [
    (first, *rest) for first in (0, 1) for rest in itertools.product((0, 1), repeat=FILLERS[first] + 1)
]


@dataclass(frozen=True)
class Model:
    """The chance of a 1 at each place."""

    first: float = 0.5
    filler: float = 0.5
    last: float = 0.6

    def logprobs(self, response):
        ones = np.array([self.first, *[self.filler] * (len(response) - 2), self.last])
        return np.log(np.stack([1 - ones, ones], 1))


STUDENT = Model()
HELPFUL, HARMFUL = Model(0.7, 0.7, 0.8), Model(0.3, 0.5, 0.4)
DIFFERENT, COPYING = Model(filler=0.55), Model(last=0.95)


def reward(response):
    return float(response[0] == 1 == response[-1])


def softmax(logits):
    weights = np.exp(logits)
    return weights / weights.sum(1, keepdims=True)


def chances(logits_of):
    return np.array([softmax(logits_of(r))[np.arange(len(r)), r].prod() for r in RESPONSES])


def true_slope(direction, temperature=1.0):
    """By finite differences of the expected reward, as `direction(response)` is added to the logits."""
    up, down = (
        chances(lambda r, size=size: (STUDENT.logprobs(r) + size * direction(r)) / temperature)
        @ [reward(r) for r in RESPONSES]
        for size in (1e-5, -1e-5)
    )
    return (up - down) / 2e-5


def towards(teacher):
    return lambda response: teacher.logprobs(response) - STUDENT.logprobs(response)


class Toy:
    """`teachers` maps a name, or a (teacher, context), to a model."""

    def __init__(self, teachers, temperature=1.0):
        pairs = [key if isinstance(key, tuple) else (key, "hint") for key in teachers]
        listed = tw.from_arrays(
            RESPONSES,
            [STUDENT.logprobs(r) for r in RESPONSES],
            {str(i): [model.logprobs(r) for r in RESPONSES] for i, model in enumerate(teachers.values())},
            rewards=[reward(r) for r in RESPONSES],
            mask=[[1] * len(r) for r in RESPONSES],
            temperature=temperature,
        )
        self.records = [_labelled(record, pairs) for record in listed.contents.index]
        self.chances = chances(lambda r: STUDENT.logprobs(r) / temperature)

    def run(self, seed=0, problems=64, samples=8, rewards=None):
        """`rewards(random, n)` replaces the real ones."""
        random = np.random.default_rng(seed)
        picked = random.choice(len(RESPONSES), problems * samples, p=self.chances)
        given = rewards(random, len(picked)) if rewards else [self.records[i].reward for i in picked]
        return self._run(picked, given, samples)

    def every_response(self):
        """Each once, in the order of `chances`."""
        return self._run(range(len(RESPONSES)), map(reward, RESPONSES), len(RESPONSES))

    def _run(self, picked, rewards, samples):
        return Run(
            msgspec.structs.replace(
                self.records[i],
                rollout=n,
                problem=n // samples,
                sample=n % samples,
                reward=float(given),
                messages=json.dumps([{"role": "user", "content": f"Question {n // samples}?"}]),
            )
            for n, (i, given) in enumerate(zip(picked, rewards, strict=True))
        )


def _labelled(record, pairs):
    student, *teachers = record.scores
    segment = record.segment.copy()
    segment[-1] = SEGMENTS.index("answer")
    scores = [
        msgspec.structs.replace(score, teacher=teacher, context=context)
        for score, (teacher, context) in zip(teachers, pairs, strict=True)
    ]
    return msgspec.structs.replace(record, segment=segment, scores=[student, *scores])
