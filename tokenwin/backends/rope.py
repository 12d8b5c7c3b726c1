"""Rotary position embeddings that change with the length of the longest row in a batch."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Rope:
    switches: frozenset[int] = frozenset()  # LongRoPE has other frequencies beyond such a length
    grows_beyond: int | None = None  # beyond this, dynamic NTK has other frequencies for every length

    def band(self, length: int) -> int:
        """Lengths of one band get the same frequencies, so only they may share a batch or a cache."""
        if self.grows_beyond is not None and length > self.grows_beyond:
            return length
        return max((switch for switch in self.switches if length > switch), default=0)

    def may_be_stale(self, length: int) -> bool:
        """Dynamic NTK keeps the frequencies of the longest pass so far, until a short one comes."""
        return self.grows_beyond is not None and length >= self.grows_beyond


def rope_of(config: dict[str, Any]) -> Rope:
    """From a text model's config, in the words of transformers 4 or 5, with or without types of layers."""
    settings = config.get("rope_parameters") or config.get("rope_scaling") or {}
    switches, grows_beyond = set(), None
    for part in (settings, *(value for value in settings.values() if isinstance(value, dict))):
        kind = part.get("rope_type") or part.get("type") or ""
        if "dynamic" in kind:
            grows_beyond = config.get("max_position_embeddings")
        elif kind in ("longrope", "su") or "long_factor" in part:
            # Versions differ in which of the two they read, and one too many only splits a batch.
            key = "original_max_position_embeddings"
            stated = {source[key] for source in (part, config) if source.get(key)}
            switches |= stated or {config.get("max_position_embeddings", 0)}
    return Rope(frozenset(switches), grows_beyond)
