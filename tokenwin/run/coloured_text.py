"""A run of one rollout in a notebook: its text once for each pair, one above the other.

Plain HTML with inline styles, so that it shows in any notebook, trusted or not.
"""

import html

import numpy as np

from tokenwin.errors import count
from tokenwin.run.colours import FILLS, NOT_WRITTEN, UNSCORED, Coloured, directions, ink_on, why_uncoloured
from tokenwin.run.contents import Contents
from tokenwin.run.delta import DEFAULT_TIE
from tokenwin.run.records import Detail, Pair, Rollout
from tokenwin.text.literal import literal

_MOST_TOKENS = 4096  # for each pair, as a notebook stores its outputs
_MOST_CHARACTERS = 300  # of a question or a hint
# Each sets its ink too, so that it reads in a light notebook and in a dark one.
_STYLES = {level: f"background:{fill};color:{ink_on(level)}" for level, fill in FILLS.items()} | {
    0: "",
    UNSCORED: "background:#8d8d8d;color:#fff",
    NOT_WRITTEN: "opacity:.5",
}


def coloured_text(contents: Contents) -> str:
    """Empty unless the run is one rollout, which has its tokens' texts and a teacher."""
    if len(contents.index) != 1 or not contents.pairs:
        return ""
    (entry,) = contents.index
    if not (entry.outline.has_texts and entry.n_tokens):
        return ""
    record, kept = entry.read(Detail.LOGPROBS), range(entry.n_tokens)[contents.span(entry)]
    lowers, raises = directions(contents.signal)
    key = [_span(lowers, -4), *(_span("\xa0", level) for level in (-3, -2, -1)), _span(" tie ", 0)]
    key += [*(_span("\xa0", level) for level in (1, 2, 3)), _span(raises, 4)]
    parts = [f"<p>{_escaped(_shortened(record.as_problem().question))}</p>"]
    parts += [_of_pair(contents, record, pair, kept[:_MOST_TOKENS]) for pair in contents.pairs]
    if len(kept) > _MOST_TOKENS:
        parts.append(f"<p>The first {_MOST_TOKENS:,} of {count(len(kept), 'token')}. See also .last(k).</p>")
    return "".join([*parts, f'<p style="font-size:85%">{"".join(key)}</p>'])


def _of_pair(contents: Contents, record: Rollout, pair: Pair, shown: range) -> str:
    signal = contents.signal
    units, values, levels = Coloured.of(record, pair, signal, DEFAULT_TIE)
    spans = (
        _span(text, level, f"{start}" + ("" if np.isnan(value) else f": {signal.word} {value:+.3g}"))
        for start, text, level, value in zip(
            units.starts.tolist(), units.texts, levels.tolist(), values, strict=True
        )
        if start in shown
    )
    if reason := why_uncoloured(record, pair, signal):
        note = f"No values: {reason}"
    else:
        settings = contents.provenance.settings.of_pair(pair)
        note = settings.hint if settings and settings.hint and settings.hint != pair.context else ""
    return (
        f'<div style="margin:.7em 0"><b>{_escaped(str(pair))}</b> '
        f'<span style="opacity:.7">{_escaped(_shortened(note))}</span>'
        '<div style="white-space:pre-wrap;overflow-wrap:anywhere;font-family:monospace">'
        f"{''.join(spans)}</div></div>"
    )


def _span(text: str, level: int, title: str = "") -> str:
    shown = _escaped(text).replace("\n", "\u21b5\n")  # a line break has a colour too
    return f'<span style="{_STYLES[level]}" title="{title}">{shown}</span>'


def _shortened(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}..."


def _escaped(text: str) -> str:
    return html.escape(literal(text))
