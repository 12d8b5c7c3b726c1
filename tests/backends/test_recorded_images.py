"""Replies of real servers to prompts with images. The expected values are from plain forward passes."""

import json

import numpy as np
import pytest

from tests.backends.client import generate, scored
from tests.fakes.recorded import recorded, send, structure
from tests.fakes.sglang import FakeSGLang
from tests.fakes.sglang_engine import pngs_of
from tests.fakes.vllm import FakeVLLM
from tokenwin.text.pictures import Picture

PLACEHOLDERS = {"sglang": 297, "vllm": 49190}
RESPONSES = {"sglang": [64, 65, 220, 83, 71, 68, 12], "vllm": [378, 7842, 314, 2382, 30]}
PLAIN = {
    "sglang": [-7.325434, -6.221900, -7.680757, -8.537678, -5.802588, -7.475630, -5.189863],
    "vllm": [-5.883635, -0.005394, -0.023315, -0.011292, -0.021994],
}
BEST_FIRST = {"sglang": [157, 38, 36], "vllm": [3950, 2382, 330]}


def fake(kind, folder, **options):
    config = {"vision_config": {"depth": 1}, "image_token_id": PLACEHOLDERS[kind], "eos_token_id": 2}
    (folder / "config.json").write_text(json.dumps(config | {"vocab_size": 49280}))
    return (
        FakeSGLang(folder, **options) if kind == "sglang" else FakeVLLM(folder, token_route="open", **options)
    )


def replaying(kind, folder, name):
    """A server that answers as recorded, if it is asked just as the real one was."""
    exchanges = [recorded(f"images/{kind}_{step}") for step in ("measure", name)]

    def answer(body):
        exchange = exchanges.pop(0)
        assert body | {"model": None} == exchange.request | {"model": None}
        return exchange.reply

    server = fake(kind, folder)
    server._answer = server._token_reply = answer
    return server


def prompt_of(kind):
    request = recorded(f"images/{kind}_measure").request
    urls = request.get("image_data") or [part["url"] for part in request["content_parts"]]
    return request.get("input_ids") or request["token_ids"], tuple(map(Picture.of, pngs_of(urls)))


@pytest.mark.parametrize("kind", PLACEHOLDERS)
def test_recorded_scores_are_those_of_a_plain_pass(kind, tmp_path):
    prompt, media = prompt_of(kind)
    with replaying(kind, tmp_path, "score") as server:
        result = scored(server, prompt, RESPONSES[kind], top_k=3, media=media)
    assert result.logprob == pytest.approx(PLAIN[kind], abs=1e-4)
    assert result.top_ids[0].tolist() == BEST_FIRST[kind]


def test_a_recorded_sample_of_vllm_is_read(tmp_path):
    prompt, media = prompt_of("vllm")
    with replaying("vllm", tmp_path, "sample") as server:
        sample = generate(server, prompt, 6, media=media)
    assert (sample.ids.tolist(), sample.finish) == ([3950, 49279], "stop")  # " Red"
    assert sample.logprob == pytest.approx([-0.024634, -0.148542], abs=1e-4)


def test_recorded_chosen_ids_of_sglang_are_picked_from_one_list(tmp_path):
    prompt, media = prompt_of("sglang")
    with replaying("sglang", tmp_path, "chosen") as server:
        union = recorded("images/sglang_chosen").request["token_ids_logprob"]
        chosen = np.tile(union, (len(RESPONSES["sglang"]), 1))[:, ::-1]
        values = scored(server, prompt, RESPONSES["sglang"], chosen_ids=chosen, media=media).at_chosen_ids
    assert [values[0][chosen[0] == 38][0], values[1][chosen[1] == 0][0]] == pytest.approx(
        [-3.456752, -3.215161], abs=1e-4
    )


@pytest.mark.parametrize("name", ["measure", "score", "sample", "chosen"])
def test_the_fake_sglang_answers_as_the_real_one_did(name, tmp_path):
    real = recorded(f"images/sglang_{name}")
    with fake("sglang", tmp_path, script=real.reply["output_ids"]) as server:
        exchange = send(server.url, real.path, real.request)
    assert structure(exchange) == structure(real)
    assert exchange.reply.get("prompt_token_ids") == real.reply.get("prompt_token_ids")


@pytest.mark.parametrize("name", ["score", "sample"])
def test_the_fake_vllm_answers_as_the_real_one_did(name, tmp_path):
    real = recorded(f"images/vllm_{name}")
    with fake("vllm", tmp_path) as server:
        replies = real.reply, send(server.url, real.path, real.request | {"model": None}).reply
    for reply in replies:
        ids, choice = reply["prompt_token_ids"], reply["choices"][0]
        assert ids.count(PLACEHOLDERS["vllm"]) > 1 and ids[-5:] == real.request["token_ids"][-5:]
        if name == "score":
            assert len(reply["prompt_logprobs"]) == len(ids)
        else:
            assert [token["token_id"] for token in choice["logprobs"]["content"]] == choice["token_ids"]
