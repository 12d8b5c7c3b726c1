"""Charts of the deltas: by position, by size, by kind of token and by token, and as weights."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from tokenwin.analysis.batch import batches
from tokenwin.analysis.bins import axis_of
from tokenwin.analysis.bootstrap import ratio
from tokenwin.analysis.breakdown import breakdown
from tokenwin.analysis.profile import profile_with_intervals
from tokenwin.analysis.vocabulary import pushed_tokens
from tokenwin.analysis.weights import advantage_weights
from tokenwin.run.delta import DEFAULT_TIE, check_tie
from tokenwin.run.entries import batched
from tokenwin.run.records import Detail, Pair
from tokenwin.run.run import Run, check_run
from tokenwin.run.signal import Signal
from tokenwin.views.charts.paper_chart import Chart
from tokenwin.views.charts.style import (
    X_TITLES,
    band,
    error_bars,
    measured,
    plotly_text,
    series_colour,
    stacked,
    styled,
    titled,
)
from tokenwin.views.choice import Names, featured_pairs, narrowed
from tokenwin.views.theme import LIGHT

_RAISED, _LOWERED = LIGHT["raises"][2], LIGHT["lowers"][2]
_DELTA_EDGES = (0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20)
_FEW_TOKENS = 10


def profile_chart(
    run: Run, n_bins: int = 50, *, align: str | None = None, teacher: Names = None, context: Names = None
) -> Chart:
    """Draw the mean delta by position, with a 95% band, for each teacher and context.

    Args:
        run: The run. Its `where`, `first`, `last`, `minus` and `with_loss` all apply.
        n_bins: How many bins the positions fall into.
        align: "relative" for shares of each rollout's length, "start" or "end". After `first` or `last` the
            default is that end, with one token in each bin.
        teacher: A teacher's name, or a list of names. The default is every teacher.
        context: A context's name, or a list of names. The default is every context.

    Returns:
        A Plotly figure. Its `save(path, width="column")` writes it for a paper.

    Example:
        >>> chart = tw.profile_chart(tw.sample().last(16), context="answer_only")
    """
    run = narrowed(run, teacher, context)
    align, figure, signal = axis_of(run, n_bins, align).align, go.Figure(), run.contents.signal
    series = list(_by_pair(profile_with_intervals(run, n_bins, align)))
    for name, colour, rows in series:
        figure.add_scatter(
            x=rows["position"],
            y=rows[signal.named("mean_delta")],
            name=name,
            legendgroup=name,
            mode="lines" if len(rows) > 1 else "markers",
            error_y=None if len(rows) > 1 else error_bars(rows, signal.named("mean_delta")),
            line={"color": colour, "width": 2},
            customdata=rows[["p10", "p90", "n_tokens", "n_rollouts"]],
            hovertemplate="%{y:+.3g}; 10% to 90%: %{customdata[0]:+.2g} to %{customdata[1]:+.2g}"
            "<br>%{customdata[2]} tokens of %{customdata[3]} rollouts",
        )
    figure.add_traces([band(rows, "position", colour, name) for name, colour, rows in series])
    figure.update_xaxes(ticksuffix="%" if align == "relative" else "").update_yaxes(zeroline=True)
    figure.update_layout(showlegend=True)
    title = titled(f"Mean {signal.word} {'towards the end' if align == 'end' else 'by position'}", signal)
    return styled(figure, title, X_TITLES[align], f"mean {measured(signal)}")


def delta_chart(run: Run, tie: float = DEFAULT_TIE, *, teacher: Names = None, context: Names = None) -> Chart:
    """Draw the share of tokens that has each size of delta, on a log scale that shows the tails.

    Args:
        run: The run. Its `where`, `first`, `last`, `minus` and `with_loss` all apply.
        tie: Deltas within this many nats of 0 make up the middle bin.
        teacher: A teacher's name, or a list of names. The default is every teacher.
        context: A context's name, or a list of names. The default is every context.

    Returns:
        A Plotly figure. Its `save(path, width="column")` writes it for a paper.

    Example:
        >>> chart = tw.delta_chart(tw.sample(), teacher="self")
    """
    run = narrowed(run, teacher, context)
    sizes = np.array([check_tie(tie), *(size for size in _DELTA_EDGES if size > tie)], np.float32)
    sizes *= (signal := run.contents.signal).scale
    edges, figure = np.concatenate([0 - sizes[::-1], sizes]), go.Figure()
    # A bin holds its lower edge, but a delta of exactly `tie` is a tie.
    bounds = np.concatenate([[-np.inf], -sizes[::-1], np.nextafter(sizes, np.float32(np.inf)), [np.inf]])
    totals = {pair: np.zeros(len(bounds) - 1, np.int64) for pair in run.contents.pairs}
    for batch in batches(run, Detail.LOGPROBS):
        for pair, counts in totals.items():
            values = batch.values(pair)
            counts += np.histogram(values[~np.isnan(values)], bounds)[0]
    for i, (pair, counts) in enumerate(totals.items()):
        shares = np.where(counts > 0, ratio(counts, counts.sum()), np.nan)
        figure.add_scatter(
            y=shares,
            name=plotly_text(str(pair)),
            mode="lines+markers",
            line_color=series_colour(i),
            hovertemplate="%{y:.3%} of tokens",
        )
    figure.update_xaxes(
        tickvals=np.arange(len(edges)) + 0.5,
        ticktext=[f"{edge:.3g}" for edge in edges],
        range=[-0.5, len(edges) + 0.5],
    )
    figure.update_yaxes(type="log", tickformat=".3~%", dtick=1).update_layout(showlegend=True)
    return styled(
        figure,
        titled(f"Sizes of {signal.word}", signal),
        f"{measured(signal)}: the teacher lowers to the left, raises to the right",
        "share of tokens",
    )


def breakdown_chart(run: Run, by: str = "segment", *, teacher: Names = None, context: Names = None) -> Chart:
    """Draw the mean delta of each kind of token, with 95% intervals.

    Args:
        run: The run. Its `where`, `first`, `last`, `minus` and `with_loss` all apply.
        by: "segment", "class", "entropy", "answer" or "landmark"; with several turns, "turn" or "tool".
        teacher: A teacher's name, or a list of names. The default is every teacher.
        context: A context's name, or a list of names. The default is every context.

    Returns:
        A Plotly figure. Its `save(path, width="column")` writes it for a paper.

    Example:
        >>> chart = tw.breakdown_chart(tw.sample(), "class", context="answer_only")
    """
    run = narrowed(run, teacher, context)
    return draw_breakdown(breakdown(run, by), by, run.contents.signal)


def draw_breakdown(table: pd.DataFrame, by: str, signal: Signal) -> Chart:
    """A mean of a few tokens would be the tallest bar, so beside larger groups it is only named."""
    figure, mean = go.Figure(), signal.named("mean_delta")
    solid = (table["n_tokens"] >= _FEW_TOKENS) & table["low"].notna()
    drawn = table[solid] if solid.any() else table
    for name, colour, own in _by_pair(table):
        rows = own[own.index.isin(drawn.index)]
        figure.add_bar(
            x=[group.replace(" ", "<br>", 1) if len(group) > 12 else group for group in rows["group"]],
            y=rows[mean],
            name=name,
            marker_color=colour,
            error_y=error_bars(rows, mean),
            customdata=rows[["n_tokens", "token_share", "signal_share"]],
            hovertemplate="%{y:+.3g}<br>%{customdata[0]} tokens: %{customdata[1]:.1%} of all, "
            "%{customdata[2]:.1%} of the signal",
        )
    title = {
        "class": "token class",
        "entropy": "the student's entropy, nats",
        "answer": "kind of answer",
        "landmark": "notable token",
        "tool": "use of tools",
    }.get(by, by)
    # A bar that is missing for one pair would otherwise read as 0.
    few = [
        f"{group} (for some pairs)" if group in set(drawn["group"]) else group
        for group in table["group"].drop(drawn.index).unique()
    ]
    return styled(
        figure.update_xaxes(tickangle=0).update_yaxes(zeroline=True).update_layout(showlegend=True),
        titled(f"Mean {signal.word} by {title}", signal),
        f"too few tokens to draw: {', '.join(few)}" if few else "",
        f"mean {measured(signal)}",
    )


def pushed_chart(run: Run, n: int = 12, *, teacher: Names = None, context: Names = None) -> Chart:
    """Draw the tokens that a teacher raises most and lowers most, by their summed delta.

    Args:
        run: The run. Its `where`, `first`, `last`, `minus` and `with_loss` all apply.
        n: How many tokens to draw in each direction.
        teacher: A teacher's name. The first pair that fits is drawn, or all that fit a list of names.
        context: A context's name, or a list of names.

    Returns:
        A Plotly figure. Its `save(path, width="column")` writes it for a paper.

    Example:
        >>> chart = tw.pushed_chart(tw.sample(), 8, teacher="self", context="answer_only")
    """
    check_run(run)
    pairs = featured_pairs(run.contents, teacher, context)
    table = pushed_tokens(Run(run.contents.only_pairs(pairs)), n)
    return stacked([draw_pushed(table, pair, run.contents.signal) for pair in pairs])


def draw_pushed(table: pd.DataFrame, pair: Pair, signal: Signal) -> Chart:
    rows = table[(table["teacher"] == pair.teacher) & (table["context"] == pair.context)]
    rows = rows.rename(columns={signal.named(name): name for name in ("sum_delta", "mean_delta")})
    rows = rows.sort_values("sum_delta")
    bars = go.Bar(
        x=rows["sum_delta"],
        orientation="h",
        marker_color=np.where(rows["sum_delta"] > 0, _RAISED, _LOWERED).tolist(),
        customdata=[[r.count, r.mean_delta, plotly_text(str(r.example))] for r in rows.itertuples()],
        hovertemplate="%{customdata[0]} times, mean %{customdata[1]:+.3g}<br>%{customdata[2]}<extra></extra>",
    )
    labels = [plotly_text(text.replace(" ", "\u00b7")) for text in rows["text"]]
    figure = go.Figure(bars).update_yaxes(tickvals=list(range(len(rows))), ticktext=labels, ticks="")
    empty = None if len(rows) else "No token was pushed 5 times or more."
    return styled(
        figure,
        titled(f"Most pushed by {pair}", signal),
        f"summed {measured(signal)}: lowered to the left, raised to the right",
        rows=len(rows) * 2 // 3,
        empty=empty,
    )


def weights_chart(run: Run, window: int = 32, **options: Any) -> Chart:
    """Draw a histogram of the weights that `advantage_weights` gives the tokens.

    Args:
        run: The run. Its `where`, `first`, `last` and `minus` apply. Weights never depend on a loss.
        window: How many tokens each weight's mean delta is taken over.
        **options: Those of `advantage_weights`. The first pair that fits `teacher` and `context` is drawn, or
            all that fit if either is a list of names.

    Returns:
        A Plotly figure. Its `save(path, width="column")` writes it for a paper.

    Example:
        >>> chart = tw.weights_chart(tw.sample(), 4, context="answer_only")
    """
    check_run(run)
    pairs = featured_pairs(run.contents, options.pop("teacher", None), options.pop("context", None))
    return stacked([_draw_weights(run, pair, window, options) for pair in pairs])


def _draw_weights(run: Run, pair: Pair, window: int, options: dict[str, Any]) -> Chart:
    # In groups, as the whole table takes eight times the memory of the weights.
    parts = (Run(run.contents.only(entries)) for entries in batched(run.contents.index, 1 << 20))
    weights = [
        advantage_weights(part, window, **pair._asdict(), **options)["weight"].to_numpy() for part in parts
    ]
    counts, edges = np.histogram(np.concatenate([[], *weights]), 41)
    bars = go.Bar(
        x=(edges[:-1] + edges[1:]) / 2,
        y=ratio(counts, counts.sum()),
        marker_color=series_colour(0),
        hovertemplate="%{x:.2f}: %{y:.1%}<extra></extra>",
    )
    return styled(
        go.Figure(bars).update_yaxes(tickformat=".0%"),
        titled(f"Advantage weights from {pair}", Signal(run.contents.signal.control)),
        "weight; the two ends are clipped",
        "share of tokens",
    )


def _by_pair(table: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    for i, ((teacher, context), rows) in enumerate(table.groupby(["teacher", "context"], sort=False)):
        yield plotly_text(f"{teacher} / {context}"), series_colour(i), rows
