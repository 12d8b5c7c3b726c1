"""A fake vLLM server: /v1/completions and the token route, answered by the toy model."""

import base64
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from aiohttp import web

from tests.fakes.background import BackgroundServer, respond
from tests.fakes.sglang import folder_options, listed_models
from tests.fakes.sglang_engine import Engine, Refused, pngs_of, require


class FakeVLLM(BackgroundServer):
    """Used like `FakeSGLang`, with the same model for the same keywords.

    `tamper` sees the first choice, or the whole reply of the token route. `token_route` is "absent",
    "closed" as in 0.32 and 0.35 without --enable-scale-out, or "open".
    """

    def __init__(
        self,
        model_path: str | Path = "fake/toy-model",
        *,
        alias: str | None = None,
        api_key: str | None = None,
        max_logprobs: int = 20,
        token_route: str = "absent",
        tamper: Callable[[dict], Any] | None = None,
        **engine_options: Any,
    ):
        self.model_path, self.served_name = str(model_path), alias or str(model_path)
        self.api_key, self.max_logprobs, self.tamper = api_key, max_logprobs, tamper
        self.token_route = token_route
        self.engine = Engine(**folder_options(Path(model_path)) | engine_options)
        self.requests: list[dict] = []

    def make_app(self) -> web.Application:
        app = web.Application(middlewares=[self._check_key], client_max_size=2**28)
        app.router.add_get("/v1/models", self._models)
        app.router.add_post("/v1/completions", self._complete)
        if self.token_route != "absent":
            app.router.add_post("/inference/v1/generate", self._generate)
        return app

    @web.middleware
    async def _check_key(self, request: web.Request, handler: Callable) -> web.StreamResponse:
        needs_key = self.api_key and request.path.startswith(("/v1/", "/inference/"))
        if needs_key and request.headers.get("Authorization") != f"Bearer {self.api_key}":
            return web.json_response({"error": "Unauthorized"}, status=401)
        return await handler(request)

    async def _models(self, request: web.Request) -> web.Response:
        return web.json_response(listed_models("vllm", self.served_name, self.model_path, self.engine))

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        body = await request.json()
        self.requests.append(body)
        try:
            choice = self._choice(body)
        except Refused as refusal:
            return web.json_response(refusal.body, status=refusal.status)
        if self.tamper:
            self.tamper(choice)
        return await respond(request, {"model": body.get("model") or self.served_name, "choices": [choice]})

    async def _generate(self, request: web.Request) -> web.StreamResponse:
        if self.token_route == "closed":
            message = (
                "Scale-out endpoints are disabled. Restart vllm serve with --enable-scale-out to enable them."
            )
            return web.json_response({"error": {"message": message}}, status=403)
        body = await request.json()
        self.requests.append(body)
        try:
            reply = self._token_reply(body)
        except Refused as refusal:
            return web.json_response(refusal.body, status=refusal.status)
        if self.tamper:
            self.tamper(reply)
        return await respond(request, reply)

    def _token_reply(self, body: dict) -> dict:
        ids, parameters = body["token_ids"], body["sampling_params"]
        parts = body.get("content_parts") or []
        require(all("url" in part for part in parts), "An image's url must stand beside its type.")
        if len(parts) > ids.count(self.engine.image_token_id):
            raise Refused({"error": {"message": "Failed to apply prompt replacement"}}, 500)
        shown, ids = self.engine.expanded(ids, pngs_of([part["url"] for part in parts]))
        choice = self._choice(body | parameters | {"prompt": ids})
        if "logprobs" in choice:
            drawn = zip(choice["token_ids"], choice["logprobs"]["token_logprobs"], strict=True)
            choice["logprobs"] = {
                "content": [{"token_id": token, "logprob": value} for token, value in drawn]
            }
        reply = {
            "model": body.get("model") or self.served_name,
            "prompt_token_ids": choice.pop("prompt_token_ids", None) and shown,
            "prompt_logprobs": choice.pop("prompt_logprobs", None),
            "choices": [choice],
        }
        if (rows := parameters.get("prompt_logprob_token_ids")) is None:
            return reply
        start = parameters.get("prompt_logprob_start", 0)
        require(len(rows) == len(ids) - 1 - start, f"prompt_logprob_token_ids has {len(rows)} rows")
        require(len(rows[0]) <= self.max_logprobs, f"greater than max allowed: {self.max_logprobs}")
        model = self._engine_of(body).model
        values = [model.next_logprobs(ids[: start + i + 1])[row] for i, row in enumerate(rows)]
        return reply | {
            "prompt_logprobs": [None] * (start + 1) + reply["prompt_logprobs"][start + 1 :],
            "prompt_token_id_logprobs": as_npy(np.array(values, np.float32)),
        }

    def _engine_of(self, body: dict) -> Engine:
        name = body.get("model") or self.served_name
        if name != self.served_name and name not in self.engine.adapters:
            raise Refused({"error": {"message": f"The model `{name}` does not exist."}}, 404)
        return self.engine.adapted(None if name == self.served_name else name)

    def _choice(self, body: dict) -> dict:
        ids, k, engine = body["prompt"], body.get("prompt_logprobs"), self._engine_of(body)
        require(max(ids) < self.engine.vocab_size, "Token id is out of vocabulary")
        require(len(ids) < self.engine.context_length, "The prompt leaves no room for an output token.")
        require(
            (k or 0) <= self.max_logprobs,
            f"Requested prompt logprobs of {k}, which is greater than max allowed: {self.max_logprobs}",
        )
        room = min(body.get("max_tokens", 16), self.engine.context_length - len(ids))
        sampling = {"temperature": body["temperature"], "top_p": body.get("top_p", 1), "top_k": -1}
        sampling |= {
            key: body[key] for key in ("stop", "stop_token_ids", "skip_special_tokens") if key in body
        }
        output, finish = engine.sample(ids, room, sampling | {"sampling_seed": body.get("seed")})
        choice = {"finish_reason": finish["type"]}
        if body.get("return_token_ids"):
            choice |= {"prompt_token_ids": ids, "token_ids": output}
        if body.get("logprobs") is not None:  # raw, whatever the temperature
            choice["logprobs"] = {"token_logprobs": engine.model.logprobs(ids, output).tolist()}
        if k is not None:
            entries = (_entry(engine.model.next_logprobs(ids[:i]), ids[i], k) for i in range(1, len(ids)))
            choice["prompt_logprobs"] = [None, *entries]
        return choice


def as_npy(values: np.ndarray) -> str:
    file = io.BytesIO()
    np.save(file, values)
    return base64.b64encode(file.getvalue()).decode()


def _entry(values: np.ndarray, token: int, k: int) -> dict:
    """The actual token comes first, wherever it ranks."""
    listed = [token, *np.argsort(-values)[:k].tolist()]
    return {str(i): {"logprob": float(values[i]), "rank": int(np.sum(values >= values[i]))} for i in listed}
