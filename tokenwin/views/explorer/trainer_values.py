"""A trainer's own per-token values, such as its advantages, as something to colour by."""

from collections.abc import Iterable
from dataclasses import dataclass

import msgspec
import numpy as np

from tokenwin.analysis.values import Measure
from tokenwin.run.contents import Contents
from tokenwin.run.records import Detail, Entry, Rollout
from tokenwin.text.arrays import Floats
from tokenwin.text.segments import TOOL

PREFIX = "value:"  # in the page's menu and address, since a user's name may be that of a metric
_SAMPLED = 256  # values of a rollout, which are plenty to choose a round number from


@dataclass(frozen=True)
class TrainerValue(Measure):
    """`metric` is the trainer's name for it."""

    def values(self, record: Rollout) -> Floats:
        return record.value(self.metric)

    def joined_tokens(self, record: Rollout) -> None:
        return None


class Spread(msgspec.Struct):
    metric: str
    high: float  # the size that all but 2% of the values other than 0 fit in
    signed: bool


def names_in(entries: Iterable[Entry]) -> list[str]:
    return list(dict.fromkeys(name for entry in entries for name in entry.value_names))


def spreads(contents: Contents) -> list[Spread]:
    """What the page needs to choose colours, since the values may be of any size."""
    sizes: dict[str, list[Floats]] = {name: [] for name in names_in(contents.index)}
    signed = set()
    for record in (entry.read(Detail.AMOUNTS) for entry in contents.index if entry.value_names):
        for name in record.value_names:
            values = record.value(name)[record.segment != TOOL]
            if (values < 0).any():
                signed.add(name)
            values = values[np.isfinite(values) & (values != 0)]
            sizes[name].append(np.abs(values[:: len(values) // _SAMPLED + 1]))
    return [
        Spread(PREFIX + name, _high(np.concatenate(parts)), name in signed) for name, parts in sizes.items()
    ]


def _high(sizes: Floats) -> float:
    return float(np.quantile(sizes, 0.98)) if len(sizes) else 1.0
