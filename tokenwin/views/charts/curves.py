"""Charts over the steps of training."""

from collections.abc import Sequence

import pandas as pd
import plotly.graph_objects as go

from tokenwin.analysis.curves import CURVE_NAMED, curves, curves_table
from tokenwin.analysis.training.changes import Training
from tokenwin.errors import InputError
from tokenwin.run.run import Run
from tokenwin.run.signal import Signal
from tokenwin.views.charts.paper_chart import Chart
from tokenwin.views.charts.style import band, plotly_text, series_colour, styled
from tokenwin.views.choice import Names, narrowed
from tokenwin.views.theme import LIGHT

_FEW_STEPS = 40


def curves_chart(run: Run, curve: str = "kl", *, teacher: Names = None, context: Names = None) -> Chart:
    """Draw one curve over the steps of training, with its 95% band.

    Args:
        run: A run with training steps, such as the folder of a `Logger`.
        curve: A name in the `curve` column of `curves`, such as "kl", "reward", "length" or "entropy".
        teacher: A teacher's name, or a list of names. The default is every teacher.
        context: A context's name, or a list of names. The default is every context.

    Returns:
        A Plotly figure. Its `save(path, width="column")` writes it for a paper.

    Example:
        >>> chart = tw.curves_chart(tw.sample("training"), "reward")
    """
    if curve not in CURVE_NAMED:
        raise InputError(f"There is no curve {curve!r}. Choose from: {', '.join(CURVE_NAMED)}.")
    return _drawn(curves(narrowed(run, teacher, context)), curve, run.contents.signal)


def draw_curves(training: Training) -> list[Chart]:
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


def _drawn(table: pd.DataFrame, name: str, signal: Signal, onsets: Sequence[int] = ()) -> Chart:
    curve, figure = CURVE_NAMED[name], go.Figure()
    table = table[table["curve"] == name].fillna({"teacher": "", "context": ""})
    for i, ((teacher, context), rows) in enumerate(table.groupby(["teacher", "context"], sort=False)):
        label, steps = plotly_text(f"{teacher} / {context}" if teacher else "student"), rows["step"].tolist()
        figure.add_trace(band(rows, "step", series_colour(i), label))
        figure.add_scatter(
            x=steps,
            y=rows["value"].tolist(),
            name=label,
            legendgroup=label,
            showlegend=bool(teacher),
            mode="lines+markers" if len(steps) <= _FEW_STEPS else "lines",
            line={"color": series_colour(i), "width": 1.5},
            hovertemplate="step %{x}: %{y:.3g}",
        )
    for step in onsets:
        figure.add_vline(step, line={"color": LIGHT["ink"], "dash": "dot", "width": 1}, opacity=1)
    figure.update_yaxes(tickformat=".0%" if curve.unit == "share" else None)
    title = curve.label + (f" ({signal.label})" if curve.of_pair and name != "kl" and signal.label else "")
    return styled(
        figure,
        title,
        "step",
        curve.unit,
        empty=None if len(table) else "No step of this run has a value for this curve.",
    )
