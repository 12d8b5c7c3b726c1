"""An imported chat as ids: the model's replies, and between them what the template adds for the next."""

import json
from collections.abc import Mapping
from itertools import tee
from typing import Any, NamedTuple

import numpy as np

from tokenwin.errors import InputError
from tokenwin.run.prompts import chained
from tokenwin.run.records import Prompt, Rollout
from tokenwin.text import transcript
from tokenwin.text.arrays import Ints
from tokenwin.text.chat import ChatTokenizer
from tokenwin.text.messages import Message


class Turns(NamedTuple):
    pieces: list[Ints]  # replies and what lies between them, by turns
    prompts: list[Prompt]  # one for each reply
    finish: str | None


def turns_of(record: Rollout, tokenizer: ChatTokenizer, options: Mapping[str, Any]) -> Turns:
    problem, messages = record.as_problem(), json.loads(record.transcript or "[]")
    said = [Message.of(message) for message in messages if message["role"] == "assistant"]
    finish = "length" if record.finish and transcript.is_cut_in_thinking(said[-1]) else record.finish
    contexts: list[Ints] = []
    replies: list[Ints] = []
    first_text = None
    texts, to_encode = tee(transcript.contexts(tokenizer, problem.messages, messages, problem.tools, options))
    for message, text, context in zip(said, texts, tokenizer.encode_alike(to_encode), strict=True):
        finished = message is not said[-1] or finish == "stop"
        contexts.append(context)
        replies.append(transcript.reply(tokenizer, message, text, finished=finished))
        first_text = text if first_text is None else first_text
    tokenizer.check_spelling(text)  # the last context holds the others
    if not all(map(len, replies[:-1])):
        raise InputError(f"it has an empty reply, and {tokenizer.name} has no EOS for it")
    if len(replies) > 1 and not len(replies[-1]):  # cut before its first token
        contexts, replies = contexts[:-1], replies[:-1]
    prompts = chained(contexts, replies, first_text)
    pieces = [replies[0]]
    for turn in range(1, len(replies)):
        before = np.concatenate([contexts[turn - 1], replies[turn - 1]])
        pieces += [_gap(before, contexts[turn], prompts[turn].shared), replies[turn]]
    return Turns(pieces, prompts, finish)


def _gap(before: Ints, context: Ints, shared: int) -> Ints:
    """What follows the last reply in the next context, where the template may have rewritten that reply."""
    ends = np.flatnonzero(context == before[-1])
    nth = int(np.count_nonzero(before == before[-1]))
    start = int(ends[nth - 1]) + 1 if nth <= len(ends) else shared
    return context[min(start, len(context) - 1) :].copy()
