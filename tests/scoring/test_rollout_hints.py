"""A hint belongs to a rollout: it is made of that rollout's own row, response, grade and siblings."""

import pandas as pd
import pytest

import tokenwin as tw
from tests.fakes.tiny import EOS, chat, decode, encode
from tests.inputs.foreign import jsonl

pytestmark = [
    pytest.mark.usefixtures("no_probes"),
    pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning"),
]

LOG = [
    {"prompt": "Add.", "response": "a-b", "reward": 0, "feedback": "gave -1"},
    {"prompt": "Add.", "response": "<think>hm</think>a+b", "reward": 1, "feedback": "all pass"},
    {"prompt": "Add.", "response": "b+a", "reward": 1, "feedback": None},
    {"prompt": "Halve.", "response": "a/2", "reward": 1, "feedback": "fine"},
]
SOLUTION = "{}\n\nHere is a reference solution:\n{}\n\nNow solve the problem by your own reasoning."


@pytest.fixture
def told(tiny_tokenizer):
    """The user's message that the teacher had for each rollout, or None where its score is missing."""

    def read(run):
        scored = run.tokens().groupby("rollout").delta.count()
        texts = {n: decode(tiny_tokenizer, run.prompt_ids(n, "self")) for n in scored.index if scored[n]}
        return [texts[n].split("user\n")[1].split(EOS)[0] if n in texts else None for n in scored.index]

    return read


@pytest.fixture
def rescore(score):
    return lambda context, rows=LOG, **options: score(
        **{"rollouts": rows, "dataset": None, "contexts": [context]} | options
    )


@pytest.mark.parametrize(
    "context",
    [
        {"own": "{{ question }} {{ metadata.feedback }}"},
        {"own": "{{ question }} {{ feedback }}"},
        lambda problem, style=" ": (
            problem.metadata["feedback"] and asked(problem, problem.metadata["feedback"])
        ),
        lambda problem, rollout: rollout.feedback and asked(problem, rollout.feedback),
    ],
)
def test_each_rollout_of_a_log_gets_its_own_feedback(rescore, told, context):
    assert told(rescore(context)) == ["Add. gave -1", "Add. all pass", None, "Halve. fine"]


def asked(problem, hint):
    return [{"role": "user", "content": f"{problem.question} {hint}"}]


def test_each_has_its_own_answer_too(rescore, told):
    rows = pd.DataFrame({"prompt": "Guess.", "response": "7", "answer": ["1", "2"], "reward": 0})
    assert told(rescore({"own": "{{ question }} {{ answer }}"}, rows)) == ["Guess. 1", "Guess. 2"]


def test_a_template_sees_the_response_the_grade_and_the_siblings(rescore, told):
    template = "{{ question }}{{ response }}|{{ reward }}|{{ right }}"
    template += "{% for s in siblings %}|{{ s.reward }}{% endfor %}"
    first, *_, alone = told(rescore({"own": template}))
    assert (first, alone) == ("Add.a-b|0.0|False|1.0|1.0", "Halve.a/2|1.0|True")


def test_a_sibling_solution_is_right_and_never_the_rollout_itself(rescore, told):
    run = rescore("sibling_solution")
    assert told(run) == [*(SOLUTION.format("Add.", text) for text in ("a+b", "b+a", "a+b")), None]
    assert run.tokens().reason.iloc[-1].startswith("no right sibling")


def test_siblings_are_of_one_step_and_a_correctness_column_says_which_are_right(rescore, told):
    table = {
        "prompt": "Add.",
        "response": [*"abcd"],
        "step": [1, 1, 2, 2],
        "reward": 0.1,
        "acc": [0, 1, 0, 0],
    }
    assert told(rescore("sibling_solution", pd.DataFrame(table))) == [
        SOLUTION.format("Add.", "b"),
        *[None] * 3,
    ]


def test_rewards_that_are_not_pass_or_fail_need_a_threshold(rescore, told):
    rows = pd.DataFrame({"prompt": "Add.", "response": [*"abc"], "reward": [0.2, 0.9, 0.3]})
    with pytest.raises(tw.InputError, match="right_above="):
        rescore("sibling_solution", rows)
    assert told(rescore("sibling_solution", rows, right_above=0.5))[0] == SOLUTION.format("Add.", "b")


@pytest.fixture
def counting(student, tiny_tokenizer):
    """The student answers 1, 2, 3 and so on."""
    numbers = iter(range(1, 100))
    student.engine.script = lambda prompt: encode(tiny_tokenizer, f"{next(numbers)}{EOS}")


def judge(response, problem):
    return float(response == "2"), f"you said {response}"


@pytest.mark.usefixtures("counting")
def test_a_new_rollout_is_graded_before_its_teacher_is_asked(score, tiny_tokenizer):
    run = score(
        dataset=["Two?"], n_samples_per_prompt=3, reward=judge, contexts=["feedback", "sibling_solution"]
    )
    for row in run.rollouts().itertuples():
        said = row.response.removesuffix(EOS)
        assert row.feedback == f"you said {said}"
        assert f"feedback:\nyou said {said}\n" in decode(
            tiny_tokenizer, run.prompt_ids(row.rollout, "self", "feedback")
        )
        if said == "2":
            with pytest.raises(tw.InputError, match="no right sibling"):
                run.prompt_ids(row.rollout, "self", "sibling_solution")
        else:
            prompt = run.prompt_ids(row.rollout, "self", "sibling_solution")
            assert prompt == encode(tiny_tokenizer, chat(SOLUTION.format("Two?", "2")))


@pytest.mark.usefixtures("counting")
def test_a_hint_waits_for_a_grade_that_failed(score, told, tmp_path):
    mended = tmp_path / "mended"

    def flaky(response, problem):
        return 1.0, mended.read_text()

    template = "{{ question }} {{ feedback | default('nothing') }}"
    options = {
        "dataset": ["Two?"],
        "reward": flaky,
        "contexts": {"own": template},
        "output": tmp_path / "run.jsonl",
    }
    assert told(score(**options)) == [None]
    mended.write_text("well done")
    assert told(score(**options)) == ["Two? well done"]


def test_a_function_that_fails_on_a_new_rollout_costs_only_that_score(score):
    run = score(contexts={"own": lambda problem, rollout: 1 / 0})
    assert run.tokens().student_logprob.notna().all()
    assert "ZeroDivisionError" in run.tokens().reason.iloc[0]


def test_a_teacher_answers_under_the_first_hint_that_there_is(rescore):
    rows = [LOG[1], LOG[0]]
    (sample,) = rescore("sibling_solution", rows, teacher_samples=1)._records[0].teacher_samples
    assert sample.n_tokens


@pytest.mark.parametrize(
    ("context", "message"),
    [
        ("feedback", "no feedback.*reward="),
        ({"own": "{{ metadata.hnt }} {{ response }}"}, "no metadata.hnt"),
        ("sibling_solution", "n_samples_per_prompt=2"),
    ],
)
def test_a_hint_that_no_rollout_could_have_stops_the_run(score, context, message):
    with pytest.raises(tw.InputError, match=message):
        score(contexts=[context])


def test_changed_feedback_in_any_row_is_a_changed_setting(rescore, tmp_path):
    path, output = jsonl(tmp_path / "log.jsonl", *LOG), tmp_path / "run.parquet"
    rescore("feedback", path, output=output)
    jsonl(path, LOG[0], LOG[1] | {"feedback": "other"}, *LOG[2:])
    with pytest.raises(tw.InputError, match="prompts changed"):
        rescore("feedback", path, output=output)


def test_a_dry_run_shows_where_the_hint_will_go(score, capsys):
    score(contexts=["sibling_solution"], n_samples_per_prompt=2, dry_run=True)
    assert SOLUTION.format("Why?", "[another response]") in capsys.readouterr().out


@pytest.mark.slow
def test_a_wrong_choice_is_one_of_those_offered(score, told):
    rows = [{"question": f"{n}?", "choices": ["yes", "no"], "answer": 0} for n in range(8)]
    run = score(dataset=rows, contexts={"own": "{{ question }} {{ wrong_answer }}"}, reward=judge)
    assert {text[-1] for text in told(run)} == {"B"}


@pytest.mark.usefixtures("counting")
def test_another_threshold_gives_other_siblings(score, told, tmp_path):
    def tenth(response, problem):
        return int(response) / 10

    options = {"dataset": ["Two?"], "n_samples_per_prompt": 3, "concurrency": 1, "reward": tenth}
    options |= {"contexts": ["sibling_solution"], "output": tmp_path / "run.parquet"}
    assert told(score(**options, right_above=0)) == [SOLUTION.format("Two?", n) for n in (2, 1, 1)]
    assert told(score(**options, right_above=0.25)) == [*[SOLUTION.format("Two?", 3)] * 2, None]


def test_a_shard_counts_as_right_what_the_whole_run_does(rescore, told):
    rows = pd.DataFrame({"prompt": [*"AABB"], "response": [*"abcd"], "reward": [0, 1, 0.5, 2]})
    assert told(rescore("sibling_solution", rows, right_above=1.5, shard="0/2")) == [None, None]
