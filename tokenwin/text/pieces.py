"""Cut a response's bytes into one text per token. A split character sits whole on its last token."""

import codecs

import numpy as np
import pyarrow as pa

from tokenwin.text.arrays import Ints


def byte_offsets(byte_len: Ints) -> Ints:
    """Where each token starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(byte_len, dtype=np.int64)])


def readable(data: bytes, byte_len: Ints) -> tuple[bytes, Ints]:
    """`data` as valid UTF-8, and the offset in it at which each token's text ends."""
    ends = np.cumsum(byte_len, dtype=np.int64)
    if data.isascii():
        return data, ends
    try:
        data.decode()
    except UnicodeDecodeError:
        return _repaired(data, ends)
    continues = np.append(np.frombuffer(data, np.uint8) & 0xC0 == 0x80, False)
    for _ in range(3):  # a character has at most three continuation bytes
        ends -= continues[ends]
    return data, ends


def token_texts(data: bytes, byte_len: Ints) -> pa.Array:
    valid, ends = readable(data, byte_len)
    offsets = pa.py_buffer(np.concatenate([[0], ends]).astype(np.int64))
    return pa.Array.from_buffers(pa.large_string(), len(ends), [None, offsets, pa.py_buffer(valid)])


def _repaired(data: bytes, ends: Ints) -> tuple[bytes, Ints]:
    """The rare response with broken characters: each becomes U+FFFD, on the token that broke off."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    texts, start = [], 0
    for end in ends.tolist():
        may_continue = end < len(data) and data[end] & 0xC0 == 0x80
        texts.append(decoder.decode(data[start:end], final=not may_continue).encode())
        start = end
    return b"".join(texts), np.cumsum([len(text) for text in texts], dtype=np.int64)
