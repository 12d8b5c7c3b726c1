"""Messages are written once, with the shell's flags. For a Python caller, this turns them into arguments."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

# Only flags that Python has an argument for. Any other is a server's, a command's alone, or a user's text.
_SWITCHES = {"dry-run", "fetch-images", "include-misaligned", "overwrite", "shuffle", "trust-remote-code"}
_LISTS = {"context": "contexts", "teacher": "teachers"}
_OTHERS = """
    answer-format answer-key budget chat-template-kwargs combinations concurrency config contexts dataset
    grade-timeout input-key mask-ratio max-new-tokens max-problems n-samples-per-prompt output position
    prompt-template response-key retries reward right-above rollout rollouts samples score-chunk-tokens
    score-concurrency seed shard solution-key student student-thinking teacher-samples teacher-thinking
    teacher-tokenizer teachers temperature templates tie timeout tokenizer top-logprobs top-p
    image-folder max-pixels min-pixels
    environment environment-timeout max-observation-tokens max-open-episodes max-turns
"""
_NAMES = "|".join([*_SWITCHES, *_LISTS, *_OTHERS.split()])

_NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?"
_VALUE = rf"{_NUMBER}|off|self|NAME=[A-Z]+|file\.py:name|\S+\.(?:parquet|jsonl)"
_IN_MESSAGE = re.compile(
    rf"""(?P<quoted>(?<!\w)(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")(?!\w))"""
    r"|tokenwin score(?P<command> --[^`\n]+)"
    rf"|(?<![^\s(])--(?P<flag>{_NAMES})(?![\w/=-]|\.\w)(?: (?P<value>{_VALUE})(?!\w))?"
)

_in_shell = False  # for the whole process, since the work runs on other threads


@contextmanager
def in_shell() -> Iterator[None]:
    """While a command runs, messages keep their flags."""
    global _in_shell
    before, _in_shell = _in_shell, True
    try:
        yield
    finally:
        _in_shell = before


def for_caller(message: str) -> str:
    """In Python, `--top-logprobs 20` becomes `top_logprobs=20`. Text in quotes is the user's, and stays."""
    return message if _in_shell or "--" not in message else _IN_MESSAGE.sub(_in_python, message)


def _in_python(found: re.Match[str]) -> str:
    if found["command"]:
        given = (words.partition(" ") for words in found["command"].split(" --")[1:])
        return f"tw.score({', '.join(_argument(flag, value) for flag, _, value in given)})"
    if found["flag"] in _SWITCHES and not found.string.startswith(" must be", found.end()):
        return f"{_argument(found['flag'], '')}True"
    return found["quoted"] or _argument(found["flag"], found["value"] or "")


def _argument(flag: str, value: str) -> str:
    name = _LISTS.get(flag, flag.replace("-", "_"))
    if value and not re.fullmatch(rf"{_NUMBER}|[A-Z]+", value):  # capitals stand for the user's own value
        value = f'"{value}"'
    return f"{name}=[{value}]" if value and flag in _LISTS else f"{name}={value}"
