"""Find curves that are at a bad level, since "nothing changed" must not be read as "all is well"."""

from collections.abc import Iterator, Sequence
from math import isnan
from typing import NamedTuple

from tokenwin.analysis.curves import Series, Span

_MOST = 0.5  # as a share
_NO_SIGNAL = 1e-3  # nats a token


class Standing(NamedTuple):
    curve: str  # the curve that the report must then not list as checked
    series: Series
    says: str  # a sentence, in which {whose} stands for the teacher and context


def standing_in(series: Sequence[Series], span: Span, *, is_delta: bool) -> Iterator[Standing]:
    """`span` is the latest steps. A push has no scale of its own, so only a delta can be called too small."""
    for one in series:
        level = one.pooled(span)
        least = level.value if isnan(level.low) else level.low  # no interval if all problems agree
        if one.curve == "cut_share" and least > _MOST:
            says = f"In {span}, {level.value:.0%} of rollouts are cut off, which hides any growth in length."
            yield Standing("length", one, says)
        elif one.curve == "repetition" and least > _MOST:
            yield Standing(one.curve, one, f"In {span}, {level.value:.0%} of tokens are repeats.")
        elif one.curve == "signal" and is_delta and level.value < _NO_SIGNAL:
            says = f"In {span} there is no signal{{whose}}, as the teacher's log-probs match the student's."
            yield Standing(one.curve, one, says)
        elif one.curve == "reward" and len(rewards := {*(one.top / one.bottom).tolist()}) == 1:
            yield Standing(
                one.curve, one, f"Every problem's mean reward is {rewards.pop():g}, in every step."
            )
