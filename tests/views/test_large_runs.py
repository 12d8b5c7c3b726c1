"""Long rollouts, many rollouts and the page's size limits. All runs here are synthetic."""
# ruff: noqa: RUF001 (the page writes real minus signs)

import numpy as np
import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

import tokenwin as tw
from tests.builders import rollout, run
from tests.views.driver import Driver, assert_cells, write
from tests.views.examples import with_alternatives, with_deltas, with_scores
from tokenwin.errors import TokenwinWarning
from tokenwin.views.explorer import page as page_module

pytestmark = pytest.mark.slow

FEW_ELEMENTS = 8000
COUNT_UNPACKING = """
    let unpacked = 0;
    DecompressionStream = class extends DecompressionStream {
        constructor(format) { super(format); unpacked++; }
    };
    new MutationObserver(() => {
        if (document.querySelector(".hm image")) window.unpackedAtFirstPicture ??= unpacked;
    }).observe(document, { childList: true, subtree: true });
"""


@pytest.mark.parametrize("line", [12, 10**9], ids=["short lines", "one line"])
def test_a_rollout_of_131072_tokens_holds_few_elements_wherever_it_is_read(page, tmp_path, line):
    n, spikes = 131_072, [100_000, 300, 131_071, 65_000, 20_000, 120_000, 40_000, 80_000]
    deltas = np.zeros(n)
    deltas[spikes] = np.linspace(-9, -2, len(spikes))
    pieces = ["\n" if i % line == line - 1 else f" w{i % 1000}" for i in range(n)]
    explorer = Driver(page, write(run(with_deltas(0, deltas, pieces)), tmp_path / "page.html", n_bins=1))
    explorer.click(0, 0)
    for position in spikes:
        explorer.settle()
        assert explorer.selected() == position
        expect(page.locator(".tw-selected")).to_be_in_viewport()
        assert page.locator(".tw-token").count() < FEW_ELEMENTS
        explorer.press("n")

    page.locator(".tw-scroller").hover()
    page.mouse.wheel(0, 10**7)
    expect(explorer.token(n - 1)).to_be_in_viewport()
    page.mouse.wheel(0, -(10**7))
    expect(explorer.token(0)).to_be_in_viewport()
    expect(explorer.token(n - 1)).to_have_count(0)


def test_200_rollouts_of_32000_tokens_draw_the_overview_first_and_thin_nothing(page, tmp_path):
    flat, records = with_deltas(0, np.zeros(32_000)), []
    for number in range(200):
        teacher = np.full(32_000, -3.0)
        teacher[number * 160 + number % 7] = -11  # one spike, on the diagonal
        records.append(with_scores(flat, {}, {"logprob": teacher}, rollout=number))
    page.add_init_script(COUNT_UNPACKING)
    explorer = Driver(page, write(run(*records), tmp_path / "page.html"))
    assert page.evaluate("unpackedAtFirstPicture") == 1  # the outline of the run, and no tokens
    assert "200 rollouts · 6,400,000 tokens" in explorer.text(".tw header")
    assert_cells(explorer.trace(), np.eye(200) * -8 / 160)
    explorer.set(align="start", stat="extreme")  # binned by the page, from the tokens
    assert_cells(explorer.trace(), np.eye(200) * -8)
    assert explorer.margin("tokens").sum() == 6_400_000
    explorer.go("rollout=199&token=31843")
    assert explorer.card()[1][-1] == "−8.000 lowers"


def test_past_1024_rollouts_neighbours_share_a_line_and_the_page_says_so(page, tmp_path):
    plain = with_deltas(0, [0.5])
    records = [with_deltas(5, [-2.5]) if i == 5 else replace(plain, rollout=i) for i in range(1101)]
    explorer = Driver(page, write(run(*records), tmp_path / "page.html", n_bins=1))
    assert "2 rollouts per row" in explorer.text(".tw-status")
    assert_cells(explorer.trace()[:, 0], [0.5, 0.5, -1] + [0.5] * 548)
    explorer.go("top=0&bottom=10")
    assert_cells(explorer.trace()[:, 0], [0.5] * 5 + [-2.5] + [0.5] * 4)
    explorer.click(5, 0)
    assert explorer.text(".tw-title b") == "Rollout 5"


def test_a_large_page_is_warned_of_and_a_huge_one_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(page_module, "SLOW_BYTES", 1000)
    monkeypatch.setattr(page_module, "MAX_BYTES", 100_000)
    with pytest.warns(TokenwinWarning, match="slow to open. Use --serve"):
        write(run(rollout(student=[-1] * 1000)), tmp_path / "slow.html")
    with pytest.raises(tw.InputError, match="Use --serve"):
        write(run(rollout(student=[-1] * 100_000)), tmp_path / "huge.html")
    assert [path.name for path in tmp_path.iterdir()] == ["slow.html"]


def test_top_alternatives_past_the_limit_are_left_out_and_the_page_says_so(page, tmp_path, monkeypatch):
    monkeypatch.setattr(page_module, "MAX_BYTES_WITH_ALTERNATIVES", 1000)
    with pytest.warns(TokenwinWarning, match="top alternatives are left out"):
        path = write(run(with_alternatives()), tmp_path / "page.html")
    explorer = Driver(page, path)
    explorer.click(0, 0)
    assert "did not fit in this file. Use `tokenwin plot --serve`" in explorer.text(".tw-card")
    assert page.locator(".tw-alternatives").count() == 0
