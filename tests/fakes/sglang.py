"""A fake SGLang server, or a router in front of one, that tests can script and break."""

import asyncio
import inspect
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from aiohttp import web

from tests.fakes.background import DROP, BackgroundServer, respond
from tests.fakes.sglang_engine import OLD_VERSION, Crash, Engine, Hang, Refused
from tokenwin.text.pictures import Picture

PER_SEQUENCE_OPTIONS = ("input_ids", "sampling_params", "logprob_start_len", "top_logprobs_num")


class FakeSGLang(BackgroundServer):
    """Use as `with FakeSGLang(folder) as server:`, then send requests to `server.url`.

    A folder's config gives the vocabulary size, EOS ids and image token. Other keywords go to `Engine`.

    `tamper(request_body, reply)`, plain or async, sees each successful /generate reply and returns what to
    send instead: JSON, an aiohttp response, `DROP` or a `CutOff`. None sends the reply, edits included.
    """

    def __init__(
        self,
        model_path: str | Path = "fake/toy-model",
        *,
        tokenizer_path: str | Path | None = None,
        api_key: str | None = None,
        router: bool = False,
        latency: float = 0,
        tamper: Callable[[dict, Any], Any] | None = None,
        **engine_options: Any,
    ):
        self.model_path = str(model_path)
        self.tokenizer_path = str(tokenizer_path or model_path)
        self.api_key = api_key
        self.dtype = "float32"
        self.router = router
        self.latency = latency
        self.tamper = tamper
        self.engine = Engine(**folder_options(Path(model_path)) | engine_options)
        self.requests: list[dict] = []  # every authorised /generate body, in order of arrival
        self.crashed = False  # whether a request held an id that would have ended a real server

    def expected_logprobs(
        self,
        prompt: Sequence[int],
        response: Sequence[int],
        temperature: float = 1,
        media: Sequence[Picture] = (),
    ) -> np.ndarray:
        """The right value for each token of the response, worked out without a request."""
        prompt = self.engine.expanded(prompt, [picture.png() for picture in media])[1]
        return self.engine.model.logprobs(prompt, response, temperature)

    @property
    def sampling_requests(self) -> list[dict]:
        return [request for request in self.requests if not is_scoring(request)]

    @property
    def scoring_requests(self) -> list[dict]:
        return [request for request in self.requests if is_scoring(request)]

    def make_app(self) -> web.Application:
        app = web.Application(middlewares=[self._check_key], client_max_size=2**28)
        app.router.add_post("/generate", self._generate)
        app.router.add_get("/health", self._health)
        app.router.add_get("/v1/models", self._models)
        app.router.add_get("/get_model_info", self._model_info)
        app.router.add_get("/get_server_info", self._server_info)
        app.router.add_get("/model_info", _not_found if self.router else self._model_info)
        app.router.add_get("/server_info", _not_found if self.router else self._server_info)
        return app

    @web.middleware
    async def _check_key(self, request: web.Request, handler: Callable) -> web.StreamResponse:
        needs_key = self.api_key and request.path != "/health"
        if needs_key and request.headers.get("Authorization") != f"Bearer {self.api_key}":
            return web.json_response({"error": "Unauthorized"}, status=401)
        return await handler(request)

    async def _generate(self, request: web.Request) -> web.StreamResponse:
        body = await request.json()
        self.requests.append(body)
        await asyncio.sleep(self.latency)
        try:
            reply = self._answer(_through_router(body) if self.router else body)
        except Refused as refusal:
            if isinstance(refusal.body, str):
                return web.Response(text=refusal.body, status=refusal.status)
            return web.json_response(refusal.body, status=refusal.status)
        except Hang:
            await asyncio.Event().wait()
        except Crash:
            self.crashed = True
            return await respond(request, DROP)
        tampered = self.tamper(body, reply) if self.tamper else None
        if inspect.isawaitable(tampered):
            tampered = await tampered
        return await respond(request, reply if tampered is None else tampered)

    def _answer(self, body: dict) -> dict | list[dict]:
        ids, engine = body.get("input_ids"), self.engine.adapted(body.get("lora_path"))
        if not (ids and isinstance(ids[0], list)):
            return engine.answer(body)
        listed = [key for key in PER_SEQUENCE_OPTIONS if isinstance(body.get(key), list)]
        return [engine.answer(body | {key: body[key][i] for key in listed}) for i in range(len(ids))]

    async def _health(self, request: web.Request) -> web.Response:
        return web.Response(text="OK" if self.router else None)

    async def _models(self, request: web.Request) -> web.Response:
        model = {"id": self.model_path, "object": "model"}
        if self.router:
            return _json_as_text({"object": "list", "data": [model | {"owned_by": "local"}]})
        return web.json_response(listed_models("sglang", self.model_path, self.model_path, self.engine))

    async def _model_info(self, request: web.Request) -> web.Response:
        sees = self.engine.image_token_id is not None
        return web.json_response(self._identity() | {"is_generation": True, "has_image_understanding": sees})

    async def _server_info(self, request: web.Request) -> web.Response:
        if self.router:
            return _json_as_text({"router_manager": True, "routers_count": 1, "workers_count": 2})
        leaks_key = self.engine.version == OLD_VERSION
        options = {
            "version": self.engine.version,
            "dtype": self.dtype,
            "context_length": self.engine.context_length,
            "max_req_input_len": self.engine.max_input_length,
            "allow_auto_truncate": self.engine.auto_truncate,
            "enable_deterministic_inference": False,
            "api_key": self.api_key if leaks_key else self.api_key and "<redacted>",
        }
        return web.json_response(self._identity() | options)

    def _identity(self) -> dict:
        return {
            "model_path": self.model_path,
            "tokenizer_path": self.tokenizer_path,
            "weight_version": self.engine.weight_version,
            "preferred_sampling_params": None,
        }


def listed_models(owner: str, name: str, root: str, engine: Engine) -> dict:
    """/v1/models, which SGLang and vLLM fill alike."""
    base = {"id": name, "root": root, "parent": None, "max_model_len": engine.context_length}
    adapters = [
        {"id": adapter, "root": path, "parent": name, "max_model_len": None}
        for adapter, path in engine.adapters.items()
    ]
    return {"object": "list", "data": [m | {"object": "model", "owned_by": owner} for m in (base, *adapters)]}


def is_scoring(request: dict) -> bool:
    return request["sampling_params"]["max_new_tokens"] == 0


def aborted(reply: dict, keep: int = 1) -> dict:
    """For `tamper`: the reply as it would be had the server aborted it after `keep` tokens."""
    meta_info = reply["meta_info"] | {
        "finish_reason": {"type": "abort", "message": "Aborted", "status_code": None, "err_type": None},
        "output_token_logprobs": reply["meta_info"]["output_token_logprobs"][:keep],
        "completion_tokens": len(reply["output_ids"][:keep]),
    }
    return reply | {"output_ids": reply["output_ids"][:keep], "meta_info": meta_info}


def folder_options(folder: Path) -> dict:
    if not (folder / "config.json").is_file():
        return {}
    config = json.loads((folder / "config.json").read_text())
    text = config.get("text_config", {}) | config
    eos = text["eos_token_id"]
    return {
        "vocab_size": text["vocab_size"],
        "eos_ids": eos if isinstance(eos, list) else [eos],
        "image_token_id": config.get("image_token_id"),
        "tokenizer_file": str(folder / "tokenizer.json"),
    }


def _through_router(body: dict) -> dict:
    """The router silently drops the fields that it does not know."""
    if isinstance(body.get("logprob_start_len"), list):
        raise Refused("Failed to deserialize the JSON body: logprob_start_len: invalid type: sequence", 422)
    passed_on = _without(
        body, "token_ids_logprob_rows", "return_flat_raw_top_logprobs", "return_prompt_token_ids"
    )
    return passed_on | {"sampling_params": _without(body.get("sampling_params", {}), "logit_bias", "seed")}


def _without(fields: dict, *dropped: str) -> dict:
    return {key: value for key, value in fields.items() if key not in dropped}


def _json_as_text(value: dict) -> web.Response:
    """The router labels its own JSON as plain text, which aiohttp's `json()` refuses by default."""
    return web.Response(text=json.dumps(value))


async def _not_found(request: web.Request) -> web.Response:
    return web.Response(status=404)
