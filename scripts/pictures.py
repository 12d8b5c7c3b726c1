"""Draw the pictures of the README and the guides again, from the bundled runs: `python scripts/pictures.py`.

It needs the `dev` extra, and Chromium on PATH or from `playwright install chromium`.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

import tokenwin as tw

DOCS = Path(__file__).absolute().parents[1] / "docs"
GUIDES = DOCS / "guides"


def written(page: Path, *command: str | Path) -> Path:
    subprocess.run(
        [sys.executable, "-m", "tokenwin", *command, "--output", page], check=True, stdout=subprocess.DEVNULL
    )
    return page


def opened(browser: Browser, file: Path, view: str, width: int, height: int) -> Page:
    """`view` is the part of the explorer's address after the #."""
    page = browser.new_page(viewport={"width": width, "height": height})
    page.set_default_timeout(120_000)
    page.goto(f"{file.as_uri()}#{view}")
    page.wait_for_selector(".tw[data-loaded]")
    page.wait_for_timeout(3000)  # for the panes that are drawn after the heatmap
    return page


def screenshots(browser: Browser, scratch: Path) -> None:
    explorer = written(scratch / "sample.html", "plot", "--sample")
    page = opened(browser, explorer, "sort=reward&rollout=84&token=3", 1400, 800)
    page.screenshot(path=DOCS / "explorer.png")
    page = opened(browser, explorer, "search=rectangle&pair=7&rollout=80&token=7", 1300, 840)
    page.screenshot(path=GUIDES / "where-it-went-wrong.png")

    report = written(scratch / "report.html", "report", "--sample", "--loss", "slime")
    page = opened(browser, report, "", 900, 800)
    page.locator(".js-plotly-plot", has_text="10% step").screenshot(path=GUIDES / "before-training.png")

    training = written(scratch / "training.html", "plot", "--sample", "training")
    page = opened(browser, training, "step=9&rollout=39", 1300, 620)
    page.screenshot(path=GUIDES / "during-training.png")


def figures() -> None:
    run, contexts = tw.sample(), ["answer_only", "wrong_answer", "same_as_student"]
    tw.passage(run, 53, teacher="self", context=contexts).save(GUIDES / "try-a-hint.png")
    figure = tw.passage(run, 109, teacher="self", context=contexts[:2])
    figure.save(GUIDES / "make-a-figure.png")
    chart = tw.breakdown_chart(run, by="segment", teacher="self", context=contexts[:2])
    chart.save(GUIDES / "make-a-figure-chart.png")


if __name__ == "__main__":
    figures()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        screenshots(playwright.chromium.launch(executable_path=shutil.which("chromium")), Path(folder))
