"""What a trainer minimises at each position, as data. docs/losses.md gives the formulas."""

import math
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, Literal

from tokenwin.errors import InputError, did_you_mean

_CHOICES = {
    "kind": ("k1", "k2", "k3", "divergence"),
    "top_of": ("student", "teacher"),
    "tail": ("bucket", "renorm", "drop"),
    "mean": ("token", "sequence", "sum"),
}
_OF_DIVERGENCES = ("beta", "top_k", "top_of", "tail", "temperature", "entry_cap")


@dataclass(frozen=True)
class Loss:
    """A distillation loss for `Run.with_loss`, if none of the presets matches your trainer.

    docs/losses.md gives the formulas.

    Args:
        kind: "divergence" compares the two models' next-token distributions. The other kinds estimate the KL
            from the sampled token alone: "k1" uses its delta as an advantage, and "k2" and "k3" are
            differentiated directly.
        beta: For a divergence, 0 is the forward KL, 1 the reverse KL, and between them the generalised JSD.
        top_k: Compute the divergence over only this many top tokens. None uses the whole vocabulary.
        top_of: Whether those are the "student"'s or the "teacher"'s top tokens.
        tail: What happens to the other tokens. "bucket" pools them as one, "renorm" drops them and rescales
            the rest, and "drop" drops them without rescaling.
        temperature: Both models' logits are divided by this.
        cap: An upper bound on the loss at each position.
        floor: A lower bound on the loss at each position.
        entry_cap: An upper bound on what each token of the vocabulary adds to a position's loss.
        discount: For "k1", the share of the next position's advantage that is added to each position's.
        mean: How the trainer averages the loss: over all tokens ("token"), over each sequence's mean
            ("sequence"), or over each sequence's sum ("sum").

    Example:
        >>> capped_jsd = tw.Loss(beta=0.5, cap=0.05)
        >>> tokens = tw.sample().where("problem == 0").with_loss(capped_jsd).tokens()
        >>> print(f"{tokens['loss'].max():.2f}")
        0.05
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
        raise InputError(
            f"There is no loss {loss!r}{did_you_mean(loss, PRESETS)}. Choose one of {', '.join(PRESETS)}, "
            "or make a tw.Loss."
        )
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
