"""The hook for slime, against stand-ins for Megatron's ranks. The values are synthetic."""

import sys
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import tokenwin as tw
from tests.inputs.test_slime_training import TEACHER, records, shard
from tokenwin.run.records import STUDENT_PAIR
from tokenwin.training import slime

pytestmark = pytest.mark.filterwarnings("ignore:.*shown as whole text")
ARGS = SimpleNamespace(hf_checkpoint=None, rollout_temperature=1.0, rollout_top_p=1.0, num_rollout=3)


@pytest.fixture
def rank(monkeypatch, tmp_path):
    rank = SimpleNamespace(is_last_stage=True, tensor=0, context=0, n_context=1, data=0, gathered=[])
    mpu = SimpleNamespace(
        is_pipeline_last_stage=lambda ignore_virtual: rank.is_last_stage,
        get_tensor_model_parallel_rank=lambda: rank.tensor,
        get_context_parallel_rank=lambda: rank.context,
        get_context_parallel_world_size=lambda: rank.n_context,
        get_data_parallel_rank=lambda with_context_parallel: rank.data,
    )

    def gather(part, total_length, response_length):
        rank.gathered.append((total_length, response_length))
        return torch.cat([part, torch.full([response_length - len(part)], -7.0)])

    monkeypatch.setitem(sys.modules, "megatron.core", SimpleNamespace(mpu=mpu))
    cp_utils = SimpleNamespace(all_gather_with_cp=gather)
    monkeypatch.setitem(sys.modules, "slime.backends.megatron_utils.cp_utils", cp_utils)
    monkeypatch.setenv("TOKENWIN_FOLDER", str(tmp_path))
    monkeypatch.setenv("TOKENWIN_EVERY", "2")
    slime._warn_once.cache_clear()
    return rank


def train(data):
    for step in range(3):
        slime.log(ARGS, step, data)


def test_it_logs_each_data_parallel_rank(rank, tmp_path):
    for rank.data, rewards in enumerate(([1.0, 0.0], [0.25, 0.75])):
        train(shard(local_raw_reward=rewards))
    found = records(tmp_path)
    assert [(r.step, r.reward) for r in found] == [(s, v) for s in (0, 2) for v in (1.0, 0.0, 0.25, 0.75)]
    assert {r.problem for r in found} == {0} and [r.finish for r in found[:2]] == ["stop", "length"]
    first = found[0]
    assert first.ids.tolist() == [40, 41, 2] and first.score(STUDENT_PAIR).prompts[0].ids.tolist() == [11, 12]
    assert_array_equal(first.logprob(STUDENT_PAIR), [-0.75, np.nan, -0.125])
    assert_array_equal(first.logprob(TEACHER), [-1.0, np.nan, -3.0])
    assert_array_equal(first.sampler_logprob, [-0.5, np.nan, -0.25])
    assert_array_equal(first.value("advantages"), [0.5, np.nan, -2.0])


def test_a_removed_sample_is_left_out(rank, tmp_path):
    train(shard(loss_masks=[torch.zeros(3), torch.ones(2)], local_raw_reward=[1.0, 0.5], log_probs=None))
    first, _ = records(tmp_path)
    assert first.reward == 0.5 and first.logprob(STUDENT_PAIR).tolist() == [-1, -2]
    assert first.sampler_logprob is None  # a gap of 0 would be no measurement


@pytest.mark.parametrize("place", [{"is_last_stage": False}, {"tensor": 1}])
def test_other_ranks_do_nothing(rank, tmp_path, place):
    vars(rank).update(place, n_context=2)
    train(shard())
    assert not list(tmp_path.iterdir()) and not rank.gathered


def test_every_context_parallel_rank_gathers_and_the_first_writes(rank, tmp_path):
    names = ("log_probs", "rollout_log_probs", "teacher_log_probs", "advantages")
    data = shard(**{name: [torch.tensor([-1.0]), torch.tensor([-2.0])] for name in names})
    rank.n_context, rank.context = 2, 1
    train(data)
    assert not list(tmp_path.iterdir()) and rank.gathered == [(5, 3), (4, 2)] * 4 * 2
    rank.context, rank.gathered = 0, []
    train(data)
    assert rank.gathered == [(5, 3), (4, 2)] * 4 * 2
    assert records(tmp_path)[1].logprob(TEACHER).tolist() == [-2, -7]
    assert [len(part) for part in data["log_probs"]] == [1, 1]  # slime trains on its own slices


@pytest.mark.parametrize(
    ("variables", "arguments", "advice"),
    [
        ({"TOKENWIN_FOLDER": ""}, (0, {}), "Set TOKENWIN_FOLDER"),
        ({"TOKENWIN_EVERY": "ten"}, (0, {}), "TOKENWIN_EVERY must be a whole number"),
        ({}, (), "--save-debug-train-data"),
        ({}, (0, shard(log_probs=None, rollout_log_probs=None)), "neither log_probs nor"),
    ],
)
def test_a_fault_is_one_warning(rank, monkeypatch, variables, arguments, advice):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        slime.log(ARGS, *arguments)
        slime.log(ARGS, *arguments)
    assert [(w.category, advice in str(w.message)) for w in caught] == [(tw.TokenwinWarning, True)]
