"""The report's charts. Each takes a run and gives a Plotly figure; the `draw_` forms take its table."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from tokenwin.analysis.batch import batches
from tokenwin.analysis.bins import axis_of
from tokenwin.analysis.bootstrap import ratio
from tokenwin.analysis.breakdown import breakdown
from tokenwin.analysis.comparing.sides import ALL
from tokenwin.analysis.metrics import NO_THRESHOLD, metrics
from tokenwin.analysis.profile import profile
from tokenwin.analysis.slope import STEP
from tokenwin.analysis.summary import Table, tables_of
from tokenwin.analysis.vocabulary import pushed_tokens
from tokenwin.analysis.weights import advantage_weights
from tokenwin.errors import InputError
from tokenwin.run.contents import Contents
from tokenwin.run.delta import DEFAULT_TIE, check_tie
from tokenwin.run.entries import batched
from tokenwin.run.records import Detail, Pair
from tokenwin.run.run import Run
from tokenwin.run.signal import Signal
from tokenwin.run.verdicts import Verdicts
from tokenwin.views.style import X_TITLES, error_bars, plotly_text, series_colour, styled
from tokenwin.views.theme import LIGHT

_RAISED, _LOWERED = LIGHT["raises"][2], LIGHT["lowers"][2]
_DELTA_EDGES = (0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20)
_FEW_TOKENS = 10
_SLOPES = {
    "reward_slope": "all tokens",
    "reward_slope_reasoning": "the reasoning",
    "reward_slope_answer": "the final answer",
}


def profile_chart(run: Run, n_bins: int = 50, *, align: str | None = None) -> go.Figure:
    """Mean delta by position for each (teacher, context). Hover gives the quantiles and the counts."""
    align, figure, signal = axis_of(run, n_bins, align).align, go.Figure(), run.contents.signal
    for name, colour, rows in _by_pair(profile(run, n_bins, align=align)):
        figure.add_scatter(
            x=rows["position"],
            y=rows[signal.named("mean_delta")],
            name=name,
            mode="lines" if len(rows) > 1 else "markers",
            line={"color": colour, "width": 2},
            customdata=rows[["p10", "p90", "n_tokens", "n_rollouts"]],
            hovertemplate="%{y:+.3g}; 10% to 90%: %{customdata[0]:+.2g} to %{customdata[1]:+.2g}"
            "<br>%{customdata[2]} tokens of %{customdata[3]} rollouts",
        )
    figure.update_xaxes(ticksuffix="%" if align == "relative" else "").update_yaxes(zeroline=True)
    title = _title(f"Mean {signal.word} {'towards the end' if align == 'end' else 'by position'}", signal)
    return styled(figure, title, X_TITLES[align], f"mean {_measured(signal)}")


def delta_chart(run: Run, tie: float = DEFAULT_TIE) -> go.Figure:
    """How many tokens have each size of delta, with ties in the middle, on a log scale that shows tails."""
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
    figure.update_yaxes(type="log", tickformat=".3~%", dtick=1)
    return styled(
        figure,
        _title(f"Sizes of {signal.word}", signal),
        f"{_measured(signal)}: the teacher lowers to the left, raises to the right",
        "share of tokens",
    )


def outcome_chart(run: Run) -> go.Figure:
    """The mean deltas of right rollouts beside those of wrong ones or, where none is either, by reward."""
    return draw_outcome(tables_of(run, DEFAULT_TIE)[1], run.contents)


def draw_outcome(tables: dict[Pair, Table], contents: Contents) -> go.Figure:
    if contents.verdicts.rewards_only:
        return _draw_by_reward(tables, contents.signal)
    return _draw_by_verdict(tables, contents.verdicts, contents.signal)


def _draw_by_reward(tables: dict[Pair, Table], signal: Signal) -> go.Figure:
    figure = go.Figure()
    for i, (pair, table) in enumerate(tables.items()):
        if (chosen := np.flatnonzero(table["rewarded"] * table["all.n"])).size:
            figure.add_scatter(
                x=table["reward"][chosen].tolist(),
                y=(table["all.sum"][chosen] / table["all.n"][chosen]).tolist(),
                name=plotly_text(str(pair)),
                mode="markers",
                marker={"color": series_colour(i), "size": 5, "opacity": 0.7},
                customdata=table["rollout"][chosen].tolist(),
                hovertemplate="rollout %{customdata}: reward %{x:.4g}, mean %{y:+.3g}",
            )
    figure.update_yaxes(zeroline=True)
    title = _title(f"Mean {signal.word} by reward", signal)
    return styled(figure, title, "a rollout's reward", f"its mean {_measured(signal)}")


def _draw_by_verdict(tables: dict[Pair, Table], verdicts: Verdicts, signal: Signal) -> go.Figure:
    ungraded = "not graded" if verdicts.has_column else "no reward"
    figure = go.Figure()
    for outcome, colour in (
        ("right", LIGHT["right"]),
        ("wrong", "#c98a1b"),
        (ungraded, LIGHT["unscored"]),
    ):
        x, y, numbers = [], [], []
        for pair, table in tables.items():
            chosen = (
                table["graded"] == 0
                if outcome == ungraded
                else (table["graded"] > 0) & (table["right"] == (outcome == "right"))
            )
            chosen &= table["all.n"] > 0
            x += (table["all.sum"][chosen] / table["all.n"][chosen]).tolist()
            y += [plotly_text(str(pair))] * int(chosen.sum())
            numbers += table["rollout"][chosen].tolist()
        if x:
            points = {"boxpoints": "all" if len(x) <= 1000 else "outliers", "pointpos": 0, "jitter": 0.6}
            figure.add_box(
                x=x,
                y=y,
                name=outcome,
                orientation="h",
                marker={"color": colour, "size": 3},
                line_width=1,
                customdata=numbers,
                hovertemplate="rollout %{customdata}: %{x:+.3g}",
                **points,
            )
    figure.update_layout(boxmode="group").update_yaxes(autorange="reversed").update_xaxes(zeroline=True)
    title = _title("Right and wrong rollouts", signal)
    return styled(figure, title, f"a rollout's mean {_measured(signal)}", rows=2 * len(tables))


def draw_slopes(table: pd.DataFrame, signal: Signal) -> go.Figure:
    """From the table of metrics."""
    figure, rows = go.Figure(), table[:0]
    for i, (metric, name) in enumerate(_SLOPES.items()):
        rows = table[table["metric"] == metric].copy()
        rows[["value", "low", "high"]] *= STEP
        if rows["value"].notna().any():
            figure.add_scatter(
                x=rows["value"],
                y=[plotly_text(f"{r.teacher} / {r.context}") for r in rows.itertuples()],
                name=name,
                mode="markers",
                orientation="h",
                marker={"color": series_colour(i), "size": 7 if i else 10},
                error_x=error_bars(rows, "value") | {"color": series_colour(i)},
                hovertemplate="%{x:+.3g}",
            )
    figure.update_layout(scattermode="group", scattergap=0.35, showlegend=True)
    figure.update_yaxes(autorange="reversed", showgrid=False).update_xaxes(zeroline=True)
    title = _title("What a 10% step does to the reward", signal)
    return styled(figure, title, "change in expected reward", rows=2 * len(rows))


def contrast_chart(run: Run) -> go.Figure:
    """How far each control moves tokens, as a share of how far the hint does."""
    return draw_contrasts(metrics(run))


def draw_contrasts(table: pd.DataFrame) -> go.Figure:
    rows = table[(table["metric"] == "control_ratio") & (table["control"] != "same_as_student")]
    labels = [
        f"{plotly_text(str(r.control))} against<br>{plotly_text(f'{r.teacher} / {r.context}')}"
        for r in rows.itertuples()
    ]
    figure = go.Figure(
        go.Bar(
            x=rows["value"],
            y=labels,
            orientation="h",
            error_x=error_bars(rows, "value"),
            marker_color=series_colour(0),
            hovertemplate="%{x:.0%}<extra></extra>",
        )
    )
    figure.add_vline(1, line={"dash": "dot", "width": 1, "color": LIGHT["ink"]}, opacity=1)
    figure.update_xaxes(tickformat=".0%", rangemode="tozero").update_yaxes(autorange="reversed")
    empty = None if len(rows) else "Score with --context wrong_answer or other_solution."
    return styled(
        figure,
        "Controls against the hint",
        "how far the control moves tokens; 100% is as far as the hint",
        rows=2 * len(rows),
        empty=empty,
    )


def breakdown_chart(run: Run, by: str = "segment") -> go.Figure:
    """Mean delta for each kind of token, with 95% intervals. Hover gives its share of the signal."""
    return draw_breakdown(breakdown(run, by), by, run.contents.signal)


def draw_breakdown(table: pd.DataFrame, by: str, signal: Signal) -> go.Figure:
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
    few = [group for group in table["group"].unique() if group not in set(drawn["group"])]
    return styled(
        figure.update_xaxes(tickangle=0).update_yaxes(zeroline=True).update_layout(showlegend=True),
        _title(f"Mean {signal.word} by {title}", signal),
        f"too few tokens to draw: {', '.join(few)}" if few else "",
        f"mean {_measured(signal)}",
    )


def pushed_chart(
    run: Run, n: int = 12, *, teacher: str | None = None, context: str | None = None
) -> go.Figure:
    """The tokens that the first (teacher, context) that fits raises and lowers most in all."""
    pair = run.contents.matching(teacher, context)[0]
    return draw_pushed(pushed_tokens(Run(run.contents.only_pairs([pair])), n), pair, run.contents.signal)


def draw_pushed(table: pd.DataFrame, pair: Pair, signal: Signal) -> go.Figure:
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
        _title(f"Most pushed by {pair}", signal),
        f"summed {_measured(signal)}: lowered to the left, raised to the right",
        rows=len(rows) * 2 // 3,
        empty=empty,
    )


def weights_chart(run: Run, window: int = 32, **options: Any) -> go.Figure:
    """The spread of `advantage_weights`, which takes the same options."""
    # In groups, as the whole table takes eight times the memory of the weights.
    parts = (Run(run.contents.only(entries)) for entries in batched(run.contents.index, 1 << 20))
    weights = [advantage_weights(part, window, **options)["weight"].to_numpy() for part in parts]
    counts, edges = np.histogram(np.concatenate([[], *weights]), 41)
    bars = go.Bar(
        x=(edges[:-1] + edges[1:]) / 2,
        y=ratio(counts, counts.sum()),
        marker_color=series_colour(0),
        hovertemplate="%{x:.2f}: %{y:.1%}<extra></extra>",
    )
    pair = run.contents.matching(options.get("teacher"), options.get("context"))[0]
    return styled(
        go.Figure(bars).update_yaxes(tickformat=".0%"),
        f"Advantage weights from {pair}",
        "weight; the two ends are clipped",
        "share of tokens",
    )


def compare_chart(comparison: pd.DataFrame, metric: str = "accuracy") -> go.Figure:
    """One metric of the table that `compare` gives, across its runs, with 95% intervals."""
    if not isinstance(comparison, pd.DataFrame):
        raise InputError(
            "compare_chart draws the table that compare gives: tw.compare_chart(tw.compare(runs))."
        )
    table, figure = comparison[comparison["metric"] == metric], go.Figure()
    if table.empty:
        raise InputError(
            f"The comparison has no metric {metric!r}. It has: {', '.join(comparison['metric'].unique())}."
        )
    stepped = table["step"].nunique() == table["run"].nunique()  # runs of one step would hide each other
    series = table.fillna({"teacher": "", "context": "", "control": ""}).groupby(
        ["source", "teacher", "context", "control"], sort=False
    )
    for i, ((source, teacher, context, control), rows) in enumerate(series):
        parts = [
            f"{teacher} / {context}" if teacher else "student",
            control and f"against {control}",
            source != ALL and f"on {source}",
        ]
        figure.add_scatter(
            x=rows["step"] if stepped else [plotly_text(name) for name in rows["run"]],
            y=rows["value"],
            name=plotly_text(" ".join(map(str, filter(None, parts)))),
            mode="lines+markers" if stepped else "markers",
            marker={"color": series_colour(i), "size": 8},
            error_y=error_bars(rows, "value") | {"color": series_colour(i)},
        )
    figure.update_layout(scattermode="overlay" if stepped else "group", scattergap=0.7, showlegend=True)
    figure.update_xaxes(
        type="linear" if stepped else "category",
        categoryarray=[plotly_text(name) for name in table["run"].unique()],
    )
    title = metric.replace("_", " ").capitalize().replace("Auroc", "AUROC").replace(" kl", " KL")
    unjudged = (table["note"] == NO_THRESHOLD).all()
    empty = "The rewards are not pass or fail.<br>Draw mean_reward, or use right_above." if unjudged else None
    return styled(figure, title, "step" if stepped else "", empty=empty)


def _title(text: str, signal: Signal) -> str:
    return text if signal.is_plain else f"{text} ({signal.label})"


def _measured(signal: Signal) -> str:
    return signal.word if signal.loss else "delta, nats"


def _by_pair(table: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    for i, ((teacher, context), rows) in enumerate(table.groupby(["teacher", "context"], sort=False)):
        yield plotly_text(f"{teacher} / {context}"), series_colour(i), rows
