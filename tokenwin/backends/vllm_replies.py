"""From a reply of vLLM to arrays, checked against what was asked."""

import io
from itertools import chain
from operator import attrgetter
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from tokenwin.backends.protocol import (
    RequestFailed,
    Scored,
    ScoreRequest,
)
from tokenwin.backends.replies import TokenId, float32s
from tokenwin.text.arrays import Floats, Ints, Mask

_NO_RANK = 2**31
_FLOOR = -9999  # stands for minus infinity in a position's list
_ROUNDING = 0.5  # nats: the two kinds of value come from logits computed apart, perhaps in bfloat16


class _Candidate(msgspec.Struct, gc=False):
    logprob: float | None
    rank: Annotated[int, msgspec.Meta(ge=0, lt=_NO_RANK)] = 0


_Positions = list[dict[TokenId, _Candidate] | None]


class _Drawn(msgspec.Struct, gc=False):
    logprob: float | None


class _Sampled(msgspec.Struct):
    token_logprobs: list[float | None] = []
    content: list[_Drawn] | None = None  # on the token route

    @property
    def values(self) -> list[float | None]:
        return self.token_logprobs or [token.logprob for token in self.content or ()]


class _Choice(msgspec.Struct):
    finish_reason: str | None = None
    prompt_token_ids: list[int] | None = None
    token_ids: list[TokenId] | None = None
    logprobs: _Sampled | None = None
    prompt_logprobs: _Positions | None = None


class Reply(msgspec.Struct):
    choices: list[_Choice]
    model: str | None = None
    # The token route has these beside the choices.
    prompt_token_ids: list[int] | None = None
    prompt_logprobs: _Positions | None = None
    prompt_token_id_logprobs: bytes | None = None  # a .npy file, which JSON carries as base64


class Lists(NamedTuple):
    """Each position's candidates as a row, padded to one width with the id -1."""

    ids: Ints
    logprob: Floats
    rank: Ints

    @classmethod
    def of(cls, positions: _Positions) -> "Lists":
        rows = [row or {} for row in positions]
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        filled = np.arange(lengths.max(initial=1)) < lengths[:, None]
        lists = cls(
            np.full(filled.shape, -1, np.int32),
            np.full(filled.shape, np.nan, np.float32),
            np.full(filled.shape, _NO_RANK),
        )
        candidates = list(chain.from_iterable(map(dict.values, rows)))
        lists.ids[filled] = np.fromiter(chain.from_iterable(rows), np.int32, len(candidates))
        lists.logprob[filled] = float32s(list(map(attrgetter("logprob"), candidates)))
        lists.rank[filled] = np.fromiter(map(attrgetter("rank"), candidates), np.int64, len(candidates))
        return lists

    @property
    def is_scored(self) -> Mask:
        scored: Mask = self.ids[:, 0] >= 0
        return scored

    def at(self, ids: Ints) -> Floats:
        """The log-probs of a row of ids for each position. NaN for those that it does not list."""
        values = np.full(ids.shape, np.nan, np.float32)
        for listed, logprob in zip(self.ids.T, self.logprob.T, strict=True):
            np.copyto(values, logprob[:, None], where=ids == listed[:, None])
        return values


def echoed_ids(reply: Reply) -> Ints:
    if (echoed := reply.choices[0].prompt_token_ids or reply.prompt_token_ids) is None:
        raise RequestFailed("wrong reply", "it holds no token ids; use vLLM 0.11 or later")
    return np.array(echoed)


def scored_from(rows: Lists, request: ScoreRequest) -> Scored:
    own = request.response[:, None]
    if np.any(rows.is_scored & ~(rows.ids == own).any(1)):
        raise RequestFailed("wrong reply", "the log-probs are for other ids than those sent")
    logprob, k = rows.at(own)[:, 0], request.top_k
    if np.any(logprob > 1e-3):
        raise RequestFailed("wrong reply", "it holds logits; restart vLLM without --logprobs-mode")
    if not k:
        return Scored(logprob, None)
    top_ids, top_logprob = _best(rows, k)
    return Scored(logprob, None, top_ids=top_ids, top_logprob=top_logprob)


def at_chosen_ids(file: bytes | None, given: Ints, rows: Lists) -> Floats:
    """These values come without their ids, so they are held against each position's own list."""
    if file is None:
        raise RequestFailed("wrong reply", "it holds no log-probs of the requested tokens")
    try:
        values = np.lib.format.read_array(io.BytesIO(file), allow_pickle=False)
    except (ValueError, MemoryError) as error:
        raise RequestFailed("wrong reply", "the log-probs of the requested tokens cannot be read") from error
    if values.shape != given.shape or values.dtype.kind != "f" or np.any(values > 1e-3):
        raise RequestFailed("wrong reply", f"it does not hold {given.size} log-probs of the requested tokens")
    if np.any(np.abs(np.maximum(values, _FLOOR) - np.maximum(rows.at(given), _FLOOR)) > _ROUNDING):
        raise RequestFailed("wrong reply", "the log-probs are for other ids than those requested")
    return values.astype(np.float32)


def _best(rows: Lists, k: int) -> tuple[Ints, Floats]:
    """The actual token is listed first, and also where it is not among the best."""
    scored = rows.is_scored
    ids, logprob = np.zeros((len(scored), k), np.int32), np.full((len(scored), k), np.nan, np.float32)
    if scored.any():
        order = np.argsort(rows.rank, axis=1, kind="stable")[:, :k]
        if order.shape[1] < k or np.any(
            np.take_along_axis(rows.rank, order, 1)[scored] != np.arange(1, k + 1)
        ):
            raise RequestFailed("wrong reply", f"a position does not list its {k} best tokens")
        ids[scored] = np.take_along_axis(rows.ids, order, 1)[scored]
        logprob[scored] = np.take_along_axis(rows.logprob, order, 1)[scored]
    return ids, logprob
