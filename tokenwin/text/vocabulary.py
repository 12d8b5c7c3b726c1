"""The bytes of every token id, read from a tokenizer's own tables and never from its `decode`."""

import hashlib
import re
import unicodedata
from collections.abc import Callable
from itertools import zip_longest
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa

from tokenwin.errors import InputError
from tokenwin.text.arrays import Ints


class Vocabulary:
    """Maps ids to bytes. An id past the table (models pad their vocabulary) has no bytes."""

    def __init__(self, tokenizer_json: str) -> None:
        spec = msgspec.json.decode(tokenizer_json)
        to_bytes = _byte_rule(spec)
        vocab = spec["model"]["vocab"]
        if not isinstance(vocab, dict):  # Unigram lists (piece, score) in id order
            vocab = {piece: i for i, (piece, _) in enumerate(vocab)}
        pieces = {i: to_bytes(piece) for piece, i in vocab.items()}
        # Byte-level tokenizers list added tokens as plain text. Gemma's runs of spaces are SentencePiece's.
        added_to_bytes = str.encode if to_bytes is from_byte_level else to_bytes
        pieces |= {added["id"]: added_to_bytes(added["content"]) for added in spec["added_tokens"]}
        self._added = {added["id"] for added in spec["added_tokens"]}
        self._is_sentencepiece = to_bytes is from_sentencepiece
        is_lossy = _kinds(spec.get("normalizer")) & {"NFKC", "NFKD", "Precompiled"}
        self._normal_form: Literal["NFC", "NFKC"] = "NFKC" if is_lossy else "NFC"
        self.size: int = max(pieces) + 1
        self._pieces = _binary_array([pieces.get(i, b"") for i in range(self.size + 1)])

    def piece(self, token_id: int) -> bytes:
        piece: bytes = self._pieces[min(token_id, self.size)].as_py()
        return piece

    def spell(self, ids: Ints) -> tuple[bytes, Ints]:
        """Decodes `ids` to bytes. Returns those, and how many of them belong to each token."""
        known = pa.py_buffer(np.minimum(ids, self.size).astype(np.int32, copy=False))
        taken = self._pieces.take(pa.Array.from_buffers(pa.int32(), len(ids), [None, known]))
        _, offsets, data = taken.buffers()
        ends = np.frombuffer(offsets, np.int32, len(ids) + 1)
        return data.to_pybytes()[: ends[-1]], np.diff(ends)

    def misspelling(self, ids: Ints, text: str) -> str | None:
        """Where `ids` do not spell `text`, in words.

        A model is trained with its tokenizer's habits, so these are no faults: Unicode normalisation, and
        white space that comes or goes at the start or beside an added token, as SentencePiece's does.
        """
        decoded = self.spell(ids)[0].decode(errors="replace")
        if decoded == text:
            return None
        added = (self.piece(i).decode(errors="replace") for i in self._added.intersection(ids.tolist()))
        tokens = sorted(filter(str.strip, added), key=len, reverse=True)
        between = re.compile(f"({'|'.join(map(re.escape, tokens)) or '(?!)'})")

        def normalised(text: str) -> str:
            text = text.replace("\u2581", " ") if self._is_sentencepiece else text
            return unicodedata.normalize(self._normal_form, "".join(map(str.strip, between.split(text))))

        wanted, got = normalised(text), normalised(decoded)
        if wanted == got:
            return None
        differing = (i for i, (one, other) in enumerate(zip_longest(wanted, got)) if one != other)
        at = max(next(differing) - 15, 0)
        return f"turns {wanted[at : at + 40]!r} into ids that decode to {got[at : at + 40]!r}"

    def first_difference(self, other: "Vocabulary") -> int | None:
        """The first id that both tables hold and spell differently."""
        shared = min(self.size, other.size)
        mine, theirs = (v._pieces[:shared].to_numpy(zero_copy_only=False) for v in (self, other))  # noqa: SLF001
        differing = np.flatnonzero(mine != theirs)
        return int(differing[0]) if len(differing) else None

    def fingerprint(self) -> str:
        data, lengths = self.spell(np.arange(self.size))
        return hashlib.sha256(lengths.astype("<i4").tobytes() + data).hexdigest()[:16]


def _binary_array(pieces: list[bytes]) -> pa.Array:
    """From buffers, here and in `spell`, since `pa.array` imports pandas."""
    offsets = np.cumsum([0, *map(len, pieces)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(pieces))]
    return pa.Array.from_buffers(pa.binary(), len(pieces), buffers)


def _byte_rule(spec: dict[str, Any]) -> Callable[[str], bytes]:
    kinds = _kinds(spec["decoder"]) | _kinds(spec["pre_tokenizer"])
    if "ByteLevel" in kinds:
        return from_byte_level
    if kinds & {"Metaspace", "ByteFallback", "Replace"}:
        return from_sentencepiece
    raise InputError(
        "This tokenizer is neither byte-level BPE nor SentencePiece, so the bytes of its tokens are "
        "unknown. Name the model's own tokenizer with --tokenizer."
    )


def _kinds(step: dict[str, Any] | None) -> set[str]:
    if step is None:
        return set()
    inner = step.get("decoders") or step.get("pretokenizers") or step.get("normalizers") or []
    return {step["type"]}.union(*map(_kinds, inner))


# Byte-level BPE writes a printable byte as itself, and the others as characters from U+0100 on.
_UNPRINTABLE = [*range(33), *range(127, 161), 173]
_TO_LATIN_1 = {256 + rank: byte for rank, byte in enumerate(_UNPRINTABLE)}


def from_byte_level(piece: str) -> bytes:
    try:
        return piece.translate(_TO_LATIN_1).encode("latin-1")
    except UnicodeEncodeError:  # a special token, listed as plain text
        return piece.encode()


def from_sentencepiece(piece: str) -> bytes:
    if re.fullmatch(r"<0x[0-9A-F]{2}>", piece):
        return bytes.fromhex(piece[3:5])
    return piece.replace("\u2581", " ").encode()
