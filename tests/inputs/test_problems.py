"""Prompts, answers and solutions are found in the usual columns, and never guessed wrongly in silence."""

import json

import pandas as pd
import pytest

from tests.scoring.grades import grade
from tokenwin.errors import InputError, TokenwinWarning
from tokenwin.inputs.problem_sets.problems import BUNDLED, load_problems
from tokenwin.run.problem import Problem

ASKED = [{"role": "user", "content": "Why?"}]
GOOD_LINE = b'{"question": "Why?"}\n'


@pytest.fixture
def load_rows(tmp_path):
    def load(*rows, **keys):
        path = tmp_path / "problems.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return load_problems(path, **keys)

    return load


@pytest.mark.parametrize(
    "row",
    [
        {"question": "Why?", "answer": "7"},
        {"Problem": "Why?", " Answer ": 7},
        {"messages": ASKED, "label": ["7"]},
        {"prompt": [{"role": "user", "content": [{"type": "text", "text": "Why?"}]}], "ground_truth": 7.0},
    ],
)
def test_the_usual_columns_are_found(load_rows, row):
    assert load_rows(row) == [Problem(ASKED, "7")]


@pytest.mark.parametrize(
    ("value", "label"),
    [
        (0, "0"),
        (" 025 ", "025"),
        (100.0, "100"),
        (1e-05, "0.00001"),
        (None, None),
        ("", None),
        (float("nan"), None),
    ],
)
def test_an_answer_is_text_and_zero_is_an_answer(load_rows, value, label):
    assert load_rows({"question": "Why?", "answer": value})[0].answer == label


@pytest.mark.parametrize("column", ["answer", "solution"])
@pytest.mark.parametrize(
    ("working", "label"),
    [
        ("Twice 600 is 1,200.\n#### 1,200", "1,200"),
        (r"Not \boxed{1} but $\boxed{\frac{1}{2}}$.", r"\frac{1}{2}"),
        ("#### Step 1\nAdd.\n#### Step 2\nWe get \\boxed{7}.", "7"),
        ("Add.\n#### So \\boxed{7}", "7"),
    ],
)
def test_a_worked_answer_gives_the_label_and_the_solution(load_rows, column, working, label):
    assert load_rows({"question": "Why?", column: working}) == [Problem(ASKED, label, working)]


def test_a_bare_box_is_no_solution(load_rows):
    assert load_rows({"question": "Why?", "answer": r"$\boxed{7}$"}) == [Problem(ASKED, "7")]


def test_the_answer_column_comes_before_the_solutions_box(load_rows):
    row = {"question": "Why?", "answer": "7", "solution": ["Add.", r"\boxed{8}"]}
    assert load_rows(row) == [Problem(ASKED, "7", "Add.\n\n\\boxed{8}")]


def test_other_columns_become_metadata(load_rows):
    (problem,) = load_rows({"question": "Why?", "id": 3, "metadata": {"level": 2}})
    assert problem == Problem(ASKED, metadata={"id": 3, "level": 2})


def test_keys_may_be_dotted_and_have_fall_backs(load_rows):
    rows = {"q": "Why?", "gold": "1", "answer": "no"}, {"q": "Why?", "extra": {"gold": "2"}}, {"q": "Why?"}
    problems = load_rows(*rows, input_key="q", answer_key="gold, extra.gold")
    assert [problem.answer for problem in problems] == ["1", "2", None]


@pytest.mark.parametrize("key", ["input_key", "answer_key", "solution_key"])
def test_a_missing_column_lists_those_present(load_rows, key):
    with pytest.raises(InputError, match=r"absent.*: question, level"):
        load_rows({"question": "Why?", "level": 1}, **{key: "absent"})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"question": "Why?",}', "not valid JSON"),
        (b"[" * 100_000, "nested over the limit"),
        (b'{"question": "caf\xe9"}', "not valid UTF-8"),
        (b'{"question": "\\ud83d"}', "half of a character"),
        (b'"Why?"', "not an object"),
        (b'{"question": " "}', "no prompt: it is empty"),
        (b'{"question": 5}', "neither text nor a list of messages"),
        (b'{"messages": [{"role": "critic", "content": "Why?"}]}', "the role 'critic'"),
        (b'{"messages": [{"role": "user", "content": [{"type": "video"}]}]}', "only text and images"),
        (
            json.dumps({"messages": [*ASKED, {"role": "assistant", "content": "So."}]}).encode(),
            "must not end",
        ),
        (rb'{"question": "Why?", "answer": "\frac{4}{2}"}', r"frac was typed with one backslash"),
        (rb'{"question": "Why?", "answer": "2 \times 3"}', r"times was typed with one backslash"),
        (rb'{"question": "Why?", "answer": "So \boxed{2}."}', r"boxed was typed with one backslash"),
        (rb'{"question": "Why?", "answer": "#### \frac{4}{2}"}', r"frac was typed with one backslash"),
        (rb'{"question": "Why?", "answer": "\sqrt{2}"}', "Write a backslash twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named(tmp_path, line, message):
    (path := tmp_path / "problems.jsonl").write_bytes(GOOD_LINE + b"\n" + line)
    with pytest.raises(InputError, match=f"problems.jsonl, line 3\\b.*{message}"):
        load_problems(path)


def test_an_empty_file_is_refused(load_rows):
    with pytest.raises(InputError, match="holds no problems"):
        load_rows()


@pytest.mark.parametrize(
    "dataset",
    [
        ["Why?"],
        [{"question": "Why?"}],
        [Problem(ASKED)],
        pd.Series(["Why?"]),
        pd.DataFrame({"question": ["Why?"], "answer": [float("nan")]}),
    ],
)
def test_problems_may_come_from_python(dataset):
    assert [(p.messages, p.answer) for p in load_problems(dataset)] == [(ASKED, None)]


@pytest.mark.parametrize("dataset", [{"question": "Why?"}, Problem(ASKED)])
def test_one_row_is_not_taken_for_a_list_of_prompts(dataset):
    with pytest.raises(InputError, match="a file or a list of problems"):
        load_problems(dataset)


def test_every_bundled_problem_has_what_the_contexts_need():
    problems = load_problems(BUNDLED)
    assert problems
    assert all(problem.question and problem.answer in problem.solution for problem in problems)


WORKED = "6*7=<<6*7=42>>42\n#### 42"
BOXED = r"So \boxed{42}."
LAYOUTS = {
    "MATH-500": ({"problem": "Why?", "solution": BOXED, "answer": "42", "level": 1}, BOXED),
    "GSM8K": ({"question": "Why?", "answer": WORKED}, WORKED),
    "AIME": ({"ID": "I-1", "Problem": "Why?", "Solution": BOXED, "Answer": 42}, BOXED),
    "AIME, label as solution": ({"problem": "Why?", "solution": r"\boxed{42}"}, None),
    "HMMT": ({"problem_idx": 1, "problem": "Why?", "answer": 42, "problem_type": ["Algebra"]}, None),
    "AMC": ({"problem": "Why?", "question": "Why?", "answer": 42.0}, None),
    "DAPO": ({"prompt": ASKED, "reward_model": {"ground_truth": "42"}, "extra_info": {"index": "a"}}, None),
    "OpenThoughts": (
        {"problem": "Why?", "deepseek_solution": r"\boxed{1}!", "ground_truth_solution": BOXED},
        BOXED,
    ),
    "OpenThoughts, no truth": (
        {"problem": "Why?", "deepseek_solution": BOXED, "ground_truth_solution": None},
        BOXED,
    ),
    "slime": ({"prompt": ASKED, "label": ["42"], "metadata": {"reference_solution": BOXED}}, BOXED),
    "verl": (
        {"prompt": ASKED, "reward_model": {"ground_truth": "42"}, "extra_info": {"answer": WORKED}},
        WORKED,
    ),
    "verl, label twice": (
        {"prompt": ASKED, "reward_model": {"ground_truth": "42"}, "extra_info": {"answer": "42"}},
        None,
    ),
    "EasyR1": ({"problem": "Why?", "answer": "42", "images": []}, None),
    "OpenRLHF": ({"input": ASKED, "answer": "42", "datasource": "toy"}, None),
}
WRITERS = {
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "csv": lambda table, path: table.to_csv(path),
    "parquet": lambda table, path: table.to_parquet(path),
}


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_known_layouts_need_no_options(tmp_path, layout, kind):
    row, solution = LAYOUTS[layout]
    WRITERS[kind](pd.DataFrame([row]), path := tmp_path / "set")
    assert [(p.messages, p.answer, p.solution) for p in load_problems(path)] == [(ASKED, "42", solution)]


def test_a_table_read_from_parquet_holds_arrays_which_csv_prints_without_commas(tmp_path):
    messages = [{"role": "system", "content": "It's \\pi.\n"}, *ASKED]
    pd.DataFrame({"prompt": [messages], "label": [[7]]}).to_parquet(tmp_path / "set.parquet")
    (table := pd.read_parquet(tmp_path / "set.parquet")).to_csv(tmp_path / "set.csv")
    assert load_problems(table) == load_problems(tmp_path / "set.csv") == [Problem(messages, "7")]


def test_the_columns_taken_and_missing_answers_are_printed(load_rows, capsys):
    load_rows({"prompt": ASKED, "reward_model": {"ground_truth": "1"}}, {"question": "How?"})
    assert capsys.readouterr().err == (
        "problems.jsonl: 2 problems; input from 'prompt' or 'question', "
        "answer from 'reward_model.ground_truth'. There is no answer in 1 of the 2 rows read.\n"
    )


def test_repeats_are_reported_and_kept(load_rows):
    with pytest.warns(TokenwinWarning, match="2 among 4 problems.*problem 2 repeats problem 0, 'Why"):
        assert len(load_rows(*({"question": text} for text in ("Why?", "How?", "Why?", "Why?")))) == 4


@pytest.mark.parametrize("column", ["audio", "Video", "videos"])
def test_a_row_with_media_is_refused_by_name(load_rows, column):
    with pytest.raises(InputError, match=f"line 2 holds video or sound.*'{column}'"):
        load_rows({"problem": "Why?", column: None}, {"problem": "<image>How?", column: ["a.png"]})


@pytest.mark.parametrize("spell", [list, json.dumps])
def test_tools_are_kept_as_a_list(load_rows, spell):
    tools = [{"type": "function", "function": {"name": "mul"}}]
    (problem,) = load_rows({"prompt": ASKED, "tools": spell(tools)})
    assert problem.tools == tools


@pytest.mark.parametrize(
    ("row", "right", "wrong"),
    [
        ({"answer": 0}, r"\boxed{0}", r"\boxed{1}"),
        ({"answer": "025"}, r"\boxed{25}", r"\boxed{250}"),
        ({"answer": 27.0}, "Answer: 27", "Answer: 270"),
        ({"answer": "1,000"}, r"\boxed{1000}", r"\boxed{1}"),
        ({"answer": ["1/2"]}, r"\boxed{0.5}", r"\boxed{2}"),
        ({"answer": '["7"]'}, "<answer>7</answer>", "<answer>8</answer>"),
        ({"answer": "[0, 1]"}, r"\boxed{[0,1]}", r"\boxed{0}"),
        ({"answer": "073"}, r"\boxed{\textbf{(073)}}", r"\boxed{\textbf{(074)}}"),
        ({"solution": r"So $\boxed{\textbf{(073)}}$ it is."}, r"\boxed{73}", r"\boxed{37}"),
    ],
)
def test_labels_grade_correctly(load_rows, row, right, wrong):
    (problem,) = load_rows({"question": "Why?"} | row)
    rewards = [grade(r, problem.answer, "auto", cut=False, starts_in_thinking=False) for r in (right, wrong)]
    assert rewards == [1, 0]
