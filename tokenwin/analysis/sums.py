"""A run reduced to sums per rollout. Every pooled metric is made of such sums, so it can be resampled.

A group of tokens has three columns: `GROUP.n`, `GROUP.sum` of their deltas (under a loss, their pushes) and
`GROUP.abs` of the sizes. The columns `step` and `step PART` are for the reward slope.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tokenwin.analysis.batch import Batch, batches
from tokenwin.analysis.bootstrap import Totals, ratio
from tokenwin.analysis.marks import CLASSES
from tokenwin.analysis.summary import tables_of
from tokenwin.analysis.turns import CONTRASTS
from tokenwin.analysis.vocabulary import TokenTally
from tokenwin.run.delta import check_tie
from tokenwin.run.directions import PARTS, Directions, directions_of
from tokenwin.run.optional import OPTIONAL, is_stored, stored_or_nan
from tokenwin.run.records import STUDENT_PAIR, Detail, Pair, Rollout
from tokenwin.run.run import Run
from tokenwin.run.top_tokens import has_both_lists, overlaps
from tokenwin.text.arrays import Floats, Ints, Mask
from tokenwin.text.segments import RESPONSE, SEGMENTS, THINK

NO_HINT, FALSE_HINTS = "same_as_student", ("wrong_answer", "other_solution")
CONTROLS = (NO_HINT, *FALSE_HINTS)
# These measure the effect of the image. They are no controls for a hint, which would get credit for that.
IMAGE_CONTROLS = {"blank_image": "a blank image", "other_image": "another problem's image"}
CLIP = 5.0  # nats
K3_CLAMP = 10.0
_HIGHEST_DELTA = 100.0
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


class _Pool:
    """The values that are not NaN, gathered without ever holding them twice."""

    def __init__(self, most: int) -> None:
        self._room, self._size = np.empty(most, np.float32), 0

    def add(self, values: Floats) -> None:
        known = values[~np.isnan(values)]
        self._room[self._size : self._size + len(known)] = known
        self._size += len(known)

    @property
    def values(self) -> Floats:
        return self._room[: self._size]


class RunSums:
    def __init__(self, run: Run, tie: float, *, slopes: bool = True) -> None:
        self.run, self.tie, self.signal = run, check_tie(tie), run.contents.signal
        contents = run.contents
        # First, as it reads the top tokens, and a loss's terms are then kept for the scans that follow.
        self.directions = directions_of(contents) if slopes else Directions(contents)
        self.noise_floor, pairs = contents.provenance.noise_floor, contents.pairs
        self._stored = {
            (name, pair)
            for name in OPTIONAL
            for pair in (STUDENT_PAIR, *pairs)
            if any(is_stored(entry, name, pair) for entry in contents.index)
        }
        self._with_top_lists = {
            pair for pair in pairs if any(has_both_lists(e, pair) for e in contents.index)
        }
        self.has_turns = any(entry.outline.n_turns > 1 for entry in contents.index)
        self._survey()
        self.tokens = {pair: TokenTally() for pair in pairs}
        parts: dict[Pair, dict[str, list[Floats]]] = {pair: defaultdict(list) for pair in pairs}
        for batch in batches(run, Detail.AMOUNTS):
            for pair in pairs:
                values = batch.values(pair)
                self.tokens[pair].add(batch, values)
                for name, column in self._columns(batch, pair, values):
                    parts[pair][name].append(column)
        for pair, columns in parts.items():
            self.tables[pair] |= {name: np.concatenate(pieces) for name, pieces in columns.items()}
        self._add_directions()

    def _add_directions(self) -> None:
        self.rollouts["sharpening"] = self.directions.sharpening
        for pair, table in self.tables.items():
            table["step"] = self.directions.by_part[pair].sum(1)
            table |= {
                f"step {part}": self.directions.by_part[pair][:, SEGMENTS.index(part)] for part in PARTS
            }
            for control in self.controls_of(pair):
                net = self.directions.by_part[pair] - self.directions.by_part[Pair(pair.teacher, control)]
                table[f"against {control}.step"] = net.sum(1)
                table[f"against {control}.reasoning"] = net[:, [THINK, RESPONSE]].sum(1)

    def _survey(self) -> None:
        """The first scan, for the quantiles that the second one needs."""
        contents = self.run.contents
        size = sum(entry.n_tokens for entry in contents.index)
        deltas, entropies = {pair: _Pool(size) for pair in contents.pairs}, _Pool(size)

        def records() -> Iterator[Rollout]:
            for batch in batches(self.run, Detail.ENTROPY):
                for pair, pool in deltas.items():
                    pool.add(batch.values(pair))
                if ("student_entropy", STUDENT_PAIR) in self._stored:
                    entropy = batch.joined(
                        lambda record: stored_or_nan(record, "student_entropy", STUDENT_PAIR)
                    )
                    entropies.add(entropy[batch.kept])
                yield from batch.records

        self.rollouts, self.tables = tables_of(self.run, self.tie, records())
        self._extents = {pair: _extent(pool.values) for pair, pool in deltas.items()}
        # From this entropy on, a position is among the student's 20% most open.
        known = entropies.values
        self._fork = float(np.quantile(known, 0.8, overwrite_input=True)) if len(known) else None

    def totals(self, pair: Pair | None) -> Totals:
        """None gives only what belongs to the rollouts themselves."""
        return Totals(self.rollouts if pair is None else self.tables[pair], self.rollouts["problem"])

    def tails(self, pair: Pair) -> dict[float, float]:
        return self._extents[pair].tails

    def controls_of(self, pair: Pair) -> list[str]:
        """The same teacher's contexts that serve as controls for this one. A false hint has only no hint."""
        is_false = pair.context in (*FALSE_HINTS, *IMAGE_CONTROLS)
        wanted = () if pair.context == NO_HINT else (NO_HINT,) if is_false else CONTROLS
        return [control for control in wanted if Pair(pair[0], control) in self.run.contents.pairs]

    def is_only_control(self, pair: Pair) -> bool:
        """Is it only there as a control for a real context of the same teacher?

        No hint minus a false hint is one too, as it shows only the harm that the false hint does.
        """
        real = (
            other for other in self.run.contents.pairs if other.context not in (*CONTROLS, *IMAGE_CONTROLS)
        )
        return pair.context in IMAGE_CONTROLS or (
            pair.context in (CONTROLS if self.signal.control in FALSE_HINTS else FALSE_HINTS)
            and any(other.teacher == pair.teacher for other in real)
        )

    def _columns(self, batch: Batch, pair: Pair, values: Floats) -> Columns:
        known, extent = ~np.isnan(values), self._extents[pair]
        d = np.where(known, values, np.float32(0))
        size = np.abs(d)
        yield "all.abs", batch.per_rollout(size)
        yield from self._of_deltas(
            batch, pair, np.nan_to_num(batch.deltas(pair)) * known if self.signal.loss else d, known
        )
        groups = batch.marks(pair) | {"above top percent": size > extent.top_percent}
        yield from self._clips(batch, pair, size, known)
        yield from self._leaks(batch, pair, values, groups["leaked"])
        if self._fork is not None:
            entropy = batch.joined(lambda record: stored_or_nan(record, "student_entropy", pair))
            groups["forks"] = entropy >= self._fork
            bins = np.searchsorted(list(ENTROPY_BINS.values()), entropy, "right")
            yield from _by_code(batch, [f"entropy {name}" for name in ENTROPY_BINS], bins, known, d)
        if self.has_turns:
            groups |= batch.turn_marks
            yield from _within_rollouts(batch, known, d)
        for name, mask in groups.items():
            at = np.flatnonzero(mask & known)
            for suffix, weights in (("n", None), ("sum", d[at]), ("abs", size[at])):
                yield (
                    f"{name}.{suffix}",
                    np.bincount(batch.row[at], weights, len(batch.records)).astype(np.float64),
                )
        counts = batch.per_rollout(known)
        yield "top_percent_edge", counts * extent.top_percent
        yield "identified.n", counts * batch.identified
        yield from _by_code(batch, [f"segment {name}" for name in SEGMENTS], batch.segment, known, d)
        yield from _by_code(batch, [f"class {name}" for name in CLASSES], batch.classes, known, d)
        student = (
            batch.joined(lambda r: r.logprob(STUDENT_PAIR)) if self.signal.control else batch.baseline(pair)
        )
        like = np.searchsorted(LIKE_PROBABILITY, student) + groups["hesitation"] * (len(LIKE_PROBABILITY) + 1)
        names = [f"{kind} {i}" for kind in ("plain", "hesitant") for i in range(len(LIKE_PROBABILITY) + 1)]
        yield from _by_code(batch, names, like, known, d)
        yield from self._optional(batch, pair, known)
        yield from self._overlaps(batch, pair, known)
        yield from self._contrasts(batch, pair, values)

    def _of_deltas(self, batch: Batch, pair: Pair, d: Floats, known: Mask) -> Columns:
        baseline = batch.baseline(pair)
        yield "square", batch.per_rollout(np.square(d, dtype=np.float64))
        clamped = np.minimum(d, K3_CLAMP, dtype=np.float64)
        yield "k3", batch.per_rollout(np.expm1(clamped) - clamped)
        yield "gap", batch.per_rollout(np.where(known, np.exp(baseline + d) - np.exp(baseline), 0))
        # Relative to the highest, so that none overflows.
        highest = _HIGHEST_DELTA if self.signal.loss else self._extents[pair].highest
        weights = np.where(known, np.exp(np.minimum(d.astype(np.float64) - highest, 0)), 0)
        yield "weight", batch.per_rollout(weights)
        yield "weight_square", batch.per_rollout(weights * weights)

    def _clips(self, batch: Batch, pair: Pair, size: Floats, known: Mask) -> Columns:
        """`clip.abs` and `unclipped` are sizes of the unclipped loss or, with no loss, of deltas."""
        binds = size > CLIP
        if self.signal.loss:
            loss, _, unclipped, left_out = np.hstack([self.signal.terms(r, pair) for r in batch.records])
            binds, size = (
                known & (loss != unclipped),
                np.where(known & np.isfinite(unclipped), np.abs(unclipped), 0),
            )
            yield "left out.n", batch.per_rollout(known & (left_out > 0))
            yield "left out.sum", batch.per_rollout(np.where(known, left_out, 0))
        yield "clip.n", batch.per_rollout(binds)
        yield "clip.abs", batch.per_rollout(size * binds)
        yield "unclipped", batch.per_rollout(size)

    def _leaks(self, batch: Batch, pair: Pair, values: Floats, leaked: Mask) -> Columns:
        """A teacher may like those words anyway, so they are set against no hint where the run has it."""
        if NO_HINT in self.controls_of(pair):
            values = values - batch.values(Pair(pair.teacher, NO_HINT))
        for name, where in (
            ("hinted", ~np.isnan(values) & leaked),
            ("unhinted", ~np.isnan(values) & ~leaked),
        ):
            yield f"{name}.n", batch.per_rollout(where)
            yield f"{name}.sum", batch.per_rollout(np.where(where, values, 0))

    def _optional(self, batch: Batch, pair: Pair, known: Mask) -> Columns:
        names = [name for name in OPTIONAL if (name, pair) in self._stored]
        values = {name: batch.joined(lambda record: stored_or_nan(record, name, pair)) for name in names}  # noqa: B023
        if "student_entropy" in values and "teacher_entropy" in values:
            values["entropy_gap"] = values["teacher_entropy"] - values["student_entropy"]
        for name, column in values.items():
            usable = known & np.isfinite(column)
            yield f"{name}.n", batch.per_rollout(usable)
            yield f"{name}.sum", batch.per_rollout(np.where(usable, column, 0))

    def _overlaps(self, batch: Batch, pair: Pair, known: Mask) -> Columns:
        if pair in self._with_top_lists:
            entries = map(self.run.contents.entry, (record.rollout for record in batch.records))
            values = np.hstack([overlaps(entry, pair) for entry in entries])
            usable = known & ~np.isnan(values[0])
            yield "top.n", batch.per_rollout(usable)
            for name, column in zip(
                ("overlap", "agree", "student_mass", "teacher_mass"), values, strict=True
            ):
                yield f"top.{name}", batch.per_rollout(np.where(usable, column, 0))

    def _contrasts(self, batch: Batch, pair: Pair, own: Floats) -> Columns:
        """`own` and `theirs` are the sizes of their shifts: from no hint, else from the student."""
        others = {control: batch.values(Pair(pair[0], control)) for control in self.controls_of(pair)}
        for control, theirs in others.items():
            base = 0 if control == NO_HINT else others.get(NO_HINT, 0)
            contrast = own - theirs
            shared, with_base = ~np.isnan(contrast), ~np.isnan(contrast + base)
            for name, where, values in (
                ("n", shared, shared),
                ("sum", shared, contrast),
                ("abs", shared, np.abs(contrast)),
                (
                    "moved",
                    shared,
                    np.abs(contrast) > max(self.tie, self.noise_floor or 0) * self.signal.scale,
                ),
                ("own", with_base, np.abs(own - base)),
                ("theirs", with_base, np.abs(theirs - base)),
                ("apart", with_base, np.abs(contrast)),
            ):
                yield f"against {control}.{name}", batch.per_rollout(np.where(where, values, 0))


def _within_rollouts(batch: Batch, known: Mask, d: Floats) -> Columns:
    """Each rollout's difference of two groups' means, weighted as in a fit with an intercept per rollout."""
    for group, other in CONTRASTS.items():
        masks = [batch.turn_marks[name] & known for name in (group, other)]
        (n, m), (ours, theirs) = (
            map(batch.per_rollout, masks),
            (batch.per_rollout(d * mask) for mask in masks),
        )
        yield f"{group} excess.n", np.nan_to_num(ratio(n * m, n + m))
        yield f"{group} excess.sum", np.nan_to_num(ratio(m * ours - n * theirs, n + m))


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
