"""A report or a comparison as one offline page. A report ends in the explorer, where its examples open."""

import html
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tokenwin import files
from tokenwin.analysis import metrics
from tokenwin.analysis.report import Report
from tokenwin.errors import count
from tokenwin.run.records import Pair
from tokenwin.run.run import Run
from tokenwin.text.literal import literal
from tokenwin.views import bundle, charts, page, wording
from tokenwin.views.explorer import Explorer

_MAX_PUSHED_CHARTS = 4
_DRAW = f"{bundle.script('report')}tokenwin.report.start();"


def write_report(report: Report, title: str, path: Path) -> None:
    run, notes = report.sums.run, []
    if page.foreseen_bytes(run) > page.SLOW_BYTES:
        cited = {example["rollout"] for examples in report.findings["examples"] for example in examples}
        cited |= {*report.pushed_tokens["rollout"], run.contents.index[0].rollout}
        notes = [
            f"Only the {count(len(cited), 'rollout')} that the report cites are here. `plot --serve` shows "
            "all."
        ]
        run = Run(run.contents.only(entry for entry in run.contents.index if entry.rollout in cited))
    explorer = Explorer(
        run, title=title, n_bins=200, align=None, tie=report.sums.tie, notes=notes, theme="light"
    )
    page.write_page(explorer, path, above=_article(title, _report_parts(report)))


def write_comparison(table: pd.DataFrame, cautions: list[str], path: Path) -> None:
    known = table[table["value"].notna()]["metric"].unique()
    main = wording.main_metrics(table)
    parts = [
        _tag("p", f"Changes are from {table['run'].iloc[0]}. Brackets and bars are 95% intervals.", "muted"),
        *(_tag("p", caution, "caution") for caution in cautions),
        *map(_table, wording.comparison_cells(table, main)),
        *(_tag("p", note, "muted") for note in wording.comparison_notes(table)),
        _charts([charts.compare_chart(table, metric) for metric in known if metric in main]),
    ]
    every = metrics.METRICS | metrics.against("")
    for question in metrics.QUESTIONS:
        names = {name for name, metric in every.items() if metric.question == question}
        if tables := "".join(map(_table, wording.comparison_cells(table, names))):
            parts.append(f"<details>{_tag('summary', question)}{tables}</details>")
    with files.replacing(path) as file:
        file.write(
            page.opening_tags("Comparison", served=False)
            + _article("Comparison", parts).encode(errors="replace")
        )
        file.writelines([b"<script>", bundle.plotly_js(), b"</script>\n"])


def _report_parts(report: Report) -> Iterator[str]:
    run, table = report.sums.run, report.metrics
    yield _tag("p", f"{wording.headline(report)}. Brackets and bars are 95% intervals.", "muted")
    yield _table(wording.summary_cells(report))
    yield "<h2>Findings</h2>"
    for finding in wording.grouped_findings(report):
        yield _finding(finding, run.contents.pairs)
    if report.findings.empty:
        yield _tag("p", "No findings.")
    yield from (_tag("p", line, "muted") for line in (*report.cautions, *report.unanswered))
    if not run.contents.pairs:
        return

    def breakdowns(*ways: str) -> list[Any]:
        return [charts.draw_breakdown(report.breakdowns[by], by) for by in ways if len(report.breakdowns[by])]

    pushing = list(
        dict.fromkeys(zip(report.pushed_tokens["teacher"], report.pushed_tokens["context"], strict=True))
    )
    contrasts = charts.draw_contrasts(table)
    figures = {
        metrics.SIGNAL: [charts.delta_chart(run, report.sums.tie)],
        metrics.BETTER: [],
        metrics.OUTCOME: [charts.draw_outcome(report.sums.tables, run.contents.verdicts)],
        metrics.HINT: [contrasts] if len(contrasts.data[0].x) else [],
        metrics.WHERE: [
            charts.profile_chart(run),
            charts.profile_chart(run.last(64)),
            *breakdowns("segment", "entropy"),
        ],
        metrics.WHAT: [
            *(charts.draw_pushed(report.pushed_tokens, Pair(*pair)) for pair in pushing[:_MAX_PUSHED_CHARTS]),
            *breakdowns("class", "landmark"),
        ],
        metrics.STABLE: [charts.weights_chart(run)],
    }
    for question, drawn in figures.items():
        if len(rows := table[table["question"] == question]):
            yield _tag("h2", question) + _charts(drawn) + _metrics(rows, folded=bool(drawn))
    yield "<h2>Every token</h2>"


def _finding(finding: wording.Finding, pairs: list[Any]) -> str:
    row = finding.row
    pair = next((i for i, pair in enumerate(pairs) if str(pair) == finding.who), 0)
    links = "".join(
        f'<li><a href="#pair={pair}&amp;rollout={e["rollout"]}&amp;token={e["position"]}">'
        f"rollout {e['rollout']}, position {e['position']}</a> "
        f"{_tag('code', e['text'].replace(chr(10), '↵')) if e['text'] else ''}</li>"
        for e in row["examples"]
    )
    who = ", ".join(filter(None, [finding.who, *(f"also {other}" for other in finding.also)]))
    head = _tag("b", row["severity"]) + _tag("span", who, "muted")
    body = _tag("p", row["text"]) + _tag("p", row["advice"], "muted")
    return f'<div class="finding {row["severity"]}">{head}{body}<ul>{links}</ul></div>'


def _metrics(rows: pd.DataFrame, *, folded: bool) -> str:
    """A line per metric and a column per pair. Under them, why a figure is absent or needs care."""
    lines: dict[str, dict[str, str]] = {}
    notes: dict[str, dict[str, None]] = {}
    for r in rows.to_dict("records"):
        name = r["metric"] + (f" against {r['control']}" if isinstance(r["control"], str) else "")
        who = f"{r['teacher']} / {r['context']}" if isinstance(r["teacher"], str) else "student"
        if isinstance(r["note"], str):
            notes.setdefault(r["note"], {})[name] = None
        if not pd.isna(r["value"]):
            lines.setdefault(name, {})[who] = wording.with_interval(
                r["value"], r["low"], r["high"], r["metric"]
            )
    columns = list(dict.fromkeys(who for line in lines.values() for who in line))
    cells = [
        ["", *columns],
        *([name, *(line.get(who, "") for who in columns)] for name, line in lines.items()),
    ]
    remarks = (_tag("p", f"{', '.join(names)}: {note}.", "muted") for note, names in notes.items())
    body = _table(cells if lines else []) + "".join(remarks)
    return f"<details><summary>All figures</summary>{body}</details>" if folded else body


def _article(title: str, parts: Iterator[str] | list[str]) -> str:
    style = (bundle.STATIC / "report.css").read_text(encoding="utf-8")
    body = _tag("h1", title) + "".join(parts)
    return f'<style>{style}</style><article class="report">{body}</article><script>{{{_DRAW}}}</script>\n'


def _table(cells: wording.Cells) -> str:
    lines = (
        "<tr>" + "".join(_tag("td" if i else "th", cell) for cell in line) + "</tr>"
        for i, line in enumerate(cells)
    )
    return f'<div class="scroll"><table>{"".join(lines)}</table></div>'


def _charts(figures: Sequence[Any]) -> str:
    boxes = (
        f'<div class="chart" style="height:{f.layout.height}px" '
        f'data-figure="{html.escape(f.to_json())}"></div>'
        for f in figures
    )
    return f'<div class="charts">{"".join(boxes)}</div>'


def _tag(name: str, text: str, kind: str = "") -> str:
    attribute = f' class="{kind}"' if kind else ""
    return f"<{name}{attribute}>{html.escape(literal(text))}</{name}>"
