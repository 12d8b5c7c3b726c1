"""The ids of what an environment says between a model's turns. It is tokenised alone, and only once."""

import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from tokenwin.errors import InputError
from tokenwin.text import transcript
from tokenwin.text.arrays import Ints
from tokenwin.text.chat import ChatTokenizer
from tokenwin.text.messages import MessageDict
from tokenwin.text.pieces import byte_offsets

# Random, so that no output holds them, and plain, so that they pass through a template's `tojson`.
_TURN, _BREAK = (f"tokenwin{secrets.token_hex(8)}" for _ in range(2))


class Observations:
    def __init__(self, tokenizer: ChatTokenizer) -> None:
        self._tokenizer, plain, family = tokenizer, tokenizer.plain, tokenizer.format
        own = (plain.id_of(text) for text in (plain.end_of_turn, family.end_of_call))
        self.ends = tokenizer.eos_ids | {i for i in own if i is not None}  # tokens that end a turn
        ends = [tokenizer.vocabulary.piece(i).decode(errors="replace") for i in self.ends]
        special = [*ends, *(text for text, token in plain.added.items() if token.special)]
        # Qwen's </tool_response> is not marked special, but in a message it would end the observation.
        markup = [text for text in plain.added if text in plain.template]
        self._closing = re.compile(_any_of([*ends, *family.ends, family.other_end]))
        self._special, self._markup = (re.compile(_any_of(each)) for each in (special, special + markup))

    @staticmethod
    @lru_cache(16)
    def of(tokenizer: ChatTokenizer) -> "Observations":
        return Observations(tokenizer)

    def of_text(self, text: str) -> Ints:
        return self._encoded(_broken(text, self._special))

    def of_messages(
        self, messages: Sequence[MessageDict], options: Mapping[str, Any], *, turn_is_ended: bool
    ) -> Ints:
        """From the end of the model's turn to the start of its next, as the template writes that."""
        safe = _broken(list(messages), self._markup)
        for chat in self._chats(safe):
            with suppress(InputError):
                _, found, after = self._tokenizer.render(chat, options).rpartition(_TURN)
                closing = self._closing.search(after)
                if found and after.count(_BREAK * 2) >= len(messages):  # else it has dropped one
                    start = (closing.end() if turn_is_ended else closing.start()) if closing else 0
                    return self._encoded(after[start:].replace(_BREAK * 2, ""))
        roles = ", ".join(message["role"] for message in messages)
        raise InputError(
            f"The chat template of {self._tokenizer.name} rejects or drops the environment's messages, "
            f"whose roles are: {roles}. Make `step` return plain text, or one message from a tool or the "
            "user."
        )

    def of_tokens(self, data: bytes, byte_len: Ints) -> Ints:
        """An observation in another tokenizer's tokens. What was not one token there is not special here."""
        tokens = set(pairwise(byte_offsets(byte_len).tolist()))

        def kept(found: re.Match[bytes]) -> bytes:
            text = found[0].decode()
            return found[0] if found.span() in tokens else _broken(text, self._markup).encode()

        return self._encoded(re.sub(self._markup.pattern.encode(), kept, data).decode(errors="replace"))

    def _chats(self, messages: list[MessageDict]) -> Iterator[list[MessageDict]]:
        """Chats that end in these messages, the most faithful first. Each is marked, to see that it stays."""
        question, reply = {"role": "user", "content": "Hello"}, {"role": "assistant", "content": _TURN}
        marked = [
            ({"name": "tool", "tool_call_id": f"a{i:08}"} if message["role"] == "tool" else {})
            | message
            | {"content": _marked(message["content"])}
            for i, message in enumerate(messages)
        ]
        style = transcript.call_style(self._tokenizer)
        arguments = f'{{"key": "{_TURN}"}}' if style == "text" else {"key": _TURN}
        calls = [
            transcript.call_of(result["name"], arguments, result["tool_call_id"])
            for result in marked
            if result["role"] == "tool"
        ]
        if calls and style != "none":
            for some in (calls, calls[:1]):  # Llama's template takes one call in a message
                yield [question, {"role": "assistant", "content": "", "tool_calls": some}, *marked]
        yield [question, reply, *marked]
        tagged = "<tool_response>\n{}\n</tool_response>".format
        said = [tagged(m["content"]) if m["role"] == "tool" else m["content"] for m in marked]
        if calls:  # for a template that has no role for tools
            yield [question, reply, {"role": "user", "content": "\n".join(said)}]

    def _encoded(self, text: str) -> Ints:
        text = text.encode(errors="replace").decode()  # a program's output may hold half of a character
        return np.concatenate([self._continuing(part) for part in text.split(_BREAK)])

    def _continuing(self, text: str) -> Ints:
        """Without the space that SentencePiece puts before the start of a text."""
        plain, spell = self._tokenizer.plain, self._tokenizer.vocabulary.spell
        (ids,) = plain.encode([text])
        if spell(ids)[0] != text.encode():
            line, after_line = plain.encode(["\n", "\n" + text])
            if spell(after_line[len(line) :])[0] == text.encode():
                return after_line[len(line) :]
        return ids


def _marked(content: str) -> str:
    """Inside any white space at its start, which a template may trim."""
    at = min(len(content) - len(content.lstrip()), len(content.rstrip()))
    return content[:at] + _BREAK * 2 + content[at:]


def _any_of(tokens: Iterable[str]) -> str:
    longest_first = sorted({token for token in tokens if len(token.strip()) > 1}, key=len, reverse=True)
    return "|".join(map(re.escape, longest_first)) or "(?!)"


def _broken(value: Any, tokens: re.Pattern[str]) -> Any:
    """With a break after the first character of each such token, so that it is tokenised as plain text."""
    if isinstance(value, str):
        parts, start = [], 0
        while found := tokens.search(value, start):
            parts.append(value[start : found.start() + 1])
            start = found.start() + 1
        return _BREAK.join([*parts, value[start:]])
    if isinstance(value, dict):
        return {key: _broken(inner, tokens) for key, inner in value.items()}
    return [_broken(inner, tokens) for inner in value] if isinstance(value, list) else value
