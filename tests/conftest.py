"""Fixtures for all tests: tiny model folders and a real browser."""

from collections.abc import Iterator
from pathlib import Path

import pytest
from filelock import FileLock
from playwright.sync_api import Browser, Page, expect, sync_playwright

from tests.browser import find_chromium
from tests.fakes.models import write_model, write_tokenizer
from tests.fakes.vision import write_qwen_vl, write_smol_vlm


def pytest_make_parametrize_id(val: object, argname: str) -> str | None:
    """An archive holds the time of day, and every worker must give a test the same name."""
    return argname if isinstance(val, bytes) and val.startswith((b"\x1f\x8b", b"PK")) else None


@pytest.fixture
def in_parts(monkeypatch: pytest.MonkeyPatch) -> None:
    """Every file is read as a large one is: by its index, a few rollouts at a time, with nothing kept."""
    monkeypatch.setattr("tokenwin.run.stored.SMALL_BYTES", 0)
    monkeypatch.setattr("tokenwin.run.stored.CACHE_BYTES", 0)
    monkeypatch.setattr("tokenwin.run.store.LARGE_JSONL_BYTES", 0)
    monkeypatch.setattr("tokenwin.run.parquet._ROWS_PER_GROUP", 3)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder that transformers can load and run. Shared, so do not change it."""
    return write_model(tmp_path_factory.mktemp("models") / "tiny-model")


@pytest.fixture(scope="session")
def tiny_tokenizer(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The same folder without weights: enough for a fake server, and needs no torch."""
    return write_tokenizer(tmp_path_factory.mktemp("models") / "tiny-tokenizer")


@pytest.fixture(scope="session")
def tiny_qwen_vl(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return write_qwen_vl(tmp_path_factory.mktemp("models") / "tiny-qwen-vl")


@pytest.fixture(scope="session")
def seeing_tokenizer(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The same without weights, for a fake server that sees images."""
    return write_qwen_vl(tmp_path_factory.mktemp("models") / "seeing-tokenizer", weights=False)


@pytest.fixture(scope="session")
def tiny_smol_vlm(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return write_smol_vlm(tmp_path_factory.mktemp("models") / "tiny-smol-vlm")


@pytest.fixture(scope="session")
def chromium_path(tmp_path_factory: pytest.TempPathFactory) -> str:
    """Locked, so that only one of several workers installs it."""
    with FileLock(tmp_path_factory.getbasetemp().parent / "chromium.lock"), sync_playwright() as playwright:
        return find_chromium(playwright)


@pytest.fixture(scope="module")
def browser(chromium_path: str) -> Iterator[Browser]:
    """One per module: while Playwright is started its event loop makes `asyncio.run` fail."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path)
        yield browser
        browser.close()


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """A fresh page. An uncaught exception or a console error on it fails the test."""
    errors = []
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    page.set_default_timeout(60_000)
    expect.set_options(timeout=30_000)
    page.on("pageerror", lambda error: errors.append(error.stack or error.message))
    page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
    yield page
    if not page.is_closed():
        page.evaluate("0")  # events are delivered only during a call
    page.context.close()
    assert not errors, "The page reported errors:\n" + "\n".join(errors)


@pytest.fixture
def no_fingerprints(monkeypatch):
    """For tests whose server acts on the order of its requests."""

    async def nothing(plan):
        return {}

    monkeypatch.setattr("tokenwin.scoring.output.earlier.measure", nothing)
