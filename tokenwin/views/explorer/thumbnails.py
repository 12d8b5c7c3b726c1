"""The images that each model was shown, small enough for a page that holds hundreds."""

import base64
import importlib.util
import math
from collections.abc import Iterable

from tokenwin.errors import InputError, missing_extra, warn
from tokenwin.run.records import Pair, Rollout
from tokenwin.text.pictures import Picture

SIDE, _LEAST_SIDE = 384, 96  # pixels
_AT_FULL_SIDE = 512  # images. A file with more has smaller ones


def seen_by(record: Rollout, pair: Pair) -> list[Picture] | None:
    """None if that is unknown, or if the problem is one of text and so was this prompt."""
    score = record.score(pair)
    seen = record.images if pair.is_student else score.prompts[0].images if score and score.prompts else None
    return seen if seen or record.images else None


def side_for(n_images: int) -> int:
    return max(_LEAST_SIDE, round(SIDE * math.sqrt(min(_AT_FULL_SIDE / max(n_images, 1), 1))))


def thumbnail(picture: Picture, side: int = SIDE) -> dict[str, str]:
    """The thumbnail as a `url`, or under `lacking` the reason why there is none."""
    try:
        if importlib.util.find_spec("PIL") is None:
            raise missing_extra("Showing images", "vision")
        from tokenwin.inputs.images.pixels import small_jpeg

        return {"url": f"data:image/jpeg;base64,{base64.b64encode(small_jpeg(picture.png(), side)).decode()}"}
    except InputError as error:
        return {"lacking": str(error)}


def warn_of_lacking(thumbnails: Iterable[dict[str, str]]) -> None:
    if reason := next(filter(None, (made.get("lacking") for made in thumbnails)), None):
        warn(f"The page lacks images. {reason}")


def named(pictures: Iterable[Picture]) -> str:
    return ", ".join(f"{p.digest[:8]} ({p.width} x {p.height})" for p in pictures)
