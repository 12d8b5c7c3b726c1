"""Put compared runs in the order of their training steps, and split one training run into several."""

import re

import numpy as np

from tokenwin.analysis.comparing.sides import Side
from tokenwin.analysis.curves import Span
from tokenwin.analysis.training.changes import enough_of, within
from tokenwin.run.provenance import ModelFacts
from tokenwin.run.records import Entry
from tokenwin.run.run import Run

_NUMBER = r"(\d+(?:\.\d+(?=k))?)(k(?![a-z]))?"
# The first that fits gives the step: "step_200_epoch_1" is step 200.
_STEPS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?:step|checkpoint|ckpt|(?<![a-z])iter(?:ation)?)[-_ =]?" + _NUMBER,
        r"epoch[-_ =]?" + _NUMBER,
        f"^{_NUMBER}$",
    )
]
_LAST = re.compile(r"(?<![a-z])(?:final|last|latest)(?![a-z])", re.IGNORECASE)
MOST_STEPS, _STRETCHES, _ROLLOUTS_A_STRETCH = 12, 5, 128


def in_order(sides: list[Side]) -> list[Side]:
    """By step, with a final checkpoint last. Runs with no step may lead, as a base model does."""
    final = [side for side in sides if side.step is None and _LAST.search(side.name)]
    rest = [side for side in sides if side not in final]
    start = next((i for i, side in enumerate(rest) if side.step is not None), None)
    if start is None or any(side.step is None for side in rest[start:]):
        return sides
    return [*rest[:start], *sorted(rest[start:], key=lambda side: side.step or 0), *final]


def by_step(run: Run) -> dict[str, Run]:
    steps: dict[int | None, list[Entry]] = {}
    for record in run.contents.index:
        steps.setdefault(record.step, []).append(record)
    return {
        "no step" if step is None else f"step {step}": Run(run.contents.part(steps[step]))
        for step in sorted(steps, key=lambda step: (step is None, step))
    }


def stretches(run: Run) -> dict[str, Run]:
    """Evenly spaced ranges of steps, since one step alone may have too few problems to compare."""
    steps, spans = list(run.contents.by_step), []
    width = max(len(steps) // (2 * _STRETCHES), 1)
    for start in np.linspace(0, len(steps) - width, _STRETCHES).round().astype(int):
        near = steps[start : start + width]
        own = enough_of(run.contents, near[::-1] if start else near, _ROLLOUTS_A_STRETCH)
        spans.append(Span(min(own), max(own)))
    return {str(span): Run(within(run.contents, span)) for span in spans}


def step_of_run(name: str, run: Run) -> int | None:
    """From its rollouts if they have steps, and otherwise from its own name or its student's."""
    if (steps := {record.step for record in run.contents.index}) != {None}:
        first, last = min(run.contents.by_step), max(run.contents.by_step)
        return last if len(steps) == 1 or name == str(Span(first, last)) else None
    student = run.contents.provenance.student or ModelFacts()
    for text in (name, student.name, student.label, student.weight_version):
        for pattern in _STEPS:
            if found := pattern.findall(str(text)):
                number, thousands = found[-1]
                return round(float(number) * 1000) if thousands else int(number)
    return None
