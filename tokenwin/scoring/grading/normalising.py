"""Strip the markup that does not change an answer: delimiters, fonts and spacing."""

import re
import unicodedata

_SYMBOLS = str.maketrans(
    {"\u2212": "-", "\u2013": "-", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\u00a0": " ", "\u202f": " "}
    | {"\u00d7": r"\times ", "\u00b7": r"\cdot ", "\u00f7": r"\div ", "\u03c0": r"\pi ", "\u221e": r"\infty "}
    | {"\u2264": r"\le ", "\u2265": r"\ge ", "\u00b1": r"\pm ", "\u222a": r"\cup ", "\u2248": r"\approx "}
    | {"\u00bd": r"\frac{1}{2}", "\u00bc": r"\frac{1}{4}", "\u00be": r"\frac{3}{4}", "\u00b5": "\u03bc"}
    | {chr(0xFF01 + i): chr(0x21 + i) for i in range(94)}  # full width
)
_RAISED = "\u2070\u00b9\u00b2\u00b3\u2074\u2075\u2076\u2077\u2078\u2079\u207b"
_LOWERED = str.maketrans(_RAISED, "0123456789-")
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        # In LaTeX, a bare letter after a fraction, a root or pi is a variable and no unit.
        (r"(\\pi |\}\{\d{1,9}\} ?|\\sqrt\{\d{1,9}\} ?)([a-zA-Z])(?![\w/(])", r"\1{\2}"),
        (r"(?<=[\w*.$)}]) ?[\u2705\u2713\u2714\ufe0f\U0001f300-\U0001faff]+$", ""),  # a closing emoji
        (r"(?<=\\\\)\[\d{1,2}(?:pt|mm|e[mx])\]", ""),
        (r"\\(?:[Ll]arge|LARGE|[Hh]uge)\b|\\(?:text)?color\{\w+\}(?!\{)", ""),
        (r"\\(?:text)?color\{\w+\}", r"\\mathbf"),
        (r"(?<!\\)\\[()\[\]]|\\?\$|\\(?:left|right|[bB]igg?[lr]?)(?![a-zA-Z])\.?", ""),
        (r"\\displaystyle|\\(?:begin|end)\{aligned\}|&(?==)|\\!|`", ""),
        (r"<\|\w+\|>", ""),
        (r"^<([-\w][-\w ./]*)>$|^_([^_]+)_$", r"\1\2"),  # a placeholder's brackets, or italics
        (r"(?<=\d)\\[,;](?=\d{3}(?!\d))", ""),
        (r"(?<!\\)\\[,;: ]|\\q?quad|~|\s+", " "),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\{([,:])\}", r"\1"),
        (r"\\%", "%"),
        (r"\^ ?\{? ?\\circ(?: ?\}(?<=circ\}))?|\\(?:text)?degree\b", "\u00b0"),
        (r"\u221a ?(?:\(([^()]*)\)|([\d.]+|[a-z]))", r"\\sqrt{\1\2}"),
        (r"\\(?:rm|bf|it)\b", ""),
        (r"(?<![\w)])\*\*|\*\*(?![\w(-])", ""),
    )
]
_WRAPPER = re.compile(
    r"\\(boxed|fbox|mbox|text(?:bf|it|rm|tt|normal)?|math(?:rm|bf|it|sf)|underline|boldsymbol) ?\{"
    r"|\\[{}]|[{}]"
)
_BOLD = ("boxed", "fbox", "mathbf", "underline", "boldsymbol")


def normalised(text: str) -> str:
    r"""A \text{} leaves a space, which tells the unit in 5\text{m} from the variable in 5m."""
    text = re.sub(f"[{_RAISED}]+", lambda power: f"^{{{power[0].translate(_LOWERED)}}}", text)
    text = re.sub("[\u2080-\u2089]+", lambda index: f"_{{{unicodedata.normalize('NFKC', index[0])}}}", text)
    text = unicodedata.normalize("NFC", text).translate(_SYMBOLS)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    text = " ".join(_unwrapped(text).split()).strip("* ").rstrip(".,; ").strip("* ")
    return text[1:-1].rstrip(".") if len(text) > 2 and text[0] == text[-1] and text[0] in "\"'" else text


def squeezed(text: str) -> str:
    """The text without spaces, except those that keep two numbers apart."""
    return re.sub(r"(?<!\d) | (?!\d)", "", text)


def words_of(text: str) -> list[str]:
    """Words and symbols in order, without case, accents, a leading article or punctuation between words."""
    plain = re.sub(r"\\(?=[{}&#_])|_\{(\w+)\}", r"\1", text)
    letters = unicodedata.normalize("NFKD", plain.casefold())
    letters = re.sub(r"[\u0300-\u036f]|(?<=[a-z])[.']", "", letters)
    words = re.findall(
        r"\d+(?:\.\d+)?|[^\W\d_]+|[^\s,;!\"_\u3002]", re.sub(r"(?<=[a-z])-(?=[a-z])", " ", letters)
    )
    return (
        words[1:] if len(words) > 1 and re.match(r"(?i:the|an) |a (?=\w\w)|A (?=[a-z]{2})", text) else words
    )


def _unwrapped(text: str) -> str:
    wrappers: list[bool] = []  # for each open brace, whether it is a wrapper's

    def replace(part: re.Match[str]) -> str:
        if part[0] == "}":
            return "" if wrappers and wrappers.pop() else "}"
        if part[0].endswith("{") and part[0] != r"\{":
            wrappers.append(bool(part[1]))
        return part[0] if not part[1] else "" if part[1] in _BOLD else " "

    return _WRAPPER.sub(replace, text)
