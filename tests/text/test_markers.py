"""Image markers, and how each model's own template renders them."""

import json

import pytest

from tests.fakes.vision import QWEN_IMAGE, QWEN_TEMPLATE, write_qwen_vl, write_smol_vlm
from tokenwin.errors import InputError
from tokenwin.text.chat import ChatTokenizer
from tokenwin.text.markers import as_parts, with_markers


def asking(text):
    return [{"role": "user", "content": text}]


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return ChatTokenizer(str(write_qwen_vl(tmp_path_factory.mktemp("qwen") / "model", weights=False)))


@pytest.mark.parametrize(
    ("text", "wanted", "expected"),
    [
        ("<image>\nWhy?", 0, "Why?"),
        ("Why?\n<image>", 0, "Why?"),
        ("Is <image> red?", 0, "Is red?"),
        ("Look:<image>\nWhy?", 0, "Look:\nWhy?"),
        ("<image><image>\nWhy?", 0, "Why?"),
        ("A <image> or <image> here?", 1, "A <image> or here?"),
        ("A <image> here?", 3, "A <image><image><image> here?"),
        ("Why?", 2, "<image><image>Why?"),
    ],
)
def test_markers_are_cut_and_added(text, wanted, expected):
    system = {"role": "system", "content": "Be brief."}
    assert with_markers([system, *asking(text)], wanted) == [system, *asking(expected)]


def test_each_image_is_rendered_in_its_place(qwen):
    text = qwen.render(as_parts(asking("A<image>B<image>")), {})
    assert text == f"<|im_start|>user\nA{QWEN_IMAGE}B{QWEN_IMAGE}<|im_end|>\n<|im_start|>assistant\n"
    qwen.check_placeholders(qwen.encode(text), 2)
    with pytest.raises(InputError, match="drops an image"):
        qwen.check_placeholders(qwen.encode(text), 3)


@pytest.mark.parametrize("spelt", ["<|image_pad|>", "<|video_pad|>", "<|vision_start|>"])
def test_text_cannot_spell_a_placeholder(qwen, spelt):
    ids = qwen.encode(qwen.render(as_parts(asking(f"<image>What is {spelt}?")), {}))
    with pytest.raises(InputError, match="its text contains"):
        qwen.check_placeholders(ids, 1)


def test_a_processors_template_that_takes_only_parts(tmp_path):
    smol = ChatTokenizer(str(write_smol_vlm(tmp_path / "model", weights=False)))
    assert smol.render(asking("Why?"), {}) == "<|im_start|>User: Why?<end_of_utterance>\nAssistant:"
    assert "User: <image>Why?<" in smol.render(as_parts(asking("<image>Why?")), {})
    with pytest.raises(InputError, match="contains <image>"):  # in a problem that has none
        smol.check_placeholders(smol.encode(smol.render(asking("What is <image> in HTML?"), {})), 0)


def test_the_processors_template_wins_only_where_there_are_images(tmp_path):
    folder = write_qwen_vl(tmp_path / "model", weights=False)
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": "Seeing. " + QWEN_TEMPLATE}))
    tokenizer = ChatTokenizer(str(folder))
    assert tokenizer.render(as_parts(asking("<image>Why?")), {}).startswith("Seeing.")
    assert tokenizer.render(asking("Why?"), {}).startswith("<|im_start|>")
