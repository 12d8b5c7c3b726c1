"""`PlainHint`: a hint that is always taken as literal text."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PlainHint:
    """A context's definition that is never read as a template, a function's name or a file."""

    text: str
