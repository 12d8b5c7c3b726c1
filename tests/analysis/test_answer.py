"""The sentences that open a report, on synthetic teachers whose true effect is known."""

import re

import msgspec
import numpy as np
import pytest

import tokenwin as tw
from tests.analysis.toys import COPYING, DIFFERENT, HARMFUL, HELPFUL, STUDENT, Model, Toy, towards, true_slope
from tokenwin.analysis.conclusion import Conclusion
from tokenwin.analysis.findings import Findings
from tokenwin.analysis.ranking import Effect
from tokenwin.analysis.sums import RunSums
from tokenwin.run.records import TeacherSample
from tokenwin.run.run import Run

HINT, NO_HINT, WRONG = (("t", context) for context in ("answer_only", "same_as_student", "wrong_answer"))


def answer(run):
    return Conclusion(Findings(RunSums(run, 0.05)))


def said(run):
    return " ".join(answer(run).sentences())


@pytest.mark.parametrize(
    ("teacher", "effect", "opening"),
    [
        (HELPFUL, Effect.HELPS, "t / hint points towards reward"),
        (HARMFUL, Effect.HARMS, "t / hint points away from reward"),
        (DIFFERENT, Effect.LITTLE, "t / hint differs from the student in ways that hardly affect the reward"),
        (COPYING, Effect.COPIES, "t / hint gains only on the final answer"),
    ],
)
def test_each_kind_of_teacher_gets_its_sentence_and_its_figure(teacher, effect, opening):
    toy = Toy({"t": teacher})
    answers = [answer(toy.run(seed)) for seed in range(3)]
    assert [list(found.effects.values()) for found in answers] == [[effect]] * 3
    first, *_, last = answers[0].sentences()
    assert first.startswith(opening)
    change, margin = map(float, re.search(r"reward by (\S+) ± ([\d.]*\d)", first).groups())
    assert change == pytest.approx(0.1 * true_slope(towards(teacher)), abs=2 * margin)
    assert "no forecast of training" in last


def test_a_teacher_with_no_hint_has_nothing_to_copy():
    assert list(answer(Toy({NO_HINT: COPYING}).run()).effects.values()) == [Effect.HELPS]


def test_what_it_does_on_the_answer_without_the_hint_too_is_no_copying():
    assert set(answer(Toy({HINT: COPYING, NO_HINT: COPYING}).run()).effects.values()) == {Effect.HELPS}
    assert answer(Toy({HINT: COPYING, NO_HINT: DIFFERENT}).run()).effects[HINT] is Effect.COPIES


def test_the_best_is_the_one_that_helps_most_and_not_the_one_that_copies():
    text = said(Toy({"weak": Model(0.6), "copying": COPYING, "strong": HELPFUL, "bad": HARMFUL}).run())
    assert text.startswith("strong / hint looks best")
    assert "It leads weak / hint" in text


def test_what_a_hinted_teacher_gains_on_the_answer_does_not_rank_it():
    text = said(Toy({"reasons": Model(0.75), "also copies": Model(0.65, last=0.95)}).run())
    assert text.startswith("reasons / hint looks best")


def with_own_answers(run, accuracies):
    """Each teacher answers that share of the problems rightly. The student answers 30%."""

    def answers(problem):
        return [
            TeacherSample(
                teacher=name, context=NO_HINT[1], reward=float(problem % 10 < 10 * share), n_tokens=5
            )
            for name, share in accuracies.items()
        ]

    return Run(msgspec.structs.replace(r, teacher_samples=answers(r.problem)) for r in run.contents.index)


def test_a_teachers_own_accuracy_counts_for_more_than_its_slope():
    models = {"steep": HELPFUL, "able": Model(0.6), "poor": Model(0.8)}
    run = Toy({(name, NO_HINT[1]): model for name, model in models.items()}).run()
    found = answer(with_own_answers(run, {"steep": 0.3, "able": 1, "poor": 0}))
    assert list(found.effects.values()) == [Effect.HELPS, Effect.HELPS, Effect.WEAKER]
    first, second, third, *_ = found.sentences()
    assert first.startswith("able / same_as_student looks best")
    assert second.startswith("With no hint, able answers better than the student (100% right, against")
    assert "the student's 3" in second
    assert "poor / same_as_student points towards reward, but it answers worse" in third


def test_two_equal_teachers_cannot_be_told_apart():
    text = said(Toy({"a": Model(0.7, 0.7), "b": Model(0.7, 0.3)}).run())
    assert "cannot be told apart" in text


def test_the_rollouts_that_it_asks_for_are_enough():
    toy = Toy({"t": Model(0.62, 0.8)})
    text = said(toy.run(seed=1))
    assert "Cannot tell whether a step towards t / hint raises or lowers the reward" in text
    needed = int(re.search(r"about ([\d,]+) rollouts, and this estimate has 512", text)[1].replace(",", ""))
    assert list(answer(toy.run(seed=2, problems=needed // 8)).effects.values()) == [Effect.HELPS]


@pytest.mark.slow
def test_a_teacher_that_believes_any_hint_is_no_problem():
    """A wrong answer moves tokens exactly as far as the right one, but the other way."""
    run = Toy({HINT: Model(first=0.7), WRONG: Model(first=0.3), NO_HINT: STUDENT}).run()
    assert "control_matches" not in set(tw.findings(run)["finding"])
    assert re.search(
        r"by \+0\.01\d+ ± \S+ compared with no hint, and by \+0\.02\d+ ± \S+ compared with a wrong answer\.",
        said(run),
    )
    assert "For t / answer_only, the teacher does use what the hint says" in said(run)


@pytest.mark.slow
def test_a_hint_gets_no_credit_for_what_its_teacher_does_without_it():
    run = Toy({HINT: Model(0.7, 0.6), WRONG: Model(0.7, 0.6), NO_HINT: Model(0.7)}).run()
    assert said(run).count("may be chance") == 2
    assert "there is no clear change" in said(run)
    found = set(tw.findings(run)["finding"])
    assert "control_matches" in found
    assert not found & {"hint_helps", "hint_informs"}


# finding, planted, clean, the reward of its examples
CASES = [
    ("reward_rises", {HINT: HELPFUL}, {HINT: COPYING}, 1),
    ("reward_falls", {HINT: HARMFUL}, {HINT: DIFFERENT}, 0),
    ("copies_answer", {HINT: COPYING}, {HINT: HELPFUL}, 1),
    ("hint_helps", {HINT: HELPFUL, NO_HINT: Model(0.55)}, {HINT: HELPFUL, NO_HINT: HELPFUL}, 1),
    ("hint_hurts", {HINT: Model(0.55), NO_HINT: HELPFUL}, {HINT: HELPFUL, NO_HINT: Model(0.55)}, 0),
    ("hint_informs", {HINT: HELPFUL, WRONG: HARMFUL}, {HINT: HELPFUL, WRONG: HELPFUL}, 1),
    ("hint_informs", {HINT: HELPFUL, ("t", "other_solution"): HARMFUL}, {HINT: HELPFUL}, 1),
]


@pytest.mark.parametrize(("name", "planted", "clean", "rewards"), CASES)
def test_a_finding_is_raised_only_where_it_is_true_and_its_examples_show_it(name, planted, clean, rewards):
    run = Toy(planted).run()
    [row] = tw.findings(run).query("finding == @name and context == 'answer_only'").itertuples()
    assert {run.rollouts()["reward"][example["rollout"]] for example in row.examples} == {rewards}
    assert name not in tw.findings(Toy(clean).run())["finding"].tolist()


@pytest.mark.slow
def test_rewards_that_no_token_bears_on_seldom_give_a_finding():
    """The rewards differ by problem alone. Ten sets of responses each get thirty sets of them."""
    toy, false = Toy({HINT: HELPFUL, NO_HINT: Model(0.4, 0.6), WRONG: HARMFUL}), []
    for seed in range(10):
        sums, random = RunSums(toy.run(seed, 50, 4), 0.05), np.random.default_rng(100 + seed)
        for _ in range(30):
            right = random.random(200) < random.beta(1, 1, 50).repeat(4)
            for table in (sums.rollouts, *sums.tables.values()):
                table |= {"right": right, "reward": right.astype(float)}
            # The first token does hold much of the signal here, whatever the rewards.
            false.append(any(rule.name != "first_token" for rule, _ in Findings(sums).held))
    print(f"Of {len(false)} runs, {sum(false)} show a false finding.")
    assert np.mean(false) <= 0.05


def test_too_few_rollouts_to_judge_the_reasoning_are_not_taken_for_copying():
    toy = Toy({"t": Model(0.7, 0.1, 0.9)})  # truly 0.127 in the reasoning, and 0.215 on the answer
    texts = [said(toy.run(seed, problems=24, samples=4)) for seed in range(8)]
    assert sum("gains only" in text for text in texts) <= 1
    assert any("too few rollouts to tell whether the reasoning gains" in text for text in texts)


def test_a_window_on_the_answer_is_not_taken_for_copying():
    assert list(answer(Toy({"t": HELPFUL}).run(problems=32).last(1)).effects.values()) == [Effect.HELPS]


def test_rewards_that_differ_by_problem_do_not_make_an_effect_look_small():
    run = Toy({"t": Model(0.7, 0.1)}).run(1, problems=30, samples=4)
    offset = Run(msgspec.structs.replace(r, reward=r.reward + 5 * r.problem) for r in run.contents.index)
    assert list(answer(offset).effects.values()) == list(answer(run).effects.values()) == [Effect.UNCLEAR]


def test_pairs_are_ranked_on_the_problems_that_both_have_scored():
    def edited(r):
        """The weaker teacher lacks the problems that are never solved, which would dilute its slope."""
        hard = r.problem >= 30
        scores = [score for score in r.scores if not (hard and score.teacher == "weak")]
        return msgspec.structs.replace(r, reward=0.0 if hard else r.reward, scores=scores)

    run = Toy({"weak": Model(0.65), "strong": Model(0.75)}).run(problems=90, samples=6)
    assert said(Run(map(edited, run.contents.index))).startswith("strong / hint looks best")
