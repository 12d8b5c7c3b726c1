"""Sampling with an environment."""

import asyncio
import functools
import itertools
import sys
import threading

import numpy as np
import pytest
from PIL import Image

import tokenwin as tw
from tests.cli.in_process import run_command
from tests.fakes.models import OTHER_MERGES, write_family, write_tokenizer
from tests.fakes.plain_forward import PlainForward
from tests.fakes.tiny import EOS, decode, encode
from tests.fakes.vision import picture, write_qwen_vl
from tests.fakes.vllm import FakeVLLM
from tests.scoring.games import (
    ASKING,
    CALL,
    Counter,
    add,
    asking,
    assert_each_request_extends_the_last,
    by_turns,
)
from tokenwin.backends.local import Local
from tokenwin.run.records import Detail, Turn
from tokenwin.scoring.environments import places

pytestmark = [pytest.mark.usefixtures("no_probes"), pytest.mark.filterwarnings("ignore:No file is named")]
WHOLE = f"{ASKING}[1]{ASKING}[2]Done{EOS}"


@pytest.fixture
def student(serve, tiny_tokenizer):
    return serve(script=asking(tiny_tokenizer))


@pytest.fixture
def play(score):
    return lambda environment=Counter, **options: score(
        **{"dataset": ["Why?"]} | options, environment=environment
    )


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return write_family(tmp_path_factory.mktemp("qwen"), "qwen2_5")


def record_of(run):
    return run.contents.index[0].read(Detail.LOGPROBS)


def tool_text(run):
    return "".join(run.tokens().query("segment == 'tool'").text)


def test_ids_grow_and_a_stop_inside_a_token_keeps_that_token(play, student, tiny_tokenizer):
    run = play()
    row, tokens = run.rollouts().iloc[0], run.tokens()
    assert (row.response, row.n_turns, row.finish, row.limit) == (WHOLE, 3, "stop", None)
    assert (row.reward, row.feedback, tool_text(run)) == (2, "told 2", "[1][2]")
    assert tokens.query("turn == 0").text.tolist()[-4] == " answer"
    assert_each_request_extends_the_last([r["input_ids"] for r in student.sampling_requests], run)
    assert len({r["sampling_params"]["sampling_seed"] for r in student.sampling_requests}) == 3
    written = (tokens.segment != "tool").to_numpy()
    expected = student.expected_logprobs(run.prompt_ids(0), tokens.token_id.tolist())
    np.testing.assert_allclose(tokens.student_logprob[written], expected[written], atol=1e-6)
    assert set(tokens.winner[written]) == {"tie"}
    assert tokens.delta[~written].isna().all()


def test_on_vllm(play, tiny_tokenizer):
    with FakeVLLM(tiny_tokenizer, script=asking(tiny_tokenizer)) as server:
        run = play(student=server.url)
    assert run.rollouts().response[0] == WHOLE
    assert_each_request_extends_the_last([r["prompt"] for r in server.requests if r.get("stop")], run)


def test_a_server_that_runs_past_a_stop_is_cut_there(play, student, monkeypatch):
    monkeypatch.setattr("tokenwin.backends.sglang.stop_parameters", lambda request: {})
    assert play().rollouts().response[0] == WHOLE


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(length limit|out of turns)")
def test_in_process(tiny_model, monkeypatch):
    options = {"student": str(tiny_model), "dataset": ["Why?"], "max_new_tokens": 100}
    free = tw.score(**options).tokens().text.tolist()
    at = next(
        i for i, text in enumerate(free) if i and len(text) > 1 and text.isascii() and text[0] not in free[:i]
    )
    stop = free[at][0]
    at = next(i for i, text in enumerate(free) if stop in text)
    assert len(free[at]) > 1

    class Echo:
        def __init__(self, problem):
            self.stop = [stop]

        def step(self, text):
            self.stop = list("etaoin")
            return f"{EOS}ab"

    sent, generate = [], Local.generate

    async def recording(backend, request):
        sample = await generate(backend, request)
        sent.append((request.prompt.ids.tolist(), len(sample.ids)))
        return sample

    monkeypatch.setattr(Local, "generate", recording)
    teaching = {"teachers": ["self"], "contexts": ["same_as_student"]}
    run = tw.score(**options | {"max_new_tokens": 300}, **teaching, environment=Echo, max_turns=4)
    tokens = run.tokens()
    written = (tokens.segment != "tool").to_numpy()
    assert sent[0][1] == at + 1
    assert run.rollouts().n_turns[0] == 4
    assert_each_request_extends_the_last([ids for ids, _ in sent], run)
    expected = PlainForward(tiny_model).logprobs(run.prompt_ids(0), tokens.token_id.tolist())
    np.testing.assert_allclose(tokens.student_logprob[written], expected[written], atol=1e-4)
    assert set(tokens.winner[written]) == {"tie"}
    assert encode(tiny_model, EOS)[0] not in tokens.token_id[~written].tolist()


def test_functions_are_tools_and_the_episode_is_the_templates_own_chat(play, serve, qwen, tmp_path):
    from transformers import AutoTokenizer

    server = serve(qwen, script=by_turns(qwen, f"Wait.\n{CALL}{EOS}", f"It is \\boxed{{5}}{EOS}"))
    play(
        [add],
        student=server.url,
        dataset=[{"question": "Why?", "answer": "5"}],
        output=tmp_path / "r.parquet",
    )
    run = tw.load(tmp_path / "r.parquet")
    call = {"type": "function", "function": {"name": "add", "arguments": {"a": 2, "b": 3}}}
    question = decode(qwen, run.prompt_ids(0)).rpartition("user\n")[2].partition(EOS)[0]
    chat = [
        {"role": "user", "content": question},
        {"role": "assistant", "content": "Wait.", "tool_calls": [call]},
        {"role": "tool", "content": "5"},
        {"role": "assistant", "content": "It is \\boxed{5}"},
    ]
    expected = AutoTokenizer.from_pretrained(qwen).apply_chat_template(chat, tools=[add], tokenize=False)
    assert decode(qwen, run.prompt_ids(0) + run.tokens().token_id.tolist()) + "\n" == expected
    first, last = record_of(run).turns
    assert "".join(run.tokens().text[first.call_start : first.call_end]) == CALL
    assert (first.failed, last, run.rollouts().reward[0]) == (False, Turn(), 1)


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (CALL.replace("2", '"2"'), "TypeError: can only concatenate str"),
        (CALL.replace("add", "sub"), "there is no tool sub. The tools are: add"),
        (CALL.replace("}}", "}"), "the call cannot be read"),
    ],
)
def test_a_failed_call_is_an_observation(play, serve, qwen, call, told):
    run = play([add], student=serve(qwen, script=by_turns(qwen, call + EOS, f"Oh{EOS}")).url)
    assert told in tool_text(run)
    assert [turn.failed for turn in record_of(run).turns] == [True, False]


def test_a_template_without_tools_has_them_described(play, serve, tiny_tokenizer):
    server = serve(script=by_turns(tiny_tokenizer, CALL + EOS, f"Oh{EOS}"))
    with pytest.warns(tw.TokenwinWarning, match="described in the system message"):
        run = play([add], student=server.url)
    assert "Add two numbers." in decode(tiny_tokenizer, run.prompt_ids(0, "self"))
    assert tool_text(run) == f"\n<|im_start|>tool\n5{EOS}\n<|im_start|>assistant\n"


@pytest.mark.parametrize("fault", [lambda: 1 / 0, sys.exit, lambda: next(iter(()))])
def test_an_exception_in_step_is_an_observation(play, fault):
    class Faulty(Counter):
        def step(self, text):
            fault()

    with pytest.warns(tw.TokenwinWarning) as warned:
        run = play(Faulty, max_turns=2)
    assert "Error" in tool_text(run)
    assert record_of(run).turns[0].failed
    assert sum("`step` raised" in str(w.message) for w in warned) == 1


@pytest.mark.parametrize(
    ("options", "limit", "advice", "response"),
    [
        ({"max_turns": 2}, "turns", "max_turns", f"{ASKING}[1]{ASKING}"),
        ({"max_observation_tokens": 2}, "observation", "max_observation_tokens", ASKING),
        ({"max_new_tokens": 9}, "tokens", "max_new_tokens", ASKING),
        ({"max_new_tokens": 10}, "tokens", "max_new_tokens", f"{ASKING}[1]I"),
    ],
)
def test_each_limit_ends_a_rollout_with_its_reason(play, capsys, tmp_path, options, limit, advice, response):
    with pytest.warns(tw.TokenwinWarning, match=f"Raise {advice}"):
        row = play(**options, output=tmp_path / "run.parquet").rollouts().iloc[0]
    assert (row.finish, row.limit, row.response) == ("length", limit, response)
    name = {"turns": "turn", "tokens": "token", "observation": "observation length"}[limit]
    shown = run_command(capsys, "show", tmp_path / "run.parquet", "--rollout", "0").stdout
    assert f"cut off at the {name} limit" in " ".join(shown.split())


def test_slow_tools_hold_up_only_their_own_rollouts(play, monkeypatch):
    """There are more of them than the two episodes that keep a model busy at this concurrency."""
    monkeypatch.setattr(places, "SLOW_SECONDS", 0.01)
    last_done = threading.Event()

    class Waits(Counter):
        def __init__(self, problem):
            self.told, self.name = 0, problem.question

        def step(self, text):
            assert "Slow" not in self.name or last_done.wait(20)
            return super().step(text)

        def close(self):
            if self.name == "last":
                last_done.set()

    run = play(Waits, dataset=[*(f"Slow {i}" for i in range(5)), "last"], concurrency=1)
    assert run.rollouts().response.tolist() == [WHOLE] * 6


@pytest.mark.parametrize(
    ("slow_seconds", "options", "most"),
    [(600, {"concurrency": 1}, 2), (0, {"max_open_episodes": 3, "teacher_samples": 1}, 3)],
)
def test_episodes_open_only_as_needed_and_allowed(play, monkeypatch, slow_seconds, options, most):
    monkeypatch.setattr(places, "SLOW_SECONDS", slow_seconds)
    opened, sizes = set(), []

    class Counted(Counter):
        def __init__(self, problem):
            self.told = 0
            opened.add(self)
            sizes.append(len(opened))

        async def step(self, text):
            while max(sizes) < most:
                await asyncio.sleep(0.01)
            return super().step(text)

        def close(self):
            opened.remove(self)

    assert len(play(Counted, dataset=list("abcdefg"), environment_timeout=30, **options)) == 7
    assert max(sizes) == most


@pytest.mark.slow
@pytest.mark.parametrize("is_async", [False, True])
def test_a_hung_tool_runs_out_of_time_and_is_closed(play, is_async):
    release, closed = threading.Event(), []

    class Hangs(Counter):
        def step(self, text):
            self.told = "hung"
            return asyncio.sleep(60) if is_async else release.wait(60)

        def close(self):
            closed.append(self.told)

    with pytest.warns(tw.TokenwinWarning, match="1 of 1 rollout ran out of time"):
        row = play(Hangs, environment_timeout=1.5).rollouts().iloc[0]
    assert (row.response, row.limit, closed) == (ASKING, "time", [0, "hung"])
    assert row.reward_reason == "the environment gave no reward: it ran out of time"
    release.set()


def test_all_are_closed_when_the_work_is_cancelled(student):
    closed, begun = [], []

    class Waits:
        async def step(self, text):
            begun.append(self)
            if len(begun) == 3:
                session.runner.cancel()
            await asyncio.sleep(60)

        async def close(self):
            await asyncio.sleep(0.05)
            closed.append(self)

    async def factory(problem):
        return Waits()

    with tw.connect(student=student.url) as session, pytest.raises(tw.TokenwinError, match="cancelled"):
        session.score(dataset=["a", "b", "c"], environment=factory)
    assert set(begun) <= set(closed)


def test_an_empty_reply_lets_the_turn_go_on(play, student):
    class Alternating(Counter):
        stop = ("want",)

        def step(self, text):
            self.stop = ("want",) if self.stop == Counter.stop else Counter.stop
            return "" if text.endswith("want") else super().step(text)

    run = play(Alternating)
    assert (run.rollouts().response[0], run.rollouts().n_turns[0]) == (WHOLE, 3)
    assert record_of(run).pauses.tolist() == [4, 13]
    with tw.connect(student=student.url, environment=Alternating) as session:
        table = session.branch(run, rollout=0, position=13, samples=1).branches().query("forced_id.isna()")
    assert (table.text[0], table.reward[0]) == (" the answer[2]Done", 2)
    assert table.differs_at_turn.isna().all()


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ("pyton", "There is no environment 'pyton'"),
        ("nowhere.py", "Cannot load nowhere.py"),
        (add, "failed for problem 0: creating it raised TypeError.*give a list"),
        (lambda problem: 3, "returned 3, which has no `step"),
        ([lambda x: x], "cannot be described to a model"),
        ([add, add], "Two tools are called add"),
        (type("E", (Counter,), {"step": lambda self, text: 3}), "`step` returned 3"),
        (type("E", (Counter,), {"stop": [""]}), "`stop` must be a list of strings"),
        (3, "must be a built-in environment's name, a file"),
    ],
)
def test_a_wrong_environment_is_refused(play, environment, message):
    with pytest.raises(tw.InputError, match=message):
        play(environment)


def test_whole_rollouts_resume_and_an_edit_is_noticed(play, student, tmp_path):
    code = f"""
from pathlib import Path
from tests.scoring.games import Counter

class Flaky(Counter):
    def __init__(self, problem):
        self.told, self.name = 0, problem.question

    def reward(self):
        assert self.name == "a" or Path({str(tmp_path / "up")!r}).exists(), "down"
        return 1
"""
    (file := tmp_path / "game.py").write_text(code)
    options = {"environment": f"{file}:Flaky", "dataset": ["a", "b"], "output": tmp_path / "run.jsonl"}
    with pytest.warns(tw.TokenwinWarning, match="`reward` raised AssertionError: down"):
        assert len(play(**options).rollouts()) == 1
    (tmp_path / "up").touch()
    student.requests.clear()
    assert play(**options).rollouts().response.tolist() == [WHOLE] * 2
    assert len(student.sampling_requests) == 3
    with pytest.raises(tw.InputError, match="max_turns was 16 and is now 5"):
        play(**options, max_turns=5)
    file.write_text(code.replace("return 1", "return 2"))
    with pytest.raises(tw.InputError, match="environment changed"):
        play(**options)


def test_a_file_of_tools_from_the_shell_and_its_dry_run(capsys, serve, qwen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "q.jsonl").write_text('{"question": "Why?"}')
    (tmp_path / "tools.py").write_text(
        'from os.path import join\n\nasync def add(a: int, b: int):\n    """Sum.\n\n    Args:\n        a: x\n'
        '        b: y\n    """\n    open("ran", "w").close()\n    return {"sum": a + b}\n\ndef _own(): ...\n'
    )
    server = serve(qwen, script=by_turns(qwen, CALL + EOS, f"Oh{EOS}"))
    command = f"score --student {server.url} --dataset q.jsonl --environment tools.py".split()
    dry = run_command(capsys, *command, "--dry-run")
    assert (dry.code, '"name": "add"' in dry.stdout, (tmp_path / "ran").exists()) == (0, True, False)
    assert run_command(capsys, *command).code == 0
    assert '{"sum": 5}' in tw.load("run.parquet").rollouts().response[0]


def test_teachers_play_and_read_the_environments_feedback(play, serve, tiny_tokenizer):
    teacher = serve(script=asking(tiny_tokenizer, times=3), salt=1)
    run = play(teachers=[teacher.url], contexts=["feedback"], teacher_samples=1, top_logprobs=3)
    sample = run.branches().iloc[0]
    assert (sample.reward, sample.text) == (3, f"{ASKING}[1]{ASKING}[2]{ASKING}[3]Done{EOS}")
    assert "told 2" in decode(tiny_tokenizer, run.prompt_ids(0, context="feedback"))
    tokens = run.with_loss(tw.Loss(top_k=3)).tokens()
    assert (tokens.loss.isna() == (tokens.segment == "tool")).all()


def test_a_tools_output_is_not_special_to_another_tokenizer_either(play, serve, tmp_path):
    class Spells(Counter):
        def step(self, text):
            return (reply := super().step(text)) and EOS + reply

    other = write_tokenizer(tmp_path, merges=OTHER_MERGES)
    teacher = serve(other)
    run = play(Spells, teachers=[teacher.url])
    assert run.tokens().delta.notna().any()
    sent = teacher.scoring_requests[-1]["input_ids"]
    assert (decode(other, sent).count(EOS), sent.count(encode(other, EOS)[0])) == (4, 2)


def test_each_problem_may_have_its_own_tools(play, serve, qwen):
    class Own(Counter):
        def __init__(self, problem):
            self.told = 0
            self.tools = [{"name": "only_here"}] if problem.question == "What?" else []

    run = play(Own, student=serve(qwen, script=encode(qwen, f"No{EOS}")).url, dataset=["Why?", "What?"])
    assert ["only_here" in decode(qwen, run.prompt_ids(i, "self")) for i in (0, 1)] == [False, True]


@pytest.mark.filterwarnings("ignore:.*length limit")
def test_images_go_with_every_turn_and_count_towards_the_context(play, serve, tmp_path):
    folder = write_qwen_vl(tmp_path, weights=False)
    server = serve(folder, script=asking(folder))
    problem = tw.Problem([{"role": "user", "content": "<image>Why?"}], images=[picture("red", 280, 280)])
    with tw.connect(student=server.url, dataset=[problem], environment=Counter, teachers=["self"]) as session:
        run = session.score(contexts=["same_as_student"], teacher_samples=1)
        branched = session.branch(run, rollout=0, position=9, samples=1)
    assert run.rollouts().response[0] == WHOLE
    assert set(branched.branches().reward) == {2}
    assert {len(request["image_data"]) for request in server.sampling_requests} == {1}
    assert set(run.tokens().query("segment != 'tool'").winner) == {"tie"}

    class Long(Counter):
        def step(self, text):
            return "7" * 60

    # The observation would fit, if the image were one token and not 100.
    small = serve(folder, script=asking(folder), context_length=len(run.prompt_ids(0)) + 140)
    row = play(Long, student=small.url, dataset=[problem]).rollouts().iloc[0]
    assert (row.response, row.limit) == (ASKING, "tokens")


def test_the_slope_takes_the_environments_rewards(play, serve, tiny_tokenizer):
    scripts = itertools.cycle([asking(tiny_tokenizer, times) for times in (0, 1, 1)])
    server = serve(
        script=lambda ids: (
            asking(tiny_tokenizer, 0) if "[1]" in decode(tiny_tokenizer, ids) else next(scripts)
        )(ids)
    )
    contexts = ["same_as_student", {"hint": "Ask."}]
    run = play(
        student=server.url,
        dataset=[f"Why {i}?" for i in range(6)],
        n_samples_per_prompt=4,
        top_logprobs=3,
        contexts=contexts,
    )
    assert set(run.rollouts().reward) == {0, 1}
    slopes = tw.metrics(run).query("metric == 'reward_slope'").set_index("context").value
    assert np.isfinite(slopes["hint"])
    assert slopes["hint"] != 0
    assert tw.summary(run).n_tokens.tolist() == [run.rollouts().n_written.sum()] * 2


def test_a_probe_plays_once(student):
    with tw.connect(student=student.url, environment=Counter) as session:
        runs = [session.probe("Why?", hints={"a": hint}) for hint in ("Ask twice.", "Ask once.")]
    assert [run.rollouts().response[0] for run in runs] == [WHOLE] * 2
    assert len(student.sampling_requests) == 3


def test_a_teacher_may_call_tools_as_the_system_message_describes(play, serve, tiny_tokenizer, tmp_path):
    """The student's template shows no tools, and the teacher's has a syntax of its own."""
    coder = write_family(tmp_path, "qwen3_coder")
    student, teacher = (
        serve(folder, script=by_turns(folder, CALL + EOS, f"Oh{EOS}")) for folder in (tiny_tokenizer, coder)
    )
    run = play([add], student=student.url, teachers=[teacher.url], teacher_samples=1)
    assert "<tool_response>\n5\n</tool_response>" in run.branches().text[0]


def test_teachers_that_are_not_told_of_the_tools_are_warned_of(score, serve, qwen):
    models = {"student": serve(qwen, script=encode(qwen, f"No{EOS}")).url}
    without_tools = score(**models)
    with pytest.warns(tw.TokenwinWarning, match="list no tools"):
        score(**models, dataset=None, rollouts=without_tools, environment=[add], teacher_samples=1)


@pytest.mark.parametrize(
    ("turn", "warning"),
    [
        ("No", "called no tool in any of the 8 rollouts"),
        (CALL.replace("add", "sub"), "All 8 of the environment's replies were errors"),
        (CALL, None),
    ],
)
def test_tools_that_are_never_called_or_never_work_are_warned_of(play, serve, qwen, recwarn, turn, warning):
    play(
        [add],
        student=serve(qwen, script=by_turns(qwen, turn + EOS, f"Oh{EOS}")).url,
        dataset=list("abcdefgh"),
    )
    said = [str(w.message) for w in recwarn if "tool" in str(w.message)]
    assert [warning in text for text in said] == [True] * bool(warning)


@pytest.mark.parametrize(
    "reply",
    [
        lambda image: image,
        lambda image: [{"role": "user", "content": "<image>", "images": ["a.png"]}],
        lambda image: tw.Observation(
            [{"role": "user", "content": [{"type": "image_url", "image_url": "a"}]}]
        ),
    ],
)
def test_an_image_in_an_observation_is_refused(play, reply):
    class Draws(Counter):
        def step(self, text):
            return reply(picture("red", 28, 28))

    with pytest.raises(tw.InputError, match=r"returned an image.*can hold only text"):
        play(Draws)


def test_an_image_from_a_function_is_refused(play, serve, qwen):
    @functools.wraps(add)
    def draws(a, b):
        return {"plot": Image.new("RGB", (28, 28))}

    with pytest.raises(tw.InputError, match="The tool add returned an image"):
        play([draws], student=serve(qwen, script=by_turns(qwen, CALL + EOS, f"Oh{EOS}")).url)


def test_feedback_that_functions_cannot_give_is_refused_before_sampling(play, student):
    with pytest.raises(tw.InputError, match="feedback"):
        play([add], contexts=["feedback"])
    assert not student.sampling_requests


def test_the_students_and_the_teachers_rewards_are_on_one_scale(play, serve, tiny_tokenizer):
    """The student's 1 is not a pass where the environment gave a teacher 3."""
    student, teacher = (serve(script=asking(tiny_tokenizer, times), salt=times) for times in (1, 3))
    run = play(student=student.url, teachers=[teacher.url], teacher_samples=1, right_above=2)
    assert (run.rollouts().reward[0], run.rollouts().right[0]) == (1, False)
