"""The requests that the explorer's page may send to Python."""

from typing import Annotated, Literal

import msgspec

from tokenwin.analysis.bins import MAX_BINS
from tokenwin.views.explorer.live import Request
from tokenwin.views.explorer.timeline import Scope, Shown

_Position = Annotated[int, msgspec.Meta(ge=-(1 << 30), le=1 << 30)]


class GridQuestion(msgspec.Struct, tag="grid"):
    pair: int
    baseline: int  # another pair, or -1 for the student
    metric: str
    tie: float
    segment: str | None
    align: Literal["relative", "start", "end"]
    lo: _Position
    hi: _Position
    bins: Annotated[int, msgspec.Meta(ge=1, le=MAX_BINS)]


class RolloutQuestion(msgspec.Struct, tag="rollout"):
    row: Annotated[int, msgspec.Meta(ge=0)]
    part: Literal["tokens", "details", "alternatives"]


class ThumbnailQuestion(msgspec.Struct, tag="thumbnail"):
    row: Annotated[int, msgspec.Meta(ge=0)]
    digest: str  # of one of that rollout's images


class SearchQuestion(msgspec.Struct, tag="search"):
    text: str


class OutlineQuestion(msgspec.Struct, tag="outline"):
    pair: Annotated[int, msgspec.Meta(ge=0)]


class BranchesQuestion(msgspec.Struct, tag="branches"):
    row: Annotated[int, msgspec.Meta(ge=0)]


class ContinuationQuestion(msgspec.Struct, tag="continuation"):
    row: Annotated[int, msgspec.Meta(ge=0)]
    index: Annotated[int, msgspec.Meta(ge=0)]


class OpeningQuestion(Scope, tag="opening"):
    """Asked again once the run has gained scores, and for another step or problem."""


class NewsQuestion(msgspec.Struct, tag="news"):
    since: int = 0  # the serial of the last news that this page had
    shown: Shown | None = None


class BreakdownsQuestion(msgspec.Struct, tag="breakdowns"):
    pass


class About(msgspec.Struct):
    """The page of a run with steps holds only some rollouts, so each question says which its rows count."""

    rollouts: list[tuple[int, int]]  # the first and the last number of each stretch
    question: "Question"


Question = (
    GridQuestion
    | RolloutQuestion
    | ThumbnailQuestion
    | SearchQuestion
    | OutlineQuestion
    | BranchesQuestion
    | ContinuationQuestion
    | OpeningQuestion
    | NewsQuestion
    | BreakdownsQuestion
    | Request
)
