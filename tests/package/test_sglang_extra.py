"""The tests of prompts, run again with the transformers that the `sglang` extra brings."""

import shutil

import pytest

from tests.package.environment import CHECKOUT, Environment

pytestmark = pytest.mark.package

# SGLang pins this version, which garbles some tokenizers, and hands Mistral's to mistral_common.
BROUGHT = ("transformers==5.19.0", "mistral_common")
TESTS = (
    "scoring/test_contexts.py",
    "scoring/test_dates.py",
    "scoring/test_families.py",
    "scoring/test_thinking.py",
    "scoring/test_turns.py",
    "text/test_chat.py",
    "text/test_formats.py",
    "text/test_spelling.py",
)


def test_the_tests_of_prompts_pass(tmp_path, wheel):
    environment = Environment(tmp_path)
    environment.install(wheel, *BROUGHT, "hypothesis", "playwright", "pytest")
    environment.install("--no-deps", "trl>=1.20")  # for its chat templates
    # A copy, since pytest would put the checkout on the import path.
    shutil.copytree(CHECKOUT / "tests", tmp_path / "tests", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(CHECKOUT / "docs", tmp_path / "docs")
    shutil.copy(CHECKOUT / "pyproject.toml", tmp_path)
    done = environment.run("pytest", "--quiet", "--tb=short", *(f"tests/{name}" for name in TESTS))
    assert "skipped" not in done.stdout
