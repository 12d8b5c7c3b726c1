"""The tiny model folders load like real ones."""

import json

from tokenizers import Tokenizer

from tests.fakes.models import write_model, write_tokenizer


def test_transformers_renders_and_runs_the_tiny_model(tiny_model):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(tiny_model)
    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    messages = [{"role": "user", "content": "ab é漢🙂"}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    ids = tokenizer.encode(prompt)
    with torch.no_grad():
        best = model(torch.tensor([ids])).logits.softmax(-1).max(-1).values

    assert tokenizer.decode(ids) == "<|im_start|>user\nab é漢🙂<|im_end|>\n<|im_start|>assistant\n"
    assert ids == Tokenizer.from_file(str(tiny_model / "tokenizer.json")).encode(prompt).ids
    assert tokenizer.tokenize("ab<think>") == ["ab", "<think>"]
    assert model.generation_config.eos_token_id == tokenizer.convert_tokens_to_ids("<|im_end|>")
    assert best.mean() > 20 / len(tokenizer)


def test_the_seed_decides_the_weights(tiny_model, tmp_path):
    folders = tiny_model, write_model(tmp_path / "same"), write_model(tmp_path / "other", seed=1)
    first, same, other = ((folder / "model.safetensors").read_bytes() for folder in folders)
    assert first == same != other


def test_tokens_padding_and_eos_can_be_chosen(tmp_path):
    write_tokenizer(tmp_path, extra_tokens=["<stop>"], vocab_size=512, eos="<stop>")
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    config = json.loads((tmp_path / "config.json").read_text())
    assert config["eos_token_id"] == tokenizer.token_to_id("<stop>") == tokenizer.get_vocab_size() - 1
    assert config["vocab_size"] == 512
