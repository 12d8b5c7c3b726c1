"""Each token's text comes from bytes, and the texts joined are the response."""

from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenwin.text.pieces import token_texts

quick = settings(max_examples=200, derandomize=True, deadline=None)
TROUBLESOME_BYTES = st.sampled_from(b"a\x80\x90\x9f\xa0\xbf\xc0\xc3\xe0\xe6\xed\xf0\xf4\xff")


def texts(pieces):
    array = token_texts(b"".join(pieces), np.array([len(piece) for piece in pieces], np.uint16))
    array.validate(full=True)
    return array.to_pylist()


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([], []),
        ([b"a", b"", b" b"], ["a", "", " b"]),
        ([b"\xf0", b"\x9f", b"\x99", b"\x82"], ["", "", "", "🙂"]),
        ([b" \xe6", b"\xbc\xa2\xe5", b"\xad\x97!"], [" ", "漢", "字!"]),
        ([b"\xc3", b"", b"\xa9"], ["", "", "é"]),
    ],
)
def test_a_split_character_sits_whole_on_its_last_token(pieces, expected):
    assert texts(pieces) == expected


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([b"a", b"\xf0", b"\x9f"], ["a", "", "\ufffd"]),
        ([b"\xe6", b"<eos>"], ["\ufffd", "<eos>"]),
        ([b"\x80", b"\xc3", b"\xa9"], ["\ufffd", "", "é"]),
    ],
)
def test_a_broken_character_is_marked_on_the_token_that_broke_off(pieces, expected):
    assert texts(pieces) == expected


@pytest.mark.slow
@quick
@given(st.text(), st.lists(st.integers(0, 5)))
def test_valid_text_cut_anywhere_shows_each_character_once_it_is_complete(text, lengths):
    data, ends = text.encode(), [*accumulate(lengths), None]
    pieces = [data[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    assert list(accumulate(texts(pieces))) == [data[:end].decode(errors="ignore") for end in ends]


@quick
@given(st.lists(st.lists(TROUBLESOME_BYTES, max_size=3).map(bytes)))
def test_any_bytes_joined_give_back_the_response(pieces):
    assert "".join(texts(pieces)) == b"".join(pieces).decode(errors="replace")
