"""Images for a model in this process: its processor's work, and the inputs of a batch. This imports torch."""

import inspect
import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import transformers

from tokenwin.backends.protocol import ModelInput, RequestFailed
from tokenwin.backends.recent import Recent
from tokenwin.errors import InputError, gist, missing_extra
from tokenwin.text.arrays import Ints
from tokenwin.text.pictures import BadImage, Picture

_CACHE_BYTES = 1 << 30


@dataclass(frozen=True)
class Processed:
    """One image, as the model takes it."""

    ids: Ints  # in its placeholder's place, with any markers around its tiles
    tensors: dict[str, Any]  # its pixels, and how they are laid out
    marked: dict[str, Ints]  # for each input that says which tokens are an image's, the ids of those

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())


@dataclass(frozen=True)
class Expanded(ModelInput):
    """A prompt whose `ids` hold each image's tokens in place of its placeholder."""

    images: tuple[Processed, ...] = field(default=(), repr=False)
    positions: Ints | None = None  # a row for each axis, where the model has several, as Qwen does


class Processor:
    def __init__(self, name: str, commit: str | None, trust_remote_code: bool, placeholder: int) -> None:
        self._name, self._placeholder = name, placeholder
        self._processor = _load(name, revision=commit or "main", trust_remote_code=trust_remote_code)
        self._added_ids = set(self._processor.tokenizer.get_added_vocab().values())
        self._recent: Recent[Processed] = Recent(_CACHE_BYTES, lambda image: image.nbytes)

    def expand(self, prompt: ModelInput, model: Any) -> Expanded:
        images = tuple(self._recent.get(p.digest, lambda p=p: self._process(p)) for p in prompt.media)  # type: ignore[misc]
        first, *rest = np.split(prompt.ids, np.flatnonzero(prompt.ids == self._placeholder))
        ids = np.concatenate(
            [first, *(np.append(i.ids, text[1:]) for i, text in zip(images, rest, strict=True))]
        )
        if not all({image.ids[0], image.ids[-1]} <= self._added_ids for image in images):
            # Gemma 3 puts line breaks around an image, which merge with the prompt's own.
            tokenizer = self._processor.tokenizer
            text = tokenizer.decode(ids.tolist(), clean_up_tokenization_spaces=False)
            ids = np.array(tokenizer.encode(text, add_special_tokens=False))
        return Expanded(ids, prompt.media, images, _positions(model, ids, images))

    def _process(self, picture: Picture) -> Processed:
        from PIL import Image

        text = self._processor.tokenizer.convert_ids_to_tokens(self._placeholder)
        try:
            image = Image.open(io.BytesIO(picture.png()), formats=["PNG"]).convert("RGB")
            made = dict(
                self._processor(text=[text], images=[[image]], add_special_tokens=False, return_tensors="pt")
            )
        except BadImage as error:  # a run file has lost it
            raise RequestFailed("bad image", str(error).rstrip(".")) from None
        except (OSError, ValueError) as error:  # such as an image that is too narrow for the model
            size = f"{picture.width} x {picture.height}"
            raise RequestFailed(
                "image refused", f"the model's processor failed on an image of {size} pixels ({gist(error)})"
            ) from error
        if "cross_attention_mask" in made:
            raise InputError(
                f"{self._name} reads images by cross-attention, which tokenwin cannot run in-process. "
                "Use another vision-language model."
            )
        ids = made.pop("input_ids")[0].numpy()
        made.pop("attention_mask", None)
        types = {name: made.pop(name)[0].numpy() for name in list(made) if name.endswith("token_type_ids")}
        tensors = {name: value for name, value in made.items() if torch.is_tensor(value)}
        return Processed(ids, tensors, {name: np.unique(ids[kinds > 0]) for name, kinds in types.items()})


def image_inputs(prompts: Sequence[ModelInput], starts: Sequence[int], ids: Ints) -> dict[str, Any]:
    """For a batch of `ids` in whose rows these prompts begin at `starts`. Some may have no image."""
    images = [image for prompt in prompts if isinstance(prompt, Expanded) for image in prompt.images]
    if not images:
        return {}
    inputs = _inputs(ids, images)
    axes = [p.positions for p in prompts if isinstance(p, Expanded) and p.positions is not None]
    if axes:
        after = np.arange(ids.shape[1]) - np.array(starts)[:, None] + position_offsets(prompts)[:, None]
        positions = np.repeat(after.clip(0)[None], len(axes[0]), axis=0)
        for row, (prompt, start) in enumerate(zip(prompts, starts, strict=True)):
            if isinstance(prompt, Expanded):
                positions[:, row, start : start + len(prompt)] = prompt.positions
        inputs["position_ids"] = torch.as_tensor(positions)
    return inputs


def position_offsets(prompts: Sequence[ModelInput]) -> Ints:
    """A later token's position less its index. On several axes, an image takes few positions."""
    return np.array(
        [
            p.positions.max() + 1 - len(p) if isinstance(p, Expanded) and p.positions is not None else 0
            for p in prompts
        ]
    )


def pixel_bytes(prompt: ModelInput) -> int:
    return sum(image.nbytes for image in prompt.images) if isinstance(prompt, Expanded) else 0


def _inputs(ids: Ints, images: Sequence[Processed]) -> dict[str, Any]:
    inputs = {name: _stacked([image.tensors[name] for image in images]) for name in images[0].tensors}
    for name in images[0].marked:
        marked = np.concatenate([image.marked[name] for image in images])
        inputs[name] = torch.as_tensor(np.isin(ids, marked).astype(np.int64))
    return inputs


def _stacked(tensors: list[Any]) -> Any:
    """As processors do it: an image with fewer tiles than another is padded with zeros."""
    shape = np.max([tensor.shape for tensor in tensors], axis=0)
    stacked = tensors[0].new_zeros((sum(map(len, tensors)), *shape[1:]))
    for part, tensor in zip(stacked.split([len(tensor) for tensor in tensors]), tensors, strict=True):
        part[tuple(map(slice, tensor.shape))] = tensor
    return stacked


def _positions(model: Any, ids: Ints, images: Sequence[Processed]) -> Ints | None:
    """Worked out once, since the model would keep an offset that the next prompt overwrites."""
    if (find := getattr(model.base_model, "get_rope_index", None)) is None:
        return None
    takes = inspect.signature(find).parameters
    inputs = {name: value for name, value in _inputs(ids[None], images).items() if name in takes}
    positions: Ints = find(torch.as_tensor(ids[None].astype(np.int64)), **inputs)[0][:, 0].numpy()
    return positions


def _load(name: str, **options: Any) -> Any:
    if not transformers.utils.is_vision_available():
        raise missing_extra(f"Showing images to {name}", "vision")
    try:
        try:
            return transformers.AutoProcessor.from_pretrained(name, **options)
        except ImportError:
            return _without_video(name, options).from_pretrained(name, **options)
    except (OSError, ValueError, ImportError, KeyError) as error:
        raise InputError(f"Cannot load the image processor of {name}: {gist(error)}.") from error


def _without_video(name: str, options: dict[str, Any]) -> Any:
    """The model's class of processor, less the part for videos, which alone needs torchvision."""
    whole: Any = transformers.PROCESSOR_MAPPING[
        type(transformers.AutoConfig.from_pretrained(name, **options))
    ]
    listed = whole.get_attributes() if hasattr(whole, "get_attributes") else whole.attributes
    parts = [part for part in listed if part != "video_processor"]
    # transformers 4 reads the first, and 5 the second.
    return type(
        whole.__name__, (whole,), {"attributes": parts, "get_attributes": classmethod(lambda _: parts)}
    )
