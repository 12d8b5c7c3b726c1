"""Make the real runs in this folder. An interrupted call goes on where it stopped."""

from pathlib import Path

import tokenwin as tw

HERE = Path(__file__).parent
SMALL, LARGER = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
# The problems ask for short answers: few are then cut, and the top 20 of eight pairs fit in the wheel.
SETTINGS = {"dataset": HERE / "problems.jsonl", "max_new_tokens": 128, "top_logprobs": 20}
# Wrong rollouts of problems that the student often solves, which try to answer before they slip.
SEARCHED = (4, 80, 81, 84, 115, 157)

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

with tw.connect(student=SMALL, teachers=["self", LARGER]) as session:
    run = tw.load(HERE / "run.parquet")
    for rollout in SEARCHED:
        run = session.branch(run, rollout, budget=160, output=HERE / "run.parquet")
    for pivot in tw.pivots(run).itertuples():
        run = session.branch(run, pivot.rollout, pivot.position, samples=4, output=HERE / "run.parquet")
