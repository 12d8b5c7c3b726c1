"""A data file gives the same rows however it was saved, or a message that names the cause."""

import gzip
import json

import pandas as pd
import pytest

from tokenwin.errors import InputError, TokenwinWarning
from tokenwin.inputs.problem_sets.problems import load_problems
from tokenwin.inputs.tables import arrow_rows, json_rows, rows
from tokenwin.inputs.tables.rows import count_rows, lazy_rows

ROWS = [{"question": 'Café, "or" tea;\nwhich?', "answer": "025"}, {"question": "Why?", "answer": "x"}]
TABLE = pd.DataFrame(ROWS)
CSV = TABLE.to_csv(index=False)
SAVED_AS = {
    "jsonl": TABLE.to_json(orient="records", lines=True),
    **{orient: TABLE.to_json(orient=orient) for orient in ("records", "columns", "index", "split")},
    "table": TABLE.to_json(orient="table", index=False),
    "lists": json.dumps(TABLE.to_dict("list")),
    "wrapped": json.dumps({"version": 1, "tags": ["a"], "data": ROWS}, indent=2),
    "a row a line": "[" + ",\n".join(map(json.dumps, ROWS)) + "]",
    "jq": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "utf-16 json": json.dumps(ROWS, indent=1, ensure_ascii=False).encode("utf-16"),
    "parquet": TABLE.to_parquet(),
    "csv": CSV,
    "excel": ("sep=;\n" + TABLE.to_csv(index=False, sep=";")).replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16 tsv": TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
    "utf-16 with no mark": CSV.encode("utf-16-le"),
    "old mac": CSV.replace("\n", "\r"),
    "blank rows": "\n,\n" + CSV.replace("Why?", ",\n\nWhy?") + ",\n",
    "empty columns": CSV.replace("answer", "answer,,").replace("025", "025,,"),
}


def read_rows(path):
    return (row() for row in lazy_rows(path, ["question", "messages"]))


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "set").write_bytes(data.encode() if isinstance(data, str) else data)
        return tmp_path / "set"

    return save


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("how", SAVED_AS)
def test_every_kind_is_recognised_by_content(saved, how, pack):
    path = saved(pack(saved(SAVED_AS[how]).read_bytes()))
    assert [row for _, row in read_rows(path)] == ROWS
    assert count_rows(path, ["question"]) == 2


def test_arrow_rows_keep_their_numbers_across_batches(tmp_path):
    pd.DataFrame({"n": range(1, 201)}).to_feather(tmp_path / "set", chunksize=70)
    assert list(read_rows(tmp_path / "set")) == [
        (f"{tmp_path}/set, row {n}", {"n": n}) for n in range(1, 201)
    ]


@pytest.mark.parametrize("key", ["messages", "conversation"])
def test_one_chat_is_one_row_not_a_list_of_rows(saved, key):
    row = {key: [{"role": "user", "content": "Why?"}]}
    assert [found for _, found in read_rows(saved(json.dumps(row)))] == [row]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("Set 1, final\n\n" + CSV, "header is line 3"),
        (CSV + "question,answer\n", "line 5 repeats the header"),
    ],
)
def test_lines_that_are_left_out_are_reported(saved, text, said):
    with pytest.warns(TokenwinWarning, match=said):
        assert [row for _, row in read_rows(saved(text))] == ROWS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CSV.encode("cp1252"), "line 2 is not UTF-8"),
        (CSV + "Total,25\n", "line 5 is a spreadsheet's 'Total' row"),
        (CSV + "One, or two?,2\n", "line 5 has 3 cells, but the header has 2"),
        (CSV + "Two rows\n", "line 5 has 1 cell,"),
        (CSV + '"Open,2\nMore,3\n', "line 5 is not valid CSV"),
        ("question,answer,Answer\nWhy?,1,2\n", "'answer' twice"),
        ("question;answer\nHalf of 7?;3,5\n", "line 2 .*decimal comma. Write 3.5"),
        ("prompt\n\"[{'role': 'user', 'content': 'Wh\"\n", "cannot be parsed"),
        ('[\n\n{"question": "Why?"},\n]', "line 4 is not valid JSON"),
        ('{"question": "Why?"\n{"question": "How?"}\n', "line 1 is not valid JSON"),
        (json.dumps({"train": ROWS, "test": ROWS}), "several lists of rows: train, test"),
        (SAVED_AS["parquet"][:-20], "cannot be read as Parquet"),
        (b"PK\x03\x04", "workbook"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (
            '{"question": "Why?"}\n{"question": "How?", "x": ' + "[" * 101 + "]" * 101 + "}",
            "line 2 is nested",
        ),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_is_ambiguous_or_damaged_is_named(saved, data, message):
    with pytest.raises(InputError, match=message):
        load_problems(saved(data))


@pytest.mark.parametrize(
    ("cell", "label"),
    [
        ("27.0", "27"),
        ("1e-05", "0.00001"),
        ("[7]", "7"),
        ('"[0, 1]"', "[0, 1]"),
        ("#N/A", None),
        ("\u2212\uff14", "-4"),
    ],
)
def test_a_cell_gives_the_label_that_was_saved(saved, cell, label):
    assert load_problems(saved(f"question,answer\nWhy?,{cell}\n"))[0].answer == label


@pytest.mark.parametrize("cell", ["3,5", "(4)", "4-"])
def test_a_label_with_two_readings_is_kept_and_pointed_out(saved, cell):
    with pytest.warns(TokenwinWarning, match="not read as.* See line 2"):
        assert load_problems(saved(f"question\tanswer\nWhy?\t{cell}\n"))[0].answer == cell


@pytest.mark.parametrize(
    ("module", "how"),
    [(rows, "jsonl"), (json_rows, "wrapped"), (rows, "csv"), (arrow_rows, "parquet")],
)
def test_a_row_or_a_document_over_the_limit_is_refused(saved, monkeypatch, module, how):
    monkeypatch.setattr(module, "MAX_ROW_BYTES", 16)
    with pytest.raises(InputError, match="over the limit"):
        list(read_rows(saved(SAVED_AS[how])))
