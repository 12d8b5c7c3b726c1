"""slime's dumps of training data, and the fork's top-k lists. The values are synthetic."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import tokenwin as tw
from tests.inputs.foreign import reply, slime_file, slime_sample
from tokenwin.errors import InputError
from tokenwin.run.records import STUDENT_PAIR, Detail, Pair
from tokenwin.run.top_tokens import Top

pytestmark = pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning")
TEACHER = Pair("teacher", "unknown")
t = torch.tensor


def records(path):
    return [entry.read(Detail.TOP_TOKENS) for entry in tw.load(path).contents.index]


def shard(indices=(0, 2), **more):
    """Two samples of one prompt, as one of two data-parallel ranks holds them."""
    return {
        "tokens": [t([11, 12, 40, 41, 2]), t([11, 12, 50, 51])],
        "response_lengths": [3, 2],
        "total_lengths": [5, 4],
        "loss_masks": [t([1, 0, 1]), t([1, 1])],
        "truncated": [0, 1],
        "sample_indices": list(indices),
        "rewards": [0.7, -0.7],
        "raw_reward": [1.0, 0.25, 0.0, 0.75],
        "rollout_log_probs": [t([-0.5, 0.0, -0.25]), t([-1.0, -2.0])],
        "log_probs": [t([-0.75, -9.0, -0.125]), t([-1.5, -2.5])],
        "teacher_log_probs": [t([-1.0, -8.0, -3.0]), t([-0.5, -4.0])],
        "advantages": [t([0.5, 7.0, -2.0]), t([1.0, -1.5])],
    } | more


def rank_file(path, data, step=4):
    torch.save({"rollout_id": step, "rank": 0, "rollout_data": data}, path)
    return path


def gathered_file(path):
    data = shard(local_raw_reward=[1.0, 0.0], source_names=["math", "unknown"])
    rewards, indices = data.pop("raw_reward"), data.pop("sample_indices")
    samples = [
        {name: column[i] for name, column in data.items()} | {"sample_index": indices[i]} for i in (0, 1)
    ]
    torch.save({"format_version": 2, "rollout_id": 4, "samples": samples, "raw_reward": rewards}, path)
    return path


@pytest.mark.parametrize("layout", ["gathered", "by rank"])
def test_a_dump_of_training_data(tmp_path, layout):
    path = tmp_path / "4.pt"
    gathered_file(path) if layout == "gathered" else rank_file(path, shard(batch_sample_indices=[0, 2]))
    first, second = records(path)
    assert [(r.step, r.problem, r.sample, r.reward, r.finish) for r in (first, second)] == [
        (4, 0, 0, 1.0, "stop"),
        (4, 0, 1, 0.0, "length"),
    ]
    assert [first.source, second.source] == ["math" if layout == "gathered" else None, None]
    assert first.ids.tolist() == [40, 41, 2] and first.score(STUDENT_PAIR).prompts[0].ids.tolist() == [11, 12]
    assert_array_equal(first.logprob(STUDENT_PAIR), [-0.75, np.nan, -0.125])
    assert_array_equal(first.sampler_logprob, [-0.5, np.nan, -0.25])
    assert_array_equal(first.logprob(TEACHER), [-1.0, np.nan, -3.0])
    assert_array_equal(first.value("advantages"), [0.5, np.nan, -2.0])
    assert_array_equal(second.logprob(TEACHER), [-0.5, -4.0])


def test_rewards_of_the_whole_batch_are_not_guessed_at(tmp_path):
    assert [r.reward for r in records(rank_file(tmp_path / "a.pt", shard()))] == [None, None]
    whole = rank_file(tmp_path / "b.pt", shard(raw_reward=[0.0, 1.0]))
    assert [r.reward for r in records(whole)] == [0.0, 1.0]


def test_each_sample_counts_once_among_the_files_of_all_ranks(tmp_path):
    for step in (0, 1):
        rank_file(tmp_path / f"{step}_0.pt", shard(log_probs=None, advantages=None), step)  # a first stage
        for rank, places in {1: (0, 2), 2: (0, 2), 3: (1, 3), 4: (1, 3)}.items():
            rank_file(tmp_path / f"{step}_{rank}.pt", shard(places, batch_sample_indices=list(places)), step)
    found = records(tmp_path)
    assert [(r.step, r.reward) for r in found] == [(s, v) for s in (0, 1) for v in (1.0, 0.0, 0.25, 0.75)]
    assert {r.score(STUDENT_PAIR).source for r in found} == {"import"}


def test_a_context_parallel_slice_is_not_taken_for_the_response(tmp_path):
    halves = {name: [t([-1.0]), t([-1.0])] for name in ("log_probs", "rollout_log_probs", "advantages")}
    first, _ = records(rank_file(tmp_path / "4.pt", shard(**halves)))
    assert first.why_missing(STUDENT_PAIR) == "the file holds 1 value for 3 tokens"
    assert first.value_names == []


def test_lists_of_unequal_length_are_refused(tmp_path):
    with pytest.raises(InputError, match="its truncated has 1 value for 2 samples"):
        tw.load(rank_file(tmp_path / "4.pt", shard(truncated=[0])))


STUDENT_IDS = [[40, 7], [8, 41], [2, 9]]
STUDENT_TOP = np.log([[0.6, 0.2], [0.5, 0.25], [0.9, 0.05]])
TEACHER_IDS = [[7, 40], [41, 30], [31, 32]]
TEACHER_TOP = np.log([[0.5, 0.4], [0.7, 0.1], [0.5, 0.3]])


def forks_sample(**more):
    output = reply([12, 40, 41, 2], [None, *np.log([0.4, 0.7, 0.01]).tolist()])
    rows = zip(TEACHER_TOP.tolist(), TEACHER_IDS, strict=True)
    lists = [[[value, i, None] for value, i in zip(*row, strict=True)] for row in rows]
    output["meta_info"]["input_top_logprobs"] = [None, *lists]
    filled = np.log(
        [[0.4, 0.5], [0.5, 0.7], [0.9, 0.05]]
    ).tolist()  # the student's, where the teacher has none
    fields = {
        "rollout_log_probs": np.log([0.6, 0.25, 0.9]).tolist(),
        "opd_topk_token_ids": STUDENT_IDS,
        "opd_topk_student_log_probs": STUDENT_TOP.tolist(),
        "reward": {"teacher_output": output, "teacher_topk_log_probs": filled, "accuracy": 1.0},
    }
    return slime_sample(**fields | more)


def test_the_forks_top_lists(tmp_path):
    path = slime_file(tmp_path / "3.pt", forks_sample())
    (record,) = records(path)
    for pair, ids, values in ((STUDENT_PAIR, STUDENT_IDS, STUDENT_TOP), (TEACHER, TEACHER_IDS, TEACHER_TOP)):
        assert Top.of(record, pair).ids.tolist() == ids
        assert_allclose(Top.of(record, pair).logprob, values, rtol=1e-6)
    assert record.score(TEACHER).top_overlap.tolist() == [1, 0.5, 0]
    assert record.score(TEACHER).teacher_at_student_top is None
    # At the first position both lists hold the same two tokens, and the rest share a class.
    loss = tw.load(path).with_loss(tw.Loss(top_k=2)).tokens()
    p, q = np.array([0.6, 0.2, 0.2]), np.array([0.4, 0.5, 0.1])
    assert loss.loss[0] == pytest.approx((p * np.log(p / q)).sum(), abs=1e-6)
    assert loss.left_out[0] == 0 and loss.left_out[1] > 0


def test_lists_that_do_not_fit_are_left_out_and_short_rows_are_unknown(tmp_path):
    short = forks_sample(opd_topk_token_ids=STUDENT_IDS[:2])
    ragged = forks_sample(opd_topk_token_ids=[[40, 7], [], [2, 9]])
    short, ragged = records(slime_file(tmp_path / "3.pt", short, ragged))
    assert Top.of(short, STUDENT_PAIR) is None and Top.of(short, TEACHER).ids.tolist() == TEACHER_IDS
    assert np.isnan(Top.of(ragged, STUDENT_PAIR).logprob).tolist() == [[False] * 2, [True] * 2, [False] * 2]


def test_the_students_list_in_the_forks_training_data(tmp_path):
    ids, values = [t(STUDENT_IDS), t(STUDENT_IDS[:2])], [t(STUDENT_TOP), t(STUDENT_TOP[:2])]
    data = shard(opd_topk_token_ids=ids, opd_topk_student_log_probs=values, opd_topk_teacher_log_probs=values)
    _, second = records(rank_file(tmp_path / "4.pt", data))
    assert Top.of(second, STUDENT_PAIR).ids.tolist() == STUDENT_IDS[:2]
    assert Top.of(second, TEACHER) is None
