"""A teacher with another tokenizer, from the request to the tables."""

import numpy as np
import pytest

import tokenwin as tw
from tests.fakes.models import OTHER_MERGES, write_tokenizer
from tests.fakes.tiny import EOS, chat, encode

pytestmark = pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning")


@pytest.fixture
def other(serve, tmp_path):
    return serve(write_tokenizer(tmp_path / "other", merges=OTHER_MERGES))


def expected(server, folder, text):
    return server.expected_logprobs(encode(folder, chat("Why?")), encode(folder, text))


def test_a_span_has_the_teachers_sum_minus_the_students(score, serve, other, tiny_tokenizer, tmp_path):
    # "4|2" is one token for the teacher, and so are the two bytes of "é".
    said = "The42é" + EOS
    student = serve(script=encode(tiny_tokenizer, said))
    with pytest.warns(tw.TokenwinWarning, match="other and the student have different tokenizers"):
        score(
            student=student.url,
            teachers=[other.url],
            dataset=["Why?"],
            top_logprobs=2,
            output=tmp_path / "r.jsonl",
        )
    run = tw.load(tmp_path / "r.jsonl")
    p, q = expected(student, tiny_tokenizer, said), expected(other, tmp_path / "other", said)
    deltas = [q[0] + q[1] - p[0], np.nan, q[2] - p[1] - p[2], np.nan, q[3] - p[3] - p[4], q[4] - p[5]]
    tokens = run.tokens()
    assert tokens.text.tolist() == ["The", "4", "2", "", "é", EOS]
    np.testing.assert_allclose(tokens.delta, deltas, atol=1e-5)
    np.testing.assert_allclose(tokens.student_logprob, p, atol=1e-6)
    assert tokens.reason.notna().tolist() == [False, True, False, True, False, False]
    assert "reverse_kl" not in tokens and "teacher_entropy" not in tokens
    assert run.prompt_ids(0, "other") == encode(tmp_path / "other", chat("Why?"))

    row = tw.summary(run).iloc[0]
    assert (row.n_tokens, row.n_unscored, row.n_joined, row.coverage) == (4, 2, 2, 1)
    assert row.mean_delta == pytest.approx((q.sum() - p.sum()) / 4, abs=1e-5)
    metrics = tw.metrics(run).set_index("metric").value
    gaps = np.exp([q[0] + q[1], q[2], q[3], q[4]]) - np.exp([p[0], p[1] + p[2], p[3] + p[4], p[5]])
    assert metrics["probability_gap"] == pytest.approx(gaps.mean(), abs=1e-6)
    assert np.isnan(metrics["top_overlap"])


def test_a_broken_character_is_null_and_lowers_the_coverage(score, serve, other, tiny_tokenizer):
    half = encode(tiny_tokenizer, "é")[:1]
    student = serve(script=[*encode(tiny_tokenizer, "x "), *half, *encode(tiny_tokenizer, EOS)])
    run = score(student=student.url, teachers=[other.url], dataset=["Why?"])
    assert run.tokens().delta.isna().tolist() == [False, False, True, False]
    assert run.tokens().reason[2] == "not aligned with the teacher's tokens"
    assert tw.summary(run).coverage[0] == 0.75


@pytest.mark.usefixtures("no_probes")
def test_stored_rollouts_need_no_student_and_a_second_call_does_nothing(
    score, other, tiny_tokenizer, tmp_path
):
    sampled = score(dataset=["Why?"], teachers=[], contexts=[])
    options = {"student": None, "dataset": None, "rollouts": sampled, "output": tmp_path / "run.parquet"}
    run = score(teachers=[other.url], **options)
    total = expected(other, tmp_path / "other", "The answer" + EOS).sum()
    assert run.tokens().teacher_logprob.sum() == pytest.approx(total, abs=1e-4)
    asked = len(other.requests)
    score(teachers=[other.url], **options)
    assert len(other.requests) == asked
