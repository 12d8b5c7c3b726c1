"""What a user may type for a model."""

import pytest

from tokenwin.backends.address import Address, parse_address
from tokenwin.errors import InputError


@pytest.mark.parametrize(
    ("typed", "label", "target"),
    [
        ("localhost:30000", None, "http://localhost:30000"),
        ("http://localhost:30000/v1/", None, "http://localhost:30000"),
        ("big=https://example.org/qwen/generate", "big", "https://example.org/qwen"),
        ("[::1]:30000", None, "http://[::1]:30000"),
        ("Qwen/Qwen3-8B", None, "Qwen/Qwen3-8B"),
        ("step 10=./checkpoints/lr=3", "step 10", "./checkpoints/lr=3"),
        ("org/tuned:v2=localhost:30000", "org/tuned:v2", "http://localhost:30000"),
        ("/models/base=http://localhost:30000", "/models/base", "http://localhost:30000"),
        ("runs/lr=3/final", None, "runs/lr=3/final"),
        ("http://localhost:30000/lr=3", None, "http://localhost:30000/lr=3"),
        ("hinted=self", "hinted", "self"),
    ],
)
def test_an_address_is_understood(typed, label, target):
    assert parse_address(typed) == Address(label, target)


def test_a_folder_may_have_an_equals_sign_in_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "step=10").mkdir()
    assert parse_address("step=10") == Address(None, "step=10")


@pytest.mark.parametrize(
    "typed",
    ["", "big=", "localhost:99999", "ftp://localhost:1", "http://", "me:secret@host:1", "host:1?key=secret"],
)
def test_a_bad_address_is_refused_without_showing_a_key(typed):
    with pytest.raises(InputError) as raised:
        parse_address(typed)
    assert "secret" not in str(raised.value)
