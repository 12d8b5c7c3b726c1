"""Prompts, answers and solutions are found in the usual columns, and never guessed wrongly in silence."""

import json

import pandas as pd
import pytest

from tokenwin.errors import InputError
from tokenwin.inputs.problems import BUNDLED, load_problems, read_problem_set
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
        (b"[" * 100_000, "not valid JSON"),
        (b'{"question": "caf\xe9"}', "not valid UTF-8"),
        (b'{"question": "\\ud83d"}', "not valid UTF-8"),
        (b'"Why?"', "not an object"),
        (b'{"question": " "}', "no prompt: it is empty"),
        (b'{"question": 5}', "neither text nor a list of messages"),
        (b'{"messages": [{"from": "human", "value": "Why?"}]}', "neither text nor a list of messages"),
        (b'{"messages": [{"role": "user", "content": [{"type": "image"}]}]}', "not text"),
        (
            json.dumps({"messages": [*ASKED, {"role": "assistant", "content": "So."}]}).encode(),
            "must not end",
        ),
        (b'{"question": "Why?", "answer": [1, 2]}', "several values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named(tmp_path, line, message):
    (path := tmp_path / "problems.jsonl").write_bytes(GOOD_LINE + b"\n" + line)
    with pytest.raises(InputError, match=f"problems.jsonl, line 3 .*{message}"):
        load_problems(path)


def test_an_empty_file_is_refused(load_rows):
    with pytest.raises(InputError, match="holds no problems"):
        load_rows()


@pytest.mark.parametrize(
    ("name", "write", "kind"),
    [
        ("set.json", lambda table, path: table.to_json(path, orient="records"), "one JSON document"),
        ("set.json", lambda table, path: table.to_json(path, indent=2), "one JSON document"),
        ("set.csv", pd.DataFrame.to_csv, "a spreadsheet"),
        ("set.parquet", pd.DataFrame.to_parquet, "Parquet"),
    ],
)
def test_other_file_types_are_named(tmp_path, name, write, kind):
    write(pd.DataFrame({"question": ["Why?"]}), tmp_path / name)
    with pytest.raises(InputError, match=f"looks like {kind}. Convert it to JSONL"):
        load_problems(tmp_path / name)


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
    assert [(p.messages, p.answer) for p in read_problem_set(dataset, {}).problems] == [(ASKED, None)]


@pytest.mark.parametrize("dataset", [{"question": "Why?"}, Problem(ASKED)])
def test_one_row_is_not_taken_for_a_list_of_prompts(dataset):
    with pytest.raises(InputError, match="a file or a list of problems"):
        read_problem_set(dataset, {})


def test_every_bundled_problem_has_what_the_contexts_need():
    problems = load_problems(BUNDLED)
    assert problems
    assert all(problem.question and problem.answer in problem.solution for problem in problems)


def test_a_prompt_split_into_instruction_and_input_is_not_read_by_half(tmp_path):
    path = tmp_path / "split.jsonl"
    path.write_text('{"instruction": "Add these.", "input": "2, 3"}\n')
    with pytest.raises(InputError, match="line 1 has both 'instruction' and 'input'"):
        load_problems(path)
    assert load_problems(path, input_key="instruction")[0].question == "Add these."
