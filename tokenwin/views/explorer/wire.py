"""How data reaches the page: JSON with its arrays laid after it, deflated. static/wire.js reads it.

An array is stored as byte planes, lowest first, since like bytes side by side compress well. A float
becomes a whole number of steps of 0.0001, and which side of that step it lay on. So the page is off by
less than 0.0001, and finds the very winners that Python does for any tie of up to four decimals.
Values far smaller than nats go as `InUnits`, which scales those steps, and those of unknown size as `Exact`.
"""

import struct
import zlib
from typing import Any

import msgspec
import numpy as np

from tokenwin.text.arrays import Floats, Ints

_STEPS_PER_UNIT = 10_000
_LARGEST = 30_000.0  # keeps a code within 31 bits


class InUnits:
    """Floats to be stored in steps of 0.0001 times `unit`."""

    def __init__(self, values: Floats, unit: float) -> None:
        self.values, self.unit = values, unit


class Exact:
    """Floats to be stored as their very bits."""

    def __init__(self, values: Floats) -> None:
        self.values = values


def pack(value: Any, *, mostly_text: bool = False) -> bytes:
    planes: list[bytes] = []

    def store(array: Any) -> dict[str, Any]:
        unit: float
        if isinstance(array, Exact):
            unit, array = -1, array.values.astype(np.float32).view(np.uint32)
        elif isinstance(array, InUnits):
            with np.errstate(over="ignore"):
                unit, array = array.unit, array.values / np.float32(array.unit)
        else:
            unit = int(array.dtype.kind == "f")  # 0 marks whole numbers
        codes = (_float_codes(array.ravel()) if unit > 0 else array.ravel()).astype("<u4", copy=False)
        n_planes = (int(codes.max(initial=0)).bit_length() + 7) // 8
        offset = sum(map(len, planes))
        planes.extend(codes.view(np.uint8)[plane::4].tobytes() for plane in range(n_planes))
        return {"$array": [offset, len(codes), n_planes, unit]}

    header = msgspec.json.encode(value, enc_hook=store)
    # Numbers hold no repeats worth seeking, and not seeking them is three times as fast.
    deflate = zlib.compressobj(1, strategy=zlib.Z_DEFAULT_STRATEGY if mostly_text else zlib.Z_RLE)
    return b"".join(
        [*map(deflate.compress, [struct.pack("<I", len(header)), header, *planes]), deflate.flush()]
    )


def _float_codes(values: Floats) -> Ints:
    """0 is NaN, 1 is -inf, 2 is inf. The rest interleave the negative and the positive."""
    finite = np.isfinite(values)
    plain = np.clip(np.where(finite, values, 0), -_LARGEST, _LARGEST).astype(np.float32, copy=False)
    steps = np.rint(plain.astype(np.float64) * _STEPS_PER_UNIT)
    side = np.sign(plain - (steps / _STEPS_PER_UNIT).astype(np.float32))
    signed = 3 * steps.astype(np.int32) + side.astype(np.int32)
    codes: Ints = ((signed << 1) ^ (signed >> 31)) + 3
    if not finite.all():
        codes[~finite] = np.isneginf(values[~finite]) + 2 * np.isposinf(values[~finite])
    return codes
