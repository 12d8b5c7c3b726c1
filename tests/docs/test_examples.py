"""Run every fenced block of the manual, a page at a time, in a scratch folder and against fake servers."""

import inspect
import os
import re
import shlex
import socket
import subprocess
import threading
from itertools import pairwise
from pathlib import Path
from unittest import mock
from urllib.request import ProxyHandler, build_opener

import duckdb
import msgspec
import pandas as pd
import pytest

import tokenwin as tw
from tests.bubblewrap import need_sandbox
from tests.cli.in_process import run_command
from tests.docs.manual import PAGES, ROOT, at_ports, blocks, commands, read
from tests.fakes.sglang import FakeSGLang
from tests.fakes.tiny import EOS, encode
from tests.inputs import eval_rows
from tests.inputs.foreign import chat_row, jsonl, slime_file, slime_sample, verl_row
from tests.scoring.games import add
from tokenwin.views.explorer.server import Server

pytestmark = pytest.mark.slow

# These install things or need real models, so they are only checked. tests/scripts runs the scripts.
NOT_RUN = ("pip install", "make", "scripts/serve.sh", "scripts/sweep.sh", "sbatch scripts/shards.sbatch")
RUN_LIVE = ("docs/mongodb.md",)  # by tests/live/test_mongodb.py, as it needs a real mongod
PROBLEMS = [
    {"problem": f"6*{n}?", "answer": str(6 * n), "solution": f"It is {6 * n}.", "hint": "Add."}
    for n in (7, 8)
]


def write_inputs(tokenizer, text):
    """What the examples take for granted. A name on the Hub is a folder here, which tokenwin prefers."""
    for folder in ("Qwen", "openai/gsm8k/main", "dumps", "rollout_data_dir"):
        Path(folder).mkdir(parents=True)
    Path("Qwen/Qwen3-1.7B").symlink_to(tokenizer)
    for name in ("gsm8k.jsonl", "math500.jsonl", "train_dapo.jsonl", "openai/gsm8k/main/test.jsonl"):
        jsonl(Path(name), *PROBLEMS)
    pd.DataFrame(PROBLEMS).to_parquet("train.parquet")
    jsonl(Path("chats.jsonl"), chat_row())
    Path("tools.py").write_text(inspect.getsource(add))
    eval_rows.write(Path(), eval_rows.row())
    for step in (20, 40):
        jsonl(Path(f"rollout_data_dir/{step}.jsonl"), verl_row(step=step))
    if "dumps/40.pt" in text:  # writing it takes torch
        slime_file(Path("dumps/40.pt"), slime_sample(teacher_log_probs=[-1.0, -0.5, -0.25]))
    run = tw.load(ROOT / "sample_data/360M.parquet").where("problem < 2")
    for name in ("step_100.parquet", "step_200.parquet"):
        run.save(name)
    if "plot runs/a" in text:
        with tw.Logger("runs/a", tokenizer=tokenizer, strict=True) as log:
            for step in (0, 10):
                log.add(step, [5, 6], [-1.0, -2.0], [-2.0, -1.0])
    code = "".join(code for _, code in blocks(text))
    if "run.parquet" in code and "tokenwin score" not in code:  # else the page makes its own
        run.save("run.parquet")
        run.save("run.jsonl")


class Reader:
    """Does what a page says. There is a method for each language of a block."""

    def __init__(self, capture, tokenizer, ports):
        self.capture, self.tokenizer, self.ports = capture, tokenizer, ports
        self.names = {}

    def follow(self, text):
        write_inputs(self.tokenizer, text)
        for language, code in blocks(text):
            assert language in ("sh", "python", "toml", "jinja", "sql"), f"Nothing runs this block:\n{code}"
            getattr(self, language)(at_ports(code, self.ports))

    def sh(self, code):
        for line in commands(code):
            words = shlex.split(os.path.expandvars(line), comments=True)
            if words[:1] == ["tokenwin"]:
                self._tokenwin(*words[1:])
            elif words[:2] == ["python", "-c"]:
                exec(words[2], {})
            elif words:
                assert line.startswith(NOT_RUN), f"Neither run nor listed in NOT_RUN: {line}"
                self._check(*words)

    def python(self, code):
        exec(code, self.names)

    def toml(self, code):
        Path("run.toml").write_text(code)
        self._tokenwin("score", "--config", "run.toml", "--overwrite")

    def jinja(self, code):
        Path("hint.j2").write_text(code)
        self._dry_run("--teacher", "self", "--context", "mine=hint.j2")

    def sql(self, code):
        assert duckdb.sql(code).fetchall()

    def _tokenwin(self, *words):
        before = {path: path.stat().st_mtime_ns for path in Path().iterdir()}
        done = run_command(self.capture, *words)
        assert done.code == 0, f"tokenwin {shlex.join(words)}\n{done.stderr}"
        assert done.stdout
        if output := words[2] if words[0] == "convert" else dict(pairwise(words)).get("--output"):
            assert Path(output).stat().st_mtime_ns != before.get(Path(output)), f"{output} was not written"

    def _dry_run(self, *words):
        student = at_ports("localhost:30000", self.ports)
        self._tokenwin("score", "--student", student, *words, "--dry-run", "--overwrite")

    def _check(self, program, *words):
        """That the extras, targets and flags exist. What a script hands to tokenwin is run."""
        if program == "pip":
            extras = msgspec.toml.decode(read("pyproject.toml"))["project"]["optional-dependencies"]
            assert set(words[1:]) <= {".", *(f".[{extra}]" for extra in extras)}
        elif program == "make":
            assert set(words) <= set(re.findall(r"^([\w-]+):", read("Makefile"), re.MULTILINE))
        elif program == "sbatch":
            assert (ROOT / words[0]).is_file()
            self._dry_run("--teacher", "self", *words[3:])
        else:
            usage = subprocess.run([ROOT / program, "--help"], capture_output=True, text=True, check=True)
            end = words.index("--")
            flags = {re.sub("student|teacher", "ROLE", word) for word in words[:end] if word.startswith("-")}
            assert flags <= set(re.findall(r"--[\w-]+", usage.stdout))
            if words[end + 1] == "tokenwin":
                self._tokenwin(*words[end + 2 :])
            else:
                self._dry_run(*words[end + 1 :])


@pytest.fixture
def reader(tiny_tokenizer, seeing_tokenizer, tmp_path, monkeypatch, capsys):
    """It can reach only the servers of this test, and starts no browser: not even kaleido's."""
    real_connect, real_serve, own_ports = socket.socket.connect, Server.serve_forever, set()

    def connect(sock, address):
        assert address in {("127.0.0.1", port) for port in own_ports}, f"An example went to {address}"
        real_connect(sock, address)

    def serve_one_visit(server):
        own_ports.add(server.server_port)
        threading.Thread(target=real_serve, args=[server]).start()
        try:
            with build_opener(ProxyHandler({})).open(server.url, timeout=30) as page:
                assert b"<html" in page.read()
        finally:
            server.shutdown()
        raise KeyboardInterrupt

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "0")
    monkeypatch.setattr(socket.socket, "connect", connect)
    monkeypatch.setattr(Server, "serve_forever", serve_one_visit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("webbrowser.open", mock.Mock())
    monkeypatch.setattr("kaleido.calc_fig_sync", mock.Mock(return_value=b"an image"))
    monkeypatch.setattr("tokenwin.views.image.printed", mock.Mock(return_value=b"an image"))
    script = encode(tiny_tokenizer, "The answer is \\boxed{42}" + EOS)
    with (
        FakeSGLang(tiny_tokenizer, script=script) as student,
        FakeSGLang(tiny_tokenizer, script=script, salt=1) as teacher,
        FakeSGLang(seeing_tokenizer, script=encode(seeing_tokenizer, "Red" + EOS)) as seeing,
    ):
        own_ports.update((student.port, teacher.port, seeing.port))
        yield Reader(
            capsys, tiny_tokenizer, {"30000": student.port, "30001": teacher.port, "30002": seeing.port}
        )


@pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(read(page)) and page not in RUN_LIVE])
def test_the_examples_work(reader, page):
    if page == "docs/python-tool.md":
        need_sandbox()
    reader.follow(read(page))


@pytest.mark.parametrize(
    ("page", "right", "wrong", "complaint"),
    [
        ("README.md", "--sample --open", "--sample --opne", "No such option"),
        ("README.md", "make test", "make tests", "tests"),
        ("README.md", "pip install .", "uv pip install .", "NOT_RUN"),
        ("README.md", "```sh", "```bash", "Nothing runs"),
        ("docs/scripts.md", "--student-gpus", "--student-gpu", "ROLE-gpu"),
    ],
)
def test_a_planted_mistake_fails(reader, page, right, wrong, complaint):
    with pytest.raises(AssertionError, match=complaint):
        reader.follow(read(page).replace(right, wrong))
