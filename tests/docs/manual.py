"""The pages of the manual, and their fenced blocks."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
GUIDES = sorted(f"docs/guides/{path.name}" for path in ROOT.glob("docs/guides/*.md"))
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md")), *GUIDES]
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(text):
    """The language and the code of each."""
    assert not re.search("```|~~~", prose(text)), "A fence is indented, unclosed or of another style."
    return _FENCED.findall(text)


def commands(code):
    """The lines of a shell block, with continued ones joined."""
    return code.replace("\\\n", " ").splitlines()


def at_ports(code, ports):
    """`code` with its servers' addresses turned to those of a test's own."""
    return re.sub(r"(?:localhost|127\.0\.0\.1):(\d+)", lambda at: f"127.0.0.1:{ports[at[1]]}", code)


def prose(text):
    return _FENCED.sub("", text)
