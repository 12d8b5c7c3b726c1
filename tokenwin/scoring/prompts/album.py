"""The images that a context can show: the problem's own, another column's, a blank one, another problem's."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import cycle, islice
from typing import Any

import numpy as np

from tokenwin.inputs.images import BadImage, PixelLimits, blank_like, prepared
from tokenwin.run.problem import Problem
from tokenwin.text.pictures import MARKER, Picture

SAME, BLANK, OTHER, NONE, PRIVILEGED = "same", "blank", "other", "none", "privileged"
PRIVILEGED_COLUMNS = ("teacher_images", "bbox_images")  # Vision-OPD's names
_CANDIDATES = 16  # other problems, among which one with another image is sought


class NoSuchImage(Exception):
    def __init__(self, kind: str, detail: str = "") -> None:
        super().__init__(kind)
        self.kind, self.detail = kind, detail


class Album:
    """Each image is encoded once, whoever asks for it."""

    def __init__(self, limits: PixelLimits, others: Collection[Problem] = ()) -> None:
        self._limits, self._others = limits, others
        self._made: dict[object, tuple[Any, Picture | BadImage]] = {}
        self._blanks: dict[tuple[int, int], Picture] = {}
        self._bad_columns: dict[tuple[int, str], str] = {}

    def with_pictures(self, row: int, problem: Problem) -> Problem:
        """Raises `BadImage`. A bad image in another column only fails the contexts that show it."""
        own, columns = self.pictures(problem.images), {}
        own = prepared(replace(problem, images=list(own), image_columns={}), self._limits).images
        for name, images in problem.image_columns.items():
            try:
                columns[name] = list(self.pictures(images))
            except BadImage as error:
                self._bad_columns[row, name] = str(error)
        return replace(problem, images=list(own), image_columns=columns)

    def pictures(self, images: Sequence[Any], *, lasting: bool = True) -> tuple[Picture, ...]:
        """Those that are not `lasting` were just made by a function, which may make them again."""
        return tuple(self._picture(image, lasting) for image in images)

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
            return self._blank(problem) if name == BLANK else self._borrowed(row, problem, seed)
        for column in PRIVILEGED_COLUMNS if name == PRIVILEGED else [name]:
            if problem.image_columns.get(column):
                return problem.image_columns[column]
            if (row, column) in self._bad_columns:
                raise NoSuchImage("bad image", f"in {column}, {self._bad_columns[row, column]}")
        raise NoSuchImage(f"no image in {' or '.join(PRIVILEGED_COLUMNS) if name == PRIVILEGED else name}")

    def _blank(self, problem: Problem) -> list[Picture]:
        for picture in problem.images:
            if (size := (picture.width, picture.height)) not in self._blanks:
                self._blanks[size] = blank_like(picture)
        return [self._blanks[picture.width, picture.height] for picture in problem.images]

    def _borrowed(self, row: int, problem: Problem, seed: int) -> list[Picture]:
        """As many as it has itself, from a problem with another answer if there is one."""
        lenders, random = self._lenders, np.random.default_rng([seed, row, 1])
        drawn = [lenders[i] for i in random.choice(len(lenders), min(len(lenders), _CANDIDATES), replace=False)]
        for other in sorted(drawn, key=lambda other: other.answer == problem.answer):
            try:
                theirs = [picture for picture in self.pictures(other.images) if picture not in problem.images]
            except BadImage:
                continue
            if theirs:
                return list(islice(cycle(theirs), len(problem.images)))
        raise NoSuchImage("no other problem's image")

    @cached_property
    def _lenders(self) -> list[Problem]:
        return [problem for problem in self._others if problem.images]

    def _picture(self, image: Any, lasting: bool) -> Picture:
        if isinstance(image, Picture):
            return image
        key = id(image) if lasting else _content_of(image)
        if key not in self._made:
            made: Picture | BadImage
            try:
                (made,) = prepared(Problem([{"role": "user", "content": MARKER}], images=[image]), self._limits).images
            except BadImage as error:
                made = BadImage(str(error))  # without the frames, which may hold its pixels
            self._made[key] = image if lasting else None, made  # held, so that its id is no other's
        if isinstance(found := self._made[key][1], BadImage):
            raise BadImage(str(found))
        return found


def _content_of(image: Any) -> object:
    if hasattr(image, "getpalette"):  # Pillow's
        return image.mode, image.size, hashlib.sha256(image.tobytes()).digest(), str(image.getpalette())
    return hashlib.sha256(image.tobytes() if hasattr(image, "tobytes") else repr(image).encode()).digest()
