"""Every test in this folder is marked `live`, and may ask for two real SGLang servers."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.live.servers import running_servers


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.live)


@pytest.fixture(scope="session")
def sglang_servers(tmp_path_factory: pytest.TempPathFactory) -> Iterator[tuple[str, ...]]:
    """The URLs of two servers of SmolLM2-135M-Instruct. An id outside the vocabulary would end one."""
    if given := os.environ.get("TOKENWIN_TEST_SERVERS"):
        urls = tuple(url.strip().rstrip("/") for url in given.split(","))
        if len(urls) != 2 or not all(url.startswith(("http://", "https://")) for url in urls):
            pytest.fail(f"TOKENWIN_TEST_SERVERS must be two http URLs with a comma between, not {given!r}.")
        yield urls
    else:
        with running_servers(2, tmp_path_factory.mktemp("sglang")) as urls:
            yield urls
