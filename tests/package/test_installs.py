"""What must work in every install: the wheel, a git URL, and the oldest versions that are declared."""

import pytest

import tokenwin as tw
from tests.fakes.sglang import FakeSGLang
from tests.fakes.tiny import EOS, encode

pytestmark = pytest.mark.package

SCORE = """
import sys, tokenwin as tw
run = tw.score(student=sys.argv[1], teachers=["self"], contexts=["same_as_student"], dataset=["Why?"])
print(len(run))
"""


@pytest.fixture(params=["newest", "from_git", "oldest"])
def installed(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def server(tiny_tokenizer):
    with FakeSGLang(tiny_tokenizer, script=encode(tiny_tokenizer, r"\boxed{7}" + EOS)) as server:
        yield server


def test_it_stands_alone_without_torch(installed):
    assert installed.run("tokenwin", "--version").stdout == f"tokenwin {tw.__version__}\n"
    assert installed.python("import tokenwin; print(tokenwin.__file__)").stdout.startswith(
        str(installed.folder)
    )
    assert "No module named 'torch'" in installed.python("import torch", code=1).stderr


def test_the_sample_needs_no_model_and_no_network(installed):
    done = installed.run("tokenwin", "plot", "--sample", "--output", "sample.html")
    assert (f"{len(tw.sample())} rollouts" in done.stdout, done.stderr) == (True, "")
    done = installed.python("import tokenwin as tw; print(len(tw.sample().tokens()))")
    assert (int(done.stdout), done.stderr) == (len(tw.sample().tokens()), "")


def test_it_scores_grades_plots_and_reports(installed, server):
    done = installed.run(
        "tokenwin", "score", "--student", server.url, "--teacher", "self", "--max-problems", 2
    )
    assert "run.parquet: 2 rollouts (1 right, 1 wrong)" in done.stdout
    assert all(line.startswith(("No data set", "sampled ")) for line in done.stderr.splitlines()), done.stderr
    assert tw.load(installed.folder / "run.parquet").tokens().delta.notna().all()

    assert installed.run("tokenwin", "plot", "--output", "page.html").stderr == ""
    assert "plotly.js" in (installed.folder / "page.html").read_text(encoding="utf-8")

    done = installed.run("tokenwin", "report", "run.parquet")
    assert ("answer_only" in done.stdout, done.stderr) == (True, "")


def test_scoring_from_python_does_not_complain_of_torch(installed, server):
    done = installed.python(SCORE, server.url)
    assert done.stdout == "1\n"
    assert "torch" not in done.stderr.lower()
