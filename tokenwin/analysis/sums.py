"""One scan of a run into sums per rollout. Every pooled metric is made of such sums, so it can be resampled.

A group of tokens has three columns: `GROUP.n`, `GROUP.sum` of their deltas and `GROUP.abs` of the sizes.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokenwin.analysis.batch import Batch, batches, finite_deltas
from tokenwin.analysis.bootstrap import Totals
from tokenwin.analysis.marks import CLASSES
from tokenwin.analysis.summary import Table, tables_of
from tokenwin.analysis.vocabulary import TokenTally
from tokenwin.run.optional import OPTIONAL, stored, stored_or_nan
from tokenwin.run.records import STUDENT_PAIR, Pair, Rollout
from tokenwin.run.run import Run
from tokenwin.text.arrays import Floats, Ints, Mask
from tokenwin.text.segments import SEGMENTS

CONTROLS = ("same_as_student", "wrong_answer", "other_solution")
CLIP = 5.0  # nats
K3_CLAMP = 10.0
TAILS = (0.001, 0.01, 0.99, 0.999)
ENTROPY_BINS = {"below 0.1": 0.1, "0.1 to 0.5": 0.5, "0.5 to 1": 1.0, "1 to 2": 2.0, "above 2": np.inf}
LIKE_PROBABILITY = np.log([0.01, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99]).astype(np.float32)  # edges of bins

Columns = Iterator[tuple[str, Floats]]


@dataclass(frozen=True)
class _Extent:
    """What must be known of all deltas before they can be summed."""

    top_percent: float
    highest: float
    tails: dict[float, float]


class RunSums:
    def __init__(self, run: Run, tie: float) -> None:
        self.run, self.tie = run, tie
        self.noise_floor: float | None = run.provenance.get("noise_floor")
        self.rollouts, self.tables = tables_of(run, tie)
        self.tokens = {pair: TokenTally() for pair in run.contents.pairs}
        self._extents = {pair: _extent(finite_deltas(run, pair)) for pair in run.contents.pairs}
        self._fork = _fork_entropy(run)
        parts: dict[Pair, dict[str, list[Floats]]] = {pair: defaultdict(list) for pair in run.contents.pairs}
        self._stored = {
            (name, p)
            for name in OPTIONAL
            for p in run.contents.pairs
            if any(stored(r, name, p) is not None for r in run._records)
        }
        for batch in batches(run):
            for pair in run.contents.pairs:
                deltas = batch.deltas(pair)
                self.tokens[pair].add(batch, deltas)
                for name, column in self._columns(batch, pair, deltas):
                    parts[pair][name].append(column)
        for pair, columns in parts.items():
            self.tables[pair] |= {name: np.concatenate(pieces) for name, pieces in columns.items()}
            self.tables[pair] |= _overlaps(run, pair)

    def totals(self, pair: Pair | None) -> Totals:
        """None gives only what belongs to the rollouts themselves."""
        return Totals(self.rollouts if pair is None else self.tables[pair], self.rollouts["problem"])

    def tails(self, pair: Pair) -> dict[float, float]:
        return self._extents[pair].tails

    def controls_of(self, pair: Pair) -> list[str]:
        """The same teacher's contexts that this one is set against. The others are set against no hint."""
        wanted = () if pair[1] == CONTROLS[0] else CONTROLS[:1] if pair[1] in CONTROLS else CONTROLS
        return [control for control in wanted if Pair(pair[0], control) in self.run.contents.pairs]

    def _columns(self, batch: Batch, pair: Pair, deltas: Floats) -> Columns:
        known, extent = ~np.isnan(deltas), self._extents[pair]
        d = np.where(known, deltas, np.float32(0))
        size, student = np.abs(d), batch.student(pair)
        yield "all.abs", batch.per_rollout(size)
        yield "square", batch.per_rollout(np.square(d, dtype=np.float64))
        clamped = np.minimum(d, K3_CLAMP, dtype=np.float64)
        yield "k3", batch.per_rollout(np.expm1(clamped) - clamped)
        yield "gap", batch.per_rollout(np.where(known, np.exp(student + d) - np.exp(student), 0))
        # Relative to the highest, so that none overflows.
        weights = np.where(known, np.exp(np.minimum(d.astype(np.float64) - extent.highest, 0)), 0)
        yield "weight", batch.per_rollout(weights)
        yield "weight_square", batch.per_rollout(weights * weights)
        groups = batch.marks(pair) | {
            "beyond noise": size > np.float32(max(self.tie, self.noise_floor or 0)),
            "beyond clip": size > CLIP,
            "above top percent": size > extent.top_percent,
        }
        if self._fork is not None:
            entropy = batch.joined(lambda record: stored_or_nan(record, "student_entropy", pair))
            groups["forks"] = entropy >= self._fork
            bins = np.searchsorted(list(ENTROPY_BINS.values()), entropy, "right")
            yield from _by_code(batch, [f"entropy {name}" for name in ENTROPY_BINS], bins, known, d)
        for name, mask in groups.items():
            at = np.flatnonzero(mask & known)
            for suffix, values in (("n", None), ("sum", d[at]), ("abs", size[at])):
                yield (
                    f"{name}.{suffix}",
                    np.bincount(batch.row[at], values, len(batch.records)).astype(np.float64),
                )
        counts = batch.per_rollout(known)
        yield "top_percent_edge", counts * extent.top_percent
        yield "identified.n", counts * batch.identified
        yield from _by_code(batch, [f"segment {name}" for name in SEGMENTS], batch.segment, known, d)
        yield from _by_code(batch, [f"class {name}" for name in CLASSES], batch.classes, known, d)
        like = np.searchsorted(LIKE_PROBABILITY, student) + groups["hesitation"] * (len(LIKE_PROBABILITY) + 1)
        names = [f"{kind} {i}" for kind in ("plain", "hesitant") for i in range(len(LIKE_PROBABILITY) + 1)]
        yield from _by_code(batch, names, like, known, d)
        yield from self._optional(batch, pair, known)
        yield from self._contrasts(batch, pair, deltas)

    def _optional(self, batch: Batch, pair: Pair, known: Mask) -> Columns:
        names = [name for name in OPTIONAL if (name, pair) in self._stored]
        values = {name: batch.joined(lambda record: stored_or_nan(record, name, pair)) for name in names}  # noqa: B023
        if "student_entropy" in values and "teacher_entropy" in values:
            values["entropy_gap"] = values["teacher_entropy"] - values["student_entropy"]
        for name, column in values.items():
            usable = known & np.isfinite(column)
            yield f"{name}.n", batch.per_rollout(usable)
            yield f"{name}.sum", batch.per_rollout(np.where(usable, column, 0))

    def _contrasts(self, batch: Batch, pair: Pair, deltas: Floats) -> Columns:
        """`own` and `theirs` are the sizes of their shifts: from no hint, else from the student."""
        others = {control: batch.deltas(Pair(pair[0], control)) for control in self.controls_of(pair)}
        for control, theirs in others.items():
            base = 0 if control == CONTROLS[0] else others.get(CONTROLS[0], 0)
            contrast = deltas - theirs
            shared, with_base = ~np.isnan(contrast), ~np.isnan(contrast + base)
            for name, where, values in (
                ("n", shared, shared),
                ("sum", shared, contrast),
                ("abs", shared, np.abs(contrast)),
                ("own", with_base, np.abs(deltas - base)),
                ("theirs", with_base, np.abs(theirs - base)),
            ):
                yield f"against {control}.{name}", batch.per_rollout(np.where(where, values, 0))


def _by_code(batch: Batch, names: Sequence[str], codes: Ints, known: Mask, d: Floats) -> Columns:
    """The columns of groups that share no token. A code outside `names` is in none."""
    width = len(names) + 1
    cells = batch.row * width + np.where(known & (codes >= 0) & (codes < len(names)), codes, len(names))
    for suffix, values in (("n", None), ("sum", d), ("abs", np.abs(d))):
        sums = np.bincount(cells, values, len(batch.records) * width).reshape(-1, width).astype(np.float64)
        yield from ((f"{name}.{suffix}", sums[:, i]) for i, name in enumerate(names))


def _extent(deltas: Floats) -> _Extent:
    if not len(deltas):
        return _Extent(0, 0, dict.fromkeys(TAILS, np.nan))
    deltas.sort()
    tails = {share: float(deltas[round(share * (len(deltas) - 1))]) for share in TAILS}
    rank = len(deltas) // 100 + 1  # the largest sizes lie at the two ends
    ends = deltas if 2 * rank > len(deltas) else np.concatenate([deltas[:rank], deltas[-rank:]])
    return _Extent(float(np.sort(np.abs(ends))[-rank]), float(deltas[-1]), tails)


def _fork_entropy(run: Run) -> float | None:
    """The entropy from which a position is among the student's 20% most open."""
    if all(stored(record, "student_entropy", STUDENT_PAIR) is None for record in run._records):
        return None
    parts = [
        b.joined(lambda r: stored_or_nan(r, "student_entropy", STUDENT_PAIR))[b.kept] for b in batches(run)
    ]
    known = np.concatenate([part[~np.isnan(part)] for part in parts])
    return float(np.quantile(known, 0.8, overwrite_input=True)) if len(known) else None


def _overlaps(run: Run, pair: Pair) -> Table:
    rows = [_overlap(run, record, pair) for record in run._records]
    names = ("top.n", "top.overlap", "top.student_mass", "top.teacher_mass", "top.agree")
    return dict(zip(names, np.array(rows).T, strict=True)) if any(row[0] for row in rows) else {}


def _overlap(run: Run, record: Rollout, pair: Pair) -> tuple[float, ...]:
    lists: list[Any] = []
    for score in map(record.score, (STUDENT_PAIR, pair)):
        if (
            score is None
            or score.top_ids is None
            or score.top_logprob is None
            or not len(score.top_ids)
            or not record.n_tokens
        ):
            return (0,) * 5
        lists += [values.reshape(record.n_tokens, -1) for values in (score.top_ids, score.top_logprob)]
    known, k = ~np.isnan(Batch(run, [record]).deltas(pair)), min(values.shape[1] for values in lists)
    p_ids, p, q_ids, q = (values[known, :k] for values in lists)
    p_shared, q_shared = (
        np.any([ours == theirs[:, [i]] for i in range(k)], 0)
        for ours, theirs in ((p_ids, q_ids), (q_ids, p_ids))
    )
    masses = (
        float(np.nansum(np.exp(values[shared]), dtype=np.float64))
        for values, shared in ((p, p_shared), (q, q_shared))
    )
    return int(known.sum()), p_shared.sum() / k, *masses, int((p_ids[:, 0] == q_ids[:, 0]).sum())
