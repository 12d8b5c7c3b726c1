"""A SYNTHETIC logger's folder: `python -m benchmarks.steps_workload FOLDER STEPS`. Never show it as a result.

A few steps are written by tokenwin, and the others are copies with another step and other problems.
"""

import io
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.workload import WORDS
from tokenwin.inputs.foreign.importer import provenance_of
from tokenwin.run import parquet
from tokenwin.run.records import PROBLEM_NAME, Prompt, Rollout, Score, json_text
from tokenwin.run.step_files import StepFile
from tokenwin.text.segments import RESPONSE, STOP

ROLLOUTS, GROUP, TOKENS, PROBLEMS = 32, 8, 2000, 1000
_WRITTEN = 8
_ROWS_PER_GROUP = 6  # as if there were top-20 lists, which would make the folder 13 GB


def _rollout(row: int, rng: np.random.Generator) -> Rollout:
    ids, reward = rng.integers(len(WORDS), size=TOKENS), float(rng.random() < 0.55)
    student = -rng.gamma(0.25, 1.3, TOKENS)
    teacher = student * rng.lognormal(0.35 - 0.2 * reward, 0.9, TOKENS)
    prompt = Prompt(ids=rng.integers(len(WORDS), size=100))
    return Rollout(
        provenance=provenance_of({"format": "arrays"}),
        rollout=row,
        problem=row // GROUP,
        sample=row % GROUP,
        step=0,
        reward=reward,
        finish="stop",
        origin="ids",
        response="".join(WORDS[i] for i in ids),
        ids=ids,
        byte_len=np.array([len(word) for word in WORDS])[ids],
        segment=np.append(np.full(TOKENS - 1, RESPONSE), STOP),
        scores=[
            Score(source="import", prompts=[prompt], logprob=student, entropy=rng.gamma(0.5, 1, TOKENS)),
            Score(teacher="synthetic", context="unknown", source="import", logprob=teacher),
        ],
    )


def _table(rng: np.random.Generator) -> pa.Table:
    parquet.write([_rollout(row, rng) for row in range(ROLLOUTS)], file := io.BytesIO())
    return pq.read_table(pa.BufferReader(file.getvalue()))


def write_steps(folder: Path, n_steps: int) -> None:
    rng = np.random.default_rng(0)
    tables = [_table(rng) for _ in range(_WRITTEN)]
    folder.mkdir(parents=True, exist_ok=True)
    for step in range(n_steps):
        table = tables[rng.integers(_WRITTEN)]
        names = [f"synthetic {n}" for n in rng.choice(PROBLEMS, ROLLOUTS // GROUP, False).repeat(GROUP)]
        columns = {
            "step": [step] * ROLLOUTS,
            "metadata": [json_text({PROBLEM_NAME: name}) for name in names],
            "messages": [json_text([{"role": "user", "content": name + " words" * 50}]) for name in names],
        }
        for name, values in columns.items():
            table = table.set_column(table.schema.get_field_index(name), name, pa.array(values))
        with (folder / StepFile(step, 0, 1).name).open("wb") as file:
            pq.write_table(table, file, _ROWS_PER_GROUP, **parquet.WRITING)


if __name__ == "__main__":
    write_steps(Path(sys.argv[1]), int(sys.argv[2]))
