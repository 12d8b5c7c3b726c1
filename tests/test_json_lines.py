"""Bare NaN, and files whose job was killed."""

import gzip
import json
import zlib

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenwin.errors import InputError, TokenwinWarning
from tokenwin.json_lines import rows, strict_json

TRICKY = st.lists(st.sampled_from(["NaN", "-Infinity", '"', "\\", ", ", "[", "]", ":", "é", "\n"])).map(
    "".join
)


def read(tmp_path, data):
    (tmp_path / "rows.jsonl").write_bytes(data)
    return [row["n"] for row in rows(tmp_path / "rows.jsonl", dict[str, int])]


@given(TRICKY, st.lists(TRICKY))
def test_only_bare_words_are_replaced(text, texts):
    line = json.dumps([{text: float("nan")}, texts, text, float("-inf"), float("inf"), text])
    assert msgspec.json.decode(strict_json(line.encode())) == [{text: None}, texts, text, "-inf", None, text]


@pytest.mark.parametrize("last", [b"{", b'{"n', b'{"n": Na', b'{"n": 2', b'{"n": 2\n', b'{"\xc3'])
def test_a_cut_last_line_costs_that_line(tmp_path, last):
    with pytest.warns(TokenwinWarning, match="line 2 is cut off"):
        assert read(tmp_path, b'{"n": 1}\n' + last) == [1]


def test_a_cut_gzip_stream_keeps_every_whole_line(tmp_path):
    data = gzip.compress(b"".join(b'{"n": %d}\n' % n for n in range(20_000)))[:-5_000]
    whole = zlib.decompressobj(wbits=31).decompress(data).count(b"\n")
    with pytest.warns(TokenwinWarning, match=f"cut off after line {whole}"):
        assert read(tmp_path, data) == list(range(whole))


@pytest.mark.parametrize("rest", [b'{"n": 2\n{"n": 3}\n', b'{"n" 2}\n', b"Killed\n", b'{"n": "two"}'])
def test_any_other_broken_line_is_named(tmp_path, rest):
    with pytest.raises(InputError, match=r"rows\.jsonl, line 2 is"):
        read(tmp_path, b'{"n": 1}\n' + rest)
