"""Prompts are rendered id for id as transformers renders them."""

import json

import pytest
from tokenizers import Tokenizer, processors

from tests.fakes.models import write_tokenizer
from tokenwin.errors import InputError
from tokenwin.text import hub
from tokenwin.text.chat import ChatTokenizer

MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "What is 🙂?"}]
PROMPT = (
    "<|im_start|>system\nBe brief.<|im_end|>\n"
    "<|im_start|>user\nWhat is 🙂?<|im_end|>\n"
    "<|im_start|>assistant\n"
)


def plain_tokenizer(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


@pytest.mark.parametrize("returns_mapping", [False, True], ids=["transformers 4", "transformers 5"])
def test_prompt_ids_are_flat_whether_the_template_call_gives_a_list_or_a_mapping(
    tiny_tokenizer, monkeypatch, returns_mapping
):
    from transformers import PreTrainedTokenizerBase

    real = PreTrainedTokenizerBase.apply_chat_template

    def of_that_version(self, messages, tokenize=True, **options):
        return real(
            self, messages, tokenize=tokenize, **{"return_dict": tokenize and returns_mapping} | options
        )

    monkeypatch.setattr(PreTrainedTokenizerBase, "apply_chat_template", of_that_version)
    chat = ChatTokenizer(str(tiny_tokenizer))
    assert (
        chat.encode(chat.render(MESSAGES, {})).tolist() == plain_tokenizer(tiny_tokenizer).encode(PROMPT).ids
    )


def test_options_reach_the_template(tiny_tokenizer):
    text = ChatTokenizer(str(tiny_tokenizer)).render(MESSAGES, {"enable_thinking": False})
    assert text == PROMPT + "<think>\n\n</think>\n\n"


def test_a_bos_is_not_added_twice(tmp_path):
    write_tokenizer(tmp_path, template="<|endoftext|>{{ messages[0].content }}")
    tokenizer = plain_tokenizer(tmp_path)
    bos = tokenizer.token_to_id("<|endoftext|>")
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<|endoftext|> $A", special_tokens=[("<|endoftext|>", bos)]
    )
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    chat = ChatTokenizer(str(tmp_path))
    assert chat.encode(chat.render(MESSAGES, {})).tolist() == tokenizer.encode("Be brief.").ids


def test_a_base_model_gets_plain_text(tmp_path):
    chat = ChatTokenizer(str(write_tokenizer(tmp_path, template=None)))
    assert chat.render(MESSAGES, {}) == "Be brief.\n\nWhat is 🙂?\n\n"


def test_a_failing_template_is_bad_input(tmp_path):
    chat = ChatTokenizer(str(write_tokenizer(tmp_path, template="{{ raise_exception('No system role') }}")))
    with pytest.raises(InputError, match=r"chat template of .* failed: No system role"):
        chat.render(MESSAGES, {})


def test_limits_and_stops_come_from_every_config(tmp_path):
    write_tokenizer(tmp_path)
    nested = {"eos_token_id": [1, 2], "text_config": {"vocab_size": 512, "eos_token_id": 3}}
    (tmp_path / "config.json").write_text(json.dumps(nested))
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [4]}))
    chat = ChatTokenizer(str(tmp_path))
    assert chat.id_limit == 512
    assert chat.eos_ids == {1, 2, 3, 4, plain_tokenizer(tmp_path).token_to_id("<|im_end|>")}


def test_a_folder_without_a_tokenizer_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "qwen2"}')
    with pytest.raises(InputError, match=r"holds no (usable )?tokenizer"):
        ChatTokenizer(str(tmp_path))


@pytest.mark.parametrize(
    ("family", "named"),
    [
        ("qwen2", "Qwen2Tokenizer"),
        ("qwen3", "Qwen2Tokenizer"),
        ("qwen3_moe", "Qwen2TokenizerFast"),
        ("llama", "GPT2Tokenizer"),
    ],
)
def test_the_quick_way_to_load_gives_what_auto_tokenizer_does(tmp_path, family, named):
    from transformers import AutoTokenizer

    folder = write_tokenizer(tmp_path / "model")
    for file, change in (
        ("config.json", {"model_type": family}),
        ("tokenizer_config.json", {"tokenizer_class": named}),
    ):
        (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | change))
    ours, theirs = ChatTokenizer(str(folder))._tokenizer, AutoTokenizer.from_pretrained(folder)
    assert type(ours) is type(theirs)
    assert ours.backend_tokenizer.to_str() == theirs.backend_tokenizer.to_str()


def test_a_cache_that_holds_only_the_tokenizer_is_enough_offline(tmp_path, monkeypatch):
    folder = write_tokenizer(tmp_path / "model")

    def cached_only(model, filename):
        if filename != "tokenizer_config.json":
            raise hub.Unavailable("offline")
        return folder / filename

    monkeypatch.setattr(hub, "model_file", cached_only)
    with pytest.warns(UserWarning, match="cannot be fetched"):
        tokenizer = ChatTokenizer(str(folder))
    assert tokenizer.render(MESSAGES, {}) == PROMPT
    assert tokenizer.eos_ids == {
        Tokenizer.from_file(str(folder / "tokenizer.json")).token_to_id("<|im_end|>")
    }
