"""One rollout, coloured, in the terminal."""

import itertools
from collections.abc import Iterator

import numpy as np
from rich import box
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Table
from rich.text import Text

from tokenwin.analysis.values import OF_LOSS
from tokenwin.errors import count
from tokenwin.run.colours import NOT_WRITTEN, UNSCORED, Units, levels_of
from tokenwin.run.contents import Contents, no_teacher
from tokenwin.run.delta import delta
from tokenwin.run.gradients import Terms
from tokenwin.run.loss import Loss, has_clip, name_of
from tokenwin.run.records import STUDENT_PAIR, Pair, Rollout
from tokenwin.run.signal import Signal
from tokenwin.run.spans import compared
from tokenwin.text.arrays import Ints
from tokenwin.text.literal import literal
from tokenwin.text.segments import TOOL
from tokenwin.views.grades import reward_note
from tokenwin.views.theme import LIGHT, directions, places_for
from tokenwin.views.thumbnails import named, seen_by

_LARGEST = 5
# Each sets its ink too, so that it reads on a light terminal and on a dark one.
_STYLES = {
    sign * (step + 1): Style(color=LIGHT["paper" if step > 1 else "ink"], bgcolor=colour)
    for sign, ramp in ((1, "raises"), (-1, "lowers"))
    for step, colour in enumerate(LIGHT[ramp])
} | {
    0: Style(),
    UNSCORED: Style(color=LIGHT["paper"], bgcolor=LIGHT["unscored"]),
    NOT_WRITTEN: Style(dim=True),
}


def print_rollout(contents: Contents, record: Rollout, pair: Pair | None, tie: float) -> None:
    """`pair` is None if the run has no teacher. Without colour, the table still shows the main points."""
    console = Console(highlight=False)
    if console.no_color:  # rich would still send bold and dim
        console = Console(highlight=False, color_system=None)
    signal = contents.signal
    for line in _heading(contents, record, pair):
        console.print(Text(literal(line)), soft_wrap=True)
    if pair is None or record.byte_len is None or not record.n_tokens:
        console.print(Segments([Segment(f"\n{literal(record.response)}\n")]), soft_wrap=True)
        return
    whole = Units.of(record, pair, signal)
    starts, units, of_units = whole.starts, whole.texts, whole.sums
    base, teacher = map(of_units, signal.compared(record, pair))
    columns = {"student": of_units(compared(record, pair)[0]), "teacher": teacher}
    columns |= {"control": base} if signal.control else {}
    terms = signal.terms(record, pair) if signal.loss else None
    if terms:
        columns |= {"loss": of_units(terms.loss), "push": of_units(terms.push)}
        if (terms.left_out > 0).any():
            columns["left out"] = np.maximum.reduceat(terms.left_out, starts)
    else:
        columns["delta"] = delta(base, teacher)
    tool = record.segment[starts] == TOOL
    values = np.where(tool | record.misaligned, np.float32(np.nan), columns[signal.word])
    if console.color_system:
        lowers, raises = map(literal, directions(signal))
        key = [(lowers, -4), *((" ", level) for level in (-3, -2, -1)), (" tie ", 0)]
        key += [
            *((" ", level) for level in (1, 2, 3)),
            (raises, 4),
            ("  ", 0),
            ("unscored", UNSCORED),
        ]
        console.print(Segments([*(Segment(text, _STYLES[level]) for text, level in key), Segment("\n")]))
    levels = np.where(tool, NOT_WRITTEN, levels_of(values, tie, signal.scale))
    console.print(Segments([Segment("\n"), *_coloured(units, levels), Segment("\n")]), soft_wrap=True)

    largest = [
        i
        for i in np.argsort(-np.abs(values), kind="stable")[:_LARGEST]
        if levels[i] not in (0, UNSCORED, NOT_WRITTEN)
    ]
    if largest:
        table = Table(
            "position", "token", *columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=bool(terms)
        )
        for i in largest:
            token = Text(units[i].replace("\n", "\\n").replace("\t", "\\t"), _STYLES[levels[i]])
            table.add_row(
                str(starts[i]), token, *(_figure(name, of[i], signal) for name, of in columns.items())
            )
        console.print("\nThe largest pushes:" if terms else "\nThe largest disagreements, in nats:", table)


def _figure(column: str, value: float, signal: Signal) -> str:
    if column == "left out":
        return f"{value:.1%}"
    places = places_for(signal.scale) if column in OF_LOSS else 3
    return f"{value:{'+' if column in ('delta', 'push') else ''}.{places}f}"


def _heading(contents: Contents, record: Rollout, pair: Pair | None) -> Iterator[str]:
    signal, right = contents.signal, contents.verdicts.of(record)
    reward = "no reward" if record.reward is None else f"reward {record.reward:g}"
    length = count(record.n_tokens, "token") + (f", {record.cut_off}" if record.cut_off else "")
    verdict = "" if right is None or right == record.reward else ", right" if right else ", wrong"
    yield f"Rollout {record.rollout}: problem {record.problem}, {length}, {reward}{verdict}"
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
    yield no_teacher() if pair is None else f"Teacher: {pair}"
    for scorer in () if pair is None else dict.fromkeys((pair, signal.baseline(pair))):
        if (seen := seen_by(record, scorer)) is not None and seen != record.images:
            yield f"{scorer} saw {'these images: ' + named(seen) if seen else 'no image.'}"
    if pair and signal.control:
        shown = "push" if signal.loss else "log-prob"
        yield f"Control: {signal.baseline(pair)}. The colour is the teacher's {shown} minus the control's."
    if pair and signal.loss:
        why_not = contents.why_no_loss(signal.loss, pair)
        yield (
            f"Loss: {name_of(signal.loss)} {why_not}"
            if why_not
            else _about(signal.loss, signal.terms(record, pair))
        )
    for scorer in () if pair is None else dict.fromkeys((STUDENT_PAIR, pair, signal.baseline(pair))):
        if reason := record.why_missing(scorer):
            yield f"No scores from {scorer}: {reason}"
    if record.misaligned:
        yield f"Misaligned, so its values are not shown: {record.misaligned_reason or 'they are shifted'}"
    if record.byte_len is None:
        yield "The text of each token is unknown, so it is not coloured. Give a matching --tokenizer."


def _about(loss: Loss, terms: Terms) -> str:
    known = ~np.isnan(terms.loss)
    if not known.any():
        return f"Loss: {name_of(loss)}, which is unknown for this rollout."
    share = terms.left_out[known].mean()
    rest = f"{share:.2%}" if share >= 1e-4 else "under 0.01%"
    accuracy = f"Approximate: on average it leaves out {rest} of the probability." if share else "Exact."
    clipped = int((terms.loss != terms.unclipped)[known].sum())
    clips = (
        f"A clip binds on {clipped:,} of {count(int(known.sum()), 'token')}" if clipped else "No clip binds"
    )
    return f"Loss: {name_of(loss)}. {accuracy}" + (f" {clips}." if has_clip(loss) else "")


def _coloured(units: list[str], levels: Ints) -> Iterator[Segment]:
    for level, alike in itertools.groupby(zip(levels.tolist(), units, strict=True), lambda unit: unit[0]):
        first, *later = "".join(text for _, text in alike).split("\n")
        yield Segment(first, _STYLES[level])
        for line in later:  # a colour must end before the line does, or it fills the next
            yield Segment("\n")
            yield Segment(line, _STYLES[level])
