"""The offline page, in a real browser. All runs here are synthetic."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.builders import rollout, run
from tests.views.driver import Driver, write
from tests.views.examples import NAN, with_deltas

pytestmark = pytest.mark.slow

MARKUP = ["</script>", "<think>", "<b>", "$x$", "%{y}", "<img src=x onerror=alert(1)>", "&amp;", "\x1b[31m"]


def test_bins_hold_the_mean_delta_and_a_click_shows_the_coloured_text(page, tmp_path):
    first = with_deltas(0, [1, 0, -1, -2], ["One", " two", "\n", "four"])
    second = with_deltas(1, [0.5, 0.01], ["Short", "er"])
    explorer = Driver(page, write(run(first, second), tmp_path / "page.html", n_bins=2))
    np.testing.assert_allclose(explorer.trace(), [[0.5, -1.5], [0.5, 0.01]], atol=1e-4)

    explorer.click(0, 1)
    assert explorer.text() == "One two\nfour"
    assert [explorer.colour(i) for i in range(4)] == ["red", "none", "blue", "blue"]
    assert explorer.text(".tw-selected") == "four"


def test_windows_hold_one_token_a_cell_and_the_whole_text_stays_readable(page, tmp_path):
    both = run(with_deltas(0, [1, 2, -1, -2]), with_deltas(1, [0.5, 0.25]))
    explorer = Driver(page, write(both.last(3), tmp_path / "page.html"))
    np.testing.assert_allclose(explorer.trace(), [[2, -1, -2], [NAN, 0.5, 0.25]], atol=1e-4)
    assert page.locator(".tw-labels span").all_text_contents() == ["t1", "t2", "t3", "", "t0", "t1"]
    explorer.click(0, 0)
    assert explorer.text() == " t0 t1 t2 t3"

    explorer = Driver(page, write(both.first(3), tmp_path / "first.html"))
    np.testing.assert_allclose(explorer.trace(), [[1, 2, -1], [0.5, 0.25, NAN]], atol=1e-4)


def test_an_emoji_in_four_byte_tokens_is_one_character_coloured_by_their_summed_delta(page, tmp_path):
    pieces = ["a", *(bytes([byte]) for byte in "😀".encode())]
    emoji = with_deltas(0, [0, 1, 1, 0.5, -0.5], pieces)  # the token that holds the character is lowered
    explorer = Driver(page, write(run(emoji), tmp_path / "page.html"))
    explorer.click(0, 0)
    assert page.locator(".tw-token").all_text_contents() == ["a", "😀"]
    assert explorer.colour(1) == "red"
    explorer.token(1).hover()
    expect(page.locator(".tw-tooltip")).to_contain_text("+2.000 raises")
    expect(page.locator(".tw-tooltip")).to_contain_text("4 tokens")


def test_markup_and_escapes_are_shown_literally_in_the_text_the_cells_and_hover(page, tmp_path):
    everything = "".join(MARKUP)
    hostile = rollout(
        pieces=MARKUP,
        teachers={("<i>t</i>", "</script>"): [-0.5] * len(MARKUP)},
        messages=json.dumps([{"role": "user", "content": everything}]),
        answer=everything,
    )
    explorer = Driver(page, write(run(hostile).first(8), tmp_path / "<b>&amp;.html"))
    shown = [piece.replace("\x1b", "␛") for piece in MARKUP]
    assert page.title().startswith("<b>&amp;.html")
    assert page.locator(".tw-labels span").all_text_contents()[:5] == shown[:5]
    for column, piece in enumerate(shown):
        expect(explorer.hover(0, column).locator("code")).to_have_text(piece.replace(" ", "·"))
    explorer.click(0, 0)
    assert explorer.text() == explorer.text(".tw-question") == "".join(shown)
    explorer.token(2).hover()
    expect(page.locator(".tw-tooltip code")).to_have_text("<b>")
    expect(page.locator(".tw-tooltip")).to_contain_text("<i>t</i> / </script>")
    assert page.locator(".tw img, .tw i, .tw think").count() == 0


def test_the_file_makes_no_network_request(page, tmp_path):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    path = write(run(rollout()), tmp_path / "page.html")
    Driver(page, path).click(0, 0)
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [path.as_uri()]
