"""Scoring against two real servers of one model. `pytest -s` shows the largest differences."""

import json

import numpy as np
import pytest

import tokenwin as tw
from tests.cli.in_process import run_command
from tests.fakes.plain_forward import PlainForward
from tests.fakes.recorded import RECORDED_MODEL
from tokenwin.backends.http import Http

pytestmark = pytest.mark.filterwarnings("ignore:.*length limit")
SMALL = {"max_problems": 2, "max_new_tokens": 24}


@pytest.mark.parametrize(("temperature", "chunk"), [(1, None), (0.7, None), (0.7, 7)])
def test_the_null_experiment_is_all_ties_from_two_real_passes(
    sglang_servers, monkeypatch, temperature, chunk
):
    asked, sampled, post = [], [], Http.post

    def counting(http, path, body, *rest):
        if "logprob_start_len" not in body:
            sampled.append(body)
        # What comes before is preflight's, and a check of the weights has no chat prompt.
        elif sampled and body["input_ids"][0] == sampled[0]["input_ids"][0]:
            asked.append(len(body["input_ids"]) - body["logprob_start_len"] - 1)
        return post(http, path, body, *rest)

    monkeypatch.setattr(Http, "post", counting)
    run = tw.score(
        student=sglang_servers[0],
        teachers=["self", sglang_servers[1]],
        contexts=["same_as_student"],
        temperature=temperature,
        score_chunk_tokens=chunk,
        **SMALL,
    )
    tokens = run.tokens()
    print("Largest delta:", tokens.delta.abs().groupby(tokens.teacher, observed=True).max().to_dict())
    assert set(tokens.winner) == {"tie"}
    assert tokens.delta.abs().max() < 1e-4
    assert sum(asked) == 3 * run.rollouts().n_tokens.sum()


def test_scores_agree_with_a_plain_forward_pass(sglang_servers):
    student, teacher = sglang_servers
    run = tw.score(student=student, teachers=[teacher], contexts=["answer_only"], temperature=0.7, **SMALL)
    plain, differences = PlainForward(RECORDED_MODEL), {"student": [], "teacher": []}
    for rollout, tokens in run.tokens().groupby("rollout"):
        for who, context in (("student", None), ("teacher", "answer_only")):
            expected = plain.logprobs(run.prompt_ids(rollout, context=context), tokens.token_id.tolist())
            differences[who].extend(tokens[f"{who}_logprob"] - expected)
    largest = {who: float(np.abs(values).max()) for who, values in differences.items()}
    print("Largest difference:", largest, "in", len(run.tokens()), "tokens")
    assert all(value < 1e-4 for value in largest.values())
    assert run.tokens().delta.abs().max() > 0.05  # the hint reached the teacher


def test_the_server_example(sglang_servers, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [{"question": f"What is {n} + 4?", "answer": f"Add 4 to {n}.\n#### {n + 4}"} for n in (2, 3, 5)]
    (tmp_path / "sums.jsonl").write_text("\n".join(map(json.dumps, rows)))
    student, teacher = (url.removeprefix("http://") for url in sglang_servers)
    options = "--dataset sums.jsonl --max-problems 2 --max-new-tokens 24"
    contexts = "--context answer_only --context same_as_student"
    scored = run_command(
        capsys, *f"score --student {student} --teacher {teacher} {options} {contexts}".split()
    )
    assert scored.code == 0, scored.stderr
    hinted, unhinted = tw.summary(tw.load("run.parquet")).itertuples()
    assert (hinted.teacher, hinted.context) == ("SmolLM2-135M-Instruct", "answer_only")
    assert hinted.tie_share < unhinted.tie_share == 1
    assert run_command(capsys, "plot", "--show-last-k-tokens", 64).code == 0
    assert (tmp_path / "token_winner_interactive.html").is_file()


def test_a_tokenizer_is_checked_against_that_of_the_server(sglang_servers, tiny_tokenizer):
    with pytest.raises(tw.InputError, match="not the tokenizer that the server"):
        tw.score(student=sglang_servers[0], tokenizer=tiny_tokenizer, dry_run=True)
