"""The one look of every Plotly figure."""

from typing import Any

import pandas as pd
import plotly.graph_objects as go

from tokenwin.text.literal import literal
from tokenwin.views.theme import FONT, LIGHT

X_TITLES = {
    "relative": "position, as a share of the rollout",
    "start": "position",
    "end": "position from the end",
}
# Told apart by colour-blind readers, and none is the red or the blue that mean raised and lowered.
_SERIES = ("#5b4a9e", "#e69f00", "#1a9c7a", "#7f7f7f", "#cc79a7", "#8c6d31", "#63b8c7", "#1c1f24")
# Plotly reads tags, entities, $maths$ and %{fields} in any text.
_ENTITIES = {ord(c): f"&#{ord(c)};" for c in "<>&$%"} | {ord("\n"): "\u21b5", ord("\t"): "\u21e5"}


def plotly_text(text: str) -> str:
    """`text` such that Plotly shows it as it is."""
    return literal(text).translate(_ENTITIES)


def series_colour(index: int) -> str:
    return _SERIES[index % len(_SERIES)]


def error_bars(rows: pd.DataFrame, value: str) -> dict[str, Any]:
    above, below = (rows["high"] - rows[value]).tolist(), (rows[value] - rows["low"]).tolist()
    return {"array": above, "arrayminus": below, "thickness": 1, "width": 2, "color": LIGHT["ink"]}


def styled(
    figure: go.Figure, title: str, x: str, y: str = "", *, rows: int = 0, empty: str | None = None
) -> go.Figure:
    """`rows` is how many lines of labels must fit down the side. `empty` says why nothing is drawn."""
    if empty or not figure.data:
        figure.add_annotation(
            text=empty or "Nothing is scored here.", xref="paper", yref="paper", x=0.5, y=0.5, showarrow=False
        )
        figure.update_xaxes(visible=False).update_yaxes(visible=False)
    side_by_side = 1 if any(len(trace.name or "") > 30 for trace in figure.data) else 2
    legend_lines = len(figure.data) // side_by_side if len(figure.data) > 1 else 0
    return figure.update_layout(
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
