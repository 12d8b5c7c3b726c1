"""Servers that fail, restart and run out of memory cost time, or the scores they must, and nothing else."""

import asyncio
import random
import threading
from collections import Counter

import pytest
from aiohttp import web

import tokenwin as tw
from tests.fakes.background import DROP, CutOff
from tests.fakes.sglang import aborted, is_scoring
from tests.fakes.tiny import EOS, chat, decode, encode
from tokenwin.backends.gate import GOES_FIRST, Gate
from tokenwin.scoring.output.tally import by_kind
from tokenwin.views.terminal.scored import print_saved_run

pytestmark = pytest.mark.usefixtures("no_probes")

QUESTIONS = [f"What is {n}?" for n in range(10, 42)]
FAULTS = {
    "429": lambda reply: web.Response(status=429),
    "500": lambda reply: web.Response(status=500),
    "502": lambda reply: web.Response(status=502, text="<html>Bad Gateway</html>"),
    "drop": lambda reply: DROP,
    "cut off": CutOff,
    "half of the JSON": lambda reply: web.Response(text='{"meta_info": {'),
    "abort": aborted,
    "time-out": lambda reply: asyncio.Event().wait(),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_sampling_and_scoring_are_tried_again(score, student, fault):
    clean, failed = score(dataset=["Why?"]), set()

    def fail_once_each(request, reply):
        if is_scoring(request) in failed:
            return None
        failed.add(is_scoring(request))
        return FAULTS[fault](reply)

    student.tamper = fail_once_each
    run = score(dataset=["Why?"], retries=3, timeout=1 if fault == "time-out" else 60)
    assert failed == {False, True}
    assert run.tokens().equals(clean.tokens())


@pytest.fixture
def dying(serve, monkeypatch):
    """A teacher that stops at its second request, and calls `then` once it is known to be down."""

    def start(then):
        teacher = serve(salt=1)
        stopping = threading.Thread(target=teacher.stop)

        async def die(request, reply):
            if len(teacher.requests) == 2:
                stopping.start()
                await asyncio.Event().wait()

        def on_warning(message):
            assert "is down" in message
            stopping.join()
            then(teacher)

        teacher.tamper = die
        monkeypatch.setattr("tokenwin.backends.http.warn", on_warning)
        return teacher

    return start


def test_a_restart_is_waited_out(score, serve, dying):
    options = {"dataset": QUESTIONS[:4], "score_concurrency": 1, "retries": 1}
    teacher = dying(lambda server: server.start())
    run = score(teachers=[teacher.url], **options)
    assert len(teacher.requests) == 5
    assert run.tokens().equals(score(teachers=[serve(salt=1).url], **options).tokens())


def test_a_server_that_never_returns_costs_only_its_scores(score, dying, monkeypatch):
    monkeypatch.setattr("tokenwin.backends.http._RESTART_SECONDS_PER_RETRY", 0.5)
    teacher = dying(lambda server: None)
    with pytest.warns(tw.TokenwinWarning, match="3 x server down"):
        run = score(teachers=[teacher.url], dataset=QUESTIONS[:4], score_concurrency=1, retries=1)
    assert run.tokens().student_logprob.notna().sum() == 12
    assert run.tokens().teacher_logprob.notna().sum() == 3


@pytest.mark.parametrize("changed", ["weight_version", "model"])
def test_a_server_that_returns_with_other_weights_scores_nothing(score, dying, tmp_path, changed):
    def return_changed(server):
        if changed == "model":
            server.model_path = "other/model"
        else:
            server.engine.weight_version = "step-2"
        server.start()

    teacher = dying(return_changed)
    options = {"teachers": [f"big={teacher.url}"], "dataset": QUESTIONS[:4], "output": tmp_path / "run.jsonl"}
    with pytest.warns(tw.TokenwinWarning, match="3 x weights changed"):
        score(score_concurrency=1, retries=1, **options)
    assert len(teacher.requests) == 2
    with pytest.raises(tw.InputError, match=f"big.same_as_student.{changed} "):
        score(**options)


@pytest.mark.parametrize("said", ["CUDA out of memory", "Internal Server Error"])
def test_under_memory_pressure_every_score_comes_once(score, serve, said):
    in_flight, served, refused = [], Counter(), []

    async def hold_150_tokens(request, reply):
        ids = tuple(request["input_ids"])
        if sum(map(len, in_flight)) + len(ids) > 150:
            refused.append(ids)
            return web.Response(status=500, text=said)
        in_flight.append(ids)
        while not refused:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.01)
        in_flight.remove(ids)
        served[ids] += 1
        return None

    run = score(teachers=[serve(tamper=hold_150_tokens).url], dataset=QUESTIONS, retries=5)
    assert refused
    assert list(served.values()) == [1] * 32
    assert run.tokens().delta.tolist() == [0] * 96


async def admitted(gate, *, fail=False, alone=False):
    """How many of 16 requests of 100 tokens get in at once. They end well only if `fail` is None."""
    inside, leave = [], asyncio.Event()

    async def request():
        async with gate.admit(100, alone=alone) as halve:
            inside.append(halve)
            await leave.wait()

    tasks = [asyncio.ensure_future(request()) for _ in range(16)]
    await asyncio.sleep(0)
    await asyncio.sleep(0)
    at_once = len(inside)
    for halve in inside if fail else ():
        halve()
    if fail is None:
        leave.set()
    else:
        for task in tasks:
            task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    return at_once


def test_the_budget_halves_under_pressure_and_rises_after_successes():
    async def rounds():
        gate = Gate(16)
        return [await admitted(gate, fail=fail) for fail in (True, True, None, None, None, None)]

    assert asyncio.run(rounds()) == [16, 8, 4, 8, 12, 16]


def test_a_request_that_others_wait_for_takes_the_next_free_place():
    gate, order = Gate(1), []

    async def request(name):
        GOES_FIRST.set(name == "check")
        async with gate.admit(100):
            order.append(name)
            await asyncio.sleep(0)

    async def four():
        await asyncio.gather(*map(request, ["a", "b", "c", "check"]))

    asyncio.run(four())
    assert order == ["a", "check", "b", "c"]


def test_a_request_that_fails_alone_leaves_the_budget():
    async def rounds():
        gate = Gate(16)
        return [await admitted(gate, fail=True, alone=True), await admitted(gate)]

    assert asyncio.run(rounds()) == [1, 16]


def test_a_rollout_that_always_fails_costs_only_its_score(score, serve, tiny_tokenizer):
    def fail_one(request, reply):
        return web.Response(status=500) if "is 12?" in decode(tiny_tokenizer, request["input_ids"]) else None

    teacher = serve(tamper=fail_one)
    with pytest.warns(tw.TokenwinWarning, match="1 score missing.*\n  1 x HTTP 500"):
        tokens = score(teachers=[teacher.url], dataset=QUESTIONS, retries=2).tokens()
    assert set(tokens.rollout[tokens.delta.isna()]) == {2}
    assert len(teacher.requests) == 31 + 3


def test_filling_the_students_score_fills_the_divergences_too(score, student, serve, tmp_path):
    options = {"teachers": [serve(salt=1).url], "dataset": ["Why?"], "top_logprobs": 3}
    student.tamper = lambda request, _: web.Response(status=400) if request.get("top_logprobs_num") else None
    with pytest.warns(tw.TokenwinWarning, match="1 score missing"):
        score(output=tmp_path / "run.parquet", **options)
    student.tamper = None
    filled = score(output=tmp_path / "run.parquet", **options).tokens()
    assert filled[["reverse_kl", "forward_kl", "jsd"]].notna().all(axis=None)
    assert filled.equals(score(**options).tokens())


@pytest.mark.parametrize(
    "server",
    [{}, {"router": True}, {"auto_truncate": True}, {"auto_truncate": True, "router": True}],
    ids=str,
)
def test_a_hint_that_does_not_fit_is_a_missing_score(
    score, student, serve, tiny_tokenizer, tmp_path, capsys, server
):
    teacher = serve(salt=1, context_length=200, **server)
    # The server takes 194 ids. The first hinted prompt has 193, so the cut falls in the response.
    dataset = [{"question": "Why?", "answer": "7" * 106}, {"question": "How?", "answer": "7"}]
    with pytest.warns(tw.TokenwinWarning, match="1 x too long"):
        run = score(
            teachers=[teacher.url],
            contexts=["same_as_student", "answer_only"],
            dataset=dataset,
            output=tmp_path / "run.jsonl",
        )
    assert run.tokens().delta.isna().tolist() == [False] * 3 + [True] * 3 + [False] * 6
    prompt = encode(tiny_tokenizer, chat("How?\n\nPut your final answer in \\boxed{}."))
    response = encode(tiny_tokenizer, "The answer" + EOS)
    deltas = teacher.expected_logprobs(prompt, response) - student.expected_logprobs(prompt, response)
    table = tw.summary(run)
    assert table[["n_tokens", "n_unscored", "n_shared"]].to_numpy().tolist() == [[6, 0, 1], [3, 3, 1]]
    assert table.shared_mean_delta[0] == pytest.approx(deltas.mean(), abs=1e-5)
    print_saved_run(tmp_path / "run.jsonl")
    assert "covers the 1 rollout that all have scored" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:.*length limit")
def test_the_order_of_replies_changes_nothing(score, student, serve):
    student.engine.script, teacher = (), serve(salt=1)
    options = {"dataset": QUESTIONS[:6], "n_samples_per_prompt": 3, "max_new_tokens": 9}
    options["teachers"] = [teacher.url, "self"]
    in_order, chance = score(concurrency=1, **options), random.Random(0)
    student.tamper = teacher.tamper = lambda request, reply: asyncio.sleep(chance.random() / 10)
    shuffled = score(**options)
    assert shuffled.rollouts().rollout.tolist() == list(range(18))
    assert shuffled.rollouts().equals(in_order.rollouts())
    assert shuffled.tokens().equals(in_order.tokens())


def test_each_cause_is_counted_under_its_own_text():
    reasons = Counter({"too long: 90 tokens": 9, "too long: 101 tokens": 1, "HTTP 500: ": 8, "HTTP 502: ": 7})
    reasons.update({f"grader failed: {cause}": 5 - i for i, cause in enumerate("abcde")})
    assert by_kind(reasons).split("\n  ")[1:] == [
        "10 x too long: 90 tokens",
        "8 x HTTP 500: ",
        "7 x HTTP 502: ",
        "5 x grader failed: a",
        "4 x grader failed: b",
        "3 x grader failed: c",
        "3 x grader failed, for other causes",
    ]
