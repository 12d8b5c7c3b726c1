"""A follower takes in what is added to a synthetic log, a trainer's dumps or a job's journal."""

import json
import os
import random
import time
import warnings
from unittest import mock

import pytest

import tokenwin as tw
from tests.builders import PAIR, rollout, run, score
from tests.inputs.step_logs import log_step, step_run, take_back, texts
from tokenwin.errors import InputError, TokenwinWarning
from tokenwin.inputs.following import Follower
from tokenwin.run.contents import Contents
from tokenwin.run.journal import Grade, Journal, journal_path
from tokenwin.run.provenance import Provenance
from tokenwin.run.records import Detail, Pair

pytestmark = pytest.mark.filterwarnings("error::tokenwin.errors.TokenwinWarning")


def test_it_waits_for_a_folder_and_takes_in_steps_micro_batches_and_late_ranks(tmp_path, in_parts):
    follower = Follower(log := tmp_path / "log")
    assert (len(follower.run), follower.poll()) == (0, None)
    log_step(log, 0, "a")
    assert follower.poll().steps == {0}
    log_step(log, 1, "a")
    earlier = follower.poll().run
    assert follower.poll() is None
    log_step(log, 1, "ab")
    log_step(log, 0, "a", rank=1, mark="late")
    news = follower.poll()
    assert (news.run, news.steps) == (follower.run, {0, 1})
    assert texts(news.run) == {0: "s0 a 0", 1: "s1 a 0", 2: "lates0 a 0", 3: "s1 b 1"}
    assert [entry.sample for entry in news.run.contents.by_step[0]] == [0, 1]
    assert texts(earlier) == {0: "s0 a 0", 1: "s1 a 0"}


def test_a_restart_withdraws_steps_and_their_numbers_are_not_given_again(tmp_path):
    paths = [log_step(tmp_path, step, "a") for step in range(3)]
    follower = Follower(tmp_path)
    take_back(paths[1]), take_back(paths[2])
    assert follower.poll().steps == {1, 2}
    log_step(tmp_path, 1, "a", started=2, mark="new")
    assert texts(follower.poll().run) == {0: "s0 a 0", 3: "news1 a 0"}
    assert follower.run.contents.entry(3).sample == 0

    for path in tmp_path.glob("*.parquet"):
        take_back(path)
    assert follower.poll() is None  # a page cannot show an empty run
    log_step(tmp_path, 5, "a", started=3)
    news = follower.poll()
    assert (texts(news.run), news.steps) == ({4: "s5 a 0"}, {0, 1, 5})


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_after_any_changes_it_holds_what_loading_gives(tmp_path, seed):
    def described(run):
        steps = run.contents.by_step.items()
        return [(step, sorted(e.read(Detail.LOGPROBS).response for e in its)) for step, its in steps]

    rng, paths = random.Random(seed), [log_step(tmp_path, 3, rank=9)]
    follower = Follower(tmp_path)
    for _ in range(15):
        if rng.random() < 0.3 and paths[1:]:
            paths.pop(rng.randrange(1, len(paths))).unlink(missing_ok=True)
        else:
            problems, fields = "abcd"[: rng.randint(1, 4)], {"reward": rng.choice([0, 1, 1, -1, 0.5])}
            paths.append(log_step(tmp_path, rng.randrange(5), problems, rng.randrange(2), **fields))
        follower.poll()
        followed, loaded = follower.run.contents, tw.load(tmp_path)
        assert described(follower.run) == described(loaded)
        assert followed.verdicts == loaded.contents.verdicts
        assert followed.by_step == Contents.of(followed.index).by_step
        assert list(followed.index) == [followed.entry(n) for n in sorted(texts(follower.run))]


def test_the_view_holds_for_new_steps_without_another_walk_over_the_run(tmp_path):
    teachers = {Pair("t", "hint"): [-0.5] * 3, Pair("t", "wrong"): [-2.5] * 3}
    view = mock.Mock(side_effect=lambda run: run.right_above(0.4).minus("wrong").with_loss("slime").last(2))
    log_step(tmp_path, 0, "a", teachers=teachers, reward=0.3)
    follower = Follower(tmp_path, view=view)
    log_step(tmp_path, 1, "a", teachers=teachers, reward=0.6)
    followed = follower.poll().run
    assert view.call_count == 1
    assert followed.tokens()["delta"].tolist() == [2] * 4
    assert followed.tokens().equals(view(tw.load(tmp_path)).tokens())
    assert followed.rollouts()["right"].tolist() == [False, True]
    assert Provenance.of(followed.contents.index[1].provenance).right_above == 0.4

    log_step(tmp_path, 2, "a", teachers={Pair("u", "hint"): [-1] * 3, Pair("u", "wrong"): [-1] * 3})
    assert follower.poll().run.contents.pairs == [Pair("t", "hint"), Pair("u", "hint")]
    with pytest.raises(InputError, match="no context 'absent'"):
        Follower(tmp_path, view=lambda run: run.minus("absent"))


def test_a_reward_that_changes_what_is_right_is_news_of_every_step(tmp_path):
    log_step(tmp_path, 0)
    follower = Follower(tmp_path)
    log_step(tmp_path, 1, reward=0.5)
    news = follower.poll()
    assert news.steps == {0, 1}
    assert news.run.contents.verdicts.rewards_only


def test_a_damaged_step_is_warned_of_once_and_taken_when_it_is_whole(tmp_path):
    step_run(0).save(tmp_path / "0.jsonl")
    follower = Follower(tmp_path)
    (tmp_path / "1.parquet").write_bytes(b"PAR1 and no more")
    with pytest.warns(TokenwinWarning, match=r"1\.parquet is damaged"):
        assert follower.poll() is None
    assert follower.poll() is None
    step_run(1).save(tmp_path / "1.parquet")
    assert follower.poll().steps == {1}


def test_a_trainers_dump_is_taken_once_it_has_stopped_changing(tmp_path):
    def dump(step, outputs, age):
        rows = [{"input": "2 + 2?", "output": text, "score": 1.0, "step": step} for text in outputs]
        (path := tmp_path / f"{step}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        os.utime(path, (time.time() - age,) * 2)

    (tmp_path / "1.jsonl").write_text('{"input": "2 +')
    follower = Follower(tmp_path)
    dump(1, ["four"], age=60)
    assert texts(follower.poll().run) == {0: "four"}
    dump(2, ["4"], age=-60)
    assert follower.poll() is None
    dump(2, ["4", "IV"], age=30)
    news = follower.poll()
    assert (texts(news.run), news.steps) == ({0: "four", 1: "4", 2: "IV"}, {2})
    assert {entry.problem for entry in news.run.contents.index} == {0}
    dump(1, ["five"], age=20)
    assert texts(follower.poll().run) == {1: "4", 2: "IV", 3: "five"}


def test_a_job_is_followed_through_its_journal_to_its_output(tmp_path, in_parts):
    output = tmp_path / "run.parquet"
    follower = Follower(output)
    with Journal(journal_path(output)) as journal:
        journal.start("{}")
        assert follower.poll() is None
        journal.add(2, rollout(2, teachers={}))
        unscored = follower.poll().run
        journal.add(0, rollout(0))
        journal.add(2, score(PAIR, [-3, -3, -3]))
        journal.add(2, Grade(1.0))
        news = follower.poll()
        assert news.steps == {None}
        assert news.run.tokens()["delta"].tolist() == [0.5] * 3 + [-2] * 3
        assert news.run.contents.entry(2).reward == 1
        assert unscored.contents.entry(2).read(Detail.LOGPROBS).score(PAIR) is None
        assert follower.poll() is None

        journal.add(1, rollout(1))
        whole = journal.path.read_bytes()
        os.truncate(journal.path, len(whole) - 20)
        assert follower.poll() is None
        with journal.path.open("ab") as file:
            file.write(whole[-20:])
        assert list(texts(follower.poll().run)) == [0, 1, 2]
        run(*journal, rollout(3)).save(output)
    journal.path.unlink()
    assert list(texts(follower.poll().run)) == [0, 1, 2, 3]
    assert follower.poll() is None

    with Journal(journal_path(output)) as journal:  # as with --overwrite
        journal.start("{}")
        journal.add(0, rollout(0, ["anew"]))
        assert texts(follower.poll().run) == {0: "anew"}


def test_a_view_that_needs_a_teacher_waits_for_the_jobs_first_score(tmp_path):
    with Journal(journal_path(tmp_path / "run.parquet")) as journal:
        journal.start("{}")
        journal.add(0, rollout(0, teachers={}))
        follower = Follower(tmp_path / "run.parquet", view=lambda run: run.with_loss("slime"))
        assert (len(follower.run), "No teacher" in follower.unready) == (0, True)
        journal.add(0, score(PAIR, [-3, -3, -3]))
        assert "push" in follower.poll().run.tokens()


def test_shards_are_followed_together_and_another_runs_shard_is_left_out(tmp_path):
    def provenance(shard, temperature=1):
        return json.dumps({"settings": {"shard": shard, "temperature": temperature}})

    run(rollout(0, provenance=provenance("0/3"))).save(tmp_path / "0.parquet")
    follower = Follower(tmp_path)
    with Journal(journal_path(tmp_path / "1.parquet")) as journal:
        journal.start(provenance("1/3"))
        journal.add(1, rollout(1))
        assert list(texts(follower.poll().run)) == [0, 1]
    run(rollout(2, provenance=provenance("2/3", 0.5))).save(tmp_path / "2.parquet")
    with pytest.warns(TokenwinWarning, match="differ in temperature"):
        assert follower.poll() is None
    assert follower.poll() is None


def test_a_real_logger_is_followed_through_micro_batches_and_a_restart(tmp_path):
    def add(log, step, token):
        log.add(step, [[token, 5]], [[-1.0, -1.0]], [[-2.0, -2.0]], problems=[f"problem {token}"])
        log.flush()
        return follower.poll().run.tokens().query("position == 0")[["rollout", "step", "token_id"]]

    follower = Follower(tmp_path)
    with tw.Logger(tmp_path, every=1, strict=True) as log:
        add(log, 0, 10), add(log, 1, 11)
        assert add(log, 1, 12).to_numpy().tolist() == [[0, 0, 10], [1, 1, 11], [2, 1, 12]]
    with warnings.catch_warnings(), tw.Logger(tmp_path, every=1, strict=True) as log:
        warnings.simplefilter("ignore")
        assert add(log, 1, 13).to_numpy().tolist() == [[0, 0, 10], [3, 1, 13]]
