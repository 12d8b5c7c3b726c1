"""`Chart`: a Plotly figure that can also save itself at the size of a paper's column."""

import html
import math
import re
import textwrap
from collections import Counter
from typing import Any

import plotly.graph_objects as go
from rich.cells import cell_len

from tokenwin import files
from tokenwin.views import image
from tokenwin.views.paper import SANS, Width, inches_of, output_path
from tokenwin.views.theme import SERIES

# Drawn larger and scaled down, since Plotly's legends and ticks have least sizes that suit a screen.
_PER_INCH = 144
_FONT, _TITLE_FONT = 14, 16  # which makes them 7 and 8 points
_LINE, _CHARACTER = 18, 7  # the height of a line of text, and about the width of a letter
_LEGEND_LINE, _LEGEND_KEY = 21, 50
_RIGHT = 20
_LAST_CLAUSE = re.compile(r"(?:(?<=[:;]) | (?=\())(?!.*(?:[:;] | \())")
_LONGEST_LABEL = 22  # characters of a line beside the plot
_LETTER = r"(?:&#\d+;|.)"  # an entity is one
# What tells the series apart without their colours.
_DASHES = (
    "solid",
    "8px,4px",
    "2px,3px",
    "10px,3px,2px,3px",
    "16px,4px",
    "4px,7px",
    "8px,3px,2px,3px,2px,3px",
    "2px,2px,2px,8px",
)
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "x", "triangle-down", "cross", "star")


class Chart(go.Figure):  # type: ignore[misc]
    """A Plotly figure, as every chart of tokenwin is. It adds `save`."""

    def save(self, path: files.PathLike, *, width: Width = None) -> None:
        """Write the chart at its printed size, with 7-point text. This needs the `images` extra.

        Args:
            path: A name that ends in .pdf, .svg or .png.
            width: "column" (3.25 inches, the default), "page" (6.75 inches) or a number of inches.

        Example:
            >>> tw.profile_chart(tw.sample(), teacher="self").save("profile.pdf")  # doctest: +SKIP
        """
        inches, target = inches_of(width), output_path(path, image.SUFFIXES, image.SUFFIXES)
        figure = for_paper(self, inches)
        data = image.drawn(figure, target, inches)
        with files.replacing(target) as file:
            file.write(data)


def for_paper(chart: go.Figure, inches: float) -> go.Figure:
    """A copy, laid out for that width."""
    figure, width = go.Figure(chart), round(inches * _PER_INCH)
    _bars_as_points(figure)
    _tell_apart(figure)
    figure.update_traces(boxpoints="outliers", selector={"type": "box"})  # more points would hide the boxes
    left, rows = _fit_side_labels(figure, width)
    room, panels = width - left - _RIGHT, len(list(figure.select_yaxes()))
    for note in figure.layout.annotations:  # the titles of panels, or why the chart is empty
        note.update(text=_wrapped(note.text, room), font_size=_FONT)
    title = _wrapped(figure.layout.title.text, width * _FONT / _TITLE_FONT)
    headings = [note.text for note in figure.layout.annotations if panels > 1]
    top = 14 + (_LINE + 3) * _n_lines(title or next(iter(headings), ""))

    # Downwards from the plot come the ticks, the axis's title, the colour bar and the legend.
    bottom = 32 + _fit_bottom_labels(figure, room, left)
    for axis in figure.select_xaxes():
        axis.title.text = _wrapped(axis.title.text, room)
    bottom += _LINE * max(_n_lines(axis.title.text) for axis in figure.select_xaxes())
    legend = _fit_legend(figure, width)
    rows = rows or _rows_of_tokens(figure)
    plot = max(rows or panels * round(min(0.52 * width, 280)), legend)  # Plotly crops a taller legend
    bottom += _fit_heatmaps(figure, room, -bottom / plot)

    axes = {"title_font_size": _FONT, "title_standoff": 5, "ticklen": 4}
    figure.update_xaxes(**axes).update_yaxes(**axes)
    if title:  # Plotly's own sits higher or lower by its number of lines
        place = {"x": 0, "xanchor": "left", "xshift": 1 - left, "y": 1, "yanchor": "bottom", "yshift": 9}
        figure.add_annotation(
            place,
            text=title,
            xref="paper",
            yref="paper",
            align="left",
            font_size=_TITLE_FONT,
            showarrow=False,
        )
    return figure.update_layout(
        width=width,
        height=top + plot + bottom + legend,
        font={"family": SANS, "size": _FONT, "color": "#000000"},
        title_text="",
        showlegend=bool(legend),
        legend={"x": (4 - left) / room, "yref": "paper", "y": -bottom / plot, "yanchor": "top"},
        margin={"l": left, "r": _RIGHT, "t": top, "b": bottom + legend, "autoexpand": False},
    )


def _bars_as_points(figure: go.Figure) -> None:
    """Grouped bars differ only in colour, and hatching blurs in a PDF. Points can differ in shape."""
    grouped = [trace for trace in figure.data if trace.type == "bar" and trace.name]
    if grouped and len(grouped) == len(figure.data):
        figure.data = []
        for bar in grouped:
            marker = {"color": bar.marker.color, "size": 8}
            error = bar.error_y.to_plotly_json() | {"color": bar.marker.color}
            figure.add_scatter(x=bar.x, y=bar.y, name=bar.name, mode="markers", marker=marker, error_y=error)
        figure.update_layout(scattermode="group", scattergap=0.35).update_yaxes(rangemode="tozero")


def _tell_apart(figure: go.Figure) -> None:
    """For a greyscale print, each series gets a dash and a marker, unless the user has chosen them."""
    uses: Counter[str] = Counter()  # with many pairs, the colours come round again
    for trace in figure.select_traces({"type": "scatter"}):
        if isinstance(colour := trace.line.color or trace.marker.color, str) and colour in SERIES:
            i = (SERIES.index(colour) + uses[colour]) % len(SERIES)
            uses[colour] += 1
            trace.line.dash = trace.line.dash or _DASHES[i]
            trace.marker.symbol = _SYMBOLS[i] if trace.marker.symbol is None else trace.marker.symbol


def _fit_side_labels(figure: go.Figure, width: int) -> tuple[int, int]:
    """The left margin and, where each label has a row, the height that those rows need."""
    lying = [t for t in figure.data if t.type != "heatmap" and t.orientation == "h" and t.y is not None]
    for trace in lying:
        trace.y = [_side_label(label, width // 2 // _CHARACTER) for label in trace.y]
    labels = list(dict.fromkeys(label for trace in lying for label in trace.y))
    axes = list(figure.select_yaxes())
    for axis in axes:  # a token may be a hundred characters long
        axis.ticktext = [_shortened(text, _LONGEST_LABEL) for text in _ticks(axis)] or None
        labels += _ticks(axis)
    if not labels:
        return 74, 0
    pitch = max(_LINE * max(map(_n_lines, labels)), 16 * len(lying)) + (12 if lying else 0)
    return max(map(_width, labels)) + 14, max(pitch * len(labels) + 64 * (len(axes) - 1), 80)


def _side_label(label: str, letters: int) -> str:
    lines = (line.replace(" / ", " /<br>") if len(line) > _LONGEST_LABEL else line for line in _lines(label))
    return _broken("<br>".join(lines), letters)


def _fit_bottom_labels(figure: go.Figure, room: int, left: int) -> int:
    """Slant the labels that would run together, and give the height that this adds."""
    named = [t for t in figure.data if t.x is not None and len(t.x) and isinstance(t.x[0], str)]
    labels = set(_ticks(figure.layout.xaxis) or (label for trace in named for label in trace.x))
    if not labels:
        return 0
    if (max(map(_width, labels)) + 4) * len(labels) <= room:
        figure.update_xaxes(tickangle=0)
        return _LINE * (max(map(_n_lines, labels)) - 1)
    for trace in named:
        trace.x = [label.replace("<br>", " ") for label in trace.x]
    widest = max(_width(label.replace("<br>", " ")) for label in labels)
    pitch, first = room / len(labels), _width(named[0].x[0]) if named else 0
    steep = pitch < 1.5 * _LINE or 0.77 * first > left + pitch / 2  # it would cross the left edge
    figure.update_xaxes(tickangle=-90 if steep else -40)
    return max(round(widest * (1 if steep else 0.65)) - 8, 0)


def _rows_of_tokens(figure: go.Figure) -> int:
    """The height that heatmaps need if their cells hold text."""
    return sum(
        _LINE * max(len(t.y), 3) + 40 for t in figure.data if t.type == "heatmap" and t.text is not None
    )


def _fit_heatmaps(figure: go.Figure, room: int, below: float) -> int:
    """Lay the colour bar under the plot, and give its height. `below` is in heights of the plot."""
    heatmaps = list(figure.select_traces({"type": "heatmap"}))
    if not heatmaps:
        return 0
    figure.update_yaxes(nticks=12)
    bar = heatmaps[0].colorbar
    bar.update(orientation="h", y=below, yanchor="top", len=0.66, thickness=10, ypad=7, tickangle=0)
    bar.title.update(text="".join(_lines(bar.title.text)[:1]), side="top", font_size=_FONT)
    bar.ticktext = [text.replace(" ", "<br>", 1) for text in _ticks(bar)]
    for trace in heatmaps:
        if trace.text is not None:
            letters = room // len(trace.x) // _CHARACTER
            trace.text = [
                [_shortened(text, letters) if letters > 2 else "" for text in row] for row in trace.text
            ]
            trace.textfont.size = 12
    return 4 * _LINE + 14


def _fit_legend(figure: go.Figure, width: int) -> int:
    """Its height, which is 0 if there is none."""
    listed = [trace for trace in figure.data if trace.name and trace.showlegend is not False]
    if not listed or figure.layout.showlegend is False:
        return 0
    for trace in listed:
        trace.name = _wrapped(trace.name, width - _LEGEND_KEY)
    widths = [_width(trace.name) + _LEGEND_KEY for trace in listed]
    across = len(listed) if sum(widths) <= 0.9 * width else max(int(0.9 * width) // max(widths), 1)
    figure.layout.legend.update(orientation="h" if across > 1 else "v", font_size=_FONT, tracegroupgap=0)
    lines = max(_n_lines(trace.name) for trace in listed)
    return 12 + _LEGEND_LINE * lines * math.ceil(len(listed) / across)


def _wrapped(text: str | None, room: float) -> str:
    """A line that is too long breaks first before its last clause."""
    letters = max(int(room / _CHARACTER * 1.05), 10)
    wrapper = textwrap.TextWrapper(letters, break_long_words=False, break_on_hyphens=False)
    clauses = (_LAST_CLAUSE.split(line) if len(line) > letters else [line] for line in _lines(text))
    lines = (part for line in clauses for clause in line for part in wrapper.wrap(clause))
    return _broken("<br>".join(lines), letters)


def _broken(text: str, letters: int) -> str:
    """Within words too, since a teacher's name may be a long path."""
    return "<br>".join(
        part for line in _lines(text) for part in re.findall(f"{_LETTER}{{1,{letters}}}", line)
    )


def _shortened(text: str, letters: int) -> str:
    characters = re.findall(_LETTER, text)
    return text if len(characters) <= letters else "".join(characters[: letters - 1]) + "\u2026"


def _ticks(axis: Any) -> list[str]:
    return [] if axis.ticktext is None else list(map(str, axis.ticktext))


def _lines(text: str | None) -> list[str]:
    return text.split("<br>") if text else []


def _n_lines(text: str | None) -> int:
    return len(_lines(text))


def _width(text: str) -> int:
    """Capitals, digits and operators are wider than most letters, and Chinese twice as wide."""
    lines = map(html.unescape, _lines(text))
    letters = (
        cell_len(line) + 0.3 * sum(c.isupper() or c in "0123456789=+<>#%@~" for c in line) for line in lines
    )
    return math.ceil(_CHARACTER * max(letters, default=0))
