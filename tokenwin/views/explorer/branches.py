"""What the explorer is told about stored continuations. static/branch-types.d.ts has the same shapes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tokenwin.run.contents import Contents
from tokenwin.run.records import Branch, Detail, Entry, Rollout
from tokenwin.run.verdicts import Verdicts
from tokenwin.views.explorer.wire import pack

if TYPE_CHECKING:  # it needs pandas and scipy, so it is imported only for a run that has continuations
    from tokenwin.analysis.branches import Success

SENT_CHARACTERS = 600  # of a continuation, where the page can ask for the rest
_WRITTEN_CHARACTERS = 4000  # of one in a file,
_ALL_WRITTEN_CHARACTERS = 10_000_000  # or less, so that all of them stay within this


def places(contents: Contents) -> dict[str, list[tuple[int, int]]]:
    """The rollout and position of each token that has continuations, and of each turning point."""
    branched = [entry for entry in contents.index if entry.branches]
    if not branched:
        return {"starts": [], "pivots": []}
    from tokenwin.analysis.branches import pivots_of

    return {
        "starts": sorted({(e.rollout, branch.position) for e in branched for branch in e.branches}),
        "pivots": [(e.rollout, p.position) for e in branched for p in pivots_of(e, contents.verdicts)],
    }


def of_rollout(entry: Entry, verdicts: Verdicts, characters: int) -> dict[str, Any]:
    """Its success curve, its turning points, and its continuations, each cut to `characters`."""
    from tokenwin.analysis.branches import pivots_of, success_curve

    record = entry.read(Detail.TOP_TOKENS)
    alike = defaultdict[tuple[Any, ...], list[int]](list)
    for index, branch in enumerate(record.branches):
        alike[_place(branch, record)].append(index)
    return {
        "curve": [{"kept": kept, **_figures(s)} for kept, s in success_curve(entry, verdicts).items()],
        "pivots": [
            {
                "position": pivot.position,
                "before": _figures(pivot.before),
                "after": _figures(pivot.after),
                "change": pivot.change,
                "low": float(pivot.interval[0]),
                "high": float(pivot.interval[1]),
            }
            for pivot in pivots_of(entry, verdicts)
        ],
        "groups": [_group(record, alike[place], verdicts, characters) for place in sorted(alike)],
    }


def written(contents: Contents) -> Iterator[tuple[str, bytes]]:
    """The blocks of a file, with their names."""
    total = sum(len(entry.branches) for entry in contents.index)
    characters = min(_WRITTEN_CHARACTERS, _ALL_WRITTEN_CHARACTERS // max(total, 1))
    for row, entry in enumerate(contents.index):
        if entry.branches:
            yield f"branches-{row}", pack(of_rollout(entry, contents.verdicts, characters), mostly_text=True)


def _place(branch: Branch, record: Rollout) -> tuple[Any, ...]:
    """The student comes first, then the student after its own token and after others, then the teachers."""
    forced = () if branch.forced_id is None else (not _forces_own(branch, record), branch.forced_id)
    return branch.position, branch.teacher or "", branch.context or "", forced


def _forces_own(branch: Branch, record: Rollout) -> bool:
    return record.ids is not None and branch.forced_id == int(record.ids[branch.position])


def _group(record: Rollout, indices: Sequence[int], verdicts: Verdicts, characters: int) -> dict[str, Any]:
    from tokenwin.analysis.branches import Success

    branches = [record.branches[index] for index in indices]
    first, rights = branches[0], [verdicts.of_branch(branch) for branch in branches]
    graded = [right for right in rights if right is not None]
    return {
        "position": first.position,
        "teacher": None if first.pair.is_student else str(first.pair),
        "forced": None if first.forced_id is None else first.forced_text or f"#{first.forced_id}",
        "forcesOwn": _forces_own(first, record),
        "success": _figures(Success(sum(graded), len(graded))) if graded else None,
        "continuations": [
            {
                "index": index,
                "right": right,
                "reward": branch.reward,
                "finish": branch.finish,
                "tokens": branch.n_tokens,
                "reason": branch.reason,
                **_excerpt(record.branch_texts[index] if record.branch_texts else "", characters),
            }
            for index, branch, right in zip(indices, branches, rights, strict=True)
        ],
    }


def _excerpt(text: str, characters: int) -> dict[str, Any]:
    """The start shows which way it went, and the end holds its answer."""
    if (omitted := len(text) - characters) <= 0:
        return {"start": text, "omitted": 0, "end": ""}
    cut = characters * 2 // 3
    return {"start": text[:cut], "omitted": omitted, "end": text[cut + omitted :]}


def _figures(success: "Success") -> dict[str, float]:
    low, high = success.interval
    return {"right": success.right, "n": success.n, "share": success.share, "low": low, "high": high}
