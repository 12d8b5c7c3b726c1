"""`tokenwin plot`, on a synthetic run. tests/views has the page itself, and the server."""

import subprocess
import sys
from unittest import mock

import pytest

from tests.builders import PAIR, run
from tests.cli.in_process import run_command
from tests.inputs.step_logs import log_step
from tests.views.driver import Driver, assert_cells
from tests.views.examples import with_deltas


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(*(with_deltas(i, [0.25, 1, -1, i / 2]) for i in range(3))).save("run.parquet")
    return tmp_path


@pytest.mark.slow
def test_with_no_file_named_it_writes_the_default_page_and_imports_no_model_library(folder):
    command = [sys.executable, "-X", "importtime", "-m", "tokenwin", "plot"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.startswith("Wrote token_winner_interactive.html: 3 rollouts")
    assert (folder / "token_winner_interactive.html").read_text().startswith("<!doctype html>")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"torch", "transformers"}


@pytest.mark.slow
def test_the_old_viewers_command_lines_work_and_the_page_says_what_was_left_out(
    capsys, page, folder, tiny_tokenizer
):
    old = ["plot", "--input", "run.parquet", "--n-bins", 2, "--tokenizer", tiny_tokenizer, "--no-serve"]
    done = run_command(capsys, *old, "--output", "a.html", "--max-requests", 2, "--show-last-k-tokens", 3)
    assert (done.code, done.stderr) == (0, "Warning: --max-requests left out 1 of 3 rollouts.\n")
    explorer = Driver(page, folder / "a.html")
    assert page.get_by_text("--max-requests left out 1 of 3 rollouts.").is_visible()
    assert_cells(explorer.trace(), [[1, -1, 0], [1, -1, 0.5]])

    more = ["--max-requests", 500, "--show-first-k-tokens", 1, "--port", 8000, "--tie", 0.5]
    done = run_command(capsys, *old, "--output", "b.html", *more)
    assert (done.code, done.stderr) == (0, "")
    explorer = Driver(page, folder / "b.html")
    assert_cells(explorer.trace(), [[0.25]] * 3)
    explorer.set(window="all", metric="winner")
    assert_cells(explorer.trace(), [[0.5, -0.5], [0.5, -0.5], [0.5, 0]])


@pytest.mark.slow
@pytest.mark.parametrize(("name", "start"), [("x.png", b"\x89PNG"), ("x.svg", b"<svg"), ("x.PDF", b"%PDF")])
def test_the_heatmap_is_saved_as_an_image(folder, monkeypatch, chromium_path, name, start):
    monkeypatch.setenv("BROWSER_PATH", chromium_path)
    command = [sys.executable, "-m", "tokenwin", "plot", "--output", name, "--show-last-k-tokens", "2"]
    subprocess.run(command, check=True)
    image = (folder / name).read_bytes()
    assert image.startswith(start)
    assert name != "x.svg" or b"position from the end" in image


def test_open_hands_the_page_to_a_browser_or_says_that_there_is_none(capsys, folder):
    with mock.patch("webbrowser.open", return_value=False) as opened:
        done = run_command(capsys, "plot", "run.parquet", "--output", "a b.html", "--open")
    opened.assert_called_once_with(f"file://{folder}/a%20b.html")
    assert done.code == 0
    assert "No browser could be started" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.parquet"], "absent.parquet"),
        (["run.parquet", "--input", "run.parquet"], "Name the run once"),
        (["--show-last-k-tokens", 2, "--show-first-k-tokens", 2], "Give one of"),
        (["--show-last-k-tokens", 0], "Invalid value"),
        (["--output", "run.parquet"], "must end in .html"),
        (["--n-bins", 5000], "from 1 to 2048"),
        (["--align", "middle"], "relative, start, end"),
        (["--tie", "nan"], "tie"),
        (["--follow", "--max-requests", 2], "cannot be combined with --max-requests"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(capsys, folder, arguments, message):
    done = run_command(capsys, "plot", *arguments)
    assert (done.code, done.stdout) == (2, "")
    assert message in done.stderr
    assert [path.name for path in folder.iterdir()] == ["run.parquet"]


def test_follow_waits_for_the_first_step_and_keeps_its_view_for_later_ones(capsys, folder):
    def serve(server, _):
        log_step(folder / "log", 1, teachers={PAIR: [-1, -1, -4]})
        server.explorer.answer({"type": "news"})
        served.append(server.explorer.run.tokens())

    served = []
    with (
        mock.patch("tokenwin.cli.plot._serve", serve),
        mock.patch("tokenwin.cli.plot.time.sleep", lambda _: log_step(folder / "log", 0)),
    ):
        done = run_command(capsys, "plot", "--follow", "log", "--loss", "slime", "--show-last-k-tokens", 1)
    assert (done.code, done.stderr) == (0, "Waiting for log, which does not exist yet.\n")
    (table,) = served
    assert table[["step", "delta"]].to_numpy().tolist() == [[0, 0.5]] * 2 + [[1, -3]] * 2
    assert "push" in table
