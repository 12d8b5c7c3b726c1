"""`tw.connect`: what a second call is spared, and what it must not be."""

import _thread
import asyncio
import gc
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from aiohttp import web

import tokenwin as tw
from tests.fakes.sglang import is_scoring
from tests.fakes.tiny import EOS, encode
from tokenwin.backends.sglang import SGLang
from tokenwin.scoring.planning import models

pytestmark = pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning")


@pytest.fixture
def connect(student):
    usual = {"student": student.url, "teachers": ["self"], "contexts": ["same_as_student"], "retries": 0}
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(tw.connect(**usual | {"dataset": ["Why?"]} | options))


def counted(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **more: calls.append(args) or real(*args, **more))
    return calls


def own_pid(response, problem):
    return os.getpid()


def reward_of(run):
    return run.rollouts().reward[0]


def is_alive(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    return True


def test_a_second_call_repeats_no_preparation(connect, student, serve, monkeypatch, tiny_tokenizer):
    loads, asks = counted(monkeypatch, models, "ChatTokenizer"), counted(monkeypatch, SGLang, "describe")
    session = connect(teachers=[f"big={serve(salt=1).url}"], reward=own_pid)
    assert (len(loads), len(asks)) == (1, 2)
    first = session.score()
    probe = encode(tiny_tokenizer, "what we are asked to find")[1:]

    def probes():
        return sum(str(probe)[1:-1] in str(request["input_ids"]) for request in student.requests)

    before = probes()
    second = session.score(dataset=["How?"])
    assert (len(loads), len(asks), probes()) == (1, 2, before)
    assert before > 0
    assert reward_of(first) == reward_of(second) != os.getpid()
    assert second.provenance["noise_floor"] == first.provenance["noise_floor"] == 0
    assert second.rollouts().question.tolist() == ["How?"]


def test_it_gives_what_score_gives(connect, score, serve):
    options = {"teachers": [f"big={serve(salt=1).url}"], "dataset": ["Why?", "How?"], "top_logprobs": 3}
    session = connect()
    session.score()
    assert session.score(**options).tokens().equals(score(**options).tokens())
    assert tw.summary(session.score()).teacher.tolist() == ["self"]


def test_a_bad_address_fails_at_once_and_leaves_no_thread(serve, tiny_tokenizer):
    gone = serve()
    gone.stop()
    before = set(threading.enumerate())  # an example in the manual leaves its session open
    with pytest.raises(tw.TokenwinError, match="No server answers"):
        tw.connect(student=gone.url, retries=0)
    assert "tokenwin" not in [thread.name for thread in set(threading.enumerate()) - before]


def test_options_are_laid_over_those_of_the_config(student, tmp_path):
    config = tmp_path / "run.toml"
    config.write_text(f'student = "{student.url}"\nseed = 3\ncombinations = [{{teacher = "a=self"}}]')
    with tw.connect(config=config, dataset=iter([{"question": "Why?", "answer": "it"}])) as session:
        config.unlink()
        runs = [session.score(), session.score(teacher="b=self", seed=None), session.score(seed=4)]
        with pytest.raises(tw.InputError, match="Did you mean seed"):
            session.score(sed=1)
    found = [(run.provenance["settings"]["seed"], *tw.summary(run).teacher) for run in runs]
    assert found == [(3, "a"), (0, "b"), (4, "a")]


def test_teachers_alone_score_given_rollouts(score, serve):
    with tw.connect(teachers=[f"big={serve(salt=1).url}"]) as session:
        assert tw.summary(session.score(rollouts=score())).teacher.tolist() == ["self", "big"]
        with pytest.raises(tw.InputError, match="student="):
            session.score()


def test_other_limits_are_applied(connect, student):
    session, flying, most = connect(dataset=list("abcdef")), [], []

    async def watch(request, reply):
        if not is_scoring(request):
            flying.append(None)
            most.append(len(flying))
            await asyncio.sleep(0.05)
            flying.pop()

    student.tamper = watch
    session.score(concurrency=1)
    assert max(most) == 1
    session.score()
    assert max(most) > 1


def test_another_tokenizer_is_not_ignored(connect, tmp_path):
    session = connect()
    with pytest.raises(tw.InputError, match="Cannot load the tokenizer"):
        session.score(tokenizer=tmp_path)
    assert len(session.score()) == 1


@pytest.mark.parametrize("change", ["name", "version"])
def test_a_model_that_changed_between_calls_is_recorded_as_it_is(connect, student, tiny_tokenizer, change):
    session = connect()
    session.score()
    if change == "name":
        student.model_path, student.engine.salt = "other/model", 5
    else:
        student.engine.weight_version = "step-2"
    run = session.score()
    recorded = run.provenance["student"]
    assert (recorded["name"], recorded["weight_version"]) == (
        student.model_path,
        student.engine.weight_version,
    )
    expected = student.expected_logprobs(run.prompt_ids(0), encode(tiny_tokenizer, "The answer" + EOS))
    np.testing.assert_allclose(run.tokens().teacher_logprob, expected, atol=1e-5)


def test_a_server_that_was_given_up_is_tried_again(connect, student, serve):
    teacher = serve(salt=1)
    session = connect(teachers=[f"big={teacher.url}"])
    session.score()

    def stop_teacher(request, reply):
        if not is_scoring(request):
            return asyncio.to_thread(teacher.stop)
        return None

    student.tamper = stop_teacher
    assert session.score().tokens().delta.isna().all()
    student.tamper = None
    with pytest.raises(tw.TokenwinError, match="No server answers"):
        session.score()
    teacher.start()
    assert session.score().tokens().delta.notna().all()


@pytest.mark.slow
def test_an_edited_reward_function_is_loaded_anew(connect, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    Path("rule.py").write_text("from amount import AMOUNT\ndef f(response, problem): return AMOUNT")
    Path("amount.py").write_text("AMOUNT = 1")
    session = connect(reward="rule:f")
    assert reward_of(session.score()) == 1
    Path("amount.py").write_text("AMOUNT = 20")
    assert reward_of(session.score()) == 20
    with pytest.raises(tw.InputError, match="no function g"):
        session.score(reward="rule.py:g")
    assert reward_of(session.score(reward=lambda response, problem: 3)) == 3


def test_ctrl_c_leaves_it_usable(connect, student, tmp_path, request):
    # A shell ignores Ctrl-C for the jobs that it runs in the background.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    session = connect(output=tmp_path / "run.parquet")

    async def interrupt(request, reply):
        if not is_scoring(request):
            student.tamper = None
            _thread.interrupt_main()
            await asyncio.sleep(1)

    student.tamper = interrupt
    with pytest.raises(KeyboardInterrupt):
        session.score()
    assert session.score().tokens().delta.tolist() == [0, 0, 0]


def test_a_failed_call_leaves_it_usable(connect, student):
    session = connect()
    student.tamper = lambda request, reply: None if is_scoring(request) else web.Response(status=400)
    with pytest.raises(tw.TokenwinError, match="No rollout could be sampled"):
        session.score()
    student.tamper = None
    assert len(session.score()) == 1


def test_closing_ends_the_graders_and_the_session(connect):
    session = connect(reward=own_pid, teachers=["self", "again=self"])
    assert repr(session) == "<Session: student tiny-tokenizer; teachers self, again>"
    run = session.score()
    assert is_alive(reward_of(run))
    session.close()
    session.close()
    assert not is_alive(reward_of(run))
    assert "closed" in repr(session)
    with pytest.raises(tw.InputError, match="closed"):
        session.score()


@pytest.mark.slow
def test_a_forgotten_session_is_closed(student):
    before = set(threading.enumerate())
    pid = reward_of(tw.connect(student=student.url, dataset=["Why?"], reward=own_pid).score())
    gc.collect()
    for thread in [thread for thread in set(threading.enumerate()) - before if thread.name == "tokenwin"]:
        thread.join(30)
    assert not is_alive(pid)


@pytest.mark.slow
def test_an_open_session_lets_python_exit(student):
    code = f"""
import os, tokenwin as tw
session = tw.connect(student="{student.url}", dataset=["Why?"], reward=lambda *_: os.getpid())
print(session.score().rollouts().reward[0])
"""
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=120, check=True
    )
    assert not is_alive(float(done.stdout))
    assert "Unclosed" not in done.stderr
    assert "Traceback" not in done.stderr


def test_it_works_inside_a_running_loop_and_from_two_threads(connect):
    async def cell():
        session = connect()
        with ThreadPoolExecutor(2) as threads:
            return list(threads.map(lambda question: session.score(dataset=[question]), ["Why?", "How?"]))

    assert [run.rollouts().question[0] for run in asyncio.run(cell())] == ["Why?", "How?"]


def test_a_hint_that_calls_its_own_session_is_refused(connect):
    session = connect()
    with pytest.raises(tw.InputError, match="cannot use the session"):
        session.score(contexts={"own": lambda problem: session.score()})


def test_a_model_in_this_process_is_loaded_once(tiny_model, monkeypatch):
    engine = pytest.importorskip("tokenwin.backends.engine")
    loads = counted(monkeypatch, engine, "Engine")
    with tw.connect(student=tiny_model, dataset=["Why?"], max_new_tokens=4) as session:
        assert len(loads) == 1
        assert session.score().rollouts().equals(session.score(concurrency=1).rollouts())
    assert len(loads) == 1
