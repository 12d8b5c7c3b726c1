"""How SGLang answers one sequence sent to /generate, with the toy model in place of a real one.

Not simulated: reply text (always empty), the prefix cache, streaming, `n` and penalties.
"""

import base64
import itertools
import struct
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
from tokenizers import Tokenizer

from tests.fakes.toy_model import ToyModel

OLD_VERSION = "0.5.9"
DEFAULT_SAMPLING = {"max_new_tokens": 128, "temperature": 1, "top_p": 1, "top_k": -1}
SAMPLING_KEYS = {
    *DEFAULT_SAMPLING,
    *("sampling_seed", "stop", "stop_token_ids", "ignore_eos"),
    # Accepted, and without effect here:
    *("n", "min_p", "min_new_tokens", "logit_bias", "no_stop_trim", "skip_special_tokens"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "spaces_between_special_tokens"),
}


class Refused(Exception):
    """A request that SGLang answers with an error status."""

    def __init__(self, body: dict | str, status: int = 400):
        self.body, self.status = body, status


class Crash(Exception):
    """A request that would end a real server."""


class Hang(Exception):
    """A request that a real server never answers."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Refused({"error": {"message": message}})


@dataclass
class Engine:
    """The server's launch options. A test may change them while it runs."""

    vocab_size: int = 49152
    eos_ids: Sequence[int] = (2,)
    context_length: int = 2048
    salt: int = 0  # servers with different salts hold different models
    weight_version: str = "default"
    version: str = "1.0.1"  # or OLD_VERSION, for its quirks
    auto_truncate: bool = False
    image_token_id: int | None = None  # for a model that sees images
    adapters: dict[str, str] = field(default_factory=dict)  # a path for each name; each path is another model
    # Ids to "sample", or a function from the prompt to them. Without an EOS the toy model carries on.
    script: Sequence[int] | Callable[[list[int]], Sequence[int]] = ()
    tokenizer_file: str | None = None  # to find stop strings with

    @property
    def model(self) -> ToyModel:
        return ToyModel(self.vocab_size, self.salt)

    @property
    def max_input_length(self) -> int:
        return self.context_length - 6

    def adapted(self, name: str | None) -> "Engine":
        """The engine that answers for this adapter, or with None for the base model."""
        if not name:
            return self
        require(self.adapters, f"LoRA adapter '{name}' was requested, but LoRA is not enabled.")
        require(
            name in self.adapters,
            f"Got LoRA adapter that has never been loaded: {name}\n"
            f"All loaded adapters: {self.adapters.keys()}.",
        )
        return replace(self, salt=self.salt + 1 + zlib.crc32(self.adapters[name].encode()) % 10_000)

    def expanded(self, ids: Sequence[int], pngs: Sequence[bytes]) -> tuple[list[int], list[int]]:
        """The ids as a server shows them, and as the toy model reads them, where pixels change the values.

        An image is a token for each 28 by 28 pixels, and at least 4. Those without a placeholder are dropped.
        """
        shown, read, left = [], [], list(pngs)
        for token in ids:
            if token == self.image_token_id and left:
                png = left.pop(0)
                width, height = struct.unpack_from(">II", png, 16)
                size = max(width // 28 * (height // 28), 4)
                shown += [token] * size
                read += np.random.default_rng(zlib.crc32(png)).integers(self.vocab_size, size=size).tolist()
            else:
                shown.append(token)
                read.append(token)
        return shown, read

    def answer(self, request: dict) -> dict:
        sampling = self._sampling_params(request)
        sent, pngs = self._input_ids(request), pngs_of(request.get("image_data") or [])
        if pngs and sent.count(self.image_token_id) > len(pngs):
            raise Hang
        shown, ids = self.expanded(sent, pngs)
        require(
            ids == sent or self._id_rows(request) is None,
            "token_ids_logprob_rows must be as many lists as the ids sent, and as the engine's input.",
        )
        ids, max_new_tokens = self._fit(ids, sampling["max_new_tokens"])
        self._check_logprob_options(request, ids, max_new_tokens)
        if not self._in_vocabulary(ids):
            raise Crash
        output, finish_reason = self.sample(ids, max_new_tokens, sampling)
        meta_info = {
            "finish_reason": finish_reason,
            "prompt_tokens": len(ids),
            "completion_tokens": len(output),
            "weight_version": self.weight_version,
        }
        if request.get("return_logprob"):
            states = self.model.states(ids + output)
            meta_info |= self._input_fields(request, ids, states)
            for entry, token in zip(
                meta_info["input_token_logprobs"][::-1], shown[: len(ids)][::-1], strict=False
            ):
                if pngs and token == self.image_token_id:
                    entry[1] = 0
            meta_info |= self._output_fields(request, output, states[len(ids) - 1 :], sampling)
            if self.version == OLD_VERSION and len(ids) < len(shown) and not output:
                # After cutting the input it reports a negative length and a stray sampled token.
                finish_reason["length"] = -2
                meta_info["output_token_logprobs"] = self._rows(states[-1:], [[0]])[0]
        echoes = request.get("return_prompt_token_ids") and self.version != OLD_VERSION
        echo = {"prompt_token_ids": shown[: len(ids)]} if echoes else {}
        return {"text": "", "output_ids": output, "meta_info": meta_info} | echo

    def _sampling_params(self, request: dict) -> dict:
        sampling = DEFAULT_SAMPLING | request.get("sampling_params", {})
        for key in sampling.keys() - SAMPLING_KEYS:
            if self.version == OLD_VERSION:
                raise Refused("Internal Server Error", 500)
            raise Refused({"error": f"unknown field `{key}`"})
        require(0 < sampling["top_p"] <= 1, f"top_p must be in (0, 1], got {sampling['top_p']}.")
        for key in ("temperature", "max_new_tokens"):
            require(sampling[key] >= 0, f"{key} must be at least 0, got {sampling[key]}.")
        return sampling

    def _input_ids(self, request: dict) -> list[int]:
        ids = request.get("input_ids")
        require(ids is not None, "Either text, input_ids or input_embeds should be provided.")
        require(ids, "input_ids cannot be empty.")
        if not all(isinstance(token, int) for token in ids):
            raise Refused({"object": "error", "message": "elements must be int or list", "code": 400})
        return ids

    def _fit(self, ids: list[int], max_new_tokens: int) -> tuple[list[int], int]:
        if self.auto_truncate:
            ids = ids[: self.max_input_length]
            return ids, min(max_new_tokens, self.context_length - len(ids))
        require(
            len(ids) <= self.max_input_length,
            f"Input length ({len(ids)} tokens) exceeds the maximum allowed length "
            f"({self.max_input_length} tokens). Use a shorter input or enable --allow-auto-truncate.",
        )
        require(
            len(ids) + max_new_tokens <= self.context_length,
            "Requested token count exceeds the model's maximum context length. "
            f"This model's maximum context length is {self.context_length} tokens on this server.",
        )
        return ids, max_new_tokens

    def _check_logprob_options(self, request: dict, ids: list[int], max_new_tokens: int) -> None:
        start = _start(request)
        require(start <= len(ids), f"logprob_start_len={start} is higher than the number of input tokens.")
        given = request.get("token_ids_logprob")
        require(self._in_vocabulary(given or []), "token_ids_logprob contains out-of-vocabulary token id.")
        if (rows := self._id_rows(request)) is not None:
            require(
                start >= 0 and max_new_tokens == 0 and given is None,
                "token_ids_logprob_rows requires max_new_tokens=0 and logprob_start_len >= 0.",
            )
            require(
                len(rows) == len(ids) - start - 1 and all(map(self._in_vocabulary, rows)),
                f"token_ids_logprob_rows must be {len(ids) - start - 1} lists of token ids.",
            )

    def _in_vocabulary(self, ids: list[int]) -> bool:
        return not ids or (min(ids) >= 0 and max(ids) < self.vocab_size)

    def _id_rows(self, request: dict) -> list[list[int]] | None:
        return None if self.version == OLD_VERSION else request.get("token_ids_logprob_rows")

    def sample(self, ids: list[int], max_new_tokens: int, sampling: dict) -> tuple[list[int], dict]:
        scripted = list(self.script(ids) if callable(self.script) else self.script) if max_new_tokens else []
        seed = None if self.version == OLD_VERSION else sampling.get("sampling_seed")
        drawn = self.model.sample(
            ids + scripted, seed, sampling["temperature"], sampling["top_p"], sampling["top_k"]
        )
        stops = set() if sampling.get("ignore_eos") else {*self.eos_ids, *sampling.get("stop_token_ids", ())}
        output = []
        for token in itertools.islice(itertools.chain(scripted, drawn), max_new_tokens):
            output.append(token)
            if token in stops:
                return output, {"type": "stop", "matched": token}
            for stop in sampling.get("stop") or ():
                skips = sampling.get("skip_special_tokens", True)
                if stop in _tokenizer(self.tokenizer_file).decode(output, skip_special_tokens=skips):
                    return output, {"type": "stop", "matched": stop}
        return output, {"type": "length", "length": len(output)}

    def _input_fields(self, request: dict, ids: list[int], states: np.ndarray) -> dict:
        """Raw values at any temperature. The first position is always null."""
        start = _start(request)
        if start < 0:
            start = len(ids) - 1 if self.version == OLD_VERSION else len(ids)
        states = states[start : len(ids) - 1]
        null = [None] if start < len(ids) else []
        values = null + self._values(states, ids[start + 1 :])
        echoed = [0 if token == self.vocab_size - 1 else token for token in ids[start:]]
        fields = {"input_token_logprobs": _entries(values, echoed)}
        if k := request.get("top_logprobs_num"):
            fields["input_top_logprobs"] = null + self._rows(states, self.model.top_ids(states, k))
        if given := request.get("token_ids_logprob"):
            fields["input_token_ids_logprobs"] = null + self._rows(states, [given] * len(states))
        if (rows := self._id_rows(request)) is not None:
            fields["input_token_ids_logprobs"] = null + self._rows(states, rows)
        return fields

    def _output_fields(self, request: dict, output: list[int], states: np.ndarray, sampling: dict) -> dict:
        """Values scaled by the temperature, and not renormalised after top-p or top-k."""
        temperature = sampling["temperature"] or 1
        fields = {"output_token_logprobs": _entries(self._values(states[:-1], output, temperature), output)}
        states = states[: max(len(output), 1)]  # a scoring reply has one stray row
        if k := request.get("top_logprobs_num"):
            fields["output_top_logprobs"] = self._rows(states, self.model.top_ids(states, k), temperature)
        if given := request.get("token_ids_logprob"):
            fields["output_token_ids_logprobs"] = self._rows(states, [given] * len(states), temperature)
        if self._id_rows(request) is not None:
            fields["output_token_ids_logprobs"] = []
        return fields

    def _values(self, states: np.ndarray, ids: list[int], temperature: float = 1) -> list[float]:
        column = np.array(ids, dtype=np.int64)[:, None]
        return self.model.logprobs_at(states, column, temperature)[:, 0].tolist()

    def _rows(self, states: np.ndarray, rows: list[list[int]] | np.ndarray, temperature: float = 1) -> list:
        """Entries for a list of ids per state. The lists may differ in length."""
        rows = rows.tolist() if isinstance(rows, np.ndarray) else rows
        lengths = np.array([len(row) for row in rows], dtype=np.int64)
        ids = list(itertools.chain.from_iterable(rows))
        entries = iter(_entries(self._values(states.repeat(lengths), ids, temperature), ids))
        return [list(itertools.islice(entries, len(row))) for row in rows]


@cache
def _tokenizer(file: str) -> Tokenizer:
    return Tokenizer.from_file(file)


def pngs_of(urls: list[str]) -> list[bytes]:
    pngs = [base64.b64decode(url.removeprefix("data:image/png;base64,")) for url in urls]
    require(
        all(png.startswith(b"\x89PNG") for png in pngs),
        "Error while loading data: cannot identify image file",
    )
    return pngs


def _start(request: dict) -> int:
    start = request.get("logprob_start_len")
    return -1 if start is None else start


def _entries(values: list, ids: list[int]) -> list[list]:
    return [[value, token, None] for value, token in zip(values, ids, strict=True)]
