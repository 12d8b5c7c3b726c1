"""The answer within prose: after a marker, or at the end of a response that has none.

Spans here count characters. Nothing is chosen for being equal to the label; a hedge is returned whole.
"""

import re
from collections.abc import Iterator
from functools import lru_cache, partial

from tokenwin.scoring.grading.choices import mentions, picked, split_letter
from tokenwin.scoring.grading.labels import Kind, Label
from tokenwin.scoring.grading.normalising import normalised, squeezed, words_of
from tokenwin.scoring.grading.quantities import NUMBER_NAME, SCALES, Number, is_known_unit, read_number
from tokenwin.text.formats import Span

_SENTENCE_END = re.compile(
    r"(?<!\b(?:St|Mr|Ms|Dr|Mt|vs|sq|Rs))(?<!\.[a-zA-Z])(?<!\b[A-Z])(?<!\\right)"
    r"(?:\.|(?<=[a-z])[!?])\*{0,2} (?![Oo]r\b)"
    r"|\n(?![Oo]r\b)|\u3002"
)
_EXPLANATION = re.compile(
    r",? \(?(?:because|since)\b|, (?:as|which|so|not|I think|I believe)\b"
    r"|(?:;| [-\u2013\u2014]) (?!sqrt|pi )[a-z]{2,} [a-z]{2}"
    r"| \((?=[^()]*(?:[a-z]{2} [a-z]{2}|=))(?!or\b)"
)
_HEDGE = re.compile(r"(?i)\b(?:or|maybe|perhaps|possibly|either|between)\b")
_COPULA = re.compile(r"(?:\b(?:is|are|was|were|be|equals?(?: to)?|a [a-z]+ of)\b|=)[ :*$]*(?:\\\()?")
_LINK = re.compile(r" (?:is|are|was|were|get|evaluates to)\b:? |(?<=[a-z]): |\b(?:Therefore|Thus|Hence|So), ")
_YES_OR_NO = re.compile(r"(?i)\W*(yes|no|true|false)(?!\W{1,3}wait)(?=\W*$|\*{0,2}[,.!;:\n]| [-(])")

_ATOM = (
    r"\\(?:begin|end)\{[a-z]?matrix\}|\\(?!text|math[brs]|mbox|begin|end|boxed|q?quad)[a-zA-Z]+|\\[{}%$!,\\]"
    r"|\d+(?:\.\d+)?(?:[eE][-+]?\d+)?(?:[a-zA-Z]+\b)?|\.\d+"
    r"|(?<![\w\\'])(?:sqrt|pi|[b-zB-HJ-Z])(?![\w']|\.[a-z])"
    r"|\b(?:(?:arc)?(?:sin|cos|tan)|cot|log|ln|exp)(?=[(_^]| (?:[\d\\]|[b-z]\b))"
    r"|(?<![\w\\'])[aAI](?![\w']| [a-z]{2}| \$?\d|\.m)"
    r"|(?<=[-+^_{(/*=])[a-z]{1,3}(?=[-+^_}/*=)]| [-+=])|[a-z]{1,3}(?=[\^_])"
    r"|[-+*/^_=<>(){}\[\]|%&!\u00b0\u00b1-\u00b3\u00b7\u00bc-\u00be\u00d7\u00f7\u03c0\u2070-\u207b\u2212\u221a\u221e\u2248]"
    r"|[\u2013\u2150-\u215e\u221b\u221c\u2260\u2264\u2265]|(?<=\d):(?=\d)|,(?= ?\$?[-\d\\(])"
)
_EXPRESSION = re.compile(
    rf"(?!(?<=[a-zA-Z\d])\d)(?:{_ATOM})(?:[ $]{{0,3}}(?:(?:and|or|to) \$?(?=[-\d\\(]|[a-z] ?=))?(?:{_ATOM}))*"
)
_HAS_VALUE = re.compile(r"\d|\\pi|\\infty|[\u03c0\u00bc-\u00be]")
_EQUALS = re.compile(r"(?<![<>!])=")
_ARITHMETIC = re.compile(r"\d ?[-+*] ?\d")
_NAMED_NUMBER = re.compile(
    rf"(?i)(?<!\bthe )(?<!this )(?<!\bno )(?<!hundred )(?<!hundred and )(?<!point )"
    rf"\b(?!one (?:of|way|can|must|might|more)){NUMBER_NAME}"
    r"(?![- ](?:half|third|quarter|\w+ths?\b|point\b))"
)
_NEXT_WORD = re.compile(
    r"[ $]{1,3}(?:\\text\{ ?)?(or (?:more|less|fewer)|[a-zA-Z]+(?:/[a-zA-Z]+)?)(?:\^\d|\})?"
)
_DENIAL = re.compile(
    r"(?:\bnot|n't|\bthan|at least|at most|\bminus|\bnegative|root of|half of|\btwice"
    r"|\bis (?:over|under|above|below))(?: be| equal| to)* \W{0,3}$"
)
_PREPOSITION = re.compile(
    r"\b(?:in|for|after|over|during|within|on|per|every|from|among|with|at|of the|out of)"
    r"(?: the| all| these)? \W{0,2}$"
)


def core_of_marked(text: str, label: Label) -> Span | None:
    """The part of a marked answer that is the answer, without the sentence or explanation around it."""
    if r"\boxed" in text or (label.kind is Kind.CHOICE and normalised(text) in label.options.values()):
        return None
    start, end = _without_explanation(text, label)
    statement = text[start:end]
    if label.kind is Kind.WORDS:
        return _words(text, (start, end), label)
    is_prose = re.search(r"(?<![\\a-zA-Z{])[a-zA-Z]{2,} ", re.sub(r"\b(?:and|or) ", "", statement) + " ")
    if label.kind is Kind.CHOICE or not is_prose or split_letter(normalised(statement))[0] in label.options:
        return start, end
    values = _values(text, (start, end), label) or _named_numbers(text, (start, end))
    if len(values) == 1 and re.fullmatch(r"\W*", text[start : values[0][0]]):
        return start, end  # the words that follow it are its unit
    if not values or _HEDGE.search(text, values[0][0], values[-1][0]):
        return start, end
    if len(values) == 1 or _follows_copula(text, values[-1]):
        return _with_unit(text, values[-1], label)
    return start, end


def unmarked(text: str, label: Label) -> Span | None:
    """The answer with which a response ends."""
    if not (sentences := list(_sentences(text))):
        return None
    if label.kind is Kind.WORDS:
        opening = _YES_OR_NO.match(text) if _is_yes_or_no(label) else None
        last = _words(text, sentences[-1], label)
        return opening.span(1) if opening and not _YES_OR_NO.match(text[slice(*last)]) else last
    if label.kind is Kind.CHOICE:
        return _choice(text, sentences, label)
    if split_letter(normalised(text[slice(*sentences[-1])]))[0] in label.options:
        return sentences[-1]
    for read in (partial(_values, text, label=label), partial(_named_numbers, text)):
        for sentence in reversed(sentences):
            if values := read(sentence):
                if len(values) > 1 and _HEDGE.search(text, values[-2][1], values[-1][0]):
                    return values[-2][0], values[-1][1]
                return _with_unit(text, values[-1], label)
    return None


def _sentences(text: str) -> Iterator[Span]:
    start = 0
    for stop in [*_SENTENCE_END.finditer(text), None]:
        sentence = text[start : stop.start() if stop else None]
        if sentence.strip(" \t\r*.$"):
            yield start + len(sentence) - len(sentence.lstrip()), start + len(sentence.rstrip(" \t\r."))
        start = stop.end() if stop else 0


def _without_explanation(text: str, label: Label) -> Span:
    sentences = list(_sentences(text)) or [(0, len(text))]
    if "\n" in text or _SENTENCE_END.search(label.text):  # a display, or tags around several lines
        is_worked = label.kind is not Kind.WORDS and re.search(r"[a-z]{3} [a-z]{2}", text)
        start, end = sentences[-1] if is_worked else (0, len(text))
    else:
        start, end = sentences[0]
        if (
            label.kind is Kind.NUMBER
            and len(sentences) > 1
            and re.match(r"[A-Z][a-z]* [a-z]|\d[^=.]*=", text)
        ):
            start, end = next((s for s in reversed(sentences) if _values(text, s, label)), (start, end))
        elif _HEDGE.match(text[end:].lstrip(". ")):
            end = len(text)
    reason = None if _EXPLANATION.search(label.text) else _EXPLANATION.search(text, start + 1, end)
    if not reason or _HEDGE.search(text, reason.start(), end):
        return start, end
    # In "Amy is 5 years older than him, so he is 4", the answer is yet to come.
    is_stated = re.search(r"(?:^|\bis |\bare |= ?)\W*\d\S*(?: \S+)?$", text[start : reason.start()])
    return start, reason.start() if is_stated or label.kind is not Kind.NUMBER or len(
        text[start : reason.start()].split()
    ) < 4 else end


def _values(text: str, sentence: Span, label: Label) -> list[Span]:
    """Its mathematics, but for what it denies, and what it only repeats from the question."""
    values: list[Span] = []
    repeated: list[Span] = []
    asked, given = _read_question(label.question)
    for found in _EXPRESSION.finditer(text, *sentence):
        start, end = _result(text, found.span(), keeps_equation="=" in label.text)
        has_symbols = label.kind is Kind.MATHEMATICS and re.search(r"[a-zA-Z]", text[start:end])
        if not (_HAS_VALUE.search(text, start, end) or has_symbols):
            continue
        if _ARITHMETIC.search(text, start, end) and squeezed(text[start:end]) in asked:
            continue  # the sum that was asked for, not its result
        before = text[max(found.start() - 30, 0) : found.start()]
        if denial := _DENIAL.search(before):
            repeated.insert(0, (found.start() - len(denial[0]), end))
        elif _PREPOSITION.search(before) and read_number(text[start:end]) in given:
            repeated.append((start, end))
        else:
            values.append((start, end))
    return values or repeated[-1:]


def _result(text: str, span: Span, keeps_equation: bool) -> Span:
    """What follows the last equals sign, without stray punctuation."""
    start, end = span
    is_list = re.search(r"=.*(?:, |\b(?:or|and) ).*=", text[start:end]) and re.search(
        r"\bor\b|^[a-z] ?=", text[start:end]
    )
    if not keeps_equation and not is_list:
        start = max([start, *(sign.end() for sign in _EQUALS.finditer(text, start, end))])
    while start < end:
        part = text[start:end]
        surplus = sum(map(part.count, "([{")) - sum(map(part.count, ")]}"))
        if part[0] in " $*&,=!" or (part[0] in "([{" and surplus > 0) or part.startswith(("- ", "\u2013 ")):
            start += 1
        elif (
            part[-1] in " $*&,/\\([{-"
            or (part[-1] in ")]}" and surplus < 0)
            or (part[-1] == "!" and end == len(text))
        ):
            end -= 1
        else:
            break
    return start, end


def _named_numbers(text: str, sentence: Span) -> list[Span]:
    named = _NAMED_NUMBER.finditer(text, *sentence)
    return [
        name.span() for name in named if not _DENIAL.search(text, max(name.start() - 30, 0), name.start())
    ]


@lru_cache(maxsize=16)  # each sentence of a response is held against it
def _read_question(question: str) -> tuple[str, set[Number]]:
    """The question without spaces, and the numbers that it gives."""
    given = re.findall(rf"\d+(?:[.,]\d+)*|\b{NUMBER_NAME}", question.lower())
    return squeezed(question), {number for number in map(read_number, set(given)) if number}


def _with_unit(text: str, value: Span, label: Label) -> Span:
    """With the words after it that can change the grade."""
    start, end = value
    while word := _NEXT_WORD.match(text, end):
        name = word[1].partition("/")[0]
        is_unit = (
            is_known_unit(name) and name != "in" and (name == "percent" or re.search("[a-zA-Z]", label.text))
        )
        is_link = name in ("per", "square", "cubic") and re.search("[a-zA-Z]", label.text)
        if not (
            is_unit or is_link or name in SCALES or name.startswith(("squared", "cubed", "factorial", "or "))
        ):
            break
        end = word.end()
    return start, end


def _follows_copula(text: str, value: Span) -> bool:
    return any(copula.end() >= value[0] for copula in _COPULA.finditer(text, 0, value[0]))


def _choice(text: str, sentences: list[Span], label: Label) -> Span | None:
    """A line that is an option, unless the response lists several; else the last that it names."""
    listed = [span for span in sentences if split_letter(normalised(text[slice(*span)]))[0]]
    picks = {frozenset(picked(normalised(text[slice(*span)]), label.options)) for span in listed}
    if sentences[-1] in listed:
        is_alone = (
            not split_letter(normalised(text[slice(*sentences[-1])]))[1] and sentences[-2:-1] != listed[-2:-1]
        )
        return sentences[-1] if len(picks - {frozenset()}) < 2 or is_alone else (listed[0][0], listed[-1][1])
    if len(picks) == 1 and listed[0] == sentences[0] and frozenset() not in picks:
        return sentences[0]
    for start, end in reversed(sentences):
        if (start, end) in listed:
            return (start, end) if len(picks) == 1 else None
        if named := sorted(mentions(text[start:end], label.options), key=lambda mention: mention[1]):
            if len({letter for letter, _ in named}) > 1:
                return start, end
            return start + named[0][1][0], start + named[0][1][1]
    return sentences[0] if len(sentences) == 1 and _HAS_VALUE.search(text) else None


def _words(text: str, sentence: Span, label: Label) -> Span:
    """Of "The capital is Paris" or "Paris is the capital", the side that the question does not hold."""
    start, end = sentence
    if (
        _is_yes_or_no(label)
        and not _HEDGE.search(text, start, end)
        and (word := _YES_OR_NO.match(text[start:end]))
    ):
        return start + word.start(1), start + word.end(1)
    links = list(_LINK.finditer(text, start, end))
    if (
        not links
        or re.search(r"\b(?:is|are|was|were|get)\b|: ", label.text)
        or _HEDGE.search(text, start, end)
    ):
        return sentence
    if links[0].start() == start and len(links) > 1:
        start = links.pop(0).end()
    before, after = (start, links[0].start()), (links[-1].end(), end)
    asked = {*words_of(label.question), "it", "this", "the", "answer"}
    is_new = [not set(words_of(normalised(text[slice(*side)]))) <= asked for side in (before, after)]
    is_description = len(text[slice(*after)].split()) > len(label.text.split()) + 1
    return before if is_new == [True, False] and is_description else after


def _is_yes_or_no(label: Label) -> bool:
    return label.text.lower() in ("yes", "no", "true", "false")
