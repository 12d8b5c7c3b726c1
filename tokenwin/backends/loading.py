"""Load a transformers model's weights. Importing this imports torch."""

from typing import Any

import transformers
from transformers.models.auto import modeling_auto

from tokenwin.backends.adapter import Adapter, apply_adapter
from tokenwin.errors import InputError, gist
from tokenwin.text.hub import model_json


def load(
    name: str,
    commit: str | None,
    adapter: Adapter | None,
    dtype: Any,
    trust_remote_code: bool,
    *,
    for_images: bool = False,
) -> Any:
    try:
        model, report = _auto_class(name, adapter, for_images).from_pretrained(
            name,
            revision=commit or "main",
            dtype=dtype,
            trust_remote_code=trust_remote_code,
            output_loading_info=True,
        )
    except (OSError, ValueError) as error:
        advice = " It needs --trust-remote-code." if "trust_remote_code" in str(error) else ""
        raise InputError(f"Cannot load the weights of {name}: {gist(error)}.{advice}") from error
    if missing := sorted(report["missing_keys"]):  # transformers would fill them with random numbers
        raise InputError(
            f"{name} lacks {len(missing)} weights, such as {missing[0]}. Export the full model again."
        )
    if adapter:
        apply_adapter(adapter, model)
    return model


def _auto_class(name: str, adapter: Adapter | None, for_images: bool) -> Any:
    """Most vision-language models have no class for text alone, but run whole without an image."""
    kind = model_json(name, "config.json").get("model_type")
    has_text_class = kind in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    if kind in modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES and (
        for_images or not has_text_class or (adapter and adapter.is_for_multimodal)
    ):
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM
