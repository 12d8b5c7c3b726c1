"""Cut text into tokens with `tokenizers` alone, which loads in a fraction of transformers' time."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tokenwin.errors import InputError, gist
from tokenwin.files import PathLike, but_near, expanded
from tokenwin.text import formats
from tokenwin.text.arrays import Ints
from tokenwin.text.hub import model_file, model_json
from tokenwin.text.prompt_text import CLOCK
from tokenwin.text.vocabulary import Vocabulary

MARK = "tokenwin0mark"  # stands for a reply, to see what a template puts around one
_PLAIN_TEXT = "What is 3 + 4?\nThe answer is 7."


class Loaded(NamedTuple):
    backend: Any  # a `tokenizers.Tokenizer`
    spec: str  # the same, as JSON
    config: Mapping[str, Any]  # its chat_template, eos_token and so on


class TextTokenizer:
    """The tokenizer of a Hugging Face name, a folder or a tokenizer.json."""

    def __init__(self, name: PathLike, loaded: Loaded | None = None) -> None:
        self.name = os.fspath(name)
        try:
            self._tokenizer, spec, config = loaded or _load(self.name)
            self.vocabulary = Vocabulary(spec)
        except Exception as error:  # `tokenizers` raises plain Exception
            if loaded:
                raise
            raise InputError(
                f"Cannot use the tokenizer {self.name}: {gist(error)}. "
                "Name the student's Hugging Face model, its folder or its tokenizer.json."
            ) from error
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._named = {role: _text_of(config.get(role)) for role in ("bos_token", "eos_token", "pad_token")}
        self.template = _default_template(config.get("chat_template"))
        added = self._tokenizer.get_added_tokens_decoder()
        self.added = {token.content: token for token in added.values()}
        self.special_ids = [token_id for token_id, token in added.items() if token.special]
        self.marks = formats.marks_of(self.template, self.added)
        # For a tokenizer.json with no config beside it, the ends of a chat turn come first.
        usual = (family.ends[0] for family in formats.FORMATS if family.ends)
        candidates = (self._named["eos_token"], *usual, *formats.ENDS)
        self.eos = next((text for text in candidates if self.id_of(text) is not None), "")
        self.pad_id = self.id_of(self._named["pad_token"])

    def encode(self, texts: list[str]) -> list[Ints]:
        """Uses every core, and lets other Python threads run meanwhile."""
        encodings = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return [np.array(encoding.ids, np.int32) for encoding in encodings]

    def id_of(self, token: str) -> int | None:
        return self._tokenizer.token_to_id(token) if token else None

    @cached_property
    def end_of_turn(self) -> str:
        """The token with which the model ends a reply: the one that its template puts there, else its EOS."""
        after = _after_a_reply(self.template, self._named) if self.template else ""
        found = [text for text in self.added if text.strip() and after.startswith(text)]
        return max(found, key=len, default=self.eos)

    @cached_property
    def stop_ids(self) -> frozenset[int]:
        """Tokens that, as the last of a reply, say that the model stopped there."""
        inside = self.marks.block("") + self.marks.header if self.marks else ""
        special = (text for text, token in self.added.items() if token.special and text not in inside)
        texts = (*special, self.eos, self.end_of_turn, formats.format_of(self.template).end_of_call)
        return frozenset(i for i in map(self.id_of, texts) if i is not None)

    def without_padding(self, response: str, stopped: bool) -> str:
        """A pad token that can also end a text, as Qwen's can, stays only where the model stopped."""
        pad, ends = self._named["pad_token"], (self.eos, self.end_of_turn)
        text = formats.without_padding(response, [pad], ends)
        return text if stopped or pad in ends else text.removesuffix(pad)

    def ended(self, ids: Ints) -> Ints:
        """With the end of turn, unless they stop already."""
        end = self.id_of(self.end_of_turn)
        if end is None or (len(ids) and ids[-1] in self.stop_ids):
            return ids
        return np.append(ids, np.int32(end))

    @cached_property
    def fault(self) -> str | None:
        """How it garbles even plain English, if it does."""
        return self.vocabulary.misspelling(self.encode([_PLAIN_TEXT])[0], _PLAIN_TEXT)


def _load(name: str) -> Loaded:
    from tokenizers import Tokenizer

    path, model = expanded(name), name
    if os.path.isfile(path):
        model = str(path.absolute().parent)
    elif name.endswith(".json"):
        raise InputError(f"there is no such file{but_near(path)}")
    elif (found := model_file(name, "tokenizer.json")) or (found := model_file(name, "tekken.json")):
        path = found
    else:
        raise InputError("it has no tokenizer.json")
    if path.name == "tekken.json":
        return of_transformers(from_tekken(path))
    config: dict[str, Any] = {}
    with suppress(InputError):  # offline, the cache may hold only some of the files
        config = model_json(model, "tokenizer_config.json")
        if template := model_file(model, "chat_template.jinja"):
            config["chat_template"] = template.read_text(encoding="utf-8")
    return Loaded(Tokenizer.from_str(spec := path.read_text(encoding="utf-8")), spec, config)


def of_transformers(tokenizer: Any) -> Loaded:
    config = {"chat_template": tokenizer.chat_template, **tokenizer.special_tokens_map}
    return Loaded(tokenizer.backend_tokenizer, tokenizer.backend_tokenizer.to_str(), config)


def copy_of(tokenizer: Any) -> Loaded:
    """For one that its owner goes on using, since `TextTokenizer` turns padding and truncation off."""
    loaded = of_transformers(tokenizer)
    return loaded._replace(backend=type(loaded.backend).from_str(loaded.spec))


def from_tekken(path: PathLike) -> Any:
    """Mistral's own file, as a tokenizer of transformers. mistral_common writes its chat template."""
    try:
        from transformers.integrations.mistral import convert_tekken_tokenizer

        tokenizer = convert_tekken_tokenizer(os.fspath(path))
    except ImportError:
        tokenizer = None
    if tokenizer is None or not tokenizer.chat_template:
        raise InputError("its tekken.json needs: pip install 'transformers>=5.19' mistral_common")
    return tokenizer


def _text_of(token: Any) -> str:
    token = token.get("content") if isinstance(token, dict) else token
    return token if isinstance(token, str) else ""


def _default_template(template: Any) -> str:
    """A model may have several, by name."""
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}
    return str((template.get("default") if isinstance(template, dict) else template) or "")


def _after_a_reply(template: str, variables: Mapping[str, str]) -> str:
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    # transformers adds a block that marks the model's words for training, and changes no text.
    source = re.sub(r"(\{%[-+]?\s*(?:end)?)generation(?=\s*[-+]?%\})", r"\1with", template)
    exchange = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": MARK}]
    options = {**variables, "tools": None, "add_generation_prompt": False, CLOCK: date.today().strftime}
    with suppress(Exception):  # a template can raise anything
        return jinja.from_string(source).render(messages=exchange, **options).partition(MARK)[2].lstrip()
    return ""
