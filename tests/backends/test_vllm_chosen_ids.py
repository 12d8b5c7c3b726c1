"""Scoring chosen ids on vLLM's token route, and saying why where that cannot be done."""

import base64
import io

import numpy as np
import pytest

import tokenwin as tw
from tests.backends.client import CAPITAL, PROMPT, RESPONSE, Replay, describe, scored
from tests.fakes.plain_forward import top_k_measures
from tests.fakes.recorded import recorded, send
from tests.fakes.sglang_engine import Refused
from tests.fakes.vllm import FakeVLLM, as_npy
from tokenwin.backends.protocol import RequestFailed

pytestmark = pytest.mark.filterwarnings("ignore:.*length limit", "ignore:.*first token")
SMALL = {"contexts": ["same_as_student"], "dataset": ["Why?"], "max_new_tokens": 6, "retries": 0}
FIELD = "prompt_token_id_logprobs"


def values_of(reply):
    return np.load(io.BytesIO(base64.b64decode(reply[FIELD])))


def changed(change):
    return lambda reply: reply.update({FIELD: as_npy(change(values_of(reply)))})


FAULTS = {
    "ignored": lambda reply: reply.update({FIELD: None}),
    "no array": lambda reply: reply.update({FIELD: "AAAA"}),
    "no base64": lambda reply: reply.update({FIELD: "?"}),
    "a row short": changed(lambda values: values[1:]),
    "shifted": changed(lambda values: np.roll(values, 1, axis=0)),
    "logits": changed(lambda values: values + 30),
    "other prompt": lambda reply: reply["prompt_token_ids"].reverse(),
}


@pytest.mark.parametrize("kind", ["base", "adapter"])
def test_both_kls_and_the_jsd_are_measured(tiny_tokenizer, kind):
    adapters = {"tuned": "/adapters/tuned"} if kind == "adapter" else {}
    with (
        FakeVLLM(tiny_tokenizer, token_route="open") as student,
        FakeVLLM(tiny_tokenizer, token_route="open", salt=1, adapters=adapters, max_logprobs=5) as teacher,
    ):
        run = tw.score(student=student.url, teachers=[f"tuned={teacher.url}"], top_logprobs=5, **SMALL)
    tokens, prompt = run.tokens(), run.prompt_ids(0)
    ids = tokens.token_id.tolist()
    wholes = [
        [engine.model.next_logprobs(prompt + ids[:i]) for i in range(len(ids))]
        for engine in (student.engine, teacher.engine.adapted(next(iter(adapters), None)))
    ]
    for name, values in top_k_measures(*wholes, 5).items():
        assert tokens[name].tolist() == pytest.approx(values, abs=1e-4)


def test_a_recorded_reply_without_the_values_is_not_trusted_and_with_them_is_read():
    """The recording is of a request without chosen ids. Its own lists tell what the values would be."""
    asked = {"top_k": 2, "chosen_ids": [[28, 314], [260, 7042]]}
    values = np.array([[-1.13401, -1.26743], [-1.32519, -0.75648]], np.float32)
    with Replay("vllm/models", "vllm/token_route") as server:
        with pytest.raises(RequestFailed, match="no log-probs of the requested tokens"):
            scored(server, CAPITAL[:4], [314, 21285], **asked)
        server.exchanges["/inference/v1/generate"].reply[FIELD] = as_npy(values)
        result = scored(server, CAPITAL[:4], [314, 21285], **asked)
    assert result.logprob == pytest.approx([-1.26743, -16.72418], abs=1e-4)
    assert result.at_chosen_ids.tolist() == values.tolist()


def test_the_fake_answers_as_the_recording_does():
    real = recorded("vllm/token_route")
    parameters = real.request["sampling_params"] | {"prompt_logprob_token_ids": [[0]] * 5}
    with FakeVLLM(real.request["model"], token_route="open") as server:
        fake = send(server.url, real.path, real.request | {"sampling_params": parameters})
    assert fake.reply.keys() <= real.reply.keys()
    shapes = [
        (
            (reply["model"], reply["prompt_token_ids"], reply["choices"][0]["finish_reason"]),
            [entry and next(iter(entry)) for entry in reply["prompt_logprobs"]],
        )
        for reply in (real.reply, fake.reply)
    ]
    assert shapes[0] == shapes[1]


@pytest.mark.parametrize("fault", FAULTS)
def test_any_other_reply_is_an_error_and_is_noticed_in_preflight(fault):
    with FakeVLLM(token_route="open", tamper=FAULTS[fault]) as server:
        best = [np.argmax(server.engine.model.next_logprobs(PROMPT + RESPONSE[:i])) for i in range(2)]
        with pytest.raises(RequestFailed, match="wrong reply"):
            scored(server, top_k=1, chosen_ids=np.column_stack([best, RESPONSE]))
        info = describe(server, needs_chosen_ids=True)
    assert info.scores_chosen_ids is False
    assert "wrong reply" in info.why_no_chosen_ids


@pytest.mark.parametrize("route", ["absent", "closed"])
def test_without_the_route_the_run_goes_on_and_keeps_how_to_open_it(tiny_tokenizer, route):
    with (
        FakeVLLM(tiny_tokenizer, token_route=route) as server,
        pytest.warns(Warning, match="model's top tokens"),
    ):
        run = tw.score(student=server.url, teachers=["self"], top_logprobs=2, **SMALL)
    assert run.tokens().teacher_entropy.notna().all() and "reverse_kl" not in run.tokens()
    assert "--enable-scale-out" in run.provenance["student"]["why_no_chosen_ids"]


def test_the_reason_of_a_recorded_refusal_is_kept():
    with Replay("vllm/models", "vllm/err_chosen_ids_v1_runner") as server:
        assert "VLLM_USE_V2_MODEL_RUNNER=1" in describe(server, needs_chosen_ids=True).why_no_chosen_ids


def test_a_run_without_top_tokens_does_not_try_the_route(tiny_tokenizer):
    with FakeVLLM(tiny_tokenizer, token_route="open") as server:
        run = tw.score(student=server.url, teachers=["self"], **SMALL)
    assert all("prompt" in body for body in server.requests)
    assert run.provenance["student"]["scores_chosen_ids"] is None


def test_a_reply_from_the_base_is_no_score_of_the_adapter():
    with (
        FakeVLLM(
            token_route="open", adapters={"tuned": "/a"}, tamper=lambda r: r.update(model="base")
        ) as server,
        pytest.raises(RequestFailed, match="not come from the adapter tuned"),
    ):
        scored(server, chosen_ids=[[1], [2]], name="tuned")


def test_a_server_that_cannot_score_at_all_stops_the_run_before_sampling(tiny_tokenizer, monkeypatch):
    def refuse(body):
        message = "prompt_logprobs and prompt_logprob_token_ids are unsupported when lm_head LoRA is enabled"
        raise Refused({"error": {"message": f"{message} for the deployment."}})

    with FakeVLLM(tiny_tokenizer) as server, pytest.raises(tw.InputError, match="without LoRA on lm_head"):
        monkeypatch.setattr(server, "_choice", refuse)
        tw.score(student=server.url, teachers=["self"], **SMALL)
    assert all("prompt_logprobs" in body for body in server.requests)
