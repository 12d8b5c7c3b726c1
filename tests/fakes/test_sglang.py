"""The fake answers as the recorded servers did, and its faults reach the client."""

import asyncio
import math
import time
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import numpy as np
import pytest
from aiohttp import web

from tests.fakes.background import DROP, CutOff
from tests.fakes.recorded import RECORDED_MODEL, recorded, recorded_names, sampled_ids, send, structure
from tests.fakes.sglang import FakeSGLang, aborted

PROMPT = [5, 6, 7]
LAUNCHED_WITH = {
    "0.5.9/": {"version": "0.5.9"},
    "router/": {"router": True},
    "_key": {"api_key": "secret"},
    "_auto_truncated": {"auto_truncate": True, "context_length": 128},
}


def generate(server, **sampling):
    request = {"input_ids": PROMPT, "return_logprob": True, "sampling_params": sampling}
    return send(server.url, "/generate", request)


def score(server, response, sampling=None, **options):
    request = {
        "input_ids": PROMPT + response,
        "return_logprob": True,
        "logprob_start_len": len(PROMPT) - 1,
        "sampling_params": {"max_new_tokens": 0} | (sampling or {}),
    }
    return send(server.url, "/generate", request | options)


def values(entries):
    return [entry[0] for entry in entries]


@pytest.mark.parametrize("name", recorded_names())
def test_answers_like_the_recording(name):
    real = recorded(name)
    options = {"script": sampled_ids(real)}
    for part_of_name, launch_options in LAUNCHED_WITH.items():
        if part_of_name in name:
            options |= launch_options
    if name.endswith("_aborted"):
        options["tamper"] = lambda request, reply: aborted(reply, keep=len(sampled_ids(real)))
    with FakeSGLang(RECORDED_MODEL, **options) as server:
        fake = send(server.url, real.path, real.request, "wrong" if name.endswith("bad_key") else None)
    assert structure(fake) == structure(real)


def test_sampled_values_are_scaled_by_temperature_and_scored_ones_are_raw():
    with FakeSGLang() as server:
        sampled = generate(server, max_new_tokens=20, temperature=0.7, sampling_seed=1).reply
        response = sampled["output_ids"]
        scored = score(server, response, {"temperature": 0.7}).reply
    raw = server.expected_logprobs(PROMPT, response).tolist()
    scaled = server.expected_logprobs(PROMPT, response, temperature=0.7).tolist()
    assert values(scored["meta_info"]["input_token_logprobs"]) == [None, *raw]
    assert values(sampled["meta_info"]["output_token_logprobs"]) == scaled != raw


def test_top_and_chosen_ids_come_from_the_distribution_at_their_position():
    with FakeSGLang(vocab_size=50) as server:
        reply = score(server, [8, 9], top_logprobs_num=3, token_ids_logprob_rows=[[1, 2], [3]]).reply
    logprobs = server.engine.model.next_logprobs([*PROMPT, 8])
    best = np.argsort(-logprobs)[:3]
    assert reply["meta_info"]["input_top_logprobs"][2] == [[logprobs[i], i, None] for i in best]
    assert reply["meta_info"]["input_token_ids_logprobs"][2] == [[logprobs[3], 3, None]]


@pytest.mark.parametrize(("version", "repeats"), [("1.0.1", True), ("0.5.9", False)])
def test_only_a_current_server_honours_the_seed(version, repeats):
    with FakeSGLang(version=version) as server:
        first, again, other = (
            generate(server, sampling_seed=seed, ignore_eos=True).reply["output_ids"] for seed in (1, 1, 2)
        )
    assert (first == again) is repeats
    assert first != other


def test_a_script_may_depend_on_the_prompt():
    with FakeSGLang(script=lambda prompt: [prompt[-1], 2, 9]) as server:
        assert generate(server).reply["output_ids"] == [7, 2]


def test_a_long_rollout_is_sampled_and_scored():
    with FakeSGLang(vocab_size=151936, context_length=40960) as server:
        response = generate(server, max_new_tokens=32768, ignore_eos=True).reply["output_ids"]
        entries = score(server, response).reply["meta_info"]["input_token_logprobs"]
    assert len(response) == 32768
    assert values(entries[1:]) == server.expected_logprobs(PROMPT, response).tolist()


def test_a_folder_gives_the_vocabulary_and_eos(tiny_tokenizer):
    with FakeSGLang(tiny_tokenizer) as server:
        reply = generate(server, max_new_tokens=2000, sampling_seed=0).reply
    assert max(reply["output_ids"]) < server.engine.vocab_size < 400
    assert reply["meta_info"]["finish_reason"] == {"type": "stop", "matched": server.engine.eos_ids[0]}


def test_the_right_key_is_accepted_and_only_an_old_server_leaks_it():
    with FakeSGLang(api_key="secret") as new, FakeSGLang(api_key="secret", version="0.5.9") as old:
        assert send(new.url, "/health").status == 200
        assert send(new.url, "/server_info", api_key="secret").reply["api_key"] == "<redacted>"
        assert send(old.url, "/server_info", api_key="secret").reply["api_key"] == "secret"


def test_an_id_outside_the_vocabulary_is_a_crash():
    with FakeSGLang(vocab_size=50) as server, pytest.raises(aiohttp.ServerDisconnectedError):
        score(server, [50])
    assert server.crashed
    assert [request["input_ids"] for request in server.requests] == [[*PROMPT, 50]]


@pytest.mark.parametrize(
    ("tamper", "error"),
    [
        (lambda request, reply: DROP, aiohttp.ServerDisconnectedError),
        (lambda request, reply: CutOff(reply), aiohttp.ClientPayloadError),
    ],
)
def test_tamper_can_break_the_connection(tamper, error):
    with FakeSGLang(tamper=tamper) as server, pytest.raises(error):
        score(server, [8])


def test_tamper_can_edit_delay_and_replace_a_reply():
    def make_infinite(request, reply):
        reply["meta_info"]["input_token_logprobs"][1][0] = -math.inf

    async def fail_slowly(request, reply):
        await asyncio.sleep(0.01)
        return web.Response(status=503)

    with FakeSGLang(tamper=make_infinite) as server:
        assert values(score(server, [8]).reply["meta_info"]["input_token_logprobs"]) == [None, -math.inf]
        server.tamper = fail_slowly
        assert score(server, [8]).status == 503


def test_stopping_drops_requests_in_flight_and_starting_reuses_the_port():
    with FakeSGLang(latency=60) as server, ThreadPoolExecutor() as pool:
        url = server.url
        in_flight = pool.submit(score, server, [8])
        while not (server.requests or in_flight.done()):
            time.sleep(0.01)
        server.stop()
        assert isinstance(in_flight.exception(timeout=5), aiohttp.ClientError)
        with pytest.raises(aiohttp.ClientConnectorError):
            send(url, "/health")
        server.start()
        assert send(url, "/health").status == 200
