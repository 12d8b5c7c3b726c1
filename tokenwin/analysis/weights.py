"""OPSD-weighted GRPO: deltas as weights on each token of a GRPO loss."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from tokenwin.analysis.batch import Batch
from tokenwin.errors import InputError, warn
from tokenwin.run.records import Detail
from tokenwin.run.run import Run, check_run
from tokenwin.run.verdicts import NOT_PASS_OR_FAIL
from tokenwin.text.arrays import Floats

_SHAPES = {"exp": lambda z: np.exp(np.minimum(z, 50)), "sigmoid": lambda z: 2 * special.expit(z)}
_MAD_TO_DEVIATION = 1.4826
_ROUNDING = 1e-9


def advantage_weights(
    run: Run,
    window: int = 32,
    *,
    teacher: str | None = None,
    context: str | None = None,
    shape: str = "exp",
    clip: float = 0.2,
    robust: bool = True,
    negate_wrong: bool = False,
) -> pd.DataFrame:
    """Compute the weight that OPSD-weighted GRPO would give to each token's advantage.

    This is the method of `--opsd-advantage-weighting` in ulab-uiuc's fork of slime. Each token's delta is
    averaged over a window, and standardised within its rollout to give z. The weight multiplies the task's
    own advantage. It is relative: a token that the teacher lowers gets a weight above 1 if its window is
    lowered less than the rest of its rollout. For a distillation loss, see `Run.with_loss` instead.

    Args:
        run: The run to describe.
        window: The number of tokens to average over, centred on each token.
        teacher: The teacher whose deltas are used. By default it is the first.
        context: That teacher's context. By default it is the first.
        shape: "exp" makes the weight exp(z), and "sigmoid" makes it 2 sigmoid(z).
        clip: The weight is kept between 1 - clip and 1 + clip.
        robust: Standardise by the median and the median absolute deviation. If False, use the mean and the
            standard deviation.
        negate_wrong: Flip the sign of z in wrong rollouts.

    Returns:
        A row for each scored token, with its `rollout`, `position`, `z` and `weight`.

    Example:
        >>> weights = tw.advantage_weights(tw.sample(), window=4, context="answer_only")["weight"]
        >>> print(weights.min(), weights.max())
        0.8 1.2
    """
    check_run(run)
    if window < 1 or not clip >= 0 or shape not in _SHAPES:
        raise InputError(
            "Advantage weights need window >= 1, clip >= 0 and the shape 'exp' or 'sigmoid'. You gave "
            f"window={window!r}, clip={clip!r} and shape={shape!r}."
        )
    pair = run.contents.matching(teacher, context)[0]
    if negate_wrong and run.contents.verdicts.rewards_only:
        warn(f"negate_wrong finds no wrong rollout, because {NOT_PASS_OR_FAIL} or run.right_above(x).")
    parts: list[tuple[Any, Any, Any]] = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
    for record in run.contents.records(Detail.LOGPROBS):
        deltas = Batch(run, [record]).deltas(pair)
        if len(at := np.flatnonzero(~np.isnan(deltas))):
            z = _standardised(_windowed(deltas[at], window), robust)
            negated = negate_wrong and run.contents.verdicts.of(record) is False
            parts.append((np.full(len(at), record.rollout), at, -z if negated else z))
    rollout, position, scores = map(np.concatenate, zip(*parts, strict=True))
    weight = np.clip(_SHAPES[shape](scores), 1 - clip, 1 + clip)
    return pd.DataFrame({"rollout": rollout, "position": position, "z": scores, "weight": weight})


def _windowed(values: Floats, window: int) -> Floats:
    sums, at = np.concatenate([[0], np.cumsum(values, dtype=np.float64)]), np.arange(len(values))
    starts, ends = np.maximum(at - window // 2, 0), np.minimum(at + (window + 1) // 2, len(values))
    means: Floats = (sums[ends] - sums[starts]) / (ends - starts)
    return means


def _standardised(values: Floats, robust: bool) -> Floats:
    """All 0 if the values do not vary."""
    centred: Floats = values - (np.median(values) if robust else values.mean())
    spread = _MAD_TO_DEVIATION * np.median(np.abs(centred)) if robust else 0
    if spread <= _ROUNDING:  # the MAD is 0 once half the values agree, however far out the others are
        spread = centred.std()
    return centred / spread if spread > _ROUNDING else np.zeros_like(centred)
