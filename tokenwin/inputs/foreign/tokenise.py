"""Give imported rollouts their tokens: ids if they have only text, and text if they have only ids."""

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from functools import partial
from itertools import tee
from typing import Any, NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from tokenwin.errors import InputError, count, warn
from tokenwin.files import PathLike
from tokenwin.inputs.images.expanded import collapsed_ids
from tokenwin.run.fields import response_fields
from tokenwin.run.problem import Problem
from tokenwin.run.prompts import following
from tokenwin.run.provenance import Imported, Provenance, day_of
from tokenwin.run.records import NOT_SCORED, STUDENT_PAIR, Detail, Entry, Prompt, Rollout, Score
from tokenwin.text import transcript
from tokenwin.text.arrays import Ints, Mask
from tokenwin.text.chat import ChatTokenizer
from tokenwin.text.formats import opened_by, opens_thinking, without_opening
from tokenwin.text.markers import as_parts
from tokenwin.text.messages import Message, MessageDict
from tokenwin.text.prompt_text import on_day
from tokenwin.text.segments import TOOL, trajectory_codes
from tokenwin.text.tokenizer import TextTokenizer
from tokenwin.text.turns import between_tools, interleaved

_BATCH = 64  # rollouts
_E = TypeVar("_E", bound=Entry)


class _Turns(NamedTuple):
    pieces: list[Ints]  # replies and what lies between them, by turns
    prompts: list[Prompt]  # one for each reply
    finish: str | None


def _turns_of(record: Rollout, tokenizer: ChatTokenizer, options: Mapping[str, Any]) -> _Turns:
    problem, messages = record.as_problem(), json.loads(record.transcript or "[]")
    said = [Message.of(message) for message in messages if message["role"] == "assistant"]
    finish = "length" if record.finish and transcript.is_cut_in_thinking(said[-1]) else record.finish
    pieces: list[Ints] = []
    prompts: list[Prompt] = []
    before: Ints = np.empty(0, np.int32)
    texts, to_encode = tee(
        transcript.contexts(tokenizer, _opening(problem), messages, problem.tools, options)
    )
    for message, text, context in zip(said, texts, tokenizer.encode_alike(to_encode), strict=True):
        is_last = message is said[-1]
        reply = transcript.reply(tokenizer, message, text, finished=not is_last or finish == "stop")
        if not len(reply) and not is_last:
            raise InputError(f"it has an empty reply, and {tokenizer.name} has no EOS for it")
        if not len(reply) and prompts:  # cut before its first token
            break
        prompts.append(prompt := following(before, context, len(prompts)))
        if pieces:
            pieces.append(_gap(before, context, prompt.shared))
        else:
            prompt.text = text
        pieces.append(reply)
        before = np.concatenate([context, reply])
    tokenizer.check_spelling(text)  # the last context holds the others
    return _Turns(pieces, prompts, finish)


def _opening(problem: Problem) -> list[MessageDict]:
    return as_parts(problem.messages) if problem.images else problem.messages


def _gap(before: Ints, context: Ints, shared: int) -> Ints:
    """What follows the last reply in the next context, where the template may have rewritten that reply."""
    if shared == len(before) < len(context):
        return context[shared:].copy()
    ends = np.flatnonzero(context == before[-1])
    nth = int(np.count_nonzero(before == before[-1]))
    start = int(ends[nth - 1]) + 1 if nth <= len(ends) else shared
    return context[min(start, len(context) - 1) :].copy()


def with_tokens(records: list[Rollout], tokenizer: PathLike) -> list[Rollout]:
    """Only chats need the chat template, which takes seconds to load."""
    if not any(map(lacks_tokens, records)):
        return records
    if not any(record.transcript and lacks_tokens(record) for record in records):
        return with_texts(records, TextTokenizer(tokenizer))
    path = os.fspath(tokenizer)
    try:
        chat = ChatTokenizer((os.path.dirname(path) or ".") if path.endswith(".json") else path)
    except InputError as error:
        raise InputError(
            f"Chats need the student's chat template, but {error}. Correct --tokenizer."
        ) from error
    options = _imported(records[0]).chat_template_kwargs or {}
    return as_student_wrote(records, chat, on_day(options, day_of(records[0]) or date.today()))


def text_adder(tokenizer: PathLike) -> Callable[[list[Rollout]], list[Rollout]]:
    """`with_tokens` for rollouts that have ids and come a few at a time. The tokenizer is loaded once."""
    return partial(with_texts, tokenizer=TextTokenizer(tokenizer))


def as_student_wrote(
    records: Sequence[_E], tokenizer: ChatTokenizer, options: Mapping[str, Any]
) -> list[_E | Rollout]:
    """Tokenises chats through the student's template, with its `options`. One that it rejects is left."""
    done: list[_E | Rollout] = []
    rejected = []
    for record in records:
        try:
            done.append(_as_written(record, tokenizer, options))
        except InputError as error:
            rejected.append(f"Rollout {record.rollout} cannot be rendered: {error}.")
            done.append(record)
    if rejected and len(rejected) == len(records):
        raise InputError(f"{rejected[0]} Correct --tokenizer, or remove that chat.")
    if rejected:
        warn(
            f"{rejected[0]} {len(rejected)} of {count(len(records), 'rollout')} cannot be scored for this "
            "reason."
        )
    return with_plain_tokens(done, tokenizer)


def with_plain_tokens(records: Sequence[_E], tokenizer: ChatTokenizer) -> list[_E | Rollout]:
    """Leaves the chat template out of it, so a teacher's tokenizer may stand in for the student's."""
    lacking = [record.read(Detail.TOP_TOKENS) for record in records if lacks_tokens(record)]
    tokenised = iter(with_texts(lacking, tokenizer.plain) if lacking else ())  # the others stay in their file
    return [next(tokenised) if lacks_tokens(record) else record for record in records]


def lacks_tokens(record: Entry) -> bool:
    """Whether a tokenizer can complete it. Text with per-token values can be matched only by its reader."""
    outline = record.outline
    return not outline.has_texts and (outline.has_ids or not outline.n_tokens)


def _as_written(entry: _E, tokenizer: ChatTokenizer, options: Mapping[str, Any]) -> _E | Rollout:
    """A rollout that has any score keeps its tokens, since the score belongs to them."""
    if any(score.holds("logprob") for score in entry.scores):
        return entry
    record = entry.read(Detail.TOP_TOKENS)
    if record.transcript:
        pieces, prompts, finish = _turns_of(record, tokenizer, options)
        record = replace(record, finish=finish, scores=[Score(reason=NOT_SCORED, prompts=prompts)])
        return _with_ids(record, *interleaved(pieces), tokenizer.plain, "retokenised")
    is_bare_text = record.origin in ("text", "retokenised") and not record.scores
    if is_bare_text and opened_by(record.response) and (problem := record.as_problem()).messages:
        prompt = tokenizer.render(transcript.fitted(tokenizer, _opening(problem)), options, problem.tools)
        if opens_thinking(prompt):  # so the log has put that tag back
            scores, text = [Score(reason=NOT_SCORED, prompts=[Prompt(text=prompt)])], record.response
            bare = replace(record, ids=None, byte_len=None, segment=record.segment[:0])
            return replace(bare, response=without_opening(text), scores=scores)
    return entry


def _imported(record: Rollout) -> Imported:
    return Provenance.of(record.provenance).imported


def with_texts(records: list[Rollout], tokenizer: TextTokenizer) -> list[Rollout]:
    done, inline = [], 0
    split = between_tools if _imported(records[0]).inline_tools else lambda text: [text]
    for start in range(0, len(records), _BATCH):
        batch = records[start : start + _BATCH]
        # The model's words and the tools' by turns. Each was tokenised alone, as it was appended.
        texts = (r for r in batch if r.ids is None and lacks_tokens(r) and not r.transcript)
        parts = {r.rollout: split(tokenizer.without_padding(r.response, r.finish == "stop")) for r in texts}
        if parts and tokenizer.fault:
            raise InputError(f"The tokenizer of {tokenizer.name} {tokenizer.fault}. Correct --tokenizer.")
        encoded = iter(tokenizer.encode([text for texts in parts.values() for text in texts]))
        for record in batch:
            if record.rollout in parts:
                pieces = [next(encoded) for _ in parts[record.rollout]]
                if record.finish == "stop":
                    pieces[-1] = tokenizer.ended(pieces[-1])
                inline += len(pieces) > 1
                record = _with_ids(record, *interleaved(pieces), tokenizer, "retokenised")
            elif record.ids is not None and lacks_tokens(record):
                _check_spelling(record, record.ids, tokenizer)
                record = _with_ids(record, record.ids, record.segment != TOOL, tokenizer, record.origin)
            done.append(record)
    if inline:
        warn(
            f"In {count(inline, 'rollout')}, blocks such as ```output or <interpreter> are treated as a "
            "tool's output, so they are shown in grey and not scored."
        )
    return done


def _check_spelling(record: Rollout, ids: Ints, tokenizer: TextTokenizer) -> None:
    """Trainers trim their text in several ways, but another tokenizer's ids give other words altogether."""
    words = ids[~np.isin(ids, [*tokenizer.stop_ids])]
    decoded = tokenizer.vocabulary.spell(words)[0].decode(errors="replace")
    stored, found = (
        set(re.findall(r"\w+", re.sub(r"<[^<>\s]*>", " ", text))) for text in (record.response, decoded)
    )
    if len(stored & found) < len(stored) / 2:
        raise InputError(
            f"With the tokenizer {tokenizer.name}, the ids of rollout {record.rollout} decode to "
            f"{decoded[:40]!r}, but its text is {record.response[:40]!r}. Name the student's tokenizer with "
            "--tokenizer."
        )


def _collapsed(score: Score, tokenizer: TextTokenizer) -> Score:
    prompts = [p if p.ids is None else replace(p, ids=collapsed_ids(p.ids, tokenizer)) for p in score.prompts]
    return replace(score, prompts=prompts)


def _with_ids(
    record: Rollout, ids: Ints, written: Mask, tokenizer: TextTokenizer, origin: str | None
) -> Rollout:
    data, byte_len = tokenizer.vocabulary.spell(ids)
    student = record.score(STUDENT_PAIR)
    thinks = bool(student and student.prompts and opens_thinking(student.prompts[0].text or ""))
    segment = trajectory_codes(data, byte_len, ids, written, tokenizer.stop_ids, starts_in_thinking=thinks)
    fields = {"response_base64": None, **response_fields(data)}
    if record.images or record.image_reason:
        fields["scores"] = [_collapsed(score, tokenizer) for score in record.scores]
    if tops := [score.top_ids for score in record.scores if score.top_ids is not None]:
        fields["piece_ids"] = listed = np.unique(np.concatenate(tops))
        pieces = map(tokenizer.vocabulary.piece, listed.tolist())
        fields["piece_texts"] = [piece.decode(errors="backslashreplace") for piece in pieces]
    return replace(record, **fields, origin=origin, ids=ids, byte_len=byte_len, segment=segment)
