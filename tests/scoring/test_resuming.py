"""However `tokenwin score` is stopped, the same command goes on and repeats no finished work."""

import asyncio
import errno
import json
import os
import random
import signal
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

import tokenwin as tw
from tests.cli.in_process import run_command
from tests.scoring.test_faults import FAULTS
from tokenwin.run.journal import Journal

pytestmark = pytest.mark.filterwarnings("ignore:.*(length limit|is not finished)")


@pytest.fixture
def teacher(serve):
    return serve(salt=1)


@pytest.fixture
def command(student, teacher, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("problems.jsonl").write_text("".join(f'{{"question": "What is {n}?"}}\n' for n in range(12)))
    student.engine.script = ()
    models = ["--student", student.url, "--teacher", teacher.url]
    return ["score", *models, "--dataset", "problems.jsonl", "--max-new-tokens", "40"]


def forget_requests(*servers):
    """A restart also drops those that a stopped run had sent, which must not count as the next run's."""
    for server in servers:
        server.stop()
        server.requests = []
        server.start()


def assert_equals_a_clean_run(capsys, command):
    assert run_command(capsys, *command, "--output", "clean.parquet").code == 0
    run, clean = tw.load("run.parquet"), tw.load("clean.parquet")
    assert run.tokens().equals(clean.tokens())
    assert run.rollouts().equals(clean.rollouts())
    assert set(os.listdir()) == {"problems.jsonl", "run.parquet", "clean.parquet"}


def assert_the_rest_is_done_once(capsys, command, student, teacher):
    kept = tw.load("run.parquet").tokens().groupby("rollout").first()
    forget_requests(student, teacher)
    teacher.tamper = None
    assert run_command(capsys, *command).code == 0
    assert kept.teacher_logprob.count() >= 3
    assert len(student.sampling_requests) == 12 - len(kept)
    assert len(student.scoring_requests) == 12 - kept.student_logprob.count()
    assert len(teacher.requests) == 12 - kept.teacher_logprob.count()
    assert_equals_a_clean_run(capsys, command)


@pytest.mark.usefixtures("no_probes")
@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal(capsys, command, student, teacher, number, code):
    async def interrupt(request, reply):
        if len(teacher.requests) == 5:
            signal.pthread_kill(threading.main_thread().ident, number)
            await asyncio.Event().wait()

    teacher.tamper = interrupt
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        done = run_command(capsys, *command, "--concurrency", 1)
    finally:
        signal.signal(signal.SIGINT, usual)
    assert done.code == code
    assert "run the same command again" in done.stderr
    assert_the_rest_is_done_once(capsys, command, student, teacher)


@pytest.mark.usefixtures("no_probes")
def test_a_disk_that_fills_within_a_frame(capsys, command, student, teacher, monkeypatch):
    write = Journal._write

    def write_half(journal, data):
        if len(journal) < 8:
            return write(journal, data)
        with journal._writing(), journal.path.open("ab") as file:
            file.write(data[: len(data) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "_write", write_half)
        done = run_command(capsys, *command, "--concurrency", 1)
    assert done.code == 1
    assert "No space left on device. Finished work is kept" in done.stderr
    assert_the_rest_is_done_once(capsys, command, student, teacher)


@pytest.mark.usefixtures("no_probes")
def test_a_disk_that_fills_under_the_output(capsys, command, student, teacher, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert run_command(capsys, *command).code == 1
    assert_the_rest_is_done_once(capsys, command, student, teacher)


@pytest.mark.usefixtures("no_probes")
def test_a_run_in_progress_can_be_plotted_but_not_written(capsys, command, student, teacher):
    reached, go_on = threading.Event(), threading.Event()

    async def pause(request, reply):
        if len(teacher.requests) == 5:
            reached.set()
            await asyncio.to_thread(go_on.wait)

    teacher.tamper = pause
    options = {
        "student": student.url,
        "teachers": [teacher.url],
        "dataset": "problems.jsonl",
        "concurrency": 1,
    }
    first = threading.Thread(
        target=tw.score, kwargs=options | {"max_new_tokens": 40, "output": "run.parquet"}
    )
    first.start()
    try:
        assert reached.wait(120)
        plotted, second = run_command(capsys, "plot"), run_command(capsys, *command, "--overwrite")
    finally:
        go_on.set()
        first.join()
    assert (plotted.code, second.code) == (0, 2)
    assert "is not finished" in plotted.stderr
    assert "Another process is writing run.parquet" in second.stderr
    assert tw.load("run.parquet").tokens().dropna(subset="delta").rollout.nunique() == 12


@pytest.mark.slow
def test_mixed_faults_and_three_kills_end_with_the_values_of_a_clean_run(capsys, command, student, teacher):
    command += ["--n-samples-per-prompt", "4", "--concurrency", "4"]
    faults = [fault for name, fault in FAULTS.items() if name != "time-out"]
    tries, met, process, replies_left = Counter(), [], None, 0

    def unreliable(name):
        def tamper(request, reply):
            nonlocal replies_left
            replies_left -= 1
            # Replies wait for a check of the weights, so on a busy machine none may be stored yet.
            if replies_left <= 0 and process.poll() is None and len(tw.load("run.parquet")) > len(finished):
                process.kill()
            key = name + json.dumps([request["input_ids"], request["sampling_params"].get("sampling_seed")])
            tries[key] += 1
            chance = random.Random(f"{key} {tries[key]}")
            if chance.random() >= 0.2 or tries[key] > 4:
                return None
            met.append(faults[len(met) % len(faults)])
            return met[-1](reply)

        return tamper

    def assert_none_repeated():
        seeds = {request["sampling_params"]["sampling_seed"] for request in student.sampling_requests}
        for record in finished:
            assert record.seed not in seeds
            for score, server in zip(record.scores, (student, teacher), strict=True):
                if score.logprob is not None:
                    ids = [*score.prompts[0].ids, *record.ids]
                    assert ids not in [request["input_ids"] for request in server.scoring_requests]

    student.tamper, teacher.tamper, finished = unreliable("student"), unreliable("teacher"), []
    environment = os.environ | {"PYTHONPATH": str(Path(tw.__file__).parents[1])}
    for _ in range(3):
        replies_left = 45
        process = subprocess.Popen([sys.executable, "-m", "tokenwin", *command], env=environment)
        assert process.wait() == -signal.SIGKILL
        assert_none_repeated()
        before, finished = len(finished), tw.load("run.parquet")._records
        assert len(finished) > before
        forget_requests(student, teacher)
    assert run_command(capsys, *command).code == 0
    assert_none_repeated()
    assert set(met) == set(faults)
    student.tamper = teacher.tamper = None
    assert_equals_a_clean_run(capsys, command)
