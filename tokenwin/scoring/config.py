"""`--config`: options from a TOML file."""

from typing import Any

import msgspec

from tokenwin import files
from tokenwin.errors import InputError, gist


def read_config(path: files.PathLike) -> dict[str, Any]:
    """Keys are the flags, with dashes or underscores."""
    found = files.existing(path)
    try:
        config = msgspec.toml.decode(files.text(found))
    except msgspec.DecodeError as error:
        raise InputError(f"{found} is not valid TOML: {gist(error)}.") from error
    options = {name.replace("-", "_"): value for name, value in config.items()}
    # A table of contexts only defines them, so that --context can still choose among them.
    for name in ("context", "contexts"):
        if isinstance(options.get(name), dict) and isinstance(options.get("templates", {}), dict):
            options["templates"] = options.pop(name) | options.get("templates", {})
    return options
