"""Numbers as people write them, and the units that follow them."""

import re
from dataclasses import dataclass
from fractions import Fraction

_ONES = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NAMED = {name: n for n, name in enumerate(_ONES.split())} | {
    name: 20 + 10 * n for n, name in enumerate(_TENS.split())
}
_DIGIT_NAME = "|".join(_ONES.split()[1:10])
NUMBER_NAME = rf"(?:(?:{_TENS.replace(' ', '|')})(?:[- ](?:{_DIGIT_NAME}))?|{_ONES.replace(' ', '|')})\b"
SCALES = {
    "dozen": 12,
    "hundred": 100,
    "thousand": 10**3,
    "million": 10**6,
    "billion": 10**9,
    "trillion": 10**12,
}

_POWER = r"10 ?(?:\^|\*\*) ?[{(]? ?([-+]?\d{1,4}) ?[})]?"
_NUMBER = re.compile(
    r"([-+]?) ?(?:((?:[1-9]\d{0,2}(?:[, ]\d{3})+|\d{1,400})(?:\.\d{0,400})?|\.\d{1,400})"
    rf"(?:[eE]([-+]?\d{{1,4}})| ?(?:\\times|\\cdot|[x*]) ?{_POWER})?|{_POWER})"
)

# Each unit's symbol, then its other names. A prefix may stand before the metric ones.
_METRIC = (
    "m meter metre,g gram,s sec second,L l liter litre,N newton,J joule,W watt,V volt,A amp ampere,C coulomb,"
    "K kelvin,Hz hertz,Pa pascal,eV electronvolt,mol mole,\u03a9 ohm,F farad,T tesla,cal calorie,M molar"
)
_OTHER = (
    "h hr hour,min minute,day,week,month,yr year,in inch inches,ft foot feet,yd yard,mi mile,lb lbs pound,"
    "oz ounce,gal gallon,atm,rad radian,\u00b0 deg degree,% percent pct,dollar usd,cent,unit,mph,dB,erg,rpm"
)
_PREFIXES = {
    "k": 3,
    "c": -2,
    "m": -3,
    "\u03bc": -6,
    "u": -6,
    "n": -9,
    "p": -12,
    "M": 6,
    "G": 9,
    "T": 12,
    "": 0,
}
_PREFIX_NAMES = {"kilo": 3, "centi": -2, "milli": -3, "micro": -6, "nano": -9, "mega": 6, "giga": 9, "": 0}
# By name: the base unit, and how many of it.
_UNITS: dict[str, tuple[str, Fraction]] = {
    prefix + name: (names[0], Fraction(10) ** power)
    for names in map(str.split, _METRIC.split(","))
    for name in names
    for prefix, power in (_PREFIX_NAMES if len(name) > 3 else _PREFIXES).items()
} | {name: (names[0], Fraction(1)) for names in map(str.split, _OTHER.split(",")) for name in names}
_UNITS |= {"celsius": _UNITS["C"], "fahrenheit": _UNITS["F"]}
del _UNITS["pm"], _UNITS["l"]  # more often a time and a variable

# Words after a number that change it or hedge it, so are no unit.
_NO_UNIT = re.compile(
    r"(?i)\b(?:or|not|pi|sqrt|root|factorial|plus|minus|over|sin|cos|tan|log|ln|mod|halves|half"
    r"|(?:third|(?:four|fif|six|seven|eigh|nin|ten|twelf|hundred|thousand)th)(?:s|$| of)"
    r"|point (?:zero|one|two|five)|lakhs?|crores?"
    r"|maybe|perhaps|least|most|wrong|incorrect)\b|^(?:squared|cubed|and|to)\b"
    r"|[\u5341\u767e\u5343\u4e07\u4ebf\u534a\u6216]"  # in Chinese: ten to a hundred million, half, or
)
_UNIT_WORD = r"(?:[^\W\d_]{1,30}|[%\u00b0])(?: ?\^ ?\{? ?-?\d ?\}?)?"
_UNIT = re.compile(
    rf"\(?{_UNIT_WORD}(?:(?:[ /.,'*()-]|\\cdot){{0,4}}(?<![^\W\d_](?=[^\W\d_])){_UNIT_WORD}){{0,11}}\)?"
)
_UNIT_START = re.compile(r"(?:(?<=[\d})])|(?<=\\pi)) ?(?=\(?[^\W\d_]|[%\u00b0])")
_CURRENCY = re.compile(r"^(-?) ?(?:[\u20ac\u00a3\u00a5\u20b9]|USD?|Rs\.?|\\(?:euro|pounds)) ?")


@dataclass(frozen=True)
class Number:
    value: Fraction
    step: Fraction | None  # what its last digit stands for, if it has decimals and so may be rounded
    has_exponent: bool = False

    def rounds(self, exact: Fraction, digits: int) -> bool:
        """Whether this is `exact` rounded, to at least so many significant digits."""
        if self.step is None or abs(self.value) < self.step * 10 ** (digits - 1):
            return False
        return abs(self.value - exact) <= self.step / 2


def read_number(text: str) -> Number | None:
    """Exactly, from digits with any separators or exponent, or from an English name below 100."""
    text = re.sub(r"^\(([^,]*)\)$", r"\1", text)  # as contests print their answers; (5,125) is a pair
    if re.fullmatch(NUMBER_NAME, text.lower()):
        return Number(Fraction(sum(_NAMED[name] for name in re.split("[- ]", text.lower()))), None)
    if not (parts := _NUMBER.fullmatch(text)):
        return None
    digits, exponent = re.sub("[, ]", "", parts[2] or "1"), parts[3] or parts[4] or parts[5]
    scale = Fraction(10) ** int(exponent or 0)
    decimals = digits.partition(".")[2]
    step = scale / 10 ** len(decimals) if decimals else None
    return Number(Fraction(parts[1] + digits.rstrip(".")) * scale, step, exponent is not None)


def split_unit(text: str) -> tuple[str, str]:
    """The value, and its unit or "". A base, as in 52_8, counts as a unit."""
    text = re.sub(r"\\mu ?(?=[a-zA-Z]\b)", "\u03bc", _CURRENCY.sub(r"\1", text))
    text = re.sub(r"(?<=[ kM])\\Omega$", "\u03a9", text).rstrip("\u20ac\u00a3 ")
    text = re.sub(r" ?\\frac\{( [a-zA-Z]{1,4})\}\{ ([a-zA-Z]{1,4}(?:\^\d)?)\}$", r"\1/\2", text)
    text = re.sub(r"(?<=\d)/(?=(?:hour|day|week|month|year)$)", " per ", text)
    if based := re.fullmatch(r"(\d+)(?:_\{? ?| \(?(?:in )?base )(\d+) ?[})]?", text):
        return based[1], f"base{based[2]}"
    if named := re.match(rf"(?i)({NUMBER_NAME}) (?!{NUMBER_NAME})", text):
        starts = [named.end(1)]
    else:
        starts = [start.start() for start in _UNIT_START.finditer(text, max(len(text) - 120, 0))]
    if re.search(r"\d ?[-+] ?[\d.]+ ?%$", text):  # the sign belongs to the last term only
        return text, ""
    for start in starts:
        if _is_unit(unit := text[start:].strip(), is_attached=text[start] != " "):
            return text[:start].strip(), unit
    return text, ""


def is_known_unit(word: str) -> bool:
    return _known(word) is not None


def unit_ratio(stated: str, label: str) -> Fraction | None:
    """How many of the label's unit the stated unit is. None if they are not the same sort of thing."""
    if not stated or not label:
        return Fraction(1)
    (ours, size), (theirs, label_size) = _dimensions(stated), _dimensions(label)
    if ours == theirs:
        return size / label_size
    extra = {name for name, _ in ours.items() ^ theirs.items()}  # "9 ripe pears" for "9 pears"
    is_part = ours.items() <= theirs.items() or theirs.items() <= ours.items()
    return size / label_size if is_part and not any(map(is_known_unit, extra - {"\u00b0", "unit"})) else None


def _is_unit(text: str, is_attached: bool) -> bool:
    if not _UNIT.fullmatch(text) or _NO_UNIT.search(text):
        return False
    first, *others = re.findall(r"[^\W\d_]+|[%\u00b0]", text)
    if not all(map(is_known_unit, re.findall(r"(?<= )[b-z](?![\w.'-])", text))):
        return False  # the variables in 2 m v, or in 18 times x
    if first in "%\u00b0" or "\u4e00" <= first <= "\u9fff":
        return True
    if is_attached:  # 5cm and 5m/s, but not 5m or 5xy
        return first in ("st", "nd", "rd", "th") or (
            is_known_unit(first) and (len(first) > 1 or "/s" in text)
        )
    if first == "a":
        return (bool(others) and len(others[0]) > 2) or text == "a.m"
    return (
        is_known_unit(first)
        or len(first) > 2
        or text.lower() in ("am", "pm", "p.m", "o'clock")
        or first in ("sq", "of")
    )


def _known(word: str) -> tuple[str, Fraction] | None:
    names = [word, *(name for name in (word.lower().removesuffix("s"), word.lower()) if len(name) > 1)]
    return next((_UNITS[name] for name in names if name in _UNITS), None)


def _dimensions(unit: str) -> tuple[dict[str, int], Fraction]:
    """The power of each base unit or other word, and the size of the whole in base units."""
    powers: dict[str, int] = {}
    size, sign, pending = Fraction(1), 1, 1
    unit = re.sub(r" cubed", "^3", re.sub(r" squared", "^2", unit.replace(r"\cdot", " ")))
    unit = unit.replace("mph", "mi/h")
    for word, power in re.findall(r"(base\d+|[^\W\d_]+|[%\u00b0/])(?: ?\^ ?\{? ?(-?\d))?", unit):
        if word in ("/", "per"):
            sign = -1
        elif word in ("square", "sq", "cubic"):
            pending = 3 if word == "cubic" else 2
        else:
            name, factor = _known(word) or (word.lower().removesuffix("s"), Fraction(1))
            exponent, pending = sign * pending * int(power or 1), 1
            powers[name] = powers.get(name, 0) + exponent
            size *= factor**exponent
    return powers, size
