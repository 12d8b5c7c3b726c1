"""Cut text into tokens with `tokenizers` alone, which loads in a fraction of transformers' time."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from tokenwin.errors import InputError, gist
from tokenwin.files import PathLike, expanded
from tokenwin.text.arrays import Ints
from tokenwin.text.hub import model_file, model_json
from tokenwin.text.vocabulary import Vocabulary

# For a tokenizer.json with no config beside it. The ends of a chat turn come first.
_USUAL_EOS = ("<|im_end|>", "<|eot_id|>", "<end_of_turn>", "</s>", "<|endoftext|>", "<eos>")


class TextTokenizer:
    """The tokenizer of a Hugging Face name, a folder or a tokenizer.json."""

    def __init__(self, name: PathLike) -> None:
        from tokenizers import Tokenizer

        self.name = os.fspath(name)
        try:
            path, model = _locate(self.name)
            self._tokenizer = Tokenizer.from_str(spec := path.read_text(encoding="utf-8"))
            self.vocabulary = Vocabulary(spec)
        except Exception as error:  # `tokenizers` raises plain Exception
            raise InputError(
                f"Cannot use the tokenizer {self.name}: {gist(error)}. "
                "Name the student's Hugging Face model, its folder or its tokenizer.json."
            ) from error
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        added = self._tokenizer.get_added_tokens_decoder()
        self.special_ids = [token_id for token_id, token in added.items() if token.special]
        candidates = map(self._tokenizer.token_to_id, (*_configured_eos(model), *_USUAL_EOS))
        self.eos_id: int | None = next((i for i in candidates if i is not None), None)

    def encode(self, texts: list[str]) -> list[Ints]:
        """Uses every core, and lets other Python threads run meanwhile."""
        encodings = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return [np.array(encoding.ids, np.int32) for encoding in encodings]


def _locate(name: str) -> tuple[Path, str]:
    """The tokenizer.json, and the model whose config goes with it."""
    given = expanded(name)
    if os.path.isfile(given):
        return given, str(given.absolute().parent)
    if name.endswith(".json"):
        raise InputError("there is no such file")
    if (path := model_file(name, "tokenizer.json")) is None:
        raise InputError("it has no tokenizer.json")
    return path, name


def _configured_eos(model: str) -> list[str]:
    token = None
    with suppress(InputError):  # offline, with only tokenizer.json in the cache
        token = model_json(model, "tokenizer_config.json").get("eos_token")
    token = token.get("content") if isinstance(token, dict) else token
    return [token] if isinstance(token, str) else []
