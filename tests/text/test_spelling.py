"""A prompt's ids spell the prompt, whatever transformers makes of the model's files."""

import json
import shutil
from pathlib import Path

import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers

import tokenwin as tw
from tests.fakes.models import write_family, write_tokenizer
from tests.fakes.sglang import FakeSGLang
from tests.fakes.tiny import EOS, chat, encode
from tokenwin.text.chat import ChatTokenizer
from tokenwin.text.tokenizer import TextTokenizer

pytestmark = pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning")

QUESTION = "What is 3 + 4?"
ASKED = [{"role": "user", "content": QUESTION}]


def scored(folder, **options):
    with FakeSGLang(folder, script=encode(folder, "7" + EOS)) as server:
        return tw.score(student=server.url, **options)


def normalising(folder, normalizer):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.normalizer = normalizer
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def test_a_byte_level_tokenizer_labelled_as_llamas_keeps_its_spaces(tmp_path):
    folder = write_tokenizer(tmp_path / "model", tokenizer_class="LlamaTokenizerFast")
    assert scored(folder, dataset=[QUESTION]).prompt_ids(0) == encode(folder, chat(QUESTION))
    log = tmp_path / "chats.jsonl"
    log.write_text(json.dumps({"messages": [*ASKED, {"role": "assistant", "content": "It is 7."}]}))
    run = tw.load(log, tokenizer=folder)
    assert run.prompt_ids(0) == encode(folder, chat(QUESTION))
    assert run.rollouts().response[0].startswith("It is 7.")


def test_a_tokenizer_that_was_saved_garbled_is_refused(tmp_path):
    folder = normalising(write_tokenizer(tmp_path / "model"), normalizers.Replace(" ", ""))
    with pytest.raises(tw.InputError, match=r"problem 0 .* ids that decode to .*Whatis3\+4"):
        scored(folder, dataset=[QUESTION])
    log = tmp_path / "log.jsonl"
    reply = {"role": "assistant", "content": "It is 7."}
    for row in ({"prompt": QUESTION, "response": "It is 7."}, {"messages": [*ASKED, reply]}):
        log.write_text(json.dumps(row))
        with pytest.raises(tw.InputError, match=r"ids that decode to .*Whatis3\+4"):
            tw.load(log, tokenizer=folder)


def test_one_prompt_that_loses_a_character_is_named(tmp_path):
    folder = normalising(write_tokenizer(tmp_path / "model"), normalizers.Replace("√", ""))
    with pytest.raises(tw.InputError, match=r"problem 1 .* turns .*√9"):
        scored(folder, dataset=[QUESTION, "What is √9?"])


def test_normalising_is_no_fault(tmp_path):
    folder = normalising(write_tokenizer(tmp_path / "model"), normalizers.NFC())
    assert scored(folder, dataset=["Cafe\u0301?"]).prompt_ids(0) == encode(folder, chat("Caf\u00e9?"))


@pytest.mark.parametrize("scheme", ["first", "always"])
def test_sentencepieces_spaces_are_no_fault(tmp_path, scheme):
    pieces = ["▁", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, [], byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    tokenizer.decoder = decoders.ByteFallback()
    tokenizer.add_special_tokens([AddedToken("<|user|>", rstrip=True), "<|end|>"])  # as Phi-3's
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    plain, text = TextTokenizer(tmp_path), "Hi<|user|>\nWhy é?<|end|>So"
    (ids,) = plain.encode([text])
    assert plain.vocabulary.spell(ids)[0] != text.encode()
    assert plain.vocabulary.misspelling(ids, text) is None
    assert "Whyé" in plain.vocabulary.misspelling(ids[ids != 0], text)


def test_a_tekken_file_beside_the_tokenizer_changes_nothing(tmp_path):
    folder = write_family(tmp_path, "mistral_v3")
    (folder / "config.json").write_text('{"model_type": "mistral"}')
    (folder / "tekken.json").write_text("{}")
    tokenizer = ChatTokenizer(str(folder))
    ids = tokenizer.encode(tokenizer.render(ASKED, {}))
    assert ids.tolist() == encode(folder, f"<s>[INST] {QUESTION} [/INST]")


def test_a_tekken_file_alone_gives_the_ids_of_mistrals_own_library(tmp_path):
    package = pytest.importorskip("mistral_common")
    from mistral_common.protocol.instruct.request import ChatCompletionRequest
    from mistral_common.tokens.tokenizers.mistral import MistralTokenizer

    file = shutil.copy(Path(package.__file__).parent / "data/tekken_240911.json", tmp_path / "tekken.json")
    (tmp_path / "config.json").write_text('{"model_type": "mistral"}')
    messages = [
        *ASKED,
        {"role": "assistant", "content": "It's 7."},
        {"role": "user", "content": "'Why' 你好?"},
    ]
    theirs = MistralTokenizer.from_file(str(file)).encode_chat_completion(
        ChatCompletionRequest(messages=messages)
    )
    tokenizer = ChatTokenizer(str(tmp_path))
    assert tokenizer.encode(tokenizer.render(messages, {})).tolist() == theirs.tokens
    assert (tokenizer.eos_ids, TextTokenizer(tmp_path).end_of_turn) == ({2}, "</s>")
