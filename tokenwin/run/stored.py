"""Rollouts whose tokens stay in their file until they are read."""

import itertools
import threading
import weakref
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tokenwin.run.entries import without_pairs
from tokenwin.run.records import AMOUNTS, TOP_LISTS, Detail, Entry, Outline, Rollout, ScoreEntry, detail_of
from tokenwin.run.rollout_sums import PairSums, StudentSums

SMALL_BYTES = 32 << 20  # a run with less data is read whole, and its file is closed
CACHE_BYTES = 128 << 20  # for all open runs together


class _Kept(NamedTuple):
    detail: Detail
    records: Sequence[Rollout]
    n_bytes: int


_KEYS = itertools.count()
_CLOSED: set[int] = set()
_CACHE: OrderedDict[tuple[int, int], _Kept] = OrderedDict()  # by source and group
_LOCK = threading.RLock()  # the explorer's server and the page's writer read from several threads


class Source(ABC):
    """An open file, which is read a group of rollouts at a time. The groups last read are kept."""

    lock = _LOCK

    def __init__(self) -> None:
        self._key = next(_KEYS)
        weakref.finalize(self, _CLOSED.add, self._key)

    @abstractmethod
    def read_group(self, group: int, detail: Detail) -> Sequence[Rollout]: ...

    def group(self, group: int, detail: Detail) -> Sequence[Rollout]:
        cache, key = _CACHE, (self._key, group)
        with _LOCK:
            if key not in cache or cache[key].detail < detail:
                records = self.read_group(group, detail)
                cache[key] = _Kept(detail, records, sum(map(n_bytes, records)))
                cache.move_to_end(key)
                for stale in [other for other in cache if other[0] in _CLOSED]:
                    del cache[stale]
                total = sum(kept.n_bytes for kept in cache.values())
                while total > CACHE_BYTES and len(cache) > 1:
                    total -= cache.popitem(last=False)[1].n_bytes
            cache.move_to_end(key)
            return cache[key].records


class Place(NamedTuple):
    source: Source
    group: int
    row: int


class StoredScore(ScoreEntry, kw_only=True, eq=False):
    fields: Sequence[str] = ()  # the lists that it holds
    sums: PairSums | None = None

    def holds(self, name: str) -> bool:
        return name in self.fields


class StoredRollout(Entry, kw_only=True, eq=False):
    scores: list[StoredScore] = msgspec.field(default_factory=list)
    sizes: Outline
    sums: StudentSums | None = None  # only a rollout with a training step has them
    place: Any  # a `Place`

    @classmethod
    def of(cls, record: Rollout, place: Place | None) -> "StoredRollout":
        """With no place, it only describes the rollout, and cannot be read."""
        scores = [
            StoredScore(**_shared(score, ScoreEntry), fields=score.fields_held()) for score in record.scores
        ]
        fields: dict[str, Any] = _shared(record, Entry) | {"scores": scores}
        fields["teacher_samples"] = [sample.without_text() for sample in record.teacher_samples]
        return cls(**fields, sizes=record.outline, place=place)

    @property
    def outline(self) -> Outline:
        return self.sizes

    @property
    def n_tokens(self) -> int:
        return self.sizes.n_tokens

    def read(self, detail: Detail) -> Rollout:
        """What a view has changed in this entry, such as its provenance, holds for the rollout too."""
        source, group, row = self.place
        record: Rollout = source.group(group, detail)[row]
        if len(self.scores) < len(record.scores):
            record = without_pairs(record, {s.pair for s in record.scores} - {s.pair for s in self.scores})
        changed = {
            name: value
            for name, value in _shared(self, Entry).items()
            if name not in ("scores", "teacher_samples") and value != getattr(record, name)
        }
        return msgspec.structs.replace(record, **changed) if changed else record


def _shared(value: Any, base: type[msgspec.Struct]) -> dict[str, Any]:
    return {name: getattr(value, name) for name in base.__struct_fields__}


def reduced(record: Rollout, detail: Detail) -> Rollout:
    """Without what lies beyond that detail. The record itself is changed."""
    beyond = [name for name in (*AMOUNTS, *TOP_LISTS) if detail_of(name) > detail]
    for score, name in itertools.product(record.scores, beyond):
        setattr(score, name, None)
    return record


def n_bytes(record: Rollout) -> int:
    """Roughly, in memory."""
    parts = [record, *record.scores, *(prompt for score in record.scores for prompt in score.prompts)]
    values = [value for part in parts for value in msgspec.structs.astuple(part)]
    arrays = sum(value.nbytes + 112 for value in values if isinstance(value, np.ndarray))
    texts = sum(len(value) for value in values if isinstance(value, str)) - len(record.provenance)
    texts += sum(map(len, record.branch_texts or ())) + 200 * len(record.branches)
    texts += sum(len(sample.text or "") for sample in record.teacher_samples)
    return arrays + texts + 64 * len(record.piece_texts or ()) + 400 * len(parts)
