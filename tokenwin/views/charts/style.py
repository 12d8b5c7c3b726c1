"""The one look of every Plotly figure."""

import itertools
from typing import Any

import pandas as pd
import plotly.graph_objects as go
from plotly.colors import hex_to_rgb
from plotly.subplots import make_subplots

from tokenwin.run.signal import Signal
from tokenwin.text.literal import literal
from tokenwin.views.charts.paper_chart import Chart
from tokenwin.views.theme import FONT, LIGHT, SERIES

X_TITLES = {
    "relative": "position, as a share of the rollout",
    "start": "position",
    "end": "position from the end",
}
# Plotly reads tags, entities, $maths$ and %{fields} in any text.
_ENTITIES = {ord(c): f"&#{ord(c)};" for c in "<>&$%"} | {ord("\n"): "\u21b5", ord("\t"): "\u21e5"}


def plotly_text(text: str) -> str:
    """`text` such that Plotly shows it as it is."""
    return literal(text).translate(_ENTITIES)


def series_colour(index: int) -> str:
    return SERIES[index % len(SERIES)]


def error_bars(rows: pd.DataFrame, value: str) -> dict[str, Any]:
    above, below = (rows["high"] - rows[value]).tolist(), (rows[value] - rows["low"]).tolist()
    return {"array": above, "arrayminus": below, "thickness": 1, "width": 2, "color": LIGHT["ink"]}


def band(rows: pd.DataFrame, x: str, colour: str, group: str) -> go.Scatter:
    """From `low` to `high`, with a gap wherever those are unknown."""
    outline: list[tuple[float | None, float | None]] = []
    points = zip(rows[x], rows["low"], rows["high"], strict=True)
    for is_known, stretch in itertools.groupby(points, lambda point: pd.notna(point[1])):
        if is_known:
            at, low, high = zip(*stretch, strict=True)
            outline += [*zip(at + at[::-1], low + high[::-1], strict=True), (None, None)]
    return go.Scatter(
        x=[point[0] for point in outline[:-1]],
        y=[point[1] for point in outline[:-1]],
        fill="toself",
        fillcolor="rgba({},{},{},0.18)".format(*hex_to_rgb(colour)),
        mode="none",
        hoverinfo="skip",
        showlegend=False,
        legendgroup=group,
    )


def styled(
    figure: go.Figure, title: str, x: str, y: str = "", *, rows: int = 0, empty: str | None = None
) -> Chart:
    """`rows` is how many lines of labels must fit down the side. `empty` says why nothing is drawn."""
    if empty or not figure.data:
        figure.add_annotation(
            text=empty or "Nothing is scored here.", xref="paper", yref="paper", x=0.5, y=0.5, showarrow=False
        )
        figure.update_xaxes(visible=False).update_yaxes(visible=False)
    names = [trace.name or "" for trace in figure.data if trace.showlegend is not False]
    side_by_side = 1 if any(len(name) > 30 for name in names) else 2
    legend_lines = len(names) // side_by_side if len(names) > 1 else 0
    chart = Chart(figure)
    chart.update_layout(
        template="simple_white",
        font={"family": FONT, "color": LIGHT["ink"], "size": 12},
        title={"text": plotly_text(title), "x": 0.01, "font_size": 15},
        xaxis={"title": x, "zerolinecolor": LIGHT["line"]},
        yaxis={"title": y, "zerolinecolor": LIGHT["line"]},
        legend={"orientation": "h", "x": 0, "y": 0, "yref": "container", "yanchor": "bottom"},
        hoverlabel={"namelength": -1},
        height=(150 + 22 * rows if rows else 340) + 20 * legend_lines,
        margin={"l": 60, "r": 20, "t": 45, "b": 50},
    )
    return chart


def stacked(charts: list[Chart]) -> Chart:
    """One above the other, each under its own title."""
    if len(charts) == 1:
        return charts[0]
    heights = [chart.layout.height - 50 for chart in charts]
    figure = Chart(
        make_subplots(
            len(charts),
            shared_xaxes=True,
            subplot_titles=[chart.layout.title.text for chart in charts],
            row_heights=heights,
            vertical_spacing=0.24 / len(charts),
        )
    )
    named: set[str | None] = {None}
    for row, chart in enumerate(charts, start=1):
        for trace in chart.data:
            figure.add_trace(trace, row=row, col=1)
            if trace.name in named:
                figure.data[-1].showlegend = False
        for note in chart.layout.annotations:  # why this one is empty
            figure.add_annotation(
                note.update(xref="x domain", yref="y domain"), row=row, col=1, exclude_empty_subplots=False
            )
        named |= {trace.name for trace in chart.data}
        figure.update_xaxes(chart.layout.xaxis, row=row).update_yaxes(chart.layout.yaxis, row=row)
        if row < len(charts):
            figure.update_xaxes(title_text="", row=row)
    shared = {name: charts[0].layout[name] for name in ("template", "font", "legend", "hoverlabel", "margin")}
    figure.update_layout(shared, height=sum(heights) + 50).update_annotations(font_size=13)
    return figure


def titled(text: str, signal: Signal) -> str:
    return text if signal.is_plain else f"{text} ({signal.label})"


def measured(signal: Signal) -> str:
    return signal.word if signal.loss else "delta, nats"
