"""`--teacher-samples`: the teachers' own answers are graded, stored and summed up."""

import json
import re

import pytest
from aiohttp import web

import tokenwin as tw
from tests.fakes.sglang import is_scoring
from tests.fakes.tiny import EOS, decode, encode
from tokenwin.views.terminal.scored import print_saved_run

pytestmark = pytest.mark.usefixtures("no_probes")


def test_the_hinted_teacher_does_better(score, serve, tiny_tokenizer, tmp_path, capsys):
    def answer(prompt):
        return encode(tiny_tokenizer, ("7" if "7" in decode(tiny_tokenizer, prompt) else "123") + EOS)

    teacher, path = serve(script=answer), tmp_path / "run.jsonl"
    run = score(
        teachers=[teacher.url],
        contexts=["same_as_student", "answer_only"],
        dataset=[{"question": "Why?", "answer": 7}],
        reward=lambda response, problem: float(response == problem.answer),
        n_samples_per_prompt=2,
        teacher_samples=3,
        output=path,
    )
    assert len(teacher.sampling_requests) == 6
    assert tw.summary(run)[["teacher_accuracy", "teacher_length"]].to_numpy().tolist() == [[0, 4], [1, 2]]
    stored = [json.loads(line)["teacher_samples"] for line in path.read_text().splitlines()]
    assert [[sample["reward"] for sample in row] for row in stored] == [[1, 1, 1, 0, 0, 0]] * 2
    print_saved_run(path)
    assert re.search(
        r"(?s)own answers right.*same_as_student.* 0%.*answer_only.* 100%", capsys.readouterr().out
    )


@pytest.mark.parametrize("name", ["run.parquet", "run.jsonl"])
def test_the_text_is_stored_once_and_stays_out_of_the_index(
    score, serve, tiny_tokenizer, tmp_path, monkeypatch, name
):
    monkeypatch.setattr("tokenwin.run.stored.SMALL_BYTES", 0)
    monkeypatch.setattr("tokenwin.run.store.LARGE_JSONL_BYTES", 0)
    teacher = serve(script=encode(tiny_tokenizer, "So 7" + EOS))
    options = {"teachers": [f"big={teacher.url}"], "n_samples_per_prompt": 2}
    first = score(teacher_samples=1, output=tmp_path / name, **options)
    run = score(rollouts=first, dataset=None, teacher_samples=2, **options)
    assert len(teacher.sampling_requests) == 4
    assert {s.text for entry in first.contents.index for s in entry.teacher_samples} == {None}
    run.save(tmp_path / "copy.parquet")
    rows = tw.load(tmp_path / "copy.parquet").branches()[
        ["rollout", "position", "teacher", "text", "purpose"]
    ]
    assert rows.to_numpy().tolist() == [[i, 0, "big", "So 7" + EOS, "teacher_sample"] for i in (0, 0, 2, 2)]


def test_a_rerun_draws_only_the_missing_answer(score, serve, tmp_path):
    def fail_the_first(request, reply):
        return web.Response(status=400) if request is next(iter(teacher.sampling_requests), None) else None

    teacher = serve(tamper=fail_the_first)
    options = {"teachers": [teacher.url], "teacher_samples": 2, "n_samples_per_prompt": 3}
    with pytest.warns(tw.TokenwinWarning, match="^1 teacher sample missing"):
        score(output=tmp_path / "run.parquet", **options)
    run = score(output=tmp_path / "run.parquet", **options)
    assert len(teacher.sampling_requests) == 4 + 1
    assert [[s.n_tokens for s in record.teacher_samples] for record in run._records] == [[3, 3]] * 6


def test_the_answers_outlive_a_problems_first_rollout(score, student, serve, tmp_path):
    def fail_the_first(request, reply):
        return web.Response(status=400) if len(student.requests) == 1 and not is_scoring(request) else None

    student.tamper, teacher = fail_the_first, serve()
    options = {
        "teachers": [teacher.url],
        "teacher_samples": 1,
        "n_samples_per_prompt": 2,
        "dataset": ["Why?"],
    }
    with pytest.warns(tw.TokenwinWarning, match="1 rollout missing"):
        run = score(output=tmp_path / "run.parquet", concurrency=1, **options)
    assert tw.summary(run).teacher_length.tolist() == [3]
    run = score(output=tmp_path / "run.parquet", **options)
    assert len(teacher.sampling_requests) == 1
    assert [len(record.teacher_samples) for record in run._records] == [1, 1]


def test_with_rollouts_their_sampling_is_a_setting(score, serve, tmp_path):
    options = {"rollouts": score(), "teachers": [serve().url], "teacher_samples": 1}
    assert tw.summary(tw.score(output=tmp_path / "run.parquet", **options)).teacher_length[1] == 3
    with pytest.raises(tw.InputError, match=r"teacher_sampling\.temperature"):
        tw.score(output=tmp_path / "run.parquet", temperature=0.5, **options)
