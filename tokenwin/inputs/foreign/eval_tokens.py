"""The tokens of an eval JSONL's rows, and the segment of each. What cannot be known is never guessed."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from tokenwin.inputs.foreign.eval_row import EvalRow, TokenStats
from tokenwin.text.answers import final_answer
from tokenwin.text.arrays import Ints
from tokenwin.text.formats import ends_in_thinking, thinking
from tokenwin.text.segments import ANSWER, RESPONSE, THINK, segment_codes
from tokenwin.text.tokenizer import TextTokenizer
from tokenwin.text.vocabulary import from_byte_level, from_sentencepiece

_BATCH_TOKENS = 200_000  # bounds the tokenizer's working memory
_BATCHES_AHEAD = 2
_LONGEST_PIECE = 65_535  # bytes, as a run stores them


@dataclass(frozen=True)
class Pieces:
    """A response's bytes and, if `byte_len` is known, how they fall into tokens."""

    data: bytes
    origin: str
    ids: Ints | None = None
    byte_len: Ints | None = None
    stopped: bool = False  # the last token is the EOS


def _from_texts(text: str, n: int, texts: list[str], ids: Ints | None) -> Pieces | None:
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


def _from_ids(text: str, n: int, ids: Ints, tokenizer: TextTokenizer, origin: str) -> Pieces | None:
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


def _same_text(decoded: bytes, text: bytes) -> bool:
    return decoded == text or decoded == b" " + text  # SentencePiece starts with a space of its own


def with_pieces(rows: Iterable[EvalRow], tokenizer: TextTokenizer | None) -> Iterator[tuple[EvalRow, Pieces]]:
    """Tokenising takes longer than parsing, so it goes on in a thread while later rows are parsed."""
    waiting: deque[tuple[list[EvalRow], Future[list[Pieces]]]] = deque()
    with ThreadPoolExecutor(1) as thread:
        for batch in _batches(rows):
            waiting.append((batch, thread.submit(_pieces, batch, tokenizer)))
            if len(waiting) > _BATCHES_AHEAD:
                oldest, pieces = waiting.popleft()
                yield from zip(oldest, pieces.result(), strict=True)
        for oldest, pieces in waiting:
            yield from zip(oldest, pieces.result(), strict=True)


def segments(row: EvalRow, pieces: Pieces) -> Ints:
    """As the text shows them. The file's own marks, which give no answer's end, fill in for the rest."""
    codes: Ints
    if pieces.byte_len is None:
        codes = np.full(row.n_values, RESPONSE, np.int8)
    else:
        codes = segment_codes(pieces.data, pieces.byte_len, stopped=pieces.stopped)
    thought, answer = _marked(row.stats, pieces.data)
    for span, code in ((thought, THINK), (answer, ANSWER)):
        if span and code not in codes:
            codes[span][codes[span] == RESPONSE] = code
    return codes


def _marked(stats: TokenStats, data: bytes) -> tuple[slice | None, slice | None]:
    start, end, answer = (
        mark if mark and mark > 0 else None
        for mark in (stats.thinking_token_start, stats.thinking_token_end, stats.answer_token_start)
    )
    if answer and b"\\boxed" in data and not final_answer(data, thinking(data)):
        answer = None  # the scripts also mark a box that is empty, or inside the thinking
    if start and not end and answer and answer > start and not ends_in_thinking(data):
        end = answer - 1  # older files do not say
    return slice((start or 1) - 1, end) if start or end else None, slice(answer - 1, None) if answer else None


def _batches(rows: Iterable[EvalRow]) -> Iterator[list[EvalRow]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += max(row.n_values, len(row.text) // 4)
        if size >= _BATCH_TOKENS:
            yield batch
            batch, size = [], 0
    yield batch


def _pieces(rows: list[EvalRow], tokenizer: TextTokenizer | None) -> list[Pieces]:
    found = [_stored_pieces(row, tokenizer) for row in rows]
    if tokenizer:
        lacking = [i for i, pieces in enumerate(found) if pieces is None]
        for i, ids in zip(lacking, tokenizer.encode([rows[i].text for i in lacking]), strict=True):
            found[i] = _from_ids(rows[i].text, rows[i].n_values or len(ids), ids, tokenizer, "retokenised")
    return [pieces or Pieces(row.text.encode(), "text") for row, pieces in zip(rows, found, strict=True)]


def _stored_pieces(row: EvalRow, tokenizer: TextTokenizer | None) -> Pieces | None:
    texts, ids = row.stored_texts(), row.stored_ids()
    n = row.n_values or len(texts or (() if ids is None else ids))
    pieces = None
    if ids is not None and tokenizer:
        pieces = _from_ids(row.text, n, ids, tokenizer, "ids")
    if pieces is None and texts:
        pieces = _from_texts(row.text, n, texts, ids)
    if pieces is None and ids is not None and len(ids) == row.n_values:
        pieces = Pieces(row.text.encode(), "ids", ids)
    return pieces
