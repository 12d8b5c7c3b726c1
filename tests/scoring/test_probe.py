"""`session.probe`, and dropping or replacing a pair."""

import html
import re
from contextlib import ExitStack

import numpy as np
import pytest

import tokenwin as tw
from tests import builders
from tests.fakes.tiny import EOS, chat, decode, encode
from tokenwin.run.records import Branch

# The toy model's first token is random, and so at times a surprise to it.
pytestmark = pytest.mark.filterwarnings(
    "error::tokenwin.TokenwinWarning", "ignore:This SGLang server ignores", "ignore:.*does not expect"
)

HINTS = {"a": "It is 56.", "b": "It is 54."}


@pytest.fixture
def connect(student):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(tw.connect(student=student.url, retries=0, **options))


@pytest.fixture
def scored(student, tiny_tokenizer):
    """The prompts after which a response was scored, since the last call."""

    def since(response):
        texts = [decode(tiny_tokenizer, request["input_ids"]) for request in student.scoring_requests]
        student.requests.clear()
        return sorted(text.removesuffix(response) for text in texts if text.endswith(response))

    return since


def test_the_student_is_its_own_teacher_under_each_hint(connect, student, tiny_tokenizer):
    run = connect(dataset="absent.jsonl", n_samples_per_prompt=4).probe("7*8?", "So 56", HINTS)
    ids = encode(tiny_tokenizer, "So 56")
    plain, *hinted = (
        student.expected_logprobs(encode(tiny_tokenizer, chat(f"7*8?{hint}")), ids)
        for hint in ("", "\n\nIt is 56.", "\n\nIt is 54.")
    )
    tokens = run.tokens()
    assert tokens.context.tolist() == ["a"] * len(ids) + ["b"] * len(ids)
    np.testing.assert_allclose(tokens.delta, np.concatenate([each - plain for each in hinted]), atol=1e-5)
    assert not student.sampling_requests


@pytest.mark.parametrize("response", ["So 56", None])
def test_an_edit_scores_only_that_hint(connect, student, scored, response):
    session, text = connect(top_logprobs=0 if response else 2), response or "The answer" + EOS
    first = session.probe("7*8?", response, HINTS)
    scored(text)
    edited = session.probe("7*8?", response, HINTS | {"a": "It is 63."})
    assert not student.sampling_requests
    at_its_top_tokens = [] if response else [chat("7*8?")]  # the student's pass for the forward KL
    assert scored(text) == [chat("7*8?\n\nIt is 63."), *at_its_top_tokens]
    assert list(edited.tokens().context.unique()) == ["a", "b"]
    assert edited.tokens().query("context == 'b'").equals(first.tokens().query("context == 'b'"))
    assert set(session.probe("7*8?", response, {"b": "It is 54."}).tokens().context) == {"b"}
    assert scored(text) == []


def test_a_function_is_scored_again_when_its_prompt_changes(connect, scored):
    session, start = connect(), ["So "]
    hints = {"t": "{{ question }} Hm.", "f": lambda problem: start[0], "r": lambda problem, rollout: "Well "}
    messages = [{"role": "user", "content": "Why?"}]
    session.probe(messages, "it is 7", hints)
    assert len(scored("it is 7")) == 4
    start[0] = "But "
    session.probe(messages, "it is 7", hints)
    assert scored("it is 7") == [chat("Why?") + "But "]


def test_a_bad_hint_loses_no_response_and_another_seed_draws_one(connect, student):
    session = connect()
    session.probe("Why?", hints=HINTS)
    with pytest.raises(tw.InputError, match="no answer"):
        session.probe("Why?", hints={"a": "{{ question }} {{ answer }}"})
    session.probe("Why?")
    assert len(student.sampling_requests) == 1
    session.probe("Why?", seed=1)
    assert len(student.sampling_requests) == 2


def test_new_weights_are_not_mixed_with_the_old(connect, student, serve, tiny_tokenizer):
    session = connect()
    session.probe("Why?", "So 56", HINTS)
    student.engine = serve(salt=1).engine
    expected = student.expected_logprobs(
        encode(tiny_tokenizer, chat("Why?")), encode(tiny_tokenizer, "So 56")
    )
    tokens = session.probe("Why?", "So 56", HINTS).tokens()
    np.testing.assert_allclose(tokens.student_logprob, np.tile(expected, 2), atol=1e-5)


def test_each_teacher_of_the_session_gets_each_hint(connect, serve):
    session = connect(combinations=[("self", "full"), (f"big={serve(salt=1).url}", "pi")])
    pairs = session.probe("Why?", "So", HINTS).tokens()[["teacher", "context"]].drop_duplicates()
    assert pairs.to_numpy().tolist() == [["self", "a"], ["big", "a"], ["self", "b"], ["big", "b"]]


def test_what_a_probe_refuses(connect):
    session = connect()
    for arguments, message in [
        ({"prompt": " "}, "prompt= must be"),
        ({"prompt": ["Why?"]}, "prompt= must be"),
        ({"prompt": [{"role": "assistant", "content": "So"}]}, "Give that as response="),
        ({"response": ""}, "response= must be"),
        ({"output": "run.parquet"}, "takes no output="),
        ({"sead": 1}, "Did you mean seed"),
        ({"hints": {"a": "hint.j2"}}, "hint.j2 does not exist"),
    ]:
        with pytest.raises(tw.InputError, match=message):
            session.probe(**{"prompt": "Why?"} | arguments)


def test_it_shows_each_hint_above_the_next_and_text_stays_text(connect):
    page = connect().probe("<i>Why?", "<u>56", {"<s>": "<q>It is 56.", "b": "It is 54."})._repr_html_()
    assert not re.search("<[iusq]>", page)
    text = html.unescape(re.sub("<[^>]*>", "", page))
    assert text.startswith("<i>Why?self / <s> <q>It is 56.<u>56self / b It is 54.<u>56")


def test_red_is_raised_and_blue_is_lowered():
    record = builders.rollout(0, [b"up", b"tie", b"down"], [-3, -1, -1], {("t", "c"): [-0.5, -1, -4]})
    run = builders.run(record)
    found = re.findall(r'<span style="(?:background:(#\w+))?[^"]*" title="\d[^"]*">(\w+)', run._repr_html_())
    assert found == [("#b2182b", "up"), ("", "tie"), ("#2166ac", "down")]
    assert ">up<" not in run.last(2)._repr_html_()


@pytest.mark.parametrize("small", [0, 1 << 20])
def test_a_pair_is_replaced(score, scored, tmp_path, monkeypatch, small):
    monkeypatch.setattr("tokenwin.run.stored.SMALL_BYTES", small)
    run = score(contexts=HINTS, dataset=["Why?"], teacher_samples=1)
    with pytest.raises(tw.InputError, match=r"run\.without"):
        score(rollouts=run, dataset=None, contexts={"a": "It is 63."})
    run.without(context="a").save(tmp_path / "run.parquet")
    rest = tw.load(tmp_path / "run.parquet")
    assert set(rest.tokens().context) == set(rest.branches().context) == {"b"}
    assert list(rest.provenance["settings"]["teachers"]["self"]) == ["b"]
    scored("")
    new = score(rollouts=run.without(context="a"), dataset=None, contexts=HINTS | {"a": "It is 63."})
    assert scored("The answer" + EOS) == [chat("Why?\n\nIt is 63.")]
    assert set(new.tokens().context) == set(run.tokens().context) == {"a", "b"}


def test_a_dropped_teacher_takes_its_branches_along(tmp_path, monkeypatch):
    monkeypatch.setattr("tokenwin.run.stored.SMALL_BYTES", 0)
    branches = [Branch(position=0, teacher="t", context="c", n_tokens=1), Branch(position=0, n_tokens=1)]
    record = builders.rollout(0, [b"a"], [-1], {("t", "c"): [-1]}, branches=branches, branch_texts=["t", "s"])
    builders.run(record).save(tmp_path / "run.parquet")
    run = tw.load(tmp_path / "run.parquet")
    assert run.without(teacher="t").branches().text.tolist() == ["s"]
    with pytest.raises(tw.InputError, match="Its teachers are: t"):
        run.without(teacher="u")
