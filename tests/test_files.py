"""Text files are read as people save them, and writing never harms an existing file."""

import gzip
import os
import subprocess
import sys
import threading

import pytest

from tokenwin import files
from tokenwin.errors import InputError, TokenwinError

TEXT = "é\n\n \t\nb\u2028c"
SAVED_AS = {
    "utf-8": TEXT.encode(),
    "windows": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16-le": ("\ufeff" + TEXT).encode("utf-16-le"),
    "utf-16-be": ("\ufeff" + TEXT).encode("utf-16-be"),
    "gzip": gzip.compress(TEXT.encode("utf-8-sig")),
    "two files joined": "é\n\n \t\n".encode("utf-8-sig") + "b\u2028c".encode("utf-8-sig"),
}


def read(path):
    return [(number, line.decode().rstrip("\r\n")) for number, line in files.lines(path)]


@pytest.mark.parametrize("how", SAVED_AS)
def test_lines_keep_their_numbers_however_the_file_was_saved(tmp_path, how):
    (tmp_path / "file").write_bytes(SAVED_AS[how])
    assert read(tmp_path / "file") == [(1, "é"), (4, "b\u2028c")]


def test_lines_can_come_from_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[b"a\nb\n"], daemon=True).start()
    assert read(pipe) == [(1, "a"), (2, "b")]


@pytest.mark.parametrize("data", [SAVED_AS["gzip"][:-9], b"\x1f\x8bnot gzip", SAVED_AS["utf-16-le"][:-1]])
def test_a_cut_or_false_encoding_names_the_file(tmp_path, data):
    (tmp_path / "odd.jsonl").write_bytes(data)
    with pytest.raises(InputError, match=r"odd\.jsonl"):
        read(tmp_path / "odd.jsonl")


def test_gzip_may_not_expand_without_end_but_a_large_honest_file_may(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "FREE_EXPANSION_BYTES", 1000)
    (tmp_path / "honest").write_bytes(gzip.compress(b"".join(b"%d\n" % n for n in range(50_000))))
    (tmp_path / "bomb").write_bytes(gzip.compress(b" " * 20_000_000))
    assert len(read(tmp_path / "honest")) == 50_000
    with pytest.raises(InputError, match="bomb expands to over 500 times"):
        read(tmp_path / "bomb")


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_LINE_BYTES", 8)
    (tmp_path / "file").write_text("short\n" + "x" * 20)
    with pytest.raises(InputError, match="line 2 is over"):
        read(tmp_path / "file")


@pytest.mark.parametrize("name", ["absent.jsonl", "~$draft.jsonl", "x" * 300], ids=["plain", "tilde", "long"])
def test_a_missing_file_is_bad_input_whatever_its_name(name):
    with pytest.raises(InputError, match="does not exist"):
        files.existing(name)


@pytest.mark.parametrize(
    ("name", "message"),
    [(".", "is a folder"), ("file/out", "Cannot write"), ("pipe", "not an ordinary file")],
)
def test_an_unwritable_output_is_refused(tmp_path, name, message):
    (tmp_path / "file").touch()
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match=message):
        files.check_writable(tmp_path / name)


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(OSError(28, "No space left"), TokenwinError), (KeyboardInterrupt, KeyboardInterrupt)],
)
def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path, fault, raised):
    (path := tmp_path / "out").write_text("old")
    with pytest.raises(raised), files.replacing(path) as file:
        file.write(b"new")
        raise fault
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_replacing_keeps_a_link_and_the_permissions(tmp_path):
    (real := tmp_path / "real").touch(mode=0o600)
    (link := tmp_path / "link").symlink_to(real)
    with files.replacing(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert real.read_text() == "new"
    assert real.stat().st_mode & 0o777 == 0o600


def test_the_draft_of_a_killed_writer_goes_and_that_of_a_live_one_stays(tmp_path):
    path = tmp_path / "run.parquet"
    code = """
import os, pathlib, sys
from tokenwin import files
with files.replacing(pathlib.Path(sys.argv[1])):
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == -9
    (dead,) = tmp_path.iterdir()
    with files.replacing(path) as live:
        live.write(b"live")
        with files.replacing(path) as other:
            other.write(b"other")
    assert (dead.suffix, list(tmp_path.iterdir()), path.read_bytes()) == (".tmp", [path], b"live")
