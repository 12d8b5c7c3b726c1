"""One call of `branch`, from its request to the run with the new continuations."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

from tokenwin.errors import Failure, TokenwinError, count, warn
from tokenwin.run.contents import Contents
from tokenwin.run.records import Branch, Rollout
from tokenwin.scoring.branching.cache import Cache
from tokenwin.scoring.branching.continuing import Continuing
from tokenwin.scoring.branching.request import Request
from tokenwin.scoring.grading import Graders
from tokenwin.scoring.grading.rollouts import Grading
from tokenwin.scoring.output.progress import ProgressReport
from tokenwin.scoring.planning.plan import Plan
from tokenwin.scoring.steps import all_or_none
from tokenwin.scoring.weights.watch import watching


async def branched(
    contents: Contents,
    records: list[Rollout],
    request: Request,
    plan: Plan,
    graders: Graders,
    cache: Cache,
    listener: Callable[[str], None],
) -> Contents:
    grading = Grading(plan, graders, Path())
    async with watching(plan, plan.earlier.fingerprints) as watched:
        with ProgressReport(request.budget, 0, listener) as progress:
            each = [Continuing(contents.entry(r.rollout), watched, grading, cache, progress) for r in records]
            if request.position is None:
                await all_or_none(one.search(request.budget // len(each), contents.verdicts) for one in each)
            else:
                kinds = dict.fromkeys(each[0].kinds_at(request.position), request.samples)
                progress.expect(len(kinds) * request.samples)
                if not any(
                    branch.n_tokens for branch in await each[0].sample(kinds) if branch.forced_id is None
                ):
                    failures = _failures(request.gaps([each[0].rollout]))
                    raise TokenwinError(f"No continuation could be sampled: {failures}.")
            progress.expect(None)
    grown = [one.rollout for one in each]
    for before, after in zip(records, grown, strict=True):
        new = set(after.branches) - set(before.branches)
        if turns := [b.differs_at_turn for b in new if b.differs_at_turn is not None]:
            warn(
                f"The environment answered turn {min(turns)} of rollout {after.rollout} differently when "
                f"it was replayed, for {count(len(turns), 'continuation')}. The model still sees the first "
                "answers, which may not fit the environment's state. See `differs_at_turn` in run.branches()."
            )
    if failures := _failures(request.gaps(grown)):
        warn(
            f"Some continuations are missing or have no grade: {failures}. Repeat the same request to retry "
            "them."
        )
    return contents.with_rollouts(grown)


def _failures(gaps: list[Branch]) -> str:
    failed = [b.reason or "" for b in gaps]
    kinds = Counter(Failure.stored_as(reason).kind for reason in failed)
    example = {Failure.stored_as(reason).kind: reason for reason in failed}
    return "; ".join(f"{count(n, 'continuation')}, {example[kind]}" for kind, n in kinds.most_common(3))
