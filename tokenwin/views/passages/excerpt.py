"""What a passage shows, whatever its width: pieces of text, and their values under each pair."""

import unicodedata
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tokenwin.errors import InputError
from tokenwin.run.colours import Coloured, Units, why_uncoloured
from tokenwin.run.contents import Contents
from tokenwin.run.records import STUDENT_PAIR, Detail, Entry, Pair, Rollout
from tokenwin.run.signal import PLAIN, Signal
from tokenwin.text.literal import literal

NEWLINE, TAB, EMPTY, LONE_MARK = "\u21b5", "\u21e5", "\u2205", "\u25cc"
_UNSEEN = {"Cc", "Cf", "Cs", "Co", "Cn", "Zl", "Zp"}  # Unicode's categories that have no glyph


class Track(NamedTuple):
    """One pair. Each list has an item for each of the excerpt's pieces."""

    pair: Pair
    levels: list[int]
    values: list[float]
    starts: list[int]  # of the unit that the piece is in. A span across tokenizers has several pieces
    reason: str | None  # why it has no values


@dataclass(frozen=True)
class Excerpt:
    """A piece is one token, or the tokens of one split character."""

    rollout: int
    n_tokens: int  # of the whole rollout
    question: str
    texts: list[str]
    bounds: list[int]  # the position of each piece, and then where the last one ends
    tracks: list[Track]
    signal: Signal
    tie: float

    @classmethod
    def of(
        cls, contents: Contents, entry: Entry, pairs: list[Pair], positions: range, tie: float
    ) -> "Excerpt":
        if not positions:
            raise InputError(f"Rollout {entry.rollout} has no tokens. Choose another.")
        record, signal = entry.read(Detail.LOGPROBS), contents.signal
        if record.byte_len is None:
            raise InputError(
                f"The text of each token of rollout {entry.rollout} is unknown, so it cannot be coloured. "
                "Load the run with the student's --tokenizer."
            )
        pieces = Units.of(record, STUDENT_PAIR, PLAIN)
        coloured = [Coloured.of(record, pair, signal, tie) for pair in pairs]
        shown = pieces.within(_with_whole_spans(positions, coloured, record.n_tokens))
        bounds = np.append(pieces.starts, record.n_tokens)[shown.start : shown.stop + 1]
        tracks = []
        for pair, (units, values, levels) in zip(pairs, coloured, strict=True):
            at = np.searchsorted(units.starts, bounds[:-1], "right") - 1
            reason = _why_no_values(contents, record, pair) if np.isnan(values).all() else None
            tracks.append(
                Track(pair, levels[at].tolist(), values[at].tolist(), units.starts[at].tolist(), reason)
            )
        texts, question = pieces.texts[shown.start : shown.stop], record.as_problem().question
        return cls(entry.rollout, entry.n_tokens, question, texts, bounds.tolist(), tracks, signal, tie)

    @property
    def title(self) -> str:
        start, end = self.bounds[0], self.bounds[-1]
        tokens = f"token {start:,}" if end - start == 1 else f"tokens {start:,} to {end - 1:,}"
        return f"Rollout {self.rollout}, {tokens} of {self.n_tokens:,}"


def _with_whole_spans(positions: range, coloured: list[Coloured], n_tokens: int) -> range:
    """A part of a span would be shown in the colour of all of it."""
    may_cut = np.ones(n_tokens + 1, bool)  # before each token, and after the last
    for units, values, _ in coloured:
        is_inside = np.repeat(~np.isnan(values), np.diff(units.starts, append=n_tokens))
        is_inside[units.starts] = False
        may_cut[:-1] &= ~is_inside
    cuts = np.flatnonzero(may_cut)
    return range(cuts[cuts <= positions.start][-1], cuts[cuts >= positions.stop][0])


def _why_no_values(contents: Contents, record: Rollout, pair: Pair) -> str | None:
    signal = contents.signal
    why_no_loss = contents.why_no_loss(signal.loss, pair) if signal.loss else None
    return why_uncoloured(record, pair, signal) or (why_no_loss and f"the loss {why_no_loss}")


def visible(text: str) -> str:
    """`text` on one line, with a glyph for every character, so that no token's colour is lost."""
    text = literal(text).replace("\n", NEWLINE).replace("\t", TAB)
    if text.isascii():
        return text or EMPTY
    text = "".join(ascii(c)[1:-1] if unicodedata.category(c) in _UNSEEN else c for c in text)
    return LONE_MARK + text if unicodedata.category(text[0]) in ("Mn", "Me") else text
