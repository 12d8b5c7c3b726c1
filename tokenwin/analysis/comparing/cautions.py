"""Warnings about what makes runs hard to compare, such as different problems, settings or teachers."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tokenwin.analysis.comparing.pairing import Pairing
from tokenwin.analysis.comparing.sides import Side, counterpart, n_paired
from tokenwin.errors import count
from tokenwin.run.records import STUDENT_PAIR

_NAMED = 3


def cautions_of(sides: list[Side], pairing: Pairing) -> Iterator[str]:
    base = sides[0]
    yield from _overlap_cautions(base, sides[1:])
    for side in sides[1:]:
        runs, these = (base.sums.run, side.sums.run), f"{base.name} and {side.name}"
        ours, theirs = (run.contents.provenance.settings for run in runs)
        for name in ours.differing(theirs):
            values = f"{getattr(ours, name)} and {getattr(theirs, name)}"
            yield f"{these} were made with different values of {name} ({values}), so they are not comparable."
        if otherwise := pairing.n_asked_otherwise(*runs):
            yield (
                f"{these} ask {count(otherwise, 'shared question')} with another system prompt, history or "
                "tools. Such questions are still paired."
            )
        yield from _teacher_cautions(base, side)
        if len(labels := dict.fromkeys(run.contents.signal.label or "the plain delta" for run in runs)) > 1:
            yield (
                f"{these} show different quantities ({' and '.join(labels)}), so only the student's figures "
                "are compared."
            )
        if runs[0].contents.windows != runs[1].contents.windows:
            yield f"{these} are narrowed to different tokens, so per-token figures are not comparable."
        if len({s.student and s.student.tokenizer_fingerprint for s in (ours, theirs)} - {None}) > 1:
            yield f"{these} have different tokenizers, so lengths and per-token figures are not comparable."
        sources = (getattr(run.contents.index[0].score(STUDENT_PAIR), "source", None) for run in runs)
        if len({source == "sampler" for source in sources}) > 1:
            yield f"Of {these}, only one uses the sampler's log-probs, which may be on a different scale."
    yield from _template_cautions(sides)
    yield from _verdict_cautions(sides)


def _teacher_cautions(base: Side, side: Side) -> Iterator[str]:
    ours, theirs = (s.sums.run.contents.provenance.settings for s in (side, base))
    for pair in side.sums.run.contents.pairs:
        if (other := counterpart(pair, side, base)) is None:
            continue
        if other != pair:
            yield f"{pair} of {side.name} is compared with {other} of {base.name}, its nearest match by name."
            continue
        own, its = (facts and facts.model for facts in (ours.of_pair(pair), theirs.of_pair(other)))
        is_student = (
            ours.student and theirs.student and (own, its) == (ours.student.model, theirs.student.model)
        )
        if own and its and own != its and not is_student:  # a student that teaches itself is meant to change
            yield f"The teacher {pair.teacher} is {its} in {base.name}, but {own} in {side.name}."


def _verdict_cautions(sides: list[Side]) -> Iterator[str]:
    first: dict[str, str] = {}  # the first run with each meaning
    for side in sides:
        verdicts = side.sums.run.contents.verdicts
        if verdicts.meaning or verdicts.rewards_only:
            first.setdefault(verdicts.meaning or "undefined", side.name)
    if len(first) > 1:
        meanings = ", but ".join(f"{meaning} in {name}" for meaning, name in first.items())
        yield f"A right answer is {meanings}, so accuracy, AUROC and mean reward may not be comparable."


def _overlap_cautions(base: Side, others: list[Side]) -> Iterator[str]:
    """The steps of a training run seldom share problems, and there may be hundreds: one line says so."""
    apart, partly = [], {}
    is_log = any(side.sums.run.contents.by_step for side in (base, *others))
    for side in others:
        shared = n_paired(side, base)
        if not shared:
            apart.append(side.name)
        elif {len(np.unique(s.problems)) for s in (base, side)} != {shared}:
            partly[side.name] = shared
    for name in apart if len(apart) <= _NAMED else [f"each of {len(apart):,} others (from {apart[0]} on)"]:
        yield (
            f"{base.name} and {name} share {'few problems or none' if is_log else 'no problem'}, so their "
            "differences are unpaired. A difference may only reflect that the problems are different."
        )
    if len(partly) > _NAMED:
        yield (
            f"{base.name} and each of {len(partly):,} others share only some problems, at least "
            f"{min(partly.values()):,}. Each difference is computed on the shared problems."
        )
        return
    for name, shared in partly.items():
        some = count(shared, "problem")
        yield f"{base.name} and {name} share only {some}. Differences are computed on shared problems only."


def _template_cautions(sides: list[Side]) -> Iterator[str]:
    templates: dict[str, tuple[str, Any]] = {}
    for side in sides:
        for contexts in side.sums.run.contents.provenance.settings.teachers.values():
            for context, settings in contexts.items():
                if settings.context_template is None:
                    continue
                template = settings.context_template, settings.mask_ratio
                if (first := templates.setdefault(context, (side.name, template)))[1] != template:
                    yield (
                        f"The context {context} has one template in {first[0]} and another in {side.name}, "
                        "so they are not comparable."
                    )
