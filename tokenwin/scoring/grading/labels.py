"""What kind of thing a problem's label is, which decides how an answer is compared with it, if at all."""

import json
import re
from dataclasses import dataclass, field
from enum import Enum

from tokenwin.run.problem import Problem
from tokenwin.scoring.grading.choices import Options, letter_of_label, read_options, with_text
from tokenwin.scoring.grading.normalising import normalised, words_of
from tokenwin.scoring.grading.quantities import read_number, split_unit


class Kind(Enum):
    NUMBER = "a number"
    MATHEMATICS = "mathematics"
    CHOICE = "a choice"
    WORDS = "a word or phrase"
    CODE = "code or a tool call"
    JSON = "JSON"
    PROSE = "prose"

    @property
    def is_gradable(self) -> bool:
        return self not in (Kind.CODE, Kind.JSON, Kind.PROSE)


@dataclass(frozen=True)
class Label:
    kind: Kind
    text: str  # normalised; for a choice, its letter
    question: str = ""
    options: Options = field(default_factory=dict)


_LONGEST_PHRASE = 6  # words
_CODE = re.compile(
    r"```|</\w+>|<tool_call>|\b(?:def|class|function|fn|func) \w+ ?[(:{]|\blambda \w[\w, ]{0,80}:|#include"
    r"|^[ \t]*(?:import \w|from [\w.]+ import|return |assert |print\(|(?:int|void|let|const|var) \w+ ?[=(])"
    r"|(?i:\bselect\b[^;]{1,500}\bfrom\b|^(?:insert into|delete from|create table|update \w+ set) )"
    r"|(?<![\\\w])(?:[a-z]{2,}(?:[_.][a-z]{2,}|[A-Z][a-z]+){1,9}\("
    r"|[a-z]\.[a-z]{3,}\(|[a-z]\w{2,}\((?:\)|\w+ ?=|[\"'{\[]))"
    r"|^Action(?: Input)?:|\A[a-z]{2,}(?: [a-z]+)? --?[a-zA-Z]{1,20}\b(?: |\Z)"
    r"|==|&&|\w\[-?\d*:|\)\[-?\d*:|\ASELECT |\+=|\bfor \w+ in \w",
    re.MULTILINE,
)
_FUNCTION = r"(?:sqrt|(?:arc)?(?:sin|cos|tan)h?|cot|sec|csc|log|ln|exp|pi|inf(?:inity)?|and|or)"
# Times, ratios, dates, versions and the like: their punctuation is not arithmetic.
_NOT_ARITHMETIC = re.compile(r"(?i)\d+(?: ?: ?\d+)+(?: ?[ap]\.?m)?|\d+([-/.])\d+(?:\1\d+)+|[][(){}<>\\ ]+")


def read_label(problem: Problem) -> Label | None:
    if problem.answer is None or not problem.answer.strip():
        return None
    question = problem.question if isinstance(problem.question, str) else ""
    options = read_options(question)
    if letter := letter_of_label(normalised(problem.answer), options):
        return Label(Kind.CHOICE, letter, question, options)
    label = label_of(problem.answer, question)
    if (
        label.kind not in (Kind.NUMBER, Kind.MATHEMATICS)
        and len(named := with_text(label.text, options)) == 1
    ):
        return Label(Kind.CHOICE, named.pop(), question, options)
    return Label(label.kind, label.text, question, options)


def label_of(text: str, question: str) -> Label:
    """For text that is known not to be a choice's letter."""
    return Label(_kind(text.strip(), normalised(text), question), normalised(text), question)


def _kind(raw: str, text: str, question: str) -> Kind:
    if _is_json(raw):
        return Kind.JSON
    if _CODE.search(raw):
        return Kind.CODE
    value, unit = split_unit(text)
    is_short = len(unit.split()) < _LONGEST_PHRASE - 1
    if is_short and re.search(r"\d", value) and read_number(value):
        return Kind.NUMBER
    if _NOT_ARITHMETIC.fullmatch(text):
        return Kind.WORDS
    if is_short and _is_mathematics(value):
        return Kind.MATHEMATICS
    return Kind.PROSE if _is_prose(raw, text, question) else Kind.WORDS


def _is_json(text: str) -> bool:
    """A flat list of numbers is not: [0, 1] is an interval."""
    if re.match(r"""[\[\s]*\{\s*["']|\[\s*["']""", text):  # also as Python prints it
        return True
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return False
    return isinstance(value, list) and not all(type(item) in (int, float) for item in value)


def _is_mathematics(text: str) -> bool:
    """Letters alone are a word, since as a product "CCO" would equal "COC"."""
    bare = re.sub(rf"\\(?:begin|end)\{{\w+\*?\}}|\\[a-zA-Z]+|_\{{[^{{}}]*\}}|\b{_FUNCTION}\b", " ", text)
    runs = re.findall(r"[^\W\d_]+", bare)
    if re.search(r"\\[a-zA-Z]|\^", text):
        return sum(len(run) > 3 for run in runs) < 3
    if any(len(run) > 3 or not run.isascii() for run in runs) or re.search(
        r"[A-Z][A-Za-z\d]|[#@&]|[-+]$", bare
    ):
        return False
    if re.search(
        r"[a-zA-Z]{2},? [a-zA-Z]|[a-zA-Z][- ][a-zA-Z]{3}|[a-zA-Z]{3}[- ]\w",
        text.replace(" and ", ",").replace(" or ", ","),
    ):
        return False
    return bool(re.search(r"[-+*/=<>(),\d]", text)) or len(text) == 1


def _is_prose(raw: str, text: str, question: str) -> bool:
    """Text that can be right in many wordings. A list of the question's own words, as to sort, cannot."""
    words = text.split()
    is_sentence = (
        len(words) > 3 and raw.endswith((".", "!", "?")) and not re.search(r"\b[A-Z]\w{0,3}\.$", raw)
    )
    if is_sentence or raw.count("\n") > 1:
        return True
    return len(words) > _LONGEST_PHRASE and not (
        set(words_of(text)) <= set(words_of(question))
        and re.search(r"(?i)sort|order|arrange|revers", question)
    )
