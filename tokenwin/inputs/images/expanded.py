"""A trainer logs a prompt with a token for each patch of an image. A server wants one placeholder."""

import re

import numpy as np

from tokenwin.text.arrays import Ints
from tokenwin.text.pictures import MARKER
from tokenwin.text.tokenizer import TextTokenizer

_QWEN_PAD, _QWEN_START, _QWEN_END = "<|image_pad|>", "<|vision_start|>", "<|vision_end|>"
_AROUND = "<fake_token_around_image>"
# By placeholder. SmolVLM writes a row of tiles on each line, and then the whole image.
_EXPANDED = {
    _QWEN_PAD: rf"(?:{re.escape(_QWEN_PAD)})+",
    MARKER: rf"(?:{_AROUND}<row_\d+_col_\d+>(?:{MARKER})+\n*)*{_AROUND}<global-img>(?:{MARKER})+{_AROUND}",
}


def has_image_tokens(text: str) -> bool:
    return _QWEN_PAD in text or _AROUND in text


def collapsed_text(text: str) -> str:
    """As the chat template wrote it."""
    for placeholder, expanded in _EXPANDED.items():
        text = re.sub(expanded, placeholder, text)
    return text


def marked_text(collapsed: str) -> str:
    """As the data set had it."""
    return collapsed.replace(_QWEN_START + _QWEN_PAD + _QWEN_END, MARKER).replace(_QWEN_PAD, MARKER)


def collapsed_ids(ids: Ints, tokenizer: TextTokenizer) -> Ints:
    data, byte_len = tokenizer.vocabulary.spell(ids)
    starts = np.cumsum(byte_len, dtype=np.int64) - byte_len
    kept = np.ones(len(ids), bool)
    for placeholder, expanded in _EXPANDED.items():
        for found in re.finditer(expanded.encode(), data):
            first, end, one = np.searchsorted(
                starts, [*found.span(), data.find(placeholder.encode(), found.start())]
            )
            if byte_len[one] == len(placeholder):  # else this tokenizer has no such token
                kept[first:end], kept[one] = False, True
    return ids[kept]
