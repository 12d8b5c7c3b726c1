"""vLLM's /v1/completions with token ids. Every reply is checked against its request."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
import numpy as np

from tokenwin.backends.gate import Gate
from tokenwin.backends.http import Http, Transient, decode
from tokenwin.backends.protocol import (
    Limits,
    ModelInfo,
    RequestFailed,
    Sample,
    SampleRequest,
    Scored,
    ScoreRequest,
)
from tokenwin.backends.replies import TokenId, float32s, table
from tokenwin.errors import TokenwinError, warn
from tokenwin.text.arrays import Ints

T = TypeVar("T")


class _Candidate(msgspec.Struct, gc=False):
    logprob: float | None
    rank: int = 0


class _Sampled(msgspec.Struct):
    token_logprobs: list[float | None]


class _Choice(msgspec.Struct):
    finish_reason: str | None = None
    prompt_token_ids: list[int] | None = None
    token_ids: list[TokenId] | None = None
    logprobs: _Sampled | None = None
    prompt_logprobs: list[dict[TokenId, _Candidate] | None] | None = None


class _Reply(msgspec.Struct):
    choices: list[_Choice]


class VLLM:
    """Scores in one request, whatever the chunk size: vLLM never scores from its prefix cache."""

    def __init__(self, http: Http, limits: Limits) -> None:
        self._http = http
        self._served_name: str | None = None
        self._warned_of_cap = False
        self._sampling, self._scoring = Gate(limits.concurrency), Gate(limits.score_concurrency)

    @staticmethod
    async def answers_at(http: Http) -> bool:
        return await _first_model(http) is not None

    async def describe(self) -> ModelInfo:
        model = await _first_model(self._http)
        if model is None:
            raise TokenwinError(f"{self._http.url} no longer answers as a vLLM server.")
        self._served_name, name = model["id"], model.get("root") or model["id"]
        info = ModelInfo(
            name=name,
            alias=model["id"],
            tokenizer=name,
            backend="vllm",
            backend_version=(await self._http.ask("/version") or {}).get("version"),
            max_tokens=model.get("max_model_len") and model["max_model_len"] - 1,  # scoring samples one more
        )
        self._http.watch(info, self.describe)
        return info

    async def tokenize(self, text: str) -> list[int] | None:
        body = {"model": self._served_name, "prompt": text, "add_special_tokens": False}
        return (await self._http.ask("/tokenize", body) or {}).get("tokens")

    async def generate(self, request: SampleRequest) -> Sample:
        def read(content: bytes) -> Sample:
            choice, finish = _checked(content, request.prompt)
            ids, values = choice.token_ids or [], choice.logprobs.token_logprobs if choice.logprobs else []
            if not 0 < len(ids) == len(values) <= request.max_new_tokens:
                raise RequestFailed(f"wrong reply: {len(ids)} sampled ids with {len(values)} log-probs")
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
        }
        return await self._complete(request.prompt, parameters, read, self._sampling)

    async def score(self, request: ScoreRequest) -> Scored:
        ids, k = np.concatenate([request.prompt, request.response]), request.top_k

        def read(content: bytes) -> Scored:
            entries = _checked(content, ids)[0].prompt_logprobs or []
            if len(entries) != len(ids):
                raise RequestFailed(f"wrong reply: {len(entries)} log-probs for {len(ids)} ids")
            rows = entries[len(request.prompt) :]
            try:
                own = [
                    row[i].logprob if row else None
                    for row, i in zip(rows, request.response.tolist(), strict=True)
                ]
            except KeyError:
                raise RequestFailed("wrong reply: the log-probs are for other ids than those sent") from None
            logprob = float32s(own)
            if np.any(logprob > 1e-3):
                raise RequestFailed("wrong reply: it holds logits; restart vLLM without --logprobs-mode")
            if not k:
                return Scored(logprob, None)
            top_ids, top_logprob = table([row and _best(row, k) for row in rows], k)
            return Scored(logprob, None, top_ids=top_ids, top_logprob=top_logprob)

        parameters = {"max_tokens": 1, "temperature": 0, "prompt_logprobs": k}
        return await self._complete(ids, parameters, read, self._scoring)

    async def close(self) -> None:
        await self._http.close()

    async def _complete(
        self, ids: Ints, parameters: dict[str, Any], read: Callable[[bytes], T], gate: Gate
    ) -> T:
        body = {"model": self._served_name, "prompt": ids, "return_token_ids": True, **parameters}
        return await self._http.post("/v1/completions", body, read, gate, len(ids))


async def _first_model(http: Http) -> dict[str, Any] | None:
    models = (await http.ask("/v1/models") or {}).get("data")
    first = models[0] if isinstance(models, list) and models else None
    return first if isinstance(first, dict) and first.get("owned_by") == "vllm" and "id" in first else None


def _best(row: dict[int, _Candidate], k: int) -> list[tuple[float | None, int]]:
    """The actual token is listed first, and also where it is not among the best."""
    best = sorted(row, key=lambda i: row[i].rank)[:k]
    if [row[i].rank for i in best] != list(range(1, k + 1)):
        raise RequestFailed(f"wrong reply: a position does not list its {k} best tokens")
    return [(row[i].logprob, i) for i in best]


def _checked(content: bytes, sent: Ints) -> tuple[_Choice, str]:
    choices = decode(content, _Reply).choices
    if len(choices) != 1:
        raise RequestFailed(f"wrong reply: {len(choices)} choices for one prompt")
    finish, echoed = choices[0].finish_reason, choices[0].prompt_token_ids
    if finish in ("abort", "error"):  # these come as HTTP 200
        raise Transient(f"aborted by the server: its finish reason is {finish}")
    if finish not in ("stop", "length"):
        raise RequestFailed("wrong reply: its finish reason is neither stop nor length")
    if echoed is None:
        raise RequestFailed("wrong reply: it holds no token ids; use vLLM 0.11 or later")
    if not np.array_equal(echoed, sent):
        raise RequestFailed(
            f"wrong reply: the {len(echoed)} ids that the server read are not the {len(sent)} sent"
        )
    return choices[0], finish
