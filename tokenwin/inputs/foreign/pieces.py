"""Recover the tokens behind another tool's per-token values. What cannot be known is never guessed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tokenwin.text.arrays import Ints
from tokenwin.text.tokenizer import TextTokenizer
from tokenwin.text.vocabulary import from_byte_level, from_sentencepiece

_LONGEST_PIECE = 65_535  # bytes, as a run stores them


@dataclass(frozen=True)
class Pieces:
    """A response's bytes and, if `byte_len` is known, how they fall into tokens."""

    data: bytes
    origin: str
    ids: Ints | None = None
    byte_len: Ints | None = None
    stopped: bool = False  # the last token is the EOS


def from_texts(text: str, n: int, texts: list[str], ids: Ints | None) -> Pieces | None:
    """From stored token texts. They need not give back `text`: split characters do not."""
    if not n or len(texts) not in (n, n - 1):
        return None
    body = text.encode()
    spellings: tuple[Callable[[str], bytes], ...] = (str.encode, from_byte_level, from_sentencepiece)
    for spell in spellings:  # some tools store the vocabulary's own names, such as "Ġthe"
        pieces = [*map(spell, texts), b""][:n]  # an EOS that was not stored has no text
        stopped = _same_text(b"".join(pieces[:-1]), body)
        if stopped or _same_text(b"".join(pieces), body):
            break
    else:
        if len(texts) != n:
            return None
        pieces = [piece.encode() for piece in texts]
        stopped = texts[-1].startswith("<") and texts[-1].endswith(">") and not text.endswith(texts[-1])
    byte_len = np.fromiter(map(len, pieces), np.int64, n)
    if byte_len.max() > _LONGEST_PIECE:
        return None
    ids = ids if ids is not None and len(ids) == n else None
    return Pieces(b"".join(pieces), "text" if ids is None else "ids", ids, byte_len, stopped)


def from_ids(text: str, n: int, ids: Ints, tokenizer: TextTokenizer, origin: str) -> Pieces | None:
    """From ids that spell `text`, with the EOS added if exactly one value is left over."""
    if len(ids) == n - 1 and (end := tokenizer.id_of(tokenizer.end_of_turn)) is not None:
        ids = np.append(ids, np.int32(end))
    if len(ids) != n or not n:
        return None
    data, byte_len = tokenizer.vocabulary.spell(ids)
    body = text.encode()
    stopped = ids[-1] in tokenizer.stop_ids
    if not _same_text(data[: len(data) - byte_len[-1]] if stopped else data, body):
        plain, _ = tokenizer.vocabulary.spell(ids[~np.isin(ids, tokenizer.special_ids)])
        if not _same_text(plain.decode(errors="replace").encode(), body) and data != body:
            return None
    return Pieces(data, origin, ids, byte_len, stopped)


def _same_text(spelled: bytes, text: bytes) -> bool:
    return spelled == text or spelled == b" " + text  # SentencePiece starts with a space of its own
