"""What all backends know of images: the ids that stand for them, and what a server makes of those."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from tokenwin.backends.bodies import DataUrl
from tokenwin.backends.protocol import ModelInfo, ModelInput, RequestFailed
from tokenwin.errors import InputError, TokenwinError, count
from tokenwin.text.arrays import Ints
from tokenwin.text.hub import is_path, model_json
from tokenwin.text.pictures import BadImage

_MEDIA_KEYS = tuple(f"{kind}_token_{end}" for kind in ("image", "video", "audio") for end in ("id", "index"))
# For a server whose config is not on this machine. A tokenizer may have several, so the order matters.
_KNOWN_PLACEHOLDERS = ("<|image_pad|>", "<start_of_image>", "<IMG_CONTEXT>", "[IMG]", "<|image|>", "<image>")
_VIDEO_PLACEHOLDER = "<|video_pad|>"


@dataclass(frozen=True)
class Placeholders:
    image: int | None = None  # None for a model that reads only text
    others: tuple[int, ...] = ()  # such as a video's, for which there is never any data

    @classmethod
    def of(cls, config: dict[str, Any]) -> "Placeholders":
        """From a model's config.json."""
        if not (config.get("vision_config") or config.get("vision_tower")):
            return cls()
        # Gemma 3's template writes the token that opens an image, and not the one that fills it.
        keys = ("boi_token_index", *_MEDIA_KEYS) if config.get("model_type") == "gemma3" else _MEDIA_KEYS
        ids = [config[key] for key in keys if isinstance(config.get(key), int)]
        return cls(ids[0], tuple(ids[1:])) if ids else cls()

    def check(self, prompt: ModelInput, response: Ints | None = None) -> None:
        """Servers answer these mistakes with wrong values, or never."""
        if self.image is None:
            if prompt.media:
                raise RequestFailed(
                    "cannot see images", "the prompt has images, but the model reads only text"
                )
            return
        found, given = int(np.count_nonzero(prompt.ids == self.image)), len(prompt.media)
        if found != given:
            raise RequestFailed(
                "images do not match",
                f"the prompt has {count(given, 'image')} but {count(found, 'placeholder')} (id {self.image})",
            )
        if not given:  # then no model looks for placeholders
            return
        if np.isin(prompt.ids, self.others).any():
            raise RequestFailed("images do not match", "the prompt has a placeholder for video or sound")
        if response is not None and (held := response[np.isin(response, (self.image, *self.others))]).size:
            raise RequestFailed("placeholder in response", f"the server would take id {held[0]} for an image")


def room_after(n_prompt: int, n_more: int, limit: int | None) -> int | None:
    """How many tokens may follow a prompt whose images are expanded. `n_more` of them must fit."""
    if limit is not None and n_prompt + n_more > limit:
        raise RequestFailed(
            "too long",
            f"{n_prompt + n_more} tokens with the prompt and its images, but the model holds only {limit}",
        )
    return None if limit is None else limit - n_prompt


class ServerImages:
    """A server expands each placeholder by its own settings, so only it can tell how long a prompt is.

    `measure` sends it a prompt alone, and gives the number of ids that this became.
    """

    def __init__(
        self,
        measure: Callable[[ModelInput], Awaitable[int]],
        tokenize: Callable[[str], Awaitable[list[int] | None]],
    ) -> None:
        self._measure, self._tokenize = measure, tokenize
        self._names: tuple[str, ...] = ()
        self._placeholders: Placeholders | None = None
        self._added: dict[Hashable, int] = {}
        self._measuring: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()
        self.max_tokens: int | None = None

    def described(self, info: ModelInfo, sees_images: bool | None = None) -> ModelInfo:
        """`sees_images` is the server's own word, where it gives one."""
        self._names, self.max_tokens = (info.base or info.name, info.tokenizer), info.max_tokens
        if sees_images is False:
            self._placeholders = Placeholders()
        elif (found := self._from_config()) and (found.image is not None or not sees_images):
            self._placeholders = found
        if self._placeholders is None:
            return replace(info, sees_images=sees_images)
        image = self._placeholders.image
        return replace(info, sees_images=image is not None, image_token_id=image)

    async def added(self, prompt: ModelInput, response: Ints | None = None) -> int:
        """Checks a request, and gives the number of tokens by which its images lengthen it."""
        if prompt.media and self._placeholders is None:
            self._placeholders = await self._find()
        if self._placeholders is not None:
            self._placeholders.check(prompt, response)
        if not prompt.media:
            return 0
        _check_readable(prompt)
        # An image's tokens depend on its size, and for Gemma 3 on the line breaks beside it.
        places = self._places(prompt.ids)
        beside = prompt.ids.take([places - 1, places + 1], mode="clip").astype(np.int32).tobytes()
        key = beside, *((picture.width, picture.height) for picture in prompt.media)
        async with self._measuring.setdefault(key, asyncio.Lock()):
            if key not in self._added:
                added = await self._measure(prompt) - len(prompt)
                if added < len(prompt.media):
                    raise RequestFailed("wrong reply", "the server left out an image of the prompt")
                self._added[key] = added
        room_after(len(prompt) + self._added[key], 1 if response is None else len(response), self.max_tokens)
        return self._added[key]

    def most_new_tokens(self, prompt: ModelInput, added: int, wanted: int) -> int:
        room = room_after(len(prompt) + added, 1, self.max_tokens) if added else None
        return min(wanted, room or wanted)

    def check_read(self, sent: Ints, read: Ints) -> None:
        """`read` must be the prompt that was sent, with a run of tokens in each placeholder's place."""
        places = self._places(sent)
        first, *between, last = (
            sent[start:end]
            for start, end in zip([0, *places + 2], [*(places - 1).clip(0), None], strict=True)
        )
        at = len(first) if np.array_equal(read[: len(first)], first) else -1
        for piece in between:
            at = -1 if at < 0 else _end_of(piece, read, at)
        if not (0 <= at <= len(read) - len(last) and np.array_equal(read[len(read) - len(last) :], last)):
            kind = "too long" if len(read) >= (self.max_tokens or np.inf) else "wrong reply"
            raise RequestFailed(kind, "the server changed the ids around the prompt's images")

    def _places(self, ids: Ints) -> Ints:
        assert self._placeholders is not None
        return np.flatnonzero(ids == self._placeholders.image)

    def _from_config(self) -> Placeholders | None:
        config = next(filter(None, map(_config_at_hand, self._names)), None)
        found = Placeholders.of(config or {})
        # Some configs, such as InternVL's, have a vision model and do not name its token.
        return found if config and (found.image is not None or "vision_config" not in config) else None

    async def _find(self) -> Placeholders:
        """By now the config may have been fetched, with the tokenizer."""
        if (found := self._from_config()) and found.image is not None:
            return found
        for text in _KNOWN_PLACEHOLDERS:
            if len(ids := await self._tokenize(text) or []) == 1:
                video = await self._tokenize(_VIDEO_PLACEHOLDER) or []
                return Placeholders(ids[0], tuple(video) if len(video) == 1 else ())
        if found:
            return found
        raise TokenwinError(
            f"Cannot tell which token stands for an image in {self._names[0]}. Serve a vision-language "
            "model by its Hugging Face name, or put its config.json at the same path on this machine."
        )


def _check_readable(prompt: ModelInput) -> None:
    """A run file may have lost an image, which must fail only the requests that show it."""
    try:
        for picture in prompt.media:
            len(DataUrl(picture))  # which reads each image once, and the request needs it anyway
    except BadImage as error:
        raise RequestFailed("bad image", str(error).rstrip(".")) from None


def _end_of(piece: Ints, ids: Ints, start: int) -> int:
    """Where the first occurrence of `piece` from `start` on ends, or -1."""
    if not piece.size:
        return start
    for at in start + np.flatnonzero(ids[start:] == piece[0]):
        if np.array_equal(ids[at : at + len(piece)], piece):
            return int(at) + len(piece)
    return -1


def _config_at_hand(name: str) -> dict[str, Any]:
    """From a folder or the Hub's cache. A run on text must not wait for the network on account of images."""
    try:
        if is_path(name) or os.path.isdir(name):
            return model_json(name, "config.json")
        from huggingface_hub import try_to_load_from_cache

        cached = try_to_load_from_cache(name, "config.json")
        return model_json(str(Path(cached).parent), "config.json") if isinstance(cached, str) else {}
    except (InputError, ValueError):
        return {}
