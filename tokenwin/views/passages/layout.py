"""Break a passage into lines of a given width, with a row for each pair, and put its legend below.

Every length is in columns: the width of one character of the monospaced font.
"""

import itertools
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rich.cells import cell_len

from tokenwin.run.colours import NOT_WRITTEN, UNSCORED, directions, thresholds
from tokenwin.views.passages.excerpt import EMPTY, NEWLINE, TAB, Excerpt, Track, visible

COLUMN_PT = 4.2  # that of a 7-point typewriter font
WIDE = 5 / 3  # a Chinese character is one em, and a column 0.6
ROW, ABOVE_BASELINE, BELOW_BASELINE = 2.5, 1.5, 0.8  # the pitch of the rows, and the box of a token
UNDERLINE = (0.52, 0.68)  # its two edges, below the baseline and clear of an underscore
LABEL, FAINT_LABEL = 7, 8  # looks beside the levels: the legend's words, and the margin's
GREY = "#666666"
_BETWEEN_LINES, _ABOVE_LEGEND = 0.9, 1.0
_LABEL_CHARACTER, _LABEL_CAPITAL = 0.88, 1.3  # generous means for the labels' proportional font
_LONGEST_WORD = 16  # a longer one may break between its tokens
_LONGEST_REASON = 120


class Cell(NamedTuple):
    text: str
    look: int  # a level of run/colours.py, or one of the labels'
    width: float
    hover: str = ""

    @property
    def is_label(self) -> bool:
        return self.look in (LABEL, FAINT_LABEL)


class Row(NamedTuple):
    cells: list[Cell]
    space_above: float = 0


class Layout(NamedTuple):
    columns: float
    text: list[Row]
    legend: list[Row]

    @property
    def rows(self) -> list[Row]:
        return self.text + self.legend

    @property
    def height(self) -> float:
        return sum(ROW + row.space_above for row in self.rows)

    @property
    def inches(self) -> tuple[float, float]:
        return self.columns * COLUMN_PT / 72, self.height * COLUMN_PT / 72


class _Part(NamedTuple):
    """As much of a piece as stands on one line."""

    piece: int
    text: str
    width: float
    ends_line: bool


def lay_out(excerpt: Excerpt, inches: float) -> Layout:
    columns, several = inches * 72 / COLUMN_PT, len(excerpt.tracks) > 1
    letters = [_letter(i) for i in range(len(excerpt.tracks))]
    margin, indent = len(str(excerpt.bounds[-2])) + 0.7, len(letters[-1]) + 1.2 if several else 0
    room = columns - margin - indent
    rows: list[Row] = []
    for line in _lines(_parts(excerpt.texts, room), room):
        for i, track in enumerate(excerpt.tracks):
            cells = [Cell("" if i else str(excerpt.bounds[line[0].piece]), FAINT_LABEL, margin)]
            cells += [Cell(letters[i], FAINT_LABEL, indent)] if several else []
            cells += _cells(line, track, excerpt.signal.word)
            rows.append(Row(cells, _BETWEEN_LINES if several and rows and not i else 0))
    first, *later = (
        Row(cells) for entry in _legend(excerpt, letters, rows) for cells in _wrapped(entry, columns)
    )
    return Layout(columns, rows, [Row(first.cells, _ABOVE_LEGEND), *later])


def width_of(text: str) -> float:
    return len(text) if text.isascii() else sum(map(_character_width, text))


def _character_width(character: str) -> float:
    cells = cell_len(character)
    return WIDE if cells == 2 and unicodedata.category(character) != "So" else cells  # an emoji is wider


def _parts(texts: list[str], room: float) -> Iterator[_Part]:
    """Newlines in a row take one line, since blank lines would waste a figure's room."""
    for piece, whole in enumerate(texts):
        for text in re.findall(r"[^\n]*\n+|[^\n]+", whole) or [""]:
            *full, last = _cut(visible(text), room)
            yield from (_Part(piece, part, width_of(part), True) for part in full)
            yield _Part(piece, last, max(width_of(last), 1), text.endswith("\n"))


def _cut(text: str, room: float) -> list[str]:
    if width_of(text) <= room:
        return [text]
    parts = [""]
    for character in text:
        if width_of(parts[-1] + character) > room:
            parts.append("")
        parts[-1] += character
    return parts


def _lines(parts: Iterable[_Part], room: float) -> Iterator[list[_Part]]:
    line: list[_Part] = []
    used = 0.0
    for part in parts:
        if line and line[-1].ends_line and part.text.strip(NEWLINE):
            yield line
            line, used = [], 0
        line.append(part)
        used += part.width
        if used > room and len(line) > 1:
            at = _last_word(line, min(_LONGEST_WORD, room))
            yield line[:at]
            line = line[at:]
            used = sum(part.width for part in line)
    yield line


def _last_word(line: list[_Part], longest: float) -> int:
    """Where the line's last word begins or, if that word is long, its last token."""
    width = 0.0
    for at in range(len(line) - 1, 0, -1):
        if (width := width + line[at].width) > longest:
            break
        if line[at].text.startswith(" "):
            return at
    return len(line) - 1


def _cells(line: list[_Part], track: Track, word: str) -> Iterator[Cell]:
    for start, group in itertools.groupby(line, lambda part: track.starts[part.piece]):
        parts = list(group)
        level, value = track.levels[parts[0].piece], track.values[parts[0].piece]
        hover = f"position {start}" + ("" if math.isnan(value) else f": {word} {value:+.3g}")
        yield Cell("".join(part.text for part in parts), level, sum(part.width for part in parts), hover)


def _legend(excerpt: Excerpt, letters: list[str], rows: list[Row]) -> Iterator[list[list[Cell]]]:
    """Each entry starts a row. It is made of groups of cells, and may break between them."""
    signal = excerpt.signal
    for letter, track in zip(letters, excerpt.tracks, strict=True):
        name = f"{letter}: {track.pair}" if len(letters) > 1 else f"Teacher: {track.pair}"
        reason = track.reason or ""
        reason = reason if len(reason) <= _LONGEST_REASON else f"{reason[:_LONGEST_REASON]}..."
        yield _words(name + (f" (no values: {reason})" if reason else ""))
    sizes = {level: _rounded(size) for level, size in thresholds(excerpt.tie, signal.scale).items()}
    sides = [_label(f"{words[0].upper()}{words[1:]} by over") for words in directions(signal)]
    widest = max(side.width for side in sides)
    for sign, side in zip((-1, 1), sides, strict=True):
        swatches = [Cell(f" {size} ", sign * level, len(size) + 2) for level, size in sizes.items()]
        unit = [] if signal.loss else [Cell("", LABEL, 0.6), _label("nats")]
        yield [[side._replace(width=widest)], swatches + unit]
    if signal.label:
        yield _words(f"The colour is the {signal.word} ({signal.label}).")
    looks = {cell.look for row in rows for cell in row.cells}
    marks = [("text", 0, "with no colour is a tie")] if 0 in looks else []
    marks += [("text", UNSCORED, "has no score")] if UNSCORED in looks else []
    marks += [("text", NOT_WRITTEN, "was not written by the model")] if NOT_WRITTEN in looks else []
    # Not by the signs that are shown, since a response may hold one itself, such as the empty set.
    marks += [(NEWLINE, 0, "newline")] if any("\n" in text for text in excerpt.texts) else []
    marks += [(TAB, 0, "tab")] if any("\t" in text for text in excerpt.texts) else []
    marks += [(EMPTY, 0, "no text")] if "" in excerpt.texts else []
    yield [
        [Cell(text, look, len(text)), Cell("", LABEL, 0.6), _label(f"{meaning}  ")]
        for text, look, meaning in marks
    ]


def _rounded(size: float) -> str:
    """To two figures, or to three if that is exact."""
    return f"{size:.3g}" if math.isclose(float(f"{size:.3g}"), size) else f"{size:.2g}"


def _label(text: str) -> Cell:
    text = visible(text)
    return Cell(text, LABEL, sum(map(_width_in_label, text)) + 0.5)


def _width_in_label(character: str) -> float:
    if not character.isascii():
        return _character_width(character)
    return _LABEL_CAPITAL if character.isupper() else _LABEL_CHARACTER


def _words(text: str) -> list[list[Cell]]:
    return [[_label(part)] for part in re.findall(r".{1,30}?(?: |$)|.{30}", visible(text))]


def _wrapped(groups: list[list[Cell]], columns: float) -> Iterator[list[Cell]]:
    """Words that share a row become one cell, so that the font sets the spaces between them."""
    row: list[Cell] = []
    for group in groups:
        if row and sum(cell.width for cell in row + group) > columns:
            yield row
            row = []
        if row and len(row) == len(group) == 1 and group[0].is_label:
            row = [_label(row[0].text + group[0].text)]
        else:
            row += group
    if row:
        yield row


def _letter(index: int) -> str:
    return (_letter(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)
