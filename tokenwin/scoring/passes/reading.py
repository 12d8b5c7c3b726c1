"""Work out one model's prompts and tokens for a rollout, and the fewest passes that score every turn."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from tokenwin.backends.protocol import ModelInput, RequestFailed
from tokenwin.errors import InputError
from tokenwin.run.prompts import chained
from tokenwin.run.records import STUDENT_PAIR, Prompt, Rollout, Score
from tokenwin.scoring.grading.reasons import is_gap
from tokenwin.scoring.prompts.scorer import Scorer
from tokenwin.text import alignment
from tokenwin.text.alignment import Alignment
from tokenwin.text.arrays import Ints, Mask
from tokenwin.text.chat import ChatTokenizer
from tokenwin.text.observations import Observations
from tokenwin.text.pictures import Picture
from tokenwin.text.pieces import byte_offsets
from tokenwin.text.segments import STOP, TOOL
from tokenwin.text.turns import interleaved, turn_spans


@dataclass(frozen=True)
class Pass:
    """One forward pass: a prompt, and the tokens to score after it."""

    prompt: Ints
    response: Ints
    written: Mask  # the other tokens are only context
    images: tuple[Picture, ...] = ()

    @property
    def given(self) -> ModelInput:
        return ModelInput(self.prompt, self.images)


@dataclass(frozen=True)
class Reading:
    """A rollout as one model reads it: a prompt and a reply for each turn."""

    prompts: list[Prompt]
    replies: list[Ints]  # one for each prompt
    written: Mask | None = None  # of a single reply, where that holds tools' tokens too
    alignment: Alignment | None = None  # where the replies are in another tokenizer

    def passes(self) -> Iterator[Pass]:
        """A turn shares the pass before it if its prompt continues that pass's tokens unchanged."""
        start: Ints = np.empty(0, np.int32)
        pieces: list[Ints] = []  # replies and what lies between them, by turns
        size = 0
        for prompt, reply in zip(self.prompts, self.replies, strict=True):
            assert prompt.ids is not None
            if pieces and prompt.shared == size:
                pieces += [prompt.ids, reply]
            else:
                if pieces:
                    yield self._pass(start, pieces)
                kept = np.concatenate([start, *pieces])[: prompt.shared]
                start, pieces = np.concatenate([kept, prompt.ids]), [reply]
            size = prompt.shared + len(prompt.ids) + len(reply)
        yield self._pass(start, pieces)

    def _pass(self, prompt: Ints, pieces: list[Ints]) -> Pass:
        response, written = interleaved(pieces)
        images = tuple(self.prompts[0].images)  # every later turn's context begins with them too
        return Pass(prompt, response, written if self.written is None else self.written, images)


def stored_prompt(record: Rollout) -> Prompt | None:
    """The student's first prompt, as it was sent."""
    score = record.score(STUDENT_PAIR)
    if not (score and score.prompts) or score.prompts[0].ids is None:
        return None
    return replace(score.prompts[0], images=record.images) if record.images else score.prompts[0]


def first_prompt(record: Rollout, scorer: Scorer) -> Prompt:
    """The stored ids, for the student and for a teacher with no hint on a trainer's log. Else it is built."""
    if record.image_reason:
        raise RequestFailed("bad image", record.image_reason.rstrip("."))
    if scorer.context.sees_grade and is_gap(record.reward_reason):  # its hint is not known yet
        raise RequestFailed(
            "no grade", f"the context {scorer.context.name} needs the rollout's grade, and grading failed"
        )
    reuses = scorer.pair == STUDENT_PAIR or (scorer.is_asked_as_student and record.origin == "ids")
    return (stored_prompt(record) if reuses else None) or scorer.about(record).prompt(record.problem)


def reading_of(record: Rollout, scorer: Scorer, first: Prompt) -> Reading:
    reading = _reading_of(record, scorer, first)
    if not first.images:
        return reading
    prompts = [replace(prompt, images=first.images) for prompt in reading.prompts]
    return Reading(prompts, reading.replies, reading.written, reading.alignment)


def _reading_of(record: Rollout, scorer: Scorer, first: Prompt) -> Reading:
    if record.ids is None and record.transcript:
        raise RequestFailed("cannot be rendered", "the student's chat template rejects this chat")
    if record.ids is None:
        raise RequestFailed("no token ids", "tokenising this rollout's text does not reproduce its tokens")
    tokenizer, turns = scorer.model.tokenizer, turn_spans(record.segment)
    # A token that only the student has may fall in a teacher's padding, where it means nothing.
    with_text = record.ids[:0] if record.byte_len is None else record.ids[record.byte_len > 0]
    takes_ids = scorer.shares_ids and with_text.max(initial=0) < tokenizer.vocabulary.size
    aligned = None
    if takes_ids or not turns:
        replies = [record.ids[turn] for turn in turns]
    else:
        aligned, replies = _aligned(record, turns, tokenizer)
    student = record.score(STUDENT_PAIR)
    if scorer.pair == STUDENT_PAIR and student and len(student.prompts) == len(turns) > 1:
        return Reading(student.prompts, replies)
    if scorer.pair != STUDENT_PAIR and turns and (texts := scorer.about(record).turn_prompts(record)):
        try:
            opening = next(texts)
            # A last reply that was cut before its first token is no turn.
            contexts = tokenizer.encode_alike(itertools.islice(itertools.chain([opening], texts), len(turns)))
            return Reading(chained(contexts, replies, opening), replies, alignment=aligned)
        except InputError as error:
            raise RequestFailed("cannot be rendered", f"{error}") from error
    if aligned is None:
        return Reading([first], [record.ids], record.segment != TOOL)
    return Reading(
        chained(_as_one_text(record, turns, first, replies, tokenizer), replies, first.text),
        replies,
        alignment=aligned,
    )


def stored_reading(record: Rollout, score: Score) -> Reading | None:
    """The reading behind a stored score, if its prompts are known and it used the student's ids."""
    if record.ids is None or score.span_ends is not None or any(p.ids is None for p in score.prompts):
        return None
    if len(score.prompts) == 1:
        return Reading(score.prompts, [record.ids], record.segment != TOOL)
    replies = [record.ids[turn] for turn in turn_spans(record.segment)]
    return Reading(score.prompts, replies) if len(score.prompts) == len(replies) > 1 else None


def _aligned(record: Rollout, turns: list[slice], tokenizer: ChatTokenizer) -> tuple[Alignment, list[Ints]]:
    if record.byte_len is None:
        raise RequestFailed(
            "no token texts", "a teacher with another tokenizer needs them. Name the student's --tokenizer"
        )
    data, at = record.data, byte_offsets(record.byte_len)
    parts, replies, done = [], [], 0
    for turn in turns:
        stopped = record.segment[turn.stop - 1] == STOP
        part = alignment.align(
            data[at[turn.start] : at[turn.stop]], record.byte_len[turn], tokenizer, stopped=stopped
        )
        parts += [alignment.skipped(turn.start - done), part]
        replies.append(part.own_ids)
        done = turn.stop
    return alignment.joined([*parts, alignment.skipped(record.n_tokens - done)]), replies


def _as_one_text(
    record: Rollout, turns: list[slice], first: Prompt, replies: list[Ints], tokenizer: ChatTokenizer
) -> Iterator[Ints]:
    """The contexts of a trajectory that has no messages: the tools' text is tokenised in place."""
    assert first.ids is not None and record.byte_len is not None
    data, at = record.data, byte_offsets(record.byte_len)
    context, done = first.ids, 0
    for turn, reply in zip(turns, replies, strict=True):
        if between := data[at[done] : at[turn.start]]:
            if record.turns:  # a tool's output must not spell this tokenizer's special tokens either
                ids = Observations.of(tokenizer).of_tokens(between, record.byte_len[done : turn.start])
            else:
                ids = tokenizer.encode(between.decode(errors="replace"))
            context = np.concatenate([context, ids])
        yield context
        context, done = np.concatenate([context, reply]), turn.stop
