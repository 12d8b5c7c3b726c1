"""Which tokens of a rollout are of some kind: hesitation, a copy of the hint, a boxed answer."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenwin.run.records import STUDENT_PAIR, Pair, Rollout
from tokenwin.run.repeats import covered, hashed_runs
from tokenwin.run.spans import inner_tokens
from tokenwin.text.answers import boxes
from tokenwin.text.arrays import Ints, Mask
from tokenwin.text.formats import Span, closings

HESITATIONS = ("wait", "hmm", "perhaps", "maybe", "actually", "alternatively")
LEAK_TOKENS = 4  # a power of two, for `hashed_runs`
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


def leaked(record: Rollout, pair: Pair) -> Mask:
    """The tokens of any run of LEAK_TOKENS that is in the teacher's prompt and not in the student's."""
    scores = [record.score(scorer) for scorer in (STUDENT_PAIR, pair)]
    students, teachers = (score.prompts[0].ids if score and score.prompts else None for score in scores)
    if inner_tokens(record, pair) is not None:  # its prompt is in other ids
        teachers = None
    if record.ids is None or students is None or teachers is None or np.array_equal(students, teachers):
        return np.zeros(record.n_tokens, bool)
    hint = np.setdiff1d(hashed_runs(teachers, LEAK_TOKENS), hashed_runs(students, LEAK_TOKENS))
    grams = hashed_runs(record.ids, LEAK_TOKENS)
    starts = (
        np.flatnonzero(hint[np.searchsorted(hint, grams) % len(hint)] == grams) if len(hint) else grams[:0]
    )
    return covered(starts, starts + LEAK_TOKENS, record.n_tokens)


def _covering(record: Rollout, spans: Iterable[Span]) -> Mask:
    """The tokens that hold a byte of any span."""
    if record.byte_len is None or not (found := [span for span in spans if span[0] < span[1]]):
        return np.zeros(record.n_tokens, bool)
    ends, (starts, stops) = np.cumsum(record.byte_len, dtype=np.int64), np.array(found).T
    return covered(np.searchsorted(ends, starts, "right"), np.searchsorted(ends, stops) + 1, record.n_tokens)
