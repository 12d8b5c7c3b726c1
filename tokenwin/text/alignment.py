"""Set a response's tokens against another tokenizer's, in spans that end where both have a boundary."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tokenwin.text.arrays import Floats, Ints, Mask
from tokenwin.text.chat import ChatTokenizer
from tokenwin.text.pieces import byte_offsets

_THINK_MARKERS = (
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("<seed:think>", "</seed:think>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
)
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
    by_role = dict(_think_markers(data, edges, tokenizer))
    if stopped:
        by_role[len(byte_len) - 1] = tokenizer.added_id(tokenizer.end_of_turn_text)
    parts, start = [], 0
    for at in (*sorted(by_role), len(byte_len)):
        if start < at:
            parts.append(_align_text(data[edges[start] : edges[at]], byte_len[start:at], tokenizer))
        if at in by_role:
            own = np.array([] if by_role[at] is None else [by_role[at]], np.int32)
            parts.append(Alignment(own, np.array([len(own)]), np.array([1]), np.array([len(own) > 0])))
        start = at + 1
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


def _think_markers(data: bytes, edges: Ints, tokenizer: ChatTokenizer) -> Iterator[tuple[int, int | None]]:
    """Positions, and the id for each. A tokenizer that has no markers reads them as text."""
    known = ([tokenizer.added_id(marker) for marker in pair] for pair in _THINK_MARKERS)
    own = next((ids for ids in known if None not in ids), None)
    for pair in _THINK_MARKERS if own else ():
        for marker, own_id in zip(pair, own or (), strict=True):
            for found in re.finditer(re.escape(marker.encode()), data):
                at = int(np.searchsorted(edges, found.start(), "right")) - 1
                if (edges[at], edges[at + 1]) == found.span():
                    yield at, own_id


def _align_text(data: bytes, byte_len: Ints, tokenizer: ChatTokenizer) -> Alignment:
    escaped = data.decode(errors="surrogateescape")
    text = _BROKEN_BYTE.sub("\ufffd", escaped)
    ids = tokenizer.encode(text)
    if not len(ids) or not data:
        return Alignment(ids[:0], np.array([0]), np.array([len(byte_len)]), np.array([False]))
    spelled, own_len = tokenizer.vocabulary.spell(ids)
    cuts: Ints
    if spelled == data:
        cuts, same = np.cumsum(own_len, dtype=np.int64), np.ones(len(ids), bool)
    else:
        cuts, same = _trace(escaped, tokenizer.offsets(text), spelled, own_len)
    theirs = np.cumsum(byte_len, dtype=np.int64)
    shared = np.intersect1d(cuts[cuts > 0], theirs)
    own_ends, ends = np.searchsorted(cuts, shared, "right"), np.searchsorted(theirs, shared, "right")
    # A token with no bytes, from a padded vocabulary, has no counterpart either.
    faults = np.cumsum(~same)[own_ends - 1] + np.cumsum(byte_len == 0)[ends - 1]
    return Alignment(ids, own_ends, ends, np.diff(faults, prepend=0) == 0)


def _trace(text: str, offsets: Ints, spelled: bytes, own_len: Ints) -> tuple[Ints, Mask]:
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
        same[first:stop] = fits = spelled[own_at[first] : own_at[stop]] == data[start:end]
        if not fits and stop < len(offsets):  # a composed character's offsets leave out its accents
            end = int(byte_at[offsets[stop, 0]])
        cuts[first:stop] = start + own_at[first + 1 : stop + 1] - own_at[first] if fits else end
        first, start = stop, end
    return cuts, same
