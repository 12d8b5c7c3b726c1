"""The hook for verl, against stand-ins for its trainer and its queue. The values are synthetic."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import tokenwin as tw
from tests.inputs.test_slime_training import TEACHER, records
from tokenwin.run.records import STUDENT_PAIR

pytestmark = pytest.mark.filterwarnings("ignore:.*shown as whole text")
SAMPLED = {
    "prompts": [11, 12, 13],
    "responses": [40, 41, 2],
    "response_mask": [1, 1, 1],
    "old_log_probs": [-0.5, -0.25, -0.125],
    "rollout_log_probs": [-0.75, -0.25, -0.125],
    "rm_scores": [0.0, 0.0, 1.0],
    "advantages": [0.5, 0.5, 0.5],
    "teacher_ids": [[12], [13], [40], [41], [2], [0]],
    "teacher_logprobs": [[-9.0], [-8.0], [-1.0], [-2.0], [-3.0], [0.0]],
}
SHORTER = {name: values[1:] for name, values in SAMPLED.items()} | {
    "teacher_ids": [[13], [41], [2], [0]],
    "teacher_logprobs": [[-8.0], [-4.0], [-5.0], [0.0]],
}


class PPOTrainer:
    __module__ = "verl.trainer.ppo.v1.trainer_base"
    tokenizer, use_teacher_policy = None, True
    sampling = SimpleNamespace(temperature=1.0, top_p=1.0, calculate_log_probs=True)
    config = SimpleNamespace(actor_rollout_ref=SimpleNamespace(rollout=sampling))

    def fit(self, keys):
        tags, history = [{"is_padding": key == "padding"} for key in keys], []
        for step in (1, 2):
            self.global_steps, metrics = step, {}
            batch = SimpleNamespace(keys=keys, tags=tags, partition_id="train")
            self._compute_metrics(batch, metrics, {}, global_steps=step, epoch=0)
            history.append(metrics)
        return history

    def _compute_metrics(self, batch, metrics, timing_raw, global_steps, epoch):
        metrics["training/global_step"] = global_steps


def fit(monkeypatch, folder, **queue):
    def kv_batch_get(keys, partition_id, select_fields):
        rows = {name: [torch.tensor(queue[key][name]) for key in keys] for name in select_fields}
        return {name: torch.nested.as_nested_tensor(its, layout=torch.jagged) for name, its in rows.items()}

    monkeypatch.setitem(sys.modules, "transfer_queue", SimpleNamespace(kv_batch_get=kv_batch_get))
    trainer = PPOTrainer()
    tw.Logger(folder, every=2).attach(trainer)
    return trainer.fit(list(queue))


def test_the_teachers_rows_are_shifted_back(monkeypatch, tmp_path):
    skipped, logged = fit(monkeypatch, tmp_path, a=SAMPLED, padding=SAMPLED, b=SHORTER)
    assert skipped == {"training/global_step": 1}
    assert logged["tokenwin/length"] == 2.5 and logged["training/global_step"] == 2
    first, second = records(tmp_path)
    assert (first.step, first.reward, first.ids.tolist()) == (2, 1.0, [40, 41, 2])
    assert first.logprob(TEACHER).tolist() == [-1, -2, -3] and second.logprob(TEACHER).tolist() == [-4, -5]
    assert first.logprob(STUDENT_PAIR)[0] == -0.5 and first.sampler_logprob[0] == -0.75
    assert first.value("advantages").tolist() == [0.5] * 3


def test_a_token_outside_the_teachers_top_k_is_unknown(monkeypatch, tmp_path):
    ids = [[1, 2], [1, 2], [7, 40], [8, 9], [2, 41], [0, 0]]
    fit(monkeypatch, tmp_path, a=SAMPLED | {"teacher_ids": ids, "teacher_logprobs": [[-1.0, -2.0]] * 6})
    assert_array_equal(records(tmp_path)[0].logprob(TEACHER), [-2, np.nan, -1])


@pytest.mark.parametrize(
    ("ids", "advice"),
    [([11, 12, 13, 40, 41, 2], "not those of the response"), ([40, 41, 2], "3 rows for 6 tokens")],
)
def test_rows_laid_out_otherwise_are_a_warning(monkeypatch, tmp_path, ids, advice):
    with pytest.warns(tw.TokenwinWarning, match=advice):
        history = fit(monkeypatch, tmp_path, a=SAMPLED | {"teacher_ids": [[i] for i in ids]})
    assert history == [{"training/global_step": 1}, {"training/global_step": 2}]
    assert not list(tmp_path.glob("*.parquet"))
