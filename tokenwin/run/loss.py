"""What a trainer minimises at each position, as data. docs/losses.md gives the formulas."""

import math
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, Literal

from tokenwin.errors import InputError

_CHOICES = {
    "kind": ("k1", "k2", "k3", "divergence"),
    "top_of": ("student", "teacher"),
    "tail": ("bucket", "renorm", "drop"),
    "mean": ("token", "sequence", "sum"),
}
_OF_DIVERGENCES = ("beta", "top_k", "top_of", "tail", "temperature", "entry_cap")


@dataclass(frozen=True)
class Loss:
    """A distillation loss, for `run.with_loss`. This is the JSD with each position's term capped:

        tw.Loss(beta=0.5, cap=0.05)

    kind: "divergence" between the two distributions, or an estimate from the sampled token's delta alone:
        "k1" (minus delta, used as an advantage), or "k2" or "k3" (both differentiated).
    beta: 0 is the forward KL, 1 the reverse KL, and between them the generalised JSD.
    top_k, top_of: keep only the student's or the teacher's top k tokens. None keeps the whole vocabulary.
    tail: the other tokens share one "bucket", or the kept ones are rescaled ("renorm") or not ("drop").
    temperature: divides both models' logits.
    cap, floor: bounds on a position's term. entry_cap bounds each vocabulary entry's part of it.
    discount: for "k1", how much of the next position's advantage is added to each.
    mean: the trainer reports the mean per "token", the mean of each "sequence"'s mean, or of its "sum".
    """

    kind: Literal["k1", "k2", "k3", "divergence"] = "divergence"
    beta: float = field(default=1.0, kw_only=True)
    top_k: int | None = field(default=None, kw_only=True)
    top_of: Literal["student", "teacher"] = field(default="student", kw_only=True)
    tail: Literal["bucket", "renorm", "drop"] = field(default="bucket", kw_only=True)
    temperature: float = field(default=1.0, kw_only=True)
    cap: float | None = field(default=None, kw_only=True)
    floor: float | None = field(default=None, kw_only=True)
    entry_cap: float | None = field(default=None, kw_only=True)
    discount: float = field(default=0.0, kw_only=True)
    mean: Literal["token", "sequence", "sum"] = field(default="token", kw_only=True)

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            self._require(name, getattr(self, name) in choices, f"one of {', '.join(choices)}")
        for name in ("beta", "discount"):
            self._require(name, _is_number(share := getattr(self, name)) and 0 <= share <= 1, "from 0 to 1")
        for name in ("cap", "floor", "entry_cap"):
            self._require(name, (bound := getattr(self, name)) is None or _is_number(bound), "a number")
        self._require("temperature", _is_number(self.temperature) and self.temperature > 0, "above 0")
        whole = _is_number(self.top_k) and isinstance(self.top_k, Integral) and self.top_k >= 1
        self._require("top_k", self.top_k is None or whole, "a whole number from 1 up")
        if self.cap is not None and self.floor is not None:
            self._require("floor", self.floor < self.cap, "below its cap")
        unused = [] if self.kind == "k1" else ["discount"]
        unused += _OF_DIVERGENCES if self.kind != "divergence" else [] if self.top_k else ["top_of", "tail"]
        for name in unused:
            if name in _given(self):
                why = (
                    "without top_k" if self.kind == "divergence" and name != "discount" else f"on {self.kind}"
                )
                raise InputError(f"A loss's {name} has no effect {why}. Leave it out.")

    def __repr__(self) -> str:
        return f"Loss({', '.join(f'{name}={value!r}' for name, value in _given(self).items())})"

    def _require(self, name: str, holds: bool, rule: str) -> None:
        if not holds:
            raise InputError(f"A loss's {name} must be {rule}, not {getattr(self, name)!r}.")


def _given(loss: Loss) -> dict[str, Any]:
    return {f.name: getattr(loss, f.name) for f in fields(loss) if getattr(loss, f.name) != f.default}


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


PRESETS = {
    "slime": Loss("k1", mean="sequence"),
    "tinker": Loss("k1", mean="sum"),
    "verl": Loss("k3", cap=10),
    "verl-topk": Loss(beta=0, top_k=32, top_of="teacher", tail="drop", floor=0),
    "trl-distillation": Loss(beta=1),
    "trl-gkd": Loss(beta=0.5),
    "trl-sdft": Loss(beta=0.5, top_k=100, tail="renorm", mean="sequence"),
    "sdpo": Loss(beta=0.5, top_k=100),
    "opsd": Loss(beta=0.5, temperature=1.1),
    "opsd-clipped": Loss(beta=0, temperature=1.1, entry_cap=0.05),
}


def loss_named(loss: "str | Loss") -> Loss:
    if isinstance(loss, Loss):
        return loss
    if not isinstance(loss, str) or loss not in PRESETS:
        raise InputError(f"There is no loss {loss!r}. Choose one of {', '.join(PRESETS)}, or make a tw.Loss.")
    return PRESETS[loss]


def name_of(loss: Loss) -> str:
    return next((name for name, preset in PRESETS.items() if preset == loss), repr(loss))


def has_clip(loss: Loss) -> bool:
    return (loss.cap, loss.floor, loss.entry_cap) != (None, None, None)


def follows_delta(loss: Loss) -> bool:
    """Is its expected gradient that of the whole reverse KL, which steps straight towards the teacher?"""
    return not _given(loss).keys() - {"kind", "mean"} and loss.kind != "k3"


def push_per_nat(loss: Loss) -> float:
    """The largest push that a small delta gives, per nat. Ties, thresholds and colours are scaled by it.

    A divergence pushes a token by p(1 - p) times its lead in delta over the others, and the JSD by less.
    """
    return 1.0 if loss.kind != "divergence" else (loss.beta * (1 - loss.beta) or 1) / 4
