"""The served page when its server stalls or dies. The run is synthetic."""

import signal

import pytest
from playwright.sync_api import expect

from tests.views.driver import Driver, assert_cells
from tests.views.test_server import serving

pytestmark = pytest.mark.slow


def test_a_stalled_or_dead_server_gives_a_message_and_never_another_pairs_picture(browser, tmp_path):
    # Not the `page` fixture: the browser logs failed requests as errors.
    with serving(tmp_path) as (process, url), browser.new_page() as page:
        expect.set_options(timeout=30_000)
        explorer = Driver(page, url)
        failure, plot = page.locator(".tw-failure"), page.locator(".tw-plot")
        explorer.press("j")

        process.send_signal(signal.SIGSTOP)
        page.keyboard.press("j")
        expect(failure).to_contain_text("Still waiting for the server")
        assert explorer.text(".tw-title b") == "Rollout 1"
        assert explorer.text(".tw-scroller") == "This rollout has not loaded."
        explorer.press("k")  # which is loaded
        assert explorer.text() == "One two\nfour"
        expect(failure).to_be_hidden()

        page.locator("[name=pair]").select_option("1")
        assert not plot.is_visible()
        expect(failure).to_contain_text("Still waiting for the server")
        process.send_signal(signal.SIGCONT)
        explorer.settle()
        expect(plot).to_be_visible()
        expect(failure).to_be_hidden()
        assert_cells(explorer.trace()[0], [1, 1])

        explorer.press("j")
        explorer.set(bins=1)
        explorer.press("Enter")
        process.kill()
        process.wait()
        explorer.set(pair=0)
        expect(failure).to_contain_text("The server no longer answers")
        expect(plot).to_be_hidden()
        explorer.press("k", "n")
        assert (explorer.text(".tw-selected"), explorer.card()[1][-1]) == ("four", "\u22122.000 lowers")
        explorer.set(pair=1)
        expect(plot).to_be_visible()
        expect(failure).to_be_hidden()


def test_a_click_on_the_heatmap_of_a_stalled_server_says_so_and_ends_at_its_token(browser, tmp_path):
    with serving(tmp_path) as (process, url), browser.new_page() as page:
        explorer = Driver(page, url)
        process.send_signal(signal.SIGSTOP)
        explorer.hover(0, 1).wait_for()
        page.mouse.down()
        page.mouse.up()
        expect(page.locator(".tw-failure")).to_contain_text("Still waiting", timeout=30_000)
        process.send_signal(signal.SIGCONT)
        expect(page.locator(".tw-selected")).to_have_text("four", timeout=30_000)
