"""Text to ids and back in the tiny tokenizer, by the `tokenizers` library alone."""

from tokenizers import Tokenizer

EOS = "<|im_end|>"


def encode(folder, text):
    return Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids


def decode(folder, ids):
    return Tokenizer.from_file(str(folder / "tokenizer.json")).decode(ids, skip_special_tokens=False)


def chat(question):
    """The prompt that the tiny chat template makes of one user message."""
    return f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
