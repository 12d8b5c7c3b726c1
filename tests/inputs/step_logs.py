"""Synthetic files of a logger's folder. Each rollout's text says where it was written."""

import json

from tests.builders import rollout, run
from tokenwin.run.records import PROBLEM_NAME, Detail
from tokenwin.run.step_files import SUPERSEDED, StepFile


def step_run(step, problems="ab", mark="", **fields):
    """A rollout for each of `problems`, numbered as a file numbers them."""
    local = list(dict.fromkeys(problems))
    return run(
        *(
            rollout(
                row,
                [f"{mark}s{step}", f" {name}", f" {row}"],
                **{
                    "step": step,
                    "problem": name if isinstance(name, int) else local.index(name),
                    "metadata": json.dumps({PROBLEM_NAME: name}),
                    "reward": row % 2,
                }
                | fields,
            )
            for row, name in enumerate(problems)
        )
    )


def log_step(folder, step, problems="ab", rank=0, started=1, mark="", **fields):
    path = folder / StepFile(step, rank, started).name
    step_run(step, problems, mark, **fields).save(path)
    return path


def take_back(path):
    (path.parent / SUPERSEDED).mkdir(exist_ok=True)
    return path.rename(path.parent / SUPERSEDED / path.name)


def texts(run):
    return {record.rollout: record.response for record in run.contents.records(Detail.LOGPROBS)}
