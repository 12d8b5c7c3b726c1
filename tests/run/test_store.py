"""JSONL and Parquet hold the same content, for tokenwin and for other tools."""

import json
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.builders import PAIR, rollout
from tests.run.examples import content, varied_rollouts
from tokenwin.errors import InputError
from tokenwin.run import parquet, store


@pytest.fixture(params=["jsonl", "parquet"])
def path(request, tmp_path):
    return saved(tmp_path / f"run.{request.param}")


def saved(path, records=None):
    store.write(varied_rollouts() if records is None else records, path)
    return path


def plain_rows(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    return [json.loads(line, parse_constant=pytest.fail) for line in path.read_bytes().splitlines()]


def rewrite(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def place(path, row):
    return f"row {row}" if path.suffix == ".parquet" else f"line {row + 1}"


def test_every_field_comes_back(path):
    assert content(store.read(path)) == content(varied_rollouts())


def test_float32_comes_back_bit_for_bit(path):
    lowest = np.float32(-9998).view(np.uint32)
    bits = np.random.default_rng(0).integers(2**31, lowest, 5000, np.uint32)
    (record,) = store.read(saved(path, [rollout(0, teachers={PAIR: bits.view(np.float32)})]))
    assert record.logprob(PAIR).tobytes() == bits.tobytes()


def test_rows_keep_their_order_across_row_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_ROWS_PER_GROUP", 3)
    path = saved(tmp_path / "run.parquet")
    assert pq.read_metadata(path).num_row_groups == 2
    assert content(store.read(path)) == content(varied_rollouts())


def test_unscored_and_probability_zero_are_stored_apart_as_strict_json_and_never_as_0(path):
    values = [None, np.nan, -np.inf, -9999, -3.4e38, -2]
    (row,) = plain_rows(saved(path, [rollout(0, teachers={PAIR: values})]))
    assert row["scores"][1]["logprob"] == [None, None, None, None, None, -2]
    assert row["scores"][1]["logprob_zero_at"] == [2, 3, 4]
    (record,) = store.read(path)
    np.testing.assert_array_equal(record.logprob(PAIR), [np.nan, np.nan, -np.inf, -np.inf, -np.inf, -2])


def test_both_file_types_hold_the_same_rows(tmp_path):
    table = pq.read_table(saved(tmp_path / "run.parquet"))
    rows = plain_rows(saved(tmp_path / "run.jsonl"))
    assert [list(row) for row in rows] == [table.column_names] * 4
    assert pa.Table.from_pylist(rows, table.schema).to_pylist() == table.to_pylist()


def test_a_mean_in_duckdb_leaves_out_unscored_and_probability_zero(path):
    query = f"""
        SELECT rollout, list_avg(score.logprob) FROM (SELECT rollout, unnest(scores) AS score FROM '{path}')
        WHERE score.teacher = 'teacher' ORDER BY rollout
    """
    assert duckdb.sql(query).fetchall() == [(0, -2), (1, None), (4, -0.5)]


def assert_same_but_for_rounding(path):
    for read, written in zip(store.read(path), varied_rollouts(), strict=True):
        for mine, theirs in zip(read.scores, written.scores, strict=True):
            np.testing.assert_allclose(read.logprob(mine.pair), written.logprob(theirs.pair), atol=1e-9)
            mine.logprob = theirs.logprob = None
        read.sampler_logprob = written.sampler_logprob = None
        assert content([read]) == content([written])


def test_a_file_rewritten_by_pandas_still_opens(path):
    if path.suffix == ".parquet":
        pd.read_parquet(path).to_parquet(path)
    else:
        pd.read_json(path, lines=True, dtype=False).to_json(path, orient="records", lines=True)
    assert_same_but_for_rounding(path)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_file_rewritten_by_duckdb_still_opens(path, suffix):
    copy = path.with_name(f"copy.{suffix}")
    duckdb.sql(f"COPY (FROM '{path}') TO '{copy}'")
    assert_same_but_for_rounding(copy)


def test_unknown_fields_are_ignored(path):
    rows = plain_rows(path)
    for row in rows:
        row["future"] = [{"a": 1}]
        for score in row["scores"]:
            score["future"] = [0.5]
    rewrite(path, rows)
    assert content(store.read(path)) == content(varied_rollouts())


def test_absent_fields_are_null(path):
    kept = ("format", "rollout", "problem", "segment", "sampler_logprob_zero_at")
    rewrite(path, [{name: row[name] for name in kept} for row in plain_rows(path)])
    first = next(store.read(path))
    assert (first.n_tokens, first.scores) == (5, [])
    assert first.reward is first.finish is first.ids is first.sampler_logprob is None


def test_a_newer_format_asks_for_an_upgrade(path):
    rewrite(path, [row | {"format": "tokenwin/2"} for row in plain_rows(path)])
    with pytest.raises(InputError, match=r"tokenwin/2.*Upgrade"):
        list(store.read(path))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ids": [1]}, "ids has 1 values for 2 tokens"),
        ({"ids": [1, None]}, "ids must hold whole numbers"),
        ({"rollout": None}, "rollout"),
        ({"rollout": -1}, "rollout"),
        ({"response_base64": "YQ="}, "padding"),
        ({"sampler_logprob": [-1, -1], "sampler_logprob_zero_at": [2]}, "out of bounds"),
        ({"messages": "What is 2 + 2?"}, "messages"),
        ({"messages": '[{"text": "Hi"}]'}, "messages"),
        ({"metadata": "[]"}, "metadata"),
        ({"provenance": "{"}, "provenance"),
    ],
)
def test_a_damaged_rollout_is_named_by_its_line_or_row(path, change, message):
    rows = plain_rows(path)
    rows[2] |= change
    rewrite(path, rows)
    with pytest.raises(InputError, match=f"{place(path, 2)} is damaged: .*{message}"):
        list(store.read(path))


def test_a_cut_file_is_refused(path):
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"line 4 is not valid JSON|damaged or incomplete"):
        list(store.read(path))


def test_a_flipped_bit_in_parquet_does_not_become_another_number(tmp_path):
    values = -np.random.default_rng(0).random(20_000)
    path = saved(tmp_path / "run.parquet", [rollout(0, ["a"] * len(values), values, {})])
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(InputError, match="damaged or incomplete"):
        list(store.read(path))


def test_another_tools_file_is_not_called_damaged(path):
    rewrite(path, [{"response": "Hi", "logprobs": [np.nan]}])
    with pytest.raises(InputError, match="is not a tokenwin run"):
        list(store.read(path))


def test_the_type_is_read_from_the_content(path):
    assert len(list(store.read(path.rename(path.with_name("download"))))) == 4


def test_an_unknown_output_type_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"must end in \.parquet or \.jsonl"):
        saved(tmp_path / "run.csv")
    assert not list(tmp_path.iterdir())


def test_the_documented_query_gives_the_mean_delta(path):
    page = (Path(__file__).parents[2] / "docs" / "run-format.md").read_text(encoding="utf-8")
    query = page.partition("```sql")[2].partition("```")[0].replace("run.parquet", str(path))
    # One finite delta of -2 + 9998.5, and two of 0.5.
    assert sorted(duckdb.sql(query).fetchall()) == [("big", "hint", 0, None), (*PAIR, 3, 3332.5)]
