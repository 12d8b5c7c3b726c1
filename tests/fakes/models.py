"""Tiny Hugging Face model folders, built on the spot so that tests need no download."""

import importlib.metadata
import json
from collections.abc import Sequence
from pathlib import Path

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

SPECIAL_TOKENS = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
THINK_TOKENS = ("<think>", "</think>")
# Ġ is a space and Ċ a newline. No merge has a byte above 127, so other scripts split into single bytes.
MERGES = (
    "a b, Ġ t, h e, Ġt he, i n, e r, a n, o n, r e, a t, i s, Ġ is, Ġ a, Ġ s, Ġ w, Ġ o, Ġo f, e n, o r, "
    "T he, W h, Wh at, s w, an sw, answ er, Ġ answer, u s, us er, s t, b o, e d, bo x, box ed, Ġ +, Ġ =, Ċ Ċ"
)
# For a second tokenizer: other cuts through the same words, and some inside characters (Ã © is é).
OTHER_MERGES = "T h, Ġ a, n s, w e, Ġa ns, we r, Ã ©, ä ½, t h, Ġ th, e a, Ġ i, 4 2, o x, b c"
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}"
    "{{ '<|im_start|>assistant\\n' }}"
    "{% if enable_thinking is false %}{{ '<think>\\n\\n</think>\\n\\n' }}{% endif %}"
    "{% endif %}"
)

# By how the names of their templates begin: BOS, the EOS in the config, the pad token, other special tokens.
FAMILY_TOKENS = {
    "qwen": "<|endoftext|> <|im_end|> <|endoftext|> <|im_start|> <think> </think>",
    "deepseek": "<|begin▁of▁sentence|> <|end▁of▁sentence|> <|end▁of▁sentence|> <|User|> <|Assistant|> "
    "<think> </think>".replace("|", "\uff5c"),
    "llama": "<|begin_of_text|> <|eot_id|> <|finetune_right_pad_id|> <|start_header_id|> <|end_header_id|>",
    "gemma4": "<bos> <eos> <pad> <|turn> <turn|> <|channel> <channel|> <|think|> <|tool_call> <tool_call|> "
    "<|tool_response> <tool_response|>",
    "gemma": "<bos> <eos> <pad> <start_of_turn> <end_of_turn>",
    "mistral": "<s> </s> <pad> [INST] [/INST] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [THINK] [/THINK] [TOOL_CALLS]",
    "gptoss": "<|startoftext|> <|return|> <|endoftext|> <|start|> <|end|> <|message|> <|channel|> <|call|>",
    "phi3": "<s> <|endoftext|> <|my_pad|> <|user|> <|assistant|> <|end|>",
}


def write_tokenizer(
    folder: Path,
    *,
    extra_tokens: Sequence[str] = (),
    vocab_size: int | None = None,
    template: str | None = CHAT_TEMPLATE,
    eos: str = "<|im_end|>",
    merges: str = MERGES,
    think_tokens: Sequence[str] = THINK_TOKENS,
    special_tokens: Sequence[str] = SPECIAL_TOKENS,
    **config,
) -> Path:
    """Write a byte-level BPE tokenizer and the model's configs, without weights and without torch.

    Ids run: 256 bytes, merges, special tokens, think tokens, extra tokens.
    A larger `vocab_size` pads the model beyond the tokenizer, as Qwen does. `config` goes into the
    tokenizer's config.
    """
    tokenizer = _byte_level_bpe(merges)
    tokenizer.add_special_tokens(list(special_tokens))
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in (*think_tokens, *extra_tokens)])
    token_ids = {
        "bos_token_id": None,
        "eos_token_id": tokenizer.token_to_id(eos),
        "pad_token_id": tokenizer.token_to_id(config.get("pad_token", "<|endoftext|>")),
    }
    configs = {
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "eos_token": eos,
            "pad_token": "<|endoftext|>",
            "clean_up_tokenization_spaces": False,
            "chat_template": template,
            **config,
        },
        "generation_config.json": token_ids,
        "config.json": {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "vocab_size": vocab_size or tokenizer.get_vocab_size(),
            "hidden_size": 32,
            "intermediate_size": 64,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "max_position_embeddings": 2048,
            "tie_word_embeddings": False,
            # At the usual 0.02 all tokens are about equally likely, and a shift by one goes unseen.
            "initializer_range": 0.4,
            **token_ids,
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    for name, config in configs.items():
        (folder / name).write_text(json.dumps(config, indent=2))
    return folder


def real_template(name: str = "qwen3") -> str:
    """One of the chat templates that trl ships."""
    path = importlib.metadata.distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja")
    return Path(str(path)).read_text(encoding="utf-8")


def write_family(folder: Path, template: str) -> Path:
    """The tiny tokenizer with a real chat template, and the special tokens of that template's family."""
    tokens = next(text for name, text in FAMILY_TOKENS.items() if template.startswith(name)).split()
    bos, eos, pad = tokens[:3]
    return write_tokenizer(
        folder / template,
        template=real_template(template),
        special_tokens=list(dict.fromkeys(tokens)),
        think_tokens=(),
        eos=eos,
        bos_token=bos,
        pad_token=pad,
    )


def write_model(folder: Path, *, seed: int = 0, **tokenizer_options) -> Path:
    """Write all that `write_tokenizer` does, and seeded random weights for a two-layer Llama."""
    import torch
    from safetensors.torch import save_file
    from transformers import LlamaConfig, LlamaForCausalLM

    write_tokenizer(folder, **tokenizer_options)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = LlamaForCausalLM(LlamaConfig.from_pretrained(folder))
    save_file(model.state_dict(), folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def _byte_level_bpe(listed: str) -> Tokenizer:
    merges = [tuple(merge.split()) for merge in listed.split(", ")]
    pieces = sorted(pre_tokenizers.ByteLevel.alphabet()) + [left + right for left, right in merges]
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer
