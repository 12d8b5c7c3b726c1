"""The images that a context can show: the problem's own, another column's, a blank one, another problem's."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import cycle, islice
from typing import Any

import numpy as np

from tokenwin.inputs.images import BadImage, ImageLimits, blank_like, prepared
from tokenwin.run.problem import Problem
from tokenwin.text.pictures import Picture

SAME, BLANK, OTHER, NONE, PRIVILEGED = "same", "blank", "other", "none", "privileged"
PRIVILEGED_COLUMNS = ("teacher_images", "bbox_images")  # Vision-OPD's names
_CANDIDATES = 16  # other problems, among which one with another image is sought


class NoSuchImage(Exception):
    def __init__(self, kind: str, detail: str = "") -> None:
        super().__init__(kind)
        self.kind, self.detail = kind, detail


class Album:
    """Chooses the images for contexts. It keeps every picture that it makes, so none is encoded twice."""

    def __init__(self, limits: ImageLimits | None = None, others: Collection[Problem] = ()) -> None:
        self._limits, self._others = limits or ImageLimits(), others
        self._made: set[Picture] = set()
        self._of_others: dict[int, tuple[Picture, ...]] = {}
        self._blanks: dict[tuple[int, int], Picture] = {}
        self._bad_columns: dict[tuple[int, str], str] = {}

    def with_pictures(self, row: int, problem: Problem) -> Problem:
        """Raises `BadImage`. A bad image in another column only fails the contexts that show it."""
        own, columns = prepared(replace(problem, image_columns={}), self._limits), {}
        for name, images in problem.image_columns.items():
            try:
                columns[name] = list(self.pictures(images, name))
            except BadImage as error:
                self._bad_columns[row, name] = str(error)
        return replace(own, image_columns=columns)

    def pictures(self, images: Any, column: str = "images") -> tuple[Picture, ...]:
        made = prepared(Problem([], image_columns={column: images}), self._limits).image_columns[column]
        self._made.update(made)
        return tuple(made)

    def chosen(self, names: Sequence[str], row: int, problem: Problem, seed: int) -> tuple[Picture, ...]:
        return tuple(picture for name in names for picture in self._named(name, row, problem, seed))

    def _named(self, name: str, row: int, problem: Problem, seed: int) -> Sequence[Picture]:
        if name == NONE:
            return ()
        if name == SAME:
            return problem.images
        if name in (BLANK, OTHER):
            if not problem.images:
                raise NoSuchImage("no image")
            return self._blank(problem) if name == BLANK else self._of_another_problem(row, problem, seed)
        columns = PRIVILEGED_COLUMNS if name == PRIVILEGED else [name]
        for column in columns:
            if problem.image_columns.get(column):
                return problem.image_columns[column]
            if (row, column) in self._bad_columns:
                raise NoSuchImage("bad image", self._bad_columns[row, column].rstrip("."))
        raise NoSuchImage(f"no image in {' or '.join(columns)}")

    def _blank(self, problem: Problem) -> list[Picture]:
        for picture in problem.images:
            if (size := (picture.width, picture.height)) not in self._blanks:
                self._blanks[size] = blank_like(picture)
        return [self._blanks[picture.width, picture.height] for picture in problem.images]

    def _of_another_problem(self, row: int, problem: Problem, seed: int) -> list[Picture]:
        """As many images as this problem has, but none of its own. Another answer is preferred."""
        others, random = self._with_images, np.random.default_rng([seed, row, 1])
        drawn = random.choice(len(others), min(len(others), _CANDIDATES), replace=False).tolist()
        for i in sorted(drawn, key=lambda i: others[i].answer == problem.answer):
            if i not in self._of_others:
                try:
                    self._of_others[i] = self.pictures(others[i].images)
                except BadImage:
                    self._of_others[i] = ()
            if theirs := [picture for picture in self._of_others[i] if picture not in problem.images]:
                return list(islice(cycle(theirs), len(problem.images)))
        raise NoSuchImage("no image from another problem")

    @cached_property
    def _with_images(self) -> list[Problem]:
        return [problem for problem in self._others if problem.images]
