"""A fake vLLM server: /v1/completions with token ids, answered by the toy model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from aiohttp import web

from tests.fakes.background import BackgroundServer, respond
from tests.fakes.sglang import folder_options
from tests.fakes.sglang_engine import Engine, Refused, require


class FakeVLLM(BackgroundServer):
    """Used like `FakeSGLang`, with the same model for the same keywords. `tamper` sees the first choice."""

    def __init__(
        self,
        model_path: str | Path = "fake/toy-model",
        *,
        alias: str | None = None,
        api_key: str | None = None,
        max_logprobs: int = 20,
        tamper: Callable[[dict], Any] | None = None,
        **engine_options: Any,
    ):
        self.model_path, self.served_name = str(model_path), alias or str(model_path)
        self.api_key, self.max_logprobs, self.tamper = api_key, max_logprobs, tamper
        self.engine = Engine(**folder_options(Path(model_path)) | engine_options)
        self.requests: list[dict] = []

    def make_app(self) -> web.Application:
        app = web.Application(middlewares=[self._check_key])
        app.router.add_get("/v1/models", self._models)
        app.router.add_post("/v1/completions", self._complete)
        return app

    @web.middleware
    async def _check_key(self, request: web.Request, handler: Callable) -> web.StreamResponse:
        needs_key = self.api_key and request.path.startswith("/v1/")
        if needs_key and request.headers.get("Authorization") != f"Bearer {self.api_key}":
            return web.json_response({"error": "Unauthorized"}, status=401)
        return await handler(request)

    async def _models(self, request: web.Request) -> web.Response:
        model = {"id": self.served_name, "root": self.model_path, "owned_by": "vllm"}
        return web.json_response({"data": [model | {"max_model_len": self.engine.context_length}]})

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        body = await request.json()
        self.requests.append(body)
        try:
            choice = self._choice(body)
        except Refused as refusal:
            return web.json_response(refusal.body, status=refusal.status)
        if self.tamper:
            self.tamper(choice)
        return await respond(request, {"choices": [choice]})

    def _choice(self, body: dict) -> dict:
        ids, k = body["prompt"], body.get("prompt_logprobs")
        if (body.get("model") or self.served_name) != self.served_name:
            raise Refused({"error": {"message": "The model does not exist."}}, 404)
        require(max(ids) < self.engine.vocab_size, "Token id is out of vocabulary")
        require(len(ids) < self.engine.context_length, "The prompt leaves no room for an output token.")
        require(
            (k or 0) <= self.max_logprobs,
            f"Requested prompt logprobs of {k}, which is greater than max allowed: {self.max_logprobs}",
        )
        room = min(body.get("max_tokens", 16), self.engine.context_length - len(ids))
        sampling = {"temperature": body["temperature"], "top_p": body.get("top_p", 1), "top_k": -1}
        output, finish = self.engine.sample(ids, room, sampling | {"sampling_seed": body.get("seed")})
        choice = {"finish_reason": finish["type"]}
        if body.get("return_token_ids"):
            choice |= {"prompt_token_ids": ids, "token_ids": output}
        if body.get("logprobs") is not None:  # raw, whatever the temperature
            choice["logprobs"] = {"token_logprobs": self.engine.model.logprobs(ids, output).tolist()}
        if k is not None:
            choice["prompt_logprobs"] = [None, *(self._entry(ids[:i], ids[i], k) for i in range(1, len(ids)))]
        return choice

    def _entry(self, prefix: list[int], token: int, k: int) -> dict:
        """The actual token comes first, wherever it ranks."""
        values = self.engine.model.next_logprobs(prefix)
        listed = [token, *np.argsort(-values)[:k].tolist()]
        return {
            str(i): {"logprob": float(values[i]), "rank": int(np.sum(values >= values[i]))} for i in listed
        }
