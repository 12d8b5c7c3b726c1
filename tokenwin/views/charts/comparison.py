"""The chart of several runs side by side."""

import pandas as pd
import plotly.graph_objects as go

from tokenwin.analysis.comparing.sides import ALL
from tokenwin.analysis.metrics import NO_THRESHOLD
from tokenwin.errors import InputError
from tokenwin.run.records import Pair
from tokenwin.views.charts.paper_chart import Chart
from tokenwin.views.charts.style import (
    error_bars,
    plotly_text,
    series_colour,
    styled,
)
from tokenwin.views.choice import Names, among, rows_of


def compare_chart(
    comparison: pd.DataFrame, metric: str = "accuracy", *, teacher: Names = None, context: Names = None
) -> Chart:
    """Draw one metric across the runs of a comparison, with 95% intervals.

    Args:
        comparison: The table that `compare` returns.
        metric: A name in its `metric` column.
        teacher: A teacher's name, or a list of names. The default is every teacher.
        context: A context's name, or a list of names. The default is every context.

    Returns:
        A Plotly figure. Its `save(path, width="column")` writes it for a paper.

    Example:
        >>> chart = tw.compare_chart(tw.compare(tw.sample("training")), "mean_delta")
    """
    if not isinstance(comparison, pd.DataFrame):
        raise InputError(
            "compare_chart takes the table that compare returns, as in tw.compare_chart(tw.compare(runs))."
        )
    table, figure = comparison[comparison["metric"] == metric], go.Figure()
    if table.empty:
        raise InputError(
            f"The comparison has no metric {metric!r}. It has: {', '.join(comparison['metric'].unique())}."
        )
    if teacher is not None or context is not None:
        known = comparison[["teacher", "context"]].dropna().drop_duplicates().itertuples(index=False)
        table = rows_of(table, among([Pair(*pair) for pair in known], teacher, context))
        if table.empty:
            raise InputError(f"The comparison has no {metric} for that teacher and context. Choose another.")
    stepped = table["step"].nunique() == table["run"].nunique()  # runs of one step would hide each other
    series = table.fillna({"teacher": "", "context": "", "control": ""}).groupby(
        ["source", "teacher", "context", "control"], sort=False
    )
    for i, ((source, scorer, hint, control), rows) in enumerate(series):
        parts = [
            f"{scorer} / {hint}" if scorer else "student",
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
    empty = (
        "The rewards are not pass or fail.<br>Draw mean_reward, or set a threshold with right_above."
        if unjudged
        else None
    )
    return styled(figure, title, "step" if stepped else "", empty=empty)
