"""Tiny vision-language models with random weights, and synthetic pictures to show them."""

import io
import json
from pathlib import Path

from tokenizers import Tokenizer

from tests.fakes.models import SPECIAL_TOKENS, write_tokenizer
from tokenwin.text.pictures import Picture

QWEN_PLACEHOLDER, SMOL_PLACEHOLDER = "<|image_pad|>", "<image>"
QWEN_IMAGE = "<|vision_start|><|image_pad|><|vision_end|>"
QWEN_TEMPLATE = (
    "{% for message in messages %}{{ '<|im_start|>' + message.role + '\\n' }}"
    "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
    "{% if part.type == 'image' %}" + QWEN_IMAGE + "{% else %}{{ part.text }}{% endif %}"
    "{% endfor %}{% endif %}{{ '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
# Like the first templates of SmolVLM, it takes only lists of parts, and renders a plain string as nothing.
SMOL_TEMPLATE = (
    "<|im_start|>{% for message in messages %}{{ message.role | capitalize }}: "
    "{% for part in message.content %}{% if part['type'] == 'text' %}{{ part['text'] }}"
    "{% elif part['type'] == 'image' %}<image>{% endif %}{% endfor %}{{ '<end_of_utterance>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)


def picture(colour: str = "red", width: int = 56, height: int = 56) -> Picture:
    """A disc on white. Qwen gives it a token for each 28 by 28 pixels, and resizes any other size."""
    from PIL import Image, ImageDraw

    image, file = Image.new("RGB", (width, height), "white"), io.BytesIO()
    ImageDraw.Draw(image).ellipse((width // 8, height // 8, width * 7 // 8, height * 7 // 8), fill=colour)
    image.save(file, "PNG")
    return Picture.of(file.getvalue())


def write_qwen_vl(folder: Path, *, weights: bool = True, seed: int = 0, max_tokens: int = 2048) -> Path:
    """Qwen2.5-VL, whose positions have three axes. Without `weights` it needs no torch."""
    names = ("vision_start", "vision_end", "image_pad", "video_pad")
    tokens = [f"<|{name}|>" for name in names]
    write_tokenizer(
        folder, template=QWEN_TEMPLATE, special_tokens=[*SPECIAL_TOKENS, *tokens], think_tokens=()
    )
    text = _text_config(folder, max_tokens) | {
        "hidden_size": 128,
        "num_attention_heads": 2,
        "initializer_range": 0.1,
        "rope_theta": 10000.0,
        "rope_scaling": {"type": "mrope", "mrope_section": [8, 12, 12]},
    }
    vision = {
        "depth": 2,
        "hidden_size": 128,
        "intermediate_size": 64,
        "num_heads": 2,
        "out_hidden_size": 128,
        "fullatt_block_indexes": [1],
        "initializer_range": 0.1,
        "spatial_merge_size": 2,
        "tokens_per_second": 2,
    }
    ids = {f"{n.removesuffix('_pad')}_token_id": token_id(folder, f"<|{n}|>") for n in names}
    kind = {"architectures": ["Qwen2_5_VLForConditionalGeneration"], "model_type": "qwen2_5_vl"}
    processor = {
        "image_processor_type": "Qwen2VLImageProcessor",
        "processor_class": "Qwen2_5_VLProcessor",
        "min_pixels": 4 * 28 * 28,
        "max_pixels": 1024 * 28 * 28,
        "patch_size": 14,
        "temporal_patch_size": 2,
        "merge_size": 2,
    }
    _write(folder, config=text | ids | kind | {"vision_config": vision}, preprocessor_config=processor)
    return _with_weights(folder, seed) if weights else folder


def write_smol_vlm(folder: Path, *, weights: bool = True, seed: int = 0, max_tokens: int = 2048) -> Path:
    """Laid out as SmolVLM is: an image becomes tiles of 4 tokens with markers between them.

    Its chat template is in chat_template.json, which only processors read.
    """
    tiles = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    tokens = ["<fake_token_around_image>", SMOL_PLACEHOLDER, "<end_of_utterance>", "<global-img>", *tiles]
    write_tokenizer(
        folder,
        template=None,
        special_tokens=[*SPECIAL_TOKENS, *tokens],
        think_tokens=(),
        eos="<end_of_utterance>",
    )
    text = _text_config(folder, max_tokens)
    vision = {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "image_size": 32,
        "patch_size": 8,
    }
    _write(
        folder,
        config={
            "architectures": ["Idefics3ForConditionalGeneration"],
            "model_type": "idefics3",
            "image_token_id": token_id(folder, SMOL_PLACEHOLDER),
            "scale_factor": 2,
            "initializer_range": 0.4,
            **{name: text[name] for name in ("vocab_size", "pad_token_id", "tie_word_embeddings")},
            "text_config": text,
            "vision_config": vision,
        },
        preprocessor_config={
            "image_processor_type": "Idefics3ImageProcessor",
            "processor_class": "Idefics3Processor",
            "max_image_size": {"longest_edge": 32},
            "size": {"longest_edge": 64},
        },
        processor_config={"image_seq_len": 4, "processor_class": "Idefics3Processor"},
        chat_template={"chat_template": SMOL_TEMPLATE},
    )
    return _with_weights(folder, seed) if weights else folder


def token_id(folder: Path, token: str) -> int:
    return Tokenizer.from_file(str(folder / "tokenizer.json")).token_to_id(token)


def _text_config(folder: Path, max_tokens: int) -> dict:
    return json.loads((folder / "config.json").read_text()) | {"max_position_embeddings": max_tokens}


def _write(folder: Path, **files: dict) -> None:
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content, indent=2))


def _with_weights(folder: Path, seed: int) -> Path:
    """The configs stay as they were written, in the words that the published models use."""
    import torch
    from transformers import AutoConfig, AutoModelForImageTextToText

    configs = {path: path.read_text() for path in folder.glob("*config.json")}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        AutoModelForImageTextToText.from_config(AutoConfig.from_pretrained(folder)).save_pretrained(folder)
    for path, text in configs.items():
        path.write_text(text)
    return folder
