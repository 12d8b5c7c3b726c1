"""Make any text safe to print, by escaping the control characters that a terminal would act on."""

# C0 and C1 controls, and the marks that reorder a line.
_OBEYED = [*range(32), *range(127, 160), *range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_ESCAPES = {c: f"\\x{c:02x}" if c < 256 else f"\\u{c:04x}" for c in _OBEYED if chr(c) not in "\n\t"}


def literal(text: str) -> str:
    return text.translate(_ESCAPES)
