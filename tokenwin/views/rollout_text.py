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

from tokenwin.errors import count
from tokenwin.run.contents import no_teacher
from tokenwin.run.delta import TIE, delta, winner_codes
from tokenwin.run.records import STUDENT_PAIR, Pair, Rollout
from tokenwin.run.spans import compared, inner_tokens
from tokenwin.text.arrays import Floats, Ints
from tokenwin.text.literal import literal
from tokenwin.text.pieces import token_texts
from tokenwin.text.segments import TOOL
from tokenwin.views.grades import reward_note
from tokenwin.views.theme import LIGHT, TOKEN_SCALE

_LARGEST = 5
_UNSCORED, _NOT_WRITTEN = 5, 6  # beside the levels from -4, lowered most, to 4
# Each sets its ink too, so that it reads on a light terminal and on a dark one.
_STYLES = {
    sign * (step + 1): Style(color=LIGHT["paper" if step > 1 else "ink"], bgcolor=colour)
    for sign, ramp in ((1, "raises"), (-1, "lowers"))
    for step, colour in enumerate(LIGHT[ramp])
} | {
    0: Style(),
    _UNSCORED: Style(color=LIGHT["paper"], bgcolor=LIGHT["unscored"]),
    _NOT_WRITTEN: Style(dim=True),
}


def print_rollout(record: Rollout, pair: Pair | None, tie: float, right: bool | None) -> None:
    """`pair` is None if the run has no teacher. Without colour, the table still shows the main points."""
    console = Console(highlight=False)
    if console.no_color:  # rich would still send bold and dim
        console = Console(highlight=False, color_system=None)
    for line in _heading(record, pair, right):
        console.print(Text(literal(line)), soft_wrap=True)
    if pair is None or record.byte_len is None or not record.n_tokens:
        console.print(Segments([Segment(f"\n{literal(record.response)}\n")]), soft_wrap=True)
        return
    # A split character, or a span across tokenizers, is one unit, coloured by the sum of its deltas.
    texts = token_texts(record.data, record.byte_len).to_pylist()
    inner = inner_tokens(record, pair)
    inner = np.zeros(len(texts), bool) if inner is None else inner
    starts = np.flatnonzero(np.append(True, (np.array([text != "" for text in texts]) & ~inner)[:-1]))
    ends = np.append(starts[1:], len(texts))
    student, teacher = (
        np.add.reduceat(np.where(inner, 0, values), starts) for values in compared(record, pair)
    )
    deltas = np.full(len(starts), np.nan, np.float32) if record.misaligned else delta(student, teacher)
    tool = record.segment[starts] == TOOL
    deltas[tool] = np.nan
    units = [literal("".join(texts[start:end])) for start, end in zip(starts, ends, strict=True)]
    if console.color_system:
        key = [("teacher lowers", -4), *((" ", level) for level in (-3, -2, -1)), (" tie ", 0)]
        key += [
            *((" ", level) for level in (1, 2, 3)),
            ("teacher raises", 4),
            ("  ", 0),
            ("unscored", _UNSCORED),
        ]
        console.print(Segments([*(Segment(text, _STYLES[level]) for text, level in key), Segment("\n")]))
    levels = np.where(tool, _NOT_WRITTEN, _levels(deltas, tie))
    console.print(Segments([Segment("\n"), *_coloured(units, levels), Segment("\n")]), soft_wrap=True)

    largest = [
        i
        for i in np.argsort(-np.abs(deltas), kind="stable")[:_LARGEST]
        if levels[i] not in (0, _UNSCORED, _NOT_WRITTEN)
    ]
    if largest:
        table = Table("position", "token", "student", "teacher", "delta", box=box.SIMPLE_HEAD, pad_edge=False)
        for i in largest:
            token = Text(units[i].replace("\n", "\\n").replace("\t", "\\t"), _STYLES[levels[i]])
            table.add_row(
                str(starts[i]), token, f"{student[i]:.3f}", f"{teacher[i]:.3f}", f"{deltas[i]:+.3f}"
            )
        console.print("\nThe largest disagreements, in nats:", table)


def _heading(record: Rollout, pair: Pair | None, right: bool | None) -> Iterator[str]:
    reward = "no reward" if record.reward is None else f"reward {record.reward:g}"
    length = count(record.n_tokens, "token") + (", cut off" if record.finish == "length" else "")
    verdict = "" if right is None or right == record.reward else ", right" if right else ", wrong"
    yield f"Rollout {record.rollout}: problem {record.problem}, {length}, {reward}{verdict}"
    if question := record.as_problem().question:
        yield f"Question: {question}"
    if record.answer is not None:
        yield f"Answer: {record.answer}"
    if record.extracted_answer is not None:
        yield f"Extracted from the response: {record.extracted_answer}"
    if record.feedback:
        yield f"Feedback: {record.feedback}"
    if note := reward_note(record):
        yield note
    yield no_teacher() if pair is None else f"Teacher: {pair}"
    for scorer in () if pair is None else (STUDENT_PAIR, pair):
        if reason := record.why_missing(scorer):
            yield f"No scores from {scorer}: {reason}"
    if record.misaligned:
        yield f"Misaligned, so its values are not shown: {record.misaligned_reason or 'they are shifted'}"
    if record.byte_len is None:
        yield "The text of each token is unknown, so it is not coloured. Give a matching --tokenizer."


def _levels(deltas: Floats, tie: float) -> Ints:
    strength = np.sqrt(np.clip(np.nan_to_num(np.abs(deltas) / TOKEN_SCALE, posinf=1), 0, 1))
    levels: Ints = (winner_codes(deltas, tie) - TIE) * (1 + np.floor(3 * strength).astype(np.int8))
    levels[np.isnan(deltas)] = _UNSCORED
    return levels


def _coloured(units: list[str], levels: Ints) -> Iterator[Segment]:
    for level, alike in itertools.groupby(zip(levels.tolist(), units, strict=True), lambda unit: unit[0]):
        first, *later = "".join(text for _, text in alike).split("\n")
        yield Segment(first, _STYLES[level])
        for line in later:  # a colour must end before the line does, or it fills the next
            yield Segment("\n")
            yield Segment(line, _STYLES[level])
