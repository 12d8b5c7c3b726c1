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
    """A student's responses (rollouts), with the log-probs that it and each teacher gave to their tokens.

    Get one from `tw.score`, `tw.load` or `tw.sample`. A run never changes: each method returns a table or
    a new run. A large run keeps its file open, and reads only what each table or chart needs.

    Example:
        >>> run = tw.sample()
        >>> len(run)
        256
        >>> wrong_endings = run.where("not right").last(16)
        >>> most_lowered = wrong_endings.tokens().nsmallest(5, "delta")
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
        """How the run was made: its models, weight versions, settings, context templates and tokenizer."""
        return self.contents.provenance.as_dict()

    def rollouts(self) -> pd.DataFrame:
        """Return a table with a row for each rollout: its question, response, reward, length and more.

        Example:
            >>> rollouts = tw.sample().rollouts()
            >>> print(f"{rollouts['right'].mean():.0%} right")
            25% right
        """
        from tokenwin.run.tables import rollouts_table

        return rollouts_table(self.contents)

    def tokens(self, tie: float = DEFAULT_TIE) -> pd.DataFrame:
        """Return a table of every token, with both models' log-probs and their difference, the delta.

        Args:
            tie: The column `winner` says "tie" where the delta is within this many nats of 0.

        Returns:
            A row for each rollout, teacher, context and token, sorted in that order. A value that is
            unknown is null, and `reason` says why.

        Example:
            >>> tokens = tw.sample().where("rollout == 84").tokens()
            >>> hinted = tokens.query("teacher == 'self' and context == 'answer_only'")
            >>> "".join(hinted["text"][:5])
            'The triangle has five sides'
            >>> most_lowered = hinted.nsmallest(3, "delta")[["text", "student_logprob", "teacher_logprob"]]
        """
        from tokenwin.run.tables import tokens_table

        return tokens_table(self.contents, list(self.contents.spans(Detail.AMOUNTS)), tie)

    def top_tokens(self) -> pd.DataFrame:
        """Return a table of the likeliest tokens at each position, with both models' log-probs of them.

        The run must have been scored with `top_logprobs`. A full-size run has hundreds of millions of
        rows, so narrow it first.

        Returns:
            A row for each rollout, teacher, context, position and token that is in either model's top k.

        Example:
            >>> top = tw.sample().where("rollout == 84").top_tokens()
            >>> teachers_choices = top.query("teacher_rank == 1")[["teacher", "context", "position", "text"]]
        """
        from tokenwin.run.tables import top_tokens_table

        return top_tokens_table(self.contents)

    def branches(self) -> pd.DataFrame:
        """Return a table of the continuations that `session.branch` has added, with their texts and grades.

        Returns:
            A row for each continuation. Those that the student wrote have no teacher. Teachers' own answers
            (from `teacher_samples`) are here too, at position 0 of their problem's first rollout.

        Example:
            >>> branches = tw.sample().where("rollout == 84").branches()
            >>> success = branches.groupby("position")["reward"].mean()
        """
        from tokenwin.run.tables import branches_table

        return branches_table(self.contents)

    def prompt_ids(
        self, rollout: int, teacher: str | None = None, context: str | None = None, turn: int = 0
    ) -> list[int]:
        """Return the token ids of a prompt, exactly as they were sent to the model.

        Args:
            rollout: The rollout's number.
            teacher: The teacher whose prompt you want. With no teacher and no context, you get the student's.
            context: That teacher's context. Either name may be left out if the other is unambiguous.
            turn: For a rollout with several turns, the turn that the prompt precedes, counted from 0.

        Example:
            >>> run = tw.sample()
            >>> len(run.prompt_ids(0, "self", "answer_only")) > len(run.prompt_ids(0))
            True
        """
        pair = STUDENT_PAIR if teacher is None and context is None else self.contents.pair(teacher, context)
        record = self.contents.entry(rollout).read(Detail.LOGPROBS)
        score = record.score(pair)
        if score and (ids := prompt_of_turn(record, score, turn)) is not None:
            return list(ids.tolist())
        reason = f" ({score.reason})" if score and score.reason else ""
        raise InputError(f"Rollout {rollout} holds no prompt ids for {pair}, turn {turn}{reason}.")

    def first(self, k: int) -> Run:
        """Return a run whose tokens, statistics and charts cover only the start of each rollout.

        Args:
            k: The number of tokens to keep from each rollout.

        Example:
            >>> tw.sample().first(2).tokens()["position"].unique().tolist()
            [0, 1]
        """
        return Run(self.contents.first(k))

    def last(self, k: int) -> Run:
        """Return a run whose tokens, statistics and charts cover only the end of each rollout.

        Args:
            k: The number of tokens to keep from each rollout.

        Example:
            >>> tw.sample().last(2).tokens()["from_end"].unique().tolist()
            [-2, -1]
        """
        return Run(self.contents.last(k))

    def without(self, *, teacher: str | None = None, context: str | None = None) -> Run:
        """Return a run without the scores, own answers and continuations of a teacher or a context.

        To replace those scores, score what is left: `tw.score(rollouts=run.without(context="mine"), ...)`.

        Args:
            teacher: The teacher to drop. With no context, it is dropped under all its contexts.
            context: The context to drop. With no teacher, it is dropped for all teachers.

        Example:
            >>> tw.summary(tw.sample().without(teacher="self"))["teacher"].unique().tolist()
            ['SmolLM2-360M-Instruct']
        """
        if teacher is None and context is None:
            raise InputError("Name what to drop: teacher=, context= or both.")
        return Run(self.contents.without(self.contents.matching(teacher, context)))

    def minus(self, context: str) -> Run:
        """Return a run that compares each teacher with itself under a control, instead of with the student.

        Each delta becomes the teacher's log-prob minus the same teacher's log-prob under that control.

        Args:
            context: The control, which must have been scored, such as "same_as_student" or "wrong_answer".

        Example:
            What does being told the right answer add, compared with being told a wrong one?

            >>> table = tw.summary(tw.sample().minus("wrong_answer"))
            >>> table.query("context == 'answer_only'")["auroc"].round(2).tolist()
            [0.89, 0.85]
        """
        return Run(self.contents.minus(context))

    def with_loss(self, loss: str | Loss) -> Run:
        """Return a run that shows what a trainer's loss would do to each token.

        `tokens()` gains the columns `loss` and `push`. The push is minus the loss's gradient on the token's
        logit, so it is positive if training raises the token. Tables, charts and the explorer then show the
        push in place of the delta.

        Args:
            loss: A `tw.Loss`, or the name of a preset: "slime", "tinker", "verl", "verl-topk",
                "trl-distillation", "trl-gkd", "trl-sdft", "sdpo", "opsd" or "opsd-clipped".

        Example:
            >>> tokens = tw.sample().where("problem == 0").with_loss("trl-gkd").tokens()
            >>> most_raised = tokens.nlargest(5, "push")[["text", "delta", "loss", "push"]]
        """
        return Run(self.contents.with_loss(loss_named(loss)))

    def right_above(self, threshold: float) -> Run:
        """Return a run in which rollouts with a high enough reward count as right, for accuracy and AUROC.

        It only warns if the rewards are already pass or fail, or if the run has a correctness column.

        Args:
            threshold: A rollout is right if its reward is above this number.

        Example:
            >>> run = tw.from_arrays([[7], [8]], [[-1.0], [-2.0]], [[-1.5], [-1.0]], rewards=[0.2, 0.9])
            >>> run.right_above(0.5).rollouts()["right"].tolist()
            [False, True]
        """
        run = Run(self.contents.with_threshold(threshold))
        if unused := run.contents.verdicts.unused_threshold:
            warn(unused)
        return run

    def where(self, query: str) -> Run:
        """Return a run of only the rollouts that match a query. They keep their numbers.

        Args:
            query: A condition on the columns of `rollouts()`, as for pandas' `DataFrame.query`. Write
                `@name` to use one of your own variables.

        Example:
            >>> wanted = [0, 1]
            >>> len(tw.sample().where("problem in @wanted"))
            8
        """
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
            raise InputError(
                f"Cannot select by {query!r}: {gist(error)}. The columns are: {columns}."
            ) from error
        if undecided and "right" in query and self.contents.verdicts.rewards_only:
            warn(f"No rollout is right or wrong, because {NOT_PASS_OR_FAIL} or run.right_above(x).")
        return Run(self.contents.only(self.contents.index[i] for i in kept))

    def save(self, path: PathLike) -> None:
        """Write the run to a file that `tw.load` and every command can read.

        The rollouts that `where` selected are saved with all their tokens, even after `first` or `last`.
        The effects of `with_loss` and `minus` are not saved.

        Args:
            path: A file name that ends in .parquet or .jsonl. An existing file is replaced.

        Example:
            >>> tw.sample().where("problem < 2").save("small.parquet")
            >>> len(tw.load("small.parquet"))
            8
        """
        if not self:
            raise InputError(f"This run has no rollouts, so {path} was not written. Check your `where`.")
        store.write(self.contents.index, expanded(path))


def check_run(run: object) -> None:
    """For a public function, which a new user may well hand a file's name."""
    if not isinstance(run, Run):
        raise InputError(f"This takes a run, not a {type(run).__name__}. Open a file with tw.load(path).")
