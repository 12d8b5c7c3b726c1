"""A passage as LaTeX: one file that a paper can \\input, and that also compiles by itself."""

import re
from html import entities
from importlib.resources import files

import jinja2

from tokenwin.run.colours import FILLS, NOT_WRITTEN, UNSCORED, ink_on
from tokenwin.views.passages import layout as measures
from tokenwin.views.passages.excerpt import EMPTY, NEWLINE, TAB
from tokenwin.views.passages.layout import FAINT_LABEL, LABEL, Cell, Layout, Row, width_of

_ESCAPES = {c: f"\\{c}" for c in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "'": r"\textquotesingle{}",
    '"': r"\textquotedbl{}",
    "`": r"\textasciigrave{}",
    " ": "\\ ",
    NEWLINE: r"\twNewline{}",
    TAB: r"\twTab{}",
    EMPTY: r"\o{}",
}
# What mathematical answers are full of, and pdflatex has only in its maths fonts.
_NAMED_AS_IN_HTML = """
    alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau phi chi psi
    omega Gamma Delta Theta Lambda Pi Sigma Phi Omega leq geq ne approx equiv sim in notin subset subseteq
    cup cap sum prod int forall nabla angle perp parallel Rightarrow Leftrightarrow prime
"""
_SYMBOLS = {entities.html5[f"{name};"]: f"\\{name}" for name in _NAMED_AS_IN_HTML.split()}
_SYMBOLS |= {
    "\u221a": r"\surd",
    "\u221e": r"\infty",
    "\u2212": "-",
    "\u22c5": r"\cdot",
    "\u2202": r"\partial",
}
_LIGATURE = re.compile(r"([-<>,])(?=\1)")  # two of these would become a dash or a quotation mark
_COMMANDS = {
    0: r"\twTie",
    UNSCORED: r"\twUnscored",
    NOT_WRITTEN: r"\twTool",
    LABEL: r"\twLabel",
    FAINT_LABEL: r"\twMargin",
} | {level: rf"\tw{'Raised' if level > 0 else 'Lowered'}{abs(level)}" for level in FILLS}


def as_latex(layout: Layout, title: str) -> str:
    source = files(__package__).joinpath("passage.tex.jinja").read_text(encoding="utf-8")
    template: jinja2.Template = jinja2.Template(
        source,
        "<%",
        "%>",
        "<<",
        ">>",
        comment_start_string="<#",
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    rows = list(map(_row, layout.rows))
    used = set("".join(rows))
    return template.render(
        title=title,
        layout=layout,
        measures=measures,
        colours={level: (fill[1:].upper(), ink_on(level)[1:].upper()) for level, fill in FILLS.items()},
        has_unicode=not "".join(used).isascii(),
        symbols={f"{ord(c):04X}": command for c, command in _SYMBOLS.items() if c in used},
        rows=rows,
    )


def _row(row: Row) -> str:
    """A line of source for each cell, so that an author can edit one."""
    cells = "".join(f"  {_cell(cell)}%\n" for cell in row.cells)
    return f"\\twRow{{{row.space_above:g}}}{{%\n{cells}}}%"


def _cell(cell: Cell) -> str:
    text = "".join(map(_character, cell.text))
    return f"{_COMMANDS[cell.look]}{{{cell.width:.4g}}}{{" + _LIGATURE.sub(r"\1\\kern0pt ", text) + "}"


def _character(character: str) -> str:
    if character in _ESCAPES or character.isascii():
        return _ESCAPES.get(character, character)
    return rf"\twChar{{{ord(character):04X}}}{{{width_of(character):.4g}}}{{{character}}}"
