"""Train a tiny model with TRL, without the logger and then with it: `trl_training FOLDER CASE...`.

It runs in a process of its own, as a trainer changes the state of torch and transformers.
"""

import hashlib
import json
import os
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoTokenizer, set_seed
from trl import DistillationConfig, DistillationTrainer, SFTConfig, SFTTrainer
from trl.experimental import gkd, gold, sdft, sdpo
from trl.trainer import distillation_trainer

import tokenwin as tw

STEPS, BATCH, MICRO_BATCHES, LIMIT = 3, 4, 2, 12
QUESTIONS = [
    f"What is {'1+' * (n % 5)}{n}?" for n in range(16)
]  # of several lengths, so that there is padding


class Case(NamedTuple):
    trainer: str
    settings: Mapping = MappingProxyType({})
    logger: Mapping = MappingProxyType({})


TOP_100 = {"distillation_mode": "topk_logits", "distillation_topk": 100, "distillation_add_tail": True}
NO_DROPOUT = {"model_init_kwargs": {"attention_dropout": 0.0}}
CASES = {
    "distillation": Case("distillation"),
    "distillation-hot": Case("distillation", {"temperature": 1.5, "beta": 0.3}),
    "compact": Case("distillation"),
    "lora": Case("distillation", {"gradient_checkpointing": True}),
    "bf16": Case("distillation", {"bf16": True}),
    "two-teachers": Case("distillation"),
    "gkd": Case("gkd", {"lmbda": 1.0}),
    "gkd-mixed": Case("gkd", {"gradient_accumulation_steps": 1, "max_steps": 8}),
    "gkd-teachers-text": Case("gkd", {"gradient_accumulation_steps": 1, "max_steps": 8, "seq_kd": True}),
    "gold": Case("gold", {"lmbda": 1.0}),
    "gold-mixed": Case("gold", {"gradient_accumulation_steps": 1, "max_steps": 8}),
    "sdft": Case("sdft", {"num_generations": 2}),
    "sdft-hot": Case("sdft", {"num_generations": 2, "temperature": 1.5, **NO_DROPOUT}),
    "sdpo": Case("sdpo", {"num_generations": 4, "distillation_alpha": 0.5, **TOP_100}),
    "sdpo-sampled": Case("sdpo", {"num_generations": 4, "mask_truncated_completions": True}),
    "sampled": Case("distillation", {"max_steps": 4}, {"every": 2, "rollouts": 4, "top_logprobs": 5}),
    "broken": Case("distillation", logger={"strict": False}),
    "sft": Case("sft", logger={"strict": False}),
}


def reward(completions, **_):
    return [float(len(completion[0]["content"]) % 4 == 0) for completion in completions]


def make(name, folder):
    kind, settings, _ = CASES[name]
    student, teacher = str(folder / "student"), str(folder / "teacher")
    common = {
        "output_dir": str(folder / "scratch"),
        "max_steps": STEPS,
        "per_device_train_batch_size": BATCH,
        "gradient_accumulation_steps": MICRO_BATCHES,
        "learning_rate": 3e-3,
        "logging_steps": 1,
        "eval_strategy": "steps",
        "eval_steps": 1,
        "per_device_eval_batch_size": BATCH,
        "save_strategy": "no",
        "report_to": [],
        "use_cpu": True,
        "bf16": False,
        "disable_tqdm": True,
        "gradient_checkpointing": False,
    } | settings
    asked = [[{"role": "user", "content": question}] for question in [*QUESTIONS, *["Held out?"] * BATCH]]
    rows = [{"prompt": prompt, "privileged_context": "It is 42."} for prompt in asked]
    if kind in ("gkd", "gold", "sft"):
        answer = {"role": "assistant", "content": "From the dataset."}
        rows = [{"messages": [*prompt, answer]} for prompt in asked]
    if name == "two-teachers":
        teacher = {"maths": teacher, "itself": student}
        rows = [row | {"teacher_id": "maths" if i % 2 else "itself"} for i, row in enumerate(rows)]
    data = {
        "train_dataset": Dataset.from_list(rows[:-BATCH]),
        "eval_dataset": Dataset.from_list(rows[-BATCH:]),
    }
    if name == "lora":
        data["peft_config"] = LoraConfig(target_modules="all-linear", lora_dropout=0.1)
    # On a GPU, the loss leaves out the padding before its kernel. This makes it do so here.
    distillation_trainer._use_triton = lambda device: name == "compact"
    if kind == "sft":
        return SFTTrainer(student, SFTConfig(**common), **data)
    if kind in ("gkd", "gold"):
        data["processing_class"] = AutoTokenizer.from_pretrained(student)
    if kind == "gkd":
        return gkd.GKDTrainer(student, teacher, gkd.GKDConfig(max_new_tokens=LIMIT, **common), **data)
    common["max_completion_length"] = LIMIT
    if kind == "gold":
        return gold.GOLDTrainer(student, teacher, gold.GOLDConfig(**common), **data)
    if kind == "sdft":
        return sdft.SDFTTrainer(student, sdft.SDFTConfig(**common), **data)
    if kind == "sdpo":
        return sdpo.SDPOTrainer(student, reward, sdpo.SDPOConfig(**common), **data)
    return DistillationTrainer(student, teacher, DistillationConfig(**common), **data)


def digest(model):
    return hashlib.sha256(b"".join(p.detach().numpy().tobytes() for p in model.parameters())).hexdigest()


def train(name, folder, *, logged):
    set_seed(0)
    trainer = make(name, folder)
    before, sampled = digest(trainer.model), set()
    if CASES[name].trainer in ("gkd", "gold"):  # a second witness of who wrote each batch
        generate = trainer.model.generate
        trainer.model.generate = lambda *a, **k: sampled.add(trainer.state.global_step) or generate(*a, **k)
    divisors, batches_of_step = [], trainer.get_batch_samples

    def get_batch_samples(*args):
        batches, n_tokens = batches_of_step(*args)
        divisors.append(n_tokens and int(n_tokens))
        return batches, n_tokens

    trainer.get_batch_samples = get_batch_samples
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", tw.TokenwinWarning)
        if logged:
            options = {"every": 1, "rollouts": None, "top_logprobs": 1000, "strict": True} | CASES[
                name
            ].logger
            logger = tw.Logger(folder / name, **options).attach(trainer)
            if name == "broken":
                logger.add = lambda *_, **__: 1 / 0
        trainer.train()
    return {
        "before": before,
        "after": digest(trainer.model),
        "random": hashlib.sha256(torch.get_rng_state().numpy().tobytes()).hexdigest(),
        "history": [line for line in trainer.state.log_history if "loss" in line],
        "sampled": sorted(sampled),
        "divisors": divisors,
        "warnings": [str(w.message) for w in caught if w.category is tw.TokenwinWarning],
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for name in sys.argv[2:] or CASES:
        results = {"plain": train(name, folder, logged=False), "logged": train(name, folder, logged=True)}
        if os.environ.get("RANK", "0") == "0":
            (folder / f"{name}.json").write_text(json.dumps(results))
