"""Give a log's rollouts the images of a data set. Many of its problems may ask one question, as "Find x."."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from tokenwin.inputs.images import ImageLimits
from tokenwin.inputs.images.preparing import LATER_IMAGE, count_markers, prepared_or_unread
from tokenwin.run.problem import Problem, UnreadImage
from tokenwin.run.records import Entry
from tokenwin.text.pictures import MARKER, Picture

_AMBIGUOUS = UnreadImage("--dataset has this question with several images, and the log does not say which.")
_NOT_FOUND = UnreadImage("--dataset has images, but not this problem, so its image is unknown.")


class Illustrated:
    """A data set's problems that have images. They are gathered as the caller iterates over `noted`."""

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
        """Among the problems that ask `found`'s question, the one with the log's images or answer."""
        if not found.images:
            return found
        alike = self._by_question[_question(found)]
        answered = [problem for problem in alike if logged.answer and problem.answer == logged.answer]
        if _has_pictures(logged):
            same = (p for p in map(self._pictured, answered or alike) if p.images == logged.images)
            only = self._pictured(found) if len(alike) == 1 else replace(logged, image_columns={})
            return next(same, only)
        if _question(logged) != _question(found) and all(_answers_differ(logged, p) for p in alike):
            return replace(logged, images=[_NOT_FOUND])  # only its wording is similar
        first, *others = answered or alike
        if all(self._pictured(other).images == self._pictured(first).images for other in others):
            return self._pictured(first)
        return replace(logged, images=[_AMBIGUOUS])

    def mark_unmatched(self, unmatched: Iterable[Entry]) -> None:
        """For a log with no images. Unless it has ids, it does not show whether these prompts had any."""
        for record in unmatched if self.is_used else ():
            if record.origin != "ids":
                record.image_reason = record.image_reason or _NOT_FOUND.reason

    def completed(self, merged: Problem, logged: Problem, given: Problem) -> Problem:
        """A log's own images come first, since its model saw those. No data set has a later turn's."""
        keeps_own = _has_pictures(logged) or logged.images == [LATER_IMAGE]
        images = logged.images if keeps_own else given.images or logged.images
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


def _answers_differ(logged: Problem, given: Problem) -> bool:
    one, other = logged.answer or "", given.answer or ""
    return one not in other and other not in one


def _question(problem: Problem) -> str:
    return " ".join(problem.question.replace(MARKER, " ").split())


def _marked_as(logged: Problem, given: Problem) -> list[dict[str, str]]:
    """A decoded prompt has lost its markers. They go back where the data set's question has them."""
    bare = given.question.replace(MARKER, "")
    if not bare or bare not in logged.question:
        return logged.messages
    marked = logged.question.replace(bare, given.question, 1)
    return [m | {"content": marked} if m["content"] == logged.question else m for m in logged.messages]
