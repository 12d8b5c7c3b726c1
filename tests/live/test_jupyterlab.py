"""The widget through a day's work in a real JupyterLab. The run is synthetic."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.views.driver import Driver
from tests.views.test_widget import lab, run_cell_in, two, wait_for_kernel  # noqa: F401

CELLS = [
    "import os, time, tokenwin as tw\nwidget = tw.explore(tw.load('run.parquet'), n_bins=2)\nwidget",
    "table = widget.selection()\nprint('selected', list(zip(table.rollout, table.position, table.context)))",
    "widget",
    "import ipywidgets\nprint(len(str(ipywidgets.Widget.get_manager_state())))",
    # Holds up every answer, on whichever thread the kernel gives them, until a file appears.
    "answer = widget._answer\n"
    "def slowly(question):\n"
    "    while not os.path.exists('go on'): time.sleep(0.1)\n"
    "    return answer(question)\n"
    "widget._answer = slowly",
]
EXPLORE, SELECTION, SECOND_VIEW, STATE_SIZE, BE_BUSY = range(5)
STOPPED = "The kernel has stopped or was restarted"
ROLLOUT_3 = [(3, position, "full") for position in range(4)]
# Counts the large scripts that the page loads from memory, as it does the explorer with its Plotly.
COUNT_LOADS = """
    const create = URL.createObjectURL;
    window.loads = 0;
    URL.createObjectURL = blob => {
        loads += blob.type === "text/javascript" && blob.size > 1e5;
        return create(blob);
    };
"""
# As on a busy machine, anywidget's two seconds run out before any module has loaded.
BE_SLOW = """
    const timeout = AbortSignal.timeout.bind(AbortSignal);
    AbortSignal.timeout = ms => timeout(ms === 2000 ? 0 : ms);
"""
# And JupyterLab's two seconds of looking for the widget run out just as it arrives.
ARRIVE_LATE = """
    const [later, make] = [setTimeout, URL.createObjectURL];
    const arrived = new Promise(resolve => {
        URL.createObjectURL = blob => (blob.type === "text/javascript" && resolve(), make(blob));
    });
    window.setTimeout = (call, ms, ...more) => {
        if (ms !== 100 || !new Error().stack.includes("get_model")) return later(call, ms, ...more);
        arrived.then(() => later(call, 2000));
    };
"""


@pytest.fixture
def notebook(lab, tmp_path):  # noqa: F811
    path = tmp_path / "explore.ipynb"
    content = json.loads(path.read_text())
    content["cells"] = [content["cells"][0] | {"source": source} for source in CELLS]
    path.write_text(json.dumps(content))
    return path


@pytest.fixture
def page(browser, lab, notebook):  # noqa: F811
    """The open notebook, with no network. JupyterLab logs errors of its own, so those fail nothing."""
    with browser.new_page(viewport={"width": 1400, "height": 2200}) as page:
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        page.add_init_script(COUNT_LOADS)
        page.goto(lab)
        wait_for_kernel(page)
        yield page


def command(page, name, **arguments):
    page.evaluate(
        "([name, given]) => jupyterapp.commands.execute(name, given).then(() => {})", [name, arguments]
    )


def session(page, call):
    page.evaluate(f"jupyterapp.shell.currentWidget.sessionContext.{call}.then(() => {{}})")


def assert_selected(page, expected):
    # The kernel may take the widget's messages on another thread, after the cell.
    assert f"selected {expected}\n" in (run_cell_in(page, SELECTION).text_content() for _ in range(10))


def assert_shows(view, pair, rollout, token):
    expect(view.locator("[name=pair]")).to_have_value(str(pair))
    expect(view.locator(".tw-title b")).to_have_text(f"Rollout {rollout}")
    expect(view.locator(".tw-selected")).to_have_text(token)
    expect(view.locator(".tw-failure")).to_be_hidden()


def test_after_ten_runs_of_its_cell_and_a_reload_it_has_the_same_selection_and_works(page):
    for _ in range(10):
        run_cell_in(page, EXPLORE).locator(".tw").wait_for()
    explorer, first = Driver(page), page.locator(".tw").first
    assert page.evaluate("loads") == 1
    explorer.set(pair=1, search="two")
    explorer.press("Escape", "j", "ArrowRight", "ArrowRight")
    assert_selected(page, ROLLOUT_3)
    command(page, "docmanager:save")

    logged = []
    page.on("console", lambda message: logged.append(message.text))
    for trouble in (BE_SLOW, ARRIVE_LATE):
        page.add_init_script(trouble)
        page.reload()
        wait_for_kernel(page)
        assert_shows(first, 1, 3, "two")
        explorer.settle()
        assert (page.evaluate("loads"), explorer.rows()) == (1, [3])
        expect(page.locator(".tw-saved")).to_be_hidden()
        assert_selected(page, ROLLOUT_3)
    assert any("model not found" in line for line in logged)
    assert int(run_cell_in(page, STATE_SIZE).text_content()) < 500_000  # of all ten, which a reload fetches

    explorer.set(search="", pair=0)
    explorer.click(1, 1)
    assert_shows(first, 0, 7, "t1")
    assert_selected(page, [(7, 0, "context"), (7, 1, "context")])


def test_a_second_view_and_a_change_of_theme_keep_the_view_and_the_selection(page):
    run_cell_in(page, EXPLORE)
    explorer = Driver(page)
    explorer.set(pair=1)
    explorer.click(0, 0)
    first, second = page.locator(".tw").first, run_cell_in(page, SECOND_VIEW).locator(".tw")
    assert_shows(second, 1, 3, "One")
    assert_selected(page, ROLLOUT_3)

    second.locator(".tw-token").last.click()
    assert_shows(first, 1, 3, "four")
    first.locator("[name=pair]").select_option("0")
    assert_shows(second, 0, 3, "four")

    explorer.settle()
    width = first.locator(".main-svg").first.get_attribute("width")
    command(page, "apputils:change-theme", theme="JupyterLab Dark")
    for view in (first, second):
        expect(view).to_have_css("background-color", "rgb(21, 23, 26)")
        assert_shows(view, 0, 3, "four")
        expect(view.locator(".main-svg").first).to_have_css("background-color", "rgb(21, 23, 26)")
        expect(view.locator(".main-svg").first).to_have_attribute("width", width)
    assert_selected(page, [(3, position, "context") for position in range(4)])
    assert page.evaluate("loads") == 1


def test_a_busy_kernel_is_waited_for_and_one_that_is_gone_is_reported(page, tmp_path):
    failure = page.locator(".tw-failure")
    run_cell_in(page, EXPLORE).locator(".tw").wait_for()
    run_cell_in(page, BE_BUSY)
    page.locator("[name=pair]").select_option("1")
    expect(failure).to_contain_text("Still waiting for the kernel")
    page.wait_for_timeout(3000)  # long enough for the page to have asked whether the kernel knows the widget
    expect(failure).to_contain_text("Still waiting for the kernel", timeout=1000)
    (tmp_path / "go on").touch()
    expect(failure).to_be_hidden()

    def crash():
        session(page, "session.kernel.requestExecute({ code: 'os._exit(1)' }).done.catch(() => {})")
        page.locator(".jp-Dialog button.jp-mod-accept").click()

    for end in (lambda: session(page, "restartKernel()"), crash):
        end()
        expect(failure).to_contain_text(STOPPED)
        wait_for_kernel(page)
        run_cell_in(page, EXPLORE).locator(".tw").wait_for()
        Driver(page).click(0, 1)
        assert_shows(page.locator(".tw"), 0, 3, "four")
    assert page.evaluate("loads") == 1

    # As from another tab, of which this one is not told.
    page.evaluate("""async () => {
        const { id, serverSettings } = jupyterapp.shell.currentWidget.sessionContext.session.kernel;
        await fetch(`/api/kernels/${id}/restart?token=${serverSettings.token}`, { method: "POST" });
    }""")
    page.locator("[name=pair]").select_option("1")
    expect(failure).to_contain_text(STOPPED)


def test_a_saved_notebook_is_small_and_shows_a_picture_without_its_kernel(page, notebook):
    run_cell_in(page, EXPLORE).locator(".tw").wait_for()
    picture = page.locator(".tw-saved img")
    expect(picture).to_be_hidden()
    command(page, "docmanager:save")
    assert notebook.stat().st_size < 20_000
    outputs = json.loads(notebook.read_text())["cells"][EXPLORE]["outputs"]
    assert "image/png" in outputs[-1]["data"]  # for a viewer that shows neither widgets nor HTML

    session(page, "shutdown()")
    expect(page.locator(".tw-failure")).to_contain_text(STOPPED)
    page.reload()
    expect(picture).to_be_visible()
    assert picture.evaluate("image => image.decode().then(() => image.naturalWidth)") == 800
    expect(page.get_by_text("Error displaying widget")).to_be_attached()
    expect(page.get_by_text("Error displaying widget")).to_be_hidden()
