"""What passages and charts share when they are saved: the widths, the font and the file's name."""

from collections.abc import Collection, Sequence
from pathlib import Path

from tokenwin import files
from tokenwin.errors import InputError
from tokenwin.views import image

Width = str | float | None
WIDTHS = {"column": 3.25, "page": 6.75}  # in inches: one column of a two-column paper, and both
SANS = "Helvetica, Arial, 'Liberation Sans', sans-serif"  # all of one width, so a layout holds anywhere
_NARROWEST, _WIDEST = 2, 20


def inches_of(width: Width, default: str = "column") -> float:
    width = default if width is None else width
    try:
        inches = WIDTHS[str(width)] if str(width) in WIDTHS else float(width)
    except (TypeError, ValueError):
        inches = 0
    if not _NARROWEST <= inches <= _WIDEST:
        raise InputError(
            f"The width must be column, page, or a number of inches from {_NARROWEST} to {_WIDEST}, "
            f"not {width!r}."
        )
    return inches


def output_path(path: files.PathLike, suffixes: Sequence[str], drawn: Collection[str]) -> Path:
    """Fails before any work is done. `drawn` are the suffixes that need the browser."""
    target = files.expanded(path)
    if target.suffix.lower() not in suffixes:
        raise InputError(f"The output {target} must end in {', '.join(suffixes[:-1])} or {suffixes[-1]}.")
    if target.suffix.lower() in drawn:
        image.check_can_save(target)
    files.check_writable(target)
    return target
