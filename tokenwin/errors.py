"""What tokenwin raises and warns. Every message says what is wrong, where, and what to do."""

import difflib
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tokenwin.flags import for_caller

_DATABASE_ADDRESS = re.compile(r"(mongo[\w+-]*:/+)(\S+)", re.I)  # also with a mistyped scheme
_BARE_LOGIN = re.compile(r"(?<![^\s'\"])[\w.%-]+:[^\s/@]+@(?=[\w.-]+:\d+/)")  # or with none
_LOGIN = re.compile(r"^(?!USER:PASSWORD@|[^@]*[?&]filter=).*@")
_SECRET_OPTION = re.compile(r"([?&;]\w*(?:password|properties)=)[^&\s]*", re.I)


class TokenwinError(Exception):
    """A server, a model or the disk failed. It is also the base class of `InputError`."""

    def __init__(self, message: str = "") -> None:
        super().__init__(for_caller(without_secrets(message)))


class Cancelled(TokenwinError):
    """Another thread stopped the work."""


class InputError(TokenwinError, ValueError):
    """An option or an input file is wrong. The message says where, and what to do."""


class TokenwinWarning(UserWarning):
    """The work continues, but its result may not be what you expect."""


@dataclass(frozen=True)
class Failure:
    """Why a sample, a score or a grade is missing. Failures are counted by kind."""

    kind: str
    detail: str = ""

    def __str__(self) -> str:
        """As a run stores it."""
        return f"{self.kind}: {self.detail}" if self.detail else self.kind

    @classmethod
    def stored_as(cls, reason: str) -> "Failure":
        kind, _, detail = reason.partition(": ")
        return cls(kind, detail)


def warn(message: str) -> None:
    """Every time, as a notebook's cell may run again, and with no line of our source."""
    warnings.warn_explicit(
        for_caller(without_secrets(message)), TokenwinWarning, "tokenwin", 0, module="tokenwin"
    )


def without_secrets(message: str) -> str:
    """For a database's address that was given where something else belongs, and so is quoted as it came."""
    message = _DATABASE_ADDRESS.sub(lambda found: found[1] + _LOGIN.sub("", found[2]), message)
    return _SECRET_OPTION.sub(r"\1***", _BARE_LOGIN.sub("", message))


def missing_extra(what: str, extra: str) -> InputError:
    return InputError(
        f"{what} needs tokenwin's '{extra}' extra. In your clone of tokenwin, run: pip install \".[{extra}]\""
    )


def gist(error: BaseException) -> str:
    """The first line of another library's error, for use inside one of our messages."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    lines = str(error).strip().splitlines()
    return lines[0][:300].rstrip(". ") if lines else type(error).__name__


def did_you_mean(name: object, known: Iterable[str]) -> str:
    """To follow an unknown name: the known one that it is a part or a misspelling of, if there is one."""
    typed, names = str(name).lower(), {one.lower(): one for one in known}
    close = [one for one in names if typed in one] or difflib.get_close_matches(typed, names, 1, 0.75)
    return f" (did you mean {listed([names[one] for one in close], 'or')}?)" if 0 < len(close) < 3 else ""


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}" if n == 1 else f"{n:,} {noun}s"


def listed(names: Sequence[str], word: str) -> str:
    """With the word "and", this gives "a, b and c"."""
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} {word} {names[-1]}"
