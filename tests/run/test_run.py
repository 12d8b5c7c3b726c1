"""The tables and the narrowing of a run."""

import numpy as np
import pytest

from tests.builders import MISSING_REASON, PAIR, rollout, run, score
from tokenwin.errors import InputError
from tokenwin.run import store
from tokenwin.run.records import STUDENT_PAIR

OTHER = ("big", "hint")
COLUMNS = (
    "rollout teacher context position from_end token_id text segment "
    "student_logprob teacher_logprob delta winner reason"
)


def rows(table, columns):
    """The values of some columns, with None for every kind of null."""
    chosen = table[columns.split()].astype(object)
    return [tuple(row) for row in chosen.where(chosen.notna(), None).to_numpy()]


@pytest.fixture
def graded():
    return run(
        rollout(7, list("fg"), reward=0, finish="length"),
        rollout(2, list("abcde"), reward=1, finish="stop", problem=1),
        rollout(9, []),
    )


def test_tokens_has_a_row_per_rollout_pair_and_token_in_that_order():
    table = run(
        rollout(3, ["c"], [-4], {OTHER: [-1], PAIR: [-8]}, ids=[12]),
        rollout(
            1, ["a", "<eos>"], [-1, -2], {PAIR: [-0.5, -2], OTHER: [-3, -1]}, ids=[10, 11], finish="stop"
        ),
    ).tokens()
    assert list(table) == [*COLUMNS.split(), "turn"]
    assert rows(table, COLUMNS) == [
        (1, *PAIR, 0, -2, 10, "a", "response", -1, -0.5, 0.5, "teacher", None),
        (1, *PAIR, 1, -1, 11, "<eos>", "stop", -2, -2, 0, "tie", None),
        (1, *OTHER, 0, -2, 10, "a", "response", -1, -3, -2, "student", None),
        (1, *OTHER, 1, -1, 11, "<eos>", "stop", -2, -1, 1, "teacher", None),
        (3, *PAIR, 0, -1, 12, "c", "response", -4, -8, -4, "student", None),
        (3, *OTHER, 0, -1, 12, "c", "response", -4, -1, 3, "teacher", None),
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "student student tie tie tie teacher teacher"),
        ({"tie": 0}, "student student student tie teacher teacher teacher"),
        ({"tie": 0.0625}, "student tie tie tie tie tie teacher"),
    ],
)
def test_a_winner_must_exceed_the_tie(options, expected):
    deltas = np.array([-0.5, -0.0625, -0.04, 0, 0.04, 0.0625, 0.5])
    assert list(run(rollout(teachers={PAIR: deltas - 1})).tokens(**options).winner) == expected.split()


@pytest.mark.parametrize("tie", [-0.1, np.nan, np.inf])
def test_an_impossible_tie_is_refused(graded, tie):
    with pytest.raises(InputError, match="0 or more"):
        graded.tokens(tie=tie)


def test_an_emoji_in_four_byte_tokens_is_four_rows_and_one_character():
    pieces = [bytes([byte]) for byte in "🙂".encode()]
    table = run(rollout(0, pieces, [-1, -1, -1, -1], {PAIR: [-4, -1, -0.5, -0.75]})).tokens()
    assert rows(table, "text delta") == [("", -3), ("", 0), ("", 0.5), ("🙂", 0.25)]


def test_texts_joined_are_the_response_even_with_a_broken_character():
    broken = run(rollout(0, [b"\xc3", b"\xa9", b"\xf0\x9f", b"<eos>"]))
    assert "".join(broken.tokens().text) == broken.rollouts().response[0] == "é\ufffd<eos>"


def test_a_window_that_starts_inside_a_character_shows_it_whole():
    assert list(run(rollout(0, [b"\xc3", b"\xa9"])).last(1).tokens().text) == ["é"]


def test_unscored_is_null_and_probability_zero_is_minus_infinity():
    student, teacher = [-1, None, -1, -9999, -9999], [None, -1, -9999, -1, -9999]
    table = run(rollout(0, None, student, {PAIR: teacher})).tokens()
    assert rows(table, "student_logprob teacher_logprob delta winner reason") == [
        (-1, None, None, None, "the reply held no value for this token"),
        (None, -1, None, None, "the reply held no value for this token"),
        (-1, -np.inf, -np.inf, "student", None),
        (-np.inf, -1, np.inf, "teacher", None),
        (-np.inf, -np.inf, None, None, "probability zero under both models"),
    ]


def test_a_missing_score_keeps_its_rows_with_a_reason():
    table = run(
        rollout(0, ["a"], teachers={PAIR: None}),
        rollout(1, ["b"], teachers={}),
        rollout(2, ["c"], scores=[score(STUDENT_PAIR, None), score(PAIR, [-2])]),
    ).tokens()
    assert rows(table, "teacher student_logprob teacher_logprob delta winner reason") == [
        ("teacher", -1, None, None, None, MISSING_REASON),
        ("teacher", -1, None, None, None, "not scored yet"),
        ("teacher", None, -2, None, None, f"student: {MISSING_REASON}"),
    ]


def test_with_no_teacher_the_students_values_are_still_there():
    table = run(rollout(0, ["a"], teachers={})).tokens()
    assert rows(table, "teacher context student_logprob teacher_logprob delta winner reason") == [
        (None, None, -1, None, None, None, "no teacher yet")
    ]


def test_with_no_tokenizer_ids_and_text_are_null():
    table = run(rollout(0, ["a"], ids=None, byte_len=None), rollout(1, ["b"], ids=[0])).tokens()
    assert rows(table, "token_id text delta") == [(None, None, 0.5), (0, "b", 0.5)]


def test_changing_a_table_does_not_change_the_run():
    single = run(rollout(0, ["a"]))
    table = single.tokens()
    table.loc[0, ["student_logprob", "token_id"]] = 5
    assert rows(single.tokens(), "student_logprob") == [(-1,)]


def test_rollouts_has_a_row_per_rollout_even_an_empty_one(graded):
    assert rows(
        graded.rollouts(), "rollout problem sample reward finish n_tokens response misaligned question"
    ) == [
        (2, 1, 0, 1, "stop", 5, "abcde", False, "Question 2?"),
        (7, 7, 0, 0, "length", 2, "fg", False, "Question 7?"),
        (9, 9, 0, None, None, 0, "", False, "Question 9?"),
    ]
    assert repr(graded) == "<Run: 3 rollouts, 7 tokens; teacher / context>"


def test_windows_keep_positions_and_leave_rollouts_whole(graded):
    def window(narrowed):
        return rows(narrowed.tokens(), "text position from_end")

    assert window(graded.first(1)) == [("a", 0, -5), ("f", 0, -2)]
    assert window(graded.last(3)) == [("c", 2, -3), ("d", 3, -2), ("e", 4, -1), ("f", 0, -2), ("g", 1, -1)]
    assert window(graded.last(3).first(1)) == [("c", 2, -3), ("f", 0, -2)]
    assert window(graded.first(4).where("reward == 1").last(1)) == [("d", 3, -2)]
    assert list(graded.last(1).rollouts().n_tokens) == [5, 2, 0]
    assert len(graded.tokens()) == 7


@pytest.mark.parametrize("k", [0, -1])
def test_an_empty_window_is_refused(graded, k):
    for narrow in (graded.first, graded.last):
        with pytest.raises(InputError, match="at least 1 token"):
            narrow(k)


@pytest.mark.parametrize(
    ("query", "kept"),
    [
        ("reward == 0", [7]),
        ("finish == 'stop' or n_tokens == 0", [2, 9]),
        ("reward.isna()", [9]),
        ("response.str.contains('g') and sample == 0", [7]),
        ("not misaligned", [2, 7, 9]),
    ],
)
def test_where_selects_without_renumbering(graded, query, kept):
    assert list(graded.where(query).rollouts().rollout) == kept


def test_where_sees_the_callers_variables(graded):
    wanted = [9, 7]
    assert list(graded.where("rollout in @wanted").rollouts().rollout) == sorted(wanted)


@pytest.mark.parametrize("query", ["score > 0", "reward = 0", "n_tokens", "reward ==", ""])
def test_a_bad_query_lists_the_columns(graded, query):
    with pytest.raises(InputError, match="The columns are: rollout, problem"):
        graded.where(query)


def test_an_empty_selection_has_empty_tables_and_is_not_saved(graded, tmp_path):
    empty = graded.where("reward > 5").where("question.str.contains('a')").last(2)
    assert (len(empty), len(empty.tokens()), len(empty.rollouts())) == (0, 0, 0)
    assert list(empty.tokens()) == [*COLUMNS.split(), "turn"]
    assert list(empty.rollouts()) == list(graded.rollouts())
    with pytest.raises(InputError, match="no rollouts"):
        empty.save(tmp_path / "run.jsonl")


def test_save_writes_the_kept_rollouts_whole(graded, tmp_path):
    graded.where("reward == 1").last(1).save(str(tmp_path / "new" / "run.parquet"))
    assert [(r.rollout, r.n_tokens) for r in store.read(tmp_path / "new" / "run.parquet")] == [(2, 5)]


@pytest.fixture
def prompted():
    prompts = {STUDENT_PAIR: [1], ("self", "plain"): [2], ("self", "hint"): [3], ("big", "hint"): [4]}
    return run(rollout(5, ["a"], scores=[score(pair, [-1], ids) for pair, ids in prompts.items()]))


def test_prompt_ids_are_the_students_unless_a_pair_is_singled_out(prompted):
    assert prompted.prompt_ids(5) == [1]
    assert prompted.prompt_ids(5, context="plain") == [2]
    assert prompted.prompt_ids(5, "self", "hint") == [3]
    assert prompted.prompt_ids(5, "big") == [4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rollout": 0}, "no rollout 0"),
        ({"teacher": "self"}, "several match: self / plain, self / hint"),
        ({"teacher": "small"}, "no teacher 'small'. Its teachers are: self, big"),
        ({"teacher": "big", "context": "plain"}, "It has: self / plain, self / hint, big / hint"),
        ({"turn": 1}, "no prompt ids for the student, turn 1"),
    ],
)
def test_prompt_ids_never_guesses(prompted, options, message):
    with pytest.raises(InputError, match=message):
        prompted.prompt_ids(**{"rollout": 5} | options)
