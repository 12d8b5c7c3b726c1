"""`loss` and `push` against torch autograd on the whole logits."""

from functools import partial
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import tokenwin as tw
from tests.run import trainers
from tests.run.trainers import TRAINERS, autograd
from tokenwin.run.loss import PRESETS

pytestmark = pytest.mark.filterwarnings("ignore:You are importing from 'trl.experimental'")

N, VOCABULARY, TOLERANCE = 120, 300, 1e-5
WHOLE = ["trl-distillation", "trl-gkd", "opsd", "opsd-clipped"]
TOP_K = {"verl-topk": 32, "trl-sdft": 100, "sdpo": 100}


def logits(seed=0):
    """Flat to peaked positions, near and far teachers, and every fourth token drawn from anywhere."""
    rng = np.random.default_rng(seed)
    student = rng.normal(size=(N, VOCABULARY)) * rng.choice([0.5, 2, 4, 8], (N, 1))
    teacher = student + rng.normal(size=student.shape) * rng.choice([0.05, 0.5, 2, 6], (N, 1))
    ids = (student + rng.gumbel(size=student.shape)).argmax(1)
    ids[::4] = rng.integers(VOCABULARY, size=N // 4)
    return student, teacher, ids


def errors(loss, trainer, k, arrays=None):
    """`tokens()`, and each position's largest error in its loss, its push or a push on an alternative."""
    student, teacher, ids = arrays or logits()
    run = tw.from_arrays(ids, student, teacher, top_logprobs=k).with_loss(loss)
    terms, pushes = autograd(trainer, student, teacher, ids)
    tokens = run.tokens()
    # A float32 above 10 does not hold five decimals.
    worst = np.abs(
        [
            (tokens.loss - terms) / np.maximum(np.abs(terms) / 10, 1),
            tokens.push - pushes[np.arange(len(ids)), ids],
        ]
    ).max(0)
    if k:
        top = run.top_tokens()
        np.maximum.at(worst, top.position, np.abs(top.push - pushes[top.position, top.token_id]))
    return tokens, worst


def assert_exact(loss, trainer, k, arrays=None):
    tokens, worst = errors(loss, trainer, k, arrays)
    assert_array_equal(tokens.left_out, 0)
    assert worst.max() < TOLERANCE
    return tokens


def test_every_preset_has_a_reference():
    assert list(PRESETS) == list(TRAINERS)


@pytest.mark.parametrize(
    ("name", "k"),
    [*product(TRAINERS, [VOCABULARY]), *product(["slime", "tinker", "verl"], [0, 5]), *TOP_K.items()],
)
def test_a_preset_is_exact_given_the_tokens_that_it_needs(name, k):
    assert_exact(name, TRAINERS[name], k)


def test_the_sampled_tokens_include_some_outside_both_lists():
    student, teacher, ids = logits()
    top = tw.from_arrays(ids, student, teacher, top_logprobs=100).top_tokens()
    assert 10 < (~top.groupby("position").sampled.any()).sum() < N / 2


@pytest.mark.parametrize("beta", [0, 0.3, 1])
@pytest.mark.parametrize("top_of", ["student", "teacher"])
@pytest.mark.parametrize(("tail", "temperature"), [("drop", 1), ("renorm", 1), ("renorm", 0.7)])
def test_a_loss_on_fewer_tokens_than_are_stored(beta, top_of, tail, temperature):
    fields = {"beta": beta, "top_k": 4, "top_of": top_of, "tail": tail, "temperature": temperature}
    assert_exact(tw.Loss(**fields), partial(trainers.divergence, **fields), 6)


@pytest.mark.parametrize(
    ("beta", "top_of"), [(0, "teacher"), (0.3, "teacher"), (0.3, "student"), (1, "student")]
)
def test_a_bucket_for_the_other_tokens(beta, top_of):
    fields = {"beta": beta, "top_k": 4, "top_of": top_of}
    assert_exact(tw.Loss(**fields), partial(trainers.divergence, **fields), 6)


@pytest.mark.parametrize(
    ("loss", "trainer"),
    [
        (tw.Loss("k2"), trainers.k2),
        (tw.Loss("k1", discount=0.5), partial(trainers.k1, discount=0.5)),
    ],
)
def test_other_losses_on_the_sampled_token(loss, trainer):
    assert_exact(loss, trainer, 5)


@pytest.mark.parametrize(
    ("loss", "trainer", "silences"),
    [
        ("verl", TRAINERS["verl"], True),
        ("verl-topk", TRAINERS["verl-topk"], True),
        (tw.Loss(beta=0.5, cap=0.05), partial(trainers.divergence, beta=0.5, cap=0.05), True),
        ("opsd-clipped", TRAINERS["opsd-clipped"], False),
        (tw.Loss("k1", floor=-1, cap=1), partial(trainers.k1, bound=1), False),
    ],
)
def test_a_clip_is_marked_where_it_binds(loss, trainer, silences):
    tokens = assert_exact(loss, trainer, VOCABULARY)
    student, teacher, ids = logits()
    fields = vars(PRESETS.get(loss, loss)) | {"cap": None, "floor": None, "entry_cap": None}
    free = (
        tw.from_arrays(ids, student, teacher, top_logprobs=VOCABULARY).with_loss(tw.Loss(**fields)).tokens()
    )
    binds = tokens.clipped.to_numpy(bool)
    assert 0 < binds.sum() < N
    assert_array_equal(binds, free.loss != tokens.loss)
    assert (tokens.push[binds] == 0).all() == silences


@pytest.mark.parametrize("beta", [0, 0.5, 1])
def test_an_entry_cap_on_any_divergence(beta):
    fields = {"beta": beta, "entry_cap": 0.05}
    assert_exact(tw.Loss(**fields), partial(trainers.divergence, **fields), VOCABULARY)


def test_an_entry_cap_can_lower_the_token_that_the_teacher_wants_most():
    student, teacher = np.log([[[0.5, 0.25, 0.15, 0.07, 0.03]], [[0.2, 0.1, 0.5, 0.15, 0.05]]])
    run = tw.from_arrays([2], student, teacher).with_loss(tw.Loss(beta=0, entry_cap=0.05))
    assert_allclose(run.top_tokens().push, [0.025, 0.0125, -0.0525, -0.0245, 0.0395], atol=1e-4)
    assert_allclose(run.tokens().loss, -0.1493, atol=1e-4)


@pytest.mark.parametrize("k", [3, 20])
@pytest.mark.parametrize("name", [*WHOLE, *TOP_K])
def test_only_what_is_right_is_called_exact(name, k):
    tokens, worst = errors(name, TRAINERS[name], k)
    assert (tokens.left_out > 0).mean() > 0.5
    assert (worst[tokens.left_out == 0] < TOLERANCE).all()
    assert np.isfinite(worst).all()


@pytest.mark.parametrize("name", WHOLE)
def test_left_out_is_the_larger_probability_outside_the_stored_tokens(name):
    student, teacher, ids = logits()
    stored = np.eye(VOCABULARY, dtype=bool)[ids]
    for values in (student, teacher):
        stored |= values >= np.sort(values)[:, [-5]]
    outside = np.max([(softmax(values, 1) * ~stored).sum(1) for values in (student, teacher)], 0)
    assert_allclose(errors(name, TRAINERS[name], 5)[0].left_out, outside, atol=2e-6)


@pytest.mark.parametrize("name", ["trl-distillation", "trl-gkd", "sdpo"])
def test_too_few_tokens_give_a_lower_bound(name):
    tokens, _ = errors(name, TRAINERS[name], 5)
    assert (tokens.loss <= autograd(TRAINERS[name], *logits())[0] + TOLERANCE).all()


def test_the_forward_kls_push_is_right_on_any_stored_token():
    student, teacher, ids = logits()
    top = tw.from_arrays(ids, student, teacher, top_logprobs=3).with_loss(tw.Loss(beta=0)).top_tokens()
    wanted = softmax(teacher, 1) - softmax(student, 1)
    assert_allclose(top.push, wanted[top.position, top.token_id], atol=TOLERANCE)


@pytest.mark.parametrize("name", ["trl-sdft", "sdpo"])
def test_the_teachers_favourite_may_be_outside_the_students_top_100(name):
    """The two stored lists hold all the probability, yet the trainer never sees that token."""
    student = -20 - np.arange(VOCABULARY)[None] / 10
    teacher = student.copy()
    student[0, 0] = teacher[0, 0] = teacher[0, 200] = 0
    tokens, worst = errors(name, TRAINERS[name], 20, (student, teacher, np.array([0])))
    assert tokens.left_out[0] == pytest.approx(0.5)
    assert worst[0] < TOLERANCE


@pytest.mark.parametrize("name", TRAINERS)
def test_tokens_that_neither_model_can_write_change_nothing(name):
    student, teacher, ids = logits()
    padded = [np.pad(values, [(0, 0), (0, 7)], constant_values=-np.inf) for values in (student, teacher)]
    plain, found = (
        tw.from_arrays(ids, *arrays, top_logprobs=400).with_loss(name).tokens()[["loss", "push", "left_out"]]
        for arrays in ((student, teacher), padded)
    )
    assert_allclose(found, plain, atol=1e-6, equal_nan=False)


@pytest.mark.parametrize("sampled", [0, 2])
def test_a_token_that_the_teacher_cannot_write_is_left_out(sampled):
    student, teacher = np.zeros((1, 3)), np.array([[0, 0, -np.inf]])
    run = tw.from_arrays([sampled], student, teacher)
    assert_allclose(run.with_loss("trl-distillation").tokens().left_out, 1 / 3, atol=TOLERANCE)
    terms, pushes = autograd(TRAINERS["trl-gkd"], student, teacher.clip(-99), [sampled])
    found = run.with_loss("trl-gkd").tokens().loc[0, ["loss", "push", "left_out"]].tolist()
    assert_allclose(found, [terms[0], pushes[0, sampled], 1 / 3], atol=TOLERANCE)


@pytest.mark.parametrize("tail", ["bucket", "drop"])
def test_a_temperature_makes_a_top_k_loss_approximate_unless_it_rescales(tail):
    fields = {"beta": 0.5, "top_k": 4, "tail": tail, "temperature": 1.1}
    tokens, worst = errors(tw.Loss(**fields), partial(trainers.divergence, **fields), 6)
    assert (tokens.left_out > 0).mean() > 0.9
    assert (worst[tokens.left_out == 0] < TOLERANCE).all()


def test_dropping_the_tail_pushes_even_towards_a_teacher_that_is_the_student():
    student, _, ids = logits()
    tokens = assert_exact("verl-topk", TRAINERS["verl-topk"], 32, (student, student, ids))
    assert (tokens.loss == 0).all() and tokens.push.max() > 0.01


@pytest.mark.parametrize("name", [name for name in TRAINERS if name != "verl-topk"])
def test_a_teacher_that_is_the_student_pushes_nothing(name):
    student, _, ids = logits()
    tokens = tw.from_arrays(ids, student, student).with_loss(name).tokens()
    assert_allclose(tokens[["loss", "push"]], 0, atol=1e-12)


@pytest.mark.parametrize("name", ["trl-gkd", "verl-topk", "sdpo"])
def test_a_long_response_equals_its_parts(name):
    student, teacher, ids = logits()
    short, long = (
        tw.from_arrays(np.tile(ids, n), np.tile(student, (n, 1)), np.tile(teacher, (n, 1))).with_loss(name)
        for n in (1, 70)
    )
    columns = ["loss", "push", "left_out"]
    assert_allclose(long.tokens()[columns], np.tile(short.tokens()[columns], (70, 1)), atol=1e-7)
    assert_allclose(long.top_tokens().push, np.tile(short.top_tokens().push, 70), atol=1e-7)


def test_nothing_can_be_rescaled_where_the_teacher_gives_the_kept_tokens_nothing():
    run = tw.from_arrays([0], np.array([[2.0, 1, 0]]), np.array([[-np.inf, -np.inf, 0]]))
    tokens = run.with_loss(tw.Loss(beta=0.5, top_k=2, tail="renorm")).tokens()
    assert tokens[["loss", "push"]].isna().all(axis=None)
