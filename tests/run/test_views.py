"""`with_loss` and `minus` as views of a run. test_gradients.py checks the losses' values."""

import pickle
from itertools import permutations

import numpy as np
import pytest
from msgspec.structs import replace
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import tokenwin as tw
from tests.builders import MISSING_REASON, PAIR, rollout, run
from tokenwin.run import signal, stored
from tokenwin.run.records import Pair

HINT, WRONG = Pair("self", "answer_only"), Pair("self", "wrong_answer")
LOSSES = ["slime", "verl", "trl-gkd", "verl-topk", tw.Loss("k1", discount=0.5)]
OF_LOSS = ["loss", "push", "clipped", "left_out"]


@pytest.fixture(scope="module")
def hinted():
    """One teacher under a hint and under a control, with the top 4."""
    rng = np.random.default_rng(0)
    student, hint, wrong = rng.normal(0, 2, (3, 4, 9, 30))
    made = tw.from_arrays(
        (student + rng.gumbel(size=student.shape)).argmax(-1),
        student,
        {HINT.context: student + hint, WRONG.context: student + wrong},
        rewards=[0, 1, 0, 1],
        problems=[0, 0, 1, 1],
        top_logprobs=4,
    )

    def named(score):
        return replace(score, teacher=score.teacher and "self", context=score.teacher)

    return run(*(replace(record, scores=list(map(named, record.scores))) for record in made._records))


def of(table, pair):
    return table[table.context == pair.context].reset_index(drop=True)


def test_minus_sets_a_teacher_against_itself_under_the_control(hinted):
    whole, net = hinted.tokens(), hinted.minus("wrong_answer").tokens()
    assert set(net.context) == {"answer_only"}
    assert_array_equal(net.control_logprob, of(whole, WRONG).teacher_logprob)
    assert_array_equal(net.delta, of(whole, HINT).teacher_logprob - net.control_logprob)
    assert_array_equal(net.student_logprob, of(whole, HINT).student_logprob)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_loss_under_minus_is_the_difference_of_losses(hinted, loss):
    whole, net = hinted.with_loss(loss), hinted.with_loss(loss).minus("wrong_answer")
    hint, wrong = (of(whole.tokens(), pair) for pair in (HINT, WRONG))
    assert_allclose(net.tokens()[["loss", "push"]], hint[["loss", "push"]] - wrong[["loss", "push"]])
    assert_array_equal(net.tokens().left_out, np.maximum(hint.left_out, wrong.left_out))
    assert_array_equal(net.tokens().clipped, hint.clipped | wrong.clipped)
    hint, wrong, net = (
        of(view.top_tokens(), pair).dropna(subset="student_rank").push.to_numpy()
        for view, pair in ((whole, HINT), (whole, WRONG), (net, HINT))
    )
    assert_allclose(net, hint - wrong, equal_nan=False)


def test_a_clip_that_binds_on_both_sides_of_minus_is_marked():
    both = (
        run(rollout(student=[-9], teachers={HINT: [-1], WRONG: [-2]})).minus("wrong_answer").with_loss("verl")
    )
    assert both.tokens().loc[0, OF_LOSS].tolist() == [0, 0, True, 0]


@pytest.mark.parametrize("loss", ["trl-gkd", tw.Loss("k1", discount=0.5)])
def test_views_compose_in_any_order(hinted, loss):
    whole = hinted.minus("wrong_answer").with_loss(loss).tokens()
    for window, positions in (("first", "position < 3"), ("last", "position >= 6")):
        wanted = whole.query(f"rollout % 2 == 1 and {positions}").reset_index(drop=True)
        views = [("minus", "wrong_answer"), ("with_loss", loss), ("where", "right"), (window, 3)]
        for order in permutations(views):
            view = hinted
            for name, argument in order:
                view = getattr(view, name)(argument)
            assert_frame_equal(view.tokens(), wanted)
    assert "push" not in hinted.tokens()


def test_a_second_loss_replaces_the_first(hinted):
    first = hinted.with_loss("trl-gkd")
    before = first.tokens()
    assert_frame_equal(first.with_loss("opsd").tokens(), hinted.with_loss("opsd").tokens())
    assert_frame_equal(first.tokens(), before)


def test_a_view_of_no_rollouts_has_the_columns(hinted):
    tokens = hinted.where("rollout < 0").with_loss("trl-gkd").minus("wrong_answer").tokens()
    assert (len(tokens), list(tokens)[-4:]) == (0, OF_LOSS)


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_a_file_holds_the_whole_run_and_gives_the_same_views(hinted, tmp_path, monkeypatch, suffix, large):
    if large:
        monkeypatch.setattr(stored, "SMALL_BYTES", 0)
        monkeypatch.setattr(signal, "_KEPT_IN_MEMORY", 1)
    hinted.minus("wrong_answer").with_loss("trl-gkd").save(tmp_path / f"run.{suffix}")
    again = tw.load(tmp_path / f"run.{suffix}")
    assert_frame_equal(again.tokens(), hinted.tokens())
    for loss in LOSSES:
        found, wanted = (whole.minus("wrong_answer").with_loss(loss) for whole in (again, hinted))
        for view in (found, found, pickle.loads(pickle.dumps(found))):
            assert_frame_equal(view.tokens(), wanted.tokens())
        assert_frame_equal(found.top_tokens(), wanted.top_tokens())


@pytest.mark.parametrize("loss", ["slime", "verl"])
def test_an_unknown_delta_gives_an_unknown_loss(loss):
    gaps = run(rollout(0, teachers={PAIR: [-2, None, -1]}), rollout(1, teachers={PAIR: None}))
    tokens = gaps.with_loss(loss).tokens()
    for column in (*OF_LOSS, "winner"):
        assert tokens[column].isna().tolist() == [False, True, False, True, True, True]
    assert tokens.reason.iloc[-1] == MISSING_REASON


def test_a_discounted_advantage_is_unknown_before_an_unknown_delta():
    gap = run(rollout(teachers={PAIR: [-2, None, -2, -3]})).with_loss(tw.Loss("k1", discount=0.5)).tokens()
    assert_array_equal(gap.loss, [np.nan, np.nan, 2, 2])
    assert "a later one is unknown" in gap.reason[0]


def test_a_rollout_without_top_tokens_has_no_divergence(hinted):
    mixed = run(*hinted._records, rollout(9, teachers={HINT: [-1, -2], WRONG: [-1, -3]}))
    tokens = mixed.with_loss("trl-gkd").tokens()
    for column in OF_LOSS:
        assert_array_equal(tokens[column].isna(), tokens.rollout == 9)
    assert "needs top tokens" in tokens.reason.iloc[-1]


def test_an_unknown_control_gives_an_unknown_delta():
    tokens = (
        run(rollout(teachers={HINT: [-1], WRONG: None})).minus("wrong_answer").with_loss("slime").tokens()
    )
    assert tokens[["delta", *OF_LOSS]].isna().all(axis=None)
    assert tokens.reason[0] == f"wrong_answer: {MISSING_REASON}"


@pytest.mark.parametrize(("loss", "k"), [("trl-gkd", 20), ("verl-topk", 32), ("sdpo", 100)])
def test_a_run_without_top_tokens_names_the_command_that_adds_them(loss, k):
    with pytest.raises(tw.InputError, match=rf"{loss} needs .* tw.score\(rollouts=.* top_logprobs={k}\)$"):
        run(rollout()).with_loss(loss)


def test_what_minus_lacks_is_named(hinted):
    with pytest.raises(tw.InputError, match=r'tw.score\(rollouts=.* contexts=\["same_as_student"\]\)$'):
        hinted.minus("noanswer")
    with pytest.raises(tw.InputError, match="already minus wrong_answer"):
        hinted.minus("wrong_answer").minus("answer_only")
    with pytest.raises(tw.InputError, match="No teacher has scored"):
        run(rollout(teachers={})).minus("wrong_answer")
    with pytest.warns(tw.TokenwinWarning, match="no scores under wrong_answer, and are left out: teacher"):
        net = run(rollout(teachers=dict.fromkeys([HINT, WRONG, PAIR], (-1,)))).minus("wrong_answer")
    assert net.contents.pairs == [HINT]


@pytest.mark.parametrize("name", ["gkd", None, {"beta": 1}])
def test_an_unknown_loss_lists_the_presets(hinted, name):
    with pytest.raises(tw.InputError, match="Choose one of slime, tinker"):
        hinted.with_loss(name)


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"kind": "slime"}, "kind must be one of k1"),
        ({"beta": 1.5}, "beta must be from 0 to 1"),
        ({"beta": "0.5"}, "beta must be from 0 to 1"),
        ({"top_k": 0}, "top_k must be a whole number"),
        ({"top_k": 2.5}, "top_k must be a whole number"),
        ({"top_k": 5, "tail": "keep"}, "tail must be one of bucket"),
        ({"temperature": 0}, "temperature must be above 0"),
        ({"cap": np.nan}, "cap must be a number"),
        ({"cap": 1, "floor": 2}, "floor must be below its cap"),
        ({"tail": "drop"}, "tail has no effect without top_k"),
        ({"kind": "k3", "beta": 0}, "beta has no effect on k3"),
        ({"discount": 0.5}, "discount has no effect on divergence"),
    ],
)
def test_a_bad_field_is_named(fields, complaint):
    with pytest.raises(tw.InputError, match=complaint):
        tw.Loss(**fields)
