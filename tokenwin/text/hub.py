"""Read a model's small files, such as its config, from a local folder or the Hugging Face Hub."""

import json
import os
from pathlib import Path
from typing import Any

from tokenwin.errors import InputError, gist, warn
from tokenwin.files import but_near, expanded


class Unavailable(InputError):
    """The Hub did not supply a file, and did not say that there is none."""


def is_path(name: str) -> bool:
    """Whether `name` can only mean a folder. Hub names have at most one slash."""
    return name.startswith(("/", ".", "~")) or name.count("/") > 1 or "\\" in name


def model_file(model: str, filename: str) -> Path | None:
    """The file, or None if the model has none of that name. Raises if the model cannot be found."""
    folder = expanded(model)
    if os.path.isdir(folder):
        return folder / filename if (folder / filename).is_file() else None
    if is_path(model):
        raise InputError(f"there is no folder {model} on this machine{but_near(folder)}")

    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(model, filename)
        if cached is not None:  # a path, or the marker of a file known to be absent
            return Path(cached) if isinstance(cached, str) else None
        return Path(hf_hub_download(model, filename))
    except Exception as error:  # the Hub client raises its HTTP library's errors too
        if isinstance(error, errors.EntryNotFoundError) and not isinstance(error, FileNotFoundError):
            return None
        raise Unavailable(
            f"there is no folder {model} on this machine{but_near(folder)}, "
            f"and the Hugging Face Hub did not supply it ({gist(error)})"
        ) from error


def model_json(model: str, filename: str) -> dict[str, Any]:
    """The parsed file, or {} if the model has none."""
    path = model_file(model, filename)
    try:
        return {} if path is None else dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError, OSError) as error:
        raise InputError(f"{path} cannot be read as a JSON object ({gist(error)})") from error


def optional_json(model: str, filename: str) -> dict[str, Any]:
    """For a model that is known to exist. Offline, the cache may hold only its tokenizer."""
    try:
        return model_json(model, filename)
    except Unavailable:
        warn(
            f"{filename} of {model} cannot be fetched, so the vocabulary size and the EOS token are taken "
            "from its tokenizer alone."
        )
        return {}
