"""The vLLM client, against replies recorded from a real server and against the fake."""

import numpy as np
import pytest

import tokenwin as tw
from tests.backends.client import CAPITAL, PROMPT, RESPONSE, Replay, describe, generate, scored
from tests.fakes.recorded import RECORDED_MODEL, recorded, send
from tests.fakes.sglang import FakeSGLang
from tests.fakes.vllm import FakeVLLM
from tokenwin.backends.protocol import Refused, RequestFailed
from tokenwin.errors import TokenwinError

pytestmark = pytest.mark.filterwarnings("ignore:.*length limit")
BANANA = 21285
SMALL = {"contexts": ["same_as_student"], "dataset": ["Why?"], "max_new_tokens": 6, "retries": 0}


def replay(name):
    return Replay("vllm/models", "vllm/version", f"vllm/{name}")


@pytest.mark.parametrize(("name", "alias"), [("models", RECORDED_MODEL), ("models_served_name", "student")])
def test_a_recorded_server_is_described(name, alias):
    with replay(name) as server:
        info = describe(server)
    assert (info.name, info.tokenizer, info.alias) == (RECORDED_MODEL, RECORDED_MODEL, alias)
    assert (info.backend, info.backend_version, info.max_tokens) == ("vllm", "0.32.0", 1023)
    assert not info.scores_chosen_ids


def test_recorded_scores_are_read():
    with replay("score_prompt_logprobs_2") as server:
        result = scored(server, CAPITAL[:4], [314, BANANA])
    assert result.logprob == pytest.approx([-1.26743, -16.72418], abs=1e-4)


def test_top_tokens_go_by_rank_and_leave_out_an_unlikely_actual_token():
    with replay("score_prompt_logprobs_2") as server:
        result = scored(server, CAPITAL[:4], [314, BANANA], top_k=2)
    assert result.top_ids.tolist() == [[28, 314], [7042, 260]]
    assert result.top_logprob.ravel() == pytest.approx([-1.13401, -1.26743, -0.75648, -1.32519], abs=1e-4)


def test_the_fake_lists_tokens_as_the_recording_does():
    real = recorded("vllm/score_prompt_logprobs_2")
    with FakeVLLM() as server:
        fake = send(server.url, real.path, real.request)
    for exchange in (real, fake):
        first, *entries = exchange.reply["choices"][0]["prompt_logprobs"]
        assert first is None
        assert [int(next(iter(entry))) for entry in entries] == real.request["prompt"][1:]
        assert all(sorted(c["rank"] for c in entry.values())[:2] == [1, 2] for entry in entries)


def test_a_recorded_sample_keeps_its_eos():
    with replay("eos") as server:
        sample = generate(server, recorded("vllm/eos").request["prompt"], 40)
    assert (sample.ids.tolist(), sample.finish) == ([34, 1232, 216, 34, 446, 216, 36, 2], "stop")
    assert sample.logprob[[0, -1]] == pytest.approx([-0.98951, -0.68980], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("err_prompt_logprobs_21", "max allowed: 20"),
        ("err_overlength", "^too long: .*1024"),
        ("err_oov", "vocabulary"),
    ],
)
def test_recorded_refusals_give_their_reason(name, words):
    with replay(name) as server, pytest.raises(Refused, match=words):
        scored(server)


def test_a_recorded_refusal_of_the_key_names_the_variable():
    with replay("auth_wrong") as server, pytest.raises(TokenwinError, match="TOKENWIN_API_KEY"):
        describe(server)


@pytest.mark.parametrize(
    "change",
    [
        lambda choice: choice["prompt_token_ids"].reverse(),
        lambda choice: choice["prompt_token_ids"].insert(0, 1),
        lambda choice: choice.pop("prompt_token_ids"),
        lambda choice: choice.pop("prompt_logprobs"),
        lambda choice: choice["prompt_logprobs"].pop(0),
        lambda choice: choice["prompt_logprobs"][-1].pop("21"),
        lambda choice: choice["prompt_logprobs"][-1].popitem(),
        lambda choice: choice["prompt_logprobs"][-1]["21"].update(logprob=12.5),
        lambda choice: choice.update(finish_reason=None),
    ],
)
def test_any_other_scoring_reply_is_an_error(change):
    with FakeVLLM(tamper=change) as server, pytest.raises(RequestFailed, match="wrong reply"):
        scored(server, top_k=2)


@pytest.mark.parametrize("field", ["token_ids", "prompt_token_ids"])
def test_a_sample_that_does_not_add_up_is_an_error(field):
    with (
        FakeVLLM(tamper=lambda choice: choice[field].pop()) as server,
        pytest.raises(RequestFailed, match="wrong reply"),
    ):
        generate(server)


def test_an_abort_is_tried_again():
    def abort_once(choice):
        if len(server.requests) == 1:
            choice["finish_reason"] = "abort"

    with FakeVLLM(tamper=abort_once) as server:
        result = scored(server, retries=1, chunk=1)
    assert result.logprob.tolist() == server.engine.model.logprobs(PROMPT, RESPONSE).tolist()
    assert len(server.requests) == 2


def test_sampling_leaves_no_parameter_to_the_generation_config():
    with FakeVLLM() as server:
        generate(server)
    wanted = {"max_tokens": 4, "temperature": 0.7, "top_p": 0.9, "top_k": 0, "min_p": 0, "seed": 5}
    penalties = {"repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
    assert server.requests[0].items() >= (wanted | penalties).items()


def test_a_cap_on_new_tokens_is_reported():
    with (
        FakeVLLM(context_length=5) as server,
        pytest.warns(Warning, match=r"2 of 4.*--generation-config vllm"),
    ):
        assert len(generate(server).ids) == 2


def test_a_student_with_an_alias_and_a_key_fills_its_context(tiny_tokenizer, monkeypatch):
    monkeypatch.setenv("TOKENWIN_API_KEY_MINE", "secret")
    with FakeVLLM(tiny_tokenizer, alias="org/short", api_key="secret", context_length=30) as server:
        run = tw.score(student=f"mine={server.url}/v1", teachers=["self"], **SMALL | {"max_new_tokens": 8192})
    tokens, prompt = run.tokens(), run.prompt_ids(0)
    assert len(prompt) + len(tokens) == 29
    assert set(tokens.winner) == {"tie"}
    assert tokens.student_logprob.tolist() == server.engine.model.logprobs(prompt, tokens.token_id).tolist()
    assert "secret" not in str(run.provenance)


def test_a_teacher_goes_by_its_alias_and_may_give_zero_or_no_value(tiny_tokenizer):
    def blank(choice):
        *_, zero, _ = entries = choice["prompt_logprobs"]
        entries[-1] = None
        next(iter(zero.values()))["logprob"] = -9999.0

    with (
        FakeSGLang(tiny_tokenizer, script=range(6)) as student,
        FakeVLLM(tiny_tokenizer, alias="org/big", salt=1, tamper=blank) as teacher,
    ):
        run = tw.score(student=student.url, teachers=[teacher.url], **SMALL)
    tokens, expected = run.tokens(), teacher.engine.model.logprobs(run.prompt_ids(0), range(4))
    assert set(tokens.teacher) == {"big"}
    np.testing.assert_array_equal(tokens.teacher_logprob, [*expected, -np.inf, np.nan])


def test_more_top_tokens_than_the_server_allows_stop_the_run_before_sampling(tiny_tokenizer):
    with (
        FakeVLLM(tiny_tokenizer) as server,
        pytest.raises(tw.InputError, match=r"top_logprobs=21.*allowed: 20"),
    ):
        tw.score(student=server.url, top_logprobs=21, dataset=["Why?"])
    assert all("prompt_logprobs" in request for request in server.requests)
