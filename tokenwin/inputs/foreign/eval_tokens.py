"""The tokens of an eval JSONL's rows, and the segment of each."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from tokenwin.inputs.foreign.eval_row import EvalRow, TokenStats
from tokenwin.inputs.foreign.pieces import Pieces, from_ids, from_texts
from tokenwin.text.answers import final_answer
from tokenwin.text.arrays import Ints
from tokenwin.text.formats import ends_in_thinking, thinking
from tokenwin.text.segments import ANSWER, RESPONSE, THINK, segment_codes
from tokenwin.text.tokenizer import TextTokenizer

_BATCH_TOKENS = 200_000  # bounds the tokenizer's working memory
_BATCHES_AHEAD = 2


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
            found[i] = from_ids(rows[i].text, rows[i].n_values or len(ids), ids, tokenizer, "retokenised")
    return [pieces or Pieces(row.text.encode(), "text") for row, pieces in zip(rows, found, strict=True)]


def _stored_pieces(row: EvalRow, tokenizer: TextTokenizer | None) -> Pieces | None:
    texts, ids = row.stored_texts(), row.stored_ids()
    n = row.n_values or len(texts or (() if ids is None else ids))
    pieces = None
    if ids is not None and tokenizer:
        pieces = from_ids(row.text, n, ids, tokenizer, "ids")
    if pieces is None and texts:
        pieces = from_texts(row.text, n, texts, ids)
    if pieces is None and ids is not None and len(ids) == row.n_values:
        pieces = Pieces(row.text.encode(), "ids", ids)
    return pieces
