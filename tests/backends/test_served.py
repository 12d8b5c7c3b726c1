"""Choosing among the models and LoRA adapters of a server."""

import asyncio
import warnings
from contextlib import ExitStack

import pytest

import tokenwin as tw
from tests.backends.client import Replay, describe
from tests.fakes.background import DROP
from tests.fakes.models import CHAT_TEMPLATE, write_tokenizer
from tests.fakes.recorded import RECORDED_MODEL, recorded, send
from tests.fakes.sglang import FakeSGLang
from tests.fakes.tiny import decode
from tests.fakes.vllm import FakeVLLM

pytestmark = pytest.mark.filterwarnings("ignore:.*length limit")
ADAPTERS = {"org/other": "/adapters/other", "tuned": "/adapters/tuned"}
SMALL = {"contexts": ["same_as_student"], "dataset": ["Why?"], "max_new_tokens": 6, "retries": 0}
KINDS = {"sglang": FakeSGLang, "vllm": FakeVLLM, "router": lambda *a, **k: FakeSGLang(*a, router=True, **k)}


@pytest.fixture
def start(tiny_tokenizer):
    with ExitStack() as stack:
        yield lambda kind, folder=tiny_tokenizer, adapters=ADAPTERS, **options: stack.enter_context(
            KINDS[kind](folder, adapters=dict(adapters), **options)
        )


def expected(server, adapter, run):
    ids = run.tokens().drop_duplicates("position").token_id
    return server.engine.adapted(adapter).model.logprobs(run.prompt_ids(0), ids).tolist()


def cautions(**options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run = tw.score(**SMALL | options)
    return run, [str(w.message) for w in caught if "is used" in str(w.message)]


@pytest.mark.parametrize(
    "names", [("1.0.1/info_get_model_info", "lora/info_v1_models"), ("vllm/models_lora",)], ids=str
)
def test_a_recorded_adapter_is_described(names):
    with Replay(*names) as server:
        info = describe(server, "tuned")
    assert (info.base, info.tokenizer, info.alias) == (RECORDED_MODEL, RECORDED_MODEL, "tuned")
    assert info.name == f"{RECORDED_MODEL} + /adapters/tuned"


@pytest.mark.parametrize(
    ("kind", "name"),
    [("sglang", "lora/info_v1_models"), ("vllm", "vllm/models_lora")],
)
def test_the_fakes_list_adapters_as_the_recordings_do(start, kind, name):
    real = recorded(name).reply["data"]
    server = start(kind, RECORDED_MODEL, context_length=real[0]["max_model_len"])
    fake = {entry["id"]: entry for entry in send(server.url, "/v1/models").reply["data"]}
    assert fake == {entry["id"]: {key: entry[key] for key in fake["tuned"]} for entry in real}


def test_the_fake_refuses_an_unknown_adapter_as_the_recording_does(start):
    real = recorded("lora/error_unknown_adapter")
    fake = send(start("router", adapters=reversed(ADAPTERS.items())).url, real.path, real.request)
    assert (fake.status, fake.reply) == (real.status, real.reply)


@pytest.mark.parametrize("kind", KINDS)
def test_the_base_and_its_adapters_take_part_in_one_run(start, kind, tiny_tokenizer):
    server = start(kind)
    teachers = [f"{name}={server.url}" for name in (tiny_tokenizer, "org/other")]
    run, warned = cautions(student=f"tuned={server.url}", teachers=[*teachers, "self"])
    by_teacher = dict(list(run.tokens().groupby("teacher", observed=True)))
    for teacher, adapter in {str(tiny_tokenizer): None, "org/other": "org/other", "self": "tuned"}.items():
        assert by_teacher[teacher].student_logprob.tolist() == expected(server, "tuned", run)
        assert by_teacher[teacher].teacher_logprob.tolist() == expected(server, adapter, run)
    assert len({str(expected(server, adapter, run)) for adapter in (None, *ADAPTERS)}) == 3
    sampled = [body for body in server.requests if "top_p" in body.get("sampling_params", body)]
    assert [body.get("lora_path") or body.get("model") for body in sampled] == ["tuned"]
    assert run.provenance["student"]["base"] == str(tiny_tokenizer)
    assert not warned


@pytest.mark.parametrize(
    ("kind", "label"), [(kind, "tunde=") for kind in KINDS] + [("sglang", ""), ("vllm", "")]
)
def test_where_none_is_named_the_base_is_taken_and_that_is_said(start, kind, label, tiny_tokenizer):
    server = start(kind)
    run, (warning,) = cautions(student=label + server.url, teachers=["self"])
    assert run.tokens().student_logprob.tolist() == expected(server, None, run)
    assert f"{tiny_tokenizer} is used. It also has org/other, tuned." in warning
    assert ("has no model called tunde" in warning) == bool(label)


@pytest.mark.parametrize("kind", KINDS)
def test_on_a_server_of_one_model_a_name_is_only_a_label(start, kind, tiny_tokenizer):
    server = start(kind, adapters={})
    run, warned = cautions(student=server.url, teachers=[f"tuned={server.url}"])
    assert (set(run.tokens().teacher), set(run.tokens().delta), warned) == ({"tuned"}, {0}, [])
    settings = run.provenance["settings"]["teachers"]["tuned"]["same_as_student"]
    version = None if kind == "vllm" else "default"
    assert (settings["model"], settings["weight_version"]) == (str(tiny_tokenizer), version)


def test_several_names_of_one_model_are_no_cause_for_a_warning():
    with Replay("vllm/models") as server, warnings.catch_warnings():
        warnings.simplefilter("error")
        listed = server.exchanges["/v1/models"].reply["data"]
        listed.append(listed[0] | {"id": "short"})
        assert [describe(server, name).alias for name in (None, "short")] == [RECORDED_MODEL, "short"]


@pytest.mark.parametrize("kind", ["sglang", "vllm"])
@pytest.mark.parametrize("now", [{}, {"tuned": "/adapters/newer"}], ids=["base", "another"])
def test_resuming_and_rescoring_notice_a_swap(start, kind, now, tmp_path):
    server = start(kind)
    options = {"student": f"tuned={server.url}", "teachers": ["self"], "contexts": ["same_as_student"]}
    run = tw.score(**SMALL | options, output=tmp_path / "run.parquet")
    assert len(tw.score(**SMALL | options, output=tmp_path / "run.parquet")) == 1
    server.engine.adapters = now
    with pytest.raises(tw.InputError, match="other settings"):
        tw.score(**SMALL | options, output=tmp_path / "run.parquet")
    with pytest.raises(tw.InputError, match=r"come from .*/adapters/tuned"):
        tw.score(**options, rollouts=run)


@pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning")
@pytest.mark.parametrize(
    ("now", "reason"),
    [(ADAPTERS, None), ({}, "no longer has tuned"), ({"tuned": "/adapters/newer"}, "now has .*newer")],
)
def test_after_a_restart_only_a_changed_adapter_is_given_up(start, tiny_tokenizer, now, reason):
    def restart_while_the_base_samples(body, reply):
        if len(server.sampling_requests) == 1 and body in server.sampling_requests:
            server.engine.adapters = now
            return DROP
        return None

    server = start("sglang", tamper=restart_while_the_base_samples)
    run = tw.score(student=server.url, teachers=[f"tuned={server.url}"], **SMALL | {"retries": 1})
    tokens = run.tokens()
    assert tokens.student_logprob.tolist() == expected(server, None, run)
    if reason:
        assert tokens.teacher_logprob.isna().all()
        assert tokens.reason.str.match(f"weights changed: the server {reason}").all()
    else:
        assert tokens.teacher_logprob.tolist() == expected(server, "tuned", run)


def test_the_models_of_one_server_share_its_limits(start):
    busy, most = set(), []

    async def slowly(body, reply):
        busy.add(id(body))
        most.append(len(busy))
        await asyncio.sleep(0.02)
        busy.remove(id(body))

    server = start("sglang")
    run = tw.score(student=f"tuned={server.url}", **SMALL | {"contexts": []}, n_samples_per_prompt=4)
    server.tamper = slowly
    teachers = [f"org/other={server.url}", f"tuned={server.url}"]
    tw.score(rollouts=run, teachers=teachers, score_concurrency=2)
    assert max(most) == 2


@pytest.mark.parametrize("kind", ["sglang", "vllm"])
@pytest.mark.parametrize("has_own", [True, False])
def test_an_adapters_folder_may_bring_its_chat_template(start, kind, has_own, tmp_path, tiny_tokenizer):
    if has_own:
        write_tokenizer(tmp_path, template="Tuned. " + CHAT_TEMPLATE)
        (tmp_path / "config.json").unlink()
    server = start(kind, adapters={"tuned": str(tmp_path)})
    run = tw.score(student=f"tuned={server.url}", teachers=["self"], **SMALL)
    assert decode(tiny_tokenizer, run.prompt_ids(0)).startswith("Tuned. ") == has_own


def test_an_adapter_as_teacher_takes_the_padded_ids_of_its_base(start, tmp_path):
    server = start("sglang", write_tokenizer(tmp_path, vocab_size=320), script=[5, 319, 7])
    run, _ = cautions(student=server.url, teachers=[f"tuned={server.url}"])
    assert run.tokens().teacher_logprob.tolist() == expected(server, "tuned", run)


def test_an_adapter_that_leaks_into_its_base_is_noticed(start, no_fingerprints):
    """As on vLLM 0.32's CPU build, where it takes a shared batch; here, any earlier request."""

    def leak(choice):
        *earlier, body = server.requests
        if body["model"] != "tuned" and any(other["model"] == "tuned" for other in earlier):
            for entry in filter(None, choice.get("prompt_logprobs", ())):
                next(iter(entry.values()))["logprob"] -= 0.25

    server = start("vllm", alias="base", tamper=leak)
    with pytest.warns(tw.TokenwinWarning, match=r"Two passes of base .* 0\.25 .*applies an adapter"):
        tw.score(student=f"tuned={server.url}", teachers=[f"base={server.url}"], **SMALL)
