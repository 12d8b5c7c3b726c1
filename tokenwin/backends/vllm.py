"""vLLM's /v1/completions with token ids, and its token route for images and chosen ids."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from tokenwin.backends.bodies import DataUrl
from tokenwin.backends.gate import Gate
from tokenwin.backends.http import Http, KeyRefused, Transient, decode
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
from tokenwin.backends.replies import float32s
from tokenwin.backends.served import Served, base_of, listed_at, still_listed, with_adapter
from tokenwin.backends.stopping import stop_parameters
from tokenwin.backends.vllm_replies import Lists, Reply, at_chosen_ids, echoed_ids, scored_from
from tokenwin.errors import TokenwinError, warn
from tokenwin.text.arrays import Ints

T = TypeVar("T")

_TOKEN_ROUTE = "/inference/v1/generate"
_TURN_ON = "That needs a recent vLLM, such as 0.35, started with --enable-scale-out."
_NO_ROUTE = ("HTTP 404", "HTTP 405")


class VLLM:
    """Scores in one request, whatever the chunk size: vLLM never scores from its prefix cache."""

    def __init__(self, http: Http, limits: Limits, model: Served | None) -> None:
        if model is None:
            raise TokenwinError(
                f"{http.url} no longer answers as a vLLM server. Check what runs on that port."
            )
        self._http, self._model = http, model
        self._warned_of_cap = False
        self._images = ServerImages(self._measure, self.tokenize)

    @staticmethod
    async def answers_at(http: Http) -> bool:
        return any(entry.owned_by == "vllm" for entry in (await listed_at(http))[:1])

    @staticmethod
    async def models_at(http: Http, name: str | None) -> list[Served]:
        return await listed_at(http)

    async def describe(self, *, needs_chosen_ids: bool = False) -> ModelInfo:
        if not (listed := await listed_at(self._http)):
            raise TokenwinError(
                f"{self._http.url} no longer answers as a vLLM server. Check what runs on that port."
            )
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
        info = self._images.described(info)
        self._http.watch(info, self.describe)
        if not needs_chosen_ids:
            return info
        why = await self._why_no_chosen_ids()
        return replace(info, scores_chosen_ids=why is None, why_no_chosen_ids=why)

    async def tokenize(self, text: str) -> list[int] | None:
        body = {"model": self._model.id, "prompt": text, "add_special_tokens": False}
        return (await self._http.ask("/tokenize", body) or {}).get("tokens")

    async def generate(self, request: SampleRequest) -> Sample:
        prompt, added = request.prompt, await self._images.added(request.prompt)
        request = replace(
            request, max_new_tokens=self._images.most_new_tokens(prompt, added, request.max_new_tokens)
        )

        def read(content: bytes) -> Sample:
            reply, finish = self._checked(content, prompt, prompt.ids, added)
            choice = reply.choices[0]
            ids, values = choice.token_ids or [], choice.logprobs.values if choice.logprobs else []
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
            **stop_parameters(request),
        }
        if prompt.media:
            return await self._on_token_route(
                prompt, prompt.ids, added, parameters, read, self._http.sampling
            )
        parameters["return_tokens_as_token_ids"] = True
        return await self._complete(request.prompt.ids, parameters, read, self._http.sampling)

    async def score(self, request: ScoreRequest) -> Scored:
        ids, given = np.concatenate([request.prompt.ids, request.response]), request.chosen_ids
        prompt, added = request.prompt, await self._images.added(request.prompt, request.response)

        def read(content: bytes) -> Scored:
            reply = self._checked(content, prompt, ids, added)[0]
            positions = reply.choices[0].prompt_logprobs or reply.prompt_logprobs or []
            if len(positions) != len(ids) + added:
                raise RequestFailed("wrong reply", f"{len(positions)} log-probs for {len(ids) + added} ids")
            rows = Lists.of(positions[len(prompt) + added :])
            scored = scored_from(rows, request)
            if given is None:
                return scored
            return replace(scored, at_chosen_ids=at_chosen_ids(reply.prompt_token_id_logprobs, given, rows))

        parameters: dict[str, Any] = {"max_tokens": 1, "temperature": 0, "prompt_logprobs": request.top_k}
        if given is None and not prompt.media:
            return await self._complete(ids, parameters, read, self._http.scoring)
        if given is not None:  # row i is for the token after position start + i
            parameters |= {"prompt_logprob_token_ids": given, "prompt_logprob_start": len(prompt) + added - 1}
        return await self._on_token_route(prompt, ids, added, parameters, read, self._http.scoring)

    async def close(self) -> None:
        await self._http.close()

    async def _why_no_chosen_ids(self) -> str | None:
        """Tries them: a token's own id, sent as a chosen id, must come back with a log-prob."""
        prompt, response = ModelInput(np.array([1, 2])), np.array([3, 4, 5])
        try:
            scored = await self.score(ScoreRequest(prompt, response, 6, chosen_ids=response[:, None]))
        except TokenwinError:  # a closed route answers 403, as to a wrong key, but this key has worked
            return _TURN_ON
        except Refused as error:
            is_absent = str(error).startswith(_NO_ROUTE)
            return _TURN_ON if is_absent else f"vLLM refuses the request ({error})."
        except RequestFailed as error:
            return f"vLLM failed on the request ({error}). {_TURN_ON}"
        assert scored.at_chosen_ids is not None
        if np.isnan(scored.at_chosen_ids).any():
            return f"vLLM answered the request without log-probs. {_TURN_ON}"
        return None

    async def _measure(self, prompt: ModelInput) -> int:
        def read(content: bytes) -> int:
            return len(echoed_ids(self._checked(content, prompt, prompt.ids, None)[0]))

        try:
            return await self._on_token_route(
                prompt, prompt.ids, 0, {"max_tokens": 1, "temperature": 0}, read, self._http.scoring
            )
        except (KeyRefused, Refused) as error:  # a closed route answers as to a wrong key
            if isinstance(error, Refused) and not str(error).startswith(_NO_ROUTE):
                raise
            raise TokenwinError(
                f"vLLM at {self._http.url} takes images only on {_TOKEN_ROUTE}. {_TURN_ON}"
            ) from error

    async def _on_token_route(
        self,
        prompt: ModelInput,
        ids: Ints,
        added: int,
        parameters: dict[str, Any],
        read: Callable[[bytes], T],
        gate: Gate,
    ) -> T:
        """/v1/completions would ignore images and chosen ids, and say nothing."""
        body: dict[str, Any] = {"token_ids": ids, "sampling_params": parameters}
        if prompt.media:
            body["content_parts"] = [
                {"type": "image_url", "url": DataUrl(picture)} for picture in prompt.media
            ]
        return await self._post(_TOKEN_ROUTE, body, read, gate, len(ids) + added)

    async def _complete(
        self, ids: Ints, parameters: dict[str, Any], read: Callable[[bytes], T], gate: Gate
    ) -> T:
        return await self._post("/v1/completions", {"prompt": ids, **parameters}, read, gate, len(ids))

    async def _post(
        self, path: str, body: dict[str, Any], read: Callable[[bytes], T], gate: Gate, tokens: int
    ) -> T:
        body = {"model": self._model.id, "return_token_ids": True, **body}
        return await self._http.post(path, body, read, gate, tokens, self._model.id)

    def _checked(
        self, content: bytes, prompt: ModelInput, sent: Ints, added: int | None
    ) -> tuple[Reply, str]:
        """`sent` begins with the prompt, whose images add that many tokens, if that is known yet."""
        reply = decode(content, Reply)
        if len(reply.choices) != 1:
            raise RequestFailed("wrong reply", f"{len(reply.choices)} choices for one prompt")
        finish = reply.choices[0].finish_reason
        if finish in ("abort", "error"):  # these come as HTTP 200
            raise Transient("aborted by the server", f"its finish reason is {finish}")
        if finish not in ("stop", "length"):
            raise RequestFailed("wrong reply", "its finish reason is neither stop nor length")
        echoed, start = echoed_ids(reply), len(prompt) if prompt.media else 0
        added = len(echoed) - len(sent) if added is None else added
        if len(echoed) != len(sent) + added or not np.array_equal(echoed[start + added :], sent[start:]):
            raise RequestFailed(
                "wrong reply",
                f"the {len(echoed)} ids that the server read are not the {len(sent) + added} sent",
            )
        if prompt.media:
            self._images.check_read(prompt.ids, echoed[: start + added])
        if self._model.parent and reply.model not in (None, self._model.id):
            raise RequestFailed("wrong reply", f"it does not come from the adapter {self._model.id}")
        return reply, finish
