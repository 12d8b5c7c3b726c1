"""A passage as HTML. It has inline styles and no script, so it shows in any notebook, trusted or not."""

from html import escape

from tokenwin.run.colours import FILLS, NOT_WRITTEN, UNSCORED, ink_on
from tokenwin.views.paper import SANS
from tokenwin.views.passages.excerpt import visible
from tokenwin.views.passages.layout import FAINT_LABEL, GREY, Cell, Layout, Row
from tokenwin.views.passages.svg import MONO

_COLUMN_PX = 7.8
_STYLES = {
    level: f"background:{fill};color:{ink_on(level)};box-shadow:inset -1px 0 #fff;padding-bottom:1px"
    + (";border-bottom:1px solid #000" if level < 0 else "")
    for level, fill in FILLS.items()
} | {0: "", UNSCORED: f"box-shadow:inset 0 0 0 1px {GREY}", NOT_WRITTEN: f"color:{GREY};font-style:italic"}


def as_block(layout: Layout, heading: list[str]) -> str:
    """On white in any theme, as it will be on paper."""
    about = "".join(
        f'<div style="font-family:{SANS};margin-bottom:6px">{escape(visible(line))}</div>' for line in heading
    )
    return (
        # Those classes keep a notebook from reading $...$ as maths.
        '<div class="tex2jax_ignore mathjax_ignore" style="background:#fff;color:#000;padding:8px;'
        f"font-family:{MONO};font-size:13px;line-height:20px;font-variant-ligatures:none;overflow-x:auto;"
        f'print-color-adjust:exact">{about}{"".join(map(_row, layout.rows))}</div>'
    )


def as_page(layout: Layout, heading: list[str]) -> str:
    return (
        f'<!doctype html>\n<html><head><meta charset="utf-8"><title>{escape(heading[0])}</title></head>\n'
        f"<body>{as_block(layout, heading)}</body></html>\n"
    )


def _row(row: Row) -> str:
    space = f";margin-top:{row.space_above * _COLUMN_PX:.0f}px" if row.space_above else ""
    return f'<div style="white-space:pre{space}">{"".join(map(_span, row.cells))}</div>\n'


def _span(cell: Cell) -> str:
    if cell.is_label:
        style = f"display:inline-block;min-width:{cell.width * _COLUMN_PX:.0f}px;font-family:{SANS}"
        style += f";color:{GREY};font-size:11px" if cell.look == FAINT_LABEL else ""
    else:
        style = _STYLES[cell.look]
    hover = cell.hover and f' title="{cell.hover}"'
    return f'<span style="{style}"{hover}>{escape(cell.text)}</span>'
