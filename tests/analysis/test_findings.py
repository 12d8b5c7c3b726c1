"""Each finding has a planted run that raises it. Rollouts 0 to 2 are planted hardest, where that applies."""

import json

import numpy as np
import pytest

import tokenwin as tw
from tests.analysis.test_answer import CASES as OF_REWARDS
from tests.analysis.test_turns import CASES as OF_TURNS
from tests.builders import PAIR, rollout, run, score
from tokenwin.analysis.rules import RULES
from tokenwin.run.records import TeacherSample

N, LENGTH = 40, 40
NO_HINT, WRONG, OTHER = (("teacher", c) for c in ("same_as_student", "wrong_answer", "other_solution"))
WORDS = [f" t{i}" for i in range(LENGTH)]
MODEL = {"model": "m", "prompts_digest": "abc"}
NULL = json.dumps({"settings": {"student": MODEL, "teachers": {"teacher": {"context": MODEL}}}})


def usual(changes=None, size=0.3):
    deltas = np.resize([size, -size], LENGTH).astype(float)
    for position, delta in (changes or {}).items():
        deltas[position] = delta
    return deltas


def made(i, deltas=None, pieces=WORDS, others=None, **fields):
    deltas = usual() if deltas is None else deltas
    teachers = {pair: d - 20 for pair, d in {PAIR: deltas, **(others or {})}.items()}
    return rollout(i, pieces, [-20.0] * len(pieces), teachers, **{"finish": "stop", "reward": i % 2} | fields)


def at(position, delta, **fields):
    return lambda i: made(i, usual({position: delta * (1.2 if i < 3 else 1)}), **fields)


def sampled(reward):
    answer = TeacherSample(teacher="teacher", context="context", reward=reward, n_tokens=9)
    return lambda i: made(
        i, usual({7: 0.5}), teacher_samples=[answer], reward=1 - reward if i < 30 else reward
    )


def controlled(control, shift):
    """A shift of 1 is the hint's own. One of -1 goes as far, the other way."""
    hinted = usual({7: 2}, 1)
    return lambda i: made(i, hinted, others={NO_HINT: usual(), control: usual() + shift * (hinted - usual())})


def leaking(delta):
    def make(i):
        record = made(i, usual({10: delta, 11: delta, 12: 1.5 * delta, 13: delta}))
        record.score(PAIR).prompts[0].ids = record.ids[10:14]
        return record

    return make


def overlapping(teachers_ids):
    def make(i):
        record = made(i, usual({7: 0.5}))
        for own, ids in zip(record.scores, ([1, 2, 3, 4], teachers_ids), strict=True):
            own.top_ids, own.top_logprob = np.tile(ids, LENGTH), np.full(4 * LENGTH, -2, np.float32)
        return record

    return make


def favouring(reward):
    return lambda i: made(i, usual({7: 1 if i % 2 == reward else -1}))


def following(sign):
    """Rewards from 0.02 to 0.03, highest in the first rollouts if the teacher favours high ones."""
    return lambda i: made(i, usual({7: 2 - i / N}), reward=0.025 + sign * (0.005 - i / 4000))


def unrelated(i):
    return made(i, usual({7: 2 - i / N}), reward=0.02 + abs(i - 19.5) / 2000)


def cut(below):
    return lambda i: made(i, finish="length" if i < below else "stop")


WAITING, LOOPING = [*WORDS[:6], " Wait", *WORDS[7:]], WORDS[:20] * 2
FIRST = [0, 1, 2]
# finding, planted, clean, value, example rollouts, their position
CASES = [
    (
        "null_not_zero",
        at(7, 1, provenance=NULL),
        lambda i: made(i, usual(size=0), provenance=NULL),
        1,
        FIRST,
        7,
    ),
    ("first_token", lambda i: made(i, usual({0: -3.9})), made, 3.9 / (3.9 + 39 * 0.3), FIRST, 0),
    ("no_signal", lambda i: made(i, usual({7: 0.001}, 0)), made, 0, FIRST, 7),
    ("favours_wrong", favouring(0), made, 0, [0, 2, 4], 7),
    ("favours_right", favouring(1), made, 1, [1, 3, 5], 7),
    ("favours_low_reward", following(-1), unrelated, -1, FIRST, 7),
    ("favours_high_reward", following(1), unrelated, 1, FIRST, 7),
    ("teacher_worse", sampled(0), made, -0.75, FIRST, 7),
    ("teacher_better", sampled(1), made, 0.75, FIRST, 7),
    ("control_matches", controlled(WRONG, 1), controlled(WRONG, -1), 1, FIRST, 7),
    ("control_matches", controlled(OTHER, 1), controlled(OTHER, 0.3), 1, FIRST, 7),
    ("cut_off", cut(20), cut(1), 0.5, FIRST, LENGTH - 1),
    ("repetition", lambda i: made(i, pieces=LOOPING), made, 0.5, FIRST, 20),
    ("leakage", leaking(1), leaking(0), 4.5 / 4, FIRST, 12),
    ("hesitation_lowered", at(6, -1, pieces=WAITING), at(6, 0, pieces=WAITING), -1.015 + 0.3 / 39, FIRST, 6),
    ("stop_lowered", at(39, -2), at(39, -0.2), -2.03 - 0.3 / 39, FIRST, 39),
    ("stop_raised", at(39, 2), at(39, 0.2), 2.03 - 0.3 / 39, FIRST, 39),
    ("heavy_tails", at(7, -15), at(7, -4), 15.225 / (15.225 + 39 * 0.3), FIRST, 7),
    ("low_ess", lambda i: made(i, usual({7: 15})), at(7, 1), 1 / LENGTH, FIRST, 7),
    ("low_overlap", overlapping([1, 7, 8, 9]), overlapping([4, 3, 2, 9]), 0.25, FIRST, 7),
]


def found_in(make, n=N):
    return tw.findings(run(*map(make, range(n))))


def test_every_rule_has_a_planted_run():
    planted = [case[0] for case in (*CASES, *OF_REWARDS, *OF_TURNS)]
    assert sorted([*planted, "clip_binds"]) == sorted(rule.name for rule in RULES)


def test_a_clip_is_judged_by_the_loss_that_it_takes_away():
    def found(make):
        return tw.findings(run(*map(make, range(N))).with_loss(tw.Loss("k2", cap=1))).set_index("finding")

    row = found(lambda i: made(i, usual({7: -4}))).loc["clip_binds"]
    assert row.value == pytest.approx(8 / (8 + 39 * 0.045))
    assert "clipped on 2.5% of tokens" in row.text
    assert {example["position"] for example in row.examples} == {7}
    assert "clip_binds" not in found(at(7, -1)).index


def test_words_that_the_teacher_likes_without_the_hint_are_no_leak():
    def liked_anyway(i):
        record = leaking(1)(i)
        record.scores.append(score(NO_HINT, record.logprob(PAIR) + usual(size=0.1)))
        return record

    assert "leakage" not in found_in(liked_anyway)["finding"].tolist()


def test_a_teacher_must_rank_better_than_the_students_own_logprob():
    def sure_when_right(i):
        student = np.full(LENGTH, -20.0 + i % 2)
        return rollout(i, WORDS, student, {PAIR: student + usual({7: 1 if i % 2 else -1})}, reward=i % 2)

    assert tw.summary(run(*map(sure_when_right, range(N))))["auroc"][0] == 1
    assert "favours_right" not in found_in(sure_when_right)["finding"].tolist()


def test_rounding_ranks_nothing():
    table = tw.metrics(run(*(made(i, usual({7: 1e-5 * (i % 2)}, 0)) for i in range(N))))
    row = table.set_index("metric").loc["auroc"]
    assert np.isnan(row.value)
    assert "tie" in row.note


def test_cut_rollouts_are_found_however_many_pairs_there_are():
    others = {("teacher", f"hint {n}"): usual() for n in range(12)}
    found = found_in(lambda i: made(i, others=others, finish="length" if i % 6 == 0 else "stop"), 60)
    assert found["finding"].tolist() == ["cut_off"]


def test_only_another_model_can_have_another_eos():
    def advice(teacher):
        found = found_in(lambda i: made(i, others={(teacher, "full"): usual({39: -2})}))
        return found.set_index("finding").advice["stop_lowered"]

    assert "same EOS" in advice("larger")
    assert "same EOS" not in advice("self")


@pytest.mark.parametrize(("name", "planted", "clean", "value", "rollouts", "position"), CASES)
def test_a_finding_is_raised_only_where_planted(name, planted, clean, value, rollouts, position):
    [row] = found_in(planted).query("finding == @name").itertuples()
    assert row.value == pytest.approx(value, abs=1e-4)
    assert [(e["rollout"], e["position"]) for e in row.examples] == [(r, position) for r in rollouts]
    assert row.low - 1e-6 <= row.value <= row.high + 1e-6
    assert row.text.count("[") == 1
    assert name not in found_in(clean)["finding"].tolist()


def test_an_ordinary_run_has_no_finding():
    assert found_in(made).empty


def test_the_first_token_is_told_apart_from_the_rest():
    spiked = run(*(rollout(i, student=[-1] * 100, teachers={PAIR: [-31] + [-1] * 99}) for i in range(10)))
    first = tw.findings(spiked).iloc[0]
    assert first.text == (
        "The first token holds 100% [100%, 100%] of the signal. "
        "The mean delta is -0.300 with that token and +0.000 without it."
    )
    assert "first_token" not in tw.findings(spiked.last(99))["finding"].tolist()


def test_the_most_serious_comes_first():
    found = found_in(lambda i: made(i, usual({0: -4, 7: i % 2}), finish="length"))
    assert found["finding"].tolist() == ["first_token", "cut_off", "favours_right"]
    severities = [rule.severity for rule in RULES]
    assert severities == sorted(severities, key=["problem", "caution", "note"].index)


def test_too_few_problems_give_no_finding():
    assert found_in(cut(4), 4).empty


def test_a_perfect_auroc_is_no_certainty():
    assert found_in(favouring(1), 10).empty
    [row] = found_in(favouring(1)).itertuples()
    assert (row.low, row.high) == pytest.approx((0.025 ** (1 / 20), 1))
    assert "AUROC 1.00 [0.83, 1.00]. Within a problem the AUROC is unknown" in row.text


def test_a_repeat_is_shown_inside_the_window():
    found = tw.findings(run(*(made(i, pieces=LOOPING) for i in range(N))).last(10))
    assert found.set_index("finding").examples["repetition"][0]["position"] == 30


def test_an_empty_rollout_takes_no_example_away():
    found = found_in(lambda i: cut(N)(i) if i else rollout(0, pieces=[], finish="length"))
    assert [e["rollout"] for e in found.set_index("finding").examples["cut_off"]] == [1, 2, 3]
