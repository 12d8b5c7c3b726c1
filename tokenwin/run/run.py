"""`Run`: rollouts with their scores, and the views of them that users work with."""

from __future__ import annotations

import html
import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tokenwin.errors import InputError, count, gist, warn
from tokenwin.files import PathLike, expanded
from tokenwin.run import store
from tokenwin.run.coloured_text import coloured_text
from tokenwin.run.contents import Contents
from tokenwin.run.delta import DEFAULT_TIE
from tokenwin.run.loss import Loss, loss_named
from tokenwin.run.prompts import prompt_of_turn
from tokenwin.run.records import STUDENT_PAIR, Detail, Entry, Rollout
from tokenwin.run.verdicts import NOT_PASS_OR_FAIL

if TYPE_CHECKING:
    import pandas as pd


class Run:
    """Rollouts, with the scores of the student and of each (teacher, context) pair.

    Get one from `score` or `load`. Its methods return tables or narrower runs, and never change it.
    A large run keeps its file open, and reads from it only what each table or chart needs.
    """

    def __init__(self, held: Contents | Iterable[Entry]) -> None:
        # For the rest of tokenwin. It is no part of the public interface, and may change in any release.
        self.contents = held if isinstance(held, Contents) else Contents.of(held)

    def __len__(self) -> int:
        return len(self.contents.index)

    def __repr__(self) -> str:
        tokens = count(sum(entry.n_tokens for entry in self.contents.index), "token")
        pairs = ", ".join(map(str, self.contents.pairs)) or "no teacher yet"
        parts = [f"{count(len(self), 'rollout')}, {tokens}", pairs, self.contents.signal.label]
        return f"<Run: {'; '.join(filter(None, parts))}>"

    def __reduce__(self) -> tuple[type[Run], tuple[Contents]]:
        """A pickle holds the rollouts themselves, as an open file cannot go to another process."""
        signal = self.contents.signal
        return Run, (self.contents.only(self._records).with_signal(signal.control, signal.loss),)

    def __copy__(self) -> Run:
        return Run(self.contents)

    @property
    def _records(self) -> list[Rollout]:
        return list(self.contents.records(Detail.TOP_TOKENS))

    def _repr_html_(self) -> str:
        contents, records = self.contents, self.contents.index
        rewards = [record.reward for record in records if record.reward is not None]
        graded = [right for right in map(contents.verdicts.of, records) if right is not None]
        facts = {
            "rollouts": f"{len(self):,} of {count(len({record.problem for record in records}), 'problem')}",
            "tokens": f"{sum(len(range(record.n_tokens)[contents.span(record)]) for record in records):,}",
            "right": graded and f"{sum(graded):,} of {len(graded):,} graded",
            "mean reward": rewards
            and not contents.verdicts.pass_or_fail
            and f"{sum(rewards) / len(rewards):.4g}",
            "misaligned": sum(record.misaligned for record in records),
            "student": contents.provenance.student and contents.provenance.student.name,
            "teachers": ", ".join(map(str, contents.pairs))
            or "none yet; add one with tw.score(rollouts=run, student=..., teachers=[...])",
            "shown with": contents.signal.label,
            "missing scores": sum(
                bool(record.why_missing(pair)) for record in records for pair in contents.pairs
            ),
        }
        cells = "".join(
            f'<tr><th>{name}</th><td style="text-align:left">{html.escape(str(value))}</td></tr>'
            for name, value in facts.items()
            if value
        )
        details = (
            f"<summary>Provenance</summary><pre>{html.escape(json.dumps(self.provenance, indent=2))}</pre>"
        )
        # Those classes keep a notebook from reading $...$ as maths.
        box = '<div class="tex2jax_ignore mathjax_ignore">'
        facts_shown = f"<table>{cells}</table><details>{details}</details>"
        if text := coloured_text(contents):
            return f"{box}{text}<details><summary>This run</summary>{facts_shown}</details></div>"
        return f"{box}{facts_shown}</div>"

    @property
    def provenance(self) -> dict[str, Any]:
        """How the run was made: models, weight versions, settings, context templates, tokenizer."""
        return self.contents.provenance.as_dict()

    def rollouts(self) -> pd.DataFrame:
        """A row per rollout."""
        from tokenwin.run.tables import rollouts_table

        return rollouts_table(self.contents)

    def tokens(self, tie: float = DEFAULT_TIE) -> pd.DataFrame:
        """A row per rollout, (teacher, context) and token, in that order."""
        from tokenwin.run.tables import tokens_table

        return tokens_table(self.contents, list(self.contents.spans(Detail.AMOUNTS)), tie)

    def top_tokens(self) -> pd.DataFrame:
        """A row per rollout, (teacher, context), position and token that either model has in its top k.

        A full run has hundreds of millions, so narrow it first: `run.where("rollout == 3").top_tokens()`.
        """
        from tokenwin.run.tables import top_tokens_table

        return top_tokens_table(self.contents)

    def branches(self) -> pd.DataFrame:
        """A row per continuation that `session.branch` has added. The student's have no teacher.

        The answers of `teacher_samples` are here too, at position 0 of their problem's first rollout.
        """
        from tokenwin.run.tables import branches_table

        return branches_table(self.contents)

    def prompt_ids(
        self, rollout: int, teacher: str | None = None, context: str | None = None, turn: int = 0
    ) -> list[int]:
        """A prompt exactly as it was sent: the student's, unless a teacher or context is named."""
        pair = STUDENT_PAIR if teacher is None and context is None else self.contents.pair(teacher, context)
        record = self.contents.entry(rollout).read(Detail.LOGPROBS)
        score = record.score(pair)
        if score and (ids := prompt_of_turn(record, score, turn)) is not None:
            return list(ids.tolist())
        reason = f" ({score.reason})" if score and score.reason else ""
        raise InputError(f"Rollout {rollout} holds no prompt ids for {pair}, turn {turn}{reason}.")

    def first(self, k: int) -> Run:
        """Narrow tokens, statistics and charts to each rollout's first `k` tokens."""
        return Run(self.contents.first(k))

    def last(self, k: int) -> Run:
        """Narrow tokens, statistics and charts to each rollout's last `k` tokens."""
        return Run(self.contents.last(k))

    def without(self, *, teacher: str | None = None, context: str | None = None) -> Run:
        """Drop a teacher, a context or one pair: its scores, its own answers and its branches.

        To replace a pair, score what is left: `tw.score(rollouts=run.without(context="mine"), ...)`.
        """
        if teacher is None and context is None:
            raise InputError("Name what to drop: teacher=, context= or both.")
        return Run(self.contents.without(self.contents.matching(teacher, context)))

    def minus(self, context: str) -> Run:
        """Make each delta the teacher's log-prob minus the same teacher's under `context`, a control.

        `run.minus("wrong_answer")` shows what being told the right answer adds to being told a wrong one.
        """
        return Run(self.contents.minus(context))

    def with_loss(self, loss: str | Loss) -> Run:
        """Show what a trainer's loss would do: a preset's name, such as "slime" or "trl-gkd", or a `Loss`.

        `tokens()` gains `loss` and `push`. Tables, charts and the explorer then show the push, not the delta.
        """
        return Run(self.contents.with_loss(loss_named(loss)))

    def right_above(self, threshold: float) -> Run:
        """Count rewards above `threshold` as right, unless they are pass or fail or a column decides."""
        run = Run(self.contents.with_threshold(threshold))
        if unused := run.contents.verdicts.unused_threshold:
            warn(unused)
        return run

    def where(self, query: str) -> Run:
        """Keep the rollouts that `DataFrame.query` selects from `rollouts()`. `@name` is your variable."""
        if not self:  # an empty table has lost the types that a query may need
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
        if undecided and "right" in query and self.contents.verdicts.rewards_only:
            warn(f"No rollout is right or wrong: {NOT_PASS_OR_FAIL}, or run.right_above(x).")
        return Run(self.contents.only(self.contents.index[i] for i in kept))

    def save(self, path: PathLike) -> None:
        """Write the kept rollouts, whole, as .parquet or .jsonl."""
        if not self:
            raise InputError(f"This run has no rollouts, so {path} was not written. Check your `where`.")
        store.write(self.contents.index, expanded(path))
