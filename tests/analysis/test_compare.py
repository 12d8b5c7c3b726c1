import json

import numpy as np
import pandas as pd
import pytest

import tokenwin as tw
from tests.builders import PAIR, rollout, run
from tokenwin.analysis.compare import comparison


def shifted(shift=0.0, problems=range(10), pair=PAIR, **fields):
    """Problem p has two tokens, with the deltas -p and shift - p."""
    teachers = {p: {pair: [-5 - p, -5 - p + shift]} for p in problems}
    return run(*(rollout(p, student=[-5, -5], teachers=teachers[p], **fields) for p in problems))


def graded(rewards, sources=None):
    def make(number, problem, reward):
        question = json.dumps([{"role": "user", "content": f"Question {problem}?"}])
        source = sources and sources[problem]
        return rollout(number, problem=problem, messages=question, reward=reward, source=source)

    flat = [(problem, reward) for problem, each in enumerate(rewards) for reward in each]
    return run(*(make(number, *item) for number, item in enumerate(flat)))


def with_settings(**settings):
    return shifted(provenance=json.dumps({"settings": settings}))


def last_row(table, metric="mean_delta"):
    return table[table["metric"] == metric].iloc[-1]


@pytest.mark.parametrize(
    ("names", "order"),
    [
        (["step_100", "step_20", "step_3"], [2, 1, 0]),
        (["step_200_epoch_1", "step_100_epoch_1"], [1, 0]),
        (["writer2", "writer1"], [0, 1]),
        (["step_100", "base"], [0, 1]),
        (["step_1k", "step_250", "step_1.5k", "step_2_kl"], [3, 1, 0, 2]),
        (["base", "final", "step_1k", "step_250"], [0, 3, 2, 1]),
        (["final", "thinking"], [0, 1]),
    ],
)
def test_checkpoints_come_in_step_order(names, order):
    assert tw.compare(dict.fromkeys(names, shifted()))["run"].unique().tolist() == [names[i] for i in order]


def test_a_paired_difference_is_narrower_than_an_unpaired_one():
    paired = last_row(tw.compare([shifted(), shifted(1)]))
    assert [paired.value, paired.n_shared] == [-4, 10]
    assert [paired.difference, paired.difference_low, paired.difference_high] == pytest.approx([0.5] * 3)
    with pytest.warns(tw.TokenwinWarning, match="share no problem"):
        unpaired = last_row(tw.compare([shifted(), shifted(1, range(10, 20))]))
    assert [unpaired.difference, unpaired.n_shared] == [-9.5, 0]
    expected = 2 * 2.262 * np.sqrt(2 * np.var(range(10), ddof=1) / 10)  # Student's t with 9 degrees
    assert unpaired.difference_high - unpaired.difference_low == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize(("start", "words"), [(4, "only 6 problems"), (9, r"only 1 problem\.")])
def test_a_difference_is_over_the_shared_problems(start, words):
    with pytest.warns(tw.TokenwinWarning, match=words):
        row = last_row(tw.compare([shifted(), shifted(1, range(start, start + 10))]))
    assert [row.value, row.difference, row.n_shared] == [-start - 4, 0.5, 10 - start]
    assert ("cannot tell" in str(row.note)) == (start == 9)


def test_pass_at_k_follows_the_formula():
    table = tw.compare([graded([[0, 0]] * 3 + [[1, 0]] * 3), graded([[1, 0, 0, 0]] * 3 + [[1, 1, 0, 0]] * 3)])
    row, expected = last_row(table, "pass@2"), ((1 - 3 / 6) + (1 - 1 / 6)) / 2
    assert [row.value, row.difference] == pytest.approx([expected, expected - 0.5])


def test_all_right_on_few_problems_is_no_certainty():
    row, least = last_row(tw.compare([graded([[0]] * 6), graded([[1]] * 6)]), "accuracy"), 0.025 ** (1 / 6)
    assert [row.low, row.high, row.difference_low] == pytest.approx([least, 1, 2 * least - 1])


def test_each_data_set_has_its_rows():
    table = tw.compare([graded([[0]] * 4, "aabb"), graded([[1], [1], [1], [0]], "aabb")])
    rows = table.query("run == 'run 1' and metric == 'accuracy'").set_index("source")
    assert rows["difference"].to_dict() == {"all": 0.75, "a": 1, "b": 0.5}


@pytest.mark.parametrize("pair", [("other", "context"), ("other", "hint")])
def test_another_teacher_is_set_against_the_first(pair):
    with pytest.warns(tw.TokenwinWarning, match="of run 1 is compared with teacher / context of run 0"):
        row = last_row(tw.compare([shifted(), shifted(2, pair=pair)]))
    assert [row.teacher, row.difference] == ["other", 1]


def test_two_models_under_one_name_are_named_unless_each_is_its_own_student():
    def taught_by(teacher, student="s"):
        return with_settings(
            student={"model": student}, teachers={"teacher": {"context": {"model": teacher}}}
        )

    assert comparison([taught_by("a"), taught_by("b")], 0.05, False)[1] == [
        "The teacher teacher is a in run 0, but b in run 1."
    ]
    assert comparison([taught_by("a", "a"), taught_by("b", "b")], 0.05, False)[1] == []


def test_a_push_is_not_set_against_a_delta():
    with pytest.warns(tw.TokenwinWarning, match="the plain delta and loss verl"):
        table = tw.compare([shifted(), shifted().with_loss("verl")])
    assert table.query("teacher == 'teacher'")["difference"].isna().all()


@pytest.mark.slow
def test_a_real_change_is_marked_and_chance_seldom_is():
    def accuracy(seed, chance):
        return graded((np.random.default_rng(seed).random((30, 2)) < chance).astype(int).tolist())

    assert last_row(tw.compare([accuracy(0, 0.2), accuracy(1, 0.8)]), "accuracy").changed
    unchanged = tw.compare([accuracy(seed, 0.5) for seed in range(12)])
    assert unchanged["changed"].notna().sum() > 100
    assert not unchanged["changed"].any()
    assert last_row(tw.compare([shifted(problems=range(3))] * 2)).changed is pd.NA


@pytest.mark.parametrize(
    ("ours", "theirs", "words"),
    [
        *(
            ({name: 1}, {name: 2}, rf"of {name} \(1 and 2\)")
            for name in ("temperature", "top_p", "max_new_tokens", "top_logprobs")
        ),
        *(({name: "a"}, {name: "b"}, rf"of {name} \(a and b\)") for name in ("answer_format", "reward")),
        (*({"student": {"tokenizer_fingerprint": x}} for x in "ab"), "different tokenizers"),
        (*({"teachers": {"t": {"hint": {"context_template": x}}}} for x in "ab"), "hint has one template"),
    ],
)
def test_runs_that_are_not_comparable_give_a_warning(ours, theirs, words):
    with pytest.warns(tw.TokenwinWarning, match=words):
        tw.compare([with_settings(**ours), with_settings(**theirs)])


def test_an_unknown_setting_gives_no_warning():
    assert comparison([with_settings(temperature=1), with_settings(top_p=1)], 0.05, False)[1] == []


def test_the_samplers_values_on_one_side_give_a_warning():
    sampled = shifted()
    sampled._records[0].scores[0].source = "sampler"
    with pytest.warns(tw.TokenwinWarning, match="sampler's log-probs"):
        tw.compare([shifted(), sampled])


def test_where_and_last_are_respected():
    row = last_row(tw.compare([r.where("problem < 6").last(1) for r in (shifted(), shifted(1))]))
    assert [row.value, row.difference, row.n_shared] == [-1.5, 1, 6]
    with pytest.warns(tw.TokenwinWarning, match="different tokens"):
        tw.compare([shifted(), shifted().last(1)])


def test_runs_with_no_teacher_or_no_rewards_say_what_is_absent():
    table = tw.compare([run(*(rollout(i, teachers={}) for i in range(10))), shifted()])
    assert last_row(table, "length").difference == -1
    assert last_row(table).note == "The first run has no such figure."
    assert "--reward" in last_row(table, "accuracy").note


@pytest.mark.parametrize("runs", [[], [shifted()], shifted(), [shifted(), run()], ["a", "b"]])
def test_a_comparison_needs_two_runs(runs):
    with pytest.raises(tw.InputError, match="two or more runs"):
        tw.compare(runs)


def test_problems_that_one_run_could_not_score_enter_no_difference():
    lacking = run(
        *shifted(problems=range(6))._records, *(rollout(p, teachers={PAIR: None}) for p in range(6, 10))
    )
    for runs in ([shifted(), lacking], [lacking, shifted()]):
        table = tw.compare(runs)
        assert [last_row(table).difference, last_row(table).n_shared] == [0, 6]
        assert last_row(table, "length").n_shared == 10


def test_one_run_is_split_by_step_and_keeps_its_window():
    steps = {10: [-9, -3], 2: [-9, -4]}
    records = (rollout(s, step=s, student=[-5, -5], teachers={PAIR: values}) for s, values in steps.items())
    table = comparison(run(*records).last(1), 0.05, False)[0].query("metric == 'mean_delta'")
    assert table[["run", "step", "value"]].to_numpy().tolist() == [["step 2", 2, 1], ["step 10", 10, 2]]


def test_the_rollouts_step_comes_before_the_names():
    table = tw.compare({"step_1": shifted(step=50), "step_2": shifted(step=7)})
    assert table["step"].unique().tolist() == [7, 50]


def asking(settings, way="system", **fields):
    """One question for all, and a delta of -i under system prompt or tool i."""

    def make(number, i):
        system = [{"role": "system", "content": f"Rule {i}."}] if way == "system" else []
        messages = json.dumps([*system, {"role": "user", "content": "Go on."}])
        tools = json.dumps([{"name": f"tool{i}"}]) if way == "tools" else None
        return rollout(number, None, [-1], {PAIR: [-1 - i]}, messages=messages, tools=tools, **fields)

    return run(*(make(number, i) for number, i in enumerate(settings)))


@pytest.mark.parametrize("way", ["system", "tools"])
def test_problems_that_differ_only_in_their_setting_stay_apart(way):
    table, cautions, _ = comparison([asking(range(20), way), asking(range(19, -1, -1), way)], 0.05, False)
    row = last_row(table)
    assert (row.n_problems, row.n_shared, cautions) == (20, 20, [])
    assert [row.difference_low, row.difference_high] == pytest.approx([0, 0], abs=1e-9)
    one = last_row(comparison([asking(range(20), way), asking([7], way)], 0.05, False)[0])
    assert (one.n_shared, one.difference) == (1, 0)


def test_one_question_under_two_system_prompts_is_paired_across_runs_but_not_across_steps():
    with pytest.warns(tw.TokenwinWarning, match="1 shared question with another system prompt"):
        assert last_row(tw.compare([asking([1]), asking([2])])).n_shared == 1
    steps = run(*asking([1], step=1)._records, asking([1, 2], step=2)._records[1])
    assert last_row(comparison(steps, 0.05, False)[0]).n_shared == 0
