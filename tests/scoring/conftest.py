"""Fake servers with the tiny tokenizer, and `tw.score` with small defaults."""

from contextlib import ExitStack

import pytest

import tokenwin as tw
from tests.fakes.sglang import FakeSGLang
from tests.fakes.tiny import EOS, encode


@pytest.fixture
def serve(tiny_tokenizer):
    """Starts a server. Unless told otherwise, it answers every prompt with "The answer" and EOS."""
    with ExitStack() as stack:

        def start(folder=tiny_tokenizer, **options):
            options.setdefault("script", encode(tiny_tokenizer, "The answer" + EOS))
            return stack.enter_context(FakeSGLang(folder, **options))

        yield start


@pytest.fixture
def no_probes(monkeypatch, no_fingerprints):
    """For tests that count or break requests: none is sent for the noise floor or a fingerprint."""

    async def nothing(plan):
        return {}

    monkeypatch.setattr("tokenwin.scoring.output.completing.run_trial_passes", nothing)


@pytest.fixture
def student(serve):
    return serve()


@pytest.fixture
def score(student):
    """The default problems have no answer, which spares starting a grader."""
    defaults = {
        "student": student.url,
        "teachers": ["self"],
        "contexts": ["same_as_student"],
        "dataset": ["Why?", "What is it?"],
        "retries": 0,
    }
    return lambda **options: tw.score(**defaults | options)
