"""What a call of `branch` asks for, checked before any model is asked."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from tokenwin.errors import InputError, count
from tokenwin.run.contents import Contents, rescoring
from tokenwin.run.records import Branch, Detail, Entry, Rollout
from tokenwin.run.verdicts import NOT_PASS_OR_FAIL
from tokenwin.scoring.branching.search import LEAST_BUDGET
from tokenwin.scoring.grading.reasons import is_gap
from tokenwin.scoring.option_rules import whole
from tokenwin.scoring.passes.reading import stored_prompt
from tokenwin.text.turns import turn_spans

_MOST_CONTINUATIONS = 100_000
_BUDGET_PER_ROLLOUT = 256  # where several share it


@dataclass
class Request:
    rollout: int | None
    position: int | None
    samples: int
    budget: int

    def __post_init__(self) -> None:
        rules = {"rollout": whole(0), "position": whole(0)}
        rules |= {
            "samples": whole(1, _MOST_CONTINUATIONS),
            "budget": whole(LEAST_BUDGET, _MOST_CONTINUATIONS),
        }
        for name, rule in rules.items():
            if (value := getattr(self, name)) is not None:
                setattr(self, name, rule.check(f"--{name}", value))
        if self.rollout is None and self.position is not None:
            raise InputError("--position needs a rollout to continue. Name it with --rollout.")

    def rollouts(self, contents: Contents, *, any_turn: bool = False) -> list[Rollout]:
        """The rollouts to continue. `any_turn` allows earlier turns too, which needs an environment."""
        if self.position is None:
            _check_searchable(contents)
        chosen = self._failures(contents) if self.rollout is None else [contents.entry(self.rollout)]
        records = [entry.read(Detail.LOGPROBS) for entry in chosen]
        for record in records:
            self._check(record, any_turn)
        return records

    def gaps(self, entries: Iterable[Entry]) -> list[Branch]:
        """The continuations of this kind of request that could not be sampled or graded."""
        return [
            branch
            for entry in entries
            for branch in entry.branches
            if self.position == (branch.position if branch.purpose == "asked" else None)
            and (branch.n_tokens is None or is_gap(branch.reason))
        ]

    def _failures(self, contents: Contents) -> list[Entry]:
        """Wrong rollouts to search, one problem after another, starting with those solved most often."""
        judged = [
            (entry, right) for entry in contents.index if (right := contents.verdicts.of(entry)) is not None
        ]
        solved = Counter((entry.step, entry.problem) for entry, right in judged if right)
        tried = Counter((entry.step, entry.problem) for entry, _ in judged)
        by_problem: dict[tuple[int | None, int], list[Entry]] = {}
        for entry, right in judged:
            is_new = all(branch.purpose == "asked" or branch.reward is None for branch in entry.branches)
            if not right and solved[entry.step, entry.problem] and is_new and entry.n_tokens > 1:
                by_problem.setdefault((entry.step, entry.problem), []).append(entry)
        if not by_problem:
            raise InputError(
                "No wrong rollout is left to search. The search only picks those whose problem the student "
                "solved in another rollout. Name one yourself with --rollout, or score with a higher "
                "--n-samples-per-prompt."
            )
        problems = sorted(by_problem, key=lambda key: -solved[key] / tried[key])
        in_turn = [
            entry for turn in zip_longest(*(by_problem[p] for p in problems)) for entry in turn if entry
        ]
        return in_turn[: max(self.budget // _BUDGET_PER_ROLLOUT, 1)]

    def _check(self, record: Rollout, any_turn: bool) -> None:
        name = f"Rollout {record.rollout}"
        if record.ids is None or record.byte_len is None or stored_prompt(record) is None:
            raise InputError(
                f"{name} lacks the token ids of its prompt or its response. To add them, run: {rescoring()}"
            )
        positions = open_positions(record, any_turn)
        if self.position is None and len(positions) < 2:
            raise InputError(
                f"{name} has {count(len(positions), 'token')} to search, which is too few. Choose another "
                "rollout."
            )
        if self.position is not None and self.position not in positions:
            why = ", in its last turn, as no tool would answer an earlier one without --environment"
            why = ", at a token that the model wrote" if any_turn else why
            why = why if len(positions) < record.n_tokens else ""
            known = (
                f"It can be continued from {positions[0]} to {positions[-1]}{why}"
                if positions
                else "It has no token to continue from"
            )
            raise InputError(f"{name} cannot be continued from position {self.position}. {known}.")


def last_turn(record: Rollout) -> range:
    turns = turn_spans(record.segment)
    return range(record.n_tokens)[turns[-1]] if turns else range(0)


def open_positions(record: Rollout, any_turn: bool) -> Sequence[int]:
    if not any_turn:
        return last_turn(record)
    return [position for turn in turn_spans(record.segment) for position in range(turn.start, turn.stop)]


def _check_searchable(contents: Contents) -> None:
    if contents.verdicts.rewards_only:
        raise InputError(f"A search needs right and wrong answers, but {NOT_PASS_OR_FAIL}.")
    if contents.provenance.settings.temperature == 0:
        raise InputError(
            "These rollouts were sampled greedily, so every continuation would repeat them. Score with a "
            "--temperature above 0, or give a --position to see what the teachers would write."
        )
