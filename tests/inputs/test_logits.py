"""`from_arrays`, given logits or log-probs over the vocabulary."""

import tracemalloc

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy.special import entr, log_softmax, softmax

import tokenwin as tw

RNG = np.random.default_rng(0)
IDS = RNG.integers(12, size=(2, 5))
STUDENT, TEACHER = RNG.integers(-100, 100, size=(2, 2, 5, 12)) / 16  # exact in bfloat16


def sampled(logits, ids=IDS):
    return np.take_along_axis(log_softmax(logits, -1), ids[..., None], -1).ravel()


@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        np.float16,
        np.ndarray.tolist,
        lambda logits: log_softmax(logits, -1),
        torch.tensor,
        lambda logits: torch.tensor(logits, dtype=torch.bfloat16, requires_grad=True),
        lambda logits: list(torch.tensor(logits).half()),
        lambda logits: [tuple(row) for row in torch.tensor(logits, dtype=torch.bfloat16)],
    ],
)
def test_any_form_gives_the_models_own_distributions(form):
    given = STUDENT.copy()
    run = tw.from_arrays(IDS, form(given), form(TEACHER), top_logprobs=3)
    tokens, top = run.tokens(), run.top_tokens()
    assert_allclose(tokens.student_logprob, sampled(STUDENT), atol=1e-6)
    assert_allclose(tokens.teacher_logprob, sampled(TEACHER), atol=1e-6)
    assert_allclose(tokens.student_entropy, entr(softmax(STUDENT, -1)).sum(-1).ravel(), atol=1e-6)
    for model, logits in (("student", STUDENT), ("teacher", TEACHER)):
        wanted = log_softmax(logits, -1)
        assert_allclose(top[f"{model}_logprob"], wanted[top.rollout, top.position, top.token_id], atol=1e-6)
        listed = top.dropna(subset=f"{model}_rank").sort_values(["rollout", "position", f"{model}_rank"])
        assert_allclose(listed[f"{model}_logprob"], -np.sort(-wanted)[..., :3].ravel(), atol=1e-6)
    assert_array_equal(given, STUDENT)


def test_ragged_responses_equal_padded_ones_whatever_the_padding_holds():
    mask = np.arange(5) < np.array([[5], [2]])
    padded = [np.where(mask[..., None], logits, np.nan) for logits in (STUDENT, TEACHER)]
    ragged = [[rows[0], rows[1, :2]] for rows in (IDS, STUDENT, TEACHER)]
    one, other = tw.from_arrays(np.where(mask, IDS, -100), *padded, mask=mask), tw.from_arrays(*ragged)
    assert one.rollouts().n_tokens.tolist() == [5, 2]
    assert_frame_equal(one.with_loss("trl-gkd").tokens(), other.with_loss("trl-gkd").tokens())


def test_one_flat_response_and_an_empty_one():
    flat = tw.from_arrays(IDS[0], STUDENT[0], TEACHER[0]).with_loss("trl-gkd").tokens()
    both = tw.from_arrays(*([rows[0], rows[1, :0]] for rows in (IDS, STUDENT, TEACHER))).with_loss("trl-gkd")
    assert_allclose(flat.delta, (sampled(TEACHER) - sampled(STUDENT))[:5], atol=1e-5)
    assert_array_equal(both.tokens().push, flat.push)


@pytest.mark.parametrize("loss", ["slime", "trl-gkd"])
def test_a_tools_tokens_have_no_values(loss):
    student = STUDENT[0].copy()
    student[2] = np.nan
    run = tw.from_arrays(IDS[0], student, TEACHER[0], mask=[1, 1, 0, 1, 1]).with_loss(loss)
    for column in ("student_logprob", "student_entropy", "loss", "push", "clipped", "left_out"):
        assert run.tokens()[column].isna().tolist() == [False, False, True, False, False]
    assert set(run.top_tokens().position) == {0, 1, 3, 4}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("never", [-np.inf, -1e9, np.finfo(np.float64).min])
@pytest.mark.parametrize("wider", [0, 1])
def test_a_vocabulary_with_masked_padding_equals_one_without(wider, never):
    models = [STUDENT, TEACHER]
    models[wider] = np.pad(models[wider], [(0, 0), (0, 0), (0, 4)], constant_values=never)
    found, wanted = (
        tw.from_arrays(IDS, *logits).with_loss("trl-gkd").tokens()[["delta", "loss", "push", "left_out"]]
        for logits in (models, (STUDENT, TEACHER))
    )
    assert_allclose(found, wanted, atol=1e-6, equal_nan=False)


def test_probability_on_ids_that_the_other_model_lacks_is_left_out():
    wider = np.pad(TEACHER, [(0, 0), (0, 0), (0, 4)])
    tokens = tw.from_arrays(IDS, STUDENT, wider).with_loss("trl-gkd").tokens()
    assert_allclose(tokens.teacher_logprob, sampled(wider), atol=1e-6)
    assert_allclose(tokens.left_out, softmax(wider, -1)[..., 12:].sum(-1).ravel(), atol=1e-6)


def test_logits_of_one_model_alone():
    run = tw.from_arrays(IDS, STUDENT, sampled(TEACHER).reshape(2, 5))
    assert_allclose(run.with_loss("slime").tokens().loss, sampled(STUDENT) - sampled(TEACHER), atol=1e-5)
    with pytest.raises(tw.InputError, match="Give from_arrays their logits, and top_logprobs=100"):
        run.with_loss("sdpo")


@pytest.mark.parametrize(
    ("changed", "complaint"),
    [
        ({"student_logprobs": STUDENT[..., :3]}, "has 3 values per token, but there is an id"),
        ({"teacher_logprobs": TEACHER[:, :4]}, "teacher_logprobs has 4 values for 5 tokens"),
        ({"teacher_logprobs": TEACHER[..., :1]}, r"has the shape \(5, 1\)"),
        ({"teacher_logprobs": TEACHER[:, :, None]}, r"has the shape \(5, 1, 12\)"),
        ({"teacher_logprobs": {"big": TEACHER * np.nan}}, r"\['big'\] holds NaN.* at position 0"),
        ({"student_logprobs": STUDENT - np.inf}, "only -inf at position 0"),
        ({"student_logprobs": [[[0, 1], [0]]] * 2}, "a row of logits per token"),
        ({"top_logprobs": -1}, "top_logprobs must be"),
        ({"temperature": -1}, "temperature must be"),
        ({"top_p": 0}, "top_p must be"),
    ],
)
def test_bad_input_is_named(changed, complaint):
    with pytest.raises(tw.InputError, match=complaint):
        tw.from_arrays(
            **{"token_ids": IDS, "student_logprobs": STUDENT, "teacher_logprobs": TEACHER} | changed
        )


@pytest.mark.slow
def test_the_logits_are_never_copied_whole():
    logits = np.broadcast_to(RNG.normal(size=50_000).astype(np.float32), (600, 50_000))  # 120 MB, if copied
    tracemalloc.start()
    try:
        run = tw.from_arrays(np.arange(600), logits, logits)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 60e6
    assert_allclose(run.tokens().student_logprob, log_softmax(logits[0])[:600], atol=1e-5)


@pytest.mark.filterwarnings("error::tokenwin.TokenwinWarning")
@pytest.mark.parametrize("names", [list(range(6)), torch.arange(6), np.array(list("abcdef"))])
def test_runs_given_the_same_problems_share_them(names, tmp_path, tiny_tokenizer):
    def made(order):
        values = -np.ones((6, 2)), -np.arange(12).reshape(6, 2)[order]
        given = {"problems": [names[i] for i in order], "tokenizer": tiny_tokenizer}
        return tw.from_arrays([[5, 6]] * 6, *values, **given)

    made([5, 4, 3, 2, 1, 0]).save(tmp_path / "other.parquet")
    table = tw.compare([made([0, 1, 2, 3, 4, 5]), tw.load(tmp_path / "other.parquet")])
    row = table.query("run == 'run 1' and metric == 'mean_delta'").iloc[0]
    assert (row.n_shared, row.difference, row.difference_high) == (6, 0, 0)


def test_runs_given_no_problems_share_none():
    run = tw.from_arrays(IDS, STUDENT, TEACHER)
    with pytest.warns(tw.TokenwinWarning, match="share no problem"):
        tw.compare([run, run])


def test_a_real_sized_vocabulary_gives_the_true_top_tokens():
    logits = RNG.normal(0, 3, (9, 50_021)).astype(np.float32)
    logits[0, -5:] += 30  # the best may be the very last ids, or all be neighbours
    logits[1, 300:330] += 30
    run = tw.from_arrays(np.arange(9), torch.tensor(logits), torch.tensor(logits))
    top = run.top_tokens().dropna(subset="student_rank").sort_values(["position", "student_rank"])
    assert_array_equal(top.token_id, np.argsort(-logits)[:, :20].ravel())
    exact = log_softmax(logits.astype(float), -1)
    assert_allclose(run.tokens().student_logprob, exact.diagonal(), atol=1e-5)
    assert_allclose(run.tokens().student_entropy, entr(np.exp(exact)).sum(-1), atol=1e-5)
