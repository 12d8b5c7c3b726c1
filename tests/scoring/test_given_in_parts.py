"""`--rollouts` on a run that is too large to hold."""

import hashlib
import json

import pytest

import tokenwin as tw
from tokenwin.run import stored
from tokenwin.run.parquet import RunFile
from tokenwin.run.records import Detail, Rollout
from tokenwin.scoring import runner

pytestmark = pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning")


@pytest.fixture
def held(monkeypatch):
    """How many rollouts each plan holds whole."""
    counts, preflight = [], runner.preflight

    async def counting(*arguments):
        plan = await preflight(*arguments)
        counts.append(sum(isinstance(entry, Rollout) for entry in plan.given or ()))
        return plan

    monkeypatch.setattr(runner, "preflight", counting)
    return counts


def digest(value):
    return hashlib.sha256(json.dumps(value, separators=(",", ":")).encode()).hexdigest()[:16]


@pytest.mark.parametrize("with_student", [True, False])
def test_in_place_and_in_parts_gives_the_same_run(score, serve, tmp_path, monkeypatch, held, with_student):
    path, reward = tmp_path / "run.parquet", lambda response, problem: (1, "Good")
    score(output=path, top_logprobs=3, n_samples_per_prompt=2, reward=reward)
    more = {"rollouts": path, "dataset": None, "teachers": [f"big={serve(salt=1).url}"], "top_logprobs": 3}
    more |= {"contexts": ["same_as_student", "sibling_solution"]} | (
        {} if with_student else {"student": None}
    )
    whole = score(**more)
    monkeypatch.setattr(stored, "SMALL_BYTES", 0)
    in_parts = score(**more, output=path)
    assert held == [0, 4, 0]
    assert in_parts.tokens().delta.notna().sum() == 4 * 3 * 3
    assert in_parts.tokens().equals(whole.tokens())
    assert in_parts.top_tokens().equals(whole.top_tokens())
    responses = [digest([rollout, "The answer<|im_end|>"]) for rollout in range(4)]
    assert in_parts.provenance["settings"]["rollouts_digest"] == digest(responses)


def test_preflight_reads_no_top_tokens(score, tmp_path, monkeypatch):
    score(output=tmp_path / "run.parquet", top_logprobs=3)
    monkeypatch.setattr(stored, "SMALL_BYTES", 0)
    details, read = set(), RunFile.read_group
    monkeypatch.setattr(RunFile, "read_group", lambda *given: details.add(given[2]) or read(*given))
    score(rollouts=tmp_path / "run.parquet", dataset=None, teachers=["b=self"], top_logprobs=3, dry_run=True)
    assert details == {Detail.LOGPROBS}


@pytest.mark.parametrize("tokenised", [True, False])
def test_only_text_is_held_and_a_data_set_reaches_it(
    score, tmp_path, monkeypatch, held, tiny_tokenizer, tokenised
):
    rows = [{"prompt": "What is it that we ask?", "response": "The answer"}]
    tw.load(rows, tiny_tokenizer if tokenised else None).save(tmp_path / "text.parquet")
    monkeypatch.setattr(stored, "SMALL_BYTES", 0)
    dataset = [{"question": "What is it that we ask?", "answer": "this"}]
    run = score(rollouts=tmp_path / "text.parquet", dataset=dataset, contexts=["answer_only"])
    assert held == [0 if tokenised else 1]
    assert run.rollouts().answer.tolist() == ["this"]
    assert run.tokens().delta.notna().all()
