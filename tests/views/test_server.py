"""A real `tokenwin plot --serve` process, on a synthetic run."""

import contextlib
import http.client
import json
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.builders import run
from tests.cli.in_process import run_command
from tests.views.driver import Driver, assert_cells
from tests.views.examples import NAN, with_alternatives, with_deltas
from tokenwin.views.explorer.server import Server

GRID = {"type": "grid", "pair": 0, "baseline": -1, "metric": "delta", "tie": 0, "segment": None}
GRID |= {"align": "start", "lo": 0, "hi": 4, "bins": 2}


@contextlib.contextmanager
def serving(folder):
    first = with_deltas(0, [1, 0, -1, -2], ["One", " two", "\n", "four"], other=[1] * 4)
    run(first, with_alternatives(1)).save(folder / "run.parquet")
    command = [sys.executable, "-m", "tokenwin", "plot", "--serve", "--n-bins", "2"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("served")) as (_, url):
        yield url


def status(url, path, body=None, **headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", urlsplit(url).port)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        return connection.getresponse().status


@pytest.mark.slow
def test_the_served_page_gets_rollouts_on_demand_and_says_when_the_server_has_gone(browser, tmp_path):
    # Not the `page` fixture: the browser logs the last, failed request as an error.
    with serving(tmp_path) as (process, url), browser.new_page() as page:
        asked = []
        page.on("request", lambda request: request.post_data and asked.append(request.post_data_json))
        explorer = Driver(page, url)
        assert_cells(explorer.trace()[0], [0.5, -1.5])
        assert asked == []
        explorer.click(0, 1)
        assert (explorer.text(), explorer.selected()) == ("One two\nfour", 3)
        assert {question["row"] for question in asked} == {0}
        explorer.press("j", "n")
        assert "<dog>75.0%" in explorer.text(".tw-card")
        explorer.set(versus=1, compare="difference", window="last", k=3)
        assert_cells(explorer.trace(), [[-1, -2, -3], [NAN] * 3])
        explorer.set(search="CAT S")
        page.reload()
        explorer.settle()
        assert (explorer.rows(), explorer.labels()) == ([1], ["", "cat", "sat"])

        process.send_signal(signal.SIGTERM)
        process.wait()
        explorer.set(k=2)
        expect(page.locator(".tw-failure")).to_contain_text("The server no longer answers")
    assert [path.name for path in tmp_path.iterdir()] == ["run.parquet"]


def test_it_wants_its_token_and_a_local_host_name(url):
    query, question = urlsplit(url).query, json.dumps(GRID)
    assert status(url, f"/?{query}") == status(url, f"/ask?{query}", question) == 200
    assert status(url, f"/?{query}", Host="localhost:9") == 200  # as through an SSH tunnel
    for wrong in ("", "token=", query[:-1], f"{query}x", "token=%C3%A9"):
        assert status(url, f"/?{wrong}") == status(url, f"/ask?{wrong}", question) == 403
    for host in ("site.invalid", "127.0.0.1.site.invalid:80", ""):
        assert status(url, f"/?{query}", Host=host) == 403
        assert status(url, f"/ask?{query}", question, Host=host) == 403


def test_it_has_two_routes_and_answers_only_questions_about_the_run(url):
    query = urlsplit(url).query
    for path in ("/run.parquet", "/../run.parquet", "/static/app.js", "/ask"):
        assert status(url, f"{path}?{query}") == 404
    assert status(url, f"/?{query}", "{}") == 404
    wrong = [{"pair": 7}, {"metric": "x"}, {"segment": "x"}, {"hi": 0}, {"bins": 0}, {"bins": 10**6}]
    wrong += [{"metric": "winner", "tie": -1}, {"type": "rollout", "row": 2, "part": "tokens"}]
    for body in ("", "{", "[]", *(json.dumps(GRID | change) for change in wrong)):
        assert status(url, f"/ask?{query}", body) == 400, body


def test_it_listens_on_loopback_only_with_a_new_token_each_time():
    with Server(0) as first, Server(0) as second:
        assert first.socket.getsockname()[0] == "127.0.0.1"
        assert first.token != second.token


def test_a_busy_port_is_reported_before_the_run_is_read(capsys, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = run_command(capsys, "plot", tmp_path / "absent.parquet", "--port", port)
    assert done.code == 2
    assert f"Cannot serve on port {port}" in done.stderr
