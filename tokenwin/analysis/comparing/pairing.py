"""Which rollouts of several runs answer the same problem."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tokenwin.run.records import PROBLEM_NAME, Entry
from tokenwin.run.run import Run
from tokenwin.text.arrays import Ints


@dataclass(frozen=True)
class _Asked:
    question: str  # with the hashes of its images
    setting: str  # the other messages and the tools, in one spelling


class Pairing:
    """Problems are matched by their question, so that runs with two system prompts can be compared.

    Where a run asks one question in several settings, the setting is part of that problem in every run.
    """

    def __init__(self, runs: Sequence[Run]) -> None:
        self._asked: dict[tuple[object, ...], _Asked] = {}
        self._numbers: dict[object, int] = {}
        self._ambiguous: set[str] = set()
        for run in runs:
            self._ambiguous |= {question for question, its in self._settings(run).items() if len(its) > 1}

    def problems(self, name: str, run: Run) -> Ints:
        """For each rollout, a number for its problem that is the same in every run."""

        def key(record: Entry) -> object:
            asked = self._asked_in(record)
            if not asked.question:
                given = json.loads(record.metadata).get(PROBLEM_NAME)
                return (name, record.problem) if given is None else (None, json.dumps(given))
            return asked if asked.question in self._ambiguous else asked.question

        return np.array([self._numbers.setdefault(key(r), len(self._numbers)) for r in run.contents.index])

    def n_asked_otherwise(self, one: Run, other: Run) -> int:
        """How many problems the two share although their settings differ."""
        ours, theirs = self._settings(one), self._settings(other)
        return sum(ours[q] != theirs[q] for q in (ours.keys() & theirs.keys()) - self._ambiguous - {""})

    def _settings(self, run: Run) -> dict[str, set[str]]:
        settings = defaultdict(set)
        for asked in map(self._asked_in, run.contents.index):
            settings[asked.question].add(asked.setting)
        return settings

    def _asked_in(self, record: Entry) -> _Asked:
        if (key := (record.messages, record.tools, *record.images)) not in self._asked:
            problem = record.as_problem()
            # A table gives every message each key that any has, as null.
            messages = [{name: value for name, value in m.items() if value} for m in problem.messages]
            setting = json.dumps([messages, problem.tools or None], sort_keys=True)
            self._asked[key] = _Asked(
                "".join([problem.question, *(i.digest for i in record.images)]), setting
            )
        return self._asked[key]
