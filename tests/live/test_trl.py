"""The logger inside TRL's own trainers, on tiny models with random weights. `-s` prints the errors."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import tokenwin as tw
from tests.fakes.models import write_model
from tokenwin.run.records import STUDENT_PAIR, Detail

pytestmark = pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning")
ROOT = Path(__file__).parents[2]
OFFLINE = os.environ | {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "TRL_EXPERIMENTAL_SILENCE": "1",
}
STOPS = range(200, 225)
GOLD = tw.Loss(beta=0.5, temperature=0.9)
LOSSES = {
    "distillation": "trl-distillation",
    "distillation-hot": tw.Loss(beta=0.3, temperature=1.5),
    "compact": "trl-distillation",
    "lora": "trl-distillation",
    "gkd": "trl-gkd",
    "sdft": "trl-sdft",
    "sdft-hot": tw.Loss(beta=0.5, top_k=100, tail="renorm", temperature=1.5, mean="sequence"),
}
MIXED = {"gkd-mixed": "trl-gkd", "gkd-teachers-text": "trl-gkd"}
OTHERS = ("gold", "gold-mixed", "bf16", "two-teachers", "sdpo", "sdpo-sampled", "sampled", "broken", "sft")


def write_models(folder):
    """They stop often, so that responses differ in length. Dropout would show a second forward pass."""
    for seed, name in enumerate(("student", "teacher")):
        path = write_model(folder / name, seed=seed)
        config = json.loads((path / "config.json").read_text())
        (path / "config.json").write_text(json.dumps(config | {"attention_dropout": 0.1}))
        stops = {"eos_token_id": [config["eos_token_id"], *STOPS], "pad_token_id": config["pad_token_id"]}
        (path / "generation_config.json").write_text(json.dumps(stops))
    return folder


def python(*words):
    done = subprocess.run([sys.executable, *map(str, words)], env=OFFLINE, cwd=ROOT, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-4000:]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_models(tmp_path_factory.mktemp("trl"))
    python("-m", "tests.live.trl_training", folder)
    return folder


def results(folder, case, which="logged"):
    return json.loads((folder / f"{case}.json").read_text())[which]


def assert_same_losses(folder, case, found, steps=(0, 1, 2)):
    """TRL numbers an update from 1, and the log by the updates before it."""
    reported = {line["step"] - 1: line["loss"] for line in results(folder, case)["history"]}
    assert sorted(found) == list(steps)
    error = max(abs(found[step] - reported[step]) for step in steps)
    print(f"\n{case}: TRL {[round(reported[s], 4) for s in steps]}, largest error {error:.1e}")
    assert error < 1e-4 and max(abs(reported[step]) for step in steps) > 0.005


def mean_losses(run, loss):
    steps = map(int, run.rollouts().step.unique())
    return {s: tw.summary(run.where(f"step == {s}").with_loss(loss)).mean_loss.item() for s in steps}


def tokens_by_step(run):
    tokens, steps = run.tokens(), run.rollouts().set_index("rollout").step
    return tokens.groupby(tokens.rollout.map(steps))


@pytest.mark.parametrize("case", [*LOSSES, *MIXED, *OTHERS])
def test_training_is_the_same_with_the_logger(folder, case):
    plain, logged = results(folder, case, "plain"), results(folder, case)
    assert plain["before"] == logged["before"] != logged["after"] == plain["after"]
    assert plain["random"] == logged["random"]
    assert len(logged["warnings"]) == (case in ("broken", "sft"))


@pytest.mark.parametrize("case", LOSSES)
def test_the_loss_from_the_log_is_trls(folder, case):
    run = tw.load(folder / case)
    assert run.with_loss(LOSSES[case]).tokens().left_out.max() == 0
    assert_same_losses(folder, case, mean_losses(run, LOSSES[case]))


@pytest.mark.parametrize("case", [*LOSSES, "gold", "sdpo", "sdpo-sampled", "two-teachers"])
def test_every_training_rollout_is_logged_with_its_prompt_and_end(folder, case):
    run = tw.load(folder / case)
    table, tokens = run.rollouts().set_index("rollout"), run.tokens().drop_duplicates(["rollout", "position"])
    assert table.groupby("step").size().tolist() == [8, 8, 8]
    assert table.question.str.fullmatch(r"What is (1\+)*\d+\?").all()  # and not the evaluation's
    is_stop = tokens.token_id.isin(STOPS) | (tokens.text == "<|im_end|>")
    assert (is_stop.groupby(tokens.rollout).last() == (table.finish == "stop")).all()
    assert is_stop.sum() == (table.finish == "stop").sum()
    assert set(table.finish) == {"stop", "length"}
    assert (table.n_tokens[table.finish == "length"] == 12).all() and table.n_tokens.nunique() > 2


def test_the_logprobs_are_the_models_own(folder):
    """At a temperature of 1.5, and for the very token: a loss over the vocabulary would not see a shift."""
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder / "teacher")
    for case in ("distillation-hot", "gkd", "gold"):
        assert_logprobs(model, tw.load(folder / case), teacher=True)
    model = AutoModelForCausalLM.from_pretrained(folder / "student")
    assert_logprobs(model, tw.load(folder / "sdft-hot").where("step == 0"), teacher=False)


def assert_logprobs(model, run, *, teacher):
    for entry in run.contents.index:
        record = entry.read(Detail.AMOUNTS)
        prompt = record.score(STUDENT_PAIR).prompts[0].ids.tolist()
        with torch.no_grad():
            logits = model(torch.tensor([prompt + record.ids.tolist()])).logits[0, len(prompt) - 1 : -1]
        expected = logits.log_softmax(1)[range(record.n_tokens), record.ids.tolist()]
        assert record.scores[teacher].logprob == pytest.approx(expected.numpy(), abs=1e-3)


@pytest.mark.parametrize("case", MIXED)
def test_only_the_students_own_samples_are_logged(folder, case):
    sampled = results(folder, case)["sampled"]
    assert 0 < len(sampled) < 8
    assert_same_losses(folder, case, mean_losses(tw.load(folder / case), MIXED[case]), sampled)


@pytest.mark.parametrize("case", ["gold", "gold-mixed"])
def test_gold(folder, case):
    """TRL divides by the tokens of the dataset's answers, and not by those that the student sampled."""
    facts, sums = results(folder, case), tokens_by_step(tw.load(folder / case).with_loss(GOLD)).loss.sum()
    found = {step: total / facts["divisors"][step] for step, total in sums.items()}
    assert 0 < len(facts["sampled"]) < 8
    assert_same_losses(folder, case, found, facts["sampled"])


def test_in_mixed_precision(folder):
    """TRL rounds the heads to bfloat16, and the logger does not."""
    tokens = tw.load(folder / "bf16").with_loss("trl-distillation").tokens()
    assert tokens.loss.mean() == pytest.approx(tokens.trainer_loss.mean(), rel=0.005)


def test_each_rollout_has_its_own_teacher(folder):
    run = tw.load(folder / "two-teachers")
    for entry, question in zip(run.contents.index, run.rollouts().question, strict=True):
        assert [s.teacher for s in entry.scores] == [None, "maths" if int(question[-2]) % 2 else "itself"]
    found = tokens_by_step(run.with_loss("trl-distillation")).loss.mean().to_dict()
    assert_same_losses(folder, "two-teachers", found)


def test_sdpo(folder):
    """A response with nothing to learn from has no teacher's values, and counts as 0 in TRL's mean."""
    run = tw.load(folder / "sdpo")
    found = {s: t.groupby("rollout").loss.mean().sum() / 8 for s, t in tokens_by_step(run.with_loss("sdpo"))}
    assert_same_losses(folder, "sdpo", found)
    rewards = [line["self_distillation/reward_mean"] for line in results(folder, "sdpo")["history"]]
    assert run.rollouts().groupby("step").reward.mean().tolist() == pytest.approx(rewards)


def test_sdpo_on_the_sampled_token(folder):
    """TRL reports the surrogate, k1 times the log-prob, and not k1."""
    found = {
        step: (tokens.loss * tokens.student_logprob).groupby(tokens.rollout).mean().sum() / 8
        for step, tokens in tokens_by_step(tw.load(folder / "sdpo-sampled").with_loss("slime"))
    }
    assert_same_losses(folder, "sdpo-sampled", found)


def test_the_scalars_reach_trls_own_log(folder):
    for line in results(folder, "distillation")["history"]:
        assert line["tokenwin/rollouts"] == 8
        assert line["tokenwin/length"] == pytest.approx(line["completions/mean_length"])
        assert line["tokenwin/values/trainer_loss"] == pytest.approx(line["loss"], abs=1e-4)


def test_a_sample_takes_from_every_micro_batch(folder):
    """TRL sorts a step's responses by length, so the first micro-batch has the shortest."""
    sample, whole = (tw.load(folder / case).rollouts() for case in ("sampled", "distillation"))
    assert sample.groupby("step").size().to_dict() == {0: 4, 2: 4}
    shorter = set(whole.query("step == 0").question[:4])
    assert sample.query("step == 0").question.isin(shorter).sum() == 2
    assert ["tokenwin/length" in line for line in results(folder, "sampled")["history"]] == [True, False] * 2


def test_another_trainer_is_told_what_to_do(folder):
    (warning,) = results(folder, "sft")["warnings"]
    assert "not SFTTrainer" in warning and "GKDTrainer" in warning


def test_two_ranks(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        where = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}", "--nproc-per-node=2"]
    python(
        "-m",
        "torch.distributed.run",
        *where,
        "-m",
        "tests.live.trl_training",
        write_models(tmp_path),
        "distillation",
    )
    run = tw.load(tmp_path / "distillation")
    assert run.rollouts().groupby("step").size().tolist() == [16] * 3
    assert_same_losses(tmp_path, "distillation", mean_losses(run, "trl-distillation"))
    assert results(tmp_path, "distillation")["after"] == results(tmp_path, "distillation", "plain")["after"]


def test_the_script(tmp_path):
    models = [word for name in ("student", "teacher") for word in (f"--{name}", tmp_path / name)]
    python("scripts/distil.py", write_models(tmp_path) / "log", *models, "--steps", 2)
    table = tw.load(tmp_path / "log").rollouts()
    assert table.groupby("step").size().tolist() == [4, 4] and table.problem.nunique() == 4
