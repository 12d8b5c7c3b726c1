"""Episodes with a real model, on a real server and in this process. `pytest -s` shows the differences.

SmolLM2-135M does not call a tool by itself, so its prompt leads it with examples.
"""

import re

import numpy as np
import pytest

import tokenwin as tw
from tests.fakes.plain_forward import PlainForward
from tests.fakes.recorded import RECORDED_MODEL
from tests.scoring.games import add, assert_each_request_extends_the_last
from tokenwin.backends.local import Local
from tokenwin.backends.sglang import SGLang

pytestmark = pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning")


def chat(*texts):
    roles = {"u": "user", "a": "assistant", "t": "tool"}
    return tw.Problem([{"role": roles[text[0]], "content": text[2:]} for text in texts])


def calling(a, b):
    call = f'<tool_call>\n{{"name": "add", "arguments": {{"a": {a}, "b": {b}}}}}\n</tool_call>'
    return f"u:Add {a} and {b}.", f"a:{call}", f"t:{a + b}", f"a:The sum is {a + b}."


def asking(a, b):
    return f"u:Add {a} and {b}.", f"a:calc({a}+{b}) gives [{a + b}]. The sum is {a + b}."


class Calculator:
    stop = (") gi",)  # it ends inside the token " gives"

    def __init__(self, problem):
        pass

    def step(self, text):
        asked = re.search(r"calc\((\d+)\+(\d+)\) gives", text)
        return asked and f" [{int(asked[1]) + int(asked[2])}]"


EXAMPLES = [(2, 3), (14, 8), (31, 27)]
CASES = {"stop string": (Calculator, asking, " [579]"), "functions": ([add], calling, "tool\n579<|im_end|>")}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("backend", [SGLang, Local])
def test_an_episode_grows_and_its_scores_are_a_plain_passes(request, monkeypatch, backend, case):
    student = RECORDED_MODEL if backend is Local else request.getfixturevalue("sglang_servers")[0]
    environment, example, heard = CASES[case]
    sent, generate = [], backend.generate

    async def recording(self, asked):
        sample = await generate(self, asked)
        sent.append((asked.prompt.ids.tolist(), sample))
        return sample

    monkeypatch.setattr(backend, "generate", recording)
    problem = chat(*(text for pair in EXAMPLES for text in example(*pair)), "u:Add 123 and 456.")
    teaching = {"teachers": ["self"], "contexts": ["same_as_student"]}
    with tw.connect(student=student, environment=environment, **teaching) as session:
        run = session.score(dataset=[problem], temperature=0, max_new_tokens=96, max_turns=2)
        requests = list(sent)
        tokens = run.tokens()
        second = int(tokens.query("turn == 1").position.min())
        branches = session.branch(run, rollout=0, position=second, samples=1).branches()
    written = (tokens.segment != "tool").to_numpy()
    assert heard in "".join(tokens.text[~written])
    assert_each_request_extends_the_last([ids for ids, _ in requests], run)
    # The backend itself stopped, with nothing for tokenwin to cut.
    assert requests[0][1].ids.tolist() == tokens.token_id[written & (tokens.turn == 0)].tolist()
    expected = PlainForward(RECORDED_MODEL).logprobs(run.prompt_ids(0), tokens.token_id.tolist())
    largest = np.abs(tokens.student_logprob - expected)[written].max()
    print(f"{run.rollouts().response[0]!r}: difference {largest:.2g}, delta {tokens.delta.abs().max():.2g}")
    assert largest < 1e-4
    assert set(tokens.winner[written]) == {"tie"}
    rest = "".join(tokens.text[second:])
    assert set(branches.text) == {rest.removesuffix("<|im_end|>") or rest}
    assert branches.differs_at_turn.isna().all()
