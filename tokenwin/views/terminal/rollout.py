"""One rollout, coloured, in the terminal."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
from rich import box
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Table
from rich.text import Text

from tokenwin.analysis.values import OF_LOSS
from tokenwin.errors import count
from tokenwin.run.colours import FILLS, NOT_WRITTEN, UNSCORED, Coloured, ink_on
from tokenwin.run.contents import Contents, no_teacher
from tokenwin.run.gradients import Terms
from tokenwin.run.loss import Loss, has_clip, name_of
from tokenwin.run.records import STUDENT_PAIR, Detail, Entry, Pair, Rollout
from tokenwin.run.signal import Signal
from tokenwin.text.arrays import Ints
from tokenwin.text.literal import literal
from tokenwin.text.pieces import token_texts
from tokenwin.views.explorer.thumbnails import named, seen_by
from tokenwin.views.grades import reward_note
from tokenwin.views.terminal.disagreements import Alternative, Disagreement, disagreements
from tokenwin.views.theme import LIGHT, directions, places_for

if TYPE_CHECKING:
    from tokenwin.analysis.branches import Pivot

_NO_TEXTS = "The text of each token is unknown, so it is not coloured. Give the student's --tokenizer."
# Each sets its ink too, so that it reads on a light terminal and on a dark one.
_STYLES = {level: Style(color=ink_on(level), bgcolor=fill) for level, fill in FILLS.items()} | {
    0: Style(),
    UNSCORED: Style(color=LIGHT["paper"], bgcolor=LIGHT["unscored"]),
    NOT_WRITTEN: Style(dim=True),
}


def print_rollout(contents: Contents, entry: Entry, pairs: list[Pair], positions: range, tie: float) -> None:
    """Once for each pair. Without colour, the table of disagreements still shows the main points."""
    console = Console(highlight=False)
    if console.no_color:  # rich would still send bold and dim
        console = Console(highlight=False, color_system=None)
    has_lists = any((score := entry.score(pair)) and score.holds("top_ids") for pair in pairs)
    record = entry.read(Detail.TOP_TOKENS if has_lists else Detail.LOGPROBS)
    _print_lines(console, _about_rollout(contents, record, positions))
    pivots = [pivot for pivot in _pivots(contents, entry) if pivot.position in positions]
    for i, pair in enumerate(pairs):
        if i:
            console.line()
        _print_lines(console, _about_pair(contents, record, pair))
        if record.byte_len is not None and positions:
            _print_coloured(console, record, pair, contents.signal, positions, tie, pivots)
    if not pairs:
        _print_lines(console, [no_teacher()])
    if record.byte_len is None:
        _print_lines(console, [_NO_TEXTS, "", record.response])
    elif not pairs and positions:
        texts = token_texts(record.data, record.byte_len)[positions.start : positions.stop]
        _print_lines(console, ["", "".join(texts.to_pylist())])


def _pivots(contents: Contents, entry: Entry) -> "list[Pivot]":
    if not entry.branches:
        return []
    from tokenwin.analysis.branches import pivots_of  # slow to import

    return pivots_of(entry, contents.verdicts)


def _print_lines(console: Console, lines: Iterable[str]) -> None:
    console.print(Segments(Segment(f"{literal(line)}\n") for line in lines), soft_wrap=True)


def _print_coloured(
    console: Console,
    record: Rollout,
    pair: Pair,
    signal: Signal,
    positions: range,
    tie: float,
    pivots: "list[Pivot]",
) -> None:
    if console.color_system:
        lowers, raises = map(literal, directions(signal))
        key = [(lowers, -4), *((" ", level) for level in (-3, -2, -1)), (" tie ", 0)]
        key += [*((" ", level) for level in (1, 2, 3)), (raises, 4), ("  ", 0), ("unscored", UNSCORED)]
        console.print(Segments([*(Segment(text, _STYLES[level]) for text, level in key), Segment("\n")]))
    coloured = Coloured.of(record, pair, signal, tie)
    shown = coloured.units.within(positions)
    text = _coloured(
        coloured.units.texts[shown.start : shown.stop], coloured.levels[shown.start : shown.stop]
    )
    console.print(Segments([Segment("\n"), *text, Segment("\n")]), soft_wrap=True)
    for pivot in pivots:
        _print_lines(console, ["", *_about_pivot(pivot, coloured, signal)])
    if largest := disagreements(record, pair, signal, coloured, shown):
        console.print(
            "\nWhere training pushes most:" if signal.loss else "\nWhere the teacher disagrees most:"
        )
        for one in largest:
            console.print(_in_context(one), soft_wrap=True)
        console.print("\nThe largest pushes:" if signal.loss else "\nThe largest disagreements, in nats:")
        console.print(_table(largest, signal))


def _about_pivot(pivot: "Pivot", coloured: Coloured, signal: Signal) -> Iterator[str]:
    """It need not be among the largest disagreements, so its value is given here."""
    unit = coloured.units.within(range(pivot.position, pivot.position + 1)).start
    text, value = _on_one_line(coloured.units.texts[unit]), coloured.values[unit]
    figure = "unknown" if np.isnan(value) else _figure(signal.word, value, signal)
    yield f'Turning point at position {pivot.position}, "{text}". Its {signal.word} is {figure}.'
    yield (
        f"With this token, the student's chance of success goes from {pivot.before.share:.0%} to "
        f"{pivot.after.share:.0%}."
    )


def _table(largest: list[Disagreement], signal: Signal) -> Table:
    names = list(largest[0].figures)
    table = Table(
        "position", "token", *names, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=bool(signal.loss)
    )
    for one in largest:
        figures = (_figure(name, value, signal) for name, value in one.figures.items())
        token = _on_one_line(one.text) if one.text.strip(" ") else "\u00b7" * len(one.text)  # not a blank
        table.add_row(str(one.position), Text(token, _STYLES[one.level]), *figures)
    return table


def _in_context(one: Disagreement) -> Text:
    """The brackets mark the token where there is no colour."""
    token = (f"\u27e6{_on_one_line(one.text)}\u27e7", _STYLES[one.level])
    text = Text.assemble(f"\n {one.position:<7} ", _on_one_line(one.before), token, _on_one_line(one.after))
    if one.alternatives:
        listed = ", ".join(f"{_named(other)} {_percent(other.probability)}" for other in one.alternatives)
        where = "" if one.disputed == one.position else f" at position {one.disputed}"
        text.append(f"\n{'':9}The teacher's likeliest tokens{where}: {listed}")
    return text


def _named(other: Alternative) -> str:
    return f"id {other.token_id}" if other.text is None else f'"{_on_one_line(other.text)}"'


def _percent(probability: float) -> str:
    if 0.001 <= probability <= 0.999:
        return f"{probability:.1%}"
    return "<0.1%" if probability < 0.001 else ">99.9%"


def _on_one_line(text: str) -> str:
    return literal(text).replace("\n", "\\n").replace("\t", "\\t")


def _figure(column: str, value: float, signal: Signal) -> str:
    if column == "left out":
        return f"{value:.1%}"
    places = places_for(signal.scale) if column in OF_LOSS else 3
    return f"{value:{'+' if column in ('delta', 'push') else ''}.{places}f}"


def _about_rollout(contents: Contents, record: Rollout, positions: range) -> Iterator[str]:
    right = contents.verdicts.of(record)
    reward = "no reward" if record.reward is None else f"reward {record.reward:g}"
    length = count(record.n_tokens, "token") + (f", {record.cut_off}" if record.cut_off else "")
    verdict = "" if right is None or right == record.reward else ", right" if right else ", wrong"
    step = "" if record.step is None else f"step {record.step}, "
    yield f"Rollout {record.rollout}: {step}problem {record.problem}, {length}, {reward}{verdict}"
    if question := record.as_problem().question:
        yield f"Question: {question}"
    if record.images or record.image_reason:
        yield f"Images: {record.image_reason or named(record.images)}"
    if record.answer is not None:
        yield f"Answer: {record.answer}"
    if record.extracted_answer is not None:
        yield f"Extracted from the response: {record.extracted_answer}"
    if record.feedback:
        yield f"Feedback: {record.feedback}"
    if note := reward_note(record):
        yield note
    if record.misaligned:
        yield f"Misaligned, so its values are not shown: {record.misaligned_reason or 'they are shifted'}"
    if len(positions) < record.n_tokens and record.byte_len is not None:
        yield f"Only tokens {positions.start:,} to {positions.stop - 1:,} are shown."


def _about_pair(contents: Contents, record: Rollout, pair: Pair) -> Iterator[str]:
    signal = contents.signal
    yield f"Teacher: {pair}"
    for scorer in dict.fromkeys((pair, signal.baseline(pair))):
        if (seen := seen_by(record, scorer)) is not None and seen != record.images:
            yield f"{scorer} saw {'these images: ' + named(seen) if seen else 'no image.'}"
    if signal.control:
        shown = "push" if signal.loss else "log-prob"
        yield f"Control: {signal.baseline(pair)}. The colour is the teacher's {shown} minus the control's."
    if signal.loss:
        why_not = contents.why_no_loss(signal.loss, pair)
        yield (
            f"Loss: {name_of(signal.loss)} {why_not}"
            if why_not
            else _about_loss(signal.loss, signal.terms(record, pair))
        )
    for scorer in dict.fromkeys((STUDENT_PAIR, pair, signal.baseline(pair))):
        if reason := record.why_missing(scorer):
            yield f"No scores from {scorer}: {reason}"


def _about_loss(loss: Loss, terms: Terms) -> str:
    known = ~np.isnan(terms.loss)
    if not known.any():
        return f"Loss: {name_of(loss)}, which is unknown for this rollout."
    share = terms.left_out[known].mean()
    rest = f"{share:.2%}" if share >= 1e-4 else "under 0.01%"
    accuracy = f"Approximate: on average it leaves out {rest} of the probability." if share else "Exact."
    clipped = int((terms.loss != terms.unclipped)[known].sum())
    clips = (
        f"It is clipped on {clipped:,} of {count(int(known.sum()), 'token')}"
        if clipped
        else "Nothing is clipped"
    )
    return f"Loss: {name_of(loss)}. {accuracy}" + (f" {clips}." if has_clip(loss) else "")


def _coloured(units: list[str], levels: Ints) -> Iterator[Segment]:
    for level, alike in itertools.groupby(zip(levels.tolist(), units, strict=True), lambda unit: unit[0]):
        first, *later = "".join(text for _, text in alike).split("\n")
        yield Segment(first, _STYLES[level])
        for line in later:  # a colour must end before the line does, or it fills the next
            yield Segment("\n")
            yield Segment(line, _STYLES[level])
