"""The tokens that show a breakdown: how the steps before it and those after differ, and where to look."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from tokenwin.analysis.batch import Batch
from tokenwin.analysis.curves import Span
from tokenwin.analysis.vocabulary import MIN_COUNT, excerpt, quoted
from tokenwin.run.contents import Contents
from tokenwin.run.optional import stored_or_nan
from tokenwin.run.records import STUDENT_PAIR, Detail, Entry, Pair, Rollout
from tokenwin.run.repeats import REPEAT_TOKENS
from tokenwin.run.rollout_sums import sampler_gaps
from tokenwin.run.run import Run
from tokenwin.text.arrays import Floats, Mask
from tokenwin.text.segments import STOP

_MOST_TOKENS = 1 << 19
_NAMED, _EXAMPLES, _PHRASE = 3, 3, 60
_LIKELY = np.log([0.5, 0.9])
_BOTH_WAYS = 0.15


class Sample:
    """Some steps' tokens, with the value at each of the figure that changed."""

    def __init__(self, contents: Contents, span: Span, curve: str, pair: Pair) -> None:
        steps = (
            its for step, its in reversed(list(contents.by_step.items())) if span.first <= step <= span.last
        )
        entries: list[Entry] = []
        for its in steps:
            if sum(entry.n_tokens for entry in entries) < _MOST_TOKENS:
                entries += [entry for entry in its if entry.n_tokens and not entry.misaligned]
        self.records = [entry.read(Detail.AMOUNTS) for entry in entries]
        self._run, self._curve, self._pair = Run(contents), curve, pair

    @cached_property
    def batch(self) -> Batch:
        return Batch(self._run, self.records)

    @cached_property
    def values(self) -> Floats:
        """NaN where a token does not count, and everywhere for a curve that is no mean over tokens."""
        batch = self.batch
        of: dict[str, Callable[[], Any]] = {
            "signal": lambda: np.abs(batch.values(self._pair)),
            "sampler_gap": lambda: np.abs(batch.joined(sampler_gaps)),
            "entropy": lambda: batch.joined(_entropies),
            "repetition": lambda: np.concatenate([mask for mask, _ in batch.repeats]),
        }
        values = of[self._curve]() if self._curve in of else np.nan
        return np.where(batch.kept & np.isfinite(values), values, np.nan)

    @cached_property
    def tally(self) -> pd.DataFrame:
        """By text: `share` of all tokens with its `variance` between problems, and the `mean` value."""
        batch, at = self.batch, np.flatnonzero(self.batch.kept)
        size, piece = len(batch.texts.dictionary), batch.piece[at]
        problems = np.unique([(r.step or 0, r.problem) for r in self.records], axis=0, return_inverse=True)[1]
        problem = problems.ravel()[batch.row[at]]
        lengths, counts = np.bincount(problem), np.bincount(piece, minlength=size)
        cells, in_cell = np.unique(problem.astype(np.int64) * size + piece, return_counts=True)
        share = counts / max(len(at), 1)
        squares = np.bincount(cells % size, in_cell**2.0, size) + share**2 * (lengths**2.0).sum()
        squares -= 2 * share * np.bincount(cells % size, in_cell * lengths[cells // size], size)
        known = ~np.isnan(self.values[at])
        n = np.bincount(piece[known], minlength=size)
        table = pd.DataFrame(
            {
                "text": batch.texts.dictionary.to_pylist(),
                "share": share,
                "variance": np.maximum(squares, 0) / max(len(at), 1) ** 2,
                "stops": np.bincount(piece[batch.segment[at] == STOP], minlength=size),
                "n": n,
                "mean": np.bincount(piece[known], self.values[at][known], size) / np.maximum(n, 1),
            }
        )
        return table[table["text"].notna() & (table["text"] != "")].set_index("text")

    def gap_goes_both_ways(self) -> bool:
        """A temperature or top-p moves every token that has over half the probability the same way."""
        student, gaps = self.batch.joined(lambda r: r.logprob(STUDENT_PAIR)), self.batch.joined(sampler_gaps)
        gaps = gaps[~np.isnan(self.values) & (student > _LIKELY[0]) & (student < _LIKELY[1])]
        return bool(min(gaps[gaps > 0].sum(), -gaps[gaps < 0].sum()) > _BOTH_WAYS * np.abs(gaps).sum())


def what_tokens_show(before: Sample | None, after: Sample, curve: str, sign: int) -> Iterator[str]:
    if not after.records or (before and not before.records):
        return
    if curve == "repetition" and (phrase := _commonest_repeat(after)):
        yield f"The commonest repeat is {phrase!r}."
    elif before is None:
        most = (after.tally["mean"] * after.tally["n"])[after.tally["n"] >= MIN_COUNT].nlargest(_NAMED)
        if named := [f"{quoted(text)} ({after.tally['mean'][text]:.2g})" for text in most.index]:
            yield f"The tokens that contribute most are {', '.join(named)}."
    elif curve != "repetition" and len(moved := _moved(before, after, sign)):
        named = [
            f"{quoted(text)} ({was:.2g} to {now:.2g})"
            for text, (was, now) in zip(moved.index, moved.values, strict=True)
        ]
        yield f"It {'rose' if sign > 0 else 'fell'} most on the tokens {', '.join(named)}."
    for word, direction in (("more", 1), ("less", -1)) if before and curve != "repetition" else ():
        assert before
        if len(shares := _shifted(before, after, direction)):
            named = [
                f"{quoted(text)} ({was:.2%} to {now:.2%})"
                for text, (was, now) in zip(shares.index, shares.values, strict=True)
            ]
            yield f"These tokens became {word} common: {', '.join(named)}."


def examples_in(before: Sample | None, after: Sample, curve: str, sign: int) -> list[dict[str, Any]]:
    """The rollouts that show it most, each at a token that does."""
    if not after.records:
        return []
    batch, known = after.batch, ~np.isnan(after.values)
    strength: Any = batch.per_rollout(np.nan_to_num(after.values)) / np.maximum(batch.per_rollout(known), 1)
    shown = known
    if before and before.records and curve != "repetition" and len(moved := _moved(before, after, sign)):
        shown = known & (batch.piece == batch.texts.dictionary.index(moved.index[0]).as_py())
    strength[batch.per_rollout(shown) == 0] = np.nan
    if curve in ("length", "reward"):
        strength = np.array(
            [r.n_written if curve == "length" else r.reward for r in after.records], np.float64
        )
    elif curve == "repetition":
        strength[strength == 0] = np.nan
    rows = [row for row in np.argsort(-sign * strength, kind="stable") if not np.isnan(strength[row])]
    examples = []
    for row in rows[:_EXAMPLES]:
        record, position = after.records[row], _position(before, after, shown, row, curve, sign)
        text = excerpt(record, position, REPEAT_TOKENS if curve == "repetition" else 1)
        examples.append({"rollout": record.rollout, "position": position, "text": text})
    return examples


def _position(before: Sample | None, after: Sample, shown: Mask, row: int, curve: str, sign: int) -> int:
    batch, last = after.batch, after.records[row].n_tokens - 1
    if curve == "length" and sign > 0 and before and before.records:  # where a rollout used to end
        return min(int(np.median(before.batch.sizes)), last)
    if curve in ("length", "reward"):
        return last
    if curve == "repetition":
        return batch.repeats[row][1]
    own = slice(batch.starts[row], batch.starts[row] + last + 1)
    return int(np.where(shown[own], sign * after.values[own], -np.inf).argmax())


def _entropies(record: Rollout) -> Floats:
    stored = stored_or_nan(record, "student_entropy", STUDENT_PAIR)
    return -record.logprob(STUDENT_PAIR) if np.isnan(stored).all() else stored


def _moved(before: Sample, after: Sample, sign: int) -> pd.DataFrame:
    """The texts that account for most of the change, with their mean values."""
    both = before.tally.join(after.tally.add_suffix("_now"), how="inner")
    both = both[both[["n", "n_now"]].min(axis=1) >= MIN_COUNT]
    part = sign * (both["mean_now"] - both["mean"]) * both[["share", "share_now"]].min(axis=1)
    return both.loc[part[part > 0].nlargest(_NAMED).index, ["mean", "mean_now"]]


def _shifted(before: Sample, after: Sample, direction: int) -> pd.DataFrame:
    """The texts whose share of tokens has doubled or halved, clear of chance over the whole vocabulary."""
    both = before.tally.join(after.tally.add_suffix("_now"), how="outer").fillna(0)
    change, shares = direction * (both["share_now"] - both["share"]), both[["share", "share_now"]]
    # At least that of independent tokens, or a rare one would stand out by its absence.
    least = shares.max(axis=1) * sum(1 / max(sample.batch.kept.sum(), 1) for sample in (before, after))
    error = np.sqrt(np.maximum(both["variance"] + both["variance_now"], least))
    clear = (change > -special.ndtri(0.005 / max(len(both), 1)) * error) & (change > shares.min(axis=1))
    clear &= both["stops"] + both["stops_now"] == 0  # whose share only tells the length again
    return shares.reindex(change[clear].nlargest(_NAMED).index)


def _commonest_repeat(sample: Sample) -> str | None:
    batch, found = sample.batch, Counter[str]()
    for (mask, position), start, record in zip(batch.repeats, batch.starts, sample.records, strict=True):
        if mask.any() and record.byte_len is not None:
            texts = batch.texts[start + position : start + position + REPEAT_TOKENS].to_pylist()
            found[_one_period(texts)] += int(mask.sum())
    text = found.most_common(1)[0][0] if found else None
    return text and text[:_PHRASE] + "\u2026" * (len(text) > _PHRASE)


def _one_period(texts: Sequence[str]) -> str:
    periods = (n for n in range(1, len(texts) // 2 + 1) if texts[n:] == texts[:-n])
    return "".join(texts[: next(periods, len(texts))])
