"""Continuing an episode from any turn, in a fresh environment."""

import itertools

import pytest

import tokenwin as tw
from tests.cli.in_process import run_command
from tests.fakes.tiny import EOS, decode, encode
from tests.scoring.games import ASKING, Counter, asking

pytestmark = pytest.mark.usefixtures("no_probes")
SECOND_TURN = 9  # six tokens of the first, and three of its observation


@pytest.fixture
def student(serve, tiny_tokenizer):
    return serve(script=asking(tiny_tokenizer))


@pytest.fixture
def session(student):
    teaching = {"teachers": ["self"], "contexts": {"hint": "Ask twice."}}
    with tw.connect(student=student.url, dataset=["Why?"], environment=Counter, **teaching) as session:
        yield session


@pytest.mark.parametrize("position", [0, 5, SECOND_TURN, SECOND_TURN + 5, 2 * SECOND_TURN + 3])
def test_a_branch_replays_the_earlier_calls(session, student, position):
    """At 5 the stop string has begun in the prompt, or the forced token completes it."""
    run = session.score()
    student.requests.clear()
    table, tokens = session.branch(run, rollout=0, position=position, samples=1).branches(), run.tokens()
    rest = "".join(tokens.text[position:])
    assert table.text.tolist() == [rest.removesuffix(EOS) or EOS] * 3
    assert table.reward.tolist() == [2] * 3
    assert table.differs_at_turn.isna().all()
    kept = tokens.token_id.tolist()[:position]
    sent = [request["input_ids"] for request in student.sampling_requests]
    assert run.prompt_ids(0) + kept in sent
    assert run.prompt_ids(0, "self") + kept in sent


def test_an_environment_that_answers_differently_is_reported(student):
    numbers = itertools.count(1)

    class Drifts(Counter):
        def step(self, text):
            return super().step(text) and f"[{next(numbers)}]"

    with tw.connect(student=student.url, dataset=["Why?"], environment=Drifts) as session:
        run = session.score()
        with pytest.warns(tw.TokenwinWarning, match="answered turn 0 of rollout 0 differently"):
            table = session.branch(run, rollout=0, position=SECOND_TURN, samples=1).branches()
        assert table.differs_at_turn.tolist() == [0, 0]
        with pytest.raises(tw.InputError, match="at a token that the model wrote"):
            session.branch(run, rollout=0, position=SECOND_TURN - 1)


@pytest.mark.slow
def test_a_search_finds_a_turning_point_in_an_earlier_turn(serve, tiny_tokenizer):
    usual, slips = asking(tiny_tokenizer), [True]

    def script(ids):
        if decode(tiny_tokenizer, ids).endswith("[1]") and slips and slips.pop():
            return encode(tiny_tokenizer, f"X{ASKING}")
        return usual(ids)

    class Strict(Counter):
        right = True

        def step(self, text):
            self.right &= "X" not in text
            return super().step(text)

        def reward(self):
            return self.right

    with tw.connect(student=serve(script=script).url, dataset=["Why?"], environment=Strict) as session:
        run = session.branch(session.score(), rollout=0, budget=96)
    assert tw.pivots(run).position.tolist() == [SECOND_TURN]


def test_a_name_in_a_run_is_never_run(student, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "game.py").write_text("from tests.scoring.games import Counter\nopen('loaded', 'w').close()")
    models = {"student": student.url, "teachers": ["self"], "contexts": ["same_as_student"]}
    run = tw.score(**models, dataset=["Why?"], environment="game.py:Counter", output="run.parquet")
    (tmp_path / "loaded").unlink()
    assert tw.score(**models, rollouts=run).rollouts().reward[0] == 2
    with pytest.raises(tw.InputError, match="give it again with environment"):
        tw.score(**models, rollouts=run, teacher_samples=1)
    command = f"branch --student {student.url} --rollout 0 --position 1 --samples 1".split()
    assert "give it again with --environment" in run_command(capsys, *command).stderr
    assert not (tmp_path / "loaded").exists()
    assert run_command(capsys, *command, "--environment", "game.py:Counter").code == 0
    assert set(tw.load("run.parquet").branches().reward) == {2}
