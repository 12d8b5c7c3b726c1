"""An edited reward or hint function never leaves its old values standing, and an unchanged one resumes."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest

import tokenwin as tw
from tokenwin.scoring.function_digests import hint_digest, reward_digest
from tokenwin.scoring.functions import find_function

pytestmark = pytest.mark.usefixtures("no_probes")

MINE = """
import re
from {shared} import scale

WORDS = {{"alpha", "beta", "gamma"}}
LIMITS = {{"most": 3}}
LIMITS["least"] = 1
DIGITS = re.compile("[0-9]")

class Judge:
    bonus = 0.25
    def rate(self, text): return self.bonus

def helper(text):
    return len(DIGITS.findall(text)) + (text in WORDS) + (text in {{"x", "y", "z"}}) + LIMITS["least"]

def reward(response, problem, weight=7):
    return scale(helper(response)) * weight + Judge().rate(response) + 0.5

def unused(): return "spare"
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    for name in ("mine", "beside_mine"):
        sys.modules.pop(name, None)


def write_mine(old="", new=""):
    Path("mine.py").write_text(MINE.format(shared="beside_mine").replace(old, new))
    Path("beside_mine.py").write_text("def scale(x): return 2 * x".replace(old, new))
    for name in ("mine", "beside_mine"):
        sys.modules.pop(name, None)


def as_in_a_notebook():
    find_function("mine.py:reward")  # which puts the folder on the path
    exec(compile(Path("mine.py").read_text(), "<cell>", "exec"), namespace := {"__name__": "__main__"})
    return namespace["reward"]


WAYS = {
    "file": lambda: reward_digest("mine.py:reward"),
    "module": lambda: reward_digest("mine:reward"),
    "imported": lambda: reward_digest(functools.partial(find_function("mine:reward"))),
    "notebook": lambda: reward_digest(as_in_a_notebook()),
    "hint": lambda: hint_digest(find_function("mine.py:reward")),
}


@pytest.mark.parametrize("way", WAYS)
def test_what_counts_as_an_edit(way):
    def digest_after(*edit):
        write_mine(*edit)
        return WAYS[way]()

    edits = [("0.5", "0.6"), ("=7", "=8"), ("beta", "delta"), ("] = 1", "] = 2"), ("0-9", "0-8")]
    edits += [("0.25", "0.35"), ("len(", "bool("), ("2 * x", "3 * x")]
    assert len({digest_after(), *(digest_after(*edit) for edit in edits)}) == 1 + len(edits)
    assert digest_after() == digest_after("spare", "other") == digest_after("\ndef", "\n\n# Why.\ndef")


def test_closures_partials_and_objects_count_with_their_values():
    def closure(value):
        return lambda response, problem: value

    def plain(response, problem, value):
        return value

    class Judge:
        def __init__(self, value):
            self.value = value

        def __call__(self, response, problem):
            return self.value

    for make in (closure, Judge, lambda v: Judge(v).__call__, lambda v: functools.partial(plain, value=v)):
        assert reward_digest(make([1])) == reward_digest(make([1])) != reward_digest(make([2]))


def test_a_digest_is_the_same_in_every_process():
    write_mine()
    code = """
import runpy
from tokenwin.scoring.function_digests import hint_digest, reward_digest
print(reward_digest("mine:reward"), hint_digest(runpy.run_path("mine.py")["reward"]))
"""
    root = str(Path(tw.__file__).parents[1])
    environments = (os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": root} for seed in "12")
    first, second = (subprocess.check_output([sys.executable, "-c", code], env=env) for env in environments)
    assert first == second != b""


def reward_of(expression):
    Path("grade.py").write_text(f"def reward(response, problem): return {expression}")
    return "grade.py:reward"


CRASHES_ON_ONE = "(1, 'old') if problem.question == 'Why?' else 1 / 0"


@pytest.mark.slow
def test_a_finished_run_is_refused_after_an_edit_and_can_be_graded_again(score):
    score(reward=reward_of(1), output="run.parquet")
    with pytest.raises(tw.InputError, match=r'the reward function was edited.*rollouts="run\.parquet"'):
        score(reward=reward_of(2), output="run.parquet")
    for value in (2, 3):
        again = tw.score(rollouts="run.parquet", reward=reward_of(value), output="again.parquet")
        assert again.rollouts().reward.tolist() == [value] * 2


def test_a_function_that_crashed_is_fixed_and_grades_everything(score, student, capsys):
    options = {"output": "run.parquet", "teacher_samples": 1}
    with pytest.warns(tw.TokenwinWarning, match="2 grades missing"):
        score(reward=reward_of(CRASHES_ON_ONE), **options)
    student.requests = []
    records = score(reward=reward_of(2), **options)._records
    assert [(r.reward, r.feedback, r.teacher_samples[0].reward) for r in records] == [(2, None, 2)] * 2
    assert "the reward function was edited" in capsys.readouterr().err
    assert len(student.requests) == 2  # the teacher's own answers
    score(reward=reward_of(2), **options)
    assert "already complete" in capsys.readouterr().err


def test_a_fixed_function_grades_everything_in_place(score):
    score(output="run.parquet")
    options = {"rollouts": "run.parquet", "output": "run.parquet"}
    with pytest.warns(tw.TokenwinWarning, match="1 grade missing"):
        tw.score(reward=reward_of(CRASHES_ON_ONE), **options)
    assert tw.score(reward=reward_of(2), **options).rollouts().reward.tolist() == [2, 2]


@pytest.mark.parametrize("arguments", ["problem", "problem, rollout"])
def test_an_edited_hint_is_another_setting(score, student, arguments):
    def hinted(text):
        Path("hint.py").write_text(f"def hint({arguments}): return {text!r}")
        return score(contexts=["mine=hint.py:hint"], output="run.parquet")

    hinted("So,")
    student.requests = []
    hinted("So,")
    with pytest.raises(tw.InputError, match=r"other settings: .*mine"):
        hinted("Well,")
    assert not student.requests


def test_a_hint_that_crashed_is_fixed_and_no_sample_is_lost(score, student):
    def hinted(expression, **options):
        Path("hint.py").write_text(f"def hint(problem, rollout): return {expression}")
        return score(contexts=["mine=hint.py:hint"], output="run.parquet", concurrency=1, **options)

    questions = ["Why?", "How?", "Who?", "When?", "Where?"]
    with pytest.warns(tw.TokenwinWarning, match="ZeroDivisionError"):
        hinted("1 / 0 if problem.question == 'Where?' else 'So,'", dataset=questions)
    records = hinted("'Well,'", dataset=questions)._records
    assert [record.scores[1].prompts[0].text[-5:] for record in records] == ["Well,"] * 5
    assert len(student.sampling_requests) == 5
    with pytest.raises(tw.InputError, match="another version of the context's function"):
        hinted("'Now,'", rollouts="run.parquet", dataset=None)


REMEMBERS = """
import time
SEEN, LOADED = {}, time.time()

def hint(problem, rollout):
    SEEN.setdefault(problem.question, LOADED)
    return "So,"
"""


@pytest.mark.parametrize("named", ["mine.py:hint", "mine:hint", None])
def test_what_a_hint_remembers_is_no_edit(score, student, capsys, named):
    Path("mine.py").write_text(REMEMBERS)
    contexts = {"mine": named or find_function("mine.py:hint")}
    for _ in range(2):
        score(contexts=contexts, output="run.parquet")
    assert "already complete" in capsys.readouterr().err
    student.requests = []
    score(contexts=contexts, rollouts="run.parquet", dataset=None, output="again.parquet")
    assert not student.requests


def test_a_helper_that_is_edited_but_not_loaded_anew_is_the_old_one(score, capsys):
    Path("mine.py").write_text("from beside_mine import word\ndef hint(problem, rollout): return word()")
    Path("beside_mine.py").write_text("def word(): return 'So,'")
    options = {"contexts": ["mine=mine.py:hint"], "output": "run.parquet"}
    score(**options)
    Path("beside_mine.py").write_text("def word(): return 'Well,'")
    score(**options)
    assert "already complete" in capsys.readouterr().err
    del sys.modules["beside_mine"]
    with pytest.raises(tw.InputError, match="was edited"):
        score(**options)


def test_an_edited_template_in_a_hints_file_is_seen(score):
    def hinted(text):
        template = f"import jinja2\nTEXT = jinja2.Template({text!r})"
        Path("hint.py").write_text(f"{template}\ndef hint(problem, rollout): return TEXT.render()")
        score(contexts=["mine=hint.py:hint"], output="run.parquet")

    hinted("So,")
    with pytest.raises(tw.InputError, match="was edited"):
        hinted("Well,")


def test_a_set_of_objects_has_one_digest_in_every_process():
    code = """
from dataclasses import make_dataclass
from tokenwin.scoring.function_digests import reward_digest
Rule = make_dataclass("Rule", ["word"], frozen=True)
RULES = {*map(Rule, "abcdef"), *map(frozenset, ["gh", "ij", "kl"])}
print(reward_digest(lambda response, problem: len(RULES)))
"""
    root = str(Path(tw.__file__).parents[1])
    environments = (os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": root} for seed in "12")
    first, second = (subprocess.check_output([sys.executable, "-c", code], env=env) for env in environments)
    assert first == second != b""


@pytest.mark.parametrize(
    "cell",
    [
        "from beside_mine import amount\ndef reward(*_): return amount()",
        "import beside_mine\ndef reward(*_): return beside_mine.AMOUNT",
        "def reward(*_):\n    from beside_mine import AMOUNT\n    return AMOUNT",
    ],
)
def test_a_session_sees_an_edit_to_a_module_that_a_notebooks_reward_uses(student, monkeypatch, cell):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.syspath_prepend(os.getcwd())
    Path("beside_mine.py").write_text("AMOUNT = 1\ndef amount(): return AMOUNT")
    exec(compile(cell, "<cell>", "exec"), namespace := {"__name__": "__main__"})
    with tw.connect(student=student.url, dataset=["Why?"], reward=namespace["reward"]) as session:
        assert session.score(output="run.parquet").rollouts().reward.tolist() == [1]
        Path("beside_mine.py").write_text("AMOUNT = 20\ndef amount(): return AMOUNT")
        assert session.score().rollouts().reward.tolist() == [20]
        with pytest.raises(tw.InputError, match="the reward function was edited"):
            session.score(output="run.parquet")
