"""How strongly a token is coloured. It lies below the views, since a `Run` shows itself in a notebook."""

from typing import NamedTuple

import numpy as np

from tokenwin.run.delta import TIE, winner_codes
from tokenwin.run.records import STUDENT_PAIR, Pair, Rollout
from tokenwin.run.signal import Signal
from tokenwin.text.arrays import Floats, Ints, Mask
from tokenwin.text.literal import literal
from tokenwin.text.pieces import token_texts
from tokenwin.text.segments import TOOL

# ColorBrewer's RdBu, from faint to strong.
RAISES = ["#fddbc7", "#f4a582", "#d6604d", "#b2182b"]
LOWERS = ["#d1e5f0", "#92c5de", "#4393c3", "#2166ac"]
TOKEN_SCALE = 2.0  # nats at which a single token's colour is strongest
UNSCORED, NOT_WRITTEN = 5, 6  # beside the levels from -4, lowered most, to 4
FILLS = {sign * (i + 1): fill for sign, ramp in ((1, RAISES), (-1, LOWERS)) for i, fill in enumerate(ramp)}


class Units(NamedTuple):
    """A split character, or a span across tokenizers, is one unit, coloured by the sum of its values."""

    starts: Ints
    texts: list[str]
    inner: Mask  # the tokens whose value is in that of their span's last

    @classmethod
    def of(cls, record: Rollout, pair: Pair, signal: Signal) -> "Units":
        assert record.byte_len is not None
        texts = token_texts(record.data, record.byte_len).to_pylist()
        inner = signal.inner_tokens(record, pair)
        inner = np.zeros(len(texts), bool) if inner is None else inner
        starts = np.flatnonzero(np.append(True, (np.array([text != "" for text in texts]) & ~inner)[:-1]))
        bounds = zip(starts, np.append(starts[1:], len(texts)), strict=True)
        return cls(starts, [literal("".join(texts[start:end])) for start, end in bounds], inner)

    def sums(self, values: Floats) -> Floats:
        with np.errstate(invalid="ignore"):  # infinities of both signs leave the sum unknown
            return np.add.reduceat(np.where(self.inner, 0, values), self.starts)

    def within(self, positions: range) -> range:
        """The units that hold any of those tokens."""
        first, last = np.searchsorted(self.starts, [positions.start, positions.stop - 1], "right").tolist()
        return range(first - 1, last)


class Coloured(NamedTuple):
    """One rollout under one pair: its units, with the value and the level of each."""

    units: Units
    values: Floats  # NaN for a unit that is unscored, misaligned or a tool's
    levels: Ints

    @classmethod
    def of(cls, record: Rollout, pair: Pair, signal: Signal, tie: float) -> "Coloured":
        units = Units.of(record, pair, signal)
        tool, sums = record.segment[units.starts] == TOOL, units.sums(signal.values(record, pair))
        values = np.where(tool | record.misaligned, np.float32(np.nan), sums)
        return cls(units, values, np.where(tool, NOT_WRITTEN, levels_of(values, tie, signal.scale)))


def levels_of(values: Floats, tie: float, unit: float) -> Ints:
    """`unit` is the size of a value that counts as much as a nat."""
    strength = np.sqrt(np.clip(np.nan_to_num(np.abs(values) / (TOKEN_SCALE * unit), posinf=1), 0, 1))
    levels: Ints = (winner_codes(values, tie * unit) - TIE) * (1 + np.floor(3 * strength).astype(np.int8))
    levels[np.isnan(values)] = UNSCORED
    return levels


def thresholds(tie: float, unit: float) -> dict[int, float]:
    """The size at which each level of `levels_of` begins. A large tie leaves out the faintest."""
    sizes = [max(tie, TOKEN_SCALE * (i / 3) ** 2) * unit for i in range(4)]
    return {i + 1: size for i, size in enumerate(sizes) if size not in sizes[i + 1 :]}


def ink_on(level: int) -> str:
    """The colour of text on that level's fill: whichever of black and white has more contrast."""
    return "#ffffff" if abs(level) == 4 else "#000000"


def why_uncoloured(record: Rollout, pair: Pair, signal: Signal) -> str | None:
    """The reason, if no token of this rollout has a value under that pair."""
    if record.misaligned:
        return "misaligned"
    return next(filter(None, map(record.why_missing, (pair, signal.baseline(pair), STUDENT_PAIR))), None)


def directions(signal: Signal) -> tuple[str, str]:
    """What blue means, and red."""
    if signal.control:
        return f"below {signal.control}", f"above {signal.control}"
    who = "training" if signal.loss else "teacher"
    return f"{who} lowers", f"{who} raises"
