"""A report and a comparison in the terminal."""

import textwrap

import pandas as pd
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tokenwin.analysis.report import Report
from tokenwin.analysis.training.changes import Training
from tokenwin.analysis.vocabulary import quoted
from tokenwin.errors import count
from tokenwin.text.literal import literal
from tokenwin.views.report import comparison_wording, wording

_MAX_FINDINGS, _MAX_PUSHED_PAIRS = 5, 2  # so that it stays short
_IN_THE_ANSWER = ("reward_rises", "reward_falls", "copies_answer", "hint_helps", "hint_informs")
_GAP = 2  # between a table's columns
_COLOURS = {"problem": "bold red", "caution": "bold yellow", "note": "bold green"}


def print_report(report: Report, title: str) -> None:
    console = _console()
    if report.training:
        _print_training(console, report.training, title)
        title = wording.latest_steps(report.training)
    _say(console, f"{title}: {wording.headline(report)}", style="bold")
    if report.answer:
        console.print()
    for paragraph in report.answer:
        _say(console, paragraph)
    _print_table(console, wording.summary_cells(report))
    if report.effects:
        _say(console, wording.table_key(report))
    if baselines := wording.free_baselines(report):
        _say(console, baselines)
    _print_table(console, wording.turn_cells(report))
    if report.turning_points:
        _say(console, report.turning_points)
    for pair in report.pushing_pairs[:_MAX_PUSHED_PAIRS]:
        rows = report.pushed_tokens
        rows = rows[(rows["teacher"] == pair.teacher) & (rows["context"] == pair.context)]
        sides = (
            f"{verb} {' '.join(map(quoted, texts[:5]))}"
            for verb, side in (("raises", "raised"), ("lowers", "lowered"))
            if (texts := rows[rows["direction"] == side]["text"].tolist())
        )
        _say(console, f"{pair} most {', and most '.join(sides)}.")

    findings = [finding for finding in wording.grouped_findings(report) if finding.name not in _IN_THE_ANSWER]
    if findings:
        console.print()
    for finding in findings[:_MAX_FINDINGS]:
        _print_finding(console, finding)
    if rest := [finding.name for finding in findings[_MAX_FINDINGS:]]:
        names = f"{count(len(rest), 'more finding')} ({', '.join(rest)})"
        _say(console, f"To see {names}, add --output report.html.")
    if last := [*wording.no_findings(report), *report.cautions, *report.unanswered]:
        console.print()
    for line in last:
        _say(console, line)


def _print_finding(console: Console, finding: wording.Finding) -> None:
    first, *others = finding.cases
    _say(console, first.text if first.pair.is_student else f"{first.pair}: {first.text}", finding.severity)
    examples = ", ".join(str(example["rollout"]) for example in first.examples)
    also = ", ".join(f"{case.pair} ({case.figure})" for case in others)
    more = (examples and f" See rollouts {examples}.") + (also and f" This also holds for {also}.")
    _say(console, finding.advice + more, " ", "dim")


def _print_training(console: Console, training: Training, title: str) -> None:
    _say(console, f"{title}: {wording.extent(training)}", style="bold")
    console.print()
    for change in training.changes:
        _say(console, change.text, change.severity)
        shown = [f"See rollout {e['rollout']} at position {e['position']}." for e in change.examples[:1]]
        _say(console, " ".join([change.kind.advice, *shown]), " ", "dim")
    for remark in training.remarks:
        _say(console, remark)
    console.print()


def print_comparison(table: pd.DataFrame, trainings: dict[str, Training]) -> None:
    console = _console()
    for name, training in trainings.items():
        _print_training(console, training, name)
    _say(console, comparison_wording.legend(table), style="bold")
    for cells in comparison_wording.tables(table, comparison_wording.main_metrics(table)):
        _print_table(console, cells)
    for note in comparison_wording.notes(table):
        _say(console, note)


def _console() -> Console:
    console = Console(highlight=False)
    if console.no_color:  # rich would still send bold and dim
        console = Console(highlight=False, color_system=None)
    console.width = console.width if console.is_terminal else 160  # a log should cut no name
    return console


def _say(console: Console, text: str, tag: str = "", style: str = "") -> None:
    indent = " " * 9 if tag else ""
    lines = textwrap.fill(
        literal(text),
        min(console.width, 120),
        initial_indent=indent,
        subsequent_indent=indent or "  ",
        break_on_hyphens=False,
    )
    console.print(Text.assemble((tag, _COLOURS.get(tag, "")), (lines[len(tag) :], style)), soft_wrap=True)


def _print_table(console: Console, cells: wording.Cells) -> None:
    """Columns that do not fit go on in another table, since a figure split over lines would be misread."""
    if not cells:
        return
    labels, *columns = ([literal(cell) for cell in column] for column in zip(*cells, strict=True))
    label_width, *widths = (
        max(map(cell_len, "\n".join(column).split("\n"))) for column in (labels, *columns)
    )
    needed = sum(widths) + _GAP * len(widths)
    label_width = min(label_width, max(console.width - needed, console.width * 2 // 5))
    groups: list[list[list[str]]] = []
    room = 0
    for column, width in zip(columns, widths, strict=True):
        if width + _GAP > room:
            groups.append([labels])
            room = console.width - label_width
        groups[-1].append(column)
        room -= width + _GAP
    for group in groups:
        table = Table(box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1), pad_edge=False, show_edge=False)
        for i, column in enumerate(group):
            table.add_column(
                Text(column[0]), justify="right" if i else "left", overflow="fold", no_wrap=bool(i)
            )
        for line in list(zip(*group, strict=True))[1:]:
            table.add_row(*map(Text, line))
        console.print()
        console.print(table)
    console.print()
