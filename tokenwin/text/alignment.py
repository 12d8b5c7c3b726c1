"""Align a response's tokens with another tokenizer's, in spans that end where both have a boundary."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tokenwin.text.arrays import Floats, Ints, Mask
from tokenwin.text.chat import ChatTokenizer
from tokenwin.text.formats import first_token, has_tokens_for, marks_in
from tokenwin.text.pieces import byte_offsets

_BROKEN_BYTE = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True)
class Alignment:
    own_ids: Ints  # in the other tokenizer
    own_ends: Ints  # a value per span: how many of those tokens it and the spans before it hold
    ends: Ints  # likewise, of the response's tokens
    aligned: Mask  # false where the two do not spell the same bytes

    def logprob(self, own_logprob: Floats) -> Floats:
        """A value per token of the response: each span's sum on its last token, and NaN elsewhere."""
        span = np.repeat(np.arange(len(self.ends)), np.diff(self.own_ends, prepend=0))
        values = np.full(self.ends.max(initial=0), np.nan, np.float32)
        values[self.ends[self.aligned] - 1] = np.bincount(span, own_logprob, len(self.ends))[self.aligned]
        return values


def align(data: bytes, byte_len: Ints, tokenizer: ChatTokenizer, *, stopped: bool) -> Alignment:
    """One turn, tokenised apart from its prompt. Its EOS and think markers map to the tokenizer's own."""
    edges = byte_offsets(byte_len)
    by_role, n = list(_think_marks(data, edges, tokenizer)), len(byte_len)
    if stopped:
        by_role = [mark for mark in by_role if mark[0].stop < n]
        by_role.append((slice(n - 1, n), tokenizer.plain.ended(np.zeros(0, np.int32))))
    parts, start = [], 0
    for at, own in (*by_role, (slice(n, n), None)):
        if start < at.start:
            text = data[edges[start] : edges[at.start]]
            parts.append(_align_text(text, byte_len[start : at.start], tokenizer))
        if own is not None:
            size = at.stop - at.start
            parts.append(Alignment(own, np.array([len(own)]), np.array([size]), np.array([len(own) > 0])))
        start = at.stop
    return joined(parts)


def skipped(n_tokens: int) -> Alignment:
    """Tokens that are not to be scored, each a span of its own."""
    nothing = np.zeros(n_tokens, np.int32)
    return Alignment(nothing[:0], nothing, np.arange(1, n_tokens + 1), nothing.astype(bool))


def joined(parts: Sequence[Alignment]) -> Alignment:
    parts = [skipped(0), *parts]
    own_sizes = np.concatenate([np.diff(part.own_ends, prepend=0) for part in parts])
    sizes = np.concatenate([np.diff(part.ends, prepend=0) for part in parts])
    return Alignment(
        np.concatenate([part.own_ids for part in parts]),
        np.cumsum(own_sizes),
        np.cumsum(sizes),
        np.concatenate([part.aligned for part in parts]),
    )


def _think_marks(data: bytes, edges: Ints, tokenizer: ChatTokenizer) -> Iterator[tuple[slice, Ints]]:
    """The tokens of each mark, and its ids. Where either side has no tokens for them, they stay text."""
    theirs, own = marks_in(data), tokenizer.marks
    if theirs is None or own is None or not has_tokens_for(own, tokenizer.plain.added):
        return
    closing = own.closing + (own.after_closing + own.header if own.header else "")
    for tag in theirs.tags.finditer(data):
        mark = tag.group().decode()
        first, stop = (np.searchsorted(edges, tag.start(), "right") - 1, np.searchsorted(edges, tag.end()))
        is_token = data[edges[first] : edges[first + 1]] == first_token(mark).encode()
        if is_token and edges[stop] == tag.end():
            text = own.opening if mark == theirs.opening else mark if own == theirs else closing
            yield slice(int(first), int(stop)), tokenizer.encode(text)


def _align_text(data: bytes, byte_len: Ints, tokenizer: ChatTokenizer) -> Alignment:
    escaped = data.decode(errors="surrogateescape")
    text = _BROKEN_BYTE.sub("\ufffd", escaped)
    ids = tokenizer.encode(text)
    if not len(ids) or not data:
        return Alignment(ids[:0], np.array([0]), np.array([len(byte_len)]), np.array([False]))
    decoded, own_len = tokenizer.vocabulary.spell(ids)
    cuts: Ints
    if decoded == data:
        cuts, same = np.cumsum(own_len, dtype=np.int64), np.ones(len(ids), bool)
    else:
        cuts, same = _trace(escaped, tokenizer.offsets(text), decoded, own_len)
    theirs = np.cumsum(byte_len, dtype=np.int64)
    shared = np.intersect1d(cuts[cuts > 0], theirs)
    own_ends, ends = np.searchsorted(cuts, shared, "right"), np.searchsorted(theirs, shared, "right")
    # A token with no bytes, from a padded vocabulary, has no counterpart either.
    faults = np.cumsum(~same)[own_ends - 1] + np.cumsum(byte_len == 0)[ends - 1]
    return Alignment(ids, own_ends, ends, np.diff(faults, prepend=0) == 0)


def _trace(text: str, offsets: Ints, decoded: bytes, own_len: Ints) -> tuple[Ints, Mask]:
    """The rare text that does not decode back, as after a dropped or normalised character.

    Returns the byte of the text at which each token ends, and whether it spells what is there.
    """
    data = text.encode(errors="surrogateescape")
    byte_at = np.cumsum([0, *(len(character.encode(errors="surrogateescape")) for character in text)])
    reach = np.maximum.accumulate(offsets[:, 1])
    reach[-1] = len(text)
    own_at = byte_offsets(own_len)
    cuts, same = np.zeros(len(offsets), np.int64), np.zeros(len(offsets), bool)
    first = start = 0
    # Offsets count characters, so the tokens that share one are taken together.
    for stop in (np.flatnonzero(np.append(reach[:-1] <= offsets[1:, 0], True)) + 1).tolist():
        end = int(byte_at[reach[stop - 1]])
        same[first:stop] = fits = decoded[own_at[first] : own_at[stop]] == data[start:end]
        if not fits and stop < len(offsets):  # a composed character's offsets leave out its accents
            end = int(byte_at[offsets[stop, 0]])
        cuts[first:stop] = start + own_at[first + 1 : stop + 1] - own_at[first] if fits else end
        first, start = stop, end
    return cuts, same
