"""The tokens of several rollouts end to end, so that statistics take a few numpy calls and bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from tokenwin.analysis import marks, turns
from tokenwin.run.entries import batched
from tokenwin.run.records import Detail, Pair, Rollout
from tokenwin.run.repeats import repeated
from tokenwin.run.run import Run
from tokenwin.text.arrays import Floats, Ints, Mask
from tokenwin.text.pieces import token_texts
from tokenwin.text.segments import ANSWER, STOP, THINK, TOOL

_TOKENS = 1 << 18


class Batch:
    """Holds whole rollouts, since a repeat or a word may start outside the window. `kept` is what counts."""

    def __init__(self, run: Run, records: Sequence[Rollout]) -> None:
        self.records, self.signal = records, run.contents.signal
        self.sizes = np.array([record.n_tokens for record in records])
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.segment: Ints = self.joined(lambda record: record.segment)
        self.kept: Mask = np.zeros(len(self.segment), bool)
        for record, start in zip(records, self.starts, strict=True):
            self.kept[start : start + record.n_tokens][run.contents.span(record)] = not record.misaligned
        self.kept &= self.segment != TOOL

    def joined(self, of: Callable[[Rollout], Any]) -> Any:
        return np.concatenate([of(record) for record in self.records])

    def values(self, pair: Pair) -> Floats:
        """The deltas or, under a loss, the pushes. Finite where a token counts, and NaN elsewhere."""
        return self._counted(self.joined(lambda record: self.signal.values(record, pair)))

    def deltas(self, pair: Pair) -> Floats:
        return self._counted(self.joined(lambda record: self.signal.deltas(record, pair)))

    def _counted(self, values: Floats) -> Floats:
        values[~(self.kept & np.isfinite(values))] = np.nan
        return values

    def baseline(self, pair: Pair) -> Floats:
        """The log-probs that this pair's deltas start from."""
        values: Floats = self.joined(lambda record: self.signal.compared(record, pair)[0])
        return values

    def per_rollout(self, values: Any) -> Floats:
        sums, filled = np.zeros(len(self.records)), self.sizes > 0
        if filled.any():
            sums[filled] = np.add.reduceat(values, self.starts[filled], dtype=np.float64)
        return sums

    @cached_property
    def row(self) -> Ints:
        """Each token's rollout, as an index into `records`."""
        return np.repeat(np.arange(len(self.records)), self.sizes)

    @cached_property
    def texts(self) -> pa.DictionaryArray:
        def texts_of(record: Rollout) -> pa.Array:
            if record.byte_len is None:
                return pa.nulls(record.n_tokens, pa.large_string())
            return token_texts(record.data, record.byte_len)

        return pa.concat_arrays(list(map(texts_of, self.records))).dictionary_encode(null_encoding="encode")

    @cached_property
    def piece(self) -> Ints:
        """Each token's text, as an index into `texts.dictionary`."""
        indices: Ints = self.texts.indices.to_numpy()
        return indices

    @cached_property
    def classes(self) -> Ints:
        codes = marks.classes(self.texts.dictionary)[self.piece]
        codes[self.segment == STOP] = 0
        if (blank := self.texts.dictionary.index("").as_py()) >= 0:  # part of a character: as the whole
            closes = self.piece != blank
            closes[(self.starts + self.sizes - 1)[self.sizes > 0]] = True  # never as the next rollout
            whole = np.flatnonzero(closes)
            codes = codes[whole[np.searchsorted(whole, np.arange(len(codes)))]]
        return codes

    @cached_property
    def identified(self) -> Mask:
        """For each rollout, whether ids or texts tell its tokens apart."""
        return np.array([r.ids is not None or r.byte_len is not None for r in self.records])

    @cached_property
    def repeats(self) -> list[tuple[Mask, int]]:
        return [
            repeated(r.ids if r.ids is not None else self.piece[start : start + r.n_tokens])
            if identified
            else (np.zeros(r.n_tokens, bool), 0)
            for r, start, identified in zip(self.records, self.starts, self.identified, strict=True)
        ]

    @cached_property
    def _marks(self) -> dict[str, Mask]:
        first, boxed = np.zeros(len(self.segment), bool), self.joined(marks.boxed)
        first[self.starts[self.sizes > 0]] = True
        return {
            "first token": first,
            "stop": self.segment == STOP,
            "end of thinking": self.joined(marks.think_end),
            "final answer": self.segment == ANSWER,
            "any box": boxed,
            "box in thinking": boxed & (self.segment == THINK),
            "box outside thinking": boxed & (self.segment != THINK),
            "hesitation": self.joined(marks.hesitation),
            "repeated": np.concatenate([mask for mask, _ in self.repeats]),
        }

    @cached_property
    def turn_marks(self) -> dict[str, Mask]:
        each = list(map(turns.marks, self.records))
        return {name: np.concatenate([found[name] for found in each]) for name in each[0]}

    def marks(self, pair: Pair) -> dict[str, Mask]:
        return self._marks | {"leaked": self.joined(lambda record: marks.leaked(record, pair))}


def batches(run: Run, detail: Detail) -> Iterator[Batch]:
    for entries in batched(run.contents.index, _TOKENS):
        yield Batch(run, [entry.read(detail) for entry in entries])
