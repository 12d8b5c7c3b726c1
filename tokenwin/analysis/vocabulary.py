"""Which tokens a teacher pushes up and down most."""

from typing import Any

import numpy as np
import pandas as pd

from tokenwin.analysis.batch import Batch, batches
from tokenwin.run.records import Detail, Pair, Rollout
from tokenwin.run.run import Run, check_run
from tokenwin.text.arrays import Floats
from tokenwin.text.pieces import token_texts

MIN_COUNT = 5
_AROUND = 8  # tokens on each side of an example
_COLUMNS = [
    "teacher",
    "context",
    "direction",
    "text",
    "count",
    "sum_delta",
    "mean_delta",
    "rollout",
    "position",
    "example",
]


class TokenTally:
    """Per token text: its count, the sum of its deltas, and where it was raised most and lowered most."""

    def __init__(self) -> None:
        self._parts: list[pd.DataFrame] = []

    def add(self, batch: Batch, deltas: Floats) -> None:
        at = np.flatnonzero(~np.isnan(deltas))
        piece, d, size = batch.piece[at], deltas[at], len(batch.texts.dictionary)
        part: dict[str, Any] = {"text": batch.texts.dictionary.to_pylist()}
        part |= {"count": np.bincount(piece, minlength=size), "sum_delta": np.bincount(piece, d, size)}
        numbers = np.array([record.rollout for record in batch.records])
        for direction, values in (("raised", d), ("lowered", -d)):
            most, where = np.full(size, -np.inf, np.float32), np.zeros(size, np.int64)
            np.maximum.at(most, piece, values)
            reached = np.flatnonzero(values == most[piece])[::-1]
            where[piece[reached]] = at[reached]
            row = batch.row[where]
            part |= {
                direction: most,
                f"{direction} rollout": numbers[row],
                f"{direction} position": where - batch.starts[row],
            }
        table = pd.DataFrame(part)
        self._parts.append(table[(table["count"] > 0) & table["text"].notna() & (table["text"] != "")])
        if len(self._parts) > 32:
            self._parts = [self._merged().reset_index()]

    def most_pushed(self, run: Run, pair: Pair, n: int, min_count: int) -> list[list[Any]]:
        if not self._parts:
            return []
        table = self._merged()
        table, rows = table[table["count"] >= min_count], []
        for direction, sign in (("raised", 1), ("lowered", -1)):
            for text, total in (sign * table["sum_delta"]).loc[lambda sums: sums > 0].nlargest(n).items():
                times, rollout, position = (
                    int(table[name][str(text)])
                    for name in ("count", f"{direction} rollout", f"{direction} position")
                )
                example = excerpt(run.contents.entry(rollout).read(Detail.LOGPROBS), position)
                rows.append(
                    [
                        *pair,
                        direction,
                        text,
                        times,
                        sign * total,
                        sign * total / times,
                        rollout,
                        position,
                        example,
                    ]
                )
        return rows

    def _merged(self) -> pd.DataFrame:
        parts = pd.concat(self._parts, ignore_index=True)
        merged = parts.groupby("text")[["count", "sum_delta"]].sum()
        for direction in ("raised", "lowered"):
            best = parts.loc[parts.groupby("text")[direction].idxmax()].set_index("text")
            merged = merged.join(best[[direction, f"{direction} rollout", f"{direction} position"]])
        return merged


def pushed_tokens(run: Run, n: int = 15, *, min_count: int = MIN_COUNT) -> pd.DataFrame:
    """List the tokens that each teacher raises and lowers most, by their delta summed over the whole run.

    Args:
        run: The run to describe.
        n: How many raised tokens, and how many lowered ones, to list for each teacher and context.
        min_count: Leave out tokens that occur fewer times than this.

    Returns:
        A row for each teacher, context and token. `direction` is "raised" or "lowered". `rollout`,
        `position` and `example` show the place where the token was raised or lowered most.

    Example:
        >>> table = tw.pushed_tokens(tw.sample(), n=1)
        >>> larger = table.query("teacher != 'self' and context == 'answer_only'")
        >>> larger[["direction", "text"]].values.tolist()
        [['raised', 'The'], ['lowered', '<|im_end|>']]
    """
    check_run(run)
    tallies = {pair: TokenTally() for pair in run.contents.pairs}
    for batch in batches(run, Detail.LOGPROBS):
        for pair, tally in tallies.items():
            tally.add(batch, batch.values(pair))
    return pushed_table(run, tallies, n, min_count)


def pushed_table(
    run: Run, tallies: dict[Pair, TokenTally], n: int, min_count: int = MIN_COUNT
) -> pd.DataFrame:
    rows = [row for pair, tally in tallies.items() for row in tally.most_pushed(run, pair, n, min_count)]
    return pd.DataFrame(rows, columns=list(map(run.contents.signal.named, _COLUMNS)))


def excerpt(record: Rollout, position: int, length: int = 1) -> str:
    """The text around some tokens, which stand in double brackets."""
    if record.byte_len is None:
        return ""
    texts, end = token_texts(record.data, record.byte_len), position + length
    parts = (texts[max(position - _AROUND, 0) : position], texts[position:end], texts[end : end + _AROUND])
    return "{}\u27e6{}\u27e7{}".format(*("".join(part.to_pylist()) for part in parts))


def quoted(token: object) -> str:
    """With its spaces as dots, so that no line breaks inside it."""
    return repr(token).replace(" ", "\u00b7")
