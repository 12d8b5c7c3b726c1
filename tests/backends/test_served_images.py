"""Images on SGLang and vLLM: against the fakes, and against replies recorded from the real servers."""

import asyncio
import subprocess
import sys

import numpy as np
import pytest
from aiohttp import web

from tests.backends.client import call, describe, generate, scored
from tests.fakes.sglang import FakeSGLang
from tests.fakes.vision import picture, token_id, write_qwen_vl
from tests.fakes.vllm import FakeVLLM
from tokenwin.backends.protocol import ModelInput, RequestFailed, SampleRequest, ScoreRequest
from tokenwin.backends.recent import Recent
from tokenwin.errors import TokenwinError
from tokenwin.text.pictures import Picture

IMAGE, VIDEO = 297, 298
RED, BLUE, WIDE = picture("red"), picture("blue"), picture("green", 168, 56)  # 4, 4 and 12 tokens
ONE, TWO = [10, 11, 295, IMAGE, 296, 12, 13], [10, 11, IMAGE, 12, 13, 14, IMAGE]
RESPONSE = [20, 21, 22, 23, 24]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_qwen_vl(tmp_path_factory.mktemp("served"), weights=False)
    assert [token_id(folder, f"<|{kind}_pad|>") for kind in ("image", "video")] == [IMAGE, VIDEO]
    return folder


@pytest.fixture(params=["sglang", "vllm"])
def server(request, folder):
    with FakeSGLang(folder) if request.param == "sglang" else FakeVLLM(folder, token_route="open") as server:
        yield server


def expected(server, prompt, media, response=RESPONSE):
    """Each position's whole distribution."""
    read = server.engine.expanded(prompt, [one.png() for one in media])[1]
    return np.array([server.engine.model.next_logprobs(read + response[:i]) for i in range(len(response))])


def own(whole, ids):
    return whole[np.arange(len(ids)), ids]


@pytest.mark.parametrize(("prompt", "media"), [(ONE, (RED,)), (ONE, (BLUE,)), (TWO, (WIDE, RED))])
def test_scores_top_tokens_and_chosen_ids_follow_the_images(server, prompt, media):
    chosen = np.array([[9, 3], [3, 4], [7, 7], [0, 9], [5, 1]])
    result = scored(server, prompt, RESPONSE, top_k=3, chosen_ids=chosen, media=media, chunk=2)
    whole = expected(server, prompt, media)
    assert result.logprob == pytest.approx(own(whole, RESPONSE))
    assert result.top_ids.tolist() == np.argsort(-whole)[:, :3].tolist()
    assert result.at_chosen_ids == pytest.approx(np.take_along_axis(whole, chosen, 1))


def test_the_limit_counts_an_images_tokens(server):
    server.engine.context_length, server.engine.script = 40, [5] * 40
    room = describe(server).max_tokens - (len(ONE) + 11)
    sample = generate(server, ONE, 30, media=(WIDE,))
    assert (sample.ids.tolist(), sample.finish) == ([5] * room, "length")
    assert len(scored(server, ONE, [5] * room, media=(WIDE,)).logprob) == room
    with pytest.raises(RequestFailed, match=r"too long: \d+ tokens with the prompt and its images"):
        scored(server, ONE, [5] * (room + 1), media=(WIDE,))


def test_the_router_takes_images_without_telling_its_limit_or_the_ids(folder):
    with FakeSGLang(folder, router=True, context_length=40, script=[5] * 40) as server:
        assert len(generate(server, ONE, 30, media=(WIDE,)).ids) == 40 - 7 - (len(ONE) + 11)
        result = scored(server, ONE, RESPONSE, media=(WIDE,))
        assert result.logprob == pytest.approx(own(expected(server, ONE, (WIDE,)), RESPONSE))


@pytest.mark.parametrize(
    ("prompt", "response", "media", "reason"),
    [
        (ONE, [20, IMAGE], (RED,), "placeholder in response: .* id 297"),
        (ONE, [VIDEO, 20], (RED,), "placeholder in response: .* id 298"),
        ([10, *[IMAGE] * 4, 11], RESPONSE, (RED,), "has 1 image but 4 placeholders .id 297"),
        ([10, *[IMAGE] * 4, 11], RESPONSE, (), "has 0 images"),
        ([10, 11], RESPONSE, (RED,), "has 1 image but 0 placeholders"),
        (ONE, RESPONSE, (RED, BLUE), "has 2 images"),
        ([VIDEO, *ONE], RESPONSE, (RED,), "a placeholder for video"),
    ],
)
def test_what_a_server_would_get_wrong_or_never_answer_is_not_sent(server, prompt, response, media, reason):
    with pytest.raises(RequestFailed, match=reason):
        scored(server, prompt, response, media=media)
    if response == RESPONSE:
        with pytest.raises(RequestFailed, match=reason):
            generate(server, prompt, media=media)
    assert server.requests == []


def test_a_server_that_drops_the_image_gives_no_score(server):
    server.engine.expanded = lambda ids, pngs: (ids, ids)
    with pytest.raises(RequestFailed, match="left out an image"):
        scored(server, ONE, RESPONSE, media=(RED,))


@pytest.mark.parametrize("place", [0, 6, -1], ids=["before", "between", "response"])
def test_ids_that_were_tokenised_again_give_no_score(server, place):
    expand, prompt = server.engine.expanded, [10, 11, IMAGE, 12, 13, 14, 15, 16, IMAGE, 17]

    def changed(ids, pngs):
        ids = list(ids)
        ids[place] += 1
        return expand(ids, pngs)

    server.engine.expanded = changed
    with pytest.raises(RequestFailed, match="wrong reply"):
        scored(server, prompt, RESPONSE, media=(RED, BLUE))


def test_another_length_gives_no_score_though_the_responses_ids_match(server):
    expand, prompt = server.engine.expanded, ModelInput(np.array(ONE), (RED,))

    async def work(backend):
        await backend.score(ScoreRequest(prompt, np.array(RESPONSE), 299))
        server.engine.expanded = lambda ids, pngs: expand(ids, [WIDE.png()])
        await backend.score(ScoreRequest(prompt, np.array(RESPONSE), 299))

    with pytest.raises(RequestFailed, match=r"wrong reply: .*\b23\b.*\b15\b"):
        call(server, work)


def test_an_image_is_encoded_once_and_its_size_measured_once(server):
    reads = []
    counted = Picture(f"only for {server.url}", 56, 56, lambda: reads.append(1) or RED.png())
    prompts = [ModelInput(np.array([n, *ONE]), (image,)) for n in range(3) for image in (counted, BLUE)]

    async def work(backend):
        await asyncio.gather(
            *(backend.score(ScoreRequest(prompt, np.array(RESPONSE), 299)) for prompt in prompts),
            *(backend.generate(SampleRequest(prompt, 2, 1, 1, 0, frozenset())) for prompt in prompts),
        )

    call(server, work)
    assert (len(reads), len(server.requests)) == (2, 12 + 1)  # read for its length, and to be encoded


def test_the_cache_forgets_what_was_used_longest_ago():
    made, recent = [], Recent(4, len)
    for key in ("aa", "bb", "aa", "cc", "aa", "bb", "too long", "too long"):
        assert recent.get(key, lambda key=key: made.append(key) or key) == key
    assert made == ["aa", "bb", "cc", "bb", "too long"]


def test_a_model_is_described_as_seeing_or_not(server, tiny_tokenizer):
    assert (describe(server).sees_images, describe(server).image_token_id) == (True, IMAGE)
    with type(server)(tiny_tokenizer) as blind:
        assert (describe(blind).sees_images, describe(blind).image_token_id) == (False, None)
        with pytest.raises(RequestFailed, match="cannot see images"):
            scored(blind, [10, 11], RESPONSE, media=(RED,))
        assert blind.requests == []


def test_without_the_config_the_servers_tokenizer_tells_the_placeholder():
    class Tokenizing(FakeSGLang):
        def make_app(self):
            async def tokenize(request):
                is_known = (await request.json())["prompt"] == "<image>"
                return web.json_response({"tokens": [IMAGE] if is_known else [1, 2]})

            app = super().make_app()
            app.router.add_post("/tokenize", tokenize)
            return app

    with Tokenizing("/on/another/machine", image_token_id=IMAGE) as server:
        assert (describe(server).sees_images, describe(server).image_token_id) == (True, None)
        result = scored(server, ONE, RESPONSE, media=(RED,))
        assert result.logprob == pytest.approx(own(expected(server, ONE, (RED,)), RESPONSE))
    with (
        FakeSGLang("/on/another/machine", image_token_id=IMAGE) as server,
        pytest.raises(TokenwinError, match="Cannot tell which token stands for an image"),
    ):
        scored(server, ONE, RESPONSE, media=(RED,))


@pytest.mark.parametrize("route", ["absent", "closed"])
def test_vllm_without_its_token_route_says_how_to_open_it(folder, route):
    with FakeVLLM(folder, token_route=route) as server:
        with pytest.raises(TokenwinError, match=r"takes images only on .* --enable-scale-out"):
            generate(server, ONE, media=(RED,))
        assert server.requests == []  # /v1/completions would have answered, without the image


def test_the_backends_load_no_pillow():
    code = "import sys, tokenwin.backends.sglang, tokenwin.backends.vllm, tokenwin.backends.local"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'PIL' not in sys.modules"], check=True)
