"""Batched sampling and scoring on a transformers model. Importing this imports torch."""

import inspect
import itertools
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from tokenwin.backends.adapter import Adapter
from tokenwin.backends.loading import load
from tokenwin.backends.protocol import ModelInput, RequestFailed, SampleRequest, ScoreRequest
from tokenwin.backends.rope import rope_of
from tokenwin.backends.vision import Expanded, Processor, image_inputs, pixel_bytes, position_offsets
from tokenwin.errors import InputError

_MAX_ROWS = 64
_CPU_CACHE_BYTES = 4 << 30
_STATES_BYTES = 256 << 20
_PIXEL_BYTES = 512 << 20  # of one batch
_GREEDY_BELOW = 1e-6  # dividing by a temperature near 0 overflows
_CACHE_NAMES = ("cache", "cache_params", "state")  # in transformers 5, and of recurrent models in 4


class _Row:
    """A response that is being sampled."""

    def __init__(self, number: int, request: SampleRequest) -> None:
        self.number, self.prompt, self._request = number, request.prompt, request
        self.drawn: list[tuple[int, float]] = []
        self.result: Any = None
        # A generator per row, so that a seed draws the same tokens in any batch.
        self._generator = np.random.default_rng(request.seed)

    @property
    def length(self) -> int:
        return len(self._request.prompt) + len(self.drawn)

    @property
    def ids(self) -> Any:
        return np.array([*self._request.prompt.ids, *(token for token, _ in self.drawn)])

    def draw(self, logits: Any) -> None:
        self.drawn.append(_draw(logits, self._request, self._generator.random()))
        self.result = _result(self.drawn, self._request)


class _States:
    """The last hidden states of recent responses, since the student scores each teacher's top tokens too."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, Any] = OrderedDict()
        self._size = 0

    def keep(self, request: ScoreRequest, states: Any) -> None:
        is_students_pass = request.top_k and request.chosen_ids is None
        if is_students_pass and (key := self._key(request)) not in self._kept:
            self._kept[key] = states.to("cpu", copy=True)
            self._size += states.nbytes
            while self._size > _STATES_BYTES:
                self._size -= self._kept.popitem(last=False)[1].nbytes

    def find(self, request: ScoreRequest) -> Any:
        """Only for chosen ids, so that a model scored against itself still takes two real passes."""
        only_chosen = request.chosen_ids is not None and not request.top_k
        return self._kept.get(self._key(request)) if only_chosen else None

    @staticmethod
    def _key(request: ScoreRequest) -> Hashable:
        prompt = request.prompt
        return (
            prompt.media,
            prompt.ids.astype(np.int32).tobytes(),
            request.response.astype(np.int32).tobytes(),
        )


class Engine:
    """Runs on a GPU in the model's own precision if there is one, else on the CPU in fp32."""

    _model: Any
    _head: Any
    _is_multimodal: bool

    def __init__(
        self, name: str, *, trust_remote_code: bool, commit: str | None = None, adapter: Adapter | None = None
    ) -> None:
        gpu = torch.cuda.is_available()
        self._device = "cuda" if gpu else "cpu"
        self._load = partial(load, name, commit, adapter, "auto" if gpu else torch.float32, trust_remote_code)
        self._load_processor = partial(Processor, name, commit, trust_remote_code)
        self._processor: Processor | None = None
        self._use(self._load())
        self._max_rows = _MAX_ROWS
        self._states = _States()
        self._batch_tokens = 32768 if gpu else 2048
        self._logit_rows = max((1 << 28 if gpu else 1 << 24) // self._head.weight.shape[0], 1)
        config = self._model.config.get_text_config()
        self._rope = rope_of(config.to_dict())
        self._is_recurrent = not getattr(config, "num_attention_heads", None)
        # Any other recurrent model would read the padding before a prompt into its state.
        is_plain_mamba = "mamba" in config.model_type and not getattr(config, "use_bias", False)
        self._masks_padding = is_plain_mamba or not self._is_recurrent
        width = config.hidden_size
        if not self._is_recurrent:
            heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
            width = heads * (getattr(config, "head_dim", None) or width // config.num_attention_heads)
        bytes_per_token = 2 * config.num_hidden_layers * width * self._head.weight.element_size()
        self._cache_tokens = (
            torch.cuda.mem_get_info()[0] // 2 if gpu else _CPU_CACHE_BYTES
        ) // bytes_per_token

    def expand(self, prompt: ModelInput, placeholder: int) -> Expanded:
        """A prompt with images must come through here before it is scored or sampled after."""
        if isinstance(prompt, Expanded):  # it did not fit into an earlier batch
            return prompt
        self._processor = self._processor or self._load_processor(placeholder)
        if not self._is_multimodal:  # so far only its language model was loaded
            self._model = self._head = None
            self._use(self._load(for_images=True))
            if not self._is_multimodal:
                raise InputError("transformers cannot show this model images. Give the URL of its server.")
        return self._processor.expand(prompt, self._model)

    def rows_to_score(self, waiting: Sequence[ScoreRequest]) -> int:
        return self._rows(self._batch_tokens // max(len(r.prompt) + len(r.response) for r in waiting))

    def rows_to_sample(self, waiting: Sequence[SampleRequest]) -> int:
        if not self._masks_padding:
            return 1
        fitting = self._cache_tokens // max(len(r.prompt) + r.max_new_tokens for r in waiting)
        return self._rows(min(fitting, _PIXEL_BYTES // max(1, *(pixel_bytes(r.prompt) for r in waiting))))

    def shrink(self, rows: int) -> bool:
        """After `rows` ran out of memory: halve the batch, if that is possible."""
        if rows > 1:
            self._max_rows = rows // 2
        return rows > 1

    def score(self, requests: Sequence[ScoreRequest]) -> list[dict[str, Any]]:
        """Each request's arrays for `Scored`."""
        # A response to plain text may hold an image token, which beside real images would be taken for one.
        bands = [(self._rope.band(len(r.prompt) + len(r.response)), bool(r.prompt.media)) for r in requests]
        arrays: dict[int, dict[str, Any]] = {}
        for band in set(bands):
            rows = [row for row in range(len(requests)) if bands[row] == band]
            arrays.update(zip(rows, self._score_together([requests[row] for row in rows]), strict=True))
        return [arrays[row] for row in range(len(requests))]

    def sample(self, requests: Sequence[SampleRequest]) -> Iterator[dict[int, Any]]:
        """Yields after each token: (ids, log-probs, finish), by row, for the rows that just ended."""
        rows = [_Row(number, request) for number, request in enumerate(requests)]
        while rows := [row for row in rows if row.result is None]:
            band = min(self._rope.band(row.length) for row in rows)
            yield from self._sample_together([r for r in rows if self._rope.band(r.length) == band], band)

    def _use(self, model: Any) -> None:
        self._model = model.to(self._device).eval()
        self._head = model.get_output_embeddings()
        self._takes = inspect.signature(model.forward).parameters
        self._cache_name = next((name for name in _CACHE_NAMES if name in self._takes), "past_key_values")
        self._is_multimodal = model.config.get_text_config() is not model.config

    def _score_together(self, requests: Sequence[ScoreRequest]) -> list[dict[str, Any]]:
        """One pass through the body, then the head in slices."""
        wanted = self._tensor(_wanted_ids(requests))
        top_k = min(max(r.top_k for r in requests), self._head.weight.shape[0])
        with _inference():
            states = [self._states.find(request) for request in requests]
            if new := [row for row, known in enumerate(states) if known is None]:
                for row, found in zip(new, self._last_states([requests[row] for row in new]), strict=True):
                    self._states.keep(requests[row], found)
                    states[row] = found
            joined = torch.cat([found.to(self._device) for found in states])
            slices = zip(joined.split(self._logit_rows), wanted.split(self._logit_rows), strict=True)
            parts = [_measure(self._logits(hidden).log_softmax(-1), ids, top_k) for hidden, ids in slices]
        ends = np.cumsum([len(r.response) for r in requests])
        columns = [
            np.split(torch.cat(column).cpu().numpy(), ends[:-1]) for column in zip(*parts, strict=True)
        ]
        return [_arrays(*row) for row in zip(requests, *columns, strict=True)]

    def _last_states(self, requests: Sequence[ScoreRequest]) -> Any:
        """For each request, what the head is given at the positions that predict its response."""
        # The last token predicts nothing here, but counts towards the length that chooses the RoPE.
        rows = [np.concatenate([r.prompt.ids, r.response]) for r in requests]
        ids = np.zeros((len(rows), max(map(len, rows))), np.int64)
        scored = np.zeros(ids.shape, bool)
        for row, (request, tokens) in enumerate(zip(requests, rows, strict=True)):
            ids[row, : len(tokens)] = tokens  # padding comes last, where attention never looks
            scored[row, len(request.prompt) - 1 : len(tokens) - 1] = True
        # Left to itself, a vision-language model looks for the image of any image token that was sampled.
        inputs = {"position_ids": self._tensor(np.indices(ids.shape)[1])} if self._is_multimodal else {}
        if images := self._images([r.prompt for r in requests], [0] * len(requests), ids):
            # With no mask, positions that do not count up by one are read as several packed sequences.
            inputs |= images | {"attention_mask": self._tensor(np.ones(ids.shape))}
        states = []

        def keep_scored(hidden: Any) -> Any:
            states.append(hidden[torch.as_tensor(scored, device=self._device)])
            return hidden[:1, :1]

        self._reset_rope(ids.shape[1])
        self._forward(keep_scored, input_ids=self._tensor(ids), use_cache=False, **inputs)
        return states[0].split([len(r.response) for r in requests])

    def _sample_together(self, rows: list[_Row], band: int) -> Iterator[dict[int, Any]]:
        """With one cache, until each row has ended or must start anew with another."""
        width = max(row.length for row in rows)
        padded = np.stack([np.pad(row.ids, (width - row.length, 0)) for row in rows])
        ids = self._tensor(padded)
        mask = self._tensor(np.stack([np.arange(width) >= width - row.length for row in rows]))
        cache = None
        while rows:
            with _inference():
                self._reset_rope(max(row.length for row in rows))
                inputs, prompts = self._step_inputs(ids, mask, cache), [row.prompt for row in rows]
                if cache is None:
                    inputs |= self._images(prompts, [width - row.length for row in rows], padded)
                elif any(prompt.media for prompt in prompts):
                    inputs["position_ids"] += self._tensor(position_offsets(prompts))[:, None]
                output = self._forward(lambda hidden: hidden[:, -1:], **inputs)
                for row, logits in zip(rows, output.logits[:, -1].float(), strict=True):
                    row.draw(logits)
                finished = {row.number: row.result for row in rows if row.result is not None}
                stays = [row.result is None and self._rope.band(row.length) == band for row in rows]
                cache, kept = output[self._cache_name], self._tensor(np.flatnonzero(stays))
                rows = list(itertools.compress(rows, stays))
                if rows and not all(stays):
                    if hasattr(cache, "reorder_cache"):
                        cache.reorder_cache(kept)
                    else:  # Mamba's, in transformers 4
                        rows = []
                ids = self._tensor(np.array([row.drawn[-1][0] for row in rows]))[:, None]
                mask = torch.nn.functional.pad(mask[kept], (0, 1), value=1)
            yield finished

    def _step_inputs(self, ids: Any, mask: Any, cache: Any) -> dict[str, Any]:
        """`mask` covers the cached tokens too."""
        inputs = {"input_ids": ids, "use_cache": True, self._cache_name: cache}
        if not self._is_recurrent:
            positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
            return inputs | {"attention_mask": mask, "position_ids": positions}
        if cache is None:
            return inputs | ({"attention_mask": mask} if self._masks_padding else {})
        if "cache_position" in self._takes:  # Mamba's, in transformers 4, which counts from its kernel's end
            position = mask.shape[1] - 1 + getattr(self._model.config, "conv_kernel", 0)
            inputs["cache_position"] = self._tensor(np.array([position]))
        return inputs

    def _images(self, prompts: Sequence[ModelInput], starts: Sequence[int], ids: Any) -> dict[str, Any]:
        return {
            name: value.to(self._device, self._head.weight.dtype if value.is_floating_point() else None)
            for name, value in image_inputs(prompts, starts, ids).items()
        }

    def _reset_rope(self, length: int) -> None:
        if self._rope.may_be_stale(length):
            self._forward(lambda hidden: hidden, input_ids=self._tensor(np.zeros((1, 1))), use_cache=False)

    def _forward(self, choose: Callable[[Any], Any], **inputs: Any) -> Any:
        """Run the model, giving its head `choose(hidden states)` in place of every position."""
        with self._head.register_forward_pre_hook(lambda _, args: (choose(args[0]),)):
            return self._model(**inputs)

    def _logits(self, hidden: Any) -> Any:
        """Through the model's own forward, since some cap or scale their logits after the head."""
        one_token = self._tensor(np.zeros((1, 1)))
        return self._forward(lambda _: hidden[None], input_ids=one_token, use_cache=False).logits[0].float()

    def _tensor(self, values: Any) -> Any:
        return torch.as_tensor(values.astype(np.int64), device=self._device)

    def _rows(self, fitting: int) -> int:
        return max(1, min(self._max_rows, fitting))


def dtype_of(config: dict[str, Any]) -> str | None:
    """The precision in which `Engine` runs the model of this config.json."""
    return (config.get("dtype") or config.get("torch_dtype")) if torch.cuda.is_available() else "float32"


def _wanted_ids(requests: Sequence[ScoreRequest]) -> Any:
    """A row per scored token: its own id, then the chosen ids, padded to one width."""
    rows = [
        r.response[:, None] if r.chosen_ids is None else np.column_stack([r.response, r.chosen_ids])
        for r in requests
    ]
    width = max(ids.shape[1] for ids in rows)
    return np.concatenate([np.pad(ids, ((0, 0), (0, width - ids.shape[1]))) for ids in rows])


def _measure(logprobs: Any, wanted: Any, top_k: int) -> tuple[Any, ...]:
    if not top_k:
        return (logprobs.gather(1, wanted),)
    return logprobs.gather(1, wanted), *logprobs.topk(top_k), torch.special.entr(logprobs.exp()).sum(1)


def _arrays(request: ScoreRequest, wanted: Any, *top: Any) -> dict[str, Any]:
    arrays = {"logprob": wanted[:, 0]}
    if request.chosen_ids is not None:
        arrays["at_chosen_ids"] = wanted[:, 1 : 1 + request.chosen_ids.shape[1]]
    if k := request.top_k:
        arrays |= {"top_logprob": top[0][:, :k], "top_ids": top[1][:, :k], "entropy": top[2]}
    return arrays


def _draw(logits: Any, request: SampleRequest, uniform: float) -> tuple[int, float]:
    """A token and its log-prob, which is scaled by the temperature but not truncated, as SGLang's is."""
    greedy = request.temperature < _GREEDY_BELOW
    logprobs = (logits if greedy else logits / request.temperature).log_softmax(-1)
    if greedy:
        token = logprobs.argmax()
    else:
        weights = logprobs.exp().double()
        if request.top_p < 1:
            ranked, order = weights.sort(descending=True)
            weights[order[ranked.cumsum(0) - ranked >= request.top_p]] = 0
        totals = weights.cumsum(0)
        token = torch.searchsorted(totals, totals[-1] * uniform, right=True).clamp(max=len(totals) - 1)
    return int(token), float(logprobs[token])


def _result(drawn: list[tuple[int, float]], request: SampleRequest) -> Any:
    """What a row comes to, or None while it goes on."""
    token, logprob = drawn[-1]
    if np.isnan(logprob):
        return RequestFailed("model failed", "its logits are not numbers")
    stopped = token in request.eos_ids
    if (stops := request.stops) and stops.strings and not stopped:
        stopped = stops.end_in(np.array([token for token, _ in drawn[-stops.reach :]])) is not None
    if not stopped and len(drawn) < request.max_new_tokens:
        return None
    ids, values = zip(*drawn, strict=True)
    return np.array(ids, np.int32), np.array(values, np.float32), "stop" if stopped else "length"


@contextmanager
def _inference() -> Iterator[None]:
    try:
        with torch.inference_mode():
            yield
    except RuntimeError as error:
        if isinstance(error, torch.cuda.OutOfMemoryError) or "can't allocate memory" in str(error):
            raise MemoryError from None
        raise
