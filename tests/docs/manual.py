"""The pages of the manual, and their fenced blocks."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(text):
    """The language and the code of each."""
    assert not re.search("```|~~~", prose(text)), "A fence is indented, unclosed or of another style."
    return _FENCED.findall(text)


def prose(text):
    return _FENCED.sub("", text)
