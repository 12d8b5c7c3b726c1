"""The environment `python`, from a scripted model to the report."""

import shutil

import pytest

import tokenwin as tw
from tests.bubblewrap import need_sandbox
from tests.fakes.tiny import EOS, decode, encode
from tokenwin.errors import InputError
from tokenwin.scoring.environments import sandbox

pytestmark = [pytest.mark.usefixtures("no_probes"), pytest.mark.filterwarnings("ignore:No file is named")]
WRONG, RIGHT = "```python\nimport nothing\n```", "```python\n6 * 7\n```"
TURNS = [f"Try\n{WRONG}", f"Oh\n{RIGHT}", "Done"]


@pytest.fixture
def student(serve, tiny_tokenizer):
    """It would make up the output, if nothing stopped it."""

    def script(ids):
        *answered, last = decode(tiny_tokenizer, ids).rpartition("assistant\n")[2].split("```output")
        begun = last.partition("```\n")[2] if answered else last
        rest = "" if len(answered) == 2 else "\n```output\nmade up\n```"
        return encode(tiny_tokenizer, TURNS[len(answered)].removeprefix(begun) + rest + EOS)

    return serve(script=script)


def test_an_episode_reaches_the_report(score, tmp_path):
    need_sandbox()
    score(dataset=["Why?"], environment="python", output=tmp_path / "run.parquet")
    run = tw.load(tmp_path / "run.parquet")
    assert run.rollouts().response[0] == (
        f'{TURNS[0]}\n```output\nTraceback (most recent call last):\n  File "<code>", line 1, in <module>\n'
        "    import nothing\nModuleNotFoundError: No module named 'nothing'\n```\n"
        f"{TURNS[1]}\n```output\n42\n```\nDone{EOS}"
    )
    written = run.tokens().query("segment != 'tool'")
    counts, sizes = tw.breakdown(run, "tool").set_index("group").n_tokens, written.groupby("turn").size()
    assert (counts["after error"], counts["after success"]) == (sizes[1], sizes[2])
    assert counts["prose"] == len("Try\nOh\nD") + len(["on", "e"])  # the tiny tokenizer's only merge here
    assert counts["tool call"] == len(written) - counts["prose"] - 1


def test_without_bubblewrap_nothing_is_sampled(score, student, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    with pytest.raises(InputError, match="only in a sandbox"):
        score(environment="python")
    assert not student.sampling_requests


def test_no_code_runs_unless_it_was_asked_for(score, monkeypatch):
    ran = []
    monkeypatch.setattr(sandbox, "run", lambda *arguments: ran.append(arguments))
    assert "made up" in score().rollouts().response[0]
    assert not ran
