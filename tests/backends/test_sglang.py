"""The SGLang client, against replies recorded from real servers and against the fake."""

import asyncio
import time

import numpy as np
import pytest
from aiohttp import web

from tests.backends.client import (
    CAPITAL,
    PROMPT,
    RESPONSE,
    VOCAB_SIZE,
    Replay,
    call,
    describe,
    generate,
    scored,
)
from tests.fakes.background import DROP, CutOff
from tests.fakes.recorded import RECORDED_MODEL, recorded, recorded_names
from tests.fakes.sglang import FakeSGLang, aborted
from tokenwin.backends.protocol import ModelInput, RequestFailed, ScoreRequest
from tokenwin.errors import TokenwinError


def sglang_replay(*names):
    return Replay("1.0.1/info_get_model_info", *names)


def score(server, prompt=PROMPT, response=RESPONSE, **limits):
    return scored(server, prompt, response, **limits).logprob.tolist()


@pytest.mark.parametrize(
    ("folder", "backend", "max_tokens"),
    [("1.0.1", "sglang", 2042), ("0.5.9", "sglang", 2041), ("router", "sglang-router", None)],
)
def test_recorded_servers_are_described(folder, backend, max_tokens):
    with sglang_replay(*(name for name in recorded_names(folder) if "/info_" in name)) as server:
        info = describe(server)
    assert (info.name, info.tokenizer) == (RECORDED_MODEL, RECORDED_MODEL)
    assert (info.backend, info.max_tokens, info.weight_version) == (backend, max_tokens, "default")


def test_another_kind_of_server_is_told_apart():
    with Replay() as server, pytest.raises(TokenwinError, match="not as an SGLang or vLLM server"):
        describe(server)


@pytest.mark.parametrize("name", ["1.0.1/score_start_4", "0.5.9/score_start_4", "router/score"])
def test_recorded_scores_are_read(name):
    with sglang_replay(name) as server:
        assert score(server, CAPITAL, [7042, 30]) == pytest.approx([-0.75647, -0.61832], abs=1e-4)


@pytest.mark.parametrize("version", ["1.0.1", "0.5.9"])
def test_the_last_id_of_the_vocabulary_may_be_echoed_as_zero(version):
    with sglang_replay(f"{version}/score_last_vocab_id") as server:
        assert score(server, CAPITAL, [49151, 49150]) == pytest.approx([-27.3029, -21.7403], abs=1e-3)
        with pytest.raises(RequestFailed, match="other ids"):
            score(server, CAPITAL, [49149, 49150])


@pytest.mark.parametrize("version", ["1.0.1", "0.5.9"])
def test_a_recorded_sample_keeps_its_eos(version):
    name = f"{version}/generate_eos"
    with sglang_replay(name) as server:
        sample = generate(server, recorded(name).request["input_ids"], 40)
    assert (sample.ids.tolist(), sample.finish) == ([34, 1232, 216, 34, 314, 216, 36, 30, 2], "stop")
    assert sample.logprob[[0, -1]] == pytest.approx([-1.55524, -0.15775], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("1.0.1/score_auto_truncated", "too long: the server read 122 of the 200"),
        ("0.5.9/score_auto_truncated", "too long: the server read 122 of the 200"),
        ("1.0.1/generate_aborted", "aborted by the server"),
        ("0.5.9/generate_aborted", "aborted by the server"),
        ("1.0.1/error_too_long", r"^too long: HTTP 400: \w.*context length"),
        ("router/error_too_long", r"^too long: HTTP 400: \w.*context length"),
        ("0.5.9/error_unknown_sampling_param", "HTTP 500"),
    ],
)
def test_recorded_failures_give_their_reason(name, reason):
    ids = recorded(name).request["input_ids"]
    with sglang_replay(name) as server, pytest.raises(RequestFailed, match=reason):
        generate(server, ids, 500) if "generate" in name else score(server, ids[:1], ids[1:])


def test_a_score_asks_from_the_last_prompt_token_and_drops_its_null():
    def answer(request, reply):
        reply["meta_info"]["input_token_logprobs"] = [[None, 12, None], [-0.5, 20, None], [-2.0, 21, None]]

    with FakeSGLang(tamper=answer) as server:
        assert score(server) == [-0.5, -2.0]
    (request,) = server.requests
    assert (request["input_ids"], request["logprob_start_len"]) == ([10, 11, 12, 20, 21], 2)


@pytest.mark.parametrize(
    "change",
    [
        {"input_token_logprobs": [[-0.5, 20], [-2.0, 21]]},
        {"input_token_logprobs": [[None, 12], [-0.5, 20]]},
        {"input_token_logprobs": [[None, 11], [-1.0, 12], [-0.5, 20]]},
        {"input_token_logprobs": [[None, 12], [-0.5, 20], [-2.0, 21], [-1.0, 22]]},
        {"input_token_logprobs": [[None, 12], [-2.0, 21], [-0.5, 20]]},
        {"input_token_logprobs": [[None, 12], [-0.5, 0], [-2.0, 21]]},
        {"input_token_logprobs": [[-1.0, 12], [-0.5, 20], [-2.0, 21]]},
        {"input_token_logprobs": [[None, 12], ["low", 20], [-2.0, 21]]},
        {"input_token_logprobs": [[None, 12], [-0.5, 2**70], [-2.0, 21]]},
        {"input_token_logprobs": None},
        {"finish_reason": None},
        {"finish_reason": {"type": "error"}},
        {"prompt_tokens": 6},
        {"prompt_tokens": None},
    ],
    ids=str,
)
def test_any_other_scoring_reply_is_an_error(change):
    with (
        FakeSGLang(tamper=lambda request, reply: reply["meta_info"].update(change)) as server,
        pytest.raises(RequestFailed, match="wrong reply"),
    ):
        score(server)


@pytest.mark.parametrize(
    ("output_ids", "with_logprobs"),
    [([5, 6], [5, 7]), ([5, 6], [5]), ([], []), ([5] * 5, [5] * 5), ([-1], [-1]), ([2**31], [2**31])],
)
def test_a_sample_that_does_not_add_up_is_an_error(output_ids, with_logprobs):
    def answer(request, reply):
        reply["output_ids"] = output_ids
        reply["meta_info"]["output_token_logprobs"] = [[-1.0, token, None] for token in with_logprobs]

    with FakeSGLang(tamper=answer) as server, pytest.raises(RequestFailed, match="wrong reply"):
        generate(server, max_new_tokens=4)


def test_sampling_leaves_no_parameter_to_the_server():
    with FakeSGLang() as server:
        generate(server)
    sent = server.requests[0]["sampling_params"]
    wanted = {"max_new_tokens": 4, "temperature": 0.7, "top_p": 0.9, "top_k": -1, "sampling_seed": 5}
    assert sent.items() >= wanted.items()


@pytest.mark.parametrize("router", [False, True])
@pytest.mark.parametrize(("chunk", "n_requests"), [(None, 1), (1, 10), (3, 4), (5, 2), (99, 1)])
def test_a_score_in_chunks_equals_the_whole(chunk, n_requests, router):
    response = [20, 21, VOCAB_SIZE - 1, 0, 24, 25, 26, 27, 28, 2]
    with FakeSGLang(router=router) as server:
        assert (
            score(server, PROMPT, response, chunk=chunk)
            == server.expected_logprobs(PROMPT, response).tolist()
        )
    assert len(server.requests) == n_requests


def test_chunks_from_different_weights_are_not_joined():
    def update_weights(request, reply):
        server.engine.weight_version = "step-2"

    with FakeSGLang(tamper=update_weights) as server, pytest.raises(RequestFailed, match="weights changed"):
        score(server, chunk=1)


def test_the_context_length_is_learnt_from_a_recorded_refusal():
    refusal = recorded("1.0.1/error_total_too_long")

    def refuse_too_many(request, reply):
        if request["sampling_params"]["max_new_tokens"] > 2048:
            return web.json_response(refusal.reply, status=refusal.status)
        return None

    with FakeSGLang(context_length=9999, script=[7, 2], tamper=refuse_too_many) as server:
        assert generate(server, max_new_tokens=8192).ids.tolist() == [7, 2]
    assert 2030 < len(PROMPT) + server.requests[-1]["sampling_params"]["max_new_tokens"] < 2042


@pytest.mark.parametrize("fault", [lambda _: web.Response(status=503), lambda _: DROP, CutOff, aborted])
def test_a_passing_fault_is_tried_again(fault):
    with FakeSGLang(tamper=lambda _, reply: fault(reply) if len(server.requests) == 1 else None) as server:
        assert score(server, retries=1) == server.expected_logprobs(PROMPT, RESPONSE).tolist()
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("header", "least"), [("1", 1), ("86400", 1.5), ("Fri, 31 Dec 1999 23:59:59 GMT", 0)]
)
def test_retry_after_is_waited_out_within_reason(header, least, monkeypatch):
    def busy_at_first(request, reply):
        times.append(time.monotonic())
        return web.Response(status=429, headers={"Retry-After": header}) if len(times) == 1 else None

    times = []
    monkeypatch.setattr("tokenwin.backends.http._LONGEST_RETRY_AFTER", 1.5)
    with FakeSGLang(tamper=busy_at_first) as server:
        score(server, retries=1)
    assert times[1] - times[0] >= least


def test_a_refused_request_is_not_tried_again():
    with FakeSGLang(context_length=8) as server, pytest.raises(RequestFailed, match="HTTP 400"):
        score(server, retries=3)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda meta: meta.pop("input_top_logprobs"),
        lambda meta: meta["input_top_logprobs"].pop(),
        lambda meta: meta["input_top_logprobs"][1].pop(),
        lambda meta: meta["input_token_ids_logprobs"].pop(0),
        lambda meta: meta["input_token_ids_logprobs"][1].reverse(),
    ],
)
def test_lists_of_tokens_that_do_not_add_up_are_an_error(change):
    def answer(request, reply):
        change(reply["meta_info"])

    with FakeSGLang(tamper=answer) as server, pytest.raises(RequestFailed, match="wrong reply"):
        scored(server, top_k=2, chosen_ids=[[1, 2], [3, 4]])


def test_a_server_that_ignores_chosen_ids_is_reported_once():
    with (
        FakeSGLang(router=True) as server,
        pytest.warns(Warning, match="ignores requests for the log-probs") as caught,
    ):
        assert scored(server, chosen_ids=[[1], [2]], chunk=1).at_chosen_ids is None
    assert len(caught) == 1


def scored_tokens(request):
    return len(request["input_ids"]) - request["logprob_start_len"] - 1


def score_each(server, responses):
    async def in_turn(backend):
        requests = [
            ScoreRequest(ModelInput(np.array(PROMPT)), np.array(ids), VOCAB_SIZE) for ids in responses
        ]
        return [(await asyncio.gather(backend.score(r), return_exceptions=True))[0] for r in requests]

    return call(server, in_turn)


def out_of_memory_if(condition):
    return lambda request, _: (
        web.Response(status=500, text="CUDA out of memory") if condition(request) else None
    )


def test_the_chunk_is_halved_until_it_fits_and_stays_so():
    response = list(range(400))
    with FakeSGLang(tamper=out_of_memory_if(lambda request: scored_tokens(request) > 150)) as server:
        for result in score_each(server, [response, response]):
            assert result.logprob.tolist() == server.expected_logprobs(PROMPT, response).tolist()
    assert list(map(scored_tokens, server.requests)) == [400, 200, *[100] * 8]


def test_a_rollout_that_never_fits_does_not_shrink_the_chunks_of_others():
    with FakeSGLang(tamper=out_of_memory_if(lambda request: 999 in request["input_ids"])) as server:
        failed, fine = score_each(server, [[*range(399), 999], range(400)])
    assert "out of memory" in str(failed)
    assert len(fine.logprob) == scored_tokens(server.requests[-1]) == 400
