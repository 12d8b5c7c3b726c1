"""Weights that are swapped under one name never give two models under one label."""

import asyncio
import json
import shutil
import threading
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from aiohttp import web

import tokenwin as tw
from tests.cli.in_process import run_command
from tests.fakes.sglang import FakeSGLang
from tests.fakes.tiny import EOS, decode, encode
from tests.fakes.toy_model import ToyModel
from tests.fakes.vllm import FakeVLLM
from tokenwin.run import store

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(is not finished|lacks the results of a later|is down|Two passes|first token)"
)

SALTS = {"student": 0, "teacher": 1}
QUESTIONS = [f"What is {n}?" for n in range(12)]


class Served:
    """A fake server of either kind. `after(n, act)` acts once it has answered n requests about a problem."""

    def __init__(self, server, folder):
        self.server, self.engine, self.url, self.folder = server, server.engine, server.url, folder
        self.answered, self._acts = 0, {}
        server.tamper = self._tamper

    def after(self, n, act):
        self._acts[self.answered + n] = act

    def swap(self):
        self.engine.salt += 100

    def swap_back(self):
        self.engine.salt -= 100

    def _tamper(self, *sent):
        ids = sent[0].get("input_ids") or sent[0]["prompt_token_ids"]
        text = decode(self.folder, ids)
        if "What is" in text and "To solve" not in text:
            self.answered += 1
            self._acts.pop(self.answered, lambda: None)()


@pytest.fixture(params=[FakeSGLang, FakeVLLM])
def models(request, tiny_tokenizer):
    script = encode(tiny_tokenizer, "The answer" + EOS)
    with ExitStack() as stack:
        yield {
            role: Served(
                stack.enter_context(request.param(tiny_tokenizer, salt=salt, script=script)), tiny_tokenizer
            )
            for role, salt in SALTS.items()
        }


@pytest.fixture
def command(models, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("set.jsonl").write_text("".join(json.dumps({"question": q}) + "\n" for q in QUESTIONS))
    words = ["score", "--student", models["student"].url, "--teacher", f"big={models['teacher'].url}"]
    words += ["--dataset", "set.jsonl", "--concurrency", 1, "--retries", 1]
    return lambda *more: run_command(capsys, *words, *more)


def kept(models, path="run.parquet"):
    """How many samples and scores are stored, each being proven to come from the first weights."""
    counts = dict.fromkeys(["samples", *SALTS], 0)
    for record in tw.load(path)._records:
        for role, score in zip(SALTS, record.scores, strict=True):
            model = ToyModel(models[role].engine.vocab_size, SALTS[role])
            if score.logprob is not None:
                expected = model.logprobs(score.prompts[0].ids.tolist(), record.ids.tolist())
                np.testing.assert_allclose(score.logprob, expected, atol=1e-5)
                counts[role] += 1
            if role == "student":
                expected = model.logprobs(score.prompts[0].ids.tolist(), record.ids.tolist())
                np.testing.assert_allclose(record.sampler_logprob, expected, atol=1e-5)
                counts["samples"] += 1
    return counts


WHOLE = {"samples": 12, "student": 12, "teacher": 12}


@pytest.mark.slow
@pytest.mark.parametrize("role", SALTS)
def test_a_swap_while_busy_keeps_what_came_before_and_the_right_weights_finish_it(models, command, role):
    models[role].after(9, models[role].swap)
    done = command()
    assert done.code == 3
    assert "x weights changed" in done.stderr
    counts = kept(models)
    assert 4 <= counts["samples" if role == "student" else role] < 12
    refused = command()
    assert refused.code == 2
    assert f"other weights: the {role} " in refused.stderr
    models[role].swap_back()
    assert command().code == 0
    assert kept(models) == WHOLE


@pytest.mark.slow
@pytest.mark.parametrize("role", SALTS)
def test_a_restart_with_other_weights(models, command, role, monkeypatch):
    served = models[role]
    stopping = threading.Thread(target=served.server.stop)

    def once_down(message):
        stopping.join()
        served.swap()
        served.server.start()

    monkeypatch.setattr("tokenwin.backends.http.warn", once_down)
    served.after(9, stopping.start)
    done = command()
    assert (done.code, "x weights changed" in done.stderr) == (3, True)
    assert 0 < kept(models)[role] < 12


def test_a_teacher_that_is_swapped_while_it_waits(models, command):
    models["student"].after(1, models["teacher"].swap)
    assert command().code == 3
    assert kept(models) == WHOLE | {"teacher": 0}


def test_a_swap_between_two_rounds(models, command):
    Path("hint.j2").write_text("{{ question }} You said: {{ response }}")
    models["student"].after(24, models["teacher"].swap)  # the last request of the first round
    assert command("--context", "again=hint.j2").code == 3
    assert kept(models) == WHOLE | {"teacher": 0}


@pytest.mark.slow
@pytest.mark.parametrize("role", SALTS)
def test_a_swap_and_a_kill_leave_nothing_of_the_other_weights(models, command, role):
    """The run is ended at the first check after the swap, before it can learn of it."""
    served = models[role]

    def swap_and_end():
        served.swap()
        served.after(1, lambda: setattr(served.server, "api_key", "new"))

    served.after(8, swap_and_end)
    assert command("--score-concurrency", 4).code in (1, 3)
    assert 0 < sum(kept(models).values()) < 36
    served.server.api_key, served._acts = None, {}
    refused = command()
    assert (refused.code, "Serve the earlier weights" in refused.stderr) == (2, True)
    served.swap_back()
    assert command().code == 0
    assert kept(models) == WHOLE


@pytest.mark.slow
def test_overwrite_does_not_go_on_from_a_journal_of_other_weights(models, command):
    teacher = models["teacher"]
    teacher.swap()
    teacher.after(6, lambda: setattr(teacher.server, "api_key", "new"))
    assert command().code == 1
    teacher.server.api_key = None
    teacher.swap_back()
    assert command("--overwrite").code == 0
    assert kept(models) == WHOLE


@pytest.mark.slow
def test_an_overwrite_that_was_stopped_is_not_filled_from_the_output_of_other_weights(models, command):
    teacher = models["teacher"]
    assert command().code == 0
    teacher.swap()
    teacher.after(2, lambda: setattr(teacher.server, "api_key", "new"))
    assert command("--overwrite").code == 1
    teacher.server.api_key = None
    assert command().code == 2
    assert kept(models) == WHOLE


def test_new_weights_at_an_adapters_path(models, tmp_path):
    engine = models["teacher"].engine
    engine.adapters["tuned"] = "/runs/tuned"
    options = {"student": models["student"].url, "dataset": QUESTIONS[:1], "output": tmp_path / "run.jsonl"}
    tw.score(teachers=[f"tuned={models['teacher'].url}"], **options)
    engine.salt += 1
    with pytest.raises(tw.InputError, match="the teacher tuned has changed"):
        tw.score(teachers=[f"tuned={models['teacher'].url}"], **options)


def test_a_swap_that_is_undone_is_seen_during_a_long_request(score, student, monkeypatch):
    monkeypatch.setattr("tokenwin.scoring.weights.watch._STALE_SECONDS", 0.01)
    answer, seen = student.engine.answer, threading.Event()

    def swapped_for_the_first_sample(request):
        if request["sampling_params"]["max_new_tokens"] and len(student.sampling_requests) == 1:
            student.engine.salt = 9
        return answer(request)

    async def hold(request, reply):
        if request["sampling_params"]["max_new_tokens"]:
            await asyncio.to_thread(seen.wait, 30)
        elif student.engine.salt:
            student.engine.salt = 0
            seen.set()

    student.engine.answer, student.tamper = swapped_for_the_first_sample, hold
    (record,) = score(dataset=["Why?"])._records
    assert len(student.sampling_requests) == 2
    np.testing.assert_allclose(record.sampler_logprob, record.scores[0].logprob, atol=1e-6)


def test_a_teachers_samples_and_its_divergences(score, student, serve, tiny_tokenizer):
    teacher = serve(salt=1)

    def swap_at(server, when):
        server.tamper = lambda request, _: setattr(server.engine, "salt", 9) if when(request) else None

    options = {"teachers": [teacher.url], "dataset": ["Why?"]}
    swap_at(teacher, lambda request: request["sampling_params"]["max_new_tokens"])
    with pytest.warns(tw.TokenwinWarning, match="x weights changed"):
        (record,) = score(teacher_samples=1, **options)._records
    assert record.teacher_samples[0].n_tokens is None
    teacher.tamper = None
    swap_at(student, lambda request: "token_ids_logprob_rows" in request)
    with pytest.warns(tw.TokenwinWarning, match="x weights changed"):
        (record,) = score(top_logprobs=3, **options)._records
    assert record.scores[1].forward_kl is None


def test_a_reply_that_cannot_be_checked_is_missing(score, serve, tiny_tokenizer):
    def refuse_all_after_it(request, reply):
        if "Why?" in (text := decode(tiny_tokenizer, request["input_ids"])) and text.endswith(EOS):
            teacher.tamper = lambda request, reply: web.Response(status=400)

    teacher = serve(salt=1, tamper=refuse_all_after_it)
    with pytest.warns(tw.TokenwinWarning, match="1 score missing.*\n  1 x HTTP 400"):
        assert score(teachers=[teacher.url], dataset=["Why?"]).tokens().teacher_logprob.isna().all()


@pytest.mark.parametrize("role", SALTS)
def test_rollouts_take_no_scores_of_other_weights_under_their_labels(models, role):
    urls = {"student": models["student"].url, "teachers": [f"big={models['teacher'].url}"]}
    run = tw.score(dataset=[{"question": "Why?", "answer": "7"}], **urls)
    models[role].swap()
    with pytest.raises(tw.InputError, match=f"scored with other weights: the {role} "):
        tw.score(rollouts=run, contexts=["answer_only"], **urls)
    added = tw.score(rollouts=run, teachers=[f"new={models[role].url}"])
    assert set(added.provenance["fingerprints"]) == {"student", "teacher big", "teacher new"}


@pytest.mark.slow
def test_shards_of_other_weights_are_not_joined(models, command):
    for index in range(2):
        assert command("--shard", f"{index}/3", "--output", "shards").code == 0
    with pytest.warns(tw.TokenwinWarning, match="2/3 is absent"):
        assert len(tw.load("shards")) == 8
    models["teacher"].swap()
    assert command("--shard", "2/3", "--output", "shards").code == 0
    with pytest.raises(tw.InputError, match="the teacher big had other weights"):
        tw.load("shards")


def moving(by):
    """For `tamper`: adds `by(number of values)` to a pass's log-probs."""

    def tamper(request, reply):
        entries = reply["meta_info"]["input_token_logprobs"][1:]
        for entry, change in zip(entries, by(len(entries)), strict=True):
            entry[0] += change

    return tamper


def bfloat16_noise(seed):
    """A mean of about 0.02 nats, with single tokens near 0.5."""
    chance = np.random.default_rng(seed)
    return lambda n: (chance.standard_t(3, n) * 0.02).clip(-0.5, 0.5)


@pytest.mark.parametrize("noisy", ["always", "once the run has begun", "among our own requests"])
def test_noise_is_no_alarm(score, serve, tiny_tokenizer, tmp_path, noisy):
    noise, state = moving(bfloat16_noise(0)), {"begun": False, "in flight": 0}

    async def tamper(request, reply):
        is_work = decode(tiny_tokenizer, request["input_ids"]).endswith(EOS)
        state["begun"] |= is_work
        if is_work:
            state["in flight"] += 1
            await asyncio.sleep(0.01 * state["in flight"])
            state["in flight"] -= 1
        elif noisy == "among our own requests":  # the same batch each time, so the same values
            moving(bfloat16_noise(1) if state["in flight"] else np.zeros)(request, reply)
        elif noisy == "always" or state["begun"]:
            noise(request, reply)

    teacher = serve(salt=1, tamper=tamper)
    options = {"teachers": [teacher.url], "dataset": QUESTIONS, "n_samples_per_prompt": 3}
    for _ in range(2):
        assert score(output=tmp_path / "run.jsonl", **options).tokens().delta.notna().all()


def test_a_near_checkpoint_is_caught_on_a_quiet_server(score, serve, tmp_path):
    teacher = serve(salt=1)
    score(teachers=[teacher.url], output=tmp_path / "run.jsonl")
    teacher.tamper = moving(lambda n: np.resize([0.004, -0.004], n))
    with pytest.raises(tw.InputError, match=r"changed, by 0\.004 nats"):
        score(teachers=[teacher.url], output=tmp_path / "run.jsonl")


def test_a_model_in_this_process_is_checked_on_resume(tiny_model, tmp_path, monkeypatch):
    """Its weight version digests only samples of its files, so it can miss a change."""
    from safetensors.torch import load_file, save_file

    monkeypatch.setattr("tokenwin.backends.checkpoint._digest", lambda paths: "the same")
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    options = {"student": folder, "dataset": ["Why?"], "max_new_tokens": 2, "output": tmp_path / "run.jsonl"}
    for _ in range(2):
        with pytest.warns(tw.TokenwinWarning, match="length limit"):
            tw.score(**options)
    weights = {name: 1.1 * values for name, values in load_file(folder / "model.safetensors").items()}
    (folder / "model.safetensors").unlink()
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    with pytest.raises(tw.InputError, match="the student model has changed"):
        tw.score(**options)


def test_a_journal_from_before_fingerprints_goes_on_with_a_note(
    tiny_tokenizer, tmp_path, monkeypatch, capsys
):
    """An earlier version wrote it, and was stopped after three of the teacher's scores."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(Path(__file__).with_name("journal_before_fingerprints.bin"), "run.parquet.journal")
    shutil.copytree(tiny_tokenizer, "tiny")
    Path("one.py").write_text("def reward(response, problem): return 1")
    script = encode(tiny_tokenizer, "The answer" + EOS)
    with FakeSGLang("tiny", script=script) as student, FakeSGLang("tiny", script=script, salt=1) as teacher:
        options = {"student": student.url, "teachers": [f"big={teacher.url}"], "dataset": QUESTIONS[:4]}
        sampled = len(tw.load("run.parquet"))
        tw.score(output="run.parquet", reward="one.py:reward", **options)
    assert "no fingerprint of the teacher big (its log-probs on a fixed text), so" in capsys.readouterr().err
    assert len(student.sampling_requests) == 4 - sampled < 4
    assert kept({"student": student, "teacher": teacher}) == dict.fromkeys(WHOLE, 4)
    assert "fingerprints" in json.loads(next(store.read(Path("run.parquet"))).provenance)


def test_a_dry_run_tells_of_other_weights(models, command):
    assert command().code == 0
    models["teacher"].swap()
    refused = command("--dry-run")
    assert (refused.code, "the teacher big has changed" in refused.stderr) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize("role", SALTS)
@pytest.mark.parametrize("held_in", ["output", "rollouts"])
def test_a_run_without_fingerprints_is_checked_by_its_own_scores(models, command, role, held_in):
    assert command().code == 0
    records = list(store.read(Path("run.parquet")))
    for record in records:
        record.provenance = json.dumps(json.loads(record.provenance) | {"fingerprints": None})
    store.write(records[:-1], Path("run.parquet"))
    more = ["--rollouts", "run.parquet", "--top-logprobs", 3] if held_in == "rollouts" else []
    models[role].swap()
    refused = command(*more)
    assert (refused.code, f"other weights: the {role} " in refused.stderr) == (2, True)
    models[role].swap_back()
    assert command(*more).code == 0
