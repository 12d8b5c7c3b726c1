"""An output that exists already is completed, left alone or refused, and never harmed."""

import contextlib
import os

import filelock
import pytest
from aiohttp import web

import tokenwin as tw
from tests.fakes.sglang import is_scoring
from tests.fakes.tiny import decode
from tokenwin import files


@pytest.fixture(params=["run.parquet", "run.jsonl"])
def output(request, tmp_path):
    return tmp_path / request.param


@pytest.mark.usefixtures("no_probes")
def test_the_same_settings_do_nothing(score, serve, output):
    first, saved, moved = score(output=output), output.read_bytes(), serve()
    not_settings = {"concurrency": 1, "retries": 2, "timeout": 9, "score_chunk_tokens": 1}
    again = score(output=output, student=moved.url, **not_settings)
    assert not moved.requests
    assert again.tokens().equals(first.tokens())
    assert output.read_bytes() == saved
    assert list(output.parent.iterdir()) == [output]


@pytest.mark.usefixtures("no_probes")
def test_the_same_settings_fill_only_the_gaps(score, student, serve, tiny_tokenizer, output):
    def failing_on(word):
        return lambda request, _: (
            web.Response(status=400) if word in decode(tiny_tokenizer, request["input_ids"]) else None
        )

    student.tamper, teacher = failing_on("Why"), serve(salt=1, tamper=failing_on("How"))
    options = {"teachers": [teacher.url], "dataset": ["Why?", "How?", "Who?"]}
    with pytest.warns(tw.TokenwinWarning, match="1 (rollout|score) missing"):
        score(output=output, **options)
    for server in (student, teacher):
        server.tamper, server.requests = None, []
    filled = score(output=output, **options)
    assert (len(student.sampling_requests), len(student.scoring_requests), len(teacher.requests)) == (1, 1, 2)
    assert filled.tokens().equals(score(**options).tokens())


@pytest.mark.usefixtures("no_probes")
def test_a_failed_run_goes_on_from_its_journal(score, student, output):
    student.tamper = lambda request, _: web.Response(status=401) if is_scoring(request) else None
    with pytest.raises(tw.TokenwinError, match="key"):
        score(output=output, dataset=["Why?"])
    assert not output.exists()
    student.tamper = None
    with pytest.raises(tw.InputError, match="journal holds a run with other settings"):
        score(output=output, dataset=["How?"])
    assert score(output=output, dataset=["Why?"]).tokens().delta.tolist() == [0, 0, 0]
    assert len(student.sampling_requests) == 1
    assert list(output.parent.iterdir()) == [output]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"temperature": 0.5}, "temperature was 1.0 and is now 0.5"),
        ({"seed": 3}, "seed was 0 and is now 3"),
        ({"dataset": ["Why?", "How?"]}, "problems changed"),
        ({"teachers": ["self", "again=self"]}, "teachers.again is new"),
        ({"teacher_thinking": "off"}, "enable_thinking"),
    ],
)
def test_other_settings_are_refused_by_name(score, tmp_path, change, named):
    output = tmp_path / "run.parquet"
    score(output=output)
    saved = output.read_bytes()
    with pytest.raises(tw.InputError, match=f"{named}.*overwrite=True"):
        score(output=output, **change)
    assert output.read_bytes() == saved
    assert list(tmp_path.iterdir()) == [output]


def test_another_precision_is_refused_too(score, student, output):
    score(output=output)
    student.dtype = "bfloat16"
    with pytest.raises(tw.InputError, match="dtype was float32 and is now bfloat16"):
        score(output=output)


def test_new_weights_are_other_settings(score, student, output):
    score(output=output)
    student.engine.weight_version = "step-2"
    with pytest.raises(tw.InputError, match="weight_version was default and is now step-2"):
        score(output=output)


def test_overwrite_replaces_a_run_only_once_the_new_one_is_done(score, student, output):
    score(output=output)
    student.tamper = lambda request, reply: web.Response(status=400)
    with pytest.raises(tw.TokenwinError, match="No rollout could be sampled"):
        score(output=output, dataset=["How?"], overwrite=True)
    assert len(tw.load(output)) == 2
    student.tamper = None
    score(output=output, dataset=["How?"], overwrite=True)
    assert tw.load(output).rollouts().question.tolist() == ["How?"]


@pytest.mark.parametrize("content", [b'{"question": "Why?"}\n', b"\xff\x00notes", b"PAR1 and no more", b"\n"])
def test_a_foreign_file_is_unharmed(score, output, content):
    output.write_bytes(content)
    with pytest.raises(tw.InputError, match="is not a run"):
        score(output=output)
    assert output.read_bytes() == content
    assert list(output.parent.iterdir()) == [output]


def test_two_runs_cannot_write_one_output(score, output):
    with filelock.FileLock(f"{output}.lock"), pytest.raises(tw.InputError, match="Another process"):
        score(output=output)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_nor_can_they_through_a_link(score, output, link):
    score(output=output)
    link(output, other := output.with_stem("other"))
    with files.locked(output), pytest.raises(tw.InputError, match="Another process"):
        score(rollouts=other, output=other, dataset=None)


@pytest.fixture
def stop_at_the_last_score(student, tiny_tokenizer, no_probes):
    def stop(request, reply):
        if is_scoring(request) and "What is it?" in decode(tiny_tokenizer, request["input_ids"]):
            return web.Response(status=401)
        return None

    @contextlib.contextmanager
    def stopped():
        student.tamper = stop
        with pytest.raises(tw.TokenwinError, match="key"):
            yield
        student.tamper = None

    return stopped


def test_a_link_and_its_file_share_one_journal(score, student, output, stop_at_the_last_score):
    (link := output.with_stem("link")).symlink_to(output)
    with stop_at_the_last_score():
        score(output=link, concurrency=1)
    for name in (link, output):
        with pytest.warns(tw.TokenwinWarning, match="is not finished"):
            assert len(tw.load(name)) == 2
    score(output=output)
    assert len(student.sampling_requests) == 2
    assert set(output.parent.iterdir()) == {output, link}


def test_one_bad_byte_in_the_header_costs_nothing(score, student, output, stop_at_the_last_score, capsys):
    with stop_at_the_last_score():
        score(output=output, concurrency=1)
    journal = output.with_name(output.name + ".journal")
    journal.write_bytes(journal.read_bytes().replace(b"settings", b"sextings", 1))
    assert score(output=output).tokens().delta.tolist() == [0] * 6
    assert "journal is damaged in 1 place" in capsys.readouterr().err
    assert len(student.sampling_requests) == 2


def test_a_journal_with_a_damaged_header_is_kept_and_can_be_read(score, output, stop_at_the_last_score):
    with stop_at_the_last_score():
        score(output=output, concurrency=1)
    journal = output.with_name(output.name + ".journal")
    journal.write_bytes(damaged := journal.read_bytes().replace(b"settings", b"sextings"))
    with pytest.raises(tw.InputError, match=r"is damaged.*tokenwin convert"):
        score(output=output)
    assert journal.read_bytes() == damaged
    with pytest.warns(tw.TokenwinWarning, match="damaged in 1 place|is not finished"):
        assert len(tw.load(journal)) == 2
    assert len(score(output=output, overwrite=True)) == 2
