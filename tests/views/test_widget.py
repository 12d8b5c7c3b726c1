"""`tw.explore`, in a real JupyterLab and alone. All runs here are synthetic."""

import base64
import functools
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import expect

import tokenwin as tw
from tests.builders import run
from tests.views.driver import Driver, assert_cells
from tests.views.examples import with_deltas

CELLS = [
    "import tokenwin as tw\nwidget = tw.explore(tw.load('run.parquet'), n_bins=2)\nwidget",
    "table = widget.selection()\nprint('selected', list(zip(table.rollout, table.position, table.context)))",
    "widget.close()\ntw.explore(tw.load('run.parquet').with_loss('slime').first(4))",
]


@pytest.fixture
def two():
    first = with_deltas(3, [1, 0, -1, -2], ["One", " two", "\n", "four"], other=[1] * 4, reward=1)
    return run(first, with_deltas(7, [0.5, 2], other=[0, 0], reward=0, segment=[1, 0]))


@pytest.fixture
def lab(tmp_path, two):
    """The address of a notebook that holds CELLS, in a JupyterLab with no settings but its own."""
    two.save(tmp_path / "run.parquet")
    blank = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    notebook = {"nbformat": 4, "nbformat_minor": 4, "cells": [blank | {"source": cell} for cell in CELLS]}
    notebook["metadata"] = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    (tmp_path / "explore.ipynb").write_text(json.dumps(notebook))
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"]
    command += ["--port=0", "--IdentityProvider.token=test", "--LabApp.expose_app_in_browser=True"]
    # Each of these would otherwise reach for the network.
    command += ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    environment = os.environ | {name: str(tmp_path / f".{name}") for name in folders}
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            line = next(line for line in process.stderr if "http://127.0.0.1:" in line)
            yield f"{line.split()[-1].partition('/lab')[0]}/lab/tree/explore.ipynb?token=test"
        finally:
            process.terminate()
            process.communicate()


def wait_for_kernel(page):
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus === 'idle'",
        timeout=90_000,
    )


def run_cell_in(page, index):
    page.evaluate(
        """index => {
            jupyterapp.shell.currentWidget.content.activeCellIndex = index;
            return jupyterapp.commands.execute("notebook:run-cell");
        }""",
        index,
    )
    return page.locator(".jp-Cell").nth(index).locator(".jp-OutputArea-output")


@pytest.mark.slow
def test_the_widget_in_jupyterlab(browser, lab, two):
    # Not the `page` fixture: JupyterLab logs errors of its own.
    with browser.new_page(viewport={"width": 1400, "height": 1300}) as page:
        page.goto(lab)
        wait_for_kernel(page)
        run_cell = functools.partial(run_cell_in, page)

        def assert_selected(expected):
            # The kernel may take the widget's messages on another thread, after the cell.
            outputs = (run_cell(1).text_content() for _ in range(10))
            assert f"selected {expected}\n" in outputs

        run_cell(0)
        explorer = Driver(page)
        assert_cells(explorer.trace(), [[0.5, -1.5], [0.5, 2]])
        explorer.click(0, 1)
        assert (explorer.text(), explorer.selected()) == ("One two\nfour", 3)
        explorer.press("j", "n")
        assert (explorer.text(".tw-title b"), explorer.selected()) == ("Rollout 7", 1)
        assert_selected([(7, 0, "context"), (7, 1, "context")])

        page.get_by_role("button", name="Close (Esc)").click()
        explorer.press("/", *"two", "Escape")
        explorer.set(pair=1, window="last", k=2)
        assert_selected([(3, 2, "full"), (3, 3, "full")])
        explorer.set(search="", segment="think")
        assert_selected([(7, 0, "full")])
        explorer.set(finish="length")
        assert_selected([])

        page.evaluate("jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'})")
        expect(page.locator(".tw")).to_have_css("background-color", "rgb(21, 23, 26)", timeout=30_000)

        run_cell(2).locator(".tw-signal").wait_for()
        explorer.set(pair=1, sort="lowered")  # which asks the kernel for this pair's pushes
        assert (explorer.text(".tw-overview .tw-legend b"), explorer.rows()) == ("push", [7, 3])
        student = two.tokens().query("rollout == 3 and context == 'full'")["student_logprob"]
        assert_cells(explorer.trace()[1], 1 - np.exp(student))  # delta times (1 - p)


@pytest.mark.slow
def test_a_front_end_that_cannot_find_other_widgets_asks_for_the_code(page, two, monkeypatch):
    widget, sent = tw.explore(two), []
    assert len(widget._esm) < 10_000
    monkeypatch.setattr(widget, "send", lambda content, buffers: sent.append((content, buffers[0])))

    def kernel(message):
        widget._handle_custom_msg(message, [])
        content, answer = sent.pop()
        return content, base64.b64encode(answer).decode()

    page.expose_function("kernel", kernel)
    page.evaluate(
        """async state => {
            const bytes = text => Uint8Array.from(atob(text), letter => letter.charCodeAt(0));
            const listeners = [];
            const model = {
                get: name => (name === "_opening" ? bytes(state[name]) : state[name]),
                set() {},
                save_changes() {},
                on: (name, listener) => name === "msg:custom" && listeners.push(listener),
                async send(message) {
                    const [content, answer] = await kernel(message);
                    for (const listener of listeners) listener(content, [bytes(answer)]);
                },
            };
            document.head.appendChild(document.createElement("style")).append(state._css);
            const url = URL.createObjectURL(new Blob([state._esm], { type: "text/javascript" }));
            await (await import(url)).default.render({ model, el: document.body });
        }""",
        widget.get_state() | {"_opening": base64.b64encode(widget._opening).decode()},
    )
    explorer = Driver(page)
    explorer.click(0, 0)
    assert explorer.text() == "One two\nfour"


def test_before_it_is_drawn_the_selection_is_what_it_will_open_on(two):
    table = tw.explore(two.last(1)).selection()
    assert table[["rollout", "position", "context", "delta"]].values.tolist() == [
        [3, 3, "context", -2],
        [7, 1, "context", 2],
    ]
    with pytest.raises(tw.InputError, match="no rollouts"):
        tw.explore(two.where("reward > 5"))
