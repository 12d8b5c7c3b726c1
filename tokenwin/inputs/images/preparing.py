"""Turn whatever a problem holds as its images into pictures."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

from tokenwin.errors import count
from tokenwin.inputs.images.sources import Embedded, ImageLimits, Linked, Sized, followed, is_url, source_of
from tokenwin.run.problem import Problem, UnreadImage
from tokenwin.run.spool import spooled_picture
from tokenwin.text.pictures import MARKER, BadImage, Picture, digest_of

LATER_IMAGE = UnreadImage("The chat has an image after its prompt, and only a prompt's images can be scored.")

_USUAL = ImageLimits()
_LOCKS = [threading.Lock() for _ in range(256)]
_MADE: WeakValueDictionary[Hashable, Picture] = WeakValueDictionary()  # so that each source is decoded once


def prepared(problem: Problem, limits: ImageLimits = _USUAL) -> Problem:
    """With only Pictures, and a marker for each. A Picture has been resized already, and stays as it is."""
    if not (problem.images or problem.image_columns):
        return problem
    problem = with_markers(problem)
    own = listed(problem.images)
    images = [_picture(image, limits, f"Image {i}") for i, image in enumerate(own, start=1)]
    n_markers = count_markers(problem)
    if images and n_markers != len(images):
        raise BadImage(
            f"The problem has {count(len(images), 'image')}, but its messages have {MARKER} "
            f"{count(n_markers, 'time')}. Write one {MARKER} for each image."
        )
    columns = {
        name: [_picture(image, limits, f"Image {i} of {name!r}") for i, image in enumerate(listed(held), 1)]
        for name, held in problem.image_columns.items()
    }
    return replace(problem, images=images, image_columns=columns)


def count_markers(problem: Problem) -> int:
    return sum(str(message.get("content")).count(MARKER) for message in problem.messages)


def listed(images: Any) -> list[Any]:
    return list(images) if isinstance(images, list | tuple) else [] if images is None else [images]


def with_markers(problem: Problem) -> Problem:
    """If the text has no marker, one for each image goes at the start of the first user message."""
    messages, images = problem.messages, listed(problem.images)
    first = next((i for i, message in enumerate(messages) if message.get("role") == "user"), None)
    if not images or first is None or count_markers(problem):
        return problem
    marked = {**messages[first], "content": MARKER * len(images) + (messages[first].get("content") or "")}
    return replace(problem, messages=[*messages[:first], marked, *messages[first + 1 :]])


def prepared_or_unread(problem: Problem, limits: ImageLimits, note: Callable[[str], None]) -> Problem:
    """For a logged rollout, which is worth reading even if it cannot be scored."""
    columns: dict[str, list[Any]] = {}
    for name, images in problem.image_columns.items():
        try:
            columns |= prepared(Problem([], image_columns={name: images}), limits).image_columns
        except BadImage:
            note(f"Some images in {name!r} cannot be used, so a context that shows them will not be scored.")
    try:
        return replace(prepared(replace(problem, image_columns={}), limits), image_columns=columns)
    except BadImage as error:
        return replace(problem, images=[UnreadImage(str(error))], image_columns=columns)


def blank_like(picture: Picture) -> Picture:
    """White, and of the same size, so that it takes the same number of tokens."""
    return _blank(picture.width, picture.height)


@lru_cache(256)
def _blank(width: int, height: int) -> Picture:
    from tokenwin.inputs.images import pixels

    return Picture.of(pixels.png_of(pixels.blank(width, height)))


def _picture(image: Any, limits: ImageLimits, name: str) -> Picture:
    if isinstance(image, Picture):
        image.png()  # a run file may have lost it
        return image
    if isinstance(source := source_of(image, None), UnreadImage):
        raise BadImage(source.reason)
    try:
        return _made(source, limits)
    except BadImage as error:
        raise BadImage(f"{name} cannot be used: {error}.") from error


def _made(source: Any, limits: ImageLimits) -> Picture:
    if isinstance(source, Picture):
        return source
    if isinstance(source, Sized):  # the user's limits come before the row's
        if not (limits.min_pixels or limits.max_pixels):
            limits = replace(limits, min_pixels=source.min_pixels, max_pixels=source.max_pixels)
        return _made(source.image, limits)
    if isinstance(source, Embedded):
        return _MADE.get((source.digest, limits)) or _decoded(source.data(), source.digest, limits)
    if not isinstance(source, Linked):
        return _decoded(source, None, limits)
    if picture := _MADE.get((source.text, limits)):
        return picture
    data = followed(source, limits)
    picture = _MADE.get((digest := digest_of(data), limits)) or _decoded(data, digest, limits)
    if is_url(source.text):  # a file is read again, as it may have changed
        _MADE[source.text, limits] = picture
    return picture


def _decoded(source: Any, digest: str | None, limits: ImageLimits) -> Picture:
    from tokenwin.inputs.images import pixels

    with _lock_for(digest or str(id(source))):  # Pillow loads an image on first use, and not thread-safely
        image = pixels.upright_rgb(source)
    with _lock_for(key := (digest or (image.size, digest_of(image.tobytes())), limits)):
        if (picture := _MADE.get(key)) is None:
            image = pixels.resized(image, limits.min_pixels, limits.max_pixels)
            picture = _MADE[key] = spooled_picture(pixels.png_of(image))
    return picture


def _lock_for(key: Hashable) -> threading.Lock:
    """Problems are prepared side by side, and neighbours often share an image."""
    return _LOCKS[hash(key) % len(_LOCKS)]
