"""`plot` against the floor, and the page against a bare Plotly page: `python -m benchmarks.explorer`.

Name parts to run only those, as in `python -m benchmarks.explorer changing`.
"""

import argparse
import contextlib
import json
import statistics
import sys
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

from benchmarks.measure import (
    REPEATS,
    TOKENIZER,
    TOKENWIN,
    Cost,
    Results,
    cost_of,
    peak_megabytes,
    start,
    typical,
    workload,
)
from tests.browser import find_chromium

SCREEN = {"width": 1920, "height": 1080}
BARE_PAGE = """
import sys, numpy, plotly.graph_objects as go
go.Figure(go.Heatmap(z=numpy.random.default_rng(0).normal(size=(512, 200)))).write_html(sys.argv[1])
"""
PAINTED = "await new Promise(done => requestAnimationFrame(() => setTimeout(done)));"
# Both pages are timed alike: from the start of loading to the frame after the heatmap's image exists.
WATCH_FIRST_HEATMAP = f"""
window.firstHeatmap = (async () => {{
    while (!document.querySelector(".hm image")) await new Promise(requestAnimationFrame);
    {PAINTED}
    return performance.now();
}})();
"""
# To the frame that shows the result: the new heatmap, or the text around the chosen token.
TIME_CHANGE = f"""async changes => {{
    await new Promise(done => setTimeout(done, 500));
    const {{ app }} = tokenwin.page.running, started = performance.now();
    const drawn = app.change(changes);
    const opened = done => new MutationObserver(done).observe(app.reader.scroller, {{ childList: true }});
    await ("rollout" in changes ? new Promise(opened) : drawn);
    {PAINTED}
    const milliseconds = performance.now() - started;
    await drawn;
    return milliseconds;
}}"""
# The explorer's cells and colours at its size, with Plotly's default axes and nothing else.
DRAWN_GRID = """() => {
    const { data: [{ z, zmin, zmax, colorscale }], layout } = document.querySelector(".tw-plot");
    const trace = { type: "heatmap", z: z.map(line => [...line]), zmin, zmax, colorscale, showscale: false };
    return JSON.stringify([trace, { width: layout.width, height: layout.height, margin: layout.margin }]);
}"""
TAKE_GRID = """grid => {
    [window.trace, window.layout] = JSON.parse(grid);
    trace.z = trace.z.map(line => Float32Array.from(line, value => value ?? NaN));
}"""
TIME_BARE_REDRAW = f"""async () => {{
    await new Promise(done => setTimeout(done, 500));
    const started = performance.now();
    await Plotly.react("plot", [trace], layout, {{ displayModeBar: false }});
    {PAINTED}
    return performance.now() - started;
}}"""


def writing(folder: Path, results: Results) -> None:
    floors, from_jsonl, from_parquet = [], [], []
    plot = [*TOKENWIN, "plot", "--output", folder / "page.html"]
    for _ in range(REPEATS):  # by turns, so that all meet the same load
        floors.append(
            json.loads(
                cost_of(sys.executable, "-m", "benchmarks.floor", folder / "eval.jsonl", TOKENIZER).stdout
            )
        )
        from_jsonl.append(cost_of(*plot, folder / "eval.jsonl", "--tokenizer", TOKENIZER))
        from_parquet.append(cost_of(*plot, folder / "run.parquet"))
    floor = {name: statistics.median(figures[name] for figures in floors) for name in floors[0]}
    results.ratio("`plot` from eval JSONL, to the floor", typical(from_jsonl).seconds, floor["from_jsonl"])
    results.amount("its memory", typical(from_jsonl).megabytes, "MB")
    results.ratio("`plot` from Parquet, to the floor", typical(from_parquet).seconds, floor["from_parquet"])
    results.amount("the page", (folder / "page.html").stat().st_size / 1e6, "MB")


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_chromium(playwright))


def first_heatmap_seconds(browser: Browser, path: Path) -> float:
    with browser.new_page(viewport=SCREEN) as page:
        page.add_init_script(WATCH_FIRST_HEATMAP)
        page.goto(path.resolve().as_uri())
        return float(page.evaluate("window.firstHeatmap")) / 1000


def opening(folder: Path, results: Results) -> None:
    cost_of(*TOKENWIN, "plot", folder / "run.parquet", "--output", folder / "page.html")
    cost_of(sys.executable, "-c", BARE_PAGE, folder / "bare.html")
    with chromium() as browser:
        times = [
            [first_heatmap_seconds(browser, folder / name) for name in ("page.html", "bare.html")]
            for _ in range(5)
        ]
    ours, bare = map(statistics.median, zip(*times, strict=True))
    results.ratio("first heatmap, to a bare Plotly page", ours, bare)


def bare_redraw(page: Page, bare: Page) -> float:
    """Milliseconds for Plotly alone, in `bare`, to draw the grid that `page` shows."""
    bare.evaluate(TAKE_GRID, page.evaluate(DRAWN_GRID))
    return float(bare.evaluate(TIME_BARE_REDRAW))


def changing(folder: Path, results: Results) -> None:
    from plotly.offline import get_plotlyjs  # late, as a child's peak memory starts from its parent's

    cost_of(*TOKENWIN, "plot", folder / "two-contexts.parquet", "--output", folder / "two.html")
    times: dict[str, dict[int, list[tuple[float, float]]]] = {}
    with chromium() as browser:
        for _ in range(5):  # new pages each time, so that nothing is remembered
            with browser.new_page(viewport=SCREEN) as page, browser.new_page(viewport=SCREEN) as bare:
                page.goto((folder / "two.html").resolve().as_uri())
                page.wait_for_selector(".tw[data-loaded]", timeout=120_000)
                bare.set_content('<div id="plot"></div>')
                bare.add_script_tag(content=get_plotlyjs())
                bare_redraw(page, bare)  # the first drawing is no redraw
                longest = page.evaluate("tokenwin.page.running.app.manifest.rollouts.length.indexOf(32768)")
                steps = {
                    "changing the pair": [{"pair": 1}],
                    "changing the sort": [{"sort": "lowered"}, {"sort": "longest"}],
                    "opening a 32,768-token rollout": [{"rollout": longest, "token": 30_000}],
                    "changing k": [{"window": "last"}, {"k": 256}, {"k": 32}],
                }
                for what, changes in steps.items():
                    for step, change in enumerate(changes):
                        both = page.evaluate(TIME_CHANGE, change), bare_redraw(page, bare)
                        times.setdefault(what, {}).setdefault(step, []).append(both)
    for what, of_step in times.items():
        medians = [list(map(statistics.median, zip(*both, strict=True))) for both in of_step.values()]
        ours, redraw = max(medians, key=lambda both: both[0] / both[1])  # the worst step
        results.ratio(f"{what}, to a bare Plotly redraw", ours, redraw, "ms")


def served_cost(*arguments: object) -> Cost:
    """From the command to the page, another heatmap and a rollout."""
    started = time.perf_counter()
    server = start(*TOKENWIN, "plot", "--serve", *arguments)
    try:
        assert server.stdout
        url = server.stdout.readline().strip()
        grid = {"pair": 0, "baseline": -1, "metric": "winner", "tie": 0.05, "segment": None}
        grid |= {"type": "grid", "align": "start", "lo": 0, "hi": 32768, "bins": 200}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.open(url).read()
        parts = (
            {"type": "rollout", "row": 0, "part": part} for part in ("tokens", "details", "alternatives")
        )
        for question in (grid, *parts):
            opener.open(url.replace("/?", "/ask?"), json.dumps(question).encode()).read()
        seconds = time.perf_counter() - started
    finally:
        server.terminate()
    return Cost(seconds, peak_megabytes(server, exit_code=128 + 15))


def serving(folder: Path, results: Results) -> None:
    for kind, name, options in (
        ("Parquet", "run{}.parquet", ()),
        ("eval JSONL", "eval{}.jsonl", ("--tokenizer", TOKENIZER)),
    ):
        once, tenfold = (served_cost(folder / name.format(size), *options) for size in ("", "-x10"))
        results.ratio(f"`--serve` on 10 x the {kind}, to 1 x", tenfold.seconds, once.seconds)
        results.amount("its memory", tenfold.megabytes, "MB")


def main() -> None:
    parts = {part.__name__: part for part in (writing, opening, changing, serving)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    names = parser.parse_args().parts or list(parts)
    if unknown := [name for name in names if name not in parts]:
        parser.error(f"no such part: {', '.join(unknown)}")
    folder, results = workload(), Results()
    for name in names:
        parts[name](folder, results)


if __name__ == "__main__":
    main()
