"""`tokenwin score`: what it prints, how it ends, and what it leaves behind."""

import importlib.util
import json
import os
import re
from pathlib import Path

import pytest
from aiohttp import web

import tokenwin as tw
from tests.cli.in_process import run_command
from tests.fakes.sglang import FakeSGLang, aborted
from tests.fakes.tiny import EOS, chat, encode

HOSTILE = "</script><think><b>$x$ %{y} [bold]z[/] \x1b[31m"
SHOWN = r"</script><think><b>$x$ %{y} [bold]z[/] \x1b[31m"
PROBLEMS = Path("problems.jsonl")


@pytest.fixture(autouse=True)
def folder_with_problems(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("TOKENWIN_API_KEY")]:
        monkeypatch.delenv(name)
    PROBLEMS.write_text('{"question": "Why?", "level": 1}\n{"question": "How?", "level": 2}\n')


@pytest.fixture
def student(tiny_tokenizer):
    with FakeSGLang(tiny_tokenizer, script=encode(tiny_tokenizer, r"\boxed{7}" + EOS)) as server:
        yield server


@pytest.fixture
def teacher(tiny_tokenizer):
    with FakeSGLang(tiny_tokenizer) as server:
        yield server


@pytest.fixture
def score(capsys, student, teacher):
    usual = (
        "--student",
        student.url,
        "--teacher",
        f"big={teacher.url}",
        "--dataset",
        PROBLEMS,
        "--retries",
        0,
    )
    return lambda *more: run_command(capsys, "score", *usual, *more)


@pytest.fixture
def refused(score, student):
    """The command must end with one message, having sampled nothing and changed no file."""

    def check(*arguments, code=2):
        before = files()
        done = score(*arguments)
        assert (done.code, done.stdout, student.requests, files()) == (code, "", [], before)
        *_, message = done.stderr.splitlines()
        assert message.startswith("Error: ")
        assert done.stderr.count("Error: ") == 1
        return message

    return check


def files():
    return {path.name: path.is_file() and path.read_bytes() for path in Path().iterdir()}


def test_the_bundled_problems_are_scored_into_run_parquet(capsys, student):
    done = run_command(capsys, "score", "--student", student.url, "--teacher", "self", "--max-problems", 2)
    assert done.code == 0
    assert "bundled" in done.stderr
    assert re.search(r"sampled 2/2, scored 4/4, [\d,]+ tokens/s", done.stderr)
    assert "run.parquet: 2 rollouts (1 right, 1 wrong)" in done.stdout
    assert re.search(r"self +answer_only +12 ", done.stdout)
    assert files().keys() == {"problems.jsonl", "run.parquet"}


def test_missing_scores_end_with_3_until_a_rerun_fills_them(score, teacher):
    teacher.tamper = lambda request, reply: web.Response(status=500, text="Broken")
    done = score()
    assert done.code == 3
    assert "2 x HTTP 500: Broken" in done.stderr
    assert "unscored" in done.stdout
    teacher.tamper = None
    assert score().code == 0
    assert tw.load("run.parquet").tokens().delta.notna().all()
    assert "already complete" in score().stderr


def test_a_dry_run_prints_prompts_and_a_bill_but_samples_and_writes_nothing(score, student, teacher):
    PROBLEMS.write_text(json.dumps({"question": "Why? Use \\boxed{}.", "answer": "7"}))
    before = files()
    done = score("--dry-run", "--context", "answer_only")
    hint = "\n\nThe correct final answer is 7. Reach it by your own reasoning."
    _, *prompts, bill = re.split(r"(?m)^--- .* ---\n", done.stdout)
    assert prompts == [chat("Why? Use \\boxed{}." + extra) + "\n" for extra in ("", hint)]
    assert bill.startswith("rollouts")
    assert (done.code, student.sampling_requests, teacher.sampling_requests, files()) == (0, [], [], before)


def test_markup_and_escapes_in_a_prompt_are_shown_literally(score):
    PROBLEMS.write_text(json.dumps({"question": HOSTILE}))
    done = score("--dry-run")
    assert SHOWN in done.stdout
    assert "\x1b" not in done.stdout


def test_markup_and_escapes_from_a_server_are_shown_literally(capsys, student, teacher, tiny_tokenizer):
    student.engine.script = encode(tiny_tokenizer, HOSTILE + EOS)
    teacher.model_path = "[bold]<b>\x1b[31m"
    teacher.tamper = lambda request, reply: web.Response(status=400, text=HOSTILE)
    done = run_command(
        capsys, "score", "--student", student.url, "--teacher", teacher.url, "--dataset", PROBLEMS
    )
    assert r"[bold]<b>\x1b[31m" in done.stdout
    assert SHOWN in done.stderr
    assert "\x1b" not in done.stdout + done.stderr
    assert tw.load("run.parquet").rollouts().response[0] == HOSTILE + EOS


def test_each_server_gets_the_key_of_its_label_or_else_the_common_one(score, student, teacher, monkeypatch):
    student.api_key, teacher.api_key = "common-secret", "big-secret"
    monkeypatch.setenv("TOKENWIN_API_KEY", "common-secret")
    monkeypatch.setenv("TOKENWIN_API_KEY_BIG", "big-secret")
    assert score().code == 0


@pytest.mark.parametrize("key", ["plain-secret", "odd\\'\"-secret"])
def test_a_key_that_a_server_echoes_is_never_shown_or_stored(score, student, teacher, monkeypatch, key):
    def echo(request, reply):
        journals.append(Path("run.jsonl.journal").read_bytes())
        abort = aborted(reply)
        abort["meta_info"]["finish_reason"]["message"] = f"Bearer {key}"
        return [
            web.json_response({"error": {"message": f"Bearer {key}"}}, status=400),
            web.json_response({"headers": {"authorization": f"Bearer {key}"}}, status=500),
            web.Response(text=f"Bearer {key}", status=400),
            abort,
        ][len(journals) % 4]

    journals, teacher.tamper = [], echo
    monkeypatch.setenv("TOKENWIN_API_KEY", key)
    for server in (student, teacher):
        server.api_key, server.engine.version = key, "0.5.9"  # which shows the key among its options
    done = score("--output", "run.jsonl", "--n-samples-per-prompt", 4, "--score-concurrency", 1)
    assert done.code == 3
    assert b"Bearer ***" in journals[-1]
    assert b"secret" not in b"".join([*journals, *files().values(), (done.stdout + done.stderr).encode()])


@pytest.mark.parametrize("dead", ["student", "teacher"])
def test_a_dead_port(refused, request, dead):
    server = request.getfixturevalue(dead)
    server.stop()
    assert f"No server answers at {server.url}" in refused("--retries", 5, code=1)


def test_a_missing_or_wrong_key(refused, teacher, monkeypatch):
    teacher.api_key = "right-secret"
    assert "needs an API key. Set TOKENWIN_API_KEY" in refused(code=1)
    monkeypatch.setenv("TOKENWIN_API_KEY_BIG", "wrong-secret")
    message = refused(code=1)
    assert "refused the API key in TOKENWIN_API_KEY_BIG" in message
    assert "secret" not in message


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "problems.jsonl holds no problems"),
        ('{"question": "Why?"}\n\n{"question": \n', "problems.jsonl, line 3"),
        ('{"task": "Why?", "level": 1}', "task, level"),
    ],
)
def test_an_empty_or_malformed_data_set(refused, content, said):
    PROBLEMS.write_text(content)
    assert said in refused()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("--dataset absent.jsonl", "absent.jsonl does not exist"),
        ("--answer-key gold", "question, level"),
        ("--context answer_only", "question, level"),
        ("--context hint", "same_as_student, answer_only"),
        ("--student self", "Only a teacher"),
        ("--student ./absent", "no folder ./absent"),
        ("--temperature -1", "--temperature must be"),
        ("--top-p 0", "--top-p must be"),
        ("--max-problems 0", "--max-problems must be"),
        ("--student-thinking yes", "on, off, auto"),
        ("--chat-template-kwargs [1]", "JSON object"),
        ("--output ~no-such-user/run.parquet", "a user who does not exist"),
        ("--output run.csv", ".parquet or .jsonl"),
        ("--output problems.jsonl/run.parquet", "Cannot write"),
        ("--output problems.jsonl --overwrite", "is the data set"),
        ("--output new/folder/run.parquet --context hint", "no context"),
    ],
)
def test_a_bad_option(refused, arguments, said):
    assert said in refused(*arguments.split())


def test_a_missing_extra(refused, tiny_tokenizer, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: None if name == "torch" else find_spec(name)
    )
    assert re.search(r"pip install .*\[local\]", refused("--student", tiny_tokenizer))


@pytest.mark.parametrize(("whose", "flag"), [("student", "--tokenizer"), ("teacher", "--teacher-tokenizer")])
def test_a_model_path_that_exists_only_on_the_server(refused, request, whose, flag):
    server = request.getfixturevalue(whose)
    server.model_path = server.tokenizer_path = "/only/there"
    assert re.search(f"/only/there.*Name it with {flag}", refused())


def test_an_unforeseen_file_error_is_one_message_too(refused, monkeypatch):
    def deny(name, **options):
        raise PermissionError(13, "Permission denied", name)

    monkeypatch.setattr("tokenwin.scoring.planning.models.ChatTokenizer", deny)
    assert "Permission denied" in refused(code=1)
