"""`TextTokenizer` opens a folder or a file, and knows its EOS."""

import pytest
from tokenizers import Tokenizer

from tests.fakes.models import write_tokenizer
from tests.fakes.tiny import EOS
from tokenwin.errors import InputError
from tokenwin.text.tokenizer import TextTokenizer


@pytest.mark.parametrize("inside", ["", "tokenizer.json"])
def test_the_config_names_the_eos(tmp_path, inside):
    folder = write_tokenizer(tmp_path / "model", eos="<|endoftext|>")
    assert TextTokenizer(folder / inside).eos == "<|endoftext|>"


def test_a_lone_file_has_the_usual_eos_and_never_cuts_or_pads(tmp_path, tiny_tokenizer):
    saved = Tokenizer.from_file(str(tiny_tokenizer / "tokenizer.json"))
    saved.enable_truncation(2)
    saved.enable_padding()
    saved.save(str(tmp_path / "mine.json"))
    tokenizer = TextTokenizer(tmp_path / "mine.json")
    assert tokenizer.eos == EOS
    assert [len(ids) for ids in tokenizer.encode(["x", "x y z"])] == [1, 5]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("", "no tokenizer.json"),
        ("absent", "no folder"),
        ("absent.json", "no such file"),
        ("bad.json", "Name the"),
    ],
)
def test_anything_else_says_what_to_name(tmp_path, name, message):
    (tmp_path / "bad.json").write_text("{}")
    with pytest.raises(InputError, match=message):
        TextTokenizer(tmp_path / name)
