"""The quicker torch-free tests, run again with the oldest versions that pyproject.toml declares."""

import shutil

import pytest

from tests.package.environment import CHECKOUT

pytestmark = pytest.mark.package

TESTS = (
    "analysis/test_report.py",
    "analysis/test_tables.py",
    "backends/test_sglang.py",
    "cli/test_app.py::test_bash_completes_commands_and_flags",
    "inputs/test_eval_jsonl.py",
    "inputs/test_problems.py",
    "inputs/test_rows.py",
    "run",
    "text/test_tokenizer.py",
    "views/test_charts.py::test_each_chart_draws_its_table",
    "views/test_page.py::test_bins_hold_the_mean_delta_and_a_click_shows_the_coloured_text",
)


def test_the_suite_passes(oldest):
    oldest.install("duckdb", "hypothesis", "playwright", "pytest")
    # A copy, since pytest would put the checkout on the import path.
    shutil.copytree(CHECKOUT / "tests", oldest.folder / "tests", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(CHECKOUT / "docs", oldest.folder / "docs")
    shutil.copy(CHECKOUT / "pyproject.toml", oldest.folder)
    needs_torch = "--ignore=tests/run/test_gradients.py"
    oldest.run("pytest", "--quiet", "--tb=short", needs_torch, *(f"tests/{name}" for name in TESTS))
