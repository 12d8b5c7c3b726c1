"""A model's small files come from a folder or the Hub, which is a stand-in here."""

import huggingface_hub
import pytest
from huggingface_hub.errors import LocalEntryNotFoundError

from tokenwin.errors import InputError
from tokenwin.text.hub import model_file, model_json


@pytest.fixture(autouse=True)
def offline_hub(monkeypatch):
    def download(model, filename):
        raise LocalEntryNotFoundError("no connection")

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda model, filename: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)


def test_a_folder_may_lack_a_file(tiny_tokenizer):
    assert model_json(str(tiny_tokenizer), "config.json")["model_type"] == "llama"
    assert model_json(str(tiny_tokenizer), "absent.json") == {}


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(InputError, match=r"config\.json cannot be read"):
        model_json(str(tmp_path), "config.json")


@pytest.mark.parametrize("name", ["/models/on-the-server", "./absent", "a/b/c", "~nobody-at-all/model"])
def test_a_missing_folder_is_not_sought_on_the_hub(name):
    with pytest.raises(InputError, match="there is no folder"):
        model_file(name, "config.json")


def test_an_unreachable_hub_is_not_taken_for_an_absent_file():
    with pytest.raises(InputError, match=r"did not supply it \(no connection\)"):
        model_file("lab/model", "config.json")


def test_a_cached_file_needs_no_connection(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda model, name: str(tmp_path / name))
    assert model_file("lab/model", "config.json") == tmp_path / "config.json"


@pytest.mark.parametrize("name", ["checkpoints/step_10O", "chekpoints/step_100", "./checkpoints/Step_100"])
def test_a_mistyped_folder_is_called_one_first(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    for step in (100, 250):
        (tmp_path / f"checkpoints/step_{step}").mkdir(parents=True)
    with pytest.raises(InputError, match=r"^there is no folder .*\(did you mean checkpoints/step_100\?\)"):
        model_file(name, "config.json")
