"""One rule for a row's question and label, whether it is in a problem set or a log, a file or a table."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest

import tokenwin as tw
from tests.inputs.foreign import jsonl, opened, user

pytestmark = pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning")

METALS = ["neon", "sulphur", "iron"]
LETTERED = "Which?\n\nA. neon\nB. sulphur\nC. iron"
SYSTEM = {"role": "system", "content": "Be brief."}
HALF = r"$\frac{1}{2}$"
WORKED = "9 * 2 = 18\n#### 18"

# A row, and the messages, answer and solution that it stands for.
ROWS = {
    "body": ({"Body": "12 jars.", "Question": "How many?", "Answer": 12.0}, "12 jars.\n\nHow many?", "12"),
    "passage": ({"passage": "It is.", "question": "Is it?", "answer": True}, "It is.\n\nIs it?", "True"),
    "body repeated": ({"context": "12 jars.", "question": "12 jars. How many?"}, "12 jars. How many?", None),
    "alpaca": ({"instruction": "Add.", "input": "2, 3"}, "Add.\n\n2, 3", None),
    "alpaca, no input": ({"instruction": "Add 2 and 3.", "input": ""}, "Add 2 and 3.", None),
    "dolly": ({"instruction": "Shorten.", "context": "A text."}, "Shorten.\n\nA text.", None),
    "index": ({"question": "Which?", "choices": METALS, "answer": 2}, LETTERED, "C"),
    "index 0": ({"question": "Which?", "choices": METALS, "answer": 0}, LETTERED, "A"),
    "letter": ({"question": "Which?", "options": METALS, "answer": "c"}, LETTERED, "C"),
    "text": ({"question": "Which?", "options": METALS, "answer": "iron"}, LETTERED, "C"),
    "arc": (
        {"question": "Which?", "choices": {"text": METALS, "label": ["1", "2", "3"]}, "answerKey": "2"},
        LETTERED,
        "B",
    ),
    "medqa": ({"question": "Which?", "options": dict(zip("ABC", METALS)), "answer": "iron"}, LETTERED, "C"),  # noqa: B905
    "aqua": (
        {"question": "Which?", "options": ["A)neon", "B)sulphur", "C)iron"], "correct": "C"},
        LETTERED,
        "C",
    ),
    "medmcqa": (
        {"question": "Which?", "opa": "neon", "opb": "sulphur", "opc": "iron", "cop": 1},
        LETTERED,
        "B",
    ),
    "letters as choices": (
        {"question": "Which?", "options": {"A": "B", "B": "A"}, "answer": "B", "answer_idx": "A"},
        "Which?\n\nA. B\nB. A",
        "A",
    ),
    "letter not shown": (
        {"prompt": "Ann or Bob?", "choices": ["Ann", "Bob"], "answer": "B"},
        "Ann or Bob?",
        "Bob",
    ),
    "a tag": ({"question": "Why?", "context": "answer_only"}, "Why?", None),
    "target": ({"question": "Why?", "target": "fr", "solution": r"\boxed{4}"}, "Why?", "4"),
    "code": ({"question": "Why?", "answer": "def f():\n\tan = 1"}, "Why?", "def f():\n\tan = 1"),
    "a column each": (
        {"question": "Which?", "A": "neon", "B": "sulphur", "C": "iron", "D": "argon", "answer": "C"},
        LETTERED + "\nD. argon",
        "C",
    ),
    "counted from 1": (
        {"question": "Which?", "option1": "neon", "option2": "sulphur", "option3": "iron", "answer": 1},
        LETTERED,
        "A",
    ),
    "numbers as choices": (
        {"question": "2 + 2?", "choices": ["0", "4", "1"], "answer": 1},
        "2 + 2?\n\nA. 0\nB. 4\nC. 1",
        "B",
    ),
    "choices shown": (
        {"question": "(A) neon (B) iron", "choices": ["neon", "iron"], "answer": 1},
        "(A) neon (B) iron",
        "B",
    ),
    "shown with no letters": (
        {"prompt": "neon or iron?", "choices": ["neon", "iron"], "answer": 1},
        "neon or iron?",
        "iron",
    ),
    "operands": ({"question": "a + b?", "a": 1, "b": 2, "c": 3, "d": 4, "answer": 3}, "a + b?", "3"),
    "system": ({"system": "Be brief.", "prompt": "Why?"}, [SYSTEM, user("Why?")], None),
    "system twice": ({"system": "Be brief.", "prompt": [SYSTEM, user("Why?")]}, [SYSTEM, user("Why?")], None),
    "developer": ({"prompt": [SYSTEM | {"role": "developer"}, user("Why?")]}, [SYSTEM, user("Why?")], None),
    "sharegpt": ({"prompt": [{"from": "human", "value": "Why?"}]}, "Why?", None),
    "templated": ({"prompt": "<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n"}, "Why?", None),
    "label beside answer": ({"question": "Why?", "label": "algebra", "answer": "7"}, "Why?", "7"),
    "words in a name": ({"Question ": "Why?", "Ground Truth": "7"}, "Why?", "7"),
    "worked": ({"question": "Why?", "answer": WORKED}, "Why?", "18", WORKED),
    "solution is the label": ({"question": "Why?", "solution": HALF}, "Why?", HALF, HALF),
    "solution in tags": ({"question": "Why?", "solution": "<answer> 3 </answer>"}, "Why?", "3"),
    "solution is prose": ({"question": "Why?", "solution": "Add them."}, "Why?", None, "Add them."),
    "solution is working": ({"question": "Why?", "solution": "6*7=42"}, "Why?", None, "6*7=42"),
}


def as_csv_from_numpy(rows, folder):
    pd.DataFrame(rows).to_parquet(folder / "rows.parquet")
    pd.read_parquet(folder / "rows.parquet").to_csv(folder / "rows.csv", index=False)
    return folder / "rows.csv"


def as_table_of_arrays(rows, folder):
    pd.DataFrame(rows).to_parquet(folder / "rows.parquet")
    return pd.read_parquet(folder / "rows.parquet")


HOLDERS = {
    "jsonl": lambda rows, folder: jsonl(folder / "rows.jsonl", *rows),
    "list": lambda rows, folder: rows,
    "table": as_table_of_arrays,
    "csv": as_csv_from_numpy,
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("case", ROWS)
def test_a_problem_set_and_a_log_read_a_row_alike(tmp_path, case, holder):
    row, asked, answer, solution = (*ROWS[case], None)[:4]
    (problem,) = tw.load_problems(HOLDERS[holder]([row], tmp_path))
    (record,), _ = opened(HOLDERS[holder]([row | {"response": "So."}], tmp_path))
    for found in (problem, record.as_problem()):
        assert found.messages == ([user(asked)] if isinstance(asked, str) else asked)
        assert (found.answer, found.solution) == (answer, solution)


def test_short_messages_and_texts_that_numpy_prints_on_one_line_stay_apart(tmp_path):
    messages = np.array([{"role": "system", "content": "} {"}, user("'a' 'b'")])
    rows = [{"prompt": messages}, {"prompt": "Which?", "choices": np.array(METALS)}]
    pd.DataFrame(rows).to_csv(tmp_path / "set.csv")
    first, second = tw.load_problems(tmp_path / "set.csv")
    assert (first.messages, second.question) == (list(messages), LETTERED)


def test_answers_that_count_from_1_are_not_read_from_0():
    with pytest.raises(tw.InputError, match=r"item 1 has the answer 3 for 3 choices.*letter"):
        tw.load_problems([{"question": "Which?", "choices": METALS, "answer": n} for n in (1, 3)])


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ({"context": {"title": ["A"]}}, "'context' is not put into the prompt"),
        ({"options": {"temperature": 1}}, "'options' is not put into the prompt"),
        ({"history": [["Hi", "Hello"]]}, "'history' is not put into the prompt"),
        ({"choices": ["1", "0"], "answer": 1}, "both the text of one choice and the index of another"),
        ({"prompt": "How?", "context": "A text."}, "'context' is not put into the prompt"),
        ({"input": "2, 3"}, "'input' is not put into the prompt"),
        ({"prompt": [user("Which?")], "choices": METALS}, "does not show the row's choices"),
        ({"choices": ["C", "N", "O"], "answer": "C"}, "one choice's letter and another's text"),
        ({"answer": "7", "label": "8"}, "read from 'answer', not 'label'"),
        ({"answer": ["7", "seven"]}, "several values"),
        ({"tools": ["search"]}, "no definitions of tools"),
        ({"question": "Halve \frac{1}{2}."}, "typed with one backslash"),
    ],
)
def test_what_is_left_out_or_in_doubt_is_said(row, said):
    with pytest.warns(tw.TokenwinWarning, match=said):
        tw.load_problems([{"question": "Why?"} | row])


def test_a_sound_row_gives_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        tw.load_problems([{"question": "Which?\tthe\nequal", "choices": METALS, "answer": 2, "label": 2}])


def test_a_tool_call_is_a_label_for_a_reward_function_to_read():
    call = [{"Action": "getTime", "Action_Input": {"zone": 3}}]
    problems = tw.load_problems(
        [{"question": "When?", "answer": answer} for answer in (call, json.dumps(call))]
    )
    assert [json.loads(problem.answer) for problem in problems] == [call, call]


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_template_builds_the_question_from_columns(tmp_path, holder):
    rows = [{"the story": "{{ 7 * 7 }}", "ask": "Which?", "choices": METALS, "hint": None, "answer": 2}]
    (tmp_path / "ask.j2").write_text("{{ row['the story'] }} {{ ask }}{{ hint }} {{ choices | join('/') }}\n")
    for template in (tmp_path / "ask.j2", (tmp_path / "ask.j2").read_text()):
        (problem,) = tw.load_problems(HOLDERS[holder](rows, tmp_path), prompt_template=template)
        assert (problem.question, problem.answer) == ("{{ 7 * 7 }} Which? neon/sulphur/iron", "iron")


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ absent }}", "item 0: 'absent' is undefined. The row's columns are: question"),
        ("{question}", "double braces"),
        ("{{ question", "line 1, is not valid Jinja"),
        ("{{ question.__class__.__mro__ }}", "unsafe"),
        ("absent.j2", "does not exist"),
    ],
)
def test_a_wrong_template_is_named(template, message):
    with pytest.raises(tw.InputError, match=message):
        tw.load_problems([{"question": "Why?"}], prompt_template=template)


def test_a_table_of_rollouts_is_not_changed_and_its_nulls_are_unknown():
    table = pd.DataFrame({"prompt": "Why?", "response": ["A", "B"], "reward": pd.array([1, None], "Int64")})
    before = table.copy()
    np.testing.assert_array_equal(tw.load(table).rollouts().reward, [1, np.nan])
    pd.testing.assert_frame_equal(table, before)


def test_a_message_keeps_the_order_of_its_keys_which_stored_runs_have_digested():
    (problem,) = tw.load_problems([{"prompt": [{"content": "Why?", "name": "Al", "role": "user"}]}])
    assert list(problem.messages[0]) == ["content", "name", "role"]


def test_answers_that_count_from_0_are_not_read_by_columns_that_count_from_1():
    with pytest.raises(tw.InputError, match="answer 0 for 2 choices"):
        tw.load_problems([{"question": "Which?", "option1": "neon", "option2": "iron", "answer": 0}])


def test_a_solved_chat_beside_the_question_is_not_the_prompt():
    solved = [user("Why?"), {"role": "assistant", "content": "So."}]
    assert tw.load_problems([{"problem": "Why?", "messages": solved}])[0].messages == [user("Why?")]


def test_a_document_may_have_an_instruction_beside_its_rows(tmp_path):
    (path := tmp_path / "set.json").write_text('{"instruction": "All", "data": [{"question": "Why?"}]}')
    assert [problem.question for problem in tw.load_problems(path)] == ["Why?"]
