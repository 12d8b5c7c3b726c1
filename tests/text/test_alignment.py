"""Spans across two tokenizers, on any text. The expected cuts come from plain sets of byte offsets."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fakes.models import OTHER_MERGES, write_tokenizer
from tokenwin.text.alignment import align
from tokenwin.text.chat import ChatTokenizer

WORDS = st.sampled_from(["The answer", " is 42", " the", "é", "e\u0301", "你好", "abc", "\n\n", "<think>"])
TEXTS = st.lists(WORDS | st.text(max_size=4), min_size=1, max_size=12).map("".join).filter(bool)
seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory, tiny_tokenizer):
    def made(name, **options):
        return write_tokenizer(tmp_path_factory.mktemp(name), merges=OTHER_MERGES, **options)

    composing = made("composing")
    spec = json.loads((composing / "tokenizer.json").read_text(encoding="utf-8"))
    (composing / "tokenizer.json").write_text(json.dumps(spec | {"normalizer": {"type": "NFC"}}))
    folders = {
        "tiny": tiny_tokenizer,
        "other": made("other"),
        "composing": composing,
        "brackets": made(
            "brackets", think_tokens=["[THINK]", "[/THINK]"], template=None, eos="<|endoftext|>"
        ),
    }
    return {name: ChatTokenizer(str(folder)) for name, folder in folders.items()}


def pieces_of(tokenizer, ids):
    return [tokenizer.vocabulary.piece(int(i)) for i in ids]


def spans(pieces, teacher, stopped=False):
    """Each span as (the student's bytes, the teacher's, whether it is aligned)."""
    found = align(b"".join(pieces), np.array([len(piece) for piece in pieces]), teacher, stopped=stopped)
    own = pieces_of(teacher, found.own_ids)
    assert (found.ends[-1], found.own_ends[-1]) == (len(pieces), len(own))
    ours = [b"".join(pieces[a:b]) for a, b in itertools.pairwise([0, *found.ends])]
    theirs = [b"".join(own[a:b]) for a, b in itertools.pairwise([0, *found.own_ends])]
    return list(zip(ours, theirs, found.aligned.tolist(), strict=True)), found


@seeded
@given(text=TEXTS, names=st.permutations(["tiny", "other"]))
def test_spans_are_the_finest_that_tile_the_text_and_keep_the_totals(tokenizers, text, names):
    student, teacher = (tokenizers[name] for name in names)
    ours, theirs = (pieces_of(tokenizer, tokenizer.encode(text)) for tokenizer in (student, teacher))
    found, alignment = spans(ours, teacher)
    shared = set(itertools.accumulate(map(len, ours))) & set(itertools.accumulate(map(len, theirs)))
    assert list(itertools.accumulate(len(mine) for mine, _, _ in found)) == sorted(shared)
    assert all(mine == own and aligned for mine, own, aligned in found)
    assert b"".join(mine for mine, _, _ in found) == text.encode()
    values = -np.arange(1, len(theirs) + 1, dtype=np.float32)
    assert np.nansum(alignment.logprob(values)) == values.sum()


@seeded
@given(pieces=st.lists(st.binary(max_size=3) | WORDS.map(str.encode), min_size=1, max_size=12))
def test_any_bytes_are_tiled_and_only_equal_ones_count(tokenizers, pieces):
    found, _ = spans(pieces, tokenizers["composing"])
    assert b"".join(mine for mine, _, _ in found) == b"".join(pieces)
    assert all(mine == own for mine, own, aligned in found if aligned)


@pytest.mark.parametrize("odd", ["e\u0301".encode(), b"\xff", b"\xe4\xbd"])
def test_what_does_not_decode_back_costs_only_its_own_span(tokenizers, odd):
    found, _ = spans([b"x", b"-", odd, b"-", b"y", b"z"], tokenizers["composing"])
    assert [(mine, aligned) for mine, _, aligned in found] == [
        *[(b"x", True), (b"-", True), (odd, False)],
        *[(b"-", True), (b"y", True), (b"z", True)],
    ]


def test_think_markers_and_the_eos_map_by_role(tokenizers):
    found, _ = spans(
        [b"<think>", b"x", b"</think>", b"y", b"<|im_end|>"], tokenizers["brackets"], stopped=True
    )
    assert [own for _, own, _ in found] == [b"[THINK]", b"x", b"[/THINK]", b"y", b"<|endoftext|>"]
    assert all(aligned for _, _, aligned in found)
