"""`Run`: rollouts with their scores, and the views of them that users work with."""

from __future__ import annotations

import copy
import dataclasses
import html
import json
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import msgspec

from tokenwin.errors import InputError, count, gist, warn
from tokenwin.files import PathLike, expanded
from tokenwin.run import store
from tokenwin.run.delta import DEFAULT_TIE
from tokenwin.run.prompts import prompt_of_turn
from tokenwin.run.records import STUDENT_PAIR, Pair, Rollout, json_text
from tokenwin.run.verdicts import NOT_PASS_OR_FAIL, Verdicts, is_threshold

if TYPE_CHECKING:
    import pandas as pd


class Run:
    """Rollouts, with the scores of the student and of each (teacher, context) pair.

    Get one from `score` or `load`. Its methods return tables or narrower runs, and never change it.
    Names with a leading underscore are for the rest of tokenwin, not for users.
    """

    def __init__(self, records: Iterable[Rollout]) -> None:
        self._records = sorted(records, key=lambda record: record.rollout)
        pairs = dict.fromkeys(score.pair for record in self._records for score in record.scores)
        self._pairs = [pair for pair in pairs if pair != STUDENT_PAIR]
        self._provenance = self._records[0].provenance if self._records else "{}"
        self._windows: tuple[slice, ...] = ()
        self._verdicts = Verdicts.of_run(self._records)

    def __len__(self) -> int:
        return len(self._records)

    def __repr__(self) -> str:
        tokens = count(sum(record.n_tokens for record in self._records), "token")
        pairs = ", ".join(map(pair_name, self._pairs)) or "no teacher yet"
        return f"<Run: {count(len(self), 'rollout')}, {tokens}; {pairs}>"

    def _repr_html_(self) -> str:
        provenance, records = self.provenance, self._records
        rewards = [record.reward for record in records if record.reward is not None]
        graded = [right for right in map(self._verdicts.of, records) if right is not None]
        facts = {
            "rollouts": f"{len(self):,} of {count(len({record.problem for record in records}), 'problem')}",
            "tokens": f"{sum(len(range(record.n_tokens)[self._span(record)]) for record in records):,}",
            "right": graded and f"{sum(graded):,} of {len(graded):,} graded",
            "mean reward": rewards
            and not self._verdicts.pass_or_fail
            and f"{sum(rewards) / len(rewards):.4g}",
            "misaligned": sum(record.misaligned for record in records),
            "student": (provenance.get("student") or {}).get("name"),
            "teachers": ", ".join(map(pair_name, self._pairs))
            or "none yet; add one with tw.score(rollouts=run, student=..., teachers=[...])",
            "missing scores": sum(
                bool(record.why_missing(pair)) for record in records for pair in self._pairs
            ),
        }
        cells = "".join(
            f'<tr><th>{name}</th><td style="text-align:left">{html.escape(str(value))}</td></tr>'
            for name, value in facts.items()
            if value
        )
        details = f"<summary>Provenance</summary><pre>{html.escape(json.dumps(provenance, indent=2))}</pre>"
        # Those classes keep a notebook from reading $...$ as maths.
        box = '<div class="tex2jax_ignore mathjax_ignore">'
        return f"{box}<table>{cells}</table><details>{details}</details></div>"

    @property
    def provenance(self) -> dict[str, Any]:
        """How the run was made: models, weight versions, settings, context templates, tokenizer."""
        return dict(json.loads(self._provenance))

    def rollouts(self) -> pd.DataFrame:
        """A row per rollout."""
        from tokenwin.run.tables import rollouts_table

        return rollouts_table(self._records, self._verdicts)

    def tokens(self, tie: float = DEFAULT_TIE) -> pd.DataFrame:
        """A row per rollout, (teacher, context) and token, in that order."""
        from tokenwin.run.tables import tokens_table

        return tokens_table([(record, self._span(record)) for record in self._records], self._pairs, tie)

    def prompt_ids(
        self, rollout: int, teacher: str | None = None, context: str | None = None, turn: int = 0
    ) -> list[int]:
        """A prompt exactly as it was sent: the student's, unless a teacher or context is named."""
        pair = STUDENT_PAIR if teacher is None and context is None else self._pair(teacher, context)
        record = self._record(rollout)
        score = record.score(pair)
        if score and (ids := prompt_of_turn(record, score, turn)) is not None:
            return list(ids.tolist())
        reason = f" ({score.reason})" if score and score.reason else ""
        raise InputError(f"Rollout {rollout} holds no prompt ids for {pair_name(pair)}, turn {turn}{reason}.")

    def first(self, k: int) -> Run:
        """Narrow tokens, statistics and charts to each rollout's first `k` tokens."""
        return self._with(_windows=(*self._windows, slice(None, _window_size(k))))

    def last(self, k: int) -> Run:
        """Narrow tokens, statistics and charts to each rollout's last `k` tokens."""
        return self._with(_windows=(*self._windows, slice(-_window_size(k), None)))

    def right_above(self, threshold: float) -> Run:
        """Count rewards above `threshold` as right, unless they are pass or fail or a column decides."""
        run = self._with_threshold(threshold)
        if unused := run._verdicts.unused_threshold:
            warn(unused)
        return run

    def where(self, query: str) -> Run:
        """Keep the rollouts that `DataFrame.query` selects from `rollouts()`. `@name` is your variable."""
        if not self._records:  # an empty table has lost the types that a query may need
            return self
        table = self.rollouts()
        try:
            keep = table.eval(query, level=1)
            if getattr(getattr(keep, "dtype", None), "kind", None) != "b":
                raise ValueError("it is not true or false for each rollout")
            undecided = keep.isna().any()  # type: ignore[union-attr]
            kept = table.index[keep.fillna(False)]  # type: ignore[union-attr, index]
        except Exception as error:  # pandas passes on whatever evaluating the query raises
            columns = ", ".join(table.columns)
            raise InputError(f"Cannot select by {query!r}: {gist(error)}. The columns: {columns}.") from error
        if undecided and "right" in query and self._verdicts.rewards_only:
            warn(f"No rollout is right or wrong: {NOT_PASS_OR_FAIL}, or run.right_above(x).")
        return self._with(_records=[self._records[i] for i in kept])

    def save(self, path: PathLike) -> None:
        """Write the kept rollouts, whole, as .parquet or .jsonl."""
        if not self._records:
            raise InputError(f"This run has no rollouts, so {path} was not written. Check your `where`.")
        store.write(self._records, expanded(path))

    def _with(self, **changes: Any) -> Run:
        run = copy.copy(self)
        vars(run).update(changes)
        return run

    def _with_threshold(self, threshold: float) -> Run:
        if not is_threshold(threshold):
            raise InputError(f"--right-above (right_above) must be a finite number, not {threshold!r}.")
        verdicts = dataclasses.replace(self._verdicts, threshold=float(threshold))
        provenance = json_text(self.provenance | {"right_above": verdicts.threshold})
        records = [msgspec.structs.replace(record, provenance=provenance) for record in self._records]
        return self._with(_verdicts=verdicts, _provenance=provenance, _records=records)

    def _trusting_misaligned(self, wanted: bool) -> Run:
        trusted = (msgspec.structs.replace(r, misaligned=False) if r.misaligned else r for r in self._records)
        return self._with(_records=list(trusted)) if wanted else self

    def _span(self, record: Rollout) -> slice:
        """The positions that `first` and `last` have left of a rollout."""
        kept = range(record.n_tokens)
        for window in self._windows:
            kept = kept[window]
        return slice(kept.start, kept.stop)

    def _record(self, rollout: int) -> Rollout:
        for record in self._records:
            if record.rollout == rollout:
                return record
        known = f"from {self._records[0].rollout} to {self._records[-1].rollout}" if self else "none"
        raise InputError(f"This run has no rollout {rollout}. It has {known}.")

    def _matching(self, teacher: str | None, context: str | None) -> list[Pair]:
        """The pairs that fit, at least one."""
        if not self._pairs:
            raise InputError(no_teacher())
        found = [(t, c) for t, c in self._pairs if teacher in (None, t) and context in (None, c)]
        if not found:
            known = ", ".join(map(pair_name, self._pairs))
            raise InputError(
                f"This run has no scores of {teacher or 'any'} / {context or 'any'}. It has: {known}."
            )
        return found

    def _pair(self, teacher: str | None, context: str | None) -> Pair:
        found = self._matching(teacher, context)
        if len(found) > 1:
            raise InputError(f"Name both teacher and context. These fit: {', '.join(map(pair_name, found))}.")
        return found[0]


def pair_name(pair: Pair) -> str:
    return "the student" if pair == STUDENT_PAIR else f"{pair[0]} / {pair[1]}"


def _window_size(k: int) -> int:
    if operator.index(k) < 1:
        raise InputError(f"A window must hold at least 1 token, not {k}.")
    return int(k)


def no_teacher(path: PathLike = "RUN") -> str:
    command = f"tokenwin score --rollouts {path} --student MODEL --teacher MODEL"
    return f"No teacher has scored this run. Add one: {command}"
