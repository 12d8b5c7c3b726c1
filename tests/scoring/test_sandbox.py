"""What model-written code cannot do. Each control runs the same code unconfined, on the test's own things."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock

from tests.bubblewrap import need_sandbox
from tokenwin.errors import InputError
from tokenwin.scoring.environments import clock, python, sandbox
from tokenwin.scoring.environments.interface import Observation
from tokenwin.scoring.environments.sandbox import Bounds, Outcome


@pytest.fixture
def confined():
    need_sandbox()
    return lambda code, **bounds: sandbox.run(code, Bounds(**bounds))


def unconfined(code, timeout=60):
    command = [sys.executable, "-S", "-c", code]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=timeout).stdout


def error_of(outcome):
    assert outcome.failed
    return outcome.output.strip().splitlines()[-1]


def test_it_has_sympy_and_numpy_and_shows_a_last_value(confined):
    code = "import numpy, sympy\nprint(numpy.arange(4).sum())\nsympy.factorint(360)"
    assert confined(code) == Outcome("6\n{2: 3, 3: 2, 5: 1}\n", failed=False)


def test_a_file_cannot_be_read_or_changed(confined, tmp_path):
    (note := tmp_path / "note.txt").write_text("private")
    code = f"print(open({str(note)!r}).read())"
    assert unconfined(code) == "private\n"
    assert error_of(confined(code)).startswith("FileNotFoundError")
    confined(f"import os\nos.makedirs({str(tmp_path)!r})\nopen({str(note)!r}, 'w').write('changed')")
    assert note.read_text() == "private"


def test_of_a_project_only_the_packages_show(confined, tmp_path, monkeypatch):
    """As an editable install has it, or a virtual environment that is the project's own folder."""
    (tmp_path / "own_maths").mkdir()
    (tmp_path / "own_maths/__init__.py").write_text("PI = 3")
    (tmp_path / "settings.py").write_text("KEY = 'made up'")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sandbox, "PACKAGES", ("own_maths",))
    for name in ("_packages", "_mounts"):
        monkeypatch.setattr(sandbox, name, getattr(sandbox, name).__wrapped__)
    code = "import own_maths\nprint(own_maths.PI)\nimport settings\nprint(settings.KEY)"
    assert unconfined(code) == "3\nmade up\n"
    outcome = confined(code)
    assert outcome.output.startswith("3\n") and "No module named 'settings'" in error_of(outcome)
    assert "Read-only" in error_of(confined(f"open({str(tmp_path / 'own_maths/new.py')!r}, 'w')"))


def test_other_installed_packages_and_this_checkout_do_not_show(confined):
    code = f"import os\nprint([os.path.exists(path) for path in {[pytest.__file__, __file__]!r}])"
    assert unconfined(code) == "[True, True]\n"
    assert confined(code).output == "[False, False]\n"


def test_environment_variables_do_not_reach_it(confined, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "made up")
    code = "import os\nprint(os.environ.get('TEST_KEY'), os.path.exists('/proc/self/environ'))"
    assert unconfined(code) == "made up True\n"
    assert confined(code).output == "None False\n"


def test_a_server_cannot_be_reached(confined):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        code = f"import socket\nsocket.socket().connect({server.getsockname()!r})\nprint('connected')"
        assert error_of(confined(code)).startswith("PermissionError")
        with pytest.raises(BlockingIOError):
            server.accept()
        assert unconfined(code) == "connected\n"
        server.accept()[0].close()


@pytest.mark.slow
def test_an_endless_loop_ends_and_keeps_what_it_printed(confined):
    code = "print('began')\nwhile True: pass"
    with pytest.raises(subprocess.TimeoutExpired):
        unconfined(code, timeout=1)
    assert confined(code, seconds=1) == Outcome("began\nTimeoutError: the code ran for more than 1 s", True)


@pytest.mark.slow
def test_code_that_closes_its_output_and_sleeps_is_ended_too(confined, tmp_path, monkeypatch):
    """The lock lasts as long as any process has the file open, so it shows that none is left."""
    monkeypatch.setattr(sandbox, "_WAITING", 1.5)
    (held := tmp_path / "held").touch()
    monkeypatch.setattr(
        sandbox, "_mounts", lambda usual=sandbox._mounts: [*usual(), "--ro-bind", held, "/held"]
    )
    code = (
        "import fcntl, os, time\nfile = open('/held')\nfcntl.flock(file, fcntl.LOCK_EX)\nprint('locked')\n"
        "os.close(1)\nos.close(2)\ntime.sleep(60)"
    )
    assert confined(code, seconds=2).output == "locked\nTimeoutError: the code ran for more than 2 s"
    with FileLock(held, timeout=10) as lock:
        assert lock.is_locked


def test_a_large_allocation_fails(confined):
    code = "print(len(bytes(1500 << 20)) >> 20)"  # zeros, which take no real memory
    assert unconfined(code) == "1500\n"
    assert error_of(confined(code)) == "MemoryError"
    lifting = "import resource\nresource.setrlimit(resource.RLIMIT_AS, (-1, -1))"
    assert error_of(confined(lifting)).startswith("ValueError")


@pytest.mark.parametrize(
    "start",
    ["os.fork() or os._exit(0)", "subprocess.run([sys.executable, '-S', '-c', ''])", "os.memfd_create('a')"],
)
def test_no_second_process_starts_and_no_memory_is_held_elsewhere(confined, start):
    code = f"import os, subprocess, sys\n{start}\nprint('done')"
    assert unconfined(code) == "done\n"
    assert error_of(confined(code)).startswith(("PermissionError", "FileNotFoundError"))


def test_a_thread_does_start(confined):
    assert confined("import threading\nthreading.Thread(target=print, args=[7]).start()").output == "7\n"


def test_output_is_bounded(confined):
    outcome = confined("while True: print('x' * 99)", output_bytes=1000)
    assert outcome.output == ("x" * 99 + "\n") * 10 + "RuntimeError: the code printed more than 1000 bytes"


def test_only_a_small_fresh_disk_can_be_written(confined):
    code = "for name in 'ab': open(name, 'wb').write(bytes(700_000))"
    assert "No space left" in error_of(confined(code, disk_mb=1))
    assert not confined(code, disk_mb=2).failed
    assert confined("import os\nos.path.exists('a')").output == "False\n"
    assert "Read-only" in error_of(confined("open('/a', 'w')"))
    assert "Bad file descriptor" in error_of(confined("import os\nos.write(0, b'a')"))


def test_a_crash_is_an_error_of_the_code(confined):
    assert error_of(confined("import os\nos.abort()")) == "RuntimeError: Python ended with status 134"


def test_no_more_sandboxes_run_at_once_than_there_are_cores(monkeypatch):
    running, most = set(), []

    def run(code, bounds):
        running.add(threading.get_ident())
        most.append(len(running))
        time.sleep(0.01)
        running.remove(threading.get_ident())

    monkeypatch.setattr(sandbox, "run", run)

    async def many():
        await asyncio.gather(*(sandbox.run_when_free("") for _ in range(40)))

    asyncio.run(many())
    assert len(most) == 40 and max(most) <= len(os.sched_getaffinity(0))


def test_only_its_own_run_counts_towards_an_episodes_time(monkeypatch):
    """The clock is the test's: first the one sandbox is taken for an hour, then the code runs for 7 s."""
    now, pool, released = [0], ThreadPoolExecutor(1), threading.Event()
    monkeypatch.setattr(clock, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(sandbox, "_workers", lambda: pool)
    monkeypatch.setattr(sandbox, "run", lambda code, bounds: released.wait(30))

    async def outcome(seconds_in_the_queue, seconds_running):
        released.clear()
        pool.submit((free := threading.Event()).wait, 30)
        own, states = clock.Clock(0.02), asyncio.Queue()
        set_running = own.set_running
        own.set_running = lambda running: set_running(running) or states.put_nowait(running)
        call = asyncio.ensure_future(own.timed(sandbox.run_when_free("")))
        for running, seconds, event in (
            (False, seconds_in_the_queue, free),
            (True, seconds_running, released),
        ):
            while await asyncio.wait_for(states.get(), 30) != running:
                pass
            now[0] += seconds
            await asyncio.wait([call], timeout=30 if running and seconds else 0.05)
            event.set()
        return await call

    with pool:
        assert asyncio.run(outcome(3600, 0))
        with pytest.raises(clock.OutOfTime):
            asyncio.run(outcome(0, 7))


@pytest.mark.parametrize(
    ("complaint", "advice"),
    [
        (None, "apt-get install bubblewrap"),
        ("bwrap: No permissions to create new namespace", "needs user namespaces"),
        ("bwrap: Unknown option --size", "too old"),
    ],
)
def test_without_a_sandbox_it_refuses_and_runs_nothing(tmp_path, monkeypatch, complaint, advice):
    (fake := tmp_path / "bwrap").write_text(f"#!/bin/sh\necho '{complaint}' >&2\nexit 1\n")
    fake.chmod(0o755)
    monkeypatch.setattr(shutil, "which", lambda *_, **__: complaint and str(fake))
    with pytest.raises(InputError, match=advice):
        python.check()
    with pytest.raises(InputError, match=advice):
        sandbox.run(f"open({str(tmp_path / 'ran')!r}, 'w')", Bounds())
    assert not (tmp_path / "ran").exists()


def steps(*texts):
    """The tool's stop strings before each text, and its reply to it."""
    tool = python.PythonTool()
    return [(tool.stop[0], asyncio.run(tool.step(text))) for text in texts]


def test_a_block_is_answered_and_other_text_ends_the_episode(confined):
    assert steps("So:\n```python\n", "print(6 * 7)\n```", "It is ```42``` in ```python```.") == [
        ("```python\n", ""),
        ("```", Observation("\n```output\n42\n```\n", call="```python\nprint(6 * 7)\n```")),
        ("```python\n", None),
    ]
    assert steps("```python\n", "print('never closed')")[1] == ("```", None)


def test_an_indented_block_with_a_fence_in_a_string_and_text_past_the_stop(confined):
    replies = [reply for _, reply in steps("1. Run\n  ```py\n ", " len('```", "')\n  ```\n")]
    assert replies[:2] == ["", ""] and replies[2].content == "```output\n3\n```\n"


def test_an_error_shows_only_the_codes_own_lines_and_survives_long_output(confined):
    reply = steps("```python\n", "import json\nprint('x' * 5000)\njson.loads('')\n```")[1][1]
    assert reply.error and "characters left out" in reply.content and len(reply.content) < 1100
    assert reply.content.endswith(
        "line 3, in <module>\n    json.loads('')\n"
        "json.decoder.JSONDecodeError: Expecting value: line 1 column 1 (char 0)\n```\n"
    )
    assert str(Path(os.__file__).parent) not in reply.content
