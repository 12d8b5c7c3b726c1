"""Whether an extracted answer equals the label, by the label's kind."""

import re
from fractions import Fraction

from tokenwin.run.problem import Problem
from tokenwin.scoring.grading.choices import picked, split_letter
from tokenwin.scoring.grading.labels import Kind, Label, label_of, read_label
from tokenwin.scoring.grading.normalising import normalised, squeezed, words_of
from tokenwin.scoring.grading.quantities import SCALES, Number, read_number, split_unit, unit_ratio

_LONGEST_EXPRESSION = 1000  # characters beyond the label's; the parser takes seconds over more
_ROUNDED_DIGITS = 6  # 0.333333 is a third, and 0.333 is not
_MEASURED_WITHIN = Fraction(2, 1000)  # 1.602e-19 for 1.6e-19, and 9.81 m/s^2 for 9.8 m/s^2
_SYNONYMS = {"true": "yes", "false": "no"}
_ABOUT = re.compile(r"(?i)^(?:answer:|approximately|about|exactly|\\approx|=) ?")
_EQUALS = re.compile(r"(?<![<>!])=|\\approx")
_ASKS_FOR_ORDER = re.compile(
    r"(?i)(?<!any )(?<!in )\border(?:ed)?\b|in order(?! to| for)|\bsort|arrange|\brank"
)
_PAIR = re.compile(r"([(\[])[^,]+,[^,]+([)\]])")
_SEPARATOR = re.compile(r"[,;](?!\d{3}(?!\d))|\b(?:and|or)\b")


def is_right(answer: str, problem: Problem) -> bool:
    label = read_label(problem)
    assert label is not None
    stated = normalised(answer)
    if label.kind is Kind.CHOICE:
        return _picks(stated, label)
    letter, rest = split_letter(stated)
    if letter in label.options and not _equals(stated, label):  # the label is an option's text
        return picked(stated, label.options) == {letter} and (
            _equals(label.options[letter], label) or _equals(rest, label)
        )
    if not label.options and label.kind is not Kind.WORDS and re.match(r"\([A-E]\) ?[-\d\\]", stated):
        stated = rest  # a contest's problem whose options the data set left out
    return _equals(stated, label)


def _picks(stated: str, label: Label) -> bool:
    letters = picked(stated, label.options)
    option = label_of(label.options.get(label.text, ""), label.question)
    if option.kind in (Kind.NUMBER, Kind.MATHEMATICS) and split_letter(stated)[0] is None:
        if _equals(stated, option):  # 0.5 for the option 1/2
            return letters <= {label.text}
        if not re.search(r"[a-z]{2} ", re.sub(r"\\[a-z]+", "", stated)):  # 4 is in 2 + 4, but is not it
            return False
    return letters == {label.text}


def _equals(stated: str, label: Label) -> bool:
    if squeezed(stated) == squeezed(label.text):
        return True
    if label.kind not in (Kind.NUMBER, Kind.MATHEMATICS):
        return _same_words(stated, label.text) and _same_atoms(stated, label)
    pairs = [_PAIR.fullmatch(text) for text in (stated, label.text)]
    if pairs[0] and pairs[1] and pairs[0].groups() != pairs[1].groups():  # an interval is no point
        return False
    if len(stated) > len(label.text) + _LONGEST_EXPRESSION:
        return False
    if label.kind is Kind.MATHEMATICS and len(expected := _items(label.text)) > 1:
        return _same_items(_items(stated), expected, label.question)
    # "0.5 or 1/2" says one thing twice. "5 or 7" is a hedge.
    stated = re.sub(r" \((?:about|approximately|\\approx) ?[\d.]+\)$", "", stated)
    if (twice := re.fullmatch(r"(.*[\d}%]) \(([^()]+)\)", stated)) and all(
        _same_quantity(part, label) for part in twice.groups()
    ):
        return True
    alternatives = re.split(r",? \(?or ", stated) if not re.search(r"[<>]|\\[lg]e", stated) else [stated]
    return all(
        _same_quantity(part.removesuffix(")") if _is_unclosed(part) else part, label) for part in alternatives
    )


def _same_words(stated: str, label: str) -> bool:
    if clock := re.fullmatch(r"0?(\d\d?:\d\d)( ?[ap]\.?m)?", label.lower()):
        said = re.fullmatch(r"0?(\d\d?:\d\d)([ap]m)?", re.sub(r"[ .]", "", stated.lower()))
        halves = {re.sub(r"[ .]", "", half) for half in (clock[2], said and said[2]) if half}
        return bool(said and said[1] == clock[1] and len(halves) < 2)
    if ratio := re.fullmatch(r"(\d+) ?: ?(\d+)", label):
        stated = re.sub(
            rf"^(?:\\frac\{{{ratio[1]}\}}\{{{ratio[2]}\}}|{ratio[1]} ?(?:/|to) ?{ratio[2]})$", label, stated
        )
    ours, theirs = ([_SYNONYMS.get(word, word) for word in words_of(text)] for text in (stated, label))
    number, named = read_number(stated), read_number(label)  # 3 for "three"
    return bool(ours and ours == theirs) or bool(number and named and number.value == named.value)


def _same_atoms(stated: str, label: Label) -> bool:
    """In a formula, case and dots count: c1ccccc1 is benzene, and C1CCCCC1 is not."""
    is_formula = re.search(r"[\d=#(]", label.text) or re.search("SMILES|formula", label.question)
    if not (is_formula and re.fullmatch(r"(?:Cl|Br|[BCFHINOPScnos\d()=#@+./\[\]-])+", label.text)):
        return True
    return label.text.lower() == "no" or re.findall("[a-zA-Z.]", stated) == re.findall(
        "[a-zA-Z.]", label.text
    )


def _items(text: str) -> list[str]:
    """Of a list with no brackets around it, such as an equation's solutions."""
    if re.search(r"[<>]|\\[lg]e", text):
        return [text]
    cuts = [cut for cut in _SEPARATOR.finditer(text) if not _is_unclosed(text[: cut.start()])]
    starts, ends = [0, *(cut.end() for cut in cuts)], [*(cut.start() for cut in cuts), len(text)]
    items = [item for start, end in zip(starts, ends, strict=True) if (item := text[start:end].strip())]
    return [
        item.replace(r"\pm", sign)
        for item in items
        for sign in ("+-" if item.count(r"\pm") == 1 and r"\{" not in item else [r"\pm"])
    ]


def _same_items(stated: list[str], expected: list[str], question: str) -> bool:
    names = {item.partition("=")[0].strip() for item in expected if "=" in item}
    is_unnamed = len(names) > 1 and "=" not in "".join(stated)  # "2, 3" for "x = 2, y = 3"
    is_ordered = is_unnamed or bool(_ASKS_FOR_ORDER.search(question))
    if len(stated) == 1:
        stated = _items(re.sub(r"^(?:[a-z(), ]+(?:=|\\in) ?)?\\?\{(.*?)\\?\}$", r"\1", stated[0]))
    if len(stated) == 1 and (inner := re.fullmatch(r"(?:\([a-z, ]+\) ?= ?)?(\(.*\)|\[.*\])", stated[0])):
        stated, is_ordered = _items(inner[1][1:-1]), True
    if len(stated) != len(expected):
        return False
    for item in expected:
        label = label_of(item, question)
        match = next((s for s in (stated[:1] if is_ordered else stated) if _equals(s, label)), None)
        if match is None:
            return False
        stated.remove(match)
    return True


def _same_quantity(stated: str, label: Label) -> bool:
    from tokenwin.scoring.grading import mathematics

    expected = label.text
    if assigned := re.fullmatch(r"(\\?[a-zA-Z]+) ?= ?([^=a-zA-Z]*(?:\\[a-z]+[^=a-zA-Z]*)*)", expected):
        name = re.match(r"(\\?[a-zA-Z]+) ?=", stated)
        if (name and name[1] == assigned[1]) or "=" not in stated:
            expected = assigned[2]
    stated = _ABOUT.sub("", stated)
    sides = [side.strip() for side in _EQUALS.split(stated)]
    if len(sides) > 1 and not _EQUALS.search(expected) and len(_items(stated)) == 1:
        if len(sides) == 2 and _is_unsolved(sides[0], stated, label.question):
            return False
        # Working that ends in the answer, as 2 + 6 = 8. A rounded value may follow the exact one.
        is_rounded = r"\approx" in stated.rpartition("=")[2]
        return any(
            _same_quantity(side, Label(label.kind, expected, label.question))
            for side in sides[-1 - is_rounded :]
        )
    (value, unit), (label_value, label_unit) = split_unit(stated), split_unit(expected)
    if label_unit and not unit and stated.endswith(label_unit):  # 5m, where m is known to be a unit
        value, unit = stated.removesuffix(label_unit).strip(), label_unit
    if label.kind is Kind.MATHEMATICS and not label_unit and re.search(r"(?<![\\a-zA-Z])[a-zA-Z]", expected):
        value, unit = stated, ""  # among variables, a last letter is one too
    ours, theirs = _number(value), _number(label_value)
    if ours is None or theirs is None:
        if len(label_unit) == 1 and not unit and mathematics.equal(expected, stated):
            return True  # the label's last letter was a variable
        return unit_ratio(unit, label_unit) == 1 and mathematics.equal(label_value, value)
    factors = _factors(unit, label_unit, theirs, label.question)
    return any(_same_number(ours, factor, theirs, bool(label_unit)) for factor in factors) or (
        1 in factors
        and not (read_number(value) and read_number(label_value))
        and mathematics.equal(label_value, value)
    )


def _is_unsolved(left: str, equation: str, question: str) -> bool:
    """As x^2 - 3x + 2 = 0, which does not answer 0, unless the question asks for that left side."""
    bare = re.sub(
        r"\\text\w*\{[^{}]*\}|\\[a-zA-Z]+|[a-zA-Z]{3,}|_\{[^{}]*\}|_\w|(?<=[a-zA-Z])\([^()]*\)", " ", left
    )
    has_terms = re.search(r"\d[a-z]|[a-z]\^|[a-z] ?[-+] ?\d", bare)
    asked = squeezed(question)
    return bool(has_terms) and (squeezed(left) not in asked or squeezed(equation) in asked)


def _number(text: str) -> Number | None:
    from tokenwin.scoring.grading import mathematics

    if number := read_number(text):
        return number
    value = mathematics.value_of(text)
    return None if value is None else Number(value, None)


def _factors(unit: str, label_unit: str, label: Number, question: str) -> list[Fraction]:
    """What the stated number may be multiplied by to be in the label's unit."""
    (scale, unit), (label_scale, label_unit) = _scale(unit), _scale(label_unit)
    is_percent, wants_percent = (bool(re.match(r"%|per ?cent\b", text)) for text in (unit, label_unit))
    if is_percent and not label_unit:  # 50% is 0.5, and the label 50 may leave its sign out
        is_share = abs(label.value) < 1 and not re.search(r"%|percent", question)
        return [Fraction(1, 100)] if is_share and label.value else [Fraction(1, 100), Fraction(1)]
    if wants_percent and not unit:
        return [Fraction(1), Fraction(100)]
    if (ratio := Fraction(1) if is_percent and wants_percent else unit_ratio(unit, label_unit)) is None:
        return []
    is_asked_in_scale = any(f"{name}s" in question for name in (scale, label_scale) if name)  # "in millions"
    return [ratio * SCALES.get(scale, 1) / SCALES.get(label_scale, 1), *[ratio] * is_asked_in_scale]


def _scale(unit: str) -> tuple[str, str]:
    first, _, rest = unit.partition(" ")
    name = first.lower().removesuffix("s")
    return (name, rest) if name in SCALES else ("", unit)


def _same_number(stated: Number, factor: Fraction, label: Number, has_unit: bool) -> bool:
    value = stated.value * factor
    if label.step is None and label.value.denominator == 1 and not (has_unit or label.has_exponent):
        return value == label.value  # nothing rounds to a count
    # Two measurements may be written to different numbers of digits.
    is_measured = (has_unit or label.has_exponent) and stated.step and label.step
    digits = 2 if is_measured else _ROUNDED_DIGITS
    is_rounded = label.rounds(value, digits) or stated.rounds(label.value / factor, digits)
    return value == label.value or (
        is_rounded and abs(value - label.value) <= abs(label.value) * _MEASURED_WITHIN
    )


def _is_unclosed(text: str) -> bool:
    """Any bracket closes any other, as in the interval [0, 1)."""
    return sum(map(text.count, "([{")) != sum(map(text.count, ")]}"))
