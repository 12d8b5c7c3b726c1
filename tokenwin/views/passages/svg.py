"""A passage as SVG, measured in points. The PDF and the PNG are printed from it."""

from collections.abc import Iterator
from html import escape

from tokenwin.run.colours import FILLS, NOT_WRITTEN, UNSCORED, ink_on
from tokenwin.views.paper import SANS
from tokenwin.views.passages.layout import (
    ABOVE_BASELINE,
    BELOW_BASELINE,
    COLUMN_PT,
    FAINT_LABEL,
    GREY,
    LABEL,
    ROW,
    UNDERLINE,
    Cell,
    Layout,
)

MONO = "Menlo, 'DejaVu Sans Mono', 'Liberation Mono', 'Courier New', monospace"  # each 0.6 em wide
_GAP = 0.2  # points on each side of a box, which show where one token ends
_TEXT = {
    LABEL: f' font-family="{SANS}"',
    FAINT_LABEL: f' font-family="{SANS}" font-size="6" fill="{GREY}"',
    NOT_WRITTEN: f' fill="{GREY}" font-style="italic"',
} | {level: f' fill="{ink_on(level)}"' for level in FILLS}


def as_svg(layout: Layout, title: str) -> str:
    width, height = layout.columns * COLUMN_PT, layout.height * COLUMN_PT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.2f}pt" height="{height:.2f}pt" '
        f'viewBox="0 0 {width:.2f} {height:.2f}" font-family="{MONO}" font-size="{COLUMN_PT / 0.6:.2f}" '
        'text-rendering="geometricPrecision" style="font-variant-ligatures:none">',
        f"<title>{escape(title)}</title>",
        '<rect width="100%" height="100%" fill="#ffffff"/>',
    ]
    top = 0.1
    for row in layout.rows:
        top, left = top + row.space_above, 0.0
        for cell in row.cells:
            parts += _drawn(cell, left * COLUMN_PT, (top + ABOVE_BASELINE) * COLUMN_PT)
            left += cell.width
        top += ROW
    return "\n".join([*parts, "</svg>\n"])


def _drawn(cell: Cell, x: float, baseline: float) -> Iterator[str]:
    width = cell.width * COLUMN_PT
    across = f'x="{x + _GAP:.2f}" width="{width - 2 * _GAP:.2f}"'
    top, height = baseline - ABOVE_BASELINE * COLUMN_PT, (ABOVE_BASELINE + BELOW_BASELINE) * COLUMN_PT
    box = f'{across} y="{top:.2f}" height="{height:.2f}"'
    if cell.look in FILLS:
        yield f'<rect {box} fill="{FILLS[cell.look]}"/>'
    if cell.look < 0:
        upper, lower = (baseline + edge * COLUMN_PT for edge in UNDERLINE)
        yield f'<rect {across} y="{upper:.2f}" height="{lower - upper:.2f}" fill="{ink_on(cell.look)}"/>'
    if cell.look == UNSCORED:
        yield f'<rect {box} fill="none" stroke="{GREY}" stroke-width="0.3"/>'
    if cell.text:
        # The font of a character that the typewriter font lacks may have any width.
        fitted = "" if cell.is_label or cell.text.isascii() else f' textLength="{width:.2f}"'
        fitted += fitted and ' lengthAdjust="spacingAndGlyphs"'
        yield (
            f'<text x="{x:.2f}" y="{baseline:.2f}" xml:space="preserve"{_TEXT.get(cell.look, "")}{fitted}>'
            f"{escape(cell.text, quote=False)}</text>"
        )
