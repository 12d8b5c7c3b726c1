"""vLLM's /v1/completions with token ids, and its token route for chosen ids. Every reply is checked."""

import io
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from tokenwin.backends.gate import Gate
from tokenwin.backends.http import Http, Transient, decode
from tokenwin.backends.protocol import (
    Limits,
    ModelInfo,
    ModelInput,
    Refused,
    RequestFailed,
    Sample,
    SampleRequest,
    Scored,
    ScoreRequest,
)
from tokenwin.backends.replies import TokenId, float32s
from tokenwin.backends.served import Served, base_of, listed_at, still_listed, with_adapter
from tokenwin.backends.stopping import stop_parameters
from tokenwin.errors import TokenwinError, warn
from tokenwin.text.arrays import Floats, Ints, Mask

T = TypeVar("T")

_TOKEN_ROUTE = "/inference/v1/generate"
_TURN_ON = "That takes a recent vLLM, such as 0.35, started with --enable-scale-out."
_NO_RANK = 2**31
_FLOOR = -9999  # stands for minus infinity in a position's list
_ROUNDING = 0.5  # nats: the two kinds of value come from logits computed apart, perhaps in bfloat16


class _Candidate(msgspec.Struct, gc=False):
    logprob: float | None
    rank: Annotated[int, msgspec.Meta(ge=0, lt=_NO_RANK)] = 0


_Positions = list[dict[TokenId, _Candidate] | None]


class _Sampled(msgspec.Struct):
    token_logprobs: list[float | None]


class _Choice(msgspec.Struct):
    finish_reason: str | None = None
    prompt_token_ids: list[int] | None = None
    token_ids: list[TokenId] | None = None
    logprobs: _Sampled | None = None
    prompt_logprobs: _Positions | None = None


class _Reply(msgspec.Struct):
    choices: list[_Choice]
    model: str | None = None
    # The token route has these beside the choices.
    prompt_token_ids: list[int] | None = None
    prompt_logprobs: _Positions | None = None
    prompt_token_id_logprobs: bytes | None = None  # a .npy file, which JSON carries as base64


class _Lists(NamedTuple):
    """Each position's candidates as a row, padded to one width with the id -1."""

    ids: Ints
    logprob: Floats
    rank: Ints

    @classmethod
    def of(cls, positions: _Positions) -> "_Lists":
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


class VLLM:
    """Scores in one request, whatever the chunk size: vLLM never scores from its prefix cache."""

    def __init__(self, http: Http, limits: Limits, model: Served | None) -> None:
        if model is None:
            raise TokenwinError(f"{http.url} no longer answers as a vLLM server.")
        self._http, self._model = http, model
        self._warned_of_cap = False

    @staticmethod
    async def answers_at(http: Http) -> bool:
        return any(entry.owned_by == "vllm" for entry in (await listed_at(http))[:1])

    @staticmethod
    async def models_at(http: Http, name: str | None) -> list[Served]:
        return await listed_at(http)

    async def describe(self, *, needs_chosen_ids: bool = False) -> ModelInfo:
        if not (listed := await listed_at(self._http)):
            raise TokenwinError(f"{self._http.url} no longer answers as a vLLM server.")
        model = still_listed(self._model, listed, self._http)
        base = (base_of(model, listed) if model.parent else None) or model
        info = ModelInfo(
            name=base.root,
            alias=base.id,
            tokenizer=base.root,
            backend="vllm",
            backend_version=(await self._http.ask("/version") or {}).get("version"),
            max_tokens=base.max_model_len and base.max_model_len - 1,  # scoring samples one more
            scores_chosen_ids=None,
        )
        if model.parent:
            info = with_adapter(info, model)
        self._http.watch(info, self.describe)
        if not needs_chosen_ids:
            return info
        why = await self._why_no_chosen_ids()
        return replace(info, scores_chosen_ids=why is None, why_no_chosen_ids=why)

    async def tokenize(self, text: str) -> list[int] | None:
        body = {"model": self._model.id, "prompt": text, "add_special_tokens": False}
        return (await self._http.ask("/tokenize", body) or {}).get("tokens")

    async def generate(self, request: SampleRequest) -> Sample:
        def read(content: bytes) -> Sample:
            reply, finish = self._checked(content, request.prompt.ids)
            choice = reply.choices[0]
            ids, values = choice.token_ids or [], choice.logprobs.token_logprobs if choice.logprobs else []
            if not 0 < len(ids) == len(values) <= request.max_new_tokens:
                raise RequestFailed("wrong reply", f"{len(ids)} sampled ids with {len(values)} log-probs")
            if finish == "length" and len(ids) < request.max_new_tokens and not self._warned_of_cap:
                self._warned_of_cap = True
                warn(
                    f"vLLM at {self._http.url} stopped after {len(ids)} of {request.max_new_tokens} new "
                    "tokens. The model's generation config may cap them: restart it with "
                    "--generation-config vllm."
                )
            return Sample(np.array(ids), float32s(values), finish, None)

        # Every parameter is sent: those left out would come from the model's generation config.
        parameters = {
            "max_tokens": request.max_new_tokens,
            "temperature": request.temperature,
            "top_p": request.top_p,
            "top_k": 0,
            "min_p": 0,
            "repetition_penalty": 1,
            "presence_penalty": 0,
            "frequency_penalty": 0,
            "seed": request.seed,
            "logprobs": 0,
            "return_tokens_as_token_ids": True,
            **stop_parameters(request),
        }
        return await self._complete(request.prompt.ids, parameters, read, self._http.sampling)

    async def score(self, request: ScoreRequest) -> Scored:
        ids, given = np.concatenate([request.prompt.ids, request.response]), request.chosen_ids

        def read(content: bytes) -> Scored:
            reply = self._checked(content, ids)[0]
            positions = reply.choices[0].prompt_logprobs or reply.prompt_logprobs or []
            if len(positions) != len(ids):
                raise RequestFailed("wrong reply", f"{len(positions)} log-probs for {len(ids)} ids")
            rows = _Lists.of(positions[len(request.prompt) :])
            scored = _scored(rows, request)
            if given is None:
                return scored
            return replace(scored, at_chosen_ids=_at_chosen_ids(reply.prompt_token_id_logprobs, given, rows))

        parameters = {"max_tokens": 1, "temperature": 0, "prompt_logprobs": request.top_k}
        if given is None:
            return await self._complete(ids, parameters, read, self._http.scoring)
        # Row i is for the token after position start + i. /v1/completions would ignore both fields.
        more = {"prompt_logprob_token_ids": given, "prompt_logprob_start": len(request.prompt) - 1}
        body = {"token_ids": ids, "sampling_params": parameters | more}
        return await self._post(_TOKEN_ROUTE, body, read, self._http.scoring, len(ids))

    async def close(self) -> None:
        await self._http.close()

    async def _why_no_chosen_ids(self) -> str | None:
        """Only a real pass tells. A token's own id, given, must get that token's own log-prob."""
        prompt, response = ModelInput(np.array([1, 2])), np.array([3, 4, 5])
        try:
            scored = await self.score(ScoreRequest(prompt, response, 6, chosen_ids=response[:, None]))
        except TokenwinError:  # a closed route answers 403, as to a wrong key, but this key has worked
            return _TURN_ON
        except Refused as error:
            is_absent = str(error).startswith(("HTTP 404", "HTTP 405"))
            return _TURN_ON if is_absent else f"vLLM refuses them ({error})."
        except RequestFailed as error:
            return f"vLLM failed when asked to ({error}). {_TURN_ON}"
        assert scored.at_chosen_ids is not None
        if np.isnan(scored.at_chosen_ids).any():
            return f"vLLM gave no numbers when asked to. {_TURN_ON}"
        return None

    async def _complete(
        self, ids: Ints, parameters: dict[str, Any], read: Callable[[bytes], T], gate: Gate
    ) -> T:
        return await self._post("/v1/completions", {"prompt": ids, **parameters}, read, gate, len(ids))

    async def _post(
        self, path: str, body: dict[str, Any], read: Callable[[bytes], T], gate: Gate, tokens: int
    ) -> T:
        body = {"model": self._model.id, "return_token_ids": True, **body}
        return await self._http.post(path, body, read, gate, tokens, self._model.id)

    def _checked(self, content: bytes, sent: Ints) -> tuple[_Reply, str]:
        reply = decode(content, _Reply)
        if len(reply.choices) != 1:
            raise RequestFailed("wrong reply", f"{len(reply.choices)} choices for one prompt")
        finish = reply.choices[0].finish_reason
        echoed = reply.choices[0].prompt_token_ids or reply.prompt_token_ids
        if finish in ("abort", "error"):  # these come as HTTP 200
            raise Transient("aborted by the server", f"its finish reason is {finish}")
        if finish not in ("stop", "length"):
            raise RequestFailed("wrong reply", "its finish reason is neither stop nor length")
        if echoed is None:
            raise RequestFailed("wrong reply", "it holds no token ids; use vLLM 0.11 or later")
        if not np.array_equal(echoed, sent):
            raise RequestFailed(
                "wrong reply", f"the {len(echoed)} ids that the server read are not the {len(sent)} sent"
            )
        if self._model.parent and reply.model not in (None, self._model.id):
            raise RequestFailed("wrong reply", f"it does not come from the adapter {self._model.id}")
        return reply, finish


def _scored(rows: _Lists, request: ScoreRequest) -> Scored:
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


def _at_chosen_ids(file: bytes | None, given: Ints, rows: _Lists) -> Floats:
    """These values come without their ids, so they are held against each position's own list."""
    if file is None:
        raise RequestFailed("wrong reply", "it holds no log-probs of the chosen ids")
    try:
        values = np.lib.format.read_array(io.BytesIO(file), allow_pickle=False)
    except (ValueError, MemoryError) as error:
        raise RequestFailed("wrong reply", "the log-probs of the chosen ids cannot be read") from error
    if values.shape != given.shape or values.dtype.kind != "f" or np.any(values > 1e-3):
        raise RequestFailed("wrong reply", f"it does not hold {given.size} log-probs of the chosen ids")
    if np.any(np.abs(np.maximum(values, _FLOOR) - np.maximum(rows.at(given), _FLOOR)) > _ROUNDING):
        raise RequestFailed("wrong reply", "the log-probs are for other ids than those chosen")
    return values.astype(np.float32)


def _best(rows: _Lists, k: int) -> tuple[Ints, Floats]:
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
