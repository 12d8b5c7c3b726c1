"""One numbering for the rollouts of many files, each of which numbers its own from 0."""

from collections.abc import Hashable, Iterable

import msgspec

from tokenwin.run.records import PROBLEM_NAME, PROMPT_HASH, Entry, json_text


class Numbering:
    """A problem has one number in all files. A rollout's number is never given again."""

    def __init__(self) -> None:
        self.n_rollouts = self._next_problem = 0
        self._problems: dict[Hashable, int] = {}
        self._taken: set[int] = set()
        self._samples: dict[tuple[int | None, int], int] = {}  # by step and problem, a bit for each in use

    def give(self, entries: Iterable[Entry], file: Hashable) -> None:
        """Gives the entries their numbers in the whole run, changing them in place."""
        for entry in entries:
            entry.rollout, entry.problem = self.n_rollouts, self._problem(entry, file)
            used = self._samples.get((entry.step, entry.problem), 0)
            lowest_free = ~used & (used + 1)
            self._samples[entry.step, entry.problem] = used | lowest_free
            entry.sample = lowest_free.bit_length() - 1
            self.n_rollouts += 1

    def take_back(self, entries: Iterable[Entry]) -> None:
        """Forgets these entries, so that a step that is done again numbers its samples from 0."""
        for entry in entries:
            self._samples[entry.step, entry.problem] &= ~(1 << entry.sample)

    def _problem(self, entry: Entry, file: Hashable) -> int:
        metadata = msgspec.json.decode(entry.metadata)
        name = metadata.get(PROBLEM_NAME)
        key: Hashable
        if name is not None:
            key = "named", json_text([name, metadata.get(PROMPT_HASH)])
        else:
            asked = "asked", entry.messages, entry.tools, *(image.digest for image in entry.images)
            key = asked if entry.messages != "[]" else (file, entry.problem)
        if key not in self._problems:
            is_row_number = type(name) is int and name == entry.problem and name not in self._taken
            while self._next_problem in self._taken:
                self._next_problem += 1
            self._problems[key] = entry.problem if is_row_number else self._next_problem
            self._taken.add(self._problems[key])
        return self._problems[key]
