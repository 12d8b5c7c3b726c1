"""What a report says of a slope that is absent, or that is not the plain one."""

import msgspec
import numpy as np
import pytest

import tokenwin as tw
from tests.analysis.toys import HELPFUL, Model, Toy
from tokenwin.analysis.report import report_on
from tokenwin.run.run import Run
from tokenwin.views.report.wording import free_baselines


def edited(run, fields):
    return Run(msgspec.structs.replace(record, **fields(record)) for record in run.contents.index)


def note_on_slope(run):
    note = tw.metrics(run).query("metric == 'reward_slope'")["note"].iloc[0]
    return note if isinstance(note, str) else ""


def from_logits(student):
    """Ten problems of four responses, each of which is token 0 and then a fair coin that is its reward."""
    ids = [[0, i % 2] for i in range(40)]
    logits = np.array([[student, [0, 0]]] * 40, float)
    rewards, problems = [last for _, last in ids], [i // 4 for i in range(40)]
    teacher = logits + np.array([0, 1])
    return tw.from_arrays(ids, logits, teacher, rewards=rewards, problems=problems, mask=np.ones((40, 2)))


@pytest.mark.parametrize(("lead", "is_biased"), [(10, False), (1, True)])
def test_always_taking_the_likeliest_token_is_odd_only_if_the_student_is_unsure(lead, is_biased):
    """Forty in a row have a chance of 99.8% with a lead of 10 nats, and of 4e-6 with a lead of 1."""
    assert ("biased" in note_on_slope(from_logits([lead, 0]))) == is_biased


def test_a_slope_says_when_it_is_of_some_tokens_of_several_students_or_net_of_a_control():
    run = Toy({("t", "full"): HELPFUL, ("t", "wrong_answer"): Model(0.3)}).run(problems=20, samples=6)
    assert note_on_slope(run) == ""
    assert "only the first or last tokens" in note_on_slope(run.last(1))
    assert "3 steps of training" in note_on_slope(edited(run, lambda r: {"step": r.sample // 2}))
    assert "the control wrong_answer" in " ".join(report_on(run.minus("wrong_answer"), 0.05).answer)


def test_a_harmful_teacher_does_not_help_because_a_wrong_answer_harms_more():
    lasts = {"answer_only": 0.95, "same_as_student": 0.6, "wrong_answer": 0.05}
    run = Toy({("t", context): Model(0.35, last=last) for context, last in lasts.items()}).run()
    report = report_on(run.minus("wrong_answer"), 0.05)
    assert report.effects["t", "same_as_student"].value == "control"
    assert "same_as_student" not in set(report.findings["context"])


def test_a_missing_slope_is_put_down_to_what_is_missing():
    run = Toy({"t": HELPFUL}).run(problems=10)
    one_each = edited(run, lambda r: {"scores": r.scores[: 1 if r.sample else 2]})
    assert "needs scores for rollouts of one problem" in note_on_slope(one_each)
    assert "misaligned" in note_on_slope(edited(run, lambda r: {"misaligned": True}))


def test_a_run_from_arrays_is_not_asked_for_contexts_as_it_has_no_prompts():
    assert not [line for line in report_on(from_logits([10, 0]), 0.05).unanswered if "--context" in line]


def test_what_needs_no_teacher_does_not_depend_on_what_the_first_teacher_scored():
    run = Toy({"a": HELPFUL, "b": HELPFUL}).run(problems=30)
    few = edited(run, lambda r: {"scores": [s for s in r.scores if s.teacher != "a" or r.problem < 2]})
    assert free_baselines(report_on(few, 0.05)) == free_baselines(report_on(run, 0.05))


def test_a_slope_says_when_the_top_tokens_miss_much_of_the_probability():
    chances = np.array([0.4, 0.3, 0.2, 0.1])
    ids = np.random.default_rng(0).choice(4, (80, 1), p=chances)
    student, teacher = (np.tile(np.log(p), (80, 1, 1)) for p in (chances, [0.4, 0.3, 0.05, 0.25]))
    given = {"rewards": ids[:, 0] == 3, "problems": np.arange(80) // 8}
    assert "up to 30%" in note_on_slope(tw.from_arrays(ids, student, teacher, top_logprobs=2, **given))
    assert note_on_slope(tw.from_arrays(ids, student, teacher, top_logprobs=4, **given)) == ""
