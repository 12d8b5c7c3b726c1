"""How the student is asked to state its answer, and so where the grader looks for it."""

import re
from collections.abc import Iterator

from tokenwin.run.problem import Problem
from tokenwin.scoring.grading.labels import read_label
from tokenwin.text import answers
from tokenwin.text.answers import Marker

_INSTRUCTIONS = {
    "boxed": "\n\nPut your final answer in \\boxed{}.",
    "answer": '\n\nEnd with a line of the form "Answer: <your answer>".',
}
_CHOSEN = {"boxed": answers.box, "answer": answers.answer_line}
_USUAL: dict[Marker, re.Pattern[str]] = {
    answers.answer_tags: re.compile(r"<answer>"),
    answers.box: re.compile(r"\\boxed(?!\{\\phantom)"),  # which is a blank to fill
    # Not the "Answer:" that ends a prompt, which only says where the reply begins.
    answers.answer_line: re.compile(r"\b(?:Answer|ANSWER):(?!\s*\Z)|[\"'`](?i:(?:final )?answer):"),
    answers.hashes: re.compile(r"(?:after|with|by|as|form|format):? \W?####|[\"'`]####|#### ?[<\[{]"),
    answers.answer_field: re.compile(r'"(?:final_)?answer" ?:'),
    answers.between("**", "**"): re.compile(r"(?i)\banswer in \*{0,2}bold\b"),
    answers.between("[[", "]]"): re.compile(r"(?i)\banswer (?:with)?in double (?:square )?brackets"),
    answers.answer_phrase: re.compile(r"(?i)[\"'`\u201c](?:\w{1,12},? ){0,4}answer is\b"),
}
# These leave no room for an instruction of ours, though they name no marker.
_OTHER_FORMAT = re.compile(
    r"\bAnswer:|(?i:\b(?:use|using|(?<!\bare )(?<!\bis )in|follow) (?:exactly )?(?:this|the following) "
    r"(?:\w+ )?format\b"
    r"|\b(?:output|response|answer) format ?:|\bformat your (?:\w+ )?(?:answer|response|output|reply)"
    r"|\b(?:answer|reply|respond|output|return)\b[^.?\n]{0,30}\b(?:JSON|XML|YAML|code block)\b"
    r"|(?:^|[.?!:,] |please )(?:answer|reply|respond|output|return|give|write|print)\b[^.?\n]{0,30}"
    r"(?:\b(?:only|just|a single|one|with the(?: option's)?) (?:the |a )?(?:\w+ )?(?:letter|word)"
    r"|\b(?:only|just|a single) (?:with )?(?:the |a )?(?:\w+ )?(?:number|integer|answer)"
    r"|\b(?:letter|number|answer) (?:only|alone)|\byes\W{1,3}or\W{1,3}no|nothing else)\b"
    r"(?! (?:on|in) (?:each|every)\b))",
    re.MULTILINE,
)

_ABOUT_THE_ANSWER = re.compile(
    r"(?i)\b(?:(?:your|final|the) (?:\w+ )?(?:answer|result(?! of\b)|response|reply|choice)"
    r"|(?:last|final) line|(?:end|finish|conclude|reply|respond|answer) (?:with|in|as|by|using))\b"
)
_TAG = re.compile(r"<(\w{1,30})>(?:[^<>]{0,80}</\1>| tags?\b)|\[(\w{1,30})\][^\[\]]{0,80}\[/\2\]")
_NOT_FOR_ANSWERS = re.compile(
    r"(?i)think|thought|reason|scratch|step|work|analy|tool|search|code|python|info|note|hint"
)
_DELIMITERS = re.compile(
    r"(<\|\w{1,30}\|>)[^<>]{0,40}(<\|\w{1,30}\|>)|(\[\[|<{2,3}|\{\{)[\w .]{0,30}(\]\]|>{2,3}|\}\})"
)
_PLACEHOLDER = (
    r"(?:<[\w ]{1,30}>|\[[\w ]{1,30}\]|\{[\w ]{1,30}\}|\$[A-Z]+|\.{3}|\u2026|_{2,}|\(?\b[XN]\b\)?|\bANSWER\b)"
)
_QUOTE, _UNQUOTED = r"[\"'`\u201c\u201d]", r"[^\"'`\u201c\u201d\n]"
_PREFIXES = [
    re.compile(pattern)
    for pattern in (
        rf"(?<!\w){_QUOTE}({_UNQUOTED}{{2,40}}?) ?{_PLACEHOLDER}\.?{_QUOTE}",  # "FINAL: <number>"
        rf"(?i)\b(?:after|with|by|write|line|marker|prefix)\b[\w ]{{0,24}}:? "
        rf"{_QUOTE}({_UNQUOTED}{{1,40}}(?:[:=>#@]|\bis)) ?{_QUOTE}",
        rf"(?i)\b(?:after|preceded by|prefixed (?:by|with)|following)(?: the \w+)? "
        rf"{_QUOTE}({_UNQUOTED}{{2,40}}){_QUOTE}",
        rf"{_QUOTE}({_UNQUOTED}{{2,40}}){_QUOTE},? (?:followed by|and then|before) (?:your|the)\b",
        rf"(?m)\b((?:[A-Z][A-Z_]+ )?(?:[A-Z]\w{{2,20}}(?: [Aa]nswer)?:|(?:ANS|[A-Z]{{5,20}}) ?=))"
        rf" ?(?:{_PLACEHOLDER}|followed by|and then)",
        r"\b(?:after|with|by|marker|prefix) ((?:[A-Z]\w* )?[A-Z]\w{0,20}:|[=>#@~*%|-]{2,6})(?=[\s.,]|$)",
    )
]


def instruction(problem: Problem, answer_format: str) -> str:
    """What is added to the question. Nothing if it sets its own format, or has no label to grade by."""
    if sets_format(problem):
        return ""
    if answer_format != "auto":
        return _INSTRUCTIONS[answer_format]
    label = read_label(problem)
    return _INSTRUCTIONS["boxed"] if label and label.kind.is_gradable else ""


def chosen_marker(problem: Problem, answer_format: str) -> Marker | None:
    """The only marker that counts, if --answer-format asked the student for one."""
    return None if answer_format == "auto" or sets_format(problem) else _CHOSEN[answer_format]


def sets_format(problem: Problem) -> bool:
    return bool(demanded_markers(problem)) or any(map(_OTHER_FORMAT.search, _instructions(problem)))


def demanded_markers(problem: Problem) -> list[Marker]:
    """Those that the prompt itself asks for."""
    texts = _instructions(problem)
    usual = [marker for marker, demand in _USUAL.items() if any(map(demand.search, texts))]
    return [*(marker for text in texts for marker in _own_markers(text)), *usual]


def _instructions(problem: Problem) -> list[str]:
    contents = (m.get("content") for m in problem.messages if m["role"] in ("system", "developer", "user"))
    return [content for content in contents if isinstance(content, str)]


def _own_markers(text: str) -> Iterator[Marker]:
    """Tags, delimiters or a prefix of the prompt's own, named where it speaks of the answer."""
    for about in list(_ABOUT_THE_ANSWER.finditer(text))[-8:]:
        line_start = text.rfind("\n", 0, about.start()) + 1
        near = text[max(line_start, about.start() - 100) : about.end() + 200]
        for tag in _TAG.finditer(near):
            name = tag[1] or tag[2]
            if not _NOT_FOR_ANSWERS.search(name):
                yield answers.between(
                    *((f"<{name}>", f"</{name}>") if tag[1] else (f"[{name}]", f"[/{name}]"))
                )
        for pair in _DELIMITERS.finditer(near):
            yield answers.between(pair[1] or pair[3], pair[2] or pair[4])
        for pattern in _PREFIXES:
            for found in pattern.finditer(near):
                prefix = found[1].strip(" ($")
                if prefix and not _NOT_FOR_ANSWERS.search(prefix) and not _is_usual(prefix):
                    yield answers.after(prefix)


def _is_usual(prefix: str) -> bool:
    """Their own markers know more of the ways in which models vary them."""
    return bool(re.search(r"(?i)^(?:final )?answer:$|answer is:?$|boxed|^####$|^<\w+>$", prefix))
