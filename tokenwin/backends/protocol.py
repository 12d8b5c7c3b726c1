"""The interface of every backend, with its requests and replies.

"Chosen ids" are tokens whose log-probs are wanted at a position where another token was sampled. A KL needs
them: each model must score the other's top tokens.
"""

from dataclasses import dataclass
from typing import Protocol

from tokenwin.errors import Failure
from tokenwin.text.arrays import Floats, Ints
from tokenwin.text.pictures import Picture
from tokenwin.text.stops import Stops


class RequestFailed(Exception):
    """One sample or score is lost, and the run goes on. Its `failure` is stored as the reason."""

    def __init__(self, kind: str, detail: str) -> None:
        self.failure = Failure(kind, detail)
        super().__init__(self.failure)


class Refused(RequestFailed):
    """The server answered that the request itself is wrong."""

    def __init__(self, kind: str, detail: str, whole_message: str = "") -> None:
        super().__init__(kind, detail)
        self.whole_message = whole_message  # to be searched but never shown, as it may hold a key


@dataclass(frozen=True)
class ModelInfo:
    name: str
    tokenizer: str
    backend: str
    backend_version: str | None = None
    weight_version: str | None = None
    dtype: str | None = None
    max_tokens: int | None = None  # the longest prompt plus response that it can score
    alias: str | None = None  # the name that it is served under
    scores_chosen_ids: bool | None = False  # None where it takes a pass to find out, and none was needed
    takes_seeds: bool = True
    base: str | None = None  # the model under an adapter
    vocab_size: int | None = None  # where the tokenizer's folder may not tell, as with an adapter
    depends_on_length: bool = False  # later tokens can change earlier values, as with LongRoPE
    why_no_chosen_ids: str | None = None  # a sentence or two, with what to do
    sees_images: bool | None = False  # None where neither the server nor the model's config tells
    image_token_id: int | None = None  # the placeholder that stands for an image in a prompt's ids


@dataclass(frozen=True)
class ModelInput:
    """A prompt, as a model takes it."""

    ids: Ints
    media: tuple[Picture, ...] = ()  # `ids` hold one placeholder for each, which the backend expands

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True)
class SampleRequest:
    prompt: ModelInput
    max_new_tokens: int
    temperature: float
    top_p: float
    seed: int
    eos_ids: frozenset[int]
    stops: Stops | None = None  # for a turn of an episode, whose `eos_ids` a server may not know either


@dataclass(frozen=True)
class Sample:
    ids: Ints  # with the EOS, or the whole token that completes a stop string
    logprob: Floats  # the sampler's own values, which temperature may have scaled
    finish: str  # stop or length
    weight_version: str | None


@dataclass(frozen=True)
class ScoreRequest:
    prompt: ModelInput
    response: Ints
    vocab_size: int
    top_k: int = 0
    chosen_ids: Ints | None = None  # a row for each response token, of other ids to score in its place


@dataclass(frozen=True)
class Scored:
    logprob: Floats  # raw, one per response token
    weight_version: str | None
    top_ids: Ints | None = None  # a row per response token, best first
    top_logprob: Floats | None = None
    at_chosen_ids: Floats | None = None
    entropy: Floats | None = None  # over the whole vocabulary


@dataclass(frozen=True)
class Limits:
    """How hard a backend may be driven. None of this changes a result."""

    concurrency: int
    score_concurrency: int
    score_chunk_tokens: int | None
    retries: int
    timeout: float


class Backend(Protocol):
    """`generate` and `score` may be called many times at once: each backend queues for itself."""

    async def describe(self, *, needs_chosen_ids: bool = False) -> ModelInfo: ...

    async def tokenize(self, text: str) -> list[int] | None:
        """The ids that the model's own tokenizer gives, or None if it cannot be asked."""

    async def generate(self, request: SampleRequest) -> Sample: ...

    async def score(self, request: ScoreRequest) -> Scored: ...

    async def close(self) -> None: ...
