"""The quick ways into and out of JSON, against the standard library's."""

import json

import msgspec
import numpy as np
import pytest

from tokenwin.backends import bodies, replies
from tokenwin.backends.protocol import RequestFailed

SEPARATORS = [(",", ":"), (", ", ": ")]


@pytest.mark.parametrize("highest", [1, 11, 151_936, 2**20, 2**31])
@pytest.mark.parametrize("shape", [(0,), (1,), (500,), (1, 1), (40, 1), (40, 20), (3, 0)])
def test_ids_are_written_as_json_writes_them(highest, shape):
    ids = np.random.default_rng(0).integers(highest, size=shape)
    assert bodies.encode({"ids": ids}) == json.dumps({"ids": ids.tolist()}, separators=(",", ":")).encode()


def random_rows(k):
    rng = np.random.default_rng(k)
    values = (-rng.random((60, k)) * 10.0 ** rng.integers(-12, 4, (60, k))).astype(np.float32).tolist()
    return [[[value, int(rng.integers(10 ** rng.integers(1, 7))), None] for value in row] for row in values]


def raw(rows, **options):
    return msgspec.Raw(json.dumps([None, *rows], **options).encode())


def assert_read(listed, rows, k):
    rows = [row or [[None, 0]] * k for row in rows]
    ids, logprob = replies.table(listed, k)
    assert ids.tolist() == [[cell[1] for cell in row] for row in rows]
    np.testing.assert_array_equal(logprob, np.array([[cell[0] for cell in row] for row in rows], np.float32))


@pytest.fixture(params=[300, 1 << 19])
def block_size(request, monkeypatch):
    monkeypatch.setattr(replies, "_BLOCK_BYTES", request.param)


@pytest.mark.parametrize("separators", SEPARATORS)
@pytest.mark.parametrize("k", [1, 2, 20])
@pytest.mark.usefixtures("block_size")
def test_the_usual_layout_needs_no_other_parser(separators, k, monkeypatch):
    monkeypatch.setattr(replies, "decode", None)
    rows = random_rows(k)
    rows[0][0][0], rows[1][0][0], rows[7][-1][0], rows[8][0][0] = None, None, 0, -3.4028234663852886e38
    assert_read(raw(rows, separators=separators), rows, k)
    ids, _ = replies.column(msgspec.Raw(json.dumps(rows[0], separators=separators).encode()))
    assert ids.tolist() == [cell[1] for cell in rows[0]]


@pytest.mark.parametrize("options", [*({"separators": s} for s in SEPARATORS), {"indent": 1}])
@pytest.mark.parametrize(
    "odd",
    [None, [], [[-1, 5, "]],[[-2,6,null"], [-3, 7, "]], "]], [[-1, 5], [-2, 6]], [[-1, 5, 0], [-2, 6, 0]]],
)
@pytest.mark.parametrize("at", [0, 30, 59])
@pytest.mark.usefixtures("block_size")
def test_any_other_layout_is_read_too(options, odd, at):
    rows = random_rows(2)
    rows[at] = odd
    assert_read(raw(rows, **options), rows, 2)
    assert_read([None, *rows], rows, 2)


@pytest.mark.parametrize("separators", SEPARATORS)
@pytest.mark.parametrize("at", [0, 30, 58])
@pytest.mark.parametrize(
    "cell",
    [
        *([-1.5, i, None] for i in (-1, 2**31, 5.5, None, "5", [5], True)),
        *([value, 5, None] for value in ("-1", "nan", [-1], True, {})),
        [-1.5],
        None,
        "moved",
    ],
)
@pytest.mark.usefixtures("block_size")
def test_a_wrong_cell_is_refused(separators, at, cell):
    rows = random_rows(3)
    if cell == "moved":  # the count of cells stays right
        rows[at + 1].append(rows[at].pop())
    else:
        rows[at][1] = cell
    with pytest.raises(RequestFailed, match="wrong reply"):
        replies.table(raw(rows, separators=separators), 3)
