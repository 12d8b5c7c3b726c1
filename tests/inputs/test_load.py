"""`load` opens finished and unfinished runs."""

import os

import pytest

from tests.builders import rollout, run
from tokenwin.errors import InputError, TokenwinWarning
from tokenwin.inputs.load import load
from tokenwin.run.journal import Journal, journal_path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl"


def start_journal(path, *records):
    with Journal(journal_path(path)) as journal:
        journal.start('{"seed": 1}')
        for record in records:
            journal.add(record.rollout, record)


def test_a_saved_run_opens_with_its_provenance(path, monkeypatch):
    monkeypatch.setenv("HOME", str(path.parent))
    run(rollout(3, provenance='{"seed": 1}')).save("~/run.jsonl")
    assert path.exists()
    assert load("~/run.jsonl").provenance == {"seed": 1}


@pytest.mark.parametrize("name", ["run.jsonl", "run.jsonl.journal"])
def test_an_unfinished_run_opens_from_its_journal(path, name):
    start_journal(path, rollout(4), rollout(2))
    with pytest.warns(TokenwinWarning, match="not finished.*2 rollouts"):
        unfinished = load(path.with_name(name))
    assert (list(unfinished.rollouts().rollout), unfinished.provenance) == ([2, 4], {"seed": 1})


def test_a_finished_file_comes_before_later_work_and_says_so(path):
    run(rollout(0)).save(path)
    start_journal(path, rollout(0), rollout(1))
    with pytest.warns(TokenwinWarning, match=r"open .*run\.jsonl\.journal"):
        assert len(load(path)) == 1


def test_a_journal_with_nothing_finished_says_so(path):
    start_journal(path)
    with pytest.raises(InputError, match="no rollouts yet"):
        load(path)


def test_two_runs_joined_in_one_file_are_refused(path):
    run(rollout(0), rollout(1)).save(path)
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(InputError, match="rollout 0 2 times"):
        load(path)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "does not exist"),
        (lambda path: path.write_text("\n"), "holds no rollouts"),
        (lambda path: path.write_text('{"question": "Why?"}'), "not a tokenwin run"),
        (lambda path: path.write_bytes(bytes(range(256))), "not a tokenwin run"),
        (os.mkdir, "holds no .parquet or .jsonl file"),
        (os.mkfifo, "not an ordinary file"),
    ],
)
def test_anything_else_is_bad_input(path, make, message):
    make(path)
    with pytest.raises(InputError, match=message):
        load(path)
