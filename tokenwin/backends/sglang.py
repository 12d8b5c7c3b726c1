"""SGLang's /generate, directly or through its router. Every reply is checked against its request."""

import re
from collections.abc import Callable
from dataclasses import fields
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from tokenwin.backends.bodies import DataUrl
from tokenwin.backends.gate import Gate
from tokenwin.backends.http import Http, Transient, decode
from tokenwin.backends.media import ServerImages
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
from tokenwin.backends.replies import Cells, TokenId, column, is_empty, table
from tokenwin.backends.served import Served, listed_at, still_listed, with_adapter
from tokenwin.backends.stopping import stop_parameters
from tokenwin.errors import TokenwinError, warn
from tokenwin.text.arrays import Floats, Ints

T = TypeVar("T")

_RESERVED_TOKENS = 7  # SGLang takes inputs of at most its context length less this
_LEAST_CHUNK = 64
_UNION_CHUNK = 64  # tokens whose chosen ids are asked for as one list, so the reply grows with its square
_ABSENT: Any = None


class _Finish(msgspec.Struct):
    type: str
    message: str | None = None


class _Meta(msgspec.Struct, Generic[T]):
    """The lists are left to replies.py."""

    finish_reason: _Finish | None = None
    prompt_tokens: int | None = None
    weight_version: str | int | None = None
    input_token_logprobs: T = _ABSENT
    output_token_logprobs: T = _ABSENT
    input_top_logprobs: T = _ABSENT
    input_token_ids_logprobs: T = _ABSENT


class _Reply(msgspec.Struct, Generic[T]):
    meta_info: _Meta[T]
    output_ids: list[int] | None = None
    prompt_token_ids: list[TokenId] | None = None


class SGLang:
    """The `Backend` of one model or adapter on an SGLang server."""

    def __init__(self, http: Http, limits: Limits, model: Served | None) -> None:
        self._http = http
        self._adapter = model if model and model.parent else None
        self._chunk_tokens = limits.score_chunk_tokens
        self._warned_of_chosen_ids = False
        self._images = ServerImages(self._measure, self.tokenize)

    @staticmethod
    async def answers_at(http: Http) -> bool:
        return await _model_info(http) is not None

    @staticmethod
    async def models_at(http: Http, name: str | None) -> list[Served]:
        listed = await listed_at(http)
        if name is None or not listed or listed[0].owned_by != "local":
            return listed
        # The router lists no adapters, but a replica names them all when it is asked for one that it lacks.
        body = {
            "input_ids": [0],
            "lora_path": "tokenwin-lists-adapters",
            "sampling_params": {"max_new_tokens": 0},
        }
        names = (await http.objection_to("/generate", body)).partition("All loaded adapters:")[2]
        return [*listed, *(Served(one, one, listed[0].id) for one in re.findall(r"'([^']+)'", names))]

    async def describe(self, *, needs_chosen_ids: bool = False) -> ModelInfo:
        if (model := await _model_info(self._http)) is None:
            raise TokenwinError(
                f"{self._http.url} no longer answers as an SGLang server. Check what runs on that port."
            )
        # Only chosen fields are kept: older servers show their key here.
        server = await self._http.ask("/server_info") or await self._http.ask("/get_server_info") or {}
        version, max_tokens = server.get("version"), server.get("max_req_input_len")
        is_old = str(version).startswith("0.")
        if max_tokens and is_old:
            max_tokens -= 1  # they refuse an input of exactly that length
        why_no_chosen_ids = None
        if version is None or is_old:
            why_no_chosen_ids = "That needs SGLang 1.0 or later."
        if server.get("router_manager"):
            why_no_chosen_ids = "sglang-router drops that part of a request. Give the URL of a replica."
        info = ModelInfo(
            name=model["model_path"],
            tokenizer=model.get("tokenizer_path") or model["model_path"],
            backend="sglang-router" if server.get("router_manager") else "sglang",
            backend_version=version,
            weight_version=_text(model.get("weight_version")),
            dtype=server.get("dtype"),
            max_tokens=max_tokens,
            scores_chosen_ids=why_no_chosen_ids is None,
            takes_seeds=not is_old or bool(server.get("enable_deterministic_inference")),
            why_no_chosen_ids=why_no_chosen_ids,
        )
        if self._adapter:
            listed = await self.models_at(self._http, self._adapter.id)
            info = with_adapter(info, still_listed(self._adapter, listed, self._http))
        info = self._images.described(info, model.get("has_image_understanding"))
        self._http.watch(info, self.describe)
        return info

    async def tokenize(self, text: str) -> list[int] | None:
        body = {"prompt": text, "add_special_tokens": False}
        return (await self._http.ask("/tokenize", body) or {}).get("tokens")

    async def generate(self, request: SampleRequest) -> Sample:
        added = await self._images.added(request.prompt)
        try:
            most = self._images.most_new_tokens(request.prompt, added, request.max_new_tokens)
            return await self._generate(request, most, added)
        except Refused as error:
            # A router hides its workers' context length, until one of them complains.
            stated = re.search(r"maximum context length (?:is|of) (\d+)", str(error))
            room = int(stated[1]) - _RESERVED_TOKENS - len(request.prompt) - added if stated else 0
            if not 0 < room < request.max_new_tokens:
                raise
            return await self._generate(request, room, added)

    async def score(self, request: ScoreRequest) -> Scored:
        """Chunks go in order, so that each finds the one before it in the server's prefix cache."""
        length, pieces, start = len(request.response), [], 0
        added = await self._images.added(request.prompt, request.response)
        most = _UNION_CHUNK if added and request.chosen_ids is not None else length
        halved_to = None
        while start < length:
            size = min(halved_to or length, self._chunk_tokens or length, most, length - start)
            try:
                pieces.append(await self._score(request, start, start + size, added))
            except Transient as error:
                # Even alone it did not fit. Logits take memory by the scored token, so score fewer at once.
                if not error.is_out_of_memory or size <= _LEAST_CHUNK:
                    raise
                halved_to = max(size // 2, _LEAST_CHUNK)
            else:
                start += size
        if halved_to:  # only now, so that a rollout that always fails does not slow the others
            self._chunk_tokens = min(halved_to, self._chunk_tokens or halved_to)
        return _joined(pieces)

    async def close(self) -> None:
        await self._http.close()

    async def _measure(self, prompt: ModelInput) -> int:
        def read(content: bytes) -> int:
            reply = self._checked(content, None)[0]
            if reply.prompt_token_ids is not None:  # the router and older servers give only their number
                self._images.check_read(prompt.ids, np.array(reply.prompt_token_ids))
            return reply.meta_info.prompt_tokens or 0

        body = {
            "input_ids": prompt.ids,
            "return_prompt_token_ids": True,
            "sampling_params": {"max_new_tokens": 0},
        }
        return await self._post(body, prompt, 0, read, self._http.scoring)

    async def _generate(self, request: SampleRequest, max_new_tokens: int, added: int) -> Sample:
        def read(content: bytes) -> Sample:
            reply, finish = self._checked(content, len(request.prompt) + added)
            ids, logprob = column(reply.meta_info.output_token_logprobs)
            if reply.output_ids is not None and not np.array_equal(ids, reply.output_ids):
                raise RequestFailed("wrong reply", "the log-probs are not those of the sampled ids")
            if not 0 < len(ids) <= max_new_tokens:
                raise RequestFailed("wrong reply", f"{len(ids)} sampled ids, for at most {max_new_tokens}")
            return Sample(ids, logprob, finish, _text(reply.meta_info.weight_version))

        # Every parameter is sent, as a server may have its own defaults for those left out.
        parameters = {
            "max_new_tokens": max_new_tokens,
            "temperature": request.temperature,
            "top_p": request.top_p,
            "top_k": -1,
            "min_p": 0.0,
            "frequency_penalty": 0.0,
            "presence_penalty": 0.0,
            "repetition_penalty": 1.0,
            "sampling_seed": request.seed,
            **stop_parameters(request),
        }
        body = {"input_ids": request.prompt.ids, "return_logprob": True, "sampling_params": parameters}
        return await self._post(body, request.prompt, added, read, self._http.sampling)

    async def _score(self, request: ScoreRequest, start: int, end: int, added: int) -> Scored:
        """From `start` to `end` of the response. A reply's first entry is null, so ask from one earlier."""
        ids = np.concatenate([request.prompt.ids, request.response[:end]])
        first = len(request.prompt) + start - 1
        asked, vocab_size = ids[first:], request.vocab_size
        given = None if request.chosen_ids is None else request.chosen_ids[start:end]
        # After an image SGLang refuses a row of ids for each position, but takes one list for all of them.
        union = np.unique(given) if added and given is not None else None

        def read(content: bytes) -> Scored:
            meta = self._checked(content, len(ids) + added)[0].meta_info
            echoed, logprob = column(meta.input_token_logprobs)
            if len(echoed) != len(asked):
                raise RequestFailed("wrong reply", f"{len(echoed)} log-probs for {len(asked)} ids")
            # SGLang echoes the vocabulary's last id as 0, with the right value.
            is_right = (echoed == asked) | ((asked == vocab_size - 1) & (echoed == 0))
            if not is_right[1 if added else 0 :].all():  # the prompt may end in an image
                raise RequestFailed("wrong reply", "the log-probs are for other ids than those sent")
            if not np.isnan(logprob[0]):
                raise RequestFailed("wrong reply", "its first log-prob is not null, so all may be shifted")
            top_ids = top_logprob = at_chosen_ids = None
            if request.top_k:
                top_ids, top_logprob = _table(meta.input_top_logprobs, len(asked), request.top_k)
            if given is not None and not is_empty(meta.input_token_ids_logprobs):
                at_chosen_ids = _at_chosen_ids(meta.input_token_ids_logprobs, given, union)
            elif given is not None and not self._warned_of_chosen_ids:
                self._warned_of_chosen_ids = True
                warn(
                    f"The server at {self._http.url} ignores requests for the log-probs of the other "
                    "model's top tokens, so its KL and JSD are left out."
                )
            return Scored(logprob[1:], _text(meta.weight_version), top_ids, top_logprob, at_chosen_ids)

        body = {
            "input_ids": ids,
            "return_logprob": True,
            "logprob_start_len": first + added,
            "sampling_params": {"max_new_tokens": 0, "temperature": 1.0},
            **({"top_logprobs_num": request.top_k} if request.top_k else {}),
        }
        if given is not None:
            body |= {"token_ids_logprob_rows": given} if union is None else {"token_ids_logprob": union}
        return await self._post(body, request.prompt, added, read, self._http.scoring)

    async def _post(
        self, body: dict[str, Any], prompt: ModelInput, added: int, read: Callable[[bytes], T], gate: Gate
    ) -> T:
        name = self._adapter.id if self._adapter else None
        body = body | {"lora_path": name} if name else body  # despite the word, an adapter's name
        if prompt.media:
            body = body | {"image_data": [DataUrl(picture) for picture in prompt.media]}
        return await self._http.post("/generate", body, read, gate, len(body["input_ids"]) + added, name)

    def _checked(self, content: bytes, n_sent: int | None) -> tuple[_Reply[Any], str]:
        reply = decode(content, _Reply[msgspec.Raw], _Reply[Any])
        finish, n_read = reply.meta_info.finish_reason, reply.meta_info.prompt_tokens
        if finish is not None and finish.type == "abort":  # comes as HTTP 200, with partial values
            raise Transient("aborted by the server", f"{self._http.quoted(finish.message or 'no message')}")
        if finish is None or finish.type not in ("stop", "length"):
            raise RequestFailed("wrong reply", "its finish reason is neither stop nor length")
        if n_sent is not None and n_read != n_sent:
            kind = "too long" if n_read is not None and n_read < n_sent else "wrong reply"
            raise RequestFailed(kind, f"the server read {n_read} of the {n_sent} ids sent")
        return reply, finish.type


async def _model_info(http: Http) -> dict[str, Any] | None:
    # The router has only the names with "get_", which newer servers call deprecated.
    model = await http.ask("/get_model_info") or await http.ask("/model_info")
    return model if model and "model_path" in model else None


def _table(listed: Any, n_entries: int, k: int) -> Cells:
    cells = table(listed, k)
    if len(cells.ids) != n_entries - 1:
        raise RequestFailed("wrong reply", f"{len(cells.ids)} lists of tokens for {n_entries - 1} ids")
    return cells


def _at_chosen_ids(listed: Any, given: Ints, union: Ints | None) -> Floats:
    asked = given if union is None else union
    ids, logprob = _table(listed, len(given) + 1, asked.shape[-1])
    if np.any((ids != asked) & ~np.isnan(logprob)):
        raise RequestFailed("wrong reply", "the log-probs are for other ids than those requested")
    return logprob if union is None else np.take_along_axis(logprob, np.searchsorted(union, given), 1)


def _joined(pieces: list[Scored]) -> Scored:
    if len(pieces) == 1:
        return pieces[0]
    if len({piece.weight_version for piece in pieces}) > 1:
        raise RequestFailed("weights changed", "between two chunks of this score")
    columns = {
        f.name: [getattr(piece, f.name) for piece in pieces]
        for f in fields(Scored)
        if f.name != "weight_version"
    }
    arrays = {
        name: np.concatenate(parts) for name, parts in columns.items() if all(p is not None for p in parts)
    }
    return Scored(weight_version=pieces[0].weight_version, **arrays)


def _text(value: Any) -> str | None:
    return None if value is None else str(value)
