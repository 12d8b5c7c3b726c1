"""A rollout's grade in words and shades, which `show` prints and the explorer draws."""

from typing import Any

import numpy as np

from tokenwin.run.records import Rollout
from tokenwin.run.run import Run
from tokenwin.run.verdicts import NOT_PASS_OR_FAIL


def reward_note(record: Rollout) -> str | None:
    """Where the reward comes from, or why a response with a label has none."""
    if not record.reward_reason or (record.reward is None and record.answer is None):
        return None
    return f"{'No reward' if record.reward is None else 'Reward'}: {record.reward_reason}."


def grades(run: Run) -> dict[str, Any]:
    """What the explorer shows of grades. static/types.d.ts declares the same shape."""
    return _by_reward(run) if run.contents.verdicts.rewards_only else _by_verdict(run)


def _by_verdict(run: Run) -> dict[str, Any]:
    verdicts, records = run.contents.verdicts, run.contents.index
    rights = [verdicts.of(record) for record in records]
    shades = [None if right is None else float(right) for right in rights]

    rule = f" ({verdicts.meaning})" if verdicts.by_threshold else ""

    def label(right: bool | None, reward: float | None) -> str:
        if right is None:
            return _reward_label(reward)
        word = "\u2713 right" if right else "\u2717 wrong"
        return word if reward is None or reward == right else f"{word}, reward {_number(reward, 6)}"

    return {
        "groups": [["right", "right"], ["wrong", "wrong"]],
        "hint": f"Right is {verdicts.meaning}" if verdicts.meaning else "No rollout has a reward",
        "total": f"{rights.count(True):,} right{rule}" if set(rights) != {None} else None,
        "scale": {"title": None, "low": "wrong", "high": "right"},
        "group": ["unknown" if right is None else "right" if right else "wrong" for right in rights],
        "label": [label(right, record.reward) for right, record in zip(rights, records, strict=True)],
        "shade": shades,
        "merit": [record.reward for record in records] if verdicts.has_rewards else shades,
    }


def _by_reward(run: Run) -> dict[str, Any]:
    rewards = [record.reward for record in run.contents.index]
    known = np.array([reward for reward in rewards if reward is not None])
    low, middle, high = np.quantile(known, [0, 0.5, 1], method="lower").tolist() if len(known) else [0.0] * 3
    if middle == high > low:  # else nothing would be above it
        middle = float(known[known < high].max())
    digits = next((n for n in range(2, 7) if _number(low, n) != _number(high, n)), 2)
    return {
        "groups": [["high", f"above {_number(middle)}"], ["low", f"up to {_number(middle)}"]],
        "hint": f"No rollout is right or wrong, because {NOT_PASS_OR_FAIL}",
        "total": f"mean reward {_number(known.mean())}" if len(known) else None,
        "scale": {"title": "reward", "low": _number(low, digits), "high": _number(high, digits)},
        "group": ["unknown" if r is None else "high" if r > middle else "low" for r in rewards],
        "label": [_reward_label(reward) for reward in rewards],
        "shade": [None if r is None else (r - low) / (high - low) if high > low else 0.5 for r in rewards],
        "merit": rewards,
    }


def _reward_label(reward: float | None) -> str:
    return "no reward" if reward is None else f"reward {_number(reward, 6)}"


def _number(value: float, digits: int = 4) -> str:
    """To that many significant digits, but with all that stand before the point."""
    text = f"{value:.0f}" if 10 ** (digits - 1) <= abs(value) < 1e6 else f"{value:.{digits}g}"
    return text.replace("-", "\u2212")
