"""The Python side of the explorer, which the file, the server and the notebook widget share."""

import importlib.util
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec

from tokenwin.analysis.bins import MAX_BINS, WHOLE, Axis, axis_of, bin_values
from tokenwin.analysis.values import METRICS, OF_LOSS
from tokenwin.errors import InputError, missing_extra
from tokenwin.run.contents import Contents, no_teacher
from tokenwin.run.delta import DEFAULT_TIE, check_tie
from tokenwin.run.loss import name_of
from tokenwin.run.optional import detail_for
from tokenwin.run.records import STUDENT_PAIR, Detail, Rollout
from tokenwin.run.run import Run
from tokenwin.text.segments import SEGMENTS
from tokenwin.views import branches, payload
from tokenwin.views.live import LIMITS, Live, Request, Session
from tokenwin.views.wire import InUnits, pack

if TYPE_CHECKING:
    from tokenwin.views.widget import ExplorerWidget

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


class SearchQuestion(msgspec.Struct, tag="search"):
    text: str


class OutlineQuestion(msgspec.Struct, tag="outline"):
    pair: Annotated[int, msgspec.Meta(ge=0)]


class BranchesQuestion(msgspec.Struct, tag="branches"):
    row: Annotated[int, msgspec.Meta(ge=0)]


class ContinuationQuestion(msgspec.Struct, tag="continuation"):
    row: Annotated[int, msgspec.Meta(ge=0)]
    index: Annotated[int, msgspec.Meta(ge=0)]


class OpeningQuestion(msgspec.Struct, tag="opening"):
    """Asked again once the run has gained scores."""


Question = (
    GridQuestion
    | RolloutQuestion
    | SearchQuestion
    | OutlineQuestion
    | BranchesQuestion
    | ContinuationQuestion
    | OpeningQuestion
    | Request
)


class Explorer:
    """A run, and the view that the page opens with. A window only sets that view: all text stays readable."""

    def __init__(
        self,
        run: Run,
        *,
        title: str,
        n_bins: int,
        align: str | None,
        tie: float,
        notes: list[str],
        theme: str = "auto",
        live: Live | None = None,
    ) -> None:
        """`live`, which holds the same run, lets a page that can ask add to it."""
        if not len(run):
            raise InputError("This run has no rollouts to show. Check your `where`.")
        self._run, self._live, self._notes = run, live, notes
        self.title, self.tie = title, check_tie(tie)
        self._axis = axis_of(run, n_bins, align)
        self._view = {"bins": n_bins, "theme": theme, "tie": tie, "align": align or "relative"}
        if (
            run.contents.windows
        ):  # a window lines up at its own end; `align` is then for the view of all tokens
            self._axis = axis_of(run, n_bins, None)
            self._view |= _window_view(self._axis)

    @property
    def run(self) -> Run:
        return self._live.run if self._live else self._run

    def opening(self, *, can_ask: bool = False) -> bytes:
        """All that the first picture needs. A page that can ask gets another pair's loss once it shows it."""
        live = LIMITS | {"hinted": self._live.hinted} if self._live and can_ask else None
        run = self.run
        axis, metric = self._axis, payload.metrics_of(run)[0]
        first = GridQuestion(0, -1, metric, 0, None, axis.align, axis.lo, axis.hi, axis.bins)  # type: ignore[arg-type]
        outlines = [payload.PairOutline(*pair) for pair in run.contents.pairs]
        grid = self._grid(first, outlines[:1] if can_ask and run.contents.signal.loss else outlines)
        extras = {
            "title": self.title,
            "notes": [*self._notes, *_cautions(run.contents)],
            "view": self._view,
            "places": branches.places(run.contents),
            "live": live,
        }
        return pack({"manifest": payload.manifest(run, outlines) | extras, "question": first, "grid": grid})

    def answer(self, asked: Any) -> bytes:
        """Raises InputError for anything that the page would not ask."""
        contents = self.run.contents
        try:
            question = msgspec.convert(asked, Question)
            if isinstance(question, GridQuestion):
                return pack(self._grid(question))
            if isinstance(question, SearchQuestion):
                text = question.text.lower()
                records = contents.records(Detail.LOGPROBS)
                return pack([row for row, r in enumerate(records) if text in r.response.lower()])
            if isinstance(question, OutlineQuestion):
                outline = payload.PairOutline(*contents.pairs[question.pair])
                for record in contents.records(Detail.LOGPROBS):
                    outline.add(record, contents.signal)
                return pack(outline)
            if isinstance(question, OpeningQuestion):
                return self.opening(can_ask=True)
            if isinstance(question, Request):
                if self._live is None:
                    raise InputError("This explorer has no models to ask")
                return pack(self._live.answer(question))
            entry = contents.index[question.row]
            if isinstance(question, ContinuationQuestion):
                return pack((entry.read(Detail.TOP_TOKENS).branch_texts or [])[question.index])
        except (msgspec.ValidationError, IndexError) as error:
            raise InputError(f"Not a question about this run: {error}") from error
        if isinstance(question, BranchesQuestion):
            return pack(branches.of_rollout(entry, contents.verdicts, branches.SENT_CHARACTERS))
        if question.part == "tokens":
            return pack(payload.tokens([entry.read(Detail.AMOUNTS)], contents))
        if question.part == "details":
            return pack(payload.details(entry.read(Detail.LOGPROBS), contents))
        return pack(payload.alternatives(entry.read(Detail.TOP_TOKENS), contents))

    def _grid(self, asked: GridQuestion, outlines: Sequence[payload.PairOutline] = ()) -> dict[str, Any]:
        """Fills `outlines` on the way, which spares a second scan of the run."""
        within = asked.lo < asked.hi and (asked.align != "relative" or 0 <= asked.lo < asked.hi <= WHOLE)
        signal = self.run.contents.signal
        metrics = (*METRICS, *OF_LOSS) if signal.loss else METRICS
        if asked.metric not in metrics or asked.segment not in (None, *SEGMENTS) or not within:
            raise InputError("Not a question about this run: unknown metric, segment or range")
        pairs = [*self.run.contents.pairs, STUDENT_PAIR]
        pair, baseline = pairs[asked.pair], pairs[asked.baseline]

        def whole_rollouts() -> Iterator[tuple[Rollout, slice]]:
            for record in self.run.contents.records(detail_for(asked.metric)):
                for outline in outlines:
                    outline.add(record, signal)
                yield record, slice(0, record.n_tokens)

        grid = bin_values(
            whole_rollouts(),
            Axis(asked.align, asked.lo, asked.hi, asked.bins),
            *(asked.metric, pair, asked.tie, baseline),
            asked.segment,
            signal,
        )
        unit = signal.scale if asked.metric in OF_LOSS else 1
        return vars(grid) | {"mean": InUnits(grid.mean, unit), "extreme": InUnits(grid.extreme, unit)}


def explore(
    run: Run,
    n_bins: int = 200,
    *,
    align: str | None = None,
    tie: float = DEFAULT_TIE,
    session: Session | None = None,
) -> "ExplorerWidget":
    """The explorer as a widget. Its `selection()` gives the tokens in view as a DataFrame.

    Rollouts come from the kernel as they are opened, so the run can be of any size. With a `session`
    from `connect`, you can continue a rollout from any token and try hints. The widget's `run` then holds
    what was added.
    """
    if importlib.util.find_spec("anywidget") is None:
        raise missing_extra("The notebook widget", "notebook")
    from tokenwin.views.widget import ExplorerWidget

    if session is not None and not hasattr(session, "branch"):
        raise InputError(f"`session` must come from tw.connect, and not be a {type(session).__name__}.")
    live = None if session is None else Live(run, session)
    return ExplorerWidget(
        Explorer(run, title="tokenwin", n_bins=n_bins, align=align, tie=tie, notes=[], live=live)
    )


def _cautions(contents: Contents) -> list[str]:
    if not (loss := contents.signal.loss):
        return [] if contents.pairs else [no_teacher()]
    reasons = ((pair, contents.why_no_loss(loss, pair)) for pair in contents.pairs)
    return [f"{pair}: the loss {name_of(loss)} {why}" for pair, why in reasons if why]


def _window_view(axis: Axis) -> dict[str, Any]:
    if (axis.lo if axis.align == "start" else axis.hi) == 0:
        return {"window": "first" if axis.align == "start" else "last", "k": axis.hi - axis.lo}
    return {"align": axis.align, "from": axis.lo, "to": axis.hi}
