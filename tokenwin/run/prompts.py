"""The prompts of a rollout's turns. Each is stored as what it adds to the turn before."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tokenwin.run.records import STUDENT_PAIR, Prompt, Rollout, Score
from tokenwin.text.arrays import Ints
from tokenwin.text.turns import turn_spans


def chained(contexts: Iterable[Ints], replies: Iterable[Ints], first_text: str | None) -> list[Prompt]:
    prompts: list[Prompt] = []
    before: Ints = np.empty(0, np.int32)
    for turn, (context, reply) in enumerate(zip(contexts, replies, strict=True)):
        prompts.append(following(before, context, turn))
        before = np.concatenate([context, reply])
    prompts[0].text = first_text
    return prompts


def following(before: Ints, context: Ints, turn: int) -> Prompt:
    """`before` is the context and the reply of the turn before."""
    size = min(len(before), len(context))
    shared = int(np.argmax(np.append(before[:size] != context[:size], True)))
    # A copy, as a view would keep every whole context in memory.
    return Prompt(turn=turn, shared=shared, ids=context[shared:].copy())


def whole(prompts: Sequence[Prompt], replies: Sequence[Ints]) -> Iterator[Ints]:
    """Undoes `chained`."""
    before: Ints = np.empty(0, np.int32)
    for prompt, reply in zip(prompts, replies, strict=True):
        assert prompt.ids is not None
        context = np.concatenate([before[: prompt.shared], prompt.ids])
        yield context
        before = np.concatenate([context, reply])


def prompt_of_turn(record: Rollout, score: Score, turn: int) -> Ints | None:
    turns = turn_spans(record.segment) or [slice(0, 0)]
    if not (score.prompts and 0 <= turn < len(turns)) or any(p.ids is None for p in score.prompts):
        return None
    first = score.prompts[0].ids
    assert first is not None
    has_students_ids = score.span_ends is None and (score.pair == STUDENT_PAIR or score.logprob is not None)
    if record.ids is not None and has_students_ids:
        if len(score.prompts) < len(turns) or turns[0].start:  # one unbroken sequence, as a trainer keeps it
            return np.concatenate([first, record.ids[: turns[turn].start]])
        replies = [record.ids[span] for span in turns]
    elif score.span_ends is not None and score.own_ids is not None and score.own_span_ends is not None:
        ends = score.own_span_ends[np.searchsorted(score.span_ends, [span.stop for span in turns[:-1]])]
        replies = np.split(score.own_ids, ends)
    else:
        return None if turn else first
    return next(itertools.islice(whole(score.prompts, replies), turn, None))
