"""The formats that hold only text: verl, TRL, Qwen2.5-Math, chats and plain rows."""

import gzip
import json

import pandas as pd
import pytest

from tests.inputs.foreign import (
    CALL,
    TOOLS,
    assistant,
    chat_row,
    imported,
    jsonl,
    opened,
    qwen_row,
    trl_file,
    user,
    verl_row,
)
from tokenwin.errors import InputError
from tokenwin.inputs.load import read_run


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rollouts.jsonl"


def test_verl_keeps_text_reward_and_step(path):
    records, said = opened(
        jsonl(path, verl_row(acc=True), verl_row("1+1?", gts=0, score=float("nan")), verl_row())
    )
    first = records[0]
    assert [(r.problem, r.sample, r.reward, r.answer) for r in records] == [
        (0, 0, 1, "42"),
        (1, 0, None, "0"),
        (0, 1, 1, "42"),
    ]
    assert (first.response, first.step, first.finish, first.origin) == ("It is 42.", 10, None, "text")
    assert (json.loads(first.messages), json.loads(first.metadata)) == ([user("6*7?")], {"acc": True})
    assert first.scores[0].prompts[0].text == "user\n6*7?\nassistant\n"
    assert imported(first) == {"format": "verl", "file": path.name, "tokenizer": None, "prompts": "rebuilt"}
    assert [said.count(advice) for advice in ("tokenizer=", "teachers=", "dataset=")] == [1, 1, 1]


@pytest.mark.filterwarnings("error")
def test_read_run_gives_no_advice(path):
    assert len(read_run(jsonl(path, verl_row()))) == 1


def test_verls_uid_names_the_group(path):
    records, _ = opened(jsonl(path, *(verl_row(uid=uid) for uid in ("ab_0_0", "cd_0_0", "ab_1_0"))))
    assert [record.problem for record in records] == [0, 1, 0]


def test_a_last_line_that_was_cut_is_left_out(path):
    path.write_text(jsonl(path, verl_row(), verl_row()).read_text()[:-20])
    records, said = opened(path)
    assert len(records) == 1
    assert "line 2 is cut off" in said


def test_an_empty_think_block_turns_thinking_off(path):
    (record,), _ = opened(jsonl(path, verl_row(input="user\nWhy?\nassistant\n<think>\n\n</think>\n\n")))
    assert imported(record)["chat_template_kwargs"] == {"enable_thinking": False}
    assert json.loads(record.messages) == [user("Why?")]


def test_tool_turns_in_an_output_make_a_transcript(path):
    results = "<tool_response>\n6\n</tool_response>\n<tool_response>\n7\n</tool_response>"
    (record,), _ = opened(jsonl(path, verl_row(output=f"Look.\nuser\n{results}\nassistant\n42")))
    tools = [{"role": "tool", "content": text} for text in "67"]
    assert json.loads(record.transcript) == [assistant("Look."), *tools, assistant("42")]


@pytest.mark.parametrize("stored", [False, True])
def test_with_a_tokenizer_text_is_marked_as_retokenised(path, tiny_tokenizer, stored):
    jsonl(path, verl_row())
    if stored:
        read_run(path).save(path)
    (record,), said = opened(path, tiny_tokenizer)
    assert (record.origin, record.response, record.byte_len.sum()) == ("retokenised", "It is 42.", 9)
    assert "tokenizer=" not in said


@pytest.mark.parametrize(
    ("columns", "rewards", "told"),
    [
        ({"accuracy_reward": [1.0, 0.0], "seconds": [3.0, 4.0]}, [1, 0], "the column accuracy_reward."),
        ({"correct": [1.0, None], "tidy": [0.5, 0.25]}, [1.5, 0.25], "the sum correct + tidy"),
    ],
)
def test_trl_says_which_columns_are_the_reward(tmp_path, columns, rewards, told):
    records, said = opened(trl_file(tmp_path / "completions_00010.parquet", **columns))
    assert [(r.response, r.step, r.problem) for r in records] == [("42", 10, 0), ("41", 10, 0)]
    assert [record.reward for record in records] == rewards
    assert said.count(told) == 1
    assert list(json.loads(records[0].metadata)) == [*columns, "advantage"]


@pytest.mark.parametrize(("kind", "inline_tools"), [("qwen25-math-cot", False), ("tool-integrated", None)])
def test_qwen_math_has_a_rollout_for_each_sample(tmp_path, kind, inline_tools):
    path = tmp_path / f"test_{kind}_-1_seed0_t0.7_s0_e-1.jsonl"
    records, said = opened(jsonl(path, qwen_row(), qwen_row(question="1+1?", gt_cot="Count.", level=2)))
    assert [(r.problem, r.sample, r.reward) for r in records] == [(0, 0, 1), (0, 1, 0), (1, 0, 1), (1, 1, 0)]
    last = records[-1]
    assert (last.response, last.answer, last.solution) == ("\\boxed{41}", "42", "Count.")
    assert json.loads(last.metadata) == {"idx": 0, "level": 2, "pred": "41", "report": None}
    assert imported(last).get("inline_tools") is inline_tools
    assert "only the questions" in said


def test_a_chat_keeps_turns_tools_and_reasoning(path):
    row = chat_row(reward=1)
    row["messages"] = [
        {
            "role": "developer",
            "content": [{"type": "text", "text": "Be "}, {"type": "text", "text": "brief."}],
        },
        *row["messages"],
        user("Thanks."),
    ]
    (record,), said = opened(jsonl(path, row))
    assert json.loads(record.messages) == [{"role": "system", "content": "Be brief."}, user("6*7?")]
    assert json.loads(record.transcript) == [
        assistant("", reasoning_content="Use mul.", tool_calls=[CALL]),
        {"role": "tool", "tool_call_id": "c1", "content": "42"},
        assistant("42."),
    ]
    assert (json.loads(record.tools), record.finish, record.reward) == (TOOLS, "stop", 1)
    assert record.response == (
        '<think>\nUse mul.\n</think>\n[call] mul({"a":6,"b":7})\n\n[tool]\n42\n\n[assistant]\n42.'
    )
    assert json.loads(record.metadata) == {"trailing_messages": [user("Thanks.")]}
    assert "after the model's last" in said
    assert "dataset=" not in said


@pytest.mark.parametrize("layout", ["lines", "array", "pretty"])
def test_mongoexports_types_are_unwrapped(path, layout):
    row = chat_row(
        _id={"$oid": "65f0"},
        at={"$date": {"$numberLong": "1700"}},
        step={"$numberLong": "7"},
        reward={"$numberDouble": "0.5"},
        finish_reason="length",
    )
    path.write_text(json.dumps(row if layout == "lines" else [row], indent=1 if layout == "pretty" else None))
    (record,), _ = opened(path)
    assert (record.step, record.reward, record.finish) == (7, 0.5, "length")
    assert json.loads(record.metadata) == {"_id": "65f0", "at": 1700, "finish_reason": "length"}


def test_a_chat_with_no_reply_among_others_is_reported(path):
    records, said = opened(jsonl(path, {"messages": [user("Hi")]}, chat_row()))
    assert len(records) == 1
    assert "no assistant message are left out. See line 1." in said


@pytest.mark.parametrize("suffix", ["jsonl", "jsonl.gz", "json", "csv", "parquet"])
def test_plain_rows_in_any_kind_of_file(tmp_path, suffix):
    rows = [
        {
            "prompt": "6*7?",
            "response": "a,\n42",
            "reward": 1,
            "answer": "042",
            "step": 2,
            "finish_reason": "stop",
        },
        {"prompt": "6*7?", "response": "", "reward": None, "answer": "042", "step": 2, "finish_reason": None},
    ]
    path = tmp_path / f"rows.{suffix}"
    {
        "jsonl": lambda: jsonl(path, *rows),
        "jsonl.gz": lambda: path.write_bytes(gzip.compress(jsonl(path, *rows).read_bytes())),
        "json": lambda: path.write_text(json.dumps({"data": rows})),
        "csv": lambda: pd.DataFrame(rows).to_csv(path, index=False),
        "parquet": lambda: pd.DataFrame(rows).to_parquet(path),
    }[suffix]()
    records, _ = opened(path)
    assert [(r.problem, r.response, r.reward, r.answer, r.step, r.finish) for r in records] == [
        (0, "a,\n42", 1, "042", 2, "stop"),
        (0, "", None, "042", 2, None),
    ]


@pytest.mark.parametrize(
    ("row", "name", "prompts"),
    [
        ({"messages": [user("Hi")], "response": "Yes"}, "rows", "exact"),
        ({"Question": "Hi", "Output": "Yes", "about": '"format": "tokenwin/1"'}, "rows", "question"),
        ({"prompt": [user("Hi")], "completion": [assistant("Yes")]}, "rows", "exact"),
        ({"messages": [user("Hi"), assistant("Yes")], "response": "Yes"}, "chat", "exact"),
        ({"messages": json.dumps([user("Hi"), assistant("Yes")])}, "chat", "exact"),
        ([user("Hi"), assistant("Yes")], "chat", "exact"),
    ],
)
def test_other_spellings(path, row, name, prompts):
    (record,), _ = opened(jsonl(path, row))
    assert (json.loads(record.messages), record.response) == ([user("Hi")], "Yes")
    assert (imported(record)["format"], imported(record)["prompts"]) == (name, prompts)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"problem": "Why?", "answer": 1}], "a problem set.* columns are: problem, answer.*dataset="),
        ([{"messages": [user("Hi")]}], "a problem set"),
        ([{"loss": 1, "lr": 2}], "columns are: loss, lr. tokenwin reads"),
        ([{"chosen": [user("Hi"), assistant("A")], "other": [user("Hi"), assistant("B")]}], "several chats"),
        ([verl_row(), verl_row(output=None)], "line 2 has no text as its output"),
        ([{"question": "", "response": "So."}], "line 1 has no prompt: it is empty"),
        ([verl_row(), 3], "line 2 is not an object"),
        ([verl_row(score="good")], "line 1 has the reward 'good'"),
        ([verl_row(step=-1)], "line 1 has the step -1"),
        ([qwen_row(score=[True])], "one 'score' for each sample"),
        ([chat_row(messages=[user([{"type": "video_url"}])])], "message 1 holds a part of type video_url"),
        ([chat_row(videos=["a.mp4"])], "line 1 holds video"),
        ([chat_row(messages=[{"role": "critic", "content": ""}])], "the role 'critic'"),
    ],
)
def test_what_cannot_be_read_is_named(path, rows, message):
    with pytest.raises(InputError, match=message):
        opened(jsonl(path, *rows))


@pytest.mark.parametrize("column", ["Video", "audio"])
@pytest.mark.parametrize("row", [{"prompt": "What is this?", "response": "A cat."}, verl_row(), qwen_row()])
def test_media_are_refused_as_in_a_problem_set(path, row, column):
    with pytest.raises(InputError, match=f"line 1 holds .*'{column}'"):
        opened(jsonl(path, row | {column: "a.bin"}))


def test_a_csv_of_pandas_keeps_its_messages_and_tools(tmp_path):
    row = {"prompt": [user("Hi")], "response": "Yes", "tools": TOOLS, "images": []}
    pd.DataFrame([row]).to_csv(tmp_path / "rows.csv", index=False)
    (record,), _ = opened(tmp_path / "rows.csv")
    assert (json.loads(record.messages), json.loads(record.tools)) == ([user("Hi")], TOOLS)


def test_a_prompt_of_brackets_is_only_text(path):
    (record,), _ = opened(jsonl(path, {"prompt": "[" * 100_000, "response": "Unbalanced."}))
    assert record.as_problem().question == "[" * 100_000


@pytest.mark.parametrize(("value", "label"), [(27.0, "27"), (0.25, "0.25"), (1e-7, "0.0000001")])
def test_a_number_is_the_label_that_a_problem_set_makes_of_it(path, value, label):
    (record,), _ = opened(jsonl(path, verl_row(gts=value)))
    assert record.answer == label
