"""Operations on rollouts and their index entries: gather, trim and batch them."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import compress
from typing import Any, TypeVar

import msgspec

from tokenwin.run.records import Entry, Pair, Rollout, TeacherSample


def teacher_samples_by_problem(
    records: Iterable[Entry], *, texts: bool = False
) -> dict[int, list[TeacherSample]]:
    """In a journal, any rollout of a problem may hold them. An answer takes the place of a failure."""
    found: dict[int, dict[tuple[str, str, int], TeacherSample]] = {}
    for record in records:
        known = found.setdefault(record.problem, {})
        for sample in record.teacher_samples:
            had = known.get(sample.key)
            if had is None or had.n_tokens is None or (had.text is None and sample.text is not None):
                known[sample.key] = sample if texts else sample.without_text()
    return {problem: [known[key] for key in sorted(known)] for problem, known in found.items()}


_E = TypeVar("_E", bound=Entry)


def without_pairs(entry: _E, pairs: Collection[Pair]) -> _E:
    """A copy with nothing of these pairs: no score, answer or branch."""
    stays = [branch.pair not in pairs for branch in entry.branches]
    fields: dict[str, Any] = {
        "scores": [score for score in entry.scores if score.pair not in pairs],
        "teacher_samples": [s for s in entry.teacher_samples if Pair(s.teacher, s.context) not in pairs],
        "branches": list(compress(entry.branches, stays)),
    }
    if isinstance(entry, Rollout) and entry.branch_texts is not None:
        fields["branch_texts"] = list(compress(entry.branch_texts, stays))
    return msgspec.structs.replace(entry, **fields)


def batched(records: Sequence[_E], tokens: int) -> Iterator[Sequence[_E]]:
    """Neighbours, in groups of about `tokens` tokens."""
    start = size = 0
    for end, record in enumerate(records, start=1):
        size += record.n_tokens
        if size >= tokens or end == len(records):
            yield records[start:end]
            start, size = end, 0
