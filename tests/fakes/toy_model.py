"""A language model without weights: exact, normalised, and fast at any length or vocabulary size.

The prefix is hashed into a state. The state picks one of a few Zipf curves and the token at its head,
and the next ids follow in rank. Changing or moving any earlier token therefore changes every later value.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

EXPONENTS = (1.1, 1.4, 1.8, 2.5)  # several, so that entropy varies between positions
UINT64_MAX = 2**64 - 1


@dataclass(frozen=True)
class ToyModel:
    vocab_size: int
    salt: int = 0

    def logprobs(self, prompt: Sequence[int], response: Sequence[int], temperature: float = 1) -> np.ndarray:
        """The log-prob of each token of the response, given the prompt and the tokens before it."""
        states = self.states([*prompt, *response])[len(prompt) - 1 : -1]
        return self.logprobs_at(states, np.array(response, dtype=np.int64)[:, None], temperature)[:, 0]

    def next_logprobs(self, prefix: Sequence[int], temperature: float = 1) -> np.ndarray:
        """The whole distribution of the token after the prefix, indexed by id."""
        return self.logprobs_at(self.states(prefix)[-1:], np.arange(self.vocab_size), temperature)[0]

    def states(self, ids: Sequence[int]) -> np.ndarray:
        """Entry i stands for ids[: i + 1], and so predicts position i + 1."""
        positions = np.arange(len(ids), dtype=np.uint64)
        return np.cumsum(self._hash(np.array(ids, dtype=np.uint64), positions), dtype=np.uint64)

    def logprobs_at(self, states: np.ndarray, ids: np.ndarray, temperature: float = 1) -> np.ndarray:
        """A row per state. `ids` is one list for all of them, or a row for each."""
        curves, heads = (part.astype(np.int64)[:, None] for part in self._curve_and_head(states))
        return _zipf_logprobs(self.vocab_size, temperature)[curves, (ids - heads) % self.vocab_size]

    def top_ids(self, states: np.ndarray, k: int) -> np.ndarray:
        """The k likeliest ids of each state, best first."""
        _, heads = self._curve_and_head(states)
        return (heads.astype(np.int64)[:, None] + np.arange(k)) % self.vocab_size

    def sample(
        self, prefix: Sequence[int], seed: int | None, temperature: float, top_p: float = 1, top_k: int = -1
    ) -> Iterator[int]:
        """An endless continuation of the prefix. Temperature 0 is greedy."""
        random = np.random.default_rng(None if seed is None else seed & UINT64_MAX)
        cumulative = _truncated_cumulative(
            self.vocab_size, temperature or 1, top_p, top_k if temperature else 1
        )
        state, position = int(self.states(prefix)[-1]), len(prefix)
        while True:
            curve, head = self._curve_and_head(state)
            rank = int(cumulative[curve].searchsorted(random.random() * cumulative[curve][-1]))
            token = (head + rank) % self.vocab_size
            yield token
            state = (state + self._hash(token, position)) & UINT64_MAX
            position += 1

    # These two take Python ints as well as uint64 arrays: sampling has to go a token at a time.

    def _hash(self, token, position):
        mixed = (token + (position << 24) + ((self.salt + 1) << 48)) & UINT64_MAX
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            mixed = (mixed ^ (mixed >> 29)) * multiplier & UINT64_MAX
        return mixed ^ (mixed >> 31)

    def _curve_and_head(self, state):
        return (state >> 48) % len(EXPONENTS), state % self.vocab_size


@lru_cache(maxsize=16)
def _zipf_logprobs(vocab_size: int, temperature: float) -> np.ndarray:
    """Log-probs by curve and rank, in float32 like a server's."""
    logits = -np.outer(EXPONENTS, np.log(np.arange(1, vocab_size + 1))) / temperature
    return (logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))).astype(np.float32)


@lru_cache(maxsize=16)
def _truncated_cumulative(vocab_size: int, temperature: float, top_p: float, top_k: int) -> list[np.ndarray]:
    """Each curve's cumulative probabilities, up to the last rank that top-p and top-k keep."""
    curves = np.exp(_zipf_logprobs(vocab_size, temperature).astype(np.float64)).cumsum(axis=1)
    kept = curves[:, :top_k] if top_k > 0 else curves
    return [curve[: curve.searchsorted(top_p) + 1] for curve in kept]
