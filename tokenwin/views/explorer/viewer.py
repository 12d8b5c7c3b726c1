"""The Python side of the explorer, which the file, the server and the notebook widget share."""

import importlib.util
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from tokenwin.analysis.bins import WHOLE, Axis, axis_of, bin_measure
from tokenwin.analysis.values import METRICS, OF_LOSS, Measure
from tokenwin.errors import InputError, missing_extra
from tokenwin.run.contents import Contents, no_teacher
from tokenwin.run.delta import DEFAULT_TIE, check_tie
from tokenwin.run.images import pictures_in
from tokenwin.run.loss import name_of
from tokenwin.run.optional import detail_for
from tokenwin.run.records import STUDENT_PAIR, Detail, Rollout
from tokenwin.run.run import Run, check_run
from tokenwin.text.segments import SEGMENTS
from tokenwin.views.explorer import branches, payload, trainer_values
from tokenwin.views.explorer.live import LIMITS, Live, Request, Session, Work
from tokenwin.views.explorer.requests import (
    About,
    BranchesQuestion,
    BreakdownsQuestion,
    ContinuationQuestion,
    GridQuestion,
    NewsQuestion,
    OpeningQuestion,
    OutlineQuestion,
    Question,
    SearchQuestion,
    ThumbnailQuestion,
)
from tokenwin.views.explorer.thumbnails import thumbnail
from tokenwin.views.explorer.timeline import Scope, Timeline, has_steps
from tokenwin.views.explorer.training_marks import Breakdowns
from tokenwin.views.explorer.wire import Exact, InUnits, pack

if TYPE_CHECKING:
    from tokenwin.inputs.following import Follower
    from tokenwin.views.explorer.widget import ExplorerWidget

_UNFIT = "The page's request does not fit this run"


class Opening(msgspec.Struct):
    """What the page starts from. static/types.d.ts declares the same shape."""

    manifest: dict[str, Any]
    question: GridQuestion  # that `grid` answers
    grid: dict[str, Any]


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
        follower: "Follower | None" = None,
    ) -> None:
        """`live` lets a page that can ask add to the run, and `follower` see it grow. Each holds that run."""
        if not len(run) and follower is None:
            raise InputError(
                "This run has no rollouts to show. If you filtered it with `where`, loosen the filter."
            )
        if live and follower:
            raise InputError(
                "The explorer cannot both follow a growing run and ask the models about it. Choose one."
            )
        self._run, self._live, self._notes = run, live, notes
        self.title, self.tie = title, check_tie(tie)
        self._timeline = Timeline(run, follower) if follower or has_steps(run.contents) else None
        self._breakdowns = Breakdowns()
        self._axis = axis_of(run, n_bins, align)
        self._view: dict[str, Any] = {
            "bins": n_bins,
            "theme": theme,
            "tie": tie,
            "align": align or "relative",
        }
        if (
            run.contents.windows
        ):  # a window lines up at its own end; `align` is then for the view of all tokens
            self._axis = axis_of(run, n_bins, None)
            self._view |= _window_view(self._axis)

    @property
    def run(self) -> Run:
        return self._live.run if self._live else self._timeline.run if self._timeline else self._run

    @property
    def timeline(self) -> Timeline | None:
        """For a run that has steps or is followed."""
        if self._timeline and self._live:
            self._timeline.take_additions(self._live.run)
        return self._timeline

    @property
    def first_shown(self) -> Contents:
        return self.timeline.select(Scope()).contents if self.timeline else self.run.contents

    def opening(self, *, can_ask: bool = False, scope: Scope | None = None, held: Run | None = None) -> bytes:
        return pack(self.unpacked_opening(can_ask=can_ask, scope=scope, held=held))

    def unpacked_opening(
        self, *, can_ask: bool = False, scope: Scope | None = None, held: Run | None = None
    ) -> Opening:
        """All that the first picture needs. A page that can ask gets another pair's loss once it shows it.

        Of a run with steps, such a page gets only `scope`. A file gets every curve, and the rollouts `held`.
        """
        live = LIMITS | {"hinted": self._live.hinted} if self._live and can_ask else None
        run, axis, view, timeline = held or self.run, self._axis, self._view, self.timeline
        steps: dict[str, Any] | None = None
        if timeline and can_ask:
            contents, shown = timeline.select(scope or Scope())
            run, steps = Run(contents), {"shown": shown, "following": timeline.follower is not None}
            steps["stamps"] = [payload.stamp(entry) for entry in contents.index]
            axis = axis_of(run, self._view["bins"], None if contents.windows else axis.align)
            if contents.windows and not self._run:  # it was followed from before its first rollout
                view = view | _window_view(axis)
        elif timeline:
            steps = {"news": timeline.news(0, None, math.inf), "following": False}
            steps["marks"] = self._breakdowns.of(self.run).marks
        metric = payload.metrics_of(run)[0]
        first = GridQuestion(0, -1, metric, 0, None, axis.align, axis.lo, axis.hi, axis.bins)  # type: ignore[arg-type]
        outlines = [payload.PairOutline(*pair) for pair in run.contents.pairs]
        grid = _grid(run.contents, first, outlines[:1] if can_ask and run.contents.signal.loss else outlines)
        extras = {
            "title": self.title,
            "notes": [*self._notes, *(_cautions(run.contents) if run else ())],
            "view": view,
            "places": branches.places(
                (run if held or (timeline and timeline.follower) else self.run).contents
            ),
            "live": live,
            "timeline": steps,
        }
        return Opening(payload.manifest(run, outlines) | extras, first, grid)

    def answer(self, asked: Any) -> bytes:
        """Raises InputError for anything that the page would not ask."""
        contents, timeline = self.run.contents, self.timeline
        try:
            if timeline and isinstance(asked, dict) and "rollouts" in asked:
                about = msgspec.convert(asked, About)
                contents, question = timeline.named(about.rollouts), about.question
            else:
                question = msgspec.convert(asked, Question)
            if isinstance(question, GridQuestion):
                return pack(_grid(contents, question))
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
                return self.opening(can_ask=True, scope=question)
            if isinstance(question, NewsQuestion):
                if timeline is None:
                    raise InputError("This run has no training steps, and the explorer is not following it.")
                return pack(timeline.news(question.since, question.shown), mostly_text=True)
            if isinstance(question, BreakdownsQuestion):
                return pack(self._breakdowns.of(self.run), mostly_text=True)
            if isinstance(question, Request):
                if self._live is None:
                    raise InputError(
                        "This explorer was opened without models, so it cannot ask them anything."
                    )
                if timeline and isinstance(question, Work):  # it counts rows in the whole run
                    numbers = [entry.rollout for entry in self.run.contents.index]
                    question.row = numbers.index(contents.index[question.row].rollout)
                return pack(self._live.answer(question))
            entry = contents.index[question.row]
            if isinstance(question, ThumbnailQuestion):
                fitting = [p for p in pictures_in(entry.read(Detail.LOGPROBS)) if p.digest == question.digest]
                return pack(thumbnail(fitting[0]))
            if isinstance(question, ContinuationQuestion):
                return pack((entry.read(Detail.TOP_TOKENS).branch_texts or [])[question.index])
        except (msgspec.ValidationError, IndexError) as error:
            raise InputError(f"{_UNFIT}: {error}") from error
        if isinstance(question, BranchesQuestion):
            return pack(branches.of_rollout(entry, contents.verdicts, branches.SENT_CHARACTERS))
        if question.part == "tokens":
            return pack(payload.tokens([entry.read(Detail.AMOUNTS)], contents))
        if question.part == "details":
            return pack(payload.details(entry.read(Detail.LOGPROBS), contents))
        return pack(payload.alternatives(entry.read(Detail.TOP_TOKENS), contents))


def _grid(
    contents: Contents, asked: GridQuestion, outlines: Sequence[payload.PairOutline] = ()
) -> dict[str, Any]:
    """Fills `outlines` on the way, which spares a second scan of the run."""
    within = asked.lo < asked.hi and (asked.align != "relative" or 0 <= asked.lo < asked.hi <= WHOLE)
    signal, of_trainer = contents.signal, asked.metric.startswith(trainer_values.PREFIX)
    known = of_trainer or asked.metric in ((*METRICS, *OF_LOSS) if signal.loss else METRICS)
    if not known or asked.segment not in (None, *SEGMENTS) or not within:
        raise InputError(f"{_UNFIT}: the metric, segment or range is unknown.")
    pairs = [*contents.pairs, STUDENT_PAIR]
    measure = Measure(asked.metric, pairs[asked.pair], asked.tie, pairs[asked.baseline], signal)
    if of_trainer:
        measure = trainer_values.TrainerValue(
            asked.metric.removeprefix(trainer_values.PREFIX), STUDENT_PAIR, 0
        )

    def whole_rollouts() -> Iterator[tuple[Rollout, slice]]:
        for record in contents.records(Detail.AMOUNTS if of_trainer else detail_for(asked.metric)):
            for outline in outlines:
                outline.add(record, signal)
            yield record, slice(0, record.n_tokens)

    grid = bin_measure(
        whole_rollouts(), Axis(asked.align, asked.lo, asked.hi, asked.bins), measure, asked.segment
    )
    if of_trainer:
        return vars(grid) | {"mean": Exact(grid.mean), "extreme": Exact(grid.extreme)}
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
    """Open the explorer in a notebook: a heatmap of the run, and each rollout's coloured text.

    Rollouts are fetched from the kernel as you open them, so the run can be of any size. A saved notebook
    keeps a picture of the first heatmap. This needs the `notebook` extra.

    Args:
        run: The run to show. With `run.first(k)` or `run.last(k)`, the explorer opens on those tokens.
        n_bins: The number of columns in the heatmap.
        align: How the rollouts are lined up. "relative", the default, stretches them to the same width.
            "start" lines up their first tokens, and "end" their last.
        tie: A delta within this many nats of 0 counts as a tie, and gets no colour.
        session: The result of `tw.connect`. With it, you can continue a rollout from any token and try
            hints in the explorer.

    Returns:
        A widget, which appears when it is a cell's last value. Its `selection()` gives the tokens in view
        as a DataFrame, and its `run` is the run with the continuations and hints that you added.

    Example:
        >>> explorer = tw.explore(tw.sample().last(64))
        >>> tokens = explorer.selection()  # in a later cell, after you have filtered or zoomed
    """
    check_run(run)
    if importlib.util.find_spec("anywidget") is None:
        raise missing_extra("The notebook widget", "notebook")
    from tokenwin.views.explorer.widget import ExplorerWidget

    if session is not None and not hasattr(session, "branch"):
        raise InputError(
            f"`session` must be the result of tw.connect(...), but it is a {type(session).__name__}."
        )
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
