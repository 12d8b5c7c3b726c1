"""Whether two expressions are the same mathematics. Only grading processes import this, as sympy is slow."""

import re
from fractions import Fraction
from functools import lru_cache
from typing import Any

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, latex2sympy
from math_verify import LatexNormalizationConfig, verify

_DIGITS = 100  # of a numerical comparison
# math-verify's `parse` would pull a number out of any text, drop a last letter as a unit, and take M for m.
_NORMALIZATION = LatexNormalizationConfig(
    basic_latex=True, units=False, malformed_operators=True, nits=False, boxed="none", equations=False
)
_DECIMAL = re.compile(r"(?<!\d)(\d*)\.(?=\d|\\overline)(\d*)(?:\\overline\{(\d+)\})?")
# The parser takes any integer before a rational for a mixed number, and so 7(3) for 10.
_PRODUCT = re.compile(r"(?<![\w^])\d+(?= ?\((?:\d|\\frac))|\)(?= ?\(?(?:\d|\\frac))")
_FUNCTION = re.compile(r"(?<![\\a-zA-Z])(pi|sin|cos|tan|cot|log|ln|exp)(?![a-zA-Z])")


def equal(label: str, stated: str) -> bool:
    expected, given = _parse(label), _parse(stated)
    if expected is None or given is None:
        return False
    if (ours := _evaluated(expected)) is not None and (theirs := _evaluated(given)) is not None:
        return _equal_constants(ours, theirs)
    if isinstance(expected, sympy.Tuple | sympy.Interval) and re.fullmatch(r"\\\{[^|:]*\\\}", stated):
        return False  # a set has no order
    # Its own time limit would turn a slow comparison into a wrong answer. The pool has one instead.
    return bool(
        verify(expected, given, numeric_precision=_DIGITS, allow_set_relation_comp=True, timeout_seconds=None)
    )


def value_of(text: str) -> Fraction | None:
    """Of a real constant: exact if it is rational, and else to many digits."""
    value = _evaluated(_parse(text))
    if value is None or not (value.is_Rational or value.is_Float):
        return None
    exact = sympy.Rational(value)
    return Fraction(int(exact.p), int(exact.q))


@lru_cache(maxsize=4096)  # a label is parsed for each of its rollouts
def _parse(text: str) -> Any:
    """None if it is not mathematics. Decimals become fractions, which math-verify cannot round."""
    text = re.sub(r"(?<![\d.])(\d*\.?\d+)[eE]([-+]?\d+)", r"\1\\times 10^{\2}", text.replace("**", "^"))
    text = _DECIMAL.sub(_as_fraction, _PRODUCT.sub(r"\g<0>\\cdot ", text))
    text = re.sub(r"(?<![\d^_])(\d+) (\d+)/(\d+)", r"\1\\frac{\2}{\3}", text)  # a mixed number
    text = re.sub(r"\\frac ?\\pi ?(\d)", r"\\frac{\\pi}{\1}", text)
    text = _FUNCTION.sub(r"\\\1 ", text).replace("%", r"\%").replace("\u00b0", r"^\circ")
    if re.search(r"(?<![\w^])(?<!frac )\d+ \d", text):  # the parser would add them, or multiply
        return None
    try:
        return latex2sympy(
            text,
            is_real=not re.search(r"(?<![a-zA-Z])i(?![a-zA-Z])", text),
            normalization_config=_NORMALIZATION,
            conversion_config=ConversionConfig(lowercase_symbols=False),
        )
    except MemoryError:
        raise
    except Exception:  # it raises nothing more exact
        return None


def _as_fraction(decimal: re.Match[str]) -> str:
    whole, decimals, repeating = decimal.groups("")
    value = Fraction(f"0{whole}.{decimals}0")
    if repeating:
        value += Fraction(int(repeating), (10 ** len(repeating) - 1) * 10 ** len(decimals))
    return rf"{{\frac{{{value.numerator}}}{{{value.denominator}}}}}"


def _evaluated(parsed: Any) -> Any:
    """A finite constant's value, or None."""
    if not isinstance(parsed, sympy.Expr) or parsed.is_Matrix or parsed.free_symbols:
        return None
    try:
        value = parsed.doit()
        value = value if value.is_Rational else value.evalf(_DIGITS)
        return value if value.is_number and value.is_finite else None
    except MemoryError:
        raise
    except Exception:  # nonsense that parses is a wrong answer, and no try would fix it
        return None


def _equal_constants(expected: Any, given: Any) -> bool:
    """Relative to their size, however small."""
    if expected.is_Rational and given.is_Rational:
        return bool(expected == given)
    return (abs(expected - given) <= abs(expected) / 10 ** (_DIGITS - 10)) is sympy.true
