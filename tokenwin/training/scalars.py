"""The few figures that `Logger.add` returns for a dashboard, under the names that `metrics` gives them."""

from collections.abc import Iterator

import numpy as np

from tokenwin.inputs.arrays.batch import Response
from tokenwin.run.delta import DEFAULT_TIE, delta
from tokenwin.run.records import STUDENT_PAIR, Pair
from tokenwin.text.arrays import Floats


class Scalars:
    """Means over the responses kept so far in one step. What is unknown is left out."""

    def __init__(self) -> None:
        self._sums: dict[str, tuple[float, int]] = {}
        self._n_rollouts = 0

    def add(self, response: Response) -> None:
        self._n_rollouts += 1
        for name, values in _values(response):
            known = values[np.isfinite(values)]
            total, n = self._sums.get(name, (0.0, 0))
            self._sums[name] = total + float(known.sum(dtype=np.float64)), n + len(known)

    def as_dict(self) -> dict[str, float]:
        means = {name: total / n for name, (total, n) in self._sums.items() if n}
        return {f"tokenwin/{name}": v for name, v in {"rollouts": float(self._n_rollouts), **means}.items()}


def _values(response: Response) -> Iterator[tuple[str, Floats]]:
    student = response.models[STUDENT_PAIR]
    yield "mean_reward", np.array([response.reward], float)
    yield "length", np.array([np.count_nonzero(response.written)], float)
    yield "cut_share", np.array([response.finish and response.finish == "length"], float)
    if student.entropy is not None:
        yield "entropy", student.entropy
    if response.sampler_logprob is not None:
        yield "sampler_gap", np.abs(delta(response.sampler_logprob, student.logprob))
    for name, values in response.values.items():
        yield f"values/{name}", values
    for pair, teacher in response.models.items():
        if not pair.is_student:
            label, deltas = _label(pair), delta(student.logprob, teacher.logprob)
            yield f"{label}/k1", -deltas
            yield f"{label}/mean_abs_delta", np.abs(deltas)
            yield f"{label}/teacher_share", (deltas[~np.isnan(deltas)] > DEFAULT_TIE).astype(np.float32)


def _label(pair: Pair) -> str:
    return str(pair.teacher) if pair.context == "unknown" else f"{pair.teacher}/{pair.context}"
