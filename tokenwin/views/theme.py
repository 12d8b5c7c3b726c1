"""The colours of every view. Red raises and blue lowers, a pair that colour-blind readers can tell apart."""

import math
from typing import Any

import numpy as np

from tokenwin.run.colours import LOWERS, RAISES
from tokenwin.run.colours import TOKEN_SCALE as TOKEN_SCALE
from tokenwin.run.colours import directions as directions

# Each ramp goes from faint to strong. The light ones are ColorBrewer's RdBu, Purples and PRGn.
THEMES: dict[str, dict[str, Any]] = {
    "light": {
        "raises": RAISES,
        "lowers": LOWERS,
        "amount": ["#efedf5", "#bcbddc", "#807dba", "#54278f"],
        "negative": ["#e7f4e2", "#a6dba0", "#5aae61", "#1b7837"],
        "tie": "#efeeea",
        "unscored": "#8d8d8d",
        "paper": "#ffffff",
        "ink": "#1c1f24",
        "muted": "#656c76",
        "line": "#d9dce1",
        "right": "#1a7f64",
        "wrong": "#f2d59b",
    },
    "dark": {
        "raises": ["#543330", "#8c4136", "#cf5a45", "#ff9877"],
        "lowers": ["#283e55", "#2c5d8c", "#3d8bd0", "#86c5ff"],
        "amount": ["#2b2a35", "#51467e", "#8470cc", "#cdbcff"],
        "negative": ["#25332a", "#2f5c3b", "#4a9c5d", "#a6e8ad"],
        "tie": "#2b2d31",
        "unscored": "#8d8d8d",
        "paper": "#15171a",
        "ink": "#e6e8eb",
        "muted": "#9aa1ab",
        "line": "#363a41",
        "right": "#4fd1a5",
        "wrong": "#6b5524",
    },
}
LIGHT = THEMES["light"]
# Told apart by colour-blind readers, and none is the red or the blue that mean raised and lowered.
SERIES = ("#5b4a9e", "#e69f00", "#1a9c7a", "#7f7f7f", "#cc79a7", "#8c6d31", "#63b8c7", "#1c1f24")
FONT = 'system-ui, -apple-system, "Segoe UI", Roboto, "Helvetica Neue", Arial, sans-serif'


def diverging(tie: float, scale: float) -> list[tuple[float, str]]:
    """A Plotly colour scale from -scale to scale, flat within the tie. Stops crowd where most values are."""
    edge = min(tie / scale, 0.99)
    reach = [edge + (1 - edge) * (i / 3) ** 2 for i in range(4)]
    lowers = [(0.5 - x / 2, colour) for x, colour in zip(reach, LIGHT["lowers"], strict=True)]
    raises = [(0.5 + x / 2, colour) for x, colour in zip(reach, LIGHT["raises"], strict=True)]
    flat = max(edge, 1e-6) / 2  # even with no tie, exactly 0 is neutral
    lowers[0], raises[0] = (0.5 - flat, lowers[0][1]), (0.5 + flat, raises[0][1])
    stops = [*reversed(lowers), (0.5 - flat, LIGHT["tie"]), (0.5 + flat, LIGHT["tie"]), *raises]
    return [(round(at, 9), colour) for at, colour in stops]


def places_for(unit: float) -> int:
    """Decimals enough for values of which `unit` counts as much as a nat does."""
    return 3 + round(-math.log10(unit))


def scale_for(values: Any, tie: float, unit: float = 1) -> float:
    """A round scale that all but the top 2% of `values` fit in. `unit` is their size for a nat."""
    sizes = np.abs(values[np.isfinite(values)])
    wanted = max(float(np.quantile(sizes, 0.98)) if len(sizes) else 0, 4 * tie, 0.01 * unit)
    power = 10.0 ** np.floor(np.log10(wanted))
    return float(next(step * power for step in (1, 2, 5, 10) if step * power >= wanted * 0.999))
