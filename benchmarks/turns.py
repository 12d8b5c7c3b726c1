"""A synthetic agent of 200 turns and 131,072 tokens, scored and read: `python -m benchmarks.turns`."""

import json
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.explorer import TIME_CHANGE
from benchmarks.measure import TOKENWIN, Results, cost_of
from tests.browser import find_chromium
from tests.fakes.models import real_template, write_tokenizer
from tests.fakes.sglang import FakeSGLang
from tests.fakes.tiny import encode
from tests.fakes.trajectories import TOOLS, long_chat
from tokenwin.run.prompts import chained
from tokenwin.scoring.passes.reading import Reading
from tokenwin.text import transcript
from tokenwin.text.chat import ChatTokenizer
from tokenwin.text.messages import Message, MessageDict

TURNS, TOKENS = 200, 131_072
TURN_TOKENS = 256  # for rendering alone, so that 1,000 turns fill a context of 256K


def rendering(folder: Path, results: Results) -> None:
    """From a chat's messages to the prompts of its passes, in CPU time: the best of three."""
    tokenizer = ChatTokenizer(str(write_tokenizer(folder / "model", template=real_template())))

    def seconds(turns: int, render: Callable[[list[MessageDict]], Iterator[str]], tries: int = 3) -> float:
        messages = long_chat(turns, turns * TURN_TOKENS, lambda text: len(tokenizer.encode(text)))
        said = [Message.of(message) for message in messages if message["role"] == "assistant"]
        replies = [transcript.reply(tokenizer, message, "", finished=True) for message in said]

        def read() -> None:
            prompts = chained(tokenizer.encode_alike(render(messages)), replies, None)
            assert len(list(Reading(prompts, replies).passes())) == 1

        return min(timeit.repeat(read, timer=time.process_time, number=1, repeat=tries))

    def as_it_grows(messages: list[MessageDict]) -> Iterator[str]:
        return transcript.contexts(tokenizer, messages[:1], messages[1:], TOOLS, {})

    def each_whole(messages: list[MessageDict]) -> Iterator[str]:
        return (tokenizer.render(messages[:end], {}, TOOLS) for end in range(1, len(messages), 2))

    long = seconds(1000, as_it_grows)
    results.ratio("rendering 1,000 turns, to 100", long, seconds(100, as_it_grows))
    results.ratio("and to rendering each turn's context whole", long, seconds(1000, each_whole, 1))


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
    results.ratio("`score`, 200 turns, to 20 turns", seconds[1], seconds[10])
    results.amount("its memory", cost.megabytes, "MB")
    results.ratio("ids sent to the teacher, to the trajectory's", sent / 1e3, TOKENS / 1e3, "thousand")


def reading(folder: Path, results: Results) -> None:
    cost_of(*TOKENWIN, "plot", folder / "run.parquet", "--output", folder / "page.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(playwright))
        page = browser.new_page(viewport={"width": 1920, "height": 1080})
        page.goto((folder / "page.html").as_uri())
        page.wait_for_selector(".tw[data-loaded]")
        time.sleep(1)
        results.amount("opening it", page.evaluate(TIME_CHANGE, {"rollout": 0, "token": 0}), "ms")
        starts = page.evaluate(
            "tokenwin.turns.turnStarts(tokenwin.page.running.app.reader.shown.open.tokens)"
        )
        steps = [page.evaluate(TIME_CHANGE, {"token": start}) for start in starts[1::20]]
        results.amount("going to another turn", statistics.median(steps), "ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        results = Results()
        rendering(Path(scratch), results)
        scoring(Path(scratch), results)
        reading(Path(scratch), results)
