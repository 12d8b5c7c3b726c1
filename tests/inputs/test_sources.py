"""Files, folders, Hub names and lists of them are told apart, and splits are never mixed unasked."""

import json
import os
import sys
import threading
from pathlib import Path

import pytest

from tokenwin.errors import InputError, TokenwinWarning
from tokenwin.inputs.problem_sets import sources
from tokenwin.inputs.problem_sets.problems import load_problems

CARD = """---
configs:
- config_name: first
  data_files:
  - split: test
    path: a*.jsonl
- config_name: second
  data_files:
  - split: test
    path: b.jsonl
---
"""


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    module = pytest.importorskip("datasets")
    monkeypatch.setattr(module.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(module.config, "HF_HUB_OFFLINE", True)
    return module


def write(*names):
    """Each file holds one problem, whose question is the file's name."""
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(json.dumps({"question": name}) + "\n")


def questions(dataset):
    return [problem.question for problem in load_problems(dataset)]


def test_a_folder_is_read_in_natural_order():
    write("set/part-10.jsonl", "set/part-2.jsonl", "set/.cache/x.json", "set/notes.txt")
    assert questions("set") == ["set/part-2.jsonl", "set/part-10.jsonl"]


@pytest.mark.parametrize(
    ("names", "asked", "choice"),
    [
        (["set/math_test.jsonl", "set/math_train.jsonl"], "splits: test, train", "set@test"),
        (["set/test/0.jsonl", "set/train/0.jsonl"], "splits: test, train", "set@test"),
        (
            ["set/hard-00000-of-00001.jsonl", "set/soft-00000-of-00001.jsonl"],
            "splits: hard, soft",
            "set@hard",
        ),
        (
            ["set/main/test.jsonl", "set/main/train.jsonl", "set/more/test.jsonl"],
            "configs: main, more",
            "set:main@test",
        ),
    ],
)
def test_a_folder_with_several_parts_asks_which(names, asked, choice):
    write(*names)
    with pytest.raises(InputError, match=f"several {asked}"):
        questions("set")
    assert questions(choice) == names[:1]
    with pytest.raises(InputError, match="has no split 'absent'"):
        questions(choice.partition("@")[0] + "@absent")


def test_a_card_names_the_configs_as_it_does_for_the_datasets_library(datasets):
    write("set/a.jsonl", "set/b.jsonl")
    Path("set/README.md").write_text(CARD)
    assert (
        questions("set:second@test") == questions(sources.from_hub("set", "second", None)) == ["set/b.jsonl"]
    )
    with pytest.raises(InputError, match=r"did not supply it.*absent"):
        sources.from_hub("set", "absent", "test")


def test_what_the_datasets_library_saves_or_holds(datasets):
    parts = datasets.DatasetDict(
        {n: datasets.Dataset.from_dict({"problem": [f"{n}?", "Why?"]}) for n in ("a", "b")}
    )
    parts.save_to_disk("set")
    assert questions("set@b") == questions("set/b") == ["b?", "Why?"]
    assert questions(parts["b"].select([1, 0])) == ["Why?", "b?"]
    for whole in ("set", parts):
        with pytest.raises(InputError, match="splits: a, b"):
            questions(whole)


def test_a_hub_name_is_taken_apart(monkeypatch):
    monkeypatch.setattr(sources, "from_hub", lambda *parts: [{"question": repr(parts)}])
    assert questions(["org/set-v1.5:main@test", "org/set"]) == [
        "('org/set-v1.5', 'main', 'test')",
        "('org/set', None, None)",
    ]


def test_a_hub_name_needs_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(InputError, match="'datasets' extra"):
        questions("org/set@test")


@pytest.mark.parametrize(
    "dataset",
    [
        "data/set.jsnol",
        "here/absent",
        "absent",
        "./a/b@test",
        Path("org/set"),
        ["my set.csv"],
        ["here/a.jsonl", "absent"],
    ],
    ids=str,
)
def test_a_mistyped_path_is_no_question_and_no_hub_name(monkeypatch, dataset):
    monkeypatch.delattr(sources, "from_hub")
    write("here/a.jsonl")
    with pytest.raises(InputError, match=r"does not exist\. Check the path"):
        questions(dataset)


def test_lists_of_text_are_paths_or_questions_and_never_both():
    write("a.jsonl", "b")
    assert questions(["b", Path("a.jsonl")]) == ["b", "a.jsonl"]
    assert questions(["6/3", "Is a/b whole?"]) == ["6/3", "Is a/b whole?"]
    with pytest.warns(TokenwinWarning, match="No file is named 'gsm8k'"):
        questions(["gsm8k"])
    with pytest.raises(InputError, match="mixes data sets"):
        questions(["a.jsonl", "Why not?"])


def test_a_pipe_is_read_once():
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_text, args=["question\nWhy?\n"], daemon=True).start()
    (source,) = sources.sources("pipe", ["question"])
    assert (source.size(), [row()[1] for row in source.rows()]) == (1, [{"question": "Why?"}])


@pytest.mark.parametrize("name", ["dta/gsm8k", "dta/gsm8k@test", "data/gsm8"])
def test_a_mistyped_folder_is_called_one_first(monkeypatch, name):
    monkeypatch.setitem(sys.modules, "datasets", None)
    write("data/gsm8k/test.jsonl")
    with pytest.raises(InputError, match=r"^\S+ does not exist (here )?\(did you mean data/gsm8k\?\)"):
        questions(name)
