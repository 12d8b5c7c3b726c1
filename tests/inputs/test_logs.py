"""Rewards, verdicts, finishes and responses, in logs as other programs lay them out."""

import json

import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import tokenwin as tw
from tests.inputs.foreign import (
    assistant,
    imported,
    jsonl,
    opened,
    slime_file,
    slime_sample,
    trl_file,
    user,
    verl_row,
)
from tokenwin.inputs.load import read_run
from tokenwin.inputs.rows.columns import Keys
from tokenwin.text.segments import TOOL

pytestmark = pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning")

ASKED, SAID = user("2 + 3?"), assistant("5")


def accuracy(run):
    return tw.metrics(run).query("metric == 'accuracy'").value.iloc[0]


def test_a_format_credit_does_not_make_a_response_right(tmp_path):
    rows = [verl_row(score=0.1, acc=False)] * 3 + [verl_row(score=1.0, acc=True)]
    run = tw.load(jsonl(tmp_path / "1.jsonl", *rows))
    assert (run.rollouts().reward.tolist(), accuracy(run)) == ([0.1, 0.1, 0.1, 1], 0.25)


@pytest.mark.parametrize(
    ("columns", "rewards", "correct"),
    [
        ({"is_correct": [True, False]}, [1, 0], [True, False]),
        ({"reward": [3.0, 2.0], "Correct": ["false", "TRUE"]}, [3, 2], [False, True]),
        ({"reward": [{"score": 0.5, "acc": 1}, {"score": 0.25, "acc": 0}]}, [0.5, 0.25], [True, False]),
        ({"reward": [1.0, 0.5], "accuracy": [1.0, 0.5]}, [1, 0.5], [None, None]),
        ({"correct": ["A", "B"], "success": [True, True]}, [None, None], [None, None]),
    ],
)
def test_only_a_column_of_right_and_wrong_is_a_verdict(columns, rewards, correct):
    records, _ = opened(pd.DataFrame({"prompt": "Why?", "response": ["A", "B"], **columns}))
    assert ([r.reward for r in records], [r.correct for r in records]) == (rewards, correct)


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_a_true_or_false_label_judges_the_response_and_is_no_answer(tmp_path, suffix):
    table, path = pd.DataFrame({"messages": [[ASKED, SAID]] * 2, "label": [True, False]}), tmp_path / suffix
    table.to_csv(path) if suffix == "csv" else table.to_json(path, orient="records", lines=True)
    assert [(r.answer, r.reward, r.correct) for r in opened(path)[0]] == [(None, 1, True), (None, 0, False)]


@pytest.mark.parametrize(
    ("columns", "rewards"),
    [
        ({"correctness": [1.0, 0.0], "format_reward": [1.0, 1.0]}, [2, 1]),
        ({"solved": [1.0, 0.0], "answer": [18.0, 18.0]}, [1, 0]),
        ({"solved": [1.0, 0.0], "difficulty": [3.5, 3.5]}, [1, 0]),
        ({"format_reward": [1.0, 1.0], "solved": [1.0, 0.0]}, [2, 1]),
        ({"solved": [1.0, 0.0], "tidy": [0.0, 0.5], "seconds": [1.0, 9.0]}, [1, 0.5]),
        ({"solved": [1.0, 0.0], "solution": ["5", "5"], "seconds": [9.0, 1.0], "n": [7, 7]}, [1, 0]),
    ],
)
def test_trls_reward_is_of_every_function_and_of_nothing_else(tmp_path, columns, rewards):
    records, _ = opened(trl_file(tmp_path / "completions_00010.parquet", **columns))
    assert [record.reward for record in records] == rewards


def test_trls_logged_solution_is_the_label(tmp_path):
    records, _ = opened(trl_file(tmp_path / "log.parquet", accuracy_reward=[1.0, 0.0], solution="5"))
    assert [(r.answer, r.correct) for r in records] == [("5", True), ("5", False)]


def test_nothing_is_added_to_trls_messages(tmp_path, tiny_tokenizer):
    replies = [[assistant("4", reasoning_content="hm")], [assistant("", reasoning_content="Maybe 4, but")]]
    table = {
        "step": 1,
        "prompt": [[ASKED]] * 2,
        "completion": replies,
        "f": [1.0, 0.0],
        "advantage": [1.0, -1.0],
    }
    pd.DataFrame(table).to_parquet(path := tmp_path / "log.parquet")
    for tokenizer in (None, tiny_tokenizer):
        whole, cut = opened(path, tokenizer)[0]
        assert (whole.reward, cut.reward, whole.finish) == (1, 0, None)
        assert whole.response.endswith("4") and cut.response == "<think>\nMaybe 4, but"


@pytest.mark.parametrize("on_message", [False, True])
@pytest.mark.parametrize(
    ("named", "finish"),
    [("abort", None), ("content_filter", None), (" stop ", "stop"), ("LENGTH", "length"), (None, "stop")],
)
def test_a_chat_that_was_broken_off_has_not_stopped(named, finish, on_message):
    ended = {"finish_reason": named}
    row = {"messages": [ASKED, SAID | ended]} if on_message else {"messages": [ASKED, SAID], **ended}
    assert opened([row])[0][0].finish == finish


def test_a_row_for_each_output_makes_one_episode(tmp_path):
    later = "user\n2+2?\nassistant\na\nuser\ngo on\nassistant\n"
    rows = [
        verl_row(input=later, output="4", uid="u_0_1"),
        verl_row("2+2?", "5", uid="u_1_0", score=0.0),
        verl_row("2+2?", "<think>hm</think>a", uid="u_0_0", score=0.0),
    ]
    (first, second), _ = opened(path := jsonl(tmp_path / "4.jsonl", *rows))
    assert json.loads(first.transcript) == [assistant("<think>hm</think>a"), user("go on"), assistant("4")]
    assert (first.problem, second.problem, second.response, accuracy(tw.load(path))) == (0, 0, "5", 0.5)


def test_outputs_that_continue_no_chat_are_not_joined(tmp_path):
    records, said = opened(
        jsonl(tmp_path / "4.jsonl", verl_row(uid="u_0_0"), verl_row("Sum up.", uid="u_0_1"))
    )
    assert len(records) == 2
    assert "do not form one continuous chat" in said


@pytest.mark.parametrize(
    ("mask", "values", "is_tool"),
    [
        ("0011", [-1, -1, -1, -1], "0000"),
        ("00001", [-1, 0, 0, -1, -1], "01100"),
        ("0001", [-1, 0, -1, -1], "0000"),
        ("0000111", [-1, 0, 0, -1, 0, 0, -1], "0000000"),
        ("0101", [-1, -1, 0, -1], "0010"),
        ("1001", [-1, -1, -1, -1], "0110"),
    ],
)
def test_tokens_of_older_weights_are_the_models_own(tmp_path, mask, values, is_tool):
    fields = {"tokens": list(range(len(mask) + 1)), "response_length": len(mask), "rollout_log_probs": values}
    (record,), _ = opened(
        slime_file(tmp_path / "7.pt", slime_sample(**fields, loss_mask=list(map(int, mask))))
    )
    tool = [flag == "1" for flag in is_tool]
    assert (record.segment == TOOL).tolist() == tool
    assert_array_equal(record.scores[0].logprob, pd.Series(values, dtype=float).mask(tool))


def test_a_dump_shows_that_its_sampler_had_a_nucleus(tmp_path):
    (record,), _ = opened(slime_file(tmp_path / "7.pt", slime_sample(rollout_top_p_token_ids=[40, 41, 2])))
    assert imported(record)["top_p_truncated"]


def typed(message):
    return message | {"content": [{"type": "text", "value": message["content"]}]}


@pytest.mark.parametrize("wrap", [json.dumps, lambda row: json.dumps([row], indent=1)])
@pytest.mark.parametrize(
    ("row", "key"),
    [
        ({"task_id": 0, "traj": [ASKED, SAID], "tools": [{"type": "function"}]}, None),
        ({"conversations": [{"from": "human", "value": "2 + 3?"}, {"from": "gpt", "value": "5"}]}, None),
        ({"messages": [typed(ASKED), typed(SAID)]}, None),
        ({"instruction": "2 + 3?", "input": "", "output": "5"}, None),
        ({"question": "2 + 3?", "pred": "B", "model_outputs": "5"}, None),
        ({"prompt": [ASKED], "next_message": SAID}, "next_message"),
        ({"messages": [ASKED, assistant("Gold")], "response": "5"}, "response"),
        ({"prompt": [ASKED], "turns": [SAID]}, None),
        ({"question": "2 + 3?", "response": "no", "said": {"text": ["5"]}}, "said.text.0"),
        ({"prompt": "2 + 3?", "chosen": [ASKED, SAID], "rejected": [ASKED, assistant("6")]}, "chosen"),
    ],
)
def test_a_response_is_found_wherever_it_is(tmp_path, row, key, wrap):
    (path := tmp_path / "log.json").write_text(wrap(row))
    table = tw.load(path, response_key=key).rollouts()
    assert table[["question", "response"]].values.tolist() == [["2 + 3?", "5"]]


def test_a_column_that_is_not_found_is_named():
    rows = [{"question": "2 + 3?", "said": "5"}]
    with pytest.raises(tw.InputError, match=r"columns are: question, said.*response_key="):
        tw.load(rows)
    with pytest.raises(tw.InputError, match="no column 'sad'"):
        tw.load(rows, response_key="sad")


def test_several_responses_in_a_row_each_have_their_own_reward():
    row = {"prompt": "Why?", "responses": ["A", "B"], "rewards": [0, 1], "finish_reasons": ["stop", "length"]}
    found = [(r.problem, r.response, r.reward, r.finish) for r in opened([row])[0]]
    assert found == [(0, "A", 0, "stop"), (0, "B", 1, "length")]


def test_lm_evals_row_for_each_filter_is_one_rollout():
    sent = {"gen_args_0": {"arg_0": "Question: 2 + 3?\nAnswer:", "arg_1": {"until": ["Question:"]}}}
    row = {"doc_id": 0, "doc": {}, "target": "2 + 3 = 5\n#### 5", "arguments": sent, "resps": [["It is 5."]]}
    rows = [row | {"metrics": ["exact_match"], "filter": name, "exact_match": 1.0} for name in "ab"]
    table = tw.load(rows).rollouts()[["question", "response", "answer", "reward"]]
    assert table.values.tolist() == [["Question: 2 + 3?\nAnswer:", "It is 5.", "5", 1]]


def test_values_per_token_are_named_as_unused():
    row = {"prompt": "Why?", "response": "So.", "logprobs": [-1, -2], "values": [0, 1], "tags": ["a", "b"]}
    assert "per-token values in logprobs, values are not used" in opened([row])[1]


def test_a_spreadsheets_total_is_no_rollout(tmp_path):
    (path := tmp_path / "log.csv").write_text("prompt,response,reward\nsum,3+4,1\nTotal,,1\n")
    with pytest.raises(tw.InputError, match="line 3 is a spreadsheet's 'Total' row"):
        tw.load(path)


@pytest.mark.parametrize("text", [json.dumps([ASKED, SAID]), '[{"role": "manager"}]', "[" * 150 + "]" * 150])
def test_a_response_that_spells_json_is_only_text(text):
    (record,), _ = opened([{"prompt": "Write JSON.", "response": text}])
    assert (record.as_problem().question, record.response) == ("Write JSON.", text)


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ({"messages": [ASKED, assistant("Gold")], "response": "5"}, "from 'messages', not 'response'"),
        ({"prompt": "Why?", "output": "Gold", "model_output": "5"}, "from 'output', not 'model_output'"),
        ({"prompt": "Why?", "response": "No", "label": True}, "is read as a grade"),
        ({"prompt": "Why?", "response": "No", "reward": {"style": 1}}, "with none of the keys"),
    ],
)
def test_a_choice_between_columns_is_said(row, said):
    assert said in opened([row])[1]


def test_a_column_that_is_named_as_the_answer_is_no_grade():
    run = read_run([{"question": "Is it?", "label": True, "response": "no"}], keys=Keys(answer="label"))
    assert [(r.answer, r.reward, r.correct) for r in run._records] == [("True", None, None)]


def test_an_empty_chat_is_left_out():
    records, said = opened([{"conversations": [ASKED, SAID]}, {"conversations": []}])
    assert len(records) == 1 and "left out. See item 1" in said


def test_lm_evals_chats_and_repeats():
    sent = {"gen_args_0": {"arg_0": [json.dumps([ASKED])], "arg_1": {"until": []}}}
    table = tw.load([{"doc": {}, "arguments": sent, "resps": [["5", "6"]]}]).rollouts()
    assert table[["question", "response"]].values.tolist() == [["2 + 3?", "5"], ["2 + 3?", "6"]]
