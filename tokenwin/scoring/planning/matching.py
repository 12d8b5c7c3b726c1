"""Find the problems of a data set that logged questions came from, in time linear in both."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable

from tokenwin.run.problem import Problem
from tokenwin.text.pictures import MARKER

_WORD = re.compile(r"[A-Za-z]+|\d+(?:[.,]\d+)*|\S")
_SHORTEST_PART = 12  # characters. A shorter question may be inside another by chance


def matches(questions: Iterable[str], dataset: Iterable[Problem]) -> dict[str, Problem]:
    """The equal question, else the nearest in length that holds it or is held in it, in whole words."""
    plain = {question: _plain(question) for question in questions if question.strip()}
    unsettled = set(plain.values())
    index = _Index(unsettled)
    best: dict[str, tuple[int, Problem]] = {}
    seen = set()
    for problem in dataset:
        if hash(text := _plain(problem.question)) in seen:
            continue
        seen.add(hash(text))
        for question in index.near(text) & unsettled:
            distance = abs(len(question) - len(text))
            if question not in best or distance < best[question][0]:
                best[question] = distance, problem
        if text in unsettled:
            best[text] = 0, problem
            unsettled.remove(text)
        if not unsettled:
            break
    return {question: best[text][1] for question, text in plain.items() if text in best}


class _Index:
    """A text that is inside another has all of its pairs of words there, so its rarest one finds it."""

    def __init__(self, questions: Iterable[str]) -> None:
        self._spaced = {q: _spaced(q) for q in questions if len(q) >= _SHORTEST_PART}
        self._having: dict[int, list[str]] = defaultdict(list)
        self._by_rarest: dict[int, list[str]] = defaultdict(list)
        for question, spaced in self._spaced.items():
            for pair in _pairs(spaced):
                self._having[pair].append(question)
        for question, spaced in self._spaced.items():
            self._by_rarest[self._rarest(_pairs(spaced))].append(question)

    def near(self, text: str) -> set[str]:
        if len(text) < _SHORTEST_PART:
            return set()
        pairs = _pairs(spaced := _spaced(text))
        inside = {q for pair in pairs for q in self._by_rarest.get(pair, ()) if self._spaced[q] in spaced}
        return inside | {q for q in self._having.get(self._rarest(pairs), ()) if spaced in self._spaced[q]}

    def _rarest(self, pairs: set[int]) -> int:
        return min(pairs, key=lambda pair: len(self._having.get(pair, ())), default=0)


def _plain(text: str) -> str:
    return " ".join(text.replace(MARKER, " ").split())  # a log may have lost its markers


def _spaced(text: str) -> str:
    return f" {' '.join(_WORD.findall(text))} "


def _pairs(spaced: str) -> set[int]:
    return set(map(hash, itertools.pairwise(spaced.split())))
