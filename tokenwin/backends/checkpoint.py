"""Find the files of an in-process model: its full weights, or an adapter and its base model."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tokenwin.backends.adapter import CONFIG, Adapter, has_tokenizer, read_adapter
from tokenwin.errors import InputError, gist
from tokenwin.text.hub import Unavailable, model_file, model_json, optional_json


@dataclass(frozen=True)
class Checkpoint:
    source: str  # the folder or Hub name of the whole weights
    commit: str | None  # of a Hub name. It may come from the cache, and be older than the Hub's
    version: str
    config: dict[str, Any]
    tokenizer: str
    adapter: Adapter | None = None
    eos_ids: frozenset[int] = frozenset()  # the base model's, of which an adapter's tokenizer does not know

    @property
    def text_config(self) -> dict[str, Any]:
        return self.config.get("text_config") or self.config


def find_checkpoint(name: str) -> Checkpoint:
    try:
        file = _config_file(name)
    except InputError as error:
        raise InputError(
            f"Cannot find the model: {error}. Give a Hugging Face name, a folder or a server's URL."
        ) from error
    return _adapted(name, file) if file.name == CONFIG else _whole(name, file)


def full_name(name: str) -> str:
    return str(Path(name).absolute()) if os.path.isdir(name) else name


def _config_file(name: str) -> Path:
    """A model's config.json, or an adapter's config. Some trainers save both beside an adapter."""
    try:
        whole = model_file(name, "config.json")
    except Unavailable:  # offline, the cache may not know that an adapter has none
        if adapter := model_file(name, CONFIG):
            return adapter
        raise
    if whole and (not os.path.isdir(name) or _weight_files(whole.parent)):
        return whole
    if file := model_file(name, CONFIG) or whole:
        return file
    raise InputError(f"{name} has no config.json, and no {CONFIG}")


def _whole(name: str, config_file: Path) -> Checkpoint:
    folder = config_file.parent
    config = model_json(str(folder), "config.json")
    if not os.path.isdir(name):  # a Hub file lies in a folder named after its commit
        return Checkpoint(name, folder.name, folder.name, config, name)
    if not (paths := _weight_files(folder)):  # a teacher's weights are first loaded after the sampling
        raise InputError(f"{folder} holds no weights. Give a whole model, or the URL of its server.")
    return Checkpoint(name, None, _digest(sorted({*paths, *folder.glob("*.safetensors")})), config, name)


def _adapted(name: str, config_file: Path) -> Checkpoint:
    folder = config_file.parent
    commit = None if os.path.isdir(name) else folder.name
    paths = sorted(folder.glob("adapter_model.*"))
    if not (commit or paths):
        raise InputError(f"{folder} holds no adapter_model.safetensors. Save the adapter again.")
    adapter = read_adapter(name, commit)
    source = os.path.expanduser(adapter.base)
    try:
        base = _whole(source, _base_config_file(source, adapter.base_revision))
    except InputError as error:
        raise InputError(
            f"Cannot find the base model of the adapter {name}: {str(error).rstrip('.')}. "
            f"Correct base_model_name_or_path in its {CONFIG}."
        ) from error
    parts = (base.config, base.text_config, optional_json(source, "generation_config.json"))
    stops = [part["eos_token_id"] for part in parts if part.get("eos_token_id") is not None]
    try:
        tokenizer = name if has_tokenizer(name) else source
    except Unavailable:  # offline, and none was ever fetched
        tokenizer = source
    return replace(
        base,
        # The config holds the scale of the update.
        version=f"{base.version}+{commit or _digest([config_file, *paths])}",
        tokenizer=tokenizer,
        adapter=adapter,
        eos_ids=frozenset(int(i) for ids in stops for i in np.ravel(ids)),
    )


def _base_config_file(name: str, revision: str | None) -> Path:
    if revision and not os.path.isdir(name):
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(name, "config.json", revision=revision))
        except Exception as error:  # the Hub client raises its HTTP library's errors too
            raise InputError(f"the Hub did not supply {name} at {revision} ({gist(error)})") from error
    if file := model_file(name, "config.json"):
        return file
    raise InputError(f"{name} has no config.json")


def _weight_files(folder: Path) -> list[Path]:
    paths = [*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")]
    return [path for path in paths if path.stem != "adapter_model"]


def _digest(paths: list[Path]) -> str:
    """Tells checkpoints apart from samples spread over their files, without reading them whole."""
    digest = hashlib.sha256()
    for path in paths:
        size = path.stat().st_size
        with path.open("rb") as file:
            for offset in range(0, size, max(size // 512, 4096)):
                file.seek(offset)
                digest.update(file.read(4096))
    return digest.hexdigest()[:16]
