"""Environments and scripted models for the tests of episodes."""

import re

from tests.fakes.tiny import EOS, decode, encode

CALL = '<tool_call>\n{"name": "add", "arguments": {"a": 2, "b": 3}}\n</tool_call>'
# The token " answer" completes the stop string, and goes on past it.
ASKING, STOP = "I want the answer", "the ans"


def add(a: int, b: int) -> int:
    """Add two numbers.

    Args:
        a: The first.
        b: The second.
    """
    return a + b


class Counter:
    """Answers each request with the next number, and gives those it has told as the reward."""

    stop = (STOP,)

    def __init__(self, problem):
        self.told = 0

    def step(self, text):
        if STOP not in text:
            return None
        self.told += 1
        return f"[{self.told}]"

    def reward(self):
        return self.told, f"told {self.told}"


def asking(folder, times=2):
    """A model that asks until it has heard `times` numbers, and runs on if nothing stops it."""

    def script(ids):
        response = decode(folder, ids).rpartition("assistant\n")[2]
        *heard, begun = re.split(r"\[\d+\]", response)
        turn = f"Done{EOS}" if len(heard) >= times else f"{ASKING} and more{EOS}"
        return encode(folder, turn.removeprefix(begun))

    return script


def by_turns(folder, *turns):
    """A model that writes these, each after one more assistant's header."""
    return lambda ids: encode(folder, turns[min(decode(folder, ids).count("assistant\n"), len(turns)) - 1])


def assert_each_request_extends_the_last(prompts, run, rollout=0):
    tokens = run.tokens().query("rollout == @rollout").drop_duplicates("position")
    whole = run.prompt_ids(rollout) + tokens.token_id.tolist()
    starts = tokens.query("segment != 'tool'").groupby("turn").position.min()
    assert prompts == [whole[: len(run.prompt_ids(rollout)) + start] for start in starts]
