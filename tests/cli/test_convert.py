"""`tokenwin convert` changes the file type and nothing else."""

import subprocess
import sys

import pytest

from tests.run.examples import varied_rollouts
from tokenwin.cli.convert import convert
from tokenwin.errors import InputError
from tokenwin.run import store


@pytest.fixture
def source(tmp_path):
    store.write(varied_rollouts(), tmp_path / "run.jsonl")
    return tmp_path / "run.jsonl"


def test_there_and_back_gives_the_same_bytes(source, capsys):
    there, back = source.with_name("there.parquet"), source.with_name("back.jsonl")
    convert(source, there)
    convert(there, back)
    assert there.read_bytes().startswith(b"PAR1")
    assert back.read_bytes() == source.read_bytes()
    assert capsys.readouterr().out == f"Wrote 4 rollouts to {there}\nWrote 4 rollouts to {back}\n"


def test_an_earlier_conversion_is_replaced(source):
    store.write(varied_rollouts()[:1], target := source.with_suffix(".parquet"))
    convert(source, target)
    assert len(list(store.read(target))) == 4


@pytest.mark.parametrize(
    ("given", "wanted", "message"),
    [
        ("run.jsonl", "run.jsonl", "is the input too"),
        ("run.jsonl", "run.csv", "must end in"),
        ("run.jsonl", "problems.jsonl", "exists and is not a run"),
        ("problems.jsonl", "run.jsonl", "not a tokenwin run"),
        ("absent.parquet", "run.jsonl", "does not exist"),
    ],
)
def test_bad_input_harms_no_file(source, tmp_path, given, wanted, message):
    (tmp_path / "problems.jsonl").write_text('{"question": "Why?"}\n')
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=message):
        convert(tmp_path / given, tmp_path / wanted)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_command_names_a_damaged_line_and_exits_with_2(source):
    source.write_bytes(source.read_bytes()[:-20])
    command = [sys.executable, "-m", "tokenwin", "convert", source, source.with_suffix(".parquet")]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith(f"Error: {source}, line 4 is not valid JSON")


@pytest.mark.filterwarnings("ignore:An eval JSONL cannot")
@pytest.mark.parametrize(
    ("name", "to"), [("b.parquet", "run"), ("b.jsonl", "run"), ("b.jsonl", "eval-jsonl")]
)
def test_another_run_is_replaced_only_on_request(source, name, to):
    other, target = source.with_name("other.parquet"), source.with_name(name)
    records = varied_rollouts()
    records[-1].reward = 0.125
    store.write(records, other)
    for _ in range(2):
        convert(other, target, to=to)
    saved = target.read_bytes()
    with pytest.raises(InputError, match=r"holds another run.*overwrite=True"):
        convert(source, target, to=to)
    assert target.read_bytes() == saved
    convert(source, target, to=to, overwrite=True)
    assert target.read_bytes() != saved
