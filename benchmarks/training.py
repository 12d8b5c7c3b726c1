"""Does the reward slope rank teachers as real distillation does? `python -m benchmarks.training [STEPS]`.

The task is SYNTHETIC and the models are tiny. docs/reward-slope-trial.md has the method and the results.
"""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace

import pandas as pd
import torch
from torch import Tensor

import tokenwin as tw
from benchmarks import training_task as task
from benchmarks.measure import data_folder
from benchmarks.training_model import Model, distilled, held_out_rewards, trained

SEEDS = (1, 2, 3)
NARROW, WIDE = 16, 48
PROBLEMS, SAMPLES = 128, 4  # the rollouts that the predictors see
EARLY, STEPS, RATE = 10, 50, 1e-3  # of distillation
TUNING = (3e-3, 3e-4)  # the first and last rate of a short fine-tune

PLAIN = task.Data()
WORDY = replace(PLAIN, filler_rate=0.7, filler_weights=(0.05, 0.05, 0.45, 0.45))
TERSE = replace(PLAIN, filler_rate=0.05)
CARELESS = replace(PLAIN, slip_rate=0.3)
MISTAKEN = replace(PLAIN, table=task.WRONG_TABLE)
HINTED = replace(PLAIN, hint_rate=0.5)

METRICS = ("reward_slope", "reward_alignment", "auroc", "auroc_within", "mean_delta")
PREDICTORS = (*METRICS, "slope_before_answer", "net_slope", "teacher_accuracy")
SLOPES = ("reward_slope", "slope_before_answer", "net_slope")


@dataclass(frozen=True)
class Teacher:
    model: Model
    told: str = "nothing"
    control: str | None = None  # the name of the same model when told a wrong answer


def wide_teachers() -> dict[str, Teacher]:
    """Every seed shares these."""
    torch.manual_seed(0)
    young = trained(Model(WIDE), PLAIN, 800, (5e-3, 5e-3), 10)
    wide = trained(young, PLAIN, 700, (5e-3, 3e-4), 11)
    return {
        "wide": Teacher(wide),
        "wide, half-trained": Teacher(young),
        "wide, wordy": Teacher(trained(wide, WORDY, 150, TUNING, 12)),
        "wide, careless": Teacher(trained(wide, CARELESS, 150, TUNING, 13)),
        "wide, mistaken": Teacher(trained(wide, MISTAKEN, 300, TUNING, 14)),
    }


def student_and_kin(seed: int) -> tuple[Model, dict[str, Teacher]]:
    """The student, and the teachers that come from its own training."""
    torch.manual_seed(seed)
    seed *= 1000
    young = trained(Model(NARROW), PLAIN, 2200, (1e-2, 1e-2), seed)
    student = trained(young, PLAIN, 500, (1e-2, 3e-4), seed + 1)
    reader = trained(student, HINTED, 400, (1e-2, 3e-4), seed + 5)
    return student, {
        "self, trained longer": Teacher(trained(student, PLAIN, 600, (1e-2, 3e-4), seed + 2)),
        "self, trained less": Teacher(young),
        "self, wordy": Teacher(trained(student, WORDY, 150, TUNING, seed + 3)),
        "self, terse": Teacher(trained(student, TERSE, 150, TUNING, seed + 4)),
        "reader, told nothing": Teacher(reader),
        "reader, told the answer": Teacher(reader, "answer", control="reader, told wrong"),
        "reader, told wrong": Teacher(reader, "wrong"),
    }


@torch.no_grad()
def predictors(student: Model, teachers: dict[str, Teacher], seed: int) -> pd.DataFrame:
    """A row per teacher, from one set of the student's rollouts."""
    rng = task.seeded(seed)
    problems = task.draw(PROBLEMS, rng).repeat_interleave(SAMPLES, 0)
    responses = student.sample(task.prompts(problems), rng)
    own = student.logprobs(task.prompts(problems), responses)
    theirs = {
        name: t.model.logprobs(task.prompts(problems, t.told), responses) for name, t in teachers.items()
    }

    def metrics(mask: Tensor) -> pd.DataFrame:
        run = tw.from_arrays(
            responses,
            own,
            theirs,
            mask=mask,
            rewards=task.rewards(problems, responses),
            problems=torch.arange(PROBLEMS).repeat_interleave(SAMPLES),
            top_logprobs=20,
        )
        return tw.metrics(run).dropna(subset="teacher").set_index("teacher")

    def columns(name: str, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[["value", "low", "high"]].set_axis([name, f"{name}_low", f"{name}_high"], axis=1)

    whole = metrics(task.written(responses))
    before = metrics(task.written(responses) & (task.final_answer(responses).cumsum(1) == 0))
    leads = whole[whole.metric == "reward_slope_difference"]
    net = leads[leads.control == [f"{teachers[name].control} / unknown" for name in leads.index]]
    return pd.concat(
        [
            *(columns(name, whole[whole.metric == name]) for name in METRICS),
            columns("slope_before_answer", before[before.metric == "reward_slope"]),
            columns("net_slope", net),
        ],
        axis=1,
    )


def outcome(student: Model, before: Tensor, teacher: Teacher, seed: int, steps: int) -> dict[str, float]:
    """What distillation really does. `before` holds the student's held-out rewards under the same seed."""
    models = distilled(student, teacher.model, teacher.told, (EARLY, steps), RATE, seed + 100)
    early, change = (held_out_rewards(model, seed) - before for model in models)
    return {
        "student_accuracy": before.mean().item(),
        "teacher_accuracy": held_out_rewards(teacher.model, seed, teacher.told).mean().item(),
        "early_change": early.mean().item(),
        "change": change.mean().item(),
        "change_margin": 1.96 * change.std().item() / len(change) ** 0.5,
    }


def trial(seed: int, wide: dict[str, Teacher], steps: int) -> pd.DataFrame:
    student, kin = student_and_kin(seed)
    teachers = wide | kin
    predicted = predictors(student, teachers, seed + 200)
    before = held_out_rewards(student, seed)
    table = pd.DataFrame({name: outcome(student, before, t, seed, steps) for name, t in teachers.items()}).T
    table = table.assign(seed=seed, told=[t.told for t in teachers.values()]).join(predicted)
    return table.rename_axis("teacher").reset_index()


def show(title: str, table: pd.DataFrame) -> None:
    def line(cells: Iterable[object]) -> None:
        print("|", " | ".join(f"{c:.3f}" if isinstance(c, float) else str(c) for c in cells), "|")

    print(f"\n{title}\n")
    line(["", *table.columns])
    print("|---" * (len(table.columns) + 1) + "|")
    for row in table.itertuples():
        line(row)


def correlations(table: pd.DataFrame, target: str) -> pd.DataFrame:
    # Only a teacher told the answer has a net slope. For the others, it is the plain one.
    table = table.assign(net_slope=table.net_slope.fillna(table.reward_slope))
    groups = {f"seed {seed}": rows for seed, rows in table.groupby("seed")} | {
        "pooled": table,
        "pooled, no hints": table[table.told == "nothing"],
    }
    return pd.DataFrame(
        {name: rows[list(PREDICTORS)].rank().corrwith(rows[target].rank()) for name, rows in groups.items()}
    )


def signs(table: pd.DataFrame, slope: str) -> dict[str, int]:
    clear = table[table[f"{slope}_low"] * table[f"{slope}_high"] > 0]
    agrees, moved = clear[slope] * clear.change > 0, clear.change.abs() > clear.change_margin
    return {
        "slopes": table[slope].count(),
        "clear": len(clear),
        "same sign": agrees.sum(),
        "positive": (clear[slope] > 0).sum(),
        "positive, same sign": (agrees & (clear[slope] > 0)).sum(),
        "opposite to a clear change": (~agrees & moved).sum(),
    }


def report(table: pd.DataFrame) -> None:
    show("The student", table.groupby("seed")[["student_accuracy", "change_margin"]].mean())
    means = table.groupby("teacher", sort=False)[["change", "early_change", *PREDICTORS]].mean()
    show("Means over seeds", means.sort_values("change", ascending=False))
    show("Spearman's correlation with the true change", correlations(table, "change"))
    show(f"The same after {EARLY} steps", correlations(table, "early_change"))
    show("Slopes whose interval excludes 0", pd.DataFrame({name: signs(table, name) for name in SLOPES}).T)


def main(steps: int = STEPS) -> None:
    torch.set_num_threads(1)
    path, wide, tables = data_folder() / "training.csv", wide_teachers(), []
    for seed in SEEDS:
        tables.append(trial(seed, wide, steps))
        pd.concat(tables).to_csv(path, index=False)
        print(f"Seed {seed} is in {path}", file=sys.stderr)
    report(pd.concat(tables, ignore_index=True))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
