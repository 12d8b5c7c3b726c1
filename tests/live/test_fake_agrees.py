"""The fake server answers as a real one does, so that the fast tests mean something."""

import pytest

from tests.fakes.recorded import RECORDED_MODEL, recorded, recorded_names, sampled_ids, send, structure
from tests.fakes.sglang import FakeSGLang

PROMPT = [504, 3575, 282, 4649, 314]  # "The capital of France is"
# The first three need other launch options or a second request. The last is fatal to some versions.
NOT_REPLAYED = ("_key", "_auto_truncated", "_aborted", "_out_of_vocab")
REPLAYED = [name for name in recorded_names("1.0.1") if not any(part in name for part in NOT_REPLAYED)]


def assert_same_structure(url, path, request=None):
    real = send(url, path, request)
    with FakeSGLang(RECORDED_MODEL, script=sampled_ids(real)) as server:
        assert structure(send(server.url, path, request)) == structure(real)


@pytest.fixture(params=["real", "fake"])
def either_url(request, sglang_servers):
    with FakeSGLang() as fake:
        yield sglang_servers[0] if request.param == "real" else fake.url


@pytest.mark.parametrize("name", REPLAYED)
def test_recorded_requests(sglang_servers, name):
    exchange = recorded(name)
    assert_same_structure(sglang_servers[0], exchange.path, exchange.request)


def test_the_older_name_for_server_info(sglang_servers):
    assert_same_structure(sglang_servers[1], "/get_server_info")


@pytest.mark.parametrize("total", [2048, 2049])
def test_the_edge_of_the_context(sglang_servers, total):
    request = recorded("1.0.1/generate_eos").request  # stops after a few tokens
    request["sampling_params"]["max_new_tokens"] = total - len(request["input_ids"])
    assert_same_structure(sglang_servers[0], "/generate", request)


def test_a_seed_repeats_and_only_sampled_values_are_scaled(either_url):
    sampling = {"max_new_tokens": 4, "temperature": 0.5, "sampling_seed": 7}
    request = {"input_ids": PROMPT, "return_logprob": True, "sampling_params": sampling}
    first, again = (send(either_url, "/generate", request).reply for _ in range(2))

    def scored_at(temperature):
        scoring = request | {
            "input_ids": PROMPT + first["output_ids"],
            "logprob_start_len": len(PROMPT) - 1,
            "sampling_params": {"max_new_tokens": 0, "temperature": temperature},
        }
        entries = send(either_url, "/generate", scoring).reply["meta_info"]["input_token_logprobs"]
        return [entry[0] for entry in entries[1:]]

    raw = pytest.approx(scored_at(1), abs=1e-4)
    assert first["output_ids"] == again["output_ids"]
    assert scored_at(0.5) == raw
    assert [entry[0] for entry in first["meta_info"]["output_token_logprobs"]] != raw
