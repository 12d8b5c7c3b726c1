"""One step of TRL's own GRPO trainer on a tiny model, and the log that it writes."""

import json
import os
import subprocess
import sys

import pytest

import tokenwin as tw

# In a process of its own, as a trainer changes the state of torch and transformers.
TRAIN = """
import json, sys
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

model, folder = sys.argv[1:]
seen = {}

def correctness(completions, solution, log_extra, **_):
    seen["texts"] = [completion[0]["content"] for completion in completions]
    log_extra("solution", solution)
    log_extra("seconds", [9.0, 1.0] * (len(completions) // 2))
    return [float(i % 2) for i in range(len(completions))]

def format_reward(completions, **_):
    return [0.5] * len(completions)

rows = [{"prompt": [{"role": "user", "content": f"What is 1+{n}?"}], "solution": str(1 + n)} for n in (2, 6)]
config = GRPOConfig(
    folder, max_steps=1, per_device_train_batch_size=4, num_generations=2, max_completion_length=6,
    log_completions=True, logging_steps=1, report_to=[], use_cpu=True, bf16=False, save_strategy="no",
    shuffle_dataset=False,
)
GRPOTrainer(model, [correctness, format_reward], config, Dataset.from_list(rows)).train()
open(f"{folder}/texts.txt", "w").write(json.dumps(seen["texts"]))
"""


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning")
def test_the_log_of_a_real_step(tiny_model, tmp_path):
    quiet = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    done = subprocess.run([sys.executable, "-c", TRAIN, tiny_model, tmp_path], env=quiet, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()

    run = tw.load(tmp_path, tiny_model)
    table = run.rollouts()
    assert table.question.tolist() == ["What is 1+2?"] * 2 + ["What is 1+6?"] * 2
    assert table.answer.tolist() == ["3", "3", "7", "7"]
    assert table.reward.tolist() == [0.5, 1.5, 0.5, 1.5]
    assert table.right.tolist() == [False, True, False, True]
    assert table.response.tolist() == json.loads((tmp_path / "texts.txt").read_text())
    assert table.finish.isna().all() and "stop" not in run.tokens().segment.tolist()
