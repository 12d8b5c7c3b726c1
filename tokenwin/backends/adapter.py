"""A PEFT adapter in a folder or on the Hub: what it needs, and how it is put onto its base model."""

import importlib.util
import re
from dataclasses import dataclass
from typing import Any

from tokenwin.errors import InputError, gist, missing_extra
from tokenwin.text.hub import model_file, model_json

CONFIG = "adapter_config.json"

_VOCABULARY_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "tekken.json")
# These act in peft's own forward, on the input or the mask, and not through the layers that they replace.
_UNSUPPORTED_SETTINGS = ("num_virtual_tokens", "alora_invocation_tokens", "xlora_depth", "poly_type")
_EMBEDDING = re.compile(
    r"\.(embed_tokens|embeddings?|embed_in|wte|lm_head|embed_out)(\.token_adapter)?(\.base_layer)?\.weight$"
)


@dataclass(frozen=True)
class Adapter:
    name: str
    commit: str | None
    base: str
    base_revision: str | None
    vocab_size: int | None  # if it brings its own embeddings, as after tokens were added
    n_embeddings: int  # how many of the input and the output matrix it brings
    is_for_multimodal: bool  # trained on a whole vision-language model, which names its layers otherwise


def has_tokenizer(name: str) -> bool:
    """A trainer often saves one beside the adapter, with the chat template that it was trained on."""
    return bool(model_file(name, "tokenizer_config.json")) and any(
        model_file(name, file) for file in _VOCABULARY_FILES
    )


def read_adapter(name: str, commit: str | None) -> Adapter:
    if importlib.util.find_spec("peft") is None:
        raise missing_extra(f"{name} is an adapter. Running it in this process, with peft,", "local")
    config = model_json(name, CONFIG)
    if not isinstance(base := config.get("base_model_name_or_path"), str) or not base:
        raise InputError(f"The adapter {name} names no base model. Set base_model_name_or_path in {CONFIG}.")
    if (task := config.get("task_type")) not in (None, "CAUSAL_LM"):
        raise InputError(f"The adapter {name} is for {task}. Give one that was trained to generate text.")
    if setting := next((key for key in _UNSUPPORTED_SETTINGS if config.get(key)), None):
        raise InputError(
            f"The adapter {name} sets {setting}, which cannot run in this process. Give a plain LoRA adapter."
        )
    import peft

    try:
        weights = peft.load_peft_weights(name, device="cpu", revision=commit)
    except Exception as error:  # safetensors, torch and the Hub client each raise their own
        raise InputError(f"Cannot load the weights of {name}: {gist(error)}.") from error
    sizes = [len(weights[key]) for key in weights if _EMBEDDING.search(key)]
    return Adapter(
        name,
        commit,
        base,
        config.get("revision"),
        vocab_size=max(sizes, default=None),
        n_embeddings=len(sizes),
        is_for_multimodal=any(".language_model." in key for key in weights),
    )


def apply_adapter(adapter: Adapter, model: Any) -> None:
    """Changes the model's layers in place. They are not merged, which would round a small update away."""
    import peft

    misfit = f"The adapter {adapter.name} does not fit {adapter.base}"
    advice = f"Check base_model_name_or_path in its {CONFIG}."
    embedding = model.get_input_embeddings().weight
    if adapter.vocab_size not in (None, len(embedding)):
        if adapter.n_embeddings < 2 and embedding is not model.get_output_embeddings().weight:
            raise InputError(f"{misfit}: it resizes only one of the two embeddings. {advice}")
        model.resize_token_embeddings(adapter.vocab_size, mean_resizing=False)
    try:
        config = peft.PeftConfig.from_pretrained(adapter.name, revision=adapter.commit)
        config.inference_mode = True
        # As `PeftModel.from_pretrained` does, which only warns of weights that find no place.
        report = peft.PeftModel(model, config).load_adapter(
            adapter.name,
            "default",
            torch_device="cpu",
            revision=adapter.commit,
            key_mapping=getattr(model, "_checkpoint_conversion_mapping", None),
        )
    except (ValueError, KeyError, RuntimeError) as error:
        raise InputError(f"{misfit}: {gist(error).rstrip(':')}. {advice}") from error
    if report.missing_keys:
        raise InputError(f"{misfit}: it lacks {report.missing_keys[0]}. {advice}")
    if report.unexpected_keys:
        raise InputError(f"{misfit}: the model has no layer for {report.unexpected_keys[0]}. {advice}")
