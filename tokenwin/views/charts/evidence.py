"""Charts that test a teacher: against the rollouts' outcomes, and against its controls."""

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from tokenwin.analysis.metrics import metrics
from tokenwin.analysis.slope import STEP
from tokenwin.analysis.summary import Table, tables_of
from tokenwin.run.contents import Contents
from tokenwin.run.delta import DEFAULT_TIE
from tokenwin.run.records import Pair
from tokenwin.run.run import Run
from tokenwin.run.signal import PLAIN, Signal
from tokenwin.run.verdicts import Verdicts
from tokenwin.views.charts.paper_chart import Chart
from tokenwin.views.charts.style import (
    error_bars,
    measured,
    plotly_text,
    series_colour,
    styled,
    titled,
)
from tokenwin.views.choice import Names, chosen_pairs, narrowed, rows_of
from tokenwin.views.theme import LIGHT

_SLOPES = {
    "reward_slope": "all tokens",
    "reward_slope_reasoning": "the reasoning",
    "reward_slope_answer": "the final answer",
}


def outcome_chart(run: Run, *, teacher: Names = None, context: Names = None) -> Chart:
    """Draw each rollout's mean delta, with right rollouts beside wrong ones.

    Where the rewards are not pass or fail, it draws the mean delta against the reward.

    Args:
        run: The run. Its `where`, `first`, `last`, `minus` and `with_loss` all apply.
        teacher: A teacher's name, or a list of names. The default is every teacher.
        context: A context's name, or a list of names. The default is every context.

    Returns:
        A Plotly figure. Its `save(path, width="column")` writes it for a paper.

    Example:
        >>> chart = tw.outcome_chart(tw.sample(), context="answer_only")
    """
    run = narrowed(run, teacher, context)
    return draw_outcome(tables_of(run, DEFAULT_TIE)[1], run.contents)


def draw_outcome(tables: dict[Pair, Table], contents: Contents) -> Chart:
    if contents.verdicts.rewards_only:
        return _draw_by_reward(tables, contents.signal)
    return _draw_by_verdict(tables, contents.verdicts, contents.signal)


def _draw_by_reward(tables: dict[Pair, Table], signal: Signal) -> Chart:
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
    figure.update_yaxes(zeroline=True).update_layout(showlegend=True)
    title = titled(f"Mean {signal.word} by reward", signal)
    return styled(figure, title, "a rollout's reward", f"its mean {measured(signal)}")


def _draw_by_verdict(tables: dict[Pair, Table], verdicts: Verdicts, signal: Signal) -> Chart:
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
                fillcolor=None
                if outcome == "right"
                else "rgba(0,0,0,0)",  # which tells them apart in greyscale
                customdata=numbers,
                hovertemplate="rollout %{customdata}: %{x:+.3g}",
                **points,
            )
    figure.update_layout(boxmode="group").update_yaxes(autorange="reversed").update_xaxes(zeroline=True)
    title = titled("Right and wrong rollouts", signal)
    return styled(figure, title, f"a rollout's mean {measured(signal)}", rows=2 * len(tables))


def draw_slopes(table: pd.DataFrame, signal: Signal) -> Chart:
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
    title = titled("What a 10% step does to the reward", signal)
    return styled(figure, title, "change in expected reward", rows=2 * len(rows))


def contrast_chart(run: Run, *, teacher: Names = None, context: Names = None) -> Chart:
    """Draw how far each control moves tokens, as a share of how far the hint does, with 95% intervals.

    Args:
        run: The run. Its `where`, `first`, `last`, `minus` and `with_loss` all apply.
        teacher: A teacher's name, or a list of names. The default is every teacher.
        context: A hint's context, or a list of them. Each is drawn against all of its controls.

    Returns:
        A Plotly figure. Its `save(path, width="column")` writes it for a paper.

    Example:
        >>> chart = tw.contrast_chart(tw.sample(), teacher="self")
    """
    if teacher is None and context is None:
        return draw_contrasts(metrics(run), run.contents.signal)
    # The controls are pairs too, so the whole run is measured.
    pairs = chosen_pairs(run.contents, teacher, context)
    return draw_contrasts(rows_of(metrics(run), pairs), run.contents.signal)


def draw_contrasts(table: pd.DataFrame, signal: Signal = PLAIN) -> Chart:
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
    why_none = (
        f"The control {plotly_text(signal.control)} is already subtracted.<br>Draw the run without minus."
        if signal.control
        else "No hint here has a control.<br>Score one with --context wrong_answer or other_solution."
    )
    return styled(
        figure,
        titled("Controls against the hint", signal),
        "how far the control moves tokens; 100% is as far as the hint",
        rows=2 * len(rows),
        empty=None if len(rows) else why_none,
    )
