"""The models and LoRA adapters that a server lists, and which of them a name selects."""

import os
from dataclasses import dataclass, replace

from tokenwin.backends.adapter import has_tokenizer
from tokenwin.backends.http import Gone, Http
from tokenwin.backends.protocol import ModelInfo
from tokenwin.errors import warn

_NO_PATH = "__tensor__"  # SGLang's root for an adapter that a trainer sent as tensors
_MOST_NAMED = 10


@dataclass(frozen=True)
class Served:
    """An entry of /v1/models."""

    id: str
    root: str  # where its weights came from
    parent: str | None = None  # an adapter's base model
    owned_by: str | None = None
    max_model_len: int | None = None

    def is_same_model(self, other: "Served") -> bool:
        """A base model may be listed under several names."""
        return self == other or (not (self.parent or other.parent) and self.root == other.root)


async def listed_at(http: Http) -> list[Served]:
    entries = (await http.ask("/v1/models") or {}).get("data")
    return [
        Served(e["id"], e.get("root") or e["id"], e.get("parent"), e.get("owned_by"), e.get("max_model_len"))
        for e in (entries if isinstance(entries, list) else ())
        if isinstance(e, dict) and isinstance(e.get("id"), str)
    ]


def choose(listed: list[Served], name: str | None, http: Http) -> Served | None:
    """The entry of that name. Any other name is a mere label, for the base model."""
    if named := next((entry for entry in listed if entry.id == name), None):
        return named
    taken = base_of(None, listed)
    others = [entry.id for entry in listed if taken and not entry.is_same_model(taken)]
    if taken and others:
        shown = ", ".join(others[:_MOST_NAMED]) + (", ..." if len(others) > _MOST_NAMED else "")
        why = f"has no model called {name}" if name else "has several models and you named none"
        warn(
            f"The server at {http.url} {why}, so {http.quoted(taken.id)} is used. It also has "
            f"{http.quoted(shown)}. Choose one as NAME={http.url}."
        )
    return taken


def still_listed(chosen: Served, listed: list[Served], http: Http) -> Served:
    """The present entry of a name that was chosen earlier."""
    for entry in listed:
        if entry.id == chosen.id:
            return entry
    raise Gone(f"The server at {http.url} no longer has {chosen.id}.")


def base_of(adapter: Served | None, listed: list[Served]) -> Served | None:
    bases = [entry for entry in listed if not entry.parent] or listed
    return next((entry for entry in bases if adapter and entry.id == adapter.parent), next(iter(bases), None))


def with_adapter(base: ModelInfo, adapter: Served) -> ModelInfo:
    """The name holds both, so that a swap of either is noticed wherever names are compared."""
    source = adapter.id if adapter.root == _NO_PATH else adapter.root
    # A relative path starts from the server's folder, not from ours.
    is_here = os.path.isabs(source) and os.path.isdir(source)
    return replace(
        base,
        name=f"{base.name} + {source}",
        tokenizer=source if is_here and has_tokenizer(source) else base.tokenizer,
        alias=adapter.id,
        base=base.name,
    )
