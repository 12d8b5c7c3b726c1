"""Find breakdowns in training curves.

At each logged step, the steps that end there are set against earlier ones, in windows of several shapes. The
chance of a false alarm is spread over all shapes, curves and steps that could ever come, so asking again
after each step adds nothing to it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from tokenwin.analysis.curves import Series, Span
from tokenwin.analysis.training.onset import Onset, onset_of
from tokenwin.analysis.training.rules import BREAKS, FLOORS, Break
from tokenwin.text.arrays import Floats, Ints

FALSE_ALARMS = 0.05
# These count logged steps.
MIN_BEFORE, ENOUGH_STEPS = 5, 12
_BEFORE, _FIRST, _SHOWN = 32, 12, 8
_WIDTHS, _GAPS = (1, 2, 4, 8, 16), (0, 4, 12, 32)
_SHAPES = 2 * len(_WIDTHS) * len(_GAPS) + 1
_LONGEST_GAP = 60  # training steps. A change that takes longer is a slow one
_UNSEEN = 1.2  # over their number: what a few earlier steps may not have shown of a curve's ordinary range
_CLEAR_TREND = 2.5  # standard errors
_FEWEST_PROBLEMS = 4  # in the later window. Fewer are too far from normal, as when one rollout loops
_MOST_EPISODES = 2  # of one kind, the latest


@dataclass(frozen=True)
class Episode:
    kind: Break
    series: Series
    onset: Onset
    before: Span
    after: Span  # the latest steps or, if it is over, the worst
    over_by: int | None = None
    times: int = 1  # that this kind has happened until then


class _Window(NamedTuple):
    """Each is an array over windows, of the figures of single steps."""

    start: Any
    size: Any
    mean: Any
    time: Any
    slope: Any  # 0 unless it is clear
    total: Any  # their variance about that trend
    within: Any  # the part of it that their problems explain
    jitter: Any  # the part that does not last from one step to the next
    freedom: Any  # of `within`

    def take(self, rows: Ints) -> "_Window":
        return _Window(*(column[rows] for column in self))

    @property
    def shared(self) -> Any:
        """What neighbouring steps have in common, which is not taken to average out."""
        return np.maximum(self.total - self.own, 0)

    @property
    def own(self) -> Any:
        return np.maximum(self.within, np.minimum(self.jitter, self.total))


class _Hit(NamedTuple):
    """Places among the logged steps."""

    last: int
    first: int
    since: int  # where the steps that it was set against begin
    base: float
    level: float
    kind: Break


class Track:
    """A curve on the scale on which it is tested."""

    def __init__(self, series: Series, *, plain: bool = False) -> None:
        self.series = series
        self.step, value, variance, n = series.by_step
        self.is_log = not plain and series.curve in FLOORS
        scale: Any = 1 if plain else float(np.std(series.top / series.bottom)) or 1
        if self.is_log:
            scale = np.maximum(value, 0) + FLOORS[series.curve]
        self.y: Floats = np.log(scale) if self.is_log else value / scale
        t, y = (self.step - self.step[0]).astype(np.float64), self.y - self.y[0]
        self._jumps = (np.diff(y, prepend=0) ** 2).cumsum()
        self._problems, self._least_within, freedom = np.append(0, n.cumsum()), 0.0, n - 1
        if (
            series.curve == "reward"
        ):  # a few rewards are often all equal, so the whole run must show their noise
            self._least_within, freedom = self._jumps[-1] / len(y) / 2, np.maximum(freedom, 1)
        columns = np.array([t, y, t * t, t * y, y * y, variance / scale**2, freedom])
        self._sums = np.hstack([np.zeros((len(columns), 1)), columns.cumsum(1)])

    def window(self, start: Any, stop: Any, *, trend: Any = False) -> _Window:
        size = stop - start
        t, y, tt, ty, yy, within, freedom = (self._sums[:, stop] - self._sums[:, start]) / size
        within = np.maximum(within, self._least_within)
        total, slope = np.maximum(yy - y * y, 0) * size / np.maximum(size - 1, 1), 0 * y
        if np.any(trend):
            fitted = (ty - t * y) / (tt - t * t)
            rest = np.maximum(yy - y * y - fitted * (ty - t * y), 0) * size / (size - 2)
            is_clear = trend & (fitted**2 * (tt - t * t) * size > _CLEAR_TREND**2 * np.maximum(rest, within))
            slope, total = np.where(is_clear, fitted, 0), np.where(is_clear, rest, total)
        jitter = (self._jumps[stop - 1] - self._jumps[start]) / np.maximum(size - 1, 1) / 2
        return _Window(start, size, y + self.y[0], t, slope, total, within, jitter, freedom * size)

    def hits(self, kind: Break, tests: int) -> Iterator[_Hit]:
        if len(self.y) <= MIN_BEFORE:
            return
        befores, afters, at, to = self._looks
        before_end = self.step[befores.start + befores.size - 1] - self.step[0]
        was = befores.mean + befores.slope * (before_end - befores.time)
        # A trend towards the breakdown is taken to go on, and one away from it to have stopped.
        trend = np.maximum(kind.sign * befores.slope[at], 0) * (afters.time[to] - before_end[at])
        change = kind.sign * (afters.mean[to] - was[at]) - trend
        is_slow = at >= 2 * len(befores.size) // 3
        large = np.flatnonzero(change >= np.where(is_slow, kind.least_slow, kind.least))
        before, after = befores.take(at[large]), afters.take(to[large])
        change, was = change[large], was[at[large]]
        healthy = np.select(
            [is_slow[large], after.size == 1], [0.75 * kind.least_slow, kind.least], kind.healthy
        )
        excess, (error, freedom) = change - healthy - _UNSEEN / before.size, _noise(before, after)
        ends = after.start + after.size
        for i in np.flatnonzero(special.stdtr(freedom, -excess / error) < _share(ends) / (tests * _SHAPES)):
            # The lower median must have moved too, so that one odd step among several decides nothing.
            own = sorted(kind.sign * (self.y[after.start[i] : ends[i]] - after.mean[i]))
            if excess[i] + own[(len(own) - 1) // 2] > 0:
                yield _Hit(
                    int(ends[i]) - 1, int(after.start[i]), int(before.start[i]), was[i], after.mean[i], kind
                )

    @cached_property
    def _looks(self) -> tuple[_Window, _Window, Ints, Ints]:
        """All earlier windows, all later ones, and which of the first is compared with which of the second.

        The last third of the earlier ones are the run's first steps, which show a slow change.
        """
        places = np.arange(MIN_BEFORE, len(self.y))
        n, rows = len(places), np.arange(len(places))
        starts = [np.maximum(places - _FIRST, 0), np.maximum(places - _BEFORE, 0), 0 * places]
        stops = [places, places, np.minimum(places, _FIRST)]
        befores = self.window(np.concatenate(starts), np.concatenate(stops), trend=np.arange(3 * n) < 2 * n)
        ends = np.concatenate([np.minimum(places + width, len(self.y)) for width in _WIDTHS])
        afters = self.window(np.tile(places, len(_WIDTHS)), ends)
        pairs = []
        for gap in _GAPS:
            near = rows[gap:][self.step[places[gap:]] - self.step[places[gap:] - gap] <= _LONGEST_GAP]
            for i, width in enumerate(_WIDTHS):
                whole = near[near + width <= n]
                held = self._problems[places[whole] + width] - self._problems[places[whole]]
                whole = whole[held >= _FEWEST_PROBLEMS]
                thirds = (0, 1, 2) if (gap, width) == (0, _SHOWN) else (0, 1)
                pairs += [(third * n + whole - gap, i * n + whole) for third in thirds]
        at, to = map(np.concatenate, zip(*pairs, strict=True))
        return befores, afters, at, to

    def is_too_noisy(self, tests: int) -> bool:
        """Would even a change of three times the least size, in the latest steps, probably go unseen?"""
        n, kind = len(self.y), next(kind for kind in BREAKS if kind.curve == self.series.curve)
        width = max(width for width in _WIDTHS if 2 * width <= n)
        before = self.window(max(n - width - _BEFORE, 0), n - width, trend=True)
        error, freedom = _noise(before, self.window(n - width, n))
        margin = -error * special.stdtrit(freedom, _share(n) / (tests * _SHAPES))
        return bool(kind.healthy + margin > 3 * kind.least)

    def span(self, first: int, last: int) -> Span:
        return Span(int(self.step[first]), int(self.step[last]))


def n_tests(series: Sequence[Series]) -> int:
    return sum(kind.curve == one.curve for kind in BREAKS for one in series)


def episodes_in(series: Sequence[Series]) -> list[Episode]:
    """The earliest first."""
    found = [e for one in series if one.curve in {k.curve for k in BREAKS} for e in _of(one, n_tests(series))]
    return sorted(found, key=lambda episode: episode.onset.step)


def has_drifted(series: Series, first: Span, latest: Span, tests: int) -> bool:
    """Do the two differ beyond noise, by any amount?"""
    track = Track(series, plain=True)
    places = [np.searchsorted(track.step, [span.first, span.last + 1]) for span in (first, latest)]
    if min(stop - start for start, stop in places) < 3:
        return False
    before, after = (track.window(*place, trend=True) for place in places)
    error, freedom = _noise(before._replace(total=before.total + after.shared), after)
    chance = 2 * special.stdtr(freedom, -abs(after.mean - before.mean) / error)
    return bool(chance < _share(len(track.y)) / tests)


def _share(look: Any) -> Any:
    """The share of the false-alarm rate spent on the test after that many steps. They sum to under 1."""
    return FALSE_ALARMS * np.log(10) / ((look + 10) * np.log(look + 10) ** 2)


def _noise(before: _Window, after: _Window) -> tuple[Any, Any]:
    """The standard error of a difference, with Satterthwaite's degrees of freedom."""
    of_problems = before.within / before.size + np.maximum(before.within, after.within) / after.size
    whole = before.own / before.size + np.maximum(before.own, after.within) / after.size
    whole = whole + before.shared * (1 + 1 / before.size) + 1e-12
    doubt = of_problems**2 / np.maximum(before.freedom + after.freedom, 1)
    return np.sqrt(whole), whole**2 / (doubt + (whole - of_problems) ** 2 / (before.size - 1))


def _of(series: Series, tests: int) -> Iterator[Episode]:
    track, kinds = Track(series), [kind for kind in BREAKS if kind.curve == series.curve]
    found: list[tuple[_Hit, int]] = []  # each with its last step
    for hit in sorted((hit for kind in kinds for hit in track.hits(kind, tests)), key=lambda hit: hit[:3]):
        if not any(_is_part_of(hit, *earlier) for earlier in found[-2:]):
            found.append((hit, _end_of(hit, track)))
    for kind in kinds:
        own = [(i, hit, end) for i, (hit, end) in enumerate(found) if hit.kind is kind]
        for times, (i, hit, end) in list(enumerate(own, start=1))[-_MOST_EPISODES:]:
            start = min(found[i - 1][1] + 1, hit.first - 1) if i else 0
            yield replace(_episode(track, hit, start, end), times=times)


def _is_part_of(hit: _Hit, earlier: _Hit, end: int) -> bool:
    """The way back from a blow-up is no collapse."""
    if hit.kind is earlier.kind:
        return hit.first <= end
    return hit.since <= end and hit.kind.sign * (hit.level - earlier.base) < hit.kind.least


def _end_of(hit: _Hit, track: Track) -> int:
    """The last step before the curve is clearly back near where it was, or else the last of all."""
    excess = hit.kind.sign * (track.y[hit.first :] - hit.base) - hit.kind.least / 2
    rise = excess.cumsum()
    is_back = np.maximum.accumulate(rise) - rise > 3 * hit.kind.least
    is_back[: hit.last - hit.first + 1] = False
    return hit.first + int(rise[: is_back.argmax()].argmax()) if is_back.any() else len(track.y) - 1


def _episode(track: Track, hit: _Hit, earliest: int, end: int) -> Episode:
    start = max(min(hit.since, hit.first - 2 * _BEFORE), earliest)
    rows = slice(start, min(end, hit.last + _BEFORE) + 1)
    onset = onset_of(
        track.step[rows], hit.kind.sign * track.y[rows], track.step[hit.last], hit.kind.sign * track.is_log
    )
    last_sound = max(int(np.searchsorted(track.step, onset.earliest)) - 1, start)
    before = track.span(max(last_sound - 2 * _SHOWN + 1, start), last_sound)
    first = min(max(hit.first, int(np.searchsorted(track.step, onset.step))), end)
    width = min(_SHOWN, end - first + 1)
    if end == len(track.y) - 1:
        return Episode(hit.kind, track.series, onset, before, track.span(end - width + 1, end))
    worst = first + int(sliding_window_view(hit.kind.sign * track.y[first : end + 1], width).sum(1).argmax())
    after = track.span(worst, worst + width - 1)
    return Episode(hit.kind, track.series, onset, before, after, int(track.step[end + 1]))
