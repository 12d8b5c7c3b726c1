"""Rewards that are not pass or fail, and a correctness column beside them, in every table and command."""

import json

import numpy as np
import pytest
from scipy import stats

import tokenwin as tw
from tests.analysis.test_metrics import interval
from tests.builders import PAIR, rollout, run
from tests.cli.in_process import run_command
from tokenwin.analysis.compare import comparison
from tokenwin.run.records import TeacherSample
from tokenwin.views.terminal.scored import print_saved_run

pytestmark = pytest.mark.filterwarnings("error")
JUDGING = ["accuracy", "auroc", "auroc_within", "auroc_length"]


def scored(deltas, rewards, samples=1, **fields):
    def make(i):
        n, problem = 2 + i % 5, i // samples
        asked = json.dumps([{"role": "user", "content": f"Question {problem}?"}])
        teachers = {PAIR: [deltas[i] - 20] * n}
        return rollout(
            i, None, [-20] * n, teachers, problem=problem, messages=asked, reward=rewards[i], **fields
        )

    return run(*map(make, range(len(deltas))))


def small_rewards(link, seed=0, n=120):
    """Rewards from 0.02 to 0.03, with ties, and deltas that follow them by `link`."""
    random = np.random.default_rng(seed)
    rewards = random.integers(20, 31, n) / 1000
    return np.round((link * stats.zscore(rewards) + random.normal(size=n)) * 16) / 16, rewards


def verl(**fields):
    """A format credit of 0.1 for the three that `acc` calls wrong."""
    return run(*(rollout(i, reward=1 if i == 3 else 0.1, correct=i == 3, **fields) for i in range(4)))


def figures(of):
    return tw.metrics(of).set_index("metric")


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def on(name, *arguments):
        for i, given in enumerate(arguments):
            if isinstance(given, tw.Run):
                given.save(f"r{i}.parquet")
        words = (f"r{i}.parquet" if isinstance(a, tw.Run) else a for i, a in enumerate(arguments))
        done = run_command(capsys, name, *words)
        assert done.code == 0, done.stderr
        return done

    return on


@pytest.mark.slow
def test_small_rewards_give_a_mean_and_a_rank_correlation_and_no_accuracy():
    deltas, rewards = small_rewards(0.7)
    given = scored(deltas, rewards, samples=4)
    table = figures(given)
    assert table.value[JUDGING].isna().all()
    assert table.note[JUDGING].str.contains("not pass or fail.*--right-above").all()
    assert table.value["mean_reward"] == pytest.approx(rewards.mean())
    within = [
        stats.spearmanr(d, r).statistic
        for d, r in zip(deltas.reshape(-1, 4), rewards.reshape(-1, 4), strict=True)
    ]
    expected = {
        "rank_correlation": stats.spearmanr(deltas, rewards).statistic,
        "rank_correlation_within": np.mean(within),
        "rank_correlation_length": stats.spearmanr(np.arange(120) % 5, rewards).statistic,
    }
    assert table.value[list(expected)].to_dict() == pytest.approx(expected)
    summary = tw.summary(given).iloc[0]
    assert summary[list(expected)].to_dict() == pytest.approx(expected)

    def statistic(drawn):
        return stats.spearmanr(
            deltas.reshape(-1, 4)[drawn].ravel(), rewards.reshape(-1, 4)[drawn].ravel()
        ).statistic

    low, high = interval(statistic, 30)
    ends = [summary.rank_correlation_low, summary.rank_correlation_high]
    assert ends == pytest.approx([low, high], abs=(high - low) / 8)
    assert tw.breakdown(given)[["mean_delta_right", "mean_delta_wrong"]].isna().all(axis=None)
    assert figures(given.right_above(0.025)).value["accuracy"] == (rewards > 0.025).mean()


@pytest.mark.slow
def test_the_interval_holds_zero_where_there_is_no_link_and_not_where_there_is():
    def above_zero(link, seed):
        row = tw.summary(scored(*small_rewards(link, seed, 60))).iloc[0]
        return (row.rank_correlation_low > 0) * 1 - (row.rank_correlation_high < 0)

    assert sum(above_zero(0, seed) != 0 for seed in range(40)) <= 5
    assert [above_zero(link, 0) for link in (1, -1)] == [1, -1]


def test_a_link_that_is_only_the_problems_difficulty_vanishes_within_problems():
    levels = np.repeat(np.arange(10), 3)
    table = figures(
        scored(levels + np.tile([0, 0.5, 0], 10), levels + np.tile([0.1, 0.2, 0.3], 10), samples=3)
    )
    assert table.value["rank_correlation"] > 0.95
    assert table.value["rank_correlation_within"] == 0


def test_one_unusual_reward_gives_no_interval_and_equal_ones_no_value():
    odd = figures(scored(np.arange(20) / 4, [0.1] * 19 + [0.9])).loc["rank_correlation"]
    assert (odd.n_problems, np.isnan(odd.low)) == (1, True)
    assert "AUROC" in figures(scored(np.arange(4), [0, 1, 0, 1])).note["rank_correlation"]
    assert "rewards differ" in figures(scored(np.arange(9), [0.1] * 9)).note["rank_correlation"]


def test_a_finding_is_on_auroc_or_on_the_correlation_never_both():
    given = scored(*small_rewards(1))
    about = [
        tw.findings(r).query("finding.str.startswith('favours')") for r in (given, given.right_above(0.025))
    ]
    assert [table["finding"].tolist() for table in about] == [["favours_high_reward"], ["favours_right"]]


def test_a_teachers_own_answers_get_a_mean_reward_too():
    answers = [TeacherSample(teacher=PAIR[0], context=PAIR[1], reward=0.04, n_tokens=5)]
    given = scored([0] * 6, [0.02] * 6, teacher_samples=answers)
    assert tw.summary(given).teacher_reward[0] == pytest.approx(0.04)
    assert figures(given).note[["teacher_accuracy", "accuracy_gain"]].str.contains("--right-above").all()
    assert figures(given.right_above(0.03)).value["accuracy_gain"] == 1


def test_only_wrong_rollouts_are_negated():
    def signs(of):
        return np.sign(tw.advantage_weights(of, 1, negate_wrong=True).query("position == 2").z).tolist()

    rising = {"student": [-3, -3, -3], "teachers": {PAIR: [-3, -2, -1]}}
    assert signs(verl(**rising)) == [-1, -1, -1, 1]
    scores = run(rollout(0, reward=-0.5, **rising), rollout(1, reward=0.5, **rising))
    assert signs(scores.right_above(0)) == [-1, 1]
    with pytest.warns(tw.TokenwinWarning, match="no wrong rollout"):
        assert signs(scores) == [1, 1]


def test_the_charts_follow_the_verdicts():
    [points] = tw.outcome_chart(scored([1, -1, 0], [0.02, 0.03, None])).data
    assert (points.x, points.y) == ((0.02, 0.03), (1, -1))
    assert [(box.name, len(box.x)) for box in tw.outcome_chart(verl()).data] == [("right", 1), ("wrong", 3)]
    unjudged = tw.compare([scored([0], [0.5])] * 2)
    assert "mean_reward" in tw.compare_chart(unjudged).layout.annotations[0].text


def test_a_report_counts_by_the_correctness_column(command):
    assert "25% right (by the correctness column), mean reward 0.325" in command("report", verl()).stdout
    content = json.loads(command("report", verl(), "--json").stdout)
    assert (content["n_graded"], content["n_right"]) == (4, 1)
    gap = run(*verl()._records, rollout(4, reward=1))
    assert "correctness column is empty for 1 rollout" in command("report", gap).stdout


def test_a_report_shows_an_accuracy_only_with_a_threshold(command):
    given = scored(np.arange(10) / 4, [0.02, 0.03] * 5)
    text = command("report", given).stdout
    assert all(words in text for words in ("mean reward 0.0250", "rank correlation", "--right-above"))
    assert "% right" not in text
    assert "needs rewards" not in text
    content = json.loads(command("report", given, "--json").stdout)
    assert (content["n_right"], content["mean_reward"]) == (None, pytest.approx(0.025))
    judged = command("report", given, "--right-above", 0.025).stdout
    assert "50% right (a reward above 0.025)" in judged
    assert "AUROC" in judged


def test_each_command_says_when_the_threshold_is_not_used(command, recwarn):
    for name, *more in (["report"], ["show"], ["plot"], ["compare", verl()]):
        done = command(name, verl(), *more, "--right-above", 0.05)
        said = done.stdout + done.stderr + "".join(str(warning.message) for warning in recwarn)
        recwarn.clear()
        assert said.count("--right-above 0.05 is not used") == 1, name


def test_the_summary_after_scoring_follows_the_verdicts(tmp_path, capsys):
    scores = scored([0] * 3, [0.02, 0.03, None])
    for given, told in [
        (scores, "(mean reward 0.025, 1 not graded)"),
        (scores.right_above(0.02), "(1 right, 1 wrong, 1 not graded)"),
        (verl(), "(1 right, 3 wrong)"),
    ]:
        given.save(tmp_path / "run.parquet")
        print_saved_run(tmp_path / "run.parquet")
        assert told in capsys.readouterr().out


def test_show_lets_a_grade_be_audited(command):
    fields = {
        "answer": "5",
        "extracted_answer": "6",
        "feedback": "Off by \x1b[2Jone.",
        "reward_reason": "a + b",
    }
    given = scored([0], [0.4], **fields)
    assert command("show", given, "--right-above", 0.5).stdout.splitlines()[:6] == [
        "Rollout 0: problem 0, 2 tokens, reward 0.4, wrong",
        "Question: Question 0?",
        "Answer: 5",
        "Extracted from the response: 6",
        "Feedback: Off by \\x1b[2Jone.",
        "Reward: a + b.",
    ]
    assert command("show", given).stdout.splitlines()[0].endswith("reward 0.4")


def test_compare_shows_what_the_runs_have(command):
    runs = scored(*small_rewards(0, n=20)), scored(*small_rewards(1, 1, n=20))
    plain, judged = (command("compare", *runs, *more).stdout for more in ([], ["--right-above", 0.025]))
    names = ("mean reward", "rank correlation", "  accuracy", "auroc")
    assert ("--right-above" in plain, "--right-above" in judged) == (True, False)
    assert [name in plain for name in names] == [True, True, False, False]
    assert [name in judged for name in names] == [False, False, True, True]


def test_the_steps_of_a_run_share_one_rule():
    steps = run(*(rollout(i, reward=reward, step=i // 2) for i, reward in enumerate([0, 1, 1, 2])))

    def accuracies(of):
        return comparison(of, 0.05, False)[0].query("metric == 'accuracy'").value

    assert accuracies(steps).isna().all()
    assert accuracies(steps.right_above(1)).tolist() == [0, 0.5]


def test_runs_with_unlike_rules_say_so():
    passes, signs, scores = (scored([0, 0], rewards) for rewards in ([0, 1], [-1, 1], [0.2, 0.7]))
    tw.compare([passes, signs])
    for other, words in ((scores, "undefined"), (scores.right_above(0.5), "a reward above 0.5")):
        with pytest.warns(tw.TokenwinWarning, match=f"a reward of 1 in run 0, but {words} in run 1"):
            tw.compare([passes, other])
