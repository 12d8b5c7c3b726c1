"""The `page` fixture drives a real browser and notices errors on the page."""

import subprocess
import sys
from pathlib import Path

import pytest

PAGES = """
import pytest

@pytest.mark.parametrize("script", ["", "console.error('logged')", "throw new Error('thrown')"])
def test_page(page, script):
    page.set_content(f"<p>shown</p><script>{script}</script>")
    assert page.inner_text("p") == "shown"
"""
LATER_MODULE = """
import asyncio

def test_asyncio_still_runs():
    assert asyncio.run(asyncio.sleep(0, "ran")) == "ran"
"""


@pytest.mark.slow
def test_page_errors_fail_a_test_and_later_modules_can_use_asyncio(tmp_path):
    (tmp_path / "test_1.py").write_text(PAGES)
    (tmp_path / "test_2.py").write_text(LATER_MODULE)
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "--tb=short", tmp_path]
    output = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True).stdout
    assert "4 passed, 2 errors" in output
    assert "E     logged" in output
    assert "E     Error: thrown" in output
