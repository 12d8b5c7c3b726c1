"""A synthetic agent of 200 turns and 131,072 tokens, scored and read: `python -m benchmarks.turns`."""

import json
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.explorer import TIME_CHANGE
from benchmarks.measure import TOKENWIN, Results, cost_of
from tests.browser import find_chromium
from tests.fakes.models import real_template, write_tokenizer
from tests.fakes.sglang import FakeSGLang
from tests.fakes.tiny import encode
from tests.fakes.trajectories import TOOLS, long_chat

TURNS, TOKENS = 200, 131_072


def scoring(folder: Path, results: Results) -> None:
    model = write_tokenizer(folder / "model", template=real_template())
    seconds = {}
    for share in (10, 1):
        messages = long_chat(TURNS // share, TOKENS // share, lambda text: len(encode(model, text)))
        (folder / "chat.jsonl").write_text(json.dumps({"messages": messages, "tools": TOOLS}))
        with (
            FakeSGLang(model, context_length=2 * TOKENS) as student,
            FakeSGLang(model, context_length=2 * TOKENS, salt=1) as teacher,
        ):
            models = ["--student", student.url, "--teacher", teacher.url]
            files = ["--rollouts", folder / "chat.jsonl", "--output", folder / "run.parquet", "--overwrite"]
            cost = cost_of(*TOKENWIN, "score", *models, *files)
        seconds[share] = cost.seconds
    sent = sum(len(request["input_ids"]) for request in teacher.scoring_requests)
    results.ratio("`score`, 200 turns, to 20 turns", seconds[1], seconds[10], 10)
    results.amount("its memory", cost.megabytes, 1000, "MB")
    results.ratio("ids sent to the teacher, to the trajectory's", sent / 1e3, TOKENS / 1e3, 1.05, "thousand")


def reading(folder: Path, results: Results) -> None:
    cost_of(*TOKENWIN, "plot", folder / "run.parquet", "--output", folder / "page.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(playwright))
        page = browser.new_page(viewport={"width": 1920, "height": 1080})
        page.goto((folder / "page.html").as_uri())
        page.wait_for_selector(".tw[data-loaded]")
        time.sleep(1)
        results.amount("opening it", page.evaluate(TIME_CHANGE, {"rollout": 0, "token": 0}), 200, "ms")
        starts = page.evaluate(
            "tokenwin.turns.turnStarts(tokenwin.page.running.app.reader.shown.open.tokens)"
        )
        steps = [page.evaluate(TIME_CHANGE, {"token": start}) for start in starts[1::20]]
        results.amount("going to another turn", statistics.median(steps), 200, "ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        results = Results()
        scoring(Path(scratch), results)
        reading(Path(scratch), results)
