"""For tests of prompts, which need answers but not the second that a grader takes to start."""

import pytest

from tokenwin.run.journal import Grade
from tokenwin.scoring.grading import Graders


@pytest.fixture
def ungraded(monkeypatch):
    async def grade(*args, **reading):
        return Grade(0.0, None)

    monkeypatch.setattr(Graders, "grade", grade)
