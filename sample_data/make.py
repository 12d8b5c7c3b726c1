"""Make the real runs in this folder. An interrupted call goes on where it stopped."""

from pathlib import Path

import tokenwin as tw

HERE = Path(__file__).parent
SMALL, LARGER = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
# The problems ask for short answers: few are then cut, and the top 20 of eight pairs fit in the wheel.
SETTINGS = {"dataset": HERE / "problems.jsonl", "max_new_tokens": 128, "top_logprobs": 20}

tw.score(
    student=SMALL,
    teachers=["self", LARGER],
    contexts=["answer_only", "full", "wrong_answer", "same_as_student"],
    n_samples_per_prompt=4,
    teacher_samples=1,
    output=HERE / "run.parquet",
    **SETTINGS,
)
tw.score(
    student=LARGER,
    teachers=["self"],
    contexts=["answer_only"],
    n_samples_per_prompt=2,
    output=HERE / "360M.parquet",
    **SETTINGS,
)
