"""The logger, on synthetic batches."""

import errno
import gc
import os
import random
import signal
import subprocess
import sys
import threading
import time
import warnings
import weakref

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.special import entr, log_softmax, softmax

import tokenwin as tw
from tokenwin.run.records import Detail
from tokenwin.run.step_files import StepFile
from tokenwin.training import writer

pytestmark = pytest.mark.filterwarnings("error:tokenwin's logger", "ignore:.*shown as whole text")


def batch(n=4, value=-1.0):
    return np.tile([5, 6, 7], (n, 1)), np.full((n, 3), value), np.full((n, 3), -2.0)


def saved(folder):
    """Read file by file, so as not to depend on the reader of folders."""
    paths = sorted(folder.glob("step-*.parquet"))
    tables = [tw.load(path).rollouts().assign(rank=StepFile.named(path.name).rank) for path in paths]
    return pd.concat(tables, ignore_index=True)


def test_it_stores_and_returns_what_the_logits_say(tmp_path):
    rng = np.random.default_rng(0)
    ids, (student, teacher) = rng.integers(30, size=(3, 6)), rng.normal(0, 2, (2, 3, 6, 30))
    mask = np.arange(6) < np.array([[6], [2], [4]])
    own, theirs = (
        np.take_along_axis(log_softmax(logits, -1), ids[..., None], -1)[..., 0]
        for logits in (student, teacher)
    )
    with tw.Logger(tmp_path, every=5) as log:
        given = {"rewards": torch.tensor([1.0, 0, 0]), "mask": torch.tensor(mask), "values": {"a": [1, 2, 3]}}
        given |= {"finish": ["length", "stop", None], "sampler_logprobs": own - 0.25}
        models = torch.tensor(student, requires_grad=True).float(), torch.tensor(teacher).float()
        assert log.add(4, ids, *models, **given) == {}
        scalars = log.add(5, ids, *models, **given)
    deltas = (theirs - own)[mask]
    assert scalars == pytest.approx(
        {
            "tokenwin/rollouts": 3,
            "tokenwin/mean_reward": 1 / 3,
            "tokenwin/length": 4,
            "tokenwin/cut_share": 0.5,
            "tokenwin/entropy": entr(softmax(student, -1)).sum(-1)[mask].mean(),
            "tokenwin/sampler_gap": 0.25,
            "tokenwin/values/a": (6 + 4 + 12) / 12,
            "tokenwin/teacher/k1": -deltas.mean(),
            "tokenwin/teacher/mean_abs_delta": abs(deltas).mean(),
            "tokenwin/teacher/teacher_share": (deltas > 0.05).mean(),
        },
        abs=1e-5,
    )
    assert {type(value) for value in scalars.values()} == {float}
    (path,) = tmp_path.iterdir()
    run = tw.load(path)
    assert run.rollouts().step.tolist() == [5, 5, 5]
    assert_allclose(run.tokens().delta, deltas, atol=1e-5)
    assert run.contents.entry(1).read(Detail.AMOUNTS).value("a").tolist() == [2, 2]


def test_it_keeps_no_tensor_changes_none_and_draws_no_random_number(tmp_path):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    logits = torch.randn(8, 3, 10, requires_grad=True) * 2
    copy, before, alive = logits.detach().clone(), states(), weakref.ref(logits)
    with tw.Logger(tmp_path, rollouts=2) as log, torch.autocast("cpu"):
        log.add(0, batch(8)[0], logits, logits)
        assert torch.equal(logits, copy)
        del logits
        gc.collect()
        assert alive() is None
    assert states() == before


def test_a_buffer_may_be_reused_as_soon_as_add_returns(tmp_path, monkeypatch):
    go, make = threading.Event(), writer.rollouts_of
    monkeypatch.setattr(writer, "rollouts_of", lambda *given: go.wait() and make(*given))
    ids, student, teacher = (
        torch.tensor(a, dtype=torch.int32 if a.dtype == int else torch.float32) for a in batch()
    )
    prompts, mine = ids.clone(), student.clone()
    with tw.Logger(tmp_path) as log:
        log.add(0, ids, student, teacher, prompts=prompts, values={"mine": mine}, sampler_logprobs=student)
        for buffer in (ids, student, teacher, prompts, mine):
            buffer.zero_()
        go.set()
    run = tw.load(next(tmp_path.iterdir()))
    record = run.contents.entry(0).read(Detail.AMOUNTS)
    assert record.ids.tolist() == run.prompt_ids(0) == [5, 6, 7]
    assert {*run.tokens().delta, *record.value("mine"), *record.sampler_logprob} == {-1}


def kept_problems(folder, problems, calls=1, steps=1, **options):
    with tw.Logger(folder, every=1, **options) as log:
        for step in range(steps):
            for part in np.array_split(problems, calls):
                log.add(step, *batch(len(part)), problems=part)
    return saved(folder).query("step == step.max()").problem.value_counts().to_dict()


def test_the_sample_is_whole_problems_and_seeded(tmp_path):
    problems = np.repeat(np.arange(40), 4)
    kept = kept_problems(tmp_path / "a", problems, rollouts=12)
    assert list(kept.values()) == [4, 4, 4]
    assert kept_problems(tmp_path / "b", problems[::-1], rollouts=12) == kept
    assert kept_problems(tmp_path / "c", problems, rollouts=12, seed=1) != kept
    assert len(kept_problems(tmp_path / "d", problems, rollouts=None)) == 40


def test_micro_batches_share_a_file_and_leave_problems_whole(tmp_path):
    kept = kept_problems(tmp_path, np.tile(np.arange(10), 4), calls=8, rollouts=3)
    assert list(kept.values()) == [4, 4, 4]
    assert len(list(tmp_path.iterdir())) == 1


def test_the_sample_is_spread_over_a_steps_micro_batches(tmp_path):
    kept = kept_problems(tmp_path, np.arange(80), calls=4, steps=2, rollouts=8)
    assert np.bincount(np.array(list(kept)) // 20).tolist() == [2, 2, 2, 2]


def test_a_name_that_comes_with_another_prompt_is_another_problem(tmp_path):
    calls = [(0, 0, "aabb"), (0, 0, "ccdd"), (0, 1, "eeff"), (1, 0, "aagg")]
    loggers = [tw.Logger(tmp_path, every=1, rank=rank) for rank in range(2)]
    for step, rank, prompts in calls:
        loggers[rank].add(step, *batch(), problems=[0, 0, 1, 1], prompts=list(prompts))
    for log in loggers:
        log.close()
    problems = tw.load(tmp_path).rollouts().problem
    assert pd.factorize(problems)[0].tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 0, 0, 6, 6]


@pytest.mark.parametrize("prompts", [[["a", "b"], ["b", "a"]], [[[0, 5], [0, 5]], [[5], [5]]]])
def test_a_name_holds_over_a_batchs_wordings_and_over_unknown_padding(tmp_path, prompts):
    with tw.Logger(tmp_path, every=1) as log:
        for step, its in enumerate(prompts):
            log.add(step, *batch(2), problems=[7, 7], prompts=its)
    assert tw.load(tmp_path).rollouts().problem.tolist() == [7] * 4


def test_settings_given_to_the_first_add_hold_for_its_step(tmp_path, monkeypatch):
    go, take = threading.Event(), writer.Writer._next
    monkeypatch.setattr(writer.Writer, "_next", lambda self: go.wait() and take(self))
    with tw.Logger(tmp_path) as log:
        log.add(0, *batch(), temperature=0.7)
        go.set()
    assert tw.load(tmp_path).contents.provenance.settings.temperature == 0.7


def one_warning(work):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        work()
    (only,) = caught
    return str(only.message)


def train(folder, steps=range(4), given=None, **options):
    with tw.Logger(folder, **{"every": 1} | options) as log:
        return [log.add(step, *batch(), **given or {}) for step in steps]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"every": 0}, "every must be a whole number, 1 or more"),
        ({"max_gb": "1"}, "max_gb must be"),
        ({"tokenizer": 5}, "tokenizer must be"),
        ({"steps": [-1, -2]}, "step must be"),
        ({"given": {"rewards": [1]}}, "rewards has 1 value for 4 responses"),
        ({"given": {"reward": [1]}}, "no argument reward"),
        ({"given": {"prompts": [[{"who": "me"}]] * 4}}, "not a list of chat messages"),
        ({"max_gb": 1e-7}, "has reached its limit"),
    ],
)
def test_a_fault_is_one_warning_unless_strict(tmp_path, options, complaint):
    assert complaint in one_warning(lambda: train(tmp_path, **options))
    with pytest.raises(tw.TokenwinError, match=complaint):
        train(tmp_path, **options, strict=True)


def test_a_fault_in_the_background_names_the_step_that_it_cost(tmp_path):
    given = {"prompts": [[{"who": "me"}]] * 4}
    assert "Rollouts of step 3 are lost." in one_warning(lambda: train(tmp_path, [3], given))


def test_a_folder_that_cannot_be_made_is_one_warning(tmp_path):
    (tmp_path / "file").touch()
    assert "Cannot save steps in" in one_warning(lambda: train(tmp_path / "file" / "log"))


def test_a_full_disk_is_one_warning_and_later_steps_are_saved(tmp_path, monkeypatch):
    refusals, sync = iter(range(2)), os.fsync

    def fsync(file):
        if next(refusals, None) is not None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(file)

    monkeypatch.setattr(os, "fsync", fsync)
    assert "No space left" in one_warning(lambda: train(tmp_path))
    assert set(saved(tmp_path).step) == {2, 3}
    assert len(list(tmp_path.iterdir())) == 2


def test_the_limit_counts_other_ranks_and_earlier_attempts(tmp_path):
    train(tmp_path, range(2))
    size = next(tmp_path.iterdir()).stat().st_size
    train(tmp_path, range(2))
    one_warning(lambda: train(tmp_path, range(9), rank=1, max_gb=6.5 * size / 1e9))
    assert len(list(tmp_path.rglob("*.parquet"))) == 6


def test_a_stalled_disk_drops_steps_and_never_blocks(tmp_path, monkeypatch):
    go, sync = threading.Event(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: go.wait() and sync(file))
    monkeypatch.setattr(writer, "QUEUE_BYTES", 1)
    with tw.Logger(tmp_path, every=1) as log:
        try:
            message = one_warning(lambda: [log.add(step, *batch()) for step in range(50)])
        finally:
            go.set()
    assert "faster than they are saved" in message
    assert set(saved(tmp_path).step) == {0}


def test_a_restart_with_fewer_ranks_leaves_one_history_and_loses_nothing(tmp_path):
    loggers = [tw.Logger(tmp_path, every=2, rank=rank) for rank in range(3)]
    for step in range(9):
        for log in loggers:
            log.add(step, *batch(1), rewards=[0])
            log.flush()
    time.sleep(0.02)  # the clock of files is coarse
    for rank in range(2):
        train(tmp_path, range(3, 5), {"rewards": [1] * 4}, every=2, rank=rank)
    assert saved(tmp_path).groupby(["step", "reward"])["rank"].unique().map(list).to_dict() == {
        (0, 0): [0, 1, 2],
        (2, 0): [0, 1, 2],
        (4, 1): [0, 1],
    }
    assert saved(tmp_path / "superseded").step.tolist() == [4] * 3 + [6] * 3 + [8] * 3


def test_going_back_within_one_job_is_a_restart_too(tmp_path):
    with pytest.warns(tw.TokenwinWarning, match="went back from 3 to 1"), tw.Logger(tmp_path, every=1) as log:
        for reward, step in enumerate([0, 1, 2, 3, 1, 2]):
            log.add(step, *batch(1), rewards=[reward])
    assert saved(tmp_path).reward.tolist() == [0, 4, 5]


_RANK = """
import sys, numpy as np, tokenwin as tw
log = tw.Logger(sys.argv[1], every=1, strict=True)
for step in range(int(sys.argv[2])):
    for micro_batch in range(2):
        log.add(step, np.tile(np.arange(500), (2, 1)), -np.ones((2, 500)), -np.ones((2, 500)))
    if int(sys.argv[2]) > 3:
        log.flush()
        print(step, flush=True)
"""


def start_rank(folder, rank, steps):
    command = [sys.executable, "-c", _RANK, folder, str(steps)]
    return subprocess.Popen(command, env=os.environ | {"RANK": str(rank)}, stdout=subprocess.PIPE, text=True)


@pytest.mark.slow
def test_four_ranks_killed_at_any_moment_leave_every_finished_step(tmp_path):
    ranks, finished = [start_rank(tmp_path, rank, 10**6) for rank in range(4)], []
    try:
        for process, pause in zip(ranks, [0, 0.004, 0.011, 0.027], strict=True):
            lines = [process.stdout.readline() for _ in range(3)]
            time.sleep(pause)
            process.send_signal(signal.SIGKILL)
            finished.append(len(lines + process.stdout.readlines()))
    finally:
        for process in ranks:
            process.kill()
            process.communicate()
    counts = saved(tmp_path).groupby(["rank", "step"]).size()
    for rank, n in enumerate(finished):
        assert counts[rank].loc[: n - 1].tolist() == [4] * n
    assert len(tw.load(tmp_path)) == counts.sum()


def test_python_waits_for_a_logger_that_was_never_closed(tmp_path):
    left_by_a_kill = tmp_path / f".{StepFile(1, 0, 1).name}.0123abcd.tmp"
    left_by_a_kill.touch()
    process = start_rank(tmp_path, 0, 3)
    process.communicate()
    assert saved(tmp_path).step.tolist() == [0] * 4 + [1] * 4 + [2] * 4
    assert not left_by_a_kill.exists()
