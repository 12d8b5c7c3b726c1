"""Render messages into prompt ids. Responses never pass through here."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tokenwin.errors import InputError, gist
from tokenwin.text.arrays import Ints
from tokenwin.text.formats import format_of
from tokenwin.text.hub import Unavailable, model_file, model_json, optional_json
from tokenwin.text.markers import IMAGE_PART, all_as_parts, has_parts
from tokenwin.text.messages import MessageDict
from tokenwin.text.prompt_text import CLOCK, TODAY, with_stopped_clock
from tokenwin.text.tokenizer import MARK, TextTokenizer, from_tekken, of_transformers

# AutoTokenizer imports torch, which takes seconds. For these families it only picks the class that is named.
_PLAIN_FAMILIES = {
    "Qwen2Tokenizer": ("qwen2", "qwen3", "qwen3_moe", "qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe"),
    "GPT2Tokenizer": ("llama",),
}
_PLACEHOLDERS = ("image_token_id", "image_token_index", "video_token_id", "video_token_index")


class ChatTokenizer:
    """A model's tokenizer and chat template, as transformers loads them."""

    def __init__(self, name: str, *, trust_remote_code: bool = False) -> None:
        # These fail at once on a wrong name; transformers takes seconds to import.
        tokenizer_config = model_json(name, "tokenizer_config.json")
        config, generation = optional_json(name, "config.json"), optional_json(name, "generation_config.json")
        self._placeholders = [config[key] for key in _PLACEHOLDERS if isinstance(config.get(key), int)]
        self.is_for_images = bool(self._placeholders) or "vision_config" in config
        self._image_template = _processors_template(name) if self.is_for_images else None

        try:
            self._tokenizer, self.plain = _load(name, config, tokenizer_config, trust_remote_code)
            if self._image_template and not self._tokenizer.chat_template:
                self._tokenizer.chat_template = self._image_template
                self.plain = TextTokenizer(name, of_transformers(self._tokenizer))
        except Exception as error:  # transformers raises many kinds
            if "trust_remote_code" in str(error):
                raise InputError(f"{name} runs code of its own, which needs --trust-remote-code") from error
            raise InputError(f"{name} holds no usable tokenizer ({gist(error)})") from error
        self.vocabulary = self.plain.vocabulary
        if self.vocabulary.size <= len(self._tokenizer.all_special_ids):
            raise InputError(f"{name} holds no tokenizer files")  # transformers 5 makes an empty one
        self.name = name
        self.template: Any = self._tokenizer.chat_template
        self.format, self.marks = format_of(self.plain.template), self.plain.marks
        self.prints_date = CLOCK in str(self.template)
        text_config = config.get("text_config") or config
        # The embedding may be padded past the tokenizer's last id. An id beyond it kills an SGLang server.
        self.id_limit: int = text_config.get("vocab_size") or self.vocabulary.size
        stops = [part.get("eos_token_id") for part in (config, text_config, generation)]
        stops.append(self._tokenizer.eos_token_id)
        self.eos_ids = frozenset(int(i) for ids in stops if ids is not None for i in np.ravel(ids))

    def render(
        self,
        messages: Sequence[MessageDict],
        options: Mapping[str, Any],
        tools: list[Any] | None = None,
        *,
        to_continue: bool = True,
    ) -> str:
        """The prompt up to the point where the model starts to write, or else just the messages."""
        if self.is_for_images and self.template:
            if self._image_template and has_parts(messages):  # the tokenizer's own may be for text alone
                options = {"chat_template": self._image_template, **options}
            if self._takes_only_parts[has_parts(messages)]:
                messages = all_as_parts(messages)
        elif has_parts(messages):
            raise InputError(f"{self.name} has no chat template for images")
        return self._render(messages, options, tools, to_continue)

    def _render(
        self,
        messages: Sequence[MessageDict],
        options: Mapping[str, Any],
        tools: list[Any] | None,
        to_continue: bool,
    ) -> str:
        if not self.template:  # a base model continues plain text
            return (self._tokenizer.bos_token or "") + "".join(f"{m['content']}\n\n" for m in messages)
        options = dict(options)
        day = options.pop(TODAY, None)
        try:
            if day and self.prints_date:
                template = self._tokenizer.get_chat_template(options.get("chat_template"), tools or None)
                options["chat_template"] = with_stopped_clock(template, day)
            # As text, since with tokenize=True transformers 4 gives a list and 5 a mapping.
            text: str = self._tokenizer.apply_chat_template(
                list(messages),
                tokenize=False,
                add_generation_prompt=to_continue,
                **({"tools": tools} if tools else {}) | options,
            )
        except Exception as error:  # a template can raise anything
            raise InputError(f"the chat template of {self.name} failed: {gist(error)}") from error
        return text

    @cached_property
    def _takes_only_parts(self) -> tuple[bool, bool]:
        """Without images, and with. Such a template drops a plain string, or fails on it."""

        def drops_text(template: str | None) -> bool:
            with suppress(InputError):
                said = [{"role": "user", "content": MARK}]
                return MARK not in self._render(said, {"chat_template": template}, None, True)
            return True

        return drops_text(None), drops_text(self._image_template)

    @cached_property
    def _ids_of_an_image(self) -> dict[int, int]:
        """The special tokens that the template writes for one image, and how many of each."""
        text = {"type": "text", "text": MARK}
        one, two = (
            Counter(self.encode(self.render([{"role": "user", "content": [*parts, text]}], {})).tolist())
            for parts in ([IMAGE_PART], [IMAGE_PART, IMAGE_PART])
        )
        added = {self.plain.id_of(token) for token in self.plain.added if token.strip()}
        return {i: n for i, n in (two - one).items() if i in added}

    def check_placeholders(self, ids: Ints, n_images: int) -> None:
        """Refuses text that contains an image token, which would shift the images or make a server wait."""
        if not self.is_for_images:
            return
        wanted = dict.fromkeys(self._placeholders, 0)
        if n_images:
            if not self._ids_of_an_image:
                raise InputError(f"the chat template of {self.name} has no place for an image")
            wanted |= {i: n * n_images for i, n in self._ids_of_an_image.items()}
        for token, n in wanted.items():
            if (found := int(np.count_nonzero(ids == token))) != n:
                spelt = self.vocabulary.piece(token).decode(errors="replace")
                raise InputError(
                    f"its text contains {spelt}, which {self.name} reserves for images"
                    if found > n
                    else f"the chat template of {self.name} drops an image"
                )

    def encode(self, text: str) -> Ints:
        """The template has placed any BOS already, so no special token is added."""
        return np.array(self._tokenizer.encode(text, add_special_tokens=False, verbose=False), np.int32)

    def check_spelling(self, text: str) -> Ints:
        """Returns a prompt's ids, after checking that they decode to the prompt."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"it holds half of a character, {text[error.start]!r}") from None
        ids = self.encode(text)
        if fault := self.vocabulary.misspelling(ids, text):
            raise InputError(f"the tokenizer of {self.name} {fault}")
        return ids

    def encode_alike(self, texts: Iterable[str]) -> Iterator[Ints]:
        """As `encode` for each, but a message that comes again is not tokenised again."""
        end = self.plain.added.get(self.plain.end_of_turn)
        if end is None or end.lstrip or end.single_word:  # then a token may reach across it
            yield from map(self.encode, texts)
            return
        encode = cache(self.encode)
        settled = ""  # the text before, up to its last end of turn
        ids: Ints = np.empty(0, np.int32)
        for text in texts:
            if not (text.startswith(end.content, len(settled)) and text.startswith(settled)):
                settled, ids = "", ids[:0]
            first, *later = text[len(settled) :].split(end.content)
            parts = [first, *(end.content + part for part in later)]
            whole = np.concatenate([ids, *map(encode, parts)])
            settled, ids = text[: len(text) - len(parts[-1])], whole[: len(whole) - len(encode(parts[-1]))]
            yield whole

    def offsets(self, text: str) -> Ints:
        """For each token of `encode`, the characters that it starts at and ends before."""
        encoded = self._tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        return np.array(encoded["offset_mapping"], np.int64).reshape(-1, 2)

    def without_special_tokens(self, text: str) -> str:
        """As trainers log a prompt."""
        return str(
            self._tokenizer.decode(
                self.encode(text), skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
        )


def _load(
    name: str, config: Mapping[str, Any], tokenizer_config: Mapping[str, Any], trust_remote_code: bool
) -> tuple[Any, TextTokenizer]:
    """As transformers would, unless that gives no `tokenizers` backend, or one that garbles text."""
    as_saved, tekken = _import_transformers().PreTrainedTokenizerFast, _tekken_file(name, config)

    def paired(tokenizer: Any) -> tuple[Any, TextTokenizer]:
        return tokenizer, TextTokenizer(name, of_transformers(tokenizer))

    if tekken:  # AutoTokenizer would hand it to mistral_common, which renders no text and lists no bytes
        saved = model_file(name, "tokenizer.json") and as_saved.from_pretrained(os.path.expanduser(name))
        return paired(saved if saved and saved.chat_template else from_tekken(tekken))
    loader = _loader(config, tokenizer_config)
    usual = paired(loader.from_pretrained(os.path.expanduser(name), trust_remote_code=trust_remote_code))
    if usual[1].fault and model_file(name, "tokenizer.json"):
        # Some versions rebuild the tokenizer by the class in its config, and DeepSeek's name the wrong one.
        return paired(as_saved.from_pretrained(os.path.expanduser(name)))
    return usual


def _processors_template(name: str) -> str | None:
    """Older vision models keep theirs in a file that tokenizers do not read."""
    with suppress(Unavailable):
        return model_json(name, "chat_template.json").get("chat_template")
    return None


def _tekken_file(name: str, config: Mapping[str, Any]) -> Path | None:
    """The Hub is asked only of a model that may be Mistral's."""
    if os.path.isdir(os.path.expanduser(name)) or "tral" in config.get("model_type", "mistral"):
        with suppress(Unavailable):
            return model_file(name, "tekken.json")
    return None


def _loader(config: Mapping[str, Any], tokenizer_config: Mapping[str, Any]) -> Any:
    transformers = _import_transformers()
    named = str(tokenizer_config.get("tokenizer_class")).removesuffix("Fast")
    if config.get("model_type") in _PLAIN_FAMILIES.get(named, ()) and "auto_map" not in tokenizer_config:
        return getattr(transformers, f"{named}Fast")
    return transformers.AutoTokenizer


def _import_transformers() -> Any:
    """Without its notice that torch is missing, which a tokenizer does not need."""

    def is_news(record: logging.LogRecord) -> bool:
        return "Models won't be available" not in record.getMessage()

    logger = logging.getLogger("transformers")
    logger.addFilter(is_news)
    try:
        import transformers
    finally:
        logger.removeFilter(is_news)
    return transformers
