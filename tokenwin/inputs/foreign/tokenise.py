"""Give imported rollouts their tokens: ids for those that are only text, and bytes for those that are ids."""

import json
import os
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from tokenwin.errors import InputError, count, warn
from tokenwin.files import PathLike
from tokenwin.inputs.foreign.chat_turns import turns_of
from tokenwin.run.records import NOT_SCORED, STUDENT_PAIR, Prompt, Rollout, Score, response_fields
from tokenwin.text import transcript
from tokenwin.text.arrays import Ints, Mask
from tokenwin.text.chat import ChatTokenizer
from tokenwin.text.formats import opens_thinking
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
            chat = ChatTokenizer((os.path.dirname(path) or ".") if path.endswith(".json") else path)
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
    return with_plain_tokens([_as_written(r, tokenizer, options) for r in records], tokenizer)


def with_plain_tokens(records: list[Rollout], tokenizer: ChatTokenizer) -> list[Rollout]:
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
        pieces, prompts, finish = turns_of(record, tokenizer, options)
        record = replace(record, finish=finish, scores=[Score(reason=NOT_SCORED, prompts=prompts)])
        eos = tokenizer.encode(tokenizer.end_of_turn_text).tolist()
        return _spelled(record, *interleaved(pieces), tokenizer.vocabulary, eos, "retokenised")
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
