"""`heatmap`: rollouts by position, as a Plotly figure for a notebook or a paper."""

from typing import Any

import numpy as np
import plotly.graph_objects as go

from tokenwin.analysis.bins import Axis, Grid, axis_of, bin_values
from tokenwin.errors import InputError
from tokenwin.run.delta import DEFAULT_TIE, check_tie
from tokenwin.run.records import Detail, Pair
from tokenwin.run.run import Run, check_run
from tokenwin.run.signal import Signal
from tokenwin.text.pieces import token_texts
from tokenwin.views.charts.paper_chart import Chart
from tokenwin.views.charts.style import X_TITLES, plotly_text, stacked, styled, titled
from tokenwin.views.choice import Names, featured_pairs
from tokenwin.views.theme import LIGHT, TOKEN_SCALE, directions, diverging, places_for, scale_for

_TEXT_ROWS, _TEXT_COLUMNS = 40, 32  # up to this size, a cell has room for its token


def heatmap(
    run: Run,
    n_bins: int = 200,
    *,
    teacher: Names = None,
    context: Names = None,
    align: str | None = None,
    tie: float = DEFAULT_TIE,
) -> Chart:
    """Draw the mean delta by rollout and position: red where the teacher raises tokens, blue where it lowers.

    Unscored tokens and misaligned rollouts are grey. Several pairs get a panel each, on one colour scale.

    Args:
        run: The run. Its `where`, `first`, `last`, `minus` and `with_loss` all apply.
        n_bins: How many columns the positions fall into.
        teacher: A teacher's name. The first pair that fits is drawn, or all that fit a list of names.
        context: A context's name, or a list of names.
        align: "relative" for shares of each rollout's length, "start" or "end". After `first` or `last` the
            default is that end, with one token in each bin.
        tie: Means within this many nats of 0 get the neutral colour.

    Returns:
        A Plotly figure. Its `save(path, width="column")` writes it for a paper.

    Example:
        >>> chart = tw.heatmap(tw.sample().last(16), teacher="self", context=["answer_only", "wrong_answer"])
    """
    check_run(run)
    if not len(run):
        raise InputError("This run has no rollouts to draw. Check your `where`.")
    pairs, axis = featured_pairs(run.contents, teacher, context), axis_of(run, n_bins, align)
    signal = run.contents.signal
    tie, grids = check_tie(tie) * signal.scale, {pair: _grid(run, axis, pair) for pair in pairs}
    if _is_by_token(axis):
        scale = max(TOKEN_SCALE * signal.scale, 2 * tie)
    else:
        scale = scale_for(np.stack([grid.mean for grid in grids.values()]), tie, signal.scale)
    panels = [_panel(run, axis, pair, grid, tie, scale) for pair, grid in grids.items()]
    for panel in panels[1:]:
        panel.data[0].showscale = False
    return stacked(panels)


def _is_by_token(axis: Axis) -> bool:
    return axis.align != "relative" and axis.width == 1


def _grid(run: Run, axis: Axis, pair: Pair) -> Grid:
    signal = run.contents.signal
    grid = bin_values(run.contents.spans(Detail.LOGPROBS), axis, signal.word, pair, 0, signal=signal)
    grid.mean[[record.misaligned for record in run.contents.index]] = np.nan
    return grid


def _panel(run: Run, axis: Axis, pair: Pair, grid: Grid, tie: float, scale: float) -> Chart:
    records, signal = run.contents.index, run.contents.signal
    word, single = signal.word, _is_by_token(axis)
    place = {"x": axis.centres(), "y": [str(record.rollout) for record in records], "hoverongaps": False}
    where = "rollout %{y}, position %{x}"
    words = _cell_texts(run, axis, grid) if single else {"customdata": grid.finite}
    detail = f"%{{customdata}}<br>{word}" if single else f"%{{customdata}} tokens<br>mean {word}"
    figure = go.Figure(
        go.Heatmap(
            z=np.where(np.isfinite(grid.mean), grid.mean, np.nan),
            zmin=-scale,
            zmax=scale,
            colorscale=diverging(tie, scale),
            colorbar=_colorbar(scale, word if single else f"mean {word}", signal),
            hovertemplate=f"{where}<br>{detail} %{{z:+.{places_for(signal.scale)}f}}<extra></extra>",
            **place,
            **words,
        )
    )
    lowest, highest = (
        ("infinite push down", "infinite push up")
        if signal.loss
        else (
            f"probability zero for the {who}"
            for who in ("teacher", "control" if signal.control else "student")
        )
    )
    others = {
        "unscored or misaligned": ((grid.total > 0) & np.isnan(grid.mean), LIGHT["unscored"]),
        lowest: (np.isneginf(grid.mean), LIGHT["lowers"][-1]),
        highest: (np.isposinf(grid.mean), LIGHT["raises"][-1]),
    }
    for name, (cells, colour) in others.items():
        if cells.any():
            figure.add_heatmap(
                z=np.where(cells, np.float32(1), np.nan),
                colorscale=[(0, colour), (1, colour)],
                showscale=False,
                showlegend=True,
                name=name,
                hovertemplate=f"{where}<br>{name}<extra></extra>",
                **place,
            )
    chart = styled(figure, titled(f"Teacher: {pair}", signal), X_TITLES[axis.align], "rollout")
    chart.update_layout(
        xaxis={"ticksuffix": "%" if axis.align == "relative" else ""},
        yaxis={"type": "category", "autorange": "reversed", "nticks": 25},
        height=int(np.clip(130 + 20 * len(records), 320, max(700, min(130 + len(records), 1200)))),
    )
    return chart


def _colorbar(scale: float, title: str, signal: Signal) -> dict[str, Any]:
    lowers, raises = directions(signal)
    labels = [f"\u2212{scale:g} {plotly_text(lowers)}", "0", f"+{scale:g} {plotly_text(raises)}"]
    unit = "" if signal.loss else ", nats"
    return {
        # The unseen second line keeps it off the top label. A blank one would take no room.
        "title": f'{title}{unit}<br><span style="opacity:0">.</span>',
        "tickvals": [-scale, 0, scale],
        "ticktext": labels,
        "thickness": 14,
        "outlinewidth": 0,
    }


def _cell_texts(run: Run, axis: Axis, grid: Grid) -> dict[str, Any]:
    texts = np.full(grid.mean.shape, "", object)
    for row, (record, span) in enumerate(run.contents.spans(Detail.LOGPROBS)):
        if record.byte_len is not None:
            starts, ends = axis.ranges(record.n_tokens, span)
            texts[row, starts < ends] = (
                token_texts(record.data, record.byte_len).take(starts[starts < ends]).to_pylist()
            )
    options: dict[str, Any] = {"customdata": [[plotly_text(text) for text in row] for row in texts]}
    if len(run) <= _TEXT_ROWS and axis.columns <= _TEXT_COLUMNS:
        room, words = 120 // axis.columns, [[text.strip(" ") for text in row] for row in texts]
        options["text"] = [
            [plotly_text(t if len(t) <= room else t[: room - 1] + "\u2026") for t in row] for row in words
        ]
        options |= {"texttemplate": "%{text}", "textfont": {"size": 10}}
    return options
