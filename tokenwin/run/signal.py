"""The signed value that tables and colours show for a token: its delta or, under a loss, its push.

After `minus` it is what the teacher gives, less what the same teacher gives under the control.
"""

import io
import tempfile
import threading
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from tokenwin.run.delta import delta
from tokenwin.run.gradients import Terms
from tokenwin.run.loss import Loss, name_of, push_per_nat
from tokenwin.run.positions import Positions, sampled_terms, unknown_terms
from tokenwin.run.records import STUDENT_PAIR, Detail, Entry, Pair, Rollout
from tokenwin.run.spans import compared, inner_tokens
from tokenwin.run.top_tokens import has_both_lists
from tokenwin.text.arrays import Floats, Ints, Mask

_KEPT_IN_MEMORY = 32 << 20  # bytes of terms. More go to a temporary file


class Signal:
    def __init__(
        self, control: str | None = None, loss: Loss | None = None, entries: Mapping[int, Entry] | None = None
    ) -> None:
        """`entries`, by their numbers, give the top tokens of a rollout that was read without them."""
        self.control, self.loss, self._entries = control, loss, entries or {}
        self.word = "push" if loss else "delta"
        self.scale = push_per_nat(loss) if loss else 1.0
        self._terms = _TermStore()

    def __reduce__(self) -> tuple[Any, ...]:
        return Signal, (self.control, self.loss, self._entries)

    def for_more(self, entries: Mapping[int, Entry]) -> "Signal":
        """For a run that has grown. The terms that are known are kept."""
        grown = Signal(self.control, self.loss, entries)
        grown._terms = self._terms
        return grown

    @property
    def is_plain(self) -> bool:
        return self.control is None and self.loss is None

    @property
    def label(self) -> str:
        """How it differs from the plain delta, for a title. Empty if it does not."""
        parts = [f"loss {name_of(self.loss)}"] if self.loss else []
        return ", ".join([*parts, f"minus {self.control}"] if self.control else parts)

    def named(self, name: str) -> str:
        """The name of a column or a metric of the signal."""
        return name.replace("delta", self.word)

    def baseline(self, pair: Pair) -> Pair:
        return STUDENT_PAIR if self.control is None or pair.is_student else Pair(pair.teacher, self.control)

    def inner_tokens(self, record: Rollout, pair: Pair) -> Mask | None:
        return inner_tokens(record, pair, self.baseline(pair))

    def compared(self, record: Rollout, pair: Pair) -> tuple[Floats, Floats]:
        return compared(record, pair, self.baseline(pair))

    def deltas(self, record: Rollout, pair: Pair) -> Floats:
        return delta(*self.compared(record, pair))

    def values(self, record: Rollout, pair: Pair) -> Floats:
        return self.terms(record, pair).push if self.loss else self.deltas(record, pair)

    def terms(self, record: Rollout, pair: Pair) -> Terms:
        own = self._own_terms(record, pair)
        if self.control is None:
            return own
        theirs = self._own_terms(record, self.baseline(pair))
        loss, push, unclipped = map(delta, theirs[:-1], own[:-1])
        return Terms(loss, push, unclipped, np.maximum(own.left_out, theirs.left_out))

    def pushes(self, record: Rollout, pair: Pair) -> Floats | None:
        """On each token of the student's list and then of the teacher's, in a record that holds them."""
        if self.loss is None or (own := Positions.of(record, pair)) is None:
            return None
        pushes = own.pushes(self.loss)
        if self.control is None:
            return pushes
        if (control := Positions.of(record, self.baseline(pair))) is None:
            return None
        # The control is known only at the student's tokens.
        k, places = own.crossed.student.ids.shape[1], own.crossed.places[1]
        net = pushes[:, :k] - control.pushes(self.loss)[:, :k]
        return np.hstack([net, np.where(places < 0, np.float32(np.nan), np.take_along_axis(net, places, 1))])

    def steps(self, positions: Positions) -> tuple[Floats, Ints]:
        """For a divergence. Its terms come with them, and are kept so that no list is read twice."""
        assert self.loss
        terms, steps, column = positions.terms(self.loss)
        self._terms.keep(positions.record.rollout, positions.pair, terms)
        return steps, column

    def _own_terms(self, record: Rollout, pair: Pair) -> Terms:
        assert self.loss
        if self.loss.kind != "divergence":
            return sampled_terms(self.loss, record, pair)
        if terms := self._terms.find(record.rollout, pair):
            return terms
        entry = self._entries[record.rollout]
        if not has_both_lists(entry, pair) or not (
            positions := Positions.of(entry.read(Detail.TOP_TOKENS), pair)
        ):
            return unknown_terms(record.n_tokens)
        terms = positions.terms(self.loss)[0]
        self._terms.keep(record.rollout, pair, terms)
        return terms


class _TermStore:
    """A report scans a run a dozen times, and the lists behind these terms are twenty times their size."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_KEPT_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._places: dict[tuple[int, Pair], tuple[int, int]] = {}  # the offset and the size
        self._lock = threading.Lock()

    def keep(self, rollout: int, pair: Pair, terms: Terms) -> None:
        with self._lock:
            if (rollout, pair) not in self._places:
                start = self._file.seek(0, io.SEEK_END)
                self._places[rollout, pair] = start, self._file.write(np.stack(terms).tobytes())

    def find(self, rollout: int, pair: Pair) -> Terms | None:
        with self._lock:
            if (place := self._places.get((rollout, pair))) is None:
                return None
            self._file.seek(place[0])
            values = np.frombuffer(bytearray(self._file.read(place[1])), np.float32)
        return Terms(*values.reshape(len(Terms._fields), -1))


PLAIN = Signal()
