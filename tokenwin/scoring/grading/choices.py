"""Multiple choice: the options that a question lists, and those that a text picks."""

import re
from collections.abc import Iterator
from functools import lru_cache

from tokenwin.scoring.grading.normalising import normalised, words_of

Options = dict[str, str]
"""Each option's text, by its capital letter."""

_OPTION = re.compile(r"(?:(?<!\S)\(?|(?<![\w)])\()([A-Ja-j])[.):](?=\s)|(?<!\S)\(([A-Ja-j])\)")
_NOUN = r"(?i:(?:option|choice|letter|answer):? )"
_ALONE = re.compile(rf"{_NOUN}?[(\[{{ ]*([A-Za-z])[)\]}}.: ]*")
_LEADING = re.compile(
    rf"{_NOUN}?(?:[(\[] ?([A-Ja-j]) ?[)\]]|([A-Ja-j])(?:\)|[.:](?= ))|([A-J])(?=[ ,/;]))[.: ]*"
)
_NO_OPTION = re.compile(r"(?!or\b|and\b|is\b|because\b)[a-z]|[+*^<>\\]|- ?\w\b")  # "A cat", "C + 1"
_NO_LETTER = re.compile(
    r"I,? (?!or\b|and\b|is\b|because\b|since\b)\*?[a-z]|A: I\b|(?<=N/)A"
)  # "I, too", "N/A"
# A capital that stands for an option, and is not "vitamin D", the article or the pronoun.
_MENTION = re.compile(
    rf"\(([A-J])\)|\*\*\(?([A-J])(?:\*\*|[.):])|(?:\b{_NOUN}|\u7b54\u6848[:\uff1a\u662f] ?)\(?([A-J])\b"
    r"|(?:\b(?:or|and|is|be|choose|pick|select|with|it's|maybe|possibly|either|not|so) |[,/;&] ?)"
    r"([B-HJ]\b|[AI]\b(?! (?!or\b|and\b|because\b|since\b)[a-z]))(?!['-])"
    r"|(?<!\S)([A-J])(?:\)|(?= (?:or|and|is)\b))"
)
# An option's words, but not as a part of another word or of an expression.
_STANDING_ALONE = (
    r"(?i)(?<![\w./^{{-])(?<!\d [-+*/] )(?<!sqrt ){}"
    r"(?![\w/^\\}}]|[.,]\d| [+*/] \d| times (?:pi|\d))"
)
_DENIED = re.compile(
    r"(?:\bnot|n't|\bthan|\bnor|\bneither|instead of"
    r"|\bunlike|\bexcept|\beliminat\w+|\bexclud\w+|\brul\w+ out) (?:be |the |option )?\W{0,3}$"
)
_REFUTED = re.compile(r"\W{0,3} (?:(?:is|are) (?:wrong|incorrect)|(?:is|are|does|do|can)(?: ?not|n?'t))\b")


@lru_cache(maxsize=16)  # for each rollout of a problem
def read_options(question: str) -> Options:
    """The last list whose letters run in order, on lines of their own or on one."""
    if not re.search(r"[B-Jb-j][.):]", question):
        return {}
    text = "\n".join(map(normalised, question.splitlines()))
    lists: list[list[re.Match[str]]] = []
    for mark in _OPTION.finditer(text):
        if lists and ord(_letter(mark)) == ord(_letter(lists[-1][-1])) + 1:
            lists[-1].append(mark)
        elif not lists or len(lists[-1]) == 1 or _letter(mark) in "Aa":
            lists.append([mark])
    marks = next((marks for marks in reversed(lists) if len(marks) > 1), [])
    ends = [*(mark.start() for mark in marks[1:]), len(text)]
    return {
        _letter(mark).upper(): text[mark.end() : end].strip().partition("\n")[0].rstrip(" ,;.")
        for mark, end in zip(marks, ends, strict=False)
    }


def letter_of_label(text: str, options: Options) -> str | None:
    """None if the label is no choice. Without options, a bare small letter is a variable."""
    if alone := _ALONE.fullmatch(text):
        letter = alone[1].upper()
        return letter if letter in options or (letter <= "J" and not re.fullmatch("[a-z]", text)) else None
    letter, rest = split_letter(text)
    if letter and (words_of(rest) == words_of(options.get(letter, "")) or text.startswith(f"({letter}) ")):
        return None if _MENTION.search(rest) and rest != options.get(letter) else letter
    return None


def split_letter(text: str) -> tuple[str | None, str]:
    """The option's letter with which `text` starts, if any, and what follows."""
    if alone := _ALONE.fullmatch(text):
        return alone[1].upper(), ""
    lead = _LEADING.match(text)
    if not lead or _NO_LETTER.match(text) or (lead[3] and _NO_OPTION.match(text, lead.end())):
        return None, text
    return _letter(lead).upper(), text[lead.end() :].lstrip("- ")


def picked(text: str, options: Options) -> set[str]:
    """The letters of every option that normalised `text` picks. More than one is a hedge."""
    letter, rest = split_letter(text)
    if letter and not rest and (letter in options or not options):
        return {letter}
    if named := with_text(text, options):
        return named
    if letter is None:
        return {letter for letter, _ in mentions(text, options)}
    if _REFUTED.match(" " + rest):
        return set()
    if named := with_text(rest.strip("()"), options) or with_text(rest, options):
        return {letter} if letter in named else {letter, *named}
    rest = rest.replace(options.get(letter) or "\0", "")
    is_hedged = re.search(r"\bor\b", rest)
    others = {other for other, _ in mentions(rest, options if is_hedged else {})}
    is_list = rest.startswith("or ") or re.fullmatch(r"[A-J\W]+", rest)
    return {letter, *others, *re.findall(r"\b[A-J]\b", rest if is_list else "")}


def mentions(text: str, options: Options) -> Iterator[tuple[str, tuple[int, int]]]:
    """Each option that `text` names by its letter or its words and does not deny, with where it does."""
    found = []
    rest = text
    for letter, words in sorted(options.items(), key=lambda option: -len(option[1])):
        if words and not _ALONE.fullmatch(words):
            for named in re.finditer(_STANDING_ALONE.format(re.escape(words)), rest):
                found.append((letter, named.span()))
                rest = rest[: named.start()] + "_" * len(named[0]) + rest[named.end() :]
    found += [
        (_letter(mark), mark.span(mark.lastindex or 0))
        for mark in _MENTION.finditer(rest)
        if not _NO_LETTER.match(rest, mark.start(mark.lastindex or 0))
    ]
    for letter, (start, end) in found:
        if not _DENIED.search(text, max(start - 24, 0), start) and not _REFUTED.match(text, end):
            yield letter, (start, end)


def with_text(text: str, options: Options) -> set[str]:
    """Options may differ only in case, as genotypes do."""
    exact = {letter for letter, words in options.items() if words == text}
    said = words_of(text)
    return exact or {letter for letter, words in options.items() if said and words_of(words) == said}


def _letter(mark: re.Match[str]) -> str:
    return mark[mark.lastindex or 0]
