"""What the wheel holds, and what a user with no extras is told."""

import sys
from zipfile import ZipFile

import pytest

from tests.package.environment import CHECKOUT, run

pytestmark = pytest.mark.package

USERS_CODE = """\
import tokenwin as tw
reveal_type(tw.sample().last(3))
tw.load("run.parquet").last("three")
tw.smaple()
"""


def test_the_wheel_holds_the_data_files_and_nothing_but_the_package(wheel):
    with ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    static = {
        f"tokenwin/views/explorer/static/{path.name}"
        for path in (CHECKOUT / "tokenwin/views/explorer/static").iterdir()
    }
    data = {
        "tokenwin/py.typed",
        "tokenwin/inputs/sample_data/run.parquet",
        "tokenwin/inputs/sample_data/360M.parquet",
        "tokenwin/inputs/sample_data/training.parquet",
        "tokenwin/inputs/sample_data/images.parquet",
        "tokenwin/inputs/problem_sets/bundled.jsonl",
        "tokenwin/views/passages/passage.tex.jinja",
    }
    assert {name for name in names if not name.endswith(".py")} == static | data
    assert all(name.startswith("tokenwin/") for name in names)


def test_each_missing_extra_names_its_install_command(newest, tiny_tokenizer):
    def refusal(*arguments):
        stderr = newest.run("tokenwin", *arguments, code=2).stderr
        assert "Traceback" not in stderr
        return stderr

    score = ("score", "--student", tiny_tokenizer, "--teacher", "self", "--output", "refused.parquet")
    assert 'pip install ".[local]"' in refusal(*score)
    assert 'pip install ".[datasets]"' in refusal(*score, "--dataset", "openai/gsm8k:main@test")
    assert 'pip install ".[images]"' in refusal("plot", "--sample", "--output", "heatmap.png")
    explore = newest.python("import tokenwin as tw; tw.explore(tw.sample())", code=1)
    assert 'pip install ".[notebook]"' in explore.stderr


def test_a_users_mypy_sees_through_the_lazy_imports(newest, tmp_path):
    (tmp_path / "user.py").write_text(USERS_CODE)
    mypy = (sys.executable, "-m", "mypy", "--python-executable", newest.bin / "python")
    revealed, wrong_type, misspelt, _ = run(*mypy, "user.py", code=1, cwd=tmp_path).stdout.splitlines()
    assert 'Revealed type is "tokenwin.run.run.Run"' in revealed
    assert 'incompatible type "str"; expected "int"' in wrong_type
    assert 'no attribute "smaple"' in misspelt
