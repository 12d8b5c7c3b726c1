"""Charts over the steps of training."""

from collections.abc import Sequence

import pandas as pd
import plotly.graph_objects as go
from plotly.colors import hex_to_rgb

from tokenwin.analysis.curves import CURVE_NAMED, curves, curves_table
from tokenwin.analysis.training.changes import Training
from tokenwin.errors import InputError
from tokenwin.run.run import Run
from tokenwin.run.signal import Signal
from tokenwin.views.style import plotly_text, series_colour, styled
from tokenwin.views.theme import LIGHT

_FEW_STEPS = 40


def curves_chart(run: Run, curve: str = "kl") -> go.Figure:
    """One curve of the table that `curves` gives, over the steps of training, with its 95% band."""
    if curve not in CURVE_NAMED:
        raise InputError(f"There is no curve {curve!r}. Choose from: {', '.join(CURVE_NAMED)}.")
    return _drawn(curves(run), curve, run.contents.signal)


def draw_curves(training: Training) -> list[go.Figure]:
    """Every curve that moves, with a line where a breakdown began. Those that broke come first."""
    table = curves_table(training.series)
    moving = [name for name, rows in table.groupby("curve", sort=False) if rows["value"].any()]
    return [
        _drawn(
            table,
            str(name),
            training.run.contents.signal,
            [c.step for c in training.changes if c.kind.curve == name],
        )
        for name in dict.fromkeys([*(change.kind.curve for change in training.changes), *moving])
    ]


def _drawn(table: pd.DataFrame, name: str, signal: Signal, onsets: Sequence[int] = ()) -> go.Figure:
    curve, figure = CURVE_NAMED[name], go.Figure()
    table = table[table["curve"] == name].fillna({"teacher": "", "context": ""})
    for i, ((teacher, context), rows) in enumerate(
        pairs := table.groupby(["teacher", "context"], sort=False)
    ):
        label, steps = plotly_text(f"{teacher} / {context}" if teacher else "student"), rows["step"].tolist()
        low, high = (rows[bound].fillna(rows["value"]).tolist() for bound in ("low", "high"))
        figure.add_scatter(
            x=steps + steps[::-1],
            y=low + high[::-1],
            fill="toself",
            fillcolor="rgba({},{},{},0.18)".format(*hex_to_rgb(series_colour(i))),
            mode="none",
            hoverinfo="skip",
            showlegend=False,
            legendgroup=label,
        )
        figure.add_scatter(
            x=steps,
            y=rows["value"].tolist(),
            name=label,
            legendgroup=label,
            showlegend=len(pairs) > 1,
            mode="lines+markers" if len(steps) <= _FEW_STEPS else "lines",
            line={"color": series_colour(i), "width": 1.5},
            hovertemplate="step %{x}: %{y:.3g}",
        )
    for step in onsets:
        figure.add_vline(step, line={"color": LIGHT["ink"], "dash": "dot", "width": 1}, opacity=1)
    figure.update_yaxes(tickformat=".0%" if curve.unit == "share" else None)
    title = curve.label + (f" ({signal.label})" if curve.of_pair and name != "kl" and signal.label else "")
    return styled(figure, title, "step", curve.unit, empty=None if len(table) else "No step has this figure.")
