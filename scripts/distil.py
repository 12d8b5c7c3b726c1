"""Distil SmolLM2-360M-Instruct into SmolLM2-135M-Instruct on a CPU, with TRL, and log every step.

python scripts/distil.py runs/smol
tokenwin plot runs/smol --follow     # in another terminal
"""

import argparse
import tempfile

from datasets import Dataset
from trl import DistillationConfig, DistillationTrainer

import tokenwin as tw

QUESTIONS = [
    "What is the capital of France?",
    "What is 7 + 5?",
    "How many legs does a spider have?",
    "What is the opposite of hot?",
]

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("folder", help="for the log")
parser.add_argument("--student", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--teacher", default="HuggingFaceTB/SmolLM2-360M-Instruct")
parser.add_argument("--steps", type=int, default=20)
options = parser.parse_args()

system = {"role": "system", "content": "Answer briefly."}
prompts = [{"prompt": [system, {"role": "user", "content": question}]} for question in QUESTIONS]

with tempfile.TemporaryDirectory() as scratch:
    config = DistillationConfig(
        scratch,
        max_steps=options.steps,
        per_device_train_batch_size=len(prompts),  # so every step answers the same questions
        max_completion_length=16,
        learning_rate=3e-5,
        model_init_kwargs={"dtype": "float32"},
        teacher_model_init_kwargs={"dtype": "float32"},
        gradient_checkpointing=False,
        use_cpu=True,
        bf16=False,
        logging_steps=1,
        save_strategy="no",
        report_to=[],
    )
    trainer = DistillationTrainer(options.student, options.teacher, config, Dataset.from_list(prompts))
    tw.Logger(options.folder, every=1).attach(trainer)
    trainer.train()
