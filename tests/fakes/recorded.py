"""Exchanges recorded from real SGLang, and the parts of a reply in which the fake must equal it.

replies/ has a folder for each of two SGLang versions, and one for sglang-router 0.3.2 in front of 1.0.1.
All served SmolLM2-135M-Instruct on a CPU with a context of 2,048 tokens (128 for `*_auto_truncated`).
replies/vllm holds exchanges with vLLM 0.32.0 and the same model, with a context of 1,024.
replies/lora comes from SGLang 1.0.1 and its router with two adapters, whose paths have been shortened.
replies/images: SGLang 1.0.1 served the random Qwen2.5-VL of vision.py, and vLLM 0.32.0 SmolVLM-256M-Instruct
without image splitting. The pictures are those of vision.py.
"""

import asyncio
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp

REPLIES = Path(__file__).parent / "replies"
RECORDED_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
INFO_KEYS = {
    *("model_path", "tokenizer_path", "weight_version", "preferred_sampling_params", "is_generation"),
    *("version", "dtype", "context_length", "max_req_input_len", "allow_auto_truncate", "api_key"),
    *("enable_deterministic_inference", "router_manager", "routers_count", "workers_count"),
}


@dataclass(frozen=True)
class Exchange:
    method: str
    path: str
    request: dict | None
    status: int
    content_type: str | None
    reply: Any


def recorded(name: str) -> Exchange:
    """Load a recording by a name such as "1.0.1/score"."""
    return Exchange(**json.loads((REPLIES / f"{name}.json").read_text(encoding="utf-8")))


def recorded_names(folder: str = "*") -> list[str]:
    """Those of SGLang and its router."""
    paths = [
        path
        for path in REPLIES.glob(f"{folder}/*.json")
        if path.parent.name not in ("vllm", "lora", "images")
    ]
    return sorted(f"{path.parent.name}/{path.stem}" for path in paths)


def send(url: str, path: str, request: dict | None = None, api_key: str | None = None) -> Exchange:
    """POST the request, or GET if there is none."""
    method = "GET" if request is None else "POST"
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}

    async def exchange() -> Exchange:
        async with aiohttp.request(method, url + path, json=request, headers=headers) as response:
            text = await response.text()
        reply = json.loads(text) if text.startswith(("{", "[")) else text
        return Exchange(method, path, request, response.status, response.headers.get("Content-Type"), reply)

    return asyncio.run(exchange())


def structure(exchange: Exchange) -> dict:
    """All that a client reads, less the wording of errors and the values that depend on the weights."""
    if exchange.status != 200:
        reply = _types(exchange.reply)
    elif exchange.path == "/generate":
        batch = isinstance(exchange.reply, list)
        reply = [_generation(one) for one in exchange.reply] if batch else _generation(exchange.reply)
    else:
        reply = _info(exchange.reply)
    is_json = (exchange.content_type or "").startswith("application/json")
    return {"status": exchange.status, "is_json": is_json, "reply": reply}


def _types(error: Any) -> Any:
    if isinstance(error, dict):
        return {key: _types(error[key]) for key in ("error", "message", "object", "code") if key in error}
    return type(error).__name__


def _info(reply: Any) -> Any:
    if isinstance(reply, str):
        return reply
    if "data" in reply:
        return [(model["id"], model["owned_by"], model.get("max_model_len")) for model in reply["data"]]
    return {key: reply[key] for key in INFO_KEYS & reply.keys()}


def _generation(reply: dict) -> dict:
    meta_info = reply["meta_info"]
    ids_from_weights = {"input_top_logprobs", "output_top_logprobs"}
    if not reply["output_ids"]:
        ids_from_weights.add("output_token_logprobs")  # a scoring reply may hold a stray entry
    return {
        "keys": sorted(reply),
        "output_ids": reply["output_ids"],
        "finish": {key: meta_info["finish_reason"].get(key) for key in ("type", "matched", "length")},
        **{key: meta_info[key] for key in ("prompt_tokens", "completion_tokens", "weight_version")},
        **{
            key: _entries(value, with_ids=key not in ids_from_weights)
            for key, value in meta_info.items()
            if key.endswith("_logprobs")
        },
    }


def _entries(value: list | None, with_ids: bool) -> Any:
    """Nested [log-prob, id, text] entries, with each log-prob reduced to its type."""
    if value is None:
        return None
    if len(value) == 3 and isinstance(value[1], int):
        return type(value[0]).__name__, value[1] if with_ids else None
    return [_entries(item, with_ids) for item in value]


def sampled_ids(exchange: Exchange) -> list[int]:
    """The script that makes the fake sample what the real model did."""
    return exchange.reply.get("output_ids", []) if isinstance(exchange.reply, dict) else []
