"""Give imported rollouts their tokens: ids for those that are only text, and bytes for those that are ids."""

import json
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from tokenwin.errors import InputError, count, warn
from tokenwin.files import PathLike
from tokenwin.run.prompts import chained
from tokenwin.run.records import NOT_SCORED, STUDENT_PAIR, Prompt, Rollout, Score, response_fields
from tokenwin.text import transcript
from tokenwin.text.answers import opens_thinking
from tokenwin.text.arrays import Ints, Mask
from tokenwin.text.chat import ChatTokenizer
from tokenwin.text.segments import TOOL, trajectory_codes
from tokenwin.text.tokenizer import TextTokenizer
from tokenwin.text.turns import interleaved
from tokenwin.text.vocabulary import Vocabulary

# What a harness pastes into a response. The block of output counts only straight after a block of code.
_INLINE_TOOL = re.compile(
    r"((?<=```)\s{0,4}```output\n(?:(?!```output\n).)*?```\n?"
    r"|<(interpreter|information|tool_response)>(?:(?!<\2>).)*?</\2>)",
    re.DOTALL,
)
_BATCH = 64  # rollouts


def with_tokens(records: list[Rollout], tokenizer: PathLike) -> list[Rollout]:
    """Only chats need the chat template, which takes seconds to load."""
    if not any(map(lacks_tokens, records)):
        return records
    if any(record.transcript and lacks_tokens(record) for record in records):
        path = os.fspath(tokenizer)
        try:
            chat = ChatTokenizer(os.path.dirname(path) or "." if path.endswith(".json") else path)
        except InputError as error:
            raise InputError(
                f"Chats need the student's chat template, but {error}. Correct --tokenizer."
            ) from error
        return as_student_wrote(records, chat, _imported(records[0]).get("chat_template_kwargs") or {})
    text = TextTokenizer(tokenizer)
    eos = [] if text.eos_id is None else [text.eos_id]
    return _plain(records, text.name, text.vocabulary, text.encode, eos, {*eos, *text.special_ids})


def as_student_wrote(
    records: list[Rollout], tokenizer: ChatTokenizer, options: Mapping[str, Any]
) -> list[Rollout]:
    """`options` are those of the student's chat template."""
    return with_tokens_of([_as_written(r, tokenizer, options) for r in records], tokenizer)


def with_tokens_of(records: list[Rollout], tokenizer: ChatTokenizer) -> list[Rollout]:
    """Leaves the chat template out of it, so a teacher's tokenizer may stand in for the student's."""
    eos = tokenizer.encode(tokenizer.end_of_turn_text).tolist()
    return _plain(
        records,
        tokenizer.name,
        tokenizer.vocabulary,
        lambda texts: list(map(tokenizer.encode, texts)),
        eos,
        {*eos, *tokenizer.eos_ids},
    )


def lacks_tokens(record: Rollout) -> bool:
    """Text that has values but no tokens is past help here: only its own reader can match the two."""
    return record.byte_len is None and (record.ids is not None or not record.n_tokens)


def _as_written(record: Rollout, tokenizer: ChatTokenizer, options: Mapping[str, Any]) -> Rollout:
    """Once any score belongs to its tokens, they stay."""
    if any(score.logprob is not None for score in record.scores):
        return record
    if record.transcript:
        return _chat(record, tokenizer, options)
    is_bare_text = record.origin in ("text", "retokenised") and not record.scores
    if is_bare_text and record.response.startswith("<think>") and (problem := record.as_problem()).messages:
        prompt = tokenizer.render(transcript.fitted(tokenizer, problem.messages), options, problem.tools)
        if opens_thinking(prompt):  # so the log has put that tag back
            return replace(
                record,
                response=transcript.without_opening(record.response),
                ids=None,
                byte_len=None,
                segment=record.segment[:0],
                scores=[Score(reason=NOT_SCORED, prompts=[Prompt(text=prompt)])],
            )
    return record


def _imported(record: Rollout) -> dict[str, Any]:
    return json.loads(record.provenance).get("imported") or {}


def _plain(
    records: list[Rollout],
    name: str,
    vocabulary: Vocabulary,
    encode: Callable[[list[str]], list[Ints]],
    eos: list[int],
    stops: Collection[int],
) -> list[Rollout]:
    done, inline = [], 0
    marks_tools = _imported(records[0]).get("inline_tools", True)
    for start in range(0, len(records), _BATCH):
        batch = records[start : start + _BATCH]
        # The model's words and the tools' by turns. Each was tokenised alone, as it was appended.
        parts = {
            r.rollout: _between_tools(r.response) if marks_tools else [r.response]
            for r in batch
            if r.ids is None and lacks_tokens(r)
        }
        encoded = iter(encode([text for texts in parts.values() for text in texts]))
        for record in batch:
            if record.rollout in parts:
                pieces = [next(encoded) for _ in parts[record.rollout]]
                if record.finish == "stop" and not (len(pieces[-1]) and pieces[-1][-1] in stops):
                    pieces[-1] = np.concatenate([pieces[-1], np.array(eos, np.int32)])
                inline += len(pieces) > 1
                record = _spelled(record, *interleaved(pieces), vocabulary, stops, "retokenised")
            elif record.ids is not None and lacks_tokens(record):
                _check_spelling(record, vocabulary, name, stops)
                record = _spelled(
                    record, record.ids, record.segment != TOOL, vocabulary, stops, record.origin
                )
            done.append(record)
    if inline:
        warn(
            f"In {count(inline, 'rollout')}, blocks such as ```output or <interpreter> are taken as a tool's "
            "words: shown greyed, and not scored."
        )
    return done


def _between_tools(text: str) -> list[str]:
    return [part for i, part in enumerate(_INLINE_TOOL.split(text)) if i % 3 < 2]


def _check_spelling(record: Rollout, vocabulary: Vocabulary, name: str, stops: Collection[int]) -> None:
    """Trainers trim their text in several ways, but another tokenizer's ids give other words altogether."""
    assert record.ids is not None
    spelled = vocabulary.spell(record.ids[~np.isin(record.ids, list(stops))])[0].decode(errors="replace")
    stored, found = (
        set(re.findall(r"\w+", re.sub(r"<[^<>\s]*>", " ", text))) for text in (record.response, spelled)
    )
    if len(stored & found) < len(stored) / 2:
        raise InputError(
            f"In the tokenizer {name}, the ids of rollout {record.rollout} spell {spelled[:40]!r}, and "
            f"its text is {record.response[:40]!r}. Name the student's own with --tokenizer."
        )


def _spelled(
    record: Rollout,
    ids: Ints,
    written: Mask,
    vocabulary: Vocabulary,
    stops: Collection[int],
    origin: str | None,
) -> Rollout:
    data, byte_len = vocabulary.spell(ids)
    student = record.score(STUDENT_PAIR)
    thinks = bool(student and student.prompts and opens_thinking(student.prompts[0].text or ""))
    segment = trajectory_codes(data, byte_len, ids, written, stops, starts_in_thinking=thinks)
    fields = {"response_base64": None, **response_fields(data)}
    return replace(record, **fields, origin=origin, ids=ids, byte_len=byte_len, segment=segment)


def _chat(record: Rollout, tokenizer: ChatTokenizer, options: Mapping[str, Any]) -> Rollout:
    """Its response is the model's replies, and between them what the template adds for the next."""
    problem, messages = record.as_problem(), json.loads(record.transcript or "[]")
    said = [message for message in messages if message["role"] == "assistant"]
    eos = tokenizer.encode(tokenizer.end_of_turn_text)
    replies: list[Ints] = []
    gaps: list[Ints] = []
    texts: list[str] = []
    finish = "length" if transcript.is_cut_in_thinking(said[-1]) else record.finish

    def rendered() -> Iterator[str]:
        contexts = transcript.contexts(tokenizer, problem.messages, messages, problem.tools, options)
        for message, context in zip(said, contexts, strict=True):
            is_last = message is said[-1]
            text = transcript.reply(tokenizer, message, context, cut=is_last and finish == "length")
            ended = not is_last or finish == "stop"
            replies.append(np.concatenate([tokenizer.encode(text), eos if ended else eos[:0]]))
            texts.extend([] if texts else [context])
            yield context

    try:
        contexts = list(tokenizer.encode_alike(rendered()))
    except InputError as error:
        raise InputError(
            f"Rollout {record.rollout} cannot be rendered: {error}. Correct --tokenizer, or remove that chat."
        ) from error
    if not all(map(len, replies[:-1])):
        raise InputError(
            f"Rollout {record.rollout} has an empty reply, and {tokenizer.name} has no EOS for it."
        )
    if len(replies) > 1 and not len(replies[-1]):  # cut before its first token
        contexts, replies = contexts[:-1], replies[:-1]
    prompts = chained(contexts, replies, texts[0])
    for before, reply, context, prompt in zip(contexts, replies, contexts[1:], prompts[1:], strict=False):
        gaps.append(_gap(np.concatenate([before, reply]), context, prompt.shared))
    pieces = [piece for pair in zip(replies, [*gaps, eos[:0]], strict=True) for piece in pair]
    record = replace(record, finish=finish, scores=[Score(reason=NOT_SCORED, prompts=prompts)])
    return _spelled(record, *interleaved(pieces), tokenizer.vocabulary, eos.tolist(), "retokenised")


def _gap(before: Ints, context: Ints, shared: int) -> Ints:
    """What follows the last reply in the next context, where the template may have rewritten that reply."""
    ends = np.flatnonzero(context == before[-1])
    nth = int(np.count_nonzero(before == before[-1]))
    start = int(ends[nth - 1]) + 1 if nth <= len(ends) else shared
    return context[min(start, len(context) - 1) :].copy()
