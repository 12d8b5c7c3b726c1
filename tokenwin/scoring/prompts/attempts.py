"""What a hint may use of the rollout being scored, and of the other rollouts of that problem."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tokenwin.run.records import Entry, Rollout
from tokenwin.run.verdicts import Verdicts
from tokenwin.text.formats import MARKS, thinking
from tokenwin.text.turns import own_words


@dataclass(frozen=True)
class Attempt:
    """A rollout, as a context's template or function gets it."""

    response: str  # the model's own words, without its EOS
    reward: float | None = None
    right: bool | None = None
    feedback: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    siblings: Sequence["Attempt"] = ()  # of the same problem and training step

    def solution_of_sibling(self) -> str | None:
        """The first right one's response without its thinking, as SDPO shows it."""
        solutions = (_after_thinking(sibling.response) for sibling in self.siblings if sibling.right)
        return next(filter(None, solutions), None)


# To check and to show a template before there is any rollout.
STAND_IN = Attempt("[the response]", 0.0, False, "[its feedback]")
STAND_IN = replace(STAND_IN, siblings=[Attempt("[another response]", 1.0, True, "[its feedback]")])


def sibling_groups(records: Iterable[Entry]) -> list[list[int]]:
    """The numbers of the rollouts that were sampled together."""
    groups: dict[tuple[int, int | None], list[int]] = {}
    for record in records:
        groups.setdefault((record.problem, record.step), []).append(record.rollout)
    return list(groups.values())


def attempts_of(group: list[int], get: Callable[[int], Rollout], verdicts: Verdicts) -> Iterator[Attempt]:
    alone = [_attempt(get(rollout), verdicts) for rollout in group]
    return (replace(attempt, siblings=alone[:i] + alone[i + 1 :]) for i, attempt in enumerate(alone))


def _attempt(record: Rollout, verdicts: Verdicts) -> Attempt:
    data = record.data if record.byte_len is None else own_words(record.data, record.byte_len, record.segment)
    metadata = json.loads(record.metadata)
    logged = metadata.get("feedback")  # where runs that were imported before had it
    feedback = record.feedback or (logged if isinstance(logged, str) else None)
    return Attempt(data.decode(errors="replace"), record.reward, verdicts.of(record), feedback, metadata)


def _after_thinking(response: str) -> str:
    data = response.encode()
    text = data[max((end for _, end in thinking(data)), default=0) :].decode().strip()
    for marks in MARKS:
        text = text.removeprefix(marks.after_closing).removeprefix(marks.header)
    return text
