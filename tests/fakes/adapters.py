"""Random LoRA adapters, made by peft."""

from pathlib import Path


def write_adapter(folder: Path, base: Path | str, *, seed: int = 0, **settings) -> Path:
    """Unlike one that is about to be trained, it changes the model's output. Keywords go to `LoraConfig`."""
    import peft
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

    sees = hasattr(AutoConfig.from_pretrained(base), "vision_config")
    model = (AutoModelForImageTextToText if sees else AutoModelForCausalLM).from_pretrained(
        str(base), dtype=torch.float32
    )
    usual = {"r": 8, "target_modules": ["q_proj", "v_proj"], "task_type": "CAUSAL_LM"}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        config = peft.LoraConfig(**usual | settings, init_lora_weights=False)
        peft.get_peft_model(model, config).save_pretrained(folder)
    return folder
