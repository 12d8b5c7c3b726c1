"""Give a log's rollouts the images of a data set. Many of its problems may ask one question, as "Find x."."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from tokenwin.inputs.images import ImageLimits
from tokenwin.inputs.images.preparing import count_markers, prepared_or_unread
from tokenwin.run.problem import Problem, UnreadImage
from tokenwin.text.pictures import MARKER, Picture


class Illustrated:
    """The problems with images, among those of a data set that go by in `noted`."""

    def __init__(self, dataset: Iterable[Problem], limits: ImageLimits) -> None:
        self._limits = limits
        self._by_question: dict[str, list[Problem]] = defaultdict(list)
        self._prepared: dict[int, tuple[Problem, Problem]] = {}  # each is held, so that its id is no other's
        self.noted = self._noting(dataset)

    @property
    def is_used(self) -> bool:
        return bool(self._by_question)

    def read_rest(self) -> None:
        """Only the last row shows that a question has no other image."""
        for _ in self.noted if self.is_used else ():
            pass

    def best(self, logged: Problem, found: Problem) -> Problem:
        """Of those with that question, the one with the log's images or answer. None is ever guessed."""
        if not found.images:
            return found
        alike = self._by_question[_question(found)]
        answered = [problem for problem in alike if logged.answer and problem.answer == logged.answer]
        if _has_pictures(logged):
            same = (p for p in map(self._pictured, answered or alike) if p.images == logged.images)
            only = self._pictured(found) if len(alike) == 1 else replace(logged, image_columns={})
            return next(same, only)
        first, *others = answered or alike
        if all(self._pictured(other).images == self._pictured(first).images for other in others):
            return self._pictured(first)
        reason = "--dataset has this question with several images, and the log does not tell which it was."
        return replace(logged, images=[UnreadImage(reason)])

    def completed(self, merged: Problem, logged: Problem, given: Problem) -> Problem:
        """A log's own images are what its model saw."""
        images = logged.images if _has_pictures(logged) else given.images or logged.images
        if not (images or given.image_columns or logged.image_columns):
            return merged
        messages = merged.messages
        if images and not count_markers(merged):
            messages = _marked_as(merged, given)
        columns = given.image_columns | logged.image_columns
        merged = replace(merged, messages=messages, images=images, image_columns=columns)
        return prepared_or_unread(merged, self._limits, lambda _: None)

    def _noting(self, dataset: Iterable[Problem]) -> Iterator[Problem]:
        for problem in dataset:
            if problem.images:
                self._by_question[_question(problem)].append(problem)
            yield problem

    def _pictured(self, problem: Problem) -> Problem:
        if id(problem) not in self._prepared:
            self._prepared[id(problem)] = problem, prepared_or_unread(problem, self._limits, lambda _: None)
        return self._prepared[id(problem)][1]


def _has_pictures(problem: Problem) -> bool:
    return any(isinstance(image, Picture) for image in problem.images)


def _question(problem: Problem) -> str:
    return " ".join(problem.question.replace(MARKER, " ").split())


def _marked_as(logged: Problem, given: Problem) -> list[dict[str, str]]:
    """A decoded prompt has lost its markers. They go back where the data set's question has them."""
    bare = given.question.replace(MARKER, "")
    if not bare or bare not in logged.question:
        return logged.messages
    marked = logged.question.replace(bare, given.question, 1)
    return [m | {"content": marked} if m["content"] == logged.question else m for m in logged.messages]
