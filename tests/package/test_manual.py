"""The README and the guides, run as written from the wheel and from a git URL, each in an empty folder.

Three things differ from a reader's machine. The servers are fakes, at other ports. `--open` starts no
browser. `make` needs a clone, so its lines are left to tests/docs, which checks that the targets exist.
A command that serves a page must say "Ctrl-C stops it" in its comment. It is visited once, and stopped so.
"""

import os
import re
import shlex
import signal
import subprocess
from importlib.metadata import distributions
from urllib.request import ProxyHandler, build_opener

import pytest

import tokenwin as tw
from tests.docs.manual import GUIDES, at_ports, blocks, commands, read
from tests.fakes.sglang import FakeSGLang
from tests.fakes.tiny import EOS, encode
from tests.inputs.foreign import jsonl
from tests.package.environment import run

pytestmark = pytest.mark.package

PROBLEMS = [{"question": f"6*{n}?", "answer": str(6 * n)} for n in (7, 8)]


class Newcomer:
    """Types a page's blocks into an environment that has tokenwin and none of its extras."""

    def __init__(self, installed, folder, ports):
        self.installed, self.folder, self.ports = installed, folder, ports
        # A page's extras go beside the environment, which other tests need bare.
        self.extras = folder / "extras"
        variables = installed.variables() | {"BROWSER": "true", "PYTHONPATH": str(self.extras)}
        variables["PATH"] = f"{installed.bin}{os.pathsep}{variables['PATH']}"
        self.options = {"cwd": folder, "env": variables}

    def follow(self, text):
        for language, code in blocks(text):
            getattr(self, language)(at_ports(code, self.ports))

    def python(self, code):
        """Each block by itself, since a reader may copy only that one."""
        run("python", "-c", code, **self.options)

    def sh(self, code):
        for line in commands(code):
            words = shlex.split(line, comments=True)
            if words[:2] == ["pip", "install"]:
                self._install(*words[2:])
            elif "Ctrl-C stops it" in line:
                self._visit(words)
            elif words[0] != "make":
                run("bash", "-c", line, **self.options)

    def _install(self, what):
        """tokenwin itself is there already, so this adds what the installed copy lists for an extra."""
        if extra := re.fullmatch(r"\.(?:\[(\w+)])?", what)[1]:
            (site,) = self.installed.bin.parent.glob("lib/*/site-packages")
            (own,) = distributions(name="tokenwin", path=[str(site)])
            needed = [line.partition(";")[0] for line in own.requires if f"extra == '{extra}'" in line]
            self.installed.install("--target", self.extras, *needed)

    def _visit(self, words):
        # A job that a shell started in the background ignores Ctrl-C, and so would its children.
        words = ["env", "--default-signal=INT", *words]
        with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, **self.options) as server:
            try:
                with build_opener(ProxyHandler({})).open(server.stdout.readline(), timeout=120) as page:
                    assert b"<html" in page.read()
                server.send_signal(signal.SIGINT)
                assert server.wait(120) == 0
            finally:
                server.kill()


@pytest.fixture(params=["newest", "from_git"])
def newcomer(request, tmp_path, tiny_tokenizer):
    """It starts with what "your own" stands for in the pages: a file of problems, and a trainer's log."""
    jsonl(tmp_path / "gsm8k.jsonl", *PROBLEMS)
    with tw.Logger(tmp_path / "runs/a", tokenizer=tiny_tokenizer, strict=True) as log:
        for step in (0, 10):
            log.add(step, [5, 6], [-1.0, -2.0], [-2.0, -1.0])
    script = encode(tiny_tokenizer, r"The answer is \boxed{42}" + EOS)
    with (
        FakeSGLang(tiny_tokenizer, script=script) as student,
        FakeSGLang(tiny_tokenizer, script=script, salt=1) as teacher,
    ):
        ports = {"30000": student.port, "30001": teacher.port}
        yield Newcomer(request.getfixturevalue(request.param), tmp_path, ports)


@pytest.mark.parametrize("page", ["README.md", *GUIDES])
def test_the_page_runs_as_written(newcomer, page):
    newcomer.follow(read(page))


@pytest.mark.parametrize("newcomer", ["newest"], indirect=True)
def test_a_page_that_forgets_an_extra_fails(newcomer):
    with pytest.raises(AssertionError, match=r"\[images]"):
        newcomer.follow("```sh\ntokenwin show --sample --output figure.pdf\n```")
