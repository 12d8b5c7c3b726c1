"""Token bytes agree with what the tokenizers library encodes and decodes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from tokenwin.errors import InputError
from tokenwin.text.vocabulary import Vocabulary

quick = settings(max_examples=100, derandomize=True, deadline=None)
SPACE = "\u2581"


@pytest.fixture(scope="module")
def byte_level(tiny_tokenizer):
    return Tokenizer.from_file(str(tiny_tokenizer / "tokenizer.json"))


@pytest.fixture(scope="module")
def sentencepiece():
    """Built as Llama 2's and Gemma's are: a mark for the space, and a token for each byte."""
    pieces = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256)), SPACE, "a", "é", f"{SPACE}a"]
    vocab = {piece: i for i, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocab, [(SPACE, "a")], unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", SPACE)
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    tokenizer.add_special_tokens(["</s>"])
    tokenizer.add_tokens([SPACE * 3])
    return tokenizer


def pieces(tokenizer, text):
    vocabulary = Vocabulary(tokenizer.to_str())
    return [vocabulary.piece(i) for i in tokenizer.encode(text).ids]


def copy_with(tokenizer, *tokens):
    copy = Tokenizer.from_str(tokenizer.to_str())
    copy.add_tokens(list(tokens))
    return copy


def test_byte_level_tokens_are_their_bytes(byte_level):
    assert pieces(byte_level, "ab the\né<|im_end|>") == [
        b"ab",
        b" the",
        b"\n",
        b"\xc3",
        b"\xa9",
        b"<|im_end|>",
    ]


def test_the_byte_level_alphabet_covers_every_byte(byte_level):
    data, _ = Vocabulary(byte_level.to_str()).spell(np.arange(256))
    assert sorted(data) == list(range(256))


@pytest.mark.parametrize("token", ["<é>", "Ġx", f"<end{SPACE}of{SPACE}text>"])
def test_a_byte_level_added_token_is_plain_text(byte_level, token):
    assert pieces(copy_with(byte_level, token), token) == [token.encode()]


def test_sentencepiece_keeps_the_first_space_and_falls_back_to_bytes(sentencepiece):
    assert pieces(sentencepiece, " aé漢</s>") == [b" a", "é".encode(), b"\xe6", b"\xbc", b"\xa2", b"</s>"]


def test_a_sentencepiece_added_run_of_spaces_is_spaces(sentencepiece):
    token_id = sentencepiece.token_to_id(SPACE * 3)
    assert Vocabulary(sentencepiece.to_str()).piece(token_id) == b"   "


def test_unigram_pieces_are_numbered_in_order():
    tokenizer = Tokenizer(models.Unigram([("<unk>", 0), (f"{SPACE}hi", -1), ("!", -2)], 0, False))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    assert pieces(tokenizer, "hi!") == [b" hi", b"!"]


@pytest.mark.slow
@quick
@given(text=st.text(st.characters(codec="utf-8", exclude_characters=SPACE)))
def test_the_bytes_of_encoded_text_are_the_text(byte_level, sentencepiece, text):
    for tokenizer in (byte_level, sentencepiece):
        ids = np.array(tokenizer.encode(text).ids, np.int32)
        data, lengths = Vocabulary(tokenizer.to_str()).spell(ids)
        assert (data, len(lengths), lengths.sum()) == (text.encode(), len(ids), len(data))


@quick
@given(ids=st.lists(st.integers(0, 295)))
def test_any_ids_read_as_the_library_decodes_them(byte_level, ids):
    data, _ = Vocabulary(byte_level.to_str()).spell(np.array(ids, np.int32))
    assert data.decode(errors="replace") == byte_level.decode(ids, skip_special_tokens=False)


def test_an_id_in_the_models_padding_has_no_bytes(byte_level):
    vocabulary = Vocabulary(byte_level.to_str())
    data, lengths = vocabulary.spell(
        np.array([9999, byte_level.token_to_id("ab"), byte_level.get_vocab_size()])
    )
    assert (data, lengths.tolist(), vocabulary.piece(9999)) == (b"ab", [0, 2, 0], b"")


def test_vocabularies_differ_only_where_both_have_the_id(byte_level):
    tokenizers = (
        byte_level,
        copy_with(byte_level, "<x>"),
        copy_with(byte_level, "<x>"),
        copy_with(byte_level, "<y>"),
    )
    base, x, same, y = (Vocabulary(tokenizer.to_str()) for tokenizer in tokenizers)
    assert base.first_difference(x) is None
    assert x.first_difference(y) == byte_level.get_vocab_size()
    assert base.fingerprint() != x.fingerprint() == same.fingerprint() != y.fingerprint()


def test_a_tokenizer_with_unknown_bytes_is_refused():
    tokenizer = Tokenizer(models.WordPiece({"[UNK]": 0, "##a": 1}))
    with pytest.raises(InputError, match="neither byte-level BPE nor SentencePiece"):
        Vocabulary(tokenizer.to_str())
