"""Which tokens of a rollout are of some kind: hesitation, repetition, a copy of the hint, a boxed answer."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenwin.run.records import STUDENT_PAIR, Pair, Rollout
from tokenwin.run.spans import inner_tokens
from tokenwin.text.answers import boxes
from tokenwin.text.arrays import Ints, Mask
from tokenwin.text.formats import Span, closings

HESITATIONS = ("wait", "hmm", "perhaps", "maybe", "actually", "alternatively")
REPEAT_TOKENS, LEAK_TOKENS = 16, 4  # powers of two, for `_grams`
# A token's class is the first whose pattern it fits.
CLASSES = {
    "special": r"^<(\|.*\||/?[a-z_]+)>$",
    "digits": r"^\s*\pN+$",
    "words": r"\pL",
    "maths symbols": r"[\pS\-*/_\\{}%]",
    "space and punctuation": "",
}
# A pattern for each word, since a search for one literal is far quicker than for several.
_WORDS = [
    re.compile(f"{word}(?<![a-z]{word}){'m*' if word == 'hmm' else ''}(?![a-z])".encode())
    for word in HESITATIONS
]


def classes(texts: pa.Array) -> Ints:
    """An index into CLASSES for each text, or -1 for one that is unknown."""
    fits = [pc.match_substring_regex(texts, pattern).fill_null(False) for pattern in CLASSES.values()]
    return np.select([fit.to_numpy(zero_copy_only=False) for fit in fits], range(len(CLASSES)), -1)


def hesitation(record: Rollout) -> Mask:
    data = record.data.lower()
    return _covering(record, (match.span() for word in _WORDS for match in word.finditer(data)))


def boxed(record: Rollout) -> Mask:
    return _covering(record, boxes(record.data))


def think_end(record: Rollout) -> Mask:
    return _covering(record, closings(record.data))


def repeated(ids: Ints) -> tuple[Mask, int]:
    """The tokens of any run of REPEAT_TOKENS that came before, and where the commonest run comes again."""
    grams = _grams(ids, REPEAT_TOKENS)
    if not np.any(np.diff(np.sort(grams)) == 0):
        return np.zeros(len(ids), bool), 0
    _, first, which, counts = np.unique(grams, return_index=True, return_inverse=True, return_counts=True)
    again = np.flatnonzero(first[which] != np.arange(len(grams)))
    return _spread(again, again + REPEAT_TOKENS, len(ids)), int(again[counts[which[again]].argmax()])


def leaked(record: Rollout, pair: Pair) -> Mask:
    """The tokens of any run of LEAK_TOKENS that is in the teacher's prompt and not in the student's."""
    scores = [record.score(scorer) for scorer in (STUDENT_PAIR, pair)]
    students, teachers = (score.prompts[0].ids if score and score.prompts else None for score in scores)
    if inner_tokens(record, pair) is not None:  # its prompt is in other ids
        teachers = None
    if record.ids is None or students is None or teachers is None or np.array_equal(students, teachers):
        return np.zeros(record.n_tokens, bool)
    hint = np.setdiff1d(_grams(teachers, LEAK_TOKENS), _grams(students, LEAK_TOKENS))
    grams = _grams(record.ids, LEAK_TOKENS)
    starts = (
        np.flatnonzero(hint[np.searchsorted(hint, grams) % len(hint)] == grams) if len(hint) else grams[:0]
    )
    return _spread(starts, starts + LEAK_TOKENS, record.n_tokens)


def _grams(ids: Ints, n: int) -> Any:
    """A 64-bit hash of each run of n ids, built by doubling."""
    hashes, length = ids.astype(np.uint64), 1
    while length < n:
        hashes = hashes * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
        hashes, length = hashes[:-length] * np.uint64(0xBF58476D1CE4E5B9) + hashes[length:], 2 * length
    return hashes


def _covering(record: Rollout, spans: Iterable[Span]) -> Mask:
    """The tokens that hold a byte of any span."""
    if record.byte_len is None or not (found := [span for span in spans if span[0] < span[1]]):
        return np.zeros(record.n_tokens, bool)
    ends, (starts, stops) = np.cumsum(record.byte_len, dtype=np.int64), np.array(found).T
    return _spread(np.searchsorted(ends, starts, "right"), np.searchsorted(ends, stops) + 1, record.n_tokens)


def _spread(starts: Any, stops: Any, size: int) -> Mask:
    opened, closed = (np.bincount(at.astype(np.int64), minlength=size + 1) for at in (starts, stops))
    return np.cumsum(opened - closed)[:size] > 0
