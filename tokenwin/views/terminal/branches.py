"""What `branch` found, in the terminal."""

from pathlib import Path

import pandas as pd

from tokenwin.analysis.branches import pivots_of, success_curve
from tokenwin.analysis.vocabulary import excerpt
from tokenwin.errors import count
from tokenwin.run.contents import Contents
from tokenwin.run.records import Detail, Entry
from tokenwin.run.run import Run
from tokenwin.text.literal import literal

_SHOWN = 60  # characters of a continuation


def print_branches(contents: Contents, position: int | None, path: Path) -> None:
    for entry in contents.index:
        lines = _searched(entry, contents) if position is None else _at(entry, position, contents)
        print(*(literal(line.replace("\n", "\u21b5")) for line in lines), sep="\n")
    threshold = contents.verdicts.threshold
    flag = "" if threshold == contents.provenance.right_above else f" --right-above {threshold:.12g}"
    print(literal(f"The continuations are in {path}. `tokenwin plot{flag}` shows them beside the text."))


def _searched(entry: Entry, contents: Contents) -> list[str]:
    record, lines = entry.read(Detail.LOGPROBS), []
    for pivot in pivots_of(entry, contents.verdicts):
        low, high = pivot.interval
        lines += [
            f"Rollout {entry.rollout}, position {pivot.position}: the chance of success "
            f"{'rises' if pivot.change > 0 else 'falls'} from {pivot.before.share:.0%} to "
            f"{pivot.after.share:.0%} at this token, a change of {pivot.change:+.0%} "
            f"[{low:+.0%}, {high:+.0%}].",
            f"  {excerpt(record, pivot.position)}",
            *(
                f"  {pair} gives it a {contents.signal.word} of {value:+.2f}."
                for pair in contents.pairs
                if not pd.isna(value := contents.signal.values(record, pair)[pivot.position])
            ),
        ]
    if lines:
        return lines
    curve = list(success_curve(entry, contents.verdicts).values())
    right, n = sum(each.right for each in curve), sum(each.n for each in curve)
    return [
        f"Rollout {entry.rollout}: no turning point is confirmed. {right:,} of {count(n, 'continuation')} "
        "are right. To find a small or gradual change, give a larger --budget."
    ]


def _at(entry: Entry, position: int, contents: Contents) -> list[str]:
    table = Run(contents.only([entry])).branches()
    lines = [
        f"Rollout {entry.rollout}, position {position}: {excerpt(entry.read(Detail.LOGPROBS), position)}"
    ]
    table = table[(table["position"] == position) & table["n_tokens"].notna()]
    table = table[table["purpose"] != "teacher_sample"]
    for _, rows in table.groupby(["teacher", "context", "forced_id"], dropna=False, sort=False):
        first = rows.iloc[0]
        who = "The student" if pd.isna(first["teacher"]) else f"{first['teacher']} / {first['context']}"
        after = "" if pd.isna(first["forced_id"]) else f", starting with {first['forced_text']!r},"
        if n := rows["right"].count():
            grade = f"gets {rows['right'].sum()} of {n} right"
        elif rows["reward"].count():
            grade = f"gets a mean reward of {rows['reward'].mean():.3g}"
        else:
            grade = "was not graded"
        lines.append(f"  {who}{after} {grade}. One continuation begins {first['text'][:_SHOWN]!r}.")
    return lines
