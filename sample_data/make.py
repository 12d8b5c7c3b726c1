"""Make run.parquet, the real run that `tw.sample()` opens. An interrupted call goes on where it stopped."""

from pathlib import Path

import tokenwin as tw

HERE = Path(__file__).parent

run = tw.score(
    student="HuggingFaceTB/SmolLM2-135M-Instruct",
    teachers=["self", "HuggingFaceTB/SmolLM2-360M-Instruct"],
    contexts=["answer_only", "full", "wrong_answer", "same_as_student"],
    dataset=HERE / "problems.jsonl",
    n_samples_per_prompt=4,
    max_new_tokens=128,
    temperature=0.7,  # at 1, so small a model is seldom right
    top_logprobs=5,
    output=HERE / "run.parquet",
)
print(run.rollouts().groupby(["reward", "finish"]).size())
print(tw.summary(run).to_string())
