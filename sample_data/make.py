"""Make the real runs in this folder. An interrupted call goes on where it stopped."""

from pathlib import Path

import tokenwin as tw

HERE = Path(__file__).parent
SMALL, LARGER = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
SETTINGS = {
    "dataset": HERE / "problems.jsonl",
    "n_samples_per_prompt": 4,
    "max_new_tokens": 128,
    "temperature": 0.7,  # at 1, so small a model is seldom right
    "top_logprobs": 5,
}

tw.score(
    student=SMALL,
    teachers=["self", LARGER],
    contexts=["answer_only", "full", "wrong_answer", "same_as_student"],
    output=HERE / "run.parquet",
    **SETTINGS,
)
tw.score(
    student=LARGER, teachers=["self"], contexts=["answer_only"], output=HERE / "360M.parquet", **SETTINGS
)
