"""`--rollouts` with a `--dataset` that has images, where many problems may ask the very same question."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tokenwin.errors import InputError
from tokenwin.inputs.images import BadImage, ImageLimits, prepared
from tokenwin.run.problem import Problem, UnreadImage
from tokenwin.text.markers import count_markers, with_markers
from tokenwin.text.pictures import Picture


class Pictured:
    def __init__(self, dataset: Iterable[Problem], limits: ImageLimits) -> None:
        self._rest, self._limits = iter(dataset), limits
        self._by_question: dict[str, list[Problem]] = {}
        self._by_images: dict[str, dict[tuple[Picture, ...], Problem]] = {}

    def noting(self) -> Iterator[Problem]:
        for problem in self._rest:
            if problem.images:
                self._by_question.setdefault(problem.question, []).append(problem)
            yield problem

    def own(self, logged: Problem, matched: Problem, rollout: int) -> Problem:
        """Of the problems with that question, the one that the rollout was asked."""
        if not matched.images:
            return self._prepared(matched)
        for _ in self.noting():  # matching stops at the first
            pass
        alike = self._by_question[matched.question]
        if matched.question not in self._by_images:
            ready = map(self._prepared, alike)
            self._by_images[matched.question] = {tuple(problem.images): problem for problem in ready}
        by_images = self._by_images[matched.question]
        if len(by_images) == 1:
            return next(iter(by_images.values()))
        if logged.images:  # one that the data set lacks stays as it is
            return by_images.get(tuple(logged.images), logged)
        raise InputError(
            f"Rollout {rollout} holds no image, and {len(alike)} problems of --dataset ask its question, "
            f"{matched.question[:60]!r}, of different ones. Log the images with the rollouts."
        )

    @staticmethod
    def added_to(merged: Problem, logged: Problem, matched: Problem) -> Problem:
        """The log's own images are the ones that the student saw."""
        is_usable = logged.images and isinstance(logged.images[0], Picture)
        images = logged.images if is_usable else matched.images or logged.images
        messages = merged.messages
        if images and isinstance(images[0], Picture) and count_markers(messages) != len(images):
            messages = with_markers(messages, len(images))
        columns = matched.image_columns | logged.image_columns
        return replace(merged, messages=messages, images=images, image_columns=columns)

    def _prepared(self, problem: Problem) -> Problem:
        try:
            return prepared(problem, self._limits)
        except BadImage as error:
            return replace(problem, images=[UnreadImage(str(error))], image_columns={})
