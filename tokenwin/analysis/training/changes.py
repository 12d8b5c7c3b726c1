"""Say what changed over the steps of a training run, and choose the steps that describe the latest model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tokenwin.analysis.bootstrap import Estimate
from tokenwin.analysis.curves import CURVE_NAMED, Series, Span, StepSums
from tokenwin.analysis.sums import CONTROLS, IMAGE_CONTROLS
from tokenwin.analysis.training.detection import (
    ENOUGH_STEPS,
    Episode,
    Track,
    episodes_in,
    has_drifted,
    n_tests,
)
from tokenwin.analysis.training.evidence import Sample, examples_in, what_tokens_show
from tokenwin.analysis.training.levels import Standing, standing_in
from tokenwin.analysis.training.rules import BREAKS, GAP_FROM_THE_START, LARGE_GAP, Break
from tokenwin.errors import listed
from tokenwin.run.contents import Contents
from tokenwin.run.records import STUDENT_PAIR, Pair
from tokenwin.run.run import Run

_ENOUGH_ROLLOUTS, _MOST_TOKENS = 512, 1 << 20  # for the latest steps
_FIRST_STEPS, _ENDS = 8, 32
_DRIFTING = ("reward", "length", "kl", "entropy")
_LEAST_DRIFT = 0.1  # as a share of the figure
# What a sentence calls each curve, and what it needs.
_WORDS = {
    "reward": ("the reward", "rewards"),
    "length": ("length", "the student's tokenizer (--tokenizer)"),
    "entropy": ("entropy", "the student's log-probs"),
    "repetition": ("repetition", "the student's tokenizer (--tokenizer)"),
    "signal": ("the teacher's signal", "a teacher's log-probs"),
    "sampler_gap": ("the sampler-trainer gap", "log-probs from both the sampler and the trainer"),
    "kl": ("the KL", ""),
}
_SUBJECTS = {
    "reward": "The mean reward",
    "length": "The mean length",
    "entropy": "It",
    "repetition": "Repeats",
    "signal": "The mean size of the {delta}",
    "sampler_gap": "The difference between their log-probs",
}
_MEASURES = {
    "reward": "",
    "length": " tokens",
    "entropy": " nats per token",
    "repetition": " of tokens",
    "signal": " per token",
    "sampler_gap": " nats per token",
}


@dataclass(frozen=True)
class Change:
    """A breakdown. `figure` is the curve's level after it."""

    kind: Break
    pair: Pair
    step: int
    over_by: int | None
    figure: Estimate
    text: str
    examples: list[dict[str, Any]]

    @property
    def severity(self) -> str:
        return "problem" if self.over_by is None else "caution"

    def as_json(self) -> dict[str, Any]:
        figure = {name: getattr(self.figure, name) for name in ("value", "low", "high")}
        when = {"step": self.step, "over_by": self.over_by}
        told = {"text": self.text, "advice": self.kind.advice, "examples": self.examples}
        return {
            "finding": self.kind.name,
            "curve": self.kind.curve,
            **self.pair._asdict(),
            **when,
            **figure,
            **told,
        }


class Training:
    """`changes` are the breakdowns, the earliest first. `remarks` say the rest, and what is unknown."""

    def __init__(self, run: Run) -> None:
        self.run, self._steps = run, list(run.contents.by_step)
        self.series = StepSums.of(run.contents).series()
        self._tested = [one for one in self.series if not _is_control(one.pair, run.contents)]
        self._doubts: list[str] = []
        found = [self._gap_from_the_start(), *map(self._told, episodes_in(self._tested))]
        self.changes = [change for change in found if change]
        self.span = Span(self._steps[0], self._steps[-1])
        self.latest_span = self._latest_span()
        standing = self._standing()
        self.remarks = [
            *(one.says.format(whose=self._whose(one.series)) for one in standing),
            *self._verdict({one.curve for one in standing}),
            *self._drifts(),
            *dict.fromkeys(self._doubts),
            *self._unchecked(),
        ]
        self.latest = Run(within(run.contents, self.latest_span))

    @classmethod
    def of(cls, run: Run) -> "Training | None":
        return cls(run) if len(run.contents.by_step) > 1 else None

    @property
    def sentences(self) -> list[str]:
        return [*(change.text for change in self.changes), *self.remarks]

    def as_json(self) -> dict[str, Any]:
        return {
            "steps": self.span._asdict() | {"n": len(self._steps)},
            "latest_steps": self.latest_span._asdict(),
            "changes": [change.as_json() for change in self.changes],
            "remarks": self.remarks,
        }

    def _latest_span(self) -> Span:
        """The steps that describe the latest model: at most a quarter, and none from before a breakdown."""
        since = max((change.over_by or change.step for change in self.changes), default=0)
        steps = self._steps[-max(len(self._steps) // 4, 1) :]
        steps = [step for step in steps if step >= since] or steps[-1:]
        return Span(enough_of(self.run.contents, steps[::-1], _ENOUGH_ROLLOUTS)[-1], steps[-1])

    def _told(self, episode: Episode) -> Change | None:
        kind, series, onset = episode.kind, episode.series, episode.onset
        before, after = (self._sample(series, span) for span in (episode.before, episode.after))
        if kind.curve == "sampler_gap" and not self._is_a_true_gap(after, episode.after):
            return None
        was, now = series.pooled(episode.before), series.pooled(episode.after)
        when = f"at step {onset.step}"
        if onset.earliest < onset.latest:
            when = f"from about step {onset.step} (between steps {onset.earliest} and {onset.latest})"
        sentences = [
            f"{kind.says}{self._whose(series)} {when}. {self._measured(series)} went "
            f"from {_number(was.value, kind.curve)}{_MEASURES[kind.curve]} in {episode.before} "
            f"to {_number(now.value, kind.curve)} in {episode.after}."
        ]
        if episode.over_by is not None:
            sentences.append(f"It had recovered by step {episode.over_by}.")
        if episode.times > 1:
            sentences.append(f"This happened {episode.times} times in all.")
        if kind.curve == "length":
            sentences += self._about_stopping(episode)
        sentences += what_tokens_show(before, after, kind.curve, kind.sign)
        examples = examples_in(before, after, kind.curve, kind.sign)
        return Change(kind, series.pair, onset.step, episode.over_by, now, " ".join(sentences), examples)

    def _about_stopping(self, episode: Episode) -> Iterator[str]:
        for series in (one for one in self._tested if one.curve in ("cut_share", "stop_push")):
            was, now = series.pooled(episode.before), series.pooled(episode.after)
            if series.curve == "cut_share" and abs(now.value - was.value) >= 0.1:
                yield f"The share of rollouts that are cut off went from {was.value:.0%} to {now.value:.0%}."
            elif series.curve == "stop_push" and (now.low > was.high or now.high < was.low):
                push = f"The {self.run.contents.signal.word} on the stop token{self._whose(series)}"
                yield f"{push} went from {was.value:+.2g} to {now.value:+.2g}."

    def _gap_from_the_start(self) -> Change | None:
        for series in (one for one in self._tested if one.curve == "sampler_gap"):
            steps = series.by_step.step[:_FIRST_STEPS].tolist()
            gap = series.pooled(span := Span(steps[0], steps[-1]))
            is_large = series.by_step.value[0] > LARGE_GAP and gap.value > LARGE_GAP
            if not is_large or gap.low <= LARGE_GAP:
                continue
            if self._is_a_true_gap(sample := self._sample(series, span), span):
                text = (
                    f"{GAP_FROM_THE_START.says} from the start. Their log-probs differ by {gap.value:.2g} "
                    f"nats per token in {span}, and rounding would explain less than {LARGE_GAP}."
                )
                text = " ".join([text, *what_tokens_show(None, sample, series.curve, 1)])
                examples = examples_in(None, sample, series.curve, 1)
                return Change(GAP_FROM_THE_START, STUDENT_PAIR, span.first, None, gap, text, examples)
        return None

    def _is_a_true_gap(self, sample: Sample, span: Span) -> bool:
        provenance = self.run.contents.provenance
        settings = provenance.settings
        is_plain = settings.temperature == 1 == settings.top_p and not provenance.imported.top_p_truncated
        if is_plain or sample.gap_goes_both_ways():
            return True
        self._doubts.append(
            f"Cannot tell whether the sampler and the trainer agree. In {span} their log-probs differ, but "
            "in a way that a temperature or top-p alone would cause. If both were 1, give the logger "
            "temperature=1 and top_p=1."
        )
        return False

    def _standing(self) -> list[Standing]:
        """What is wrong in the latest steps although no change shows it, such as a fault from the start."""
        lasting = {(change.kind.curve, change.pair) for change in self.changes if change.over_by is None}
        found = standing_in(self._tested, self.latest_span, is_delta=self.run.contents.signal.is_plain)
        return [one for one in found if (one.curve, one.series.pair) not in lasting]

    def _verdict(self, unsound: set[str]) -> Iterator[str]:
        if len(self._steps) < ENOUGH_STEPS:
            what = "anything else" if self.changes else "training"
            yield (
                f"Cannot tell whether {what} broke down. That needs at least {ENOUGH_STEPS} logged steps, "
                f"and this run has {len(self._steps)}."
            )
            return
        broken = {change.kind.curve for change in self.changes} | ({"sampler_gap"} if self._doubts else set())
        tried = [one for one in self._tested if one.curve in {k.curve for k in BREAKS} - broken - unsound]
        obstacles = {one.curve: why for one in tried if (why := self._obstacle(one))}
        if names := dict.fromkeys(_WORDS[one.curve][0] for one in tried if one.curve not in obstacles):
            yield f"No breakdown stands out from the noise in {listed([*names], 'or')}."
        for why in dict.fromkeys(obstacles.values()):
            curves = [_WORDS[curve][0] for curve, its in obstacles.items() if its == why]
            yield f"Cannot tell whether {listed(curves, 'or')} broke down. {why}"

    def _obstacle(self, series: Series) -> str | None:
        steps = series.by_step.step
        if steps[-1] < self.latest_span.first:
            return f"There are no values{self._whose(series)} after step {steps[-1]}."
        if len(steps) < ENOUGH_STEPS:
            return f"There are values{self._whose(series)} for fewer than {ENOUGH_STEPS} steps."
        if Track(series).is_too_noisy(n_tests(self._tested)):
            return "The values are too noisy, so log more problems or steps."
        return None

    def _drifts(self) -> Iterator[str]:
        size = min(max(len(self._steps) // 4, 3), _ENDS, len(self._steps) // 2)
        first, latest = Span(self._steps[0], self._steps[size - 1]), Span(self._steps[-size], self._steps[-1])
        broken = {change.kind.curve for change in self.changes if change.over_by is None}
        tried, parts = [one for one in self._tested if one.curve in _DRIFTING and one.curve not in broken], []
        for one in tried:
            was, now = one.pooled(first).value, one.pooled(latest).value
            if abs(now - was) > _LEAST_DRIFT * abs(was) and has_drifted(one, first, latest, len(tried)):
                figures = f"from {_number(was, one.curve)} to {_number(now, one.curve)}"
                parts.append(
                    f"{_WORDS[one.curve][0]}{self._whose(one)} {'rose' if now > was else 'fell'} {figures}"
                )
        if parts:
            yield f"Between {first} and {latest}, {listed(parts, 'and')}."

    def _unchecked(self) -> Iterator[str]:
        lacking: dict[str, list[str]] = {}
        for curve in dict.fromkeys(kind.curve for kind in BREAKS):
            if all(one.curve != curve for one in self._tested):
                lacking.setdefault(_WORDS[curve][1], []).append(_WORDS[curve][0])
        for needs, names in lacking.items():
            yield f"The run was not checked for a breakdown in {listed(names, 'or')}. That needs {needs}."

    def _sample(self, series: Series, span: Span) -> Sample:
        return Sample(self.run.contents, span, series.curve, series.pair)

    def _whose(self, series: Series) -> str:
        is_needed = CURVE_NAMED[series.curve].of_pair and len(self.run.contents.pairs) > 1
        return f" under {series.pair}" if is_needed else ""

    def _measured(self, series: Series) -> str:
        """The subject of the sentence that gives the curve's values."""
        return _SUBJECTS[series.curve].format(delta=self.run.contents.signal.word)


def within(contents: Contents, span: Span) -> Contents:
    return contents.part(
        e for step, its in contents.by_step.items() if span.first <= step <= span.last for e in its
    )


def enough_of(contents: Contents, steps: Sequence[int], rollouts: int) -> Sequence[int]:
    """The first of those steps, as many as hold that many rollouts or a bounded number of tokens."""
    n_tokens = 0
    for i, step in enumerate(steps, start=1):
        rollouts -= len(contents.by_step[step])
        n_tokens += sum(entry.n_tokens for entry in contents.by_step[step])
        if rollouts <= 0 or n_tokens >= _MOST_TOKENS:
            return steps[:i]
    return steps


def _is_control(pair: Pair, contents: Contents) -> bool:
    """Is it a control that no one trains on, because the same teacher also has a real context?"""
    real = (other for other in contents.pairs if other.context not in (*CONTROLS, *IMAGE_CONTROLS))
    has_real = any(other.teacher == pair.teacher for other in real)
    return pair.context in IMAGE_CONTROLS or (pair.context in CONTROLS and has_real)


def _number(value: float, curve: str) -> str:
    if curve == "repetition":
        return f"{value:.0%}"
    if curve == "length" or abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.{3 if abs(value) >= 1 else 2}g}"
