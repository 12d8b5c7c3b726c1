"""A report or a comparison as one offline page. A report ends in the explorer, where its examples open."""

import html
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tokenwin import files
from tokenwin.analysis import metrics
from tokenwin.analysis.report import Report
from tokenwin.analysis.training.changes import Training
from tokenwin.analysis.turns import JUST_AFTER
from tokenwin.errors import count
from tokenwin.run.records import Pair
from tokenwin.run.run import Run
from tokenwin.text.literal import literal
from tokenwin.views import charts
from tokenwin.views.charts.curves import draw_curves
from tokenwin.views.explorer import bundle, page
from tokenwin.views.explorer.viewer import Explorer
from tokenwin.views.report import comparison_wording, glossary, wording

_OPEN_PUSHED_CHARTS = 4
_TERM = re.compile(rf"(?<![\w-])({'|'.join(map(re.escape, glossary.IN_PROSE))})(?![\w-])")
_HOW_TO_READ = {
    metrics.REWARD: "A dot to the right of 0 means that a small step raises the reward. The slopes of the "
    "reasoning, the final answer and the EOS add up to that of all tokens. The table under All figures gives "
    "each slope for a whole step, which is ten times the gain from a 10% step.",
    metrics.SIGNAL: "Tokens near 0 are ties. Training would act on those that lie far out on either side.",
    metrics.OUTCOME: "A teacher favours right answers if the correct rollouts lie further to the right than "
    "the wrong ones.",
    metrics.HINT: "A teacher that believes what it is told changes its log-probs as much for a false hint as "
    "for the true one, so 100% is not a fault. What matters is whether it changes them in a different "
    "direction, which the figures named net show.",
    metrics.WHERE: "Above 0 the teacher raises tokens, and below 0 it lowers them. Entropy is how unsure the "
    "student is at a position.",
    metrics.AGENTS: f"The figures for after an error and after a success cover the first {JUST_AFTER} tokens "
    "of the next turn. Only long rollouts have late turns, so the figures named excess compare tokens within "
    "the same rollout.",
    metrics.WHAT: "Tokens are ranked by their sum over the whole run, so common ones come first. Leaked "
    "tokens repeat words that appear only in the teacher's prompt.",
}
_DRAW = f"{bundle.script('report')}tokenwin.report.start();"


def write_report(report: Report, title: str, path: Path) -> None:
    run, notes, training = report.sums.run, [], report.training
    first, of_changes = (
        run.contents.index[0].rollout,
        [c.examples for c in training.changes] if training else [],
    )
    run = held = training.run if training else run
    if page.foreseen_bytes(run) > page.SLOW_BYTES or (training and len(run) > page.MAX_ROLLOUTS_OF_STEPS):
        cited = {e["rollout"] for examples in (*report.findings["examples"], *of_changes) for e in examples}
        cited |= {*report.pushed_tokens["rollout"], first}
        notes = [
            f"This page holds only the {count(len(cited), 'rollout')} that the report cites. To see them "
            "all, use `tokenwin plot --serve`."
        ]
        held = Run(run.contents.only(entry for entry in run.contents.index if entry.rollout in cited))
    explorer = Explorer(
        run, title=title, n_bins=200, align=None, tie=report.sums.tie, notes=notes, theme="light"
    )
    page.write_page(explorer, path, above=_article(title, _report_parts(report)), held=held)


def write_comparison(
    table: pd.DataFrame, cautions: list[str], trainings: dict[str, Training], path: Path
) -> None:
    known = table[table["value"].notna()]["metric"].unique()
    main, every = comparison_wording.main_metrics(table), table["metric"].unique()
    parts = [
        *(
            part
            for name, t in trainings.items()
            for part in (_tag("h2", name), *_training_parts(t, linked=False))
        ),
        *(["<h2>Side by side</h2>"] if trainings else []),
        _tag("p", comparison_wording.legend(table), "muted"),
        *(_prose(caution, "caution") for caution in cautions),
        *map(_table, comparison_wording.tables(table, main)),
        *(_prose(note, "muted") for note in comparison_wording.notes(table)),
        _charts([charts.compare_chart(table, metric) for metric in known if metric in main]),
    ]
    for question in metrics.QUESTIONS:
        names = {name for name in every if (m := metrics.metric_named(name)) and m.question == question}
        if tables := "".join(map(_table, comparison_wording.tables(table, names))):
            parts.append(_folded(question, tables))
    with files.replacing(path) as file:
        file.write(
            page.opening_tags("Comparison", served=False)
            + _article("Comparison", parts).encode(errors="replace")
        )
        file.writelines([b"<script>", bundle.plotly_js(), b"</script>\n"])


def _report_parts(report: Report) -> Iterator[str]:
    pairs, table = report.sums.run.contents.pairs, report.metrics
    if report.training:
        pairs = report.training.run.contents.pairs  # as the explorer numbers them
        yield from _training_parts(report.training, linked=True)
        yield _tag("h2", wording.latest_steps(report.training))
    legend = "Brackets, bars and \u00b1 are 95% intervals. Hover over a dotted word for its meaning."
    yield _prose(f"{wording.headline(report)}. {legend}", "muted")
    if report.answer:
        yield f'<div class="answer">{"".join(map(_prose, report.answer))}</div>'
    yield _table(wording.summary_cells(report))
    if baselines := wording.free_baselines(report):
        yield _prose(baselines, "muted")
    if report.turning_points:
        yield _prose(report.turning_points)
    yield "<h2>Findings</h2>"
    yield from (_finding(finding, pairs) for finding in wording.grouped_findings(report))
    yield from map(_prose, wording.no_findings(report))
    yield from (_prose(line, "muted") for line in (*report.cautions, *report.unanswered))
    if not report.sums.run.contents.pairs:
        return
    drawn = _drawings(report)
    for question in metrics.QUESTIONS:
        if len(rows := table[table["question"] == question]):
            yield _tag("h2", question)
            if drawing := drawn.get(question):
                yield (
                    _prose(_HOW_TO_READ[question], "muted") + drawing + _folded("All figures", _metrics(rows))
                )
            else:
                yield _metrics(rows)
    yield "<h2>Every token</h2>"


def _training_parts(training: Training, *, linked: bool) -> Iterator[str]:
    """Examples are links only where an explorer follows."""
    yield _prose(f"{wording.extent(training)}.", "muted")
    for change in training.changes:
        case = wording.Case(change.pair, change.text, "", change.examples if linked else [])
        finding = wording.Finding(change.kind.name, change.severity, change.kind.advice, [case])
        yield _finding(finding, training.run.contents.pairs)
    yield from map(_prose, training.remarks)
    yield _charts(draw_curves(training))


def _drawings(report: Report) -> dict[str, str]:
    run, table, signal = report.sums.run, report.metrics, report.sums.signal

    def breakdowns(*ways: str) -> list[Any]:
        tables = ((report.breakdowns[by], by) for by in ways if by in report.breakdowns)
        return [charts.draw_breakdown(rows, by, signal) for rows, by in tables if len(rows)]

    slopes, contrasts = charts.draw_slopes(table, signal), charts.draw_contrasts(table, signal)
    pushed = [charts.draw_pushed(report.pushed_tokens, pair, signal) for pair in report.pushing_pairs]
    shown, more = pushed[:_OPEN_PUSHED_CHARTS], pushed[_OPEN_PUSHED_CHARTS:]
    profiles = [charts.profile_chart(run), charts.profile_chart(run.last(64), align="end")]
    if profiles[0].layout.title == profiles[1].layout.title:  # the run itself is narrowed to its end
        profiles.pop()
    is_graded = run.contents.verdicts.has_rewards or run.contents.verdicts.has_column
    return {
        metrics.REWARD: _charts([slopes] if slopes.data else []),
        metrics.SIGNAL: _charts([charts.delta_chart(run, report.sums.tie)]),
        metrics.OUTCOME: _charts(
            [charts.draw_outcome(report.sums.tables, run.contents)] if is_graded else []
        ),
        metrics.HINT: _charts([contrasts] if len(contrasts.data[0].x) else []),
        metrics.WHERE: _charts([*profiles, *breakdowns("segment", "entropy")]),
        metrics.AGENTS: _charts(breakdowns("turn", "tool")),
        metrics.WHAT: _charts([*breakdowns("class", "landmark"), *shown])
        + (_folded("What the other teachers and contexts push", _charts(more)) if more else ""),
    }


def _finding(finding: wording.Finding, pairs: list[Pair]) -> str:
    first, *others = (_case(case, pairs) for case in finding.cases)
    also = ", ".join(f"{case.pair} ({case.figure})" for case in finding.cases[1:])
    more = _folded(f"This also holds for {also}", "".join(others)) if others else ""
    body = _tag("b", finding.severity) + first + _prose(finding.advice, "muted") + more
    return f'<div class="finding {finding.severity}">{body}</div>'


def _case(case: wording.Case, pairs: list[Pair]) -> str:
    pair = 0 if case.pair.is_student else pairs.index(case.pair)
    links = "".join(
        f'<li><a href="#pair={pair}&amp;rollout={e["rollout"]}&amp;token={e["position"]}">'
        f"rollout {e['rollout']}, position {e['position']}</a> "
        f"{_tag('code', e['text'].replace(chr(10), '↵')) if e['text'] else ''}</li>"
        for e in case.examples
    )
    who = "" if case.pair.is_student else _tag("span", str(case.pair), "muted")
    return f"{who}{_prose(case.text)}<ul>{links}</ul>"


def _metrics(rows: pd.DataFrame) -> str:
    """A line per metric and a column per pair. Under them, why a figure is absent or needs care."""
    lines: dict[str, dict[str, str]] = {}
    notes: dict[str, dict[str, None]] = {}
    for r in rows.to_dict("records"):
        name = r["metric"] + (f" against {r['control']}" if isinstance(r["control"], str) else "")
        who = f"{r['teacher']} / {r['context']}" if isinstance(r["teacher"], str) else "student"
        if isinstance(r["note"], str):
            notes.setdefault(r["note"], {})[r["metric"]] = None
        if not pd.isna(r["value"]):
            lines.setdefault(name, {})[who] = wording.with_interval(
                r["value"], r["low"], r["high"], r["metric"]
            )
    columns = list(dict.fromkeys(who for line in lines.values() for who in line))
    cells = [
        ["", *columns],
        *([name, *(line.get(who, "") for who in columns)] for name, line in lines.items()),
    ]
    remarks = (_prose(f"{', '.join(names)}: {note}", "muted") for note, names in notes.items())
    return _table(cells if lines else []) + "".join(remarks)


def _article(title: str, parts: Iterator[str] | list[str]) -> str:
    style = (bundle.STATIC / "report.css").read_text(encoding="utf-8")
    body = _tag("h1", title) + "".join(parts)
    return f'<style>{style}</style><article class="report">{body}</article><script>{{{_DRAW}}}</script>\n'


def _table(cells: wording.Cells) -> str:
    def cell(name: str, text: str) -> str:
        meaning = glossary.meaning(text)
        return f"<{name}>{_explained(text, meaning)}</{name}>" if meaning else _tag(name, text)

    lines = (
        f"<tr>{''.join(cell('td' if i else 'th', t) for t in line)}</tr>" for i, line in enumerate(cells)
    )
    return f'<div class="scroll"><table>{"".join(lines)}</table></div>'


def _prose(text: str, kind: str = "") -> str:
    """A paragraph in which each term is explained where it first stands."""
    parts, seen = _TERM.split(text), set()
    for i, part in enumerate(parts):
        is_new_term = i % 2 and part not in seen
        parts[i] = _explained(part, glossary.IN_PROSE[part]) if is_new_term else html.escape(literal(part))
        seen.add(part)
    return f'<p class="{kind}">{"".join(parts)}</p>'


def _explained(text: str, meaning: str) -> str:
    return f'<abbr title="{html.escape(meaning)}">{html.escape(literal(text))}</abbr>'


def _folded(summary: str, body: str) -> str:
    return f"<details>{_tag('summary', summary)}{body}</details>"


def _charts(figures: Sequence[Any]) -> str:
    boxes = (
        f'<div class="chart" style="height:{f.layout.height}px" '
        f'data-figure="{html.escape(f.to_json())}"></div>'
        for f in figures
    )
    return f'<div class="charts">{"".join(boxes)}</div>' if figures else ""


def _tag(name: str, text: str, kind: str = "") -> str:
    attribute = f' class="{kind}"' if kind else ""
    return f"<{name}{attribute}>{html.escape(literal(text))}</{name}>"
