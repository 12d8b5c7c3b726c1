"""`load` on eval JSONL files: real ones, and synthetic rows in each layout."""

import gzip
import json
import subprocess
import sys

import numpy as np
import pytest

from tests.fakes.tiny import EOS, encode
from tests.inputs.eval_rows import REAL, row, teacher, write
from tokenwin.errors import InputError, TokenwinWarning
from tokenwin.inputs.load import load

pytestmark = pytest.mark.filterwarnings("ignore::tokenwin.errors.TokenwinWarning")


@pytest.fixture
def opened(tmp_path, tiny_tokenizer):
    return lambda *rows, tokenizer=tiny_tokenizer: load(write(tmp_path, *rows), tokenizer)


@pytest.mark.parametrize("tokenised", [False, True])
@pytest.mark.parametrize(
    ("name", "shifted"), [("null_t1", [2]), ("null_chunk16", [2]), ("answer_only", [2]), ("null_t07", [])]
)
def test_only_the_shifted_rollouts_of_real_files_are_marked(
    name, shifted, tokenised, tiny_tokenizer, recwarn
):
    run = load(REAL / f"{name}.jsonl", tiny_tokenizer if tokenised else None)
    assert list(run.rollouts().query("misaligned").rollout) == shifted
    assert sum("1 of 6 rollouts marked misaligned" in str(w.message) for w in recwarn) == len(shifted)
    rows = map(json.loads, (REAL / f"{name}.jsonl").read_text().splitlines())
    stored = np.concatenate([row["token_stats"]["teacher_logprobs"] for row in rows], dtype=np.float32)
    np.testing.assert_array_equal(run.tokens().teacher_logprob, stored)  # never shifted back


def test_the_reason_says_where_how_far_and_whose():
    reason = load(REAL / "answer_only.jsonl")._records[2].misaligned_reason
    assert reason.startswith("from about position 1")
    assert reason.endswith("SmolLM2-135M-Instruct / answer_only come 1 token early")


def test_a_gzipped_file_is_known_by_its_content(tmp_path):
    (tmp_path / "data.bin").write_bytes(gzip.compress((REAL / "null_t1.jsonl").read_bytes()))
    assert list(load(tmp_path / "data.bin").rollouts().n_tokens) == [8, 20, 48, 17, 48, 48]


def test_rows_are_numbered_in_order_and_grouped_by_question(opened):
    table = opened(
        row(index=7, label=0, student_reward=0.0, reward=1, metadata={"problem": "A?"}),
        row(index=7, label="025", reward=1, prompt=[{"role": "user", "content": "B?"}]),
        row(index=3, metadata={"raw_content": "A?", "index": 90}),
        row(),
        row(),
    ).rollouts()
    assert table[["rollout", "problem", "sample"]].to_numpy().tolist() == [
        [0, 0, 0], [1, 1, 0], [2, 0, 1], [3, 2, 0], [4, 3, 0]
    ]  # fmt: skip
    assert list(table.question) == ["A?", "B?", "A?", "", ""]
    assert (list(table.answer[:2]), list(table.reward[:2])) == (["0", "025"], [0, 1])
    assert table.metadata[2] == {"raw_content": "A?", "index": 3, "dataset_index": 90}


def test_an_older_file_with_bare_words_keeps_its_text_and_values(opened):
    old = row("NaN")
    old["token_stats"] = {"student_logprobs": [-1, -1, -1], "teacher_logprobs": [np.nan, -np.inf, -3]}
    tokens = opened(old).tokens()
    assert (list(tokens.text), tokens.teacher[0], tokens.context[0]) == (list("NaN"), "teacher", "unknown")
    np.testing.assert_array_equal(tokens.delta, [np.nan, -np.inf, -2])


def test_the_students_values_are_the_samplers_and_its_entropies_estimates(opened):
    student = opened(row(stats={"student_entropies": [1, 2, 3]}))._records[0].scores[0]
    assert (student.source, list(student.entropy), student.entropy_exact) == ("sampler", [1, 2, 3], False)


def test_teachers_get_short_names_and_stay_apart(opened):
    given = [("noanswer", "a/Big"), ("answeronly", "a/Big"), ("answer_only", "a/Big"), ("noanswer", "b/Big/")]
    tokens = opened(row(stats={"teachers": [teacher([-i] * 3, *t) for i, t in enumerate(given)]})).tokens()
    assert tokens[["teacher", "context", "teacher_logprob"]][::3].to_numpy().tolist() == [
        ["Big", "same_as_student", 0],
        ["Big", "answer_only", -1],
        ["Big-2", "answer_only", -2],
        ["Big-3", "same_as_student", -3],
    ]


@pytest.mark.parametrize(("values", "reason"), [(None, "no values"), ([-1, -1], "2 values for 3 tokens")])
def test_a_missing_or_uneven_list_is_a_missing_score(opened, values, reason):
    tokens = opened(row(stats={"teachers": [teacher(values)]})).tokens()
    assert (list(tokens.reason), tokens.delta.count()) == ([f"the file holds {reason}"] * 3, 0)


def test_a_row_without_values_keeps_its_place(opened):
    run = opened(row(token_stats=None), row("", 0), row("", 1))
    assert list(run.rollouts().response) == ["x y", "", EOS]


def test_a_value_left_over_is_the_eos(opened, tiny_tokenizer):
    run = opened(row("é the", 4), row())
    assert list(run.tokens().text) == ["", "é", " the", EOS, "x", " ", "y"]
    assert list(run.tokens().token_id[:4]) == encode(tiny_tokenizer, "é the" + EOS)
    assert run.rollouts()[["finish", "origin"]].to_numpy().tolist() == [
        ["stop", "retokenised"],
        ["length", "retokenised"],
    ]


def test_where_no_eos_is_counted_only_a_shared_longest_length_is_a_cut(opened):
    assert [r.finish for r in opened(row("x", 1), row(), row())._records] == [None, "length", "length"]


@pytest.mark.parametrize(
    ("tokenised", "message"), [(True, "2 of 3 .* do not match"), (False, "3 of 3 .*tokenizer=")]
)
def test_pieces_are_never_guessed(opened, tiny_tokenizer, tokenised, message):
    with pytest.warns(TokenwinWarning, match=message) as warned:
        run = opened(row(n=2), row(n=5), row(), tokenizer=tiny_tokenizer if tokenised else None)
    assert len(warned) == 1
    assert [(r.ids, r.byte_len, r.response) for r in run._records[:2]] == [(None, None, "x y")] * 2
    assert run.tokens().delta.count() == 10


@pytest.mark.parametrize(
    ("stored", "texts"),
    [
        ({"student_tokens": ["x ", "y", "<end>"]}, ["x ", "y", "<end>"]),
        ({"tokens": ["x", "Ġy", "<end>"]}, ["x", " y", "<end>"]),
        ({"token_texts": ["x", " y"]}, ["x", " y", ""]),
    ],
)
def test_stored_texts_come_before_the_tokenizer(opened, stored, texts):
    run = opened(row(stats=stored), row(**stored))
    assert (list(run.tokens().text), list(run.rollouts().finish)) == (texts * 2, ["stop"] * 2)


def test_stored_ids_come_before_the_text(opened, tiny_tokenizer):
    ids = [encode(tiny_tokenizer, piece)[0] for piece in (" t", "he", EOS)]
    given = row(" the", response_token_ids=ids)
    assert list(opened(given).tokens().text) == [" t", "he", EOS]
    assert list(opened(given, tokenizer=None).tokens().token_id) == ids
    assert opened(row("other", token_ids=ids)).tokens().text.count() == 0  # not this tokenizer's


def test_segments_come_from_the_text_or_else_the_marks(opened, tiny_tokenizer):
    marks = {"thinking_token_start": 1, "thinking_token_end": 3, "answer_token_start": 7}
    given = row(r"<think>x</think>\boxed{5}", 9, marks)
    start = ["think"] * 3 + ["response"] * 3
    assert list(opened(given).tokens().segment) == [*start, "answer", "response", "stop"]
    assert list(opened(given, tokenizer=None).tokens().segment) == start + ["answer"] * 3


def test_rows_keep_their_order_across_batches(opened, monkeypatch):
    monkeypatch.setattr("tokenwin.inputs.foreign.eval_tokens._BATCH_TOKENS", 2)
    assert "".join(opened(*(row(digit, 1) for digit in "0123456789")).tokens().text) == "0123456789"


@pytest.mark.parametrize(
    "bad", [row(stats={"student_logprobs": ["low"]}), row(token_ids=[-1]), {"question": "Why?"}]
)
def test_a_damaged_row_is_named(opened, bad):
    with pytest.raises(InputError, match="line 2 is damaged"):
        opened(row(), bad)


def test_loading_imports_nothing_heavy(tmp_path, tiny_tokenizer):
    code = "import sys, tokenwin; tokenwin.load(*sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", code, write(tmp_path, row()), tiny_tokenizer]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert {"tokenizers", "torch", "transformers", "pandas"} & set(modules) == {"tokenizers"}
