"""The widget's first heatmap as a small PNG, which a saved notebook shows when it has no kernel."""

import base64
import html
import struct
import zlib
from dataclasses import dataclass

import numpy as np

from tokenwin.run.contents import Contents
from tokenwin.text.arrays import Floats, Ints
from tokenwin.views.charts.style import X_TITLES
from tokenwin.views.explorer.viewer import Opening
from tokenwin.views.theme import LIGHT, directions, scale_for

MAX_LINES, MAX_COLUMNS = 128, 256  # past these, neighbours are averaged, which bounds the picture's size
_WIDTH, _HEIGHT, _TALLEST_LINE = 800, 320, 20  # in pixels, roughly
_SHADES = 7  # of each colour
_EMPTY, _UNSCORED, _TIE, _FIRST_SHADE = range(4)  # places in the palette

_NOTE = "This is a saved picture of the explorer's first heatmap. Run the cell to open the explorer."
# JupyterLab's "Error displaying widget", which it leaves in the output before this one.
_HIDE_ERROR = (
    "<style>.jp-OutputArea-child:has(+ .jp-OutputArea-child .tw-saved)"
    " .jp-OutputArea-output.lm-Panel:not(:has(*)) { display: none; }</style>"
)


@dataclass(frozen=True)
class SavedPicture:
    png: bytes
    title: str
    legend: str

    def mime_bundle(self, css_class: str) -> dict[str, str]:
        """As a notebook's output. A running widget hides the element of `css_class`."""
        png, title = base64.b64encode(self.png).decode(), html.escape(self.title)
        return {
            "text/plain": self.title,
            "image/png": png,
            "text/html": (
                f'<div class="tw-saved {css_class} mathjax_ignore tex2jax_ignore"><b>{title}</b><br>'
                f'<img src="data:image/png;base64,{png}" alt="{title}"><br>{html.escape(self.legend)}<br>'
                f"<i>{_NOTE}</i></div>{_HIDE_ERROR}"
            ),
        }


def saved_picture(contents: Contents, opening: Opening, tie: float) -> SavedPicture:
    """Draws the grid that `opening` already holds, so that no token is read again."""
    grid, question, signal = opening.grid, opening.question, contents.signal
    shape = (len(contents.index), -1)
    mean = grid["mean"].values.reshape(shape).copy()
    mean[[entry.misaligned for entry in contents.index]] = np.nan
    values = _pooled_mean(mean, grid["finite"].reshape(shape))
    signed = bool(contents.pairs)  # without a teacher, the values are the student's log-probs
    tie = tie * signal.scale if signed else 0
    scale = scale_for(values, tie, signal.scale)

    # As in static/palette.js, the square root spreads the small values, which are most of them.
    strength = np.sqrt(np.clip((np.abs(np.nan_to_num(values)).clip(max=scale) - tie) / (scale - tie), 0, 1))
    cells = _FIRST_SHADE + np.rint(strength * (_SHADES - 1)) + _SHADES * (values > 0)
    cells[np.abs(values) <= tie] = _TIE
    cells[np.isnan(values)] = _UNSCORED
    cells[_pooled_sum(grid["total"].reshape(shape)) == 0] = _EMPTY
    plain = [_rgb(LIGHT[name]) for name in ("paper", "unscored", "tie")]
    palette = np.vstack([*plain, _shades(LIGHT["lowers" if signed else "amount"]), _shades(LIGHT["raises"])])
    pixels = cells.astype(np.uint8).repeat(round(_WIDTH / cells.shape[1]), axis=1)
    pixels = pixels.repeat(min(round(_HEIGHT / len(cells)), _TALLEST_LINE), axis=0)

    if signed:
        lowers, raises = directions(signal)
        title = f"Mean {signal.word} for {contents.pairs[0]}"
        title += f" ({signal.label})" if signal.label else ""
        colours = f"Blue to red: \u2212{scale:g} ({lowers}) to +{scale:g} ({raises})."
    else:
        title, colours = "Mean student log-prob", f"Light to dark: 0 to \u2212{scale:g}."
    steps = {entry.step for entry in contents.index}
    if len(steps) == 1 and None not in steps:
        title += f", step {steps.pop()}"
    down = f"{len(mean):,} rollout{'s' * (len(mean) != 1)}"
    down += ", with neighbours averaged" if len(cells) < len(mean) else ""
    legend = f"Rows: {down}. Columns: {X_TITLES[question.align]}. {colours} Grey: unscored or misaligned."
    return SavedPicture(_png(pixels, palette), title, legend)


def _pooled_sum(cells: Floats | Ints) -> Floats:
    for axis, most in enumerate((MAX_LINES, MAX_COLUMNS)):
        size = cells.shape[axis]
        cells = np.add.reduceat(cells, np.arange(0, size, -(-size // most)), axis, np.float64)
    return np.asarray(cells, np.float64)


def _pooled_mean(mean: Floats, counts: Ints) -> Floats:
    """Over tokens. Where none has a finite value, an infinity keeps its sign."""
    finite = np.isfinite(mean)
    sums, tokens = _pooled_sum(np.where(finite, mean, 0) * counts), _pooled_sum(finite * counts)
    infinities = _pooled_sum(np.where(np.isinf(mean), np.sign(mean), 0))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(tokens > 0, sums, infinities) / tokens


def _rgb(colour: str) -> list[int]:
    return list(bytes.fromhex(colour[1:]))


def _shades(ramp: list[str]) -> Floats:
    at = np.linspace(0, len(ramp) - 1, _SHADES)
    channels = np.transpose([_rgb(colour) for colour in ramp])
    return np.transpose([np.rint(np.interp(at, range(len(ramp)), channel)) for channel in channels])


def _png(pixels: Ints, palette: Floats) -> bytes:
    """Written here, as Pillow and Kaleido are optional. Each pixel is a place in `palette`."""
    height, width = pixels.shape
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", width, height, 8, 3, 0, 0, 0),  # 8 bits, with a palette
        b"PLTE": palette.astype(np.uint8).tobytes(),
        b"IDAT": zlib.compress(np.pad(pixels, ((0, 0), (1, 0))).tobytes()),  # each line starts with filter 0
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks.items()
    )
