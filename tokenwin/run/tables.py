"""The DataFrames of a run."""

import json
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa

from tokenwin.errors import InputError
from tokenwin.run.contents import Contents, rescoring
from tokenwin.run.delta import WINNERS, check_tie, delta, winner_codes
from tokenwin.run.optional import OPTIONAL, stored, stored_or_nan
from tokenwin.run.records import STUDENT_PAIR, Detail, Pair, Rollout
from tokenwin.run.signal import Signal
from tokenwin.run.spans import inner_tokens, spread
from tokenwin.run.top_tokens import Crossed, Top
from tokenwin.text.pieces import token_texts
from tokenwin.text.segments import SEGMENTS, TOOL
from tokenwin.text.turns import turn_numbers

_NO_VALUE = "the reply held no value for this token"
_BOTH_ZERO = "probability zero under both models"
_NOT_WRITTEN = "not written by the model"
_IN_SPAN = "inside a span, whose delta is on its last token"
_UNALIGNED = "not aligned with the teacher's tokens"
_NO_LOSS = "the loss needs top tokens, from a teacher with the student's tokenizer"
_NO_ADVANTAGE = "the advantage is undefined: this delta or a later one is unknown or infinite"
_OWN_COLUMNS = {
    *("rollout", "teacher", "context", "position", "from_end", "token_id", "text", "segment"),
    *("student_logprob", "teacher_logprob", "delta", "winner", "reason", "turn", *OPTIONAL),
    *("control_logprob", "loss", "push", "clipped", "left_out", "step"),
}
_BRANCH_COLUMNS = {
    **dict.fromkeys(["rollout", "position"], "int64"),
    **dict.fromkeys(["teacher", "context"], "object"),
    "forced_id": "Int64",
    "reward": "float64",
    "finish": "object",
    "n_tokens": "Int64",
    **dict.fromkeys(["text", "forced_text"], "object"),
    "right": "boolean",
    **dict.fromkeys(["purpose", "reason"], "object"),
    "differs_at_turn": "Int64",
}
_TOP_COLUMNS = {
    "rollout": np.int64,
    "pair": np.int16,
    "position": np.int32,
    "token_id": np.int32,
    "student_logprob": np.float32,
    "teacher_logprob": np.float32,
    "student_rank": np.int32,
    "teacher_rank": np.int32,
    "sampled": bool,
}


def branches_table(contents: Contents) -> pd.DataFrame:
    rows = [
        {**msgspec.structs.asdict(branch), "rollout": entry.rollout, "text": text}
        | {"right": contents.verdicts.of_branch(branch)}
        for entry in contents.index
        if entry.branches
        for branch, text in zip_longest(entry.branches, entry.read(Detail.TOP_TOKENS).branch_texts or ())
        if branch.position in range(entry.n_tokens)[contents.span(entry)]
    ]
    rows += [  # a teacher's own answer is a continuation that keeps no token
        {**dict.fromkeys(_BRANCH_COLUMNS), **msgspec.structs.asdict(sample), "rollout": entry.rollout}
        | {"position": 0, "purpose": "teacher_sample", "right": contents.verdicts.of_teacher(sample)}
        for entry in contents.index
        if entry.teacher_samples and contents.span(entry).start == 0
        for sample in entry.read(Detail.TOP_TOKENS).teacher_samples
        if sample.text is not None
    ]
    table = pd.DataFrame(rows, columns=list(_BRANCH_COLUMNS)).astype(_BRANCH_COLUMNS)
    return table.assign(text=table["text"].mask(table["n_tokens"].isna()))


def rollouts_table(contents: Contents) -> pd.DataFrame:
    records, verdicts = contents.index, contents.verdicts
    outlines = [record.outline for record in records]

    def column(name: str, dtype: Any = None) -> "pd.Series[Any]":
        return pd.Series([getattr(record, name) for record in records], dtype=dtype)

    return pd.DataFrame(
        {
            **{name: column(name, np.int64) for name in ("rollout", "problem", "sample")},
            "reward": column("reward", np.float64),
            "finish": column("finish"),
            "n_tokens": column("n_tokens", np.int64),
            "response": pd.Series(
                [record.response for record in contents.records(Detail.LOGPROBS)], dtype=None
            ),
            "misaligned": column("misaligned", bool),
            "question": [record.as_problem().question for record in records],
            **{name: column(name) for name in ("answer", "reward_reason", "origin", "source")},
            "step": column("step", "Int64"),
            "n_turns": pd.Series([outline.n_turns for outline in outlines], dtype=np.int64),
            "n_written": pd.Series([outline.n_written for outline in outlines], dtype=np.int64),
            "metadata": [json.loads(record.metadata) for record in records],
            "right": pd.Series([verdicts.of(record) for record in records], dtype="boolean"),
            **{name: column(name) for name in ("extracted_answer", "feedback", "limit")},
        }
    )


def tokens_table(contents: Contents, spans: Sequence[tuple[Rollout, slice]], tie: float) -> pd.DataFrame:
    """Labels are categoricals: a full run has tens of millions of rows."""
    pairs, signal = contents.pairs, contents.signal
    blocks = [(record, span, pair) for record, span in spans for pair in pairs or [STUDENT_PAIR]]
    sizes = np.array([span.stop - span.start for _, span, _ in blocks], np.int64)

    def joined(parts: list[Any], dtype: Any) -> Any:
        return np.concatenate([np.empty(0, dtype), *parts], dtype=dtype)

    def per_block(labels: list[str | None]) -> "pd.Categorical[Any]":
        codes, names = pd.factorize(np.array(labels, object))
        return pd.Categorical.from_codes(codes, pd.Index(list(names))).repeat(sizes)

    position = joined([np.arange(span.start, span.stop, dtype=np.int32) for _, span, _ in blocks], np.int32)
    student = joined([record.logprob(STUDENT_PAIR)[span] for record, span, _ in blocks], np.float32)
    teacher = joined([record.logprob(pair)[span] for record, span, pair in blocks], np.float32)
    if not pairs:
        teacher[:] = np.nan
    base = student
    if signal.control:
        base = joined(
            [record.logprob(signal.baseline(pair))[span] for record, span, pair in blocks], np.float32
        )
    deltas = delta(base, teacher)
    segment = joined([record.segment[span] for record, span, _ in blocks], np.int8)

    reason = per_block([_reason(record, span, pair, signal.baseline(pair)) for record, span, pair in blocks])
    reason[~(np.isnan(base) | np.isnan(teacher))] = None
    others = {_BOTH_ZERO: np.isneginf(base) & np.isneginf(teacher), _NOT_WRITTEN: segment == TOOL}
    others |= {name: np.zeros(len(deltas), bool) for name in (_IN_SPAN, _UNALIGNED)}
    for (record, span, pair), end in zip(blocks, np.cumsum(sizes).tolist(), strict=True):
        if (inner := signal.inner_tokens(record, pair)) is not None:
            rows = slice(end - (span.stop - span.start), end)
            deltas[rows] = signal.deltas(record, pair)[span]
            others[_IN_SPAN][rows] = inner[span]
            others[_UNALIGNED][rows] = (
                np.isnan(spread(record.logprob(pair), inner_tokens(record, pair))) & (record.segment != TOOL)
            )[span]
    of_loss = {}
    if signal.loss:
        terms = [np.stack(signal.terms(record, pair))[:, span] for record, span, pair in blocks]
        loss, push, unclipped, left_out = np.hstack([np.empty((4, 0), np.float32), *terms])
        clipped = pd.arrays.BooleanArray(loss != unclipped, np.isnan(loss))
        of_loss = {"loss": loss, "push": push, "clipped": clipped, "left_out": left_out}
        others[_NO_LOSS if signal.loss.kind == "divergence" else _NO_ADVANTAGE] = np.isnan(push) & ~np.isnan(
            deltas
        )
    winners = winner_codes(of_loss.get("push", deltas), check_tie(tie) * signal.scale)
    for name, where in others.items():
        if where.any():
            reason = reason.add_categories([name])
            reason[where] = name
    reason = reason.remove_unused_categories() if any(where.any() for where in others.values()) else reason
    ids = joined([_ids(record)[span] for record, span, _ in blocks], np.int32)
    texts = {record.rollout: _texts(record)[span] for record, span in spans}
    text = pa.chunked_array([texts[record.rollout] for record, _, _ in blocks], pa.large_string())
    turns = {record.rollout: turn_numbers(record.segment)[span] for record, span in spans}
    columns = {
        "rollout": np.repeat(np.array([record.rollout for record, _, _ in blocks], np.int64), sizes),
        "teacher": per_block([pair[0] for _, _, pair in blocks]),
        "context": per_block([pair[1] for _, _, pair in blocks]),
        "position": position,
        "from_end": position - np.repeat(np.array([r.n_tokens for r, _, _ in blocks], np.int32), sizes),
        "token_id": pd.arrays.IntegerArray(ids, ids < 0) if (ids < 0).any() else ids,
        "text": text.combine_chunks().to_pandas(),
        "segment": pd.Categorical.from_codes(segment, pd.Index(SEGMENTS)),
        "student_logprob": student,
        "teacher_logprob": teacher,
        "delta": deltas,
        "winner": pd.Categorical.from_codes(winners, pd.Index(WINNERS)),
        "reason": reason,
        "turn": joined([turns[record.rollout] for record, _, _ in blocks], np.int32),
    }
    for name in OPTIONAL:
        if any(stored(record, name, pair) is not None for record, _, pair in blocks):
            columns[name] = joined(
                [stored_or_nan(r, name, pair)[span] for r, span, pair in blocks], np.float32
            )
    columns |= ({"control_logprob": base} if signal.control else {}) | of_loss
    if any(record.step is not None for record, _ in spans):
        steps = np.array([-1 if record.step is None else record.step for record, _, _ in blocks], np.int64)
        steps = np.repeat(steps, sizes)
        columns["step"] = pd.arrays.IntegerArray(steps, steps < 0) if (steps < 0).any() else steps
    names = list(dict.fromkeys(name for record, _ in spans for name in record.value_names))
    for name in names:
        columns[_value_column(name, names)] = joined(
            [r.value(name)[span] for r, span, _ in blocks], np.float32
        )
    return pd.DataFrame(columns, copy=False)


def _value_column(name: str, names: Sequence[str]) -> str:
    """A trainer's value keeps its name, unless `tokens()` can have a column of its own by that name."""
    if name not in _OWN_COLUMNS:
        return name
    while name in _OWN_COLUMNS or name in names:
        name = f"trainer_{name}"
    return name


def top_tokens_table(contents: Contents) -> pd.DataFrame:
    """At each position come the student's top tokens, best first, then those that only the teacher lists."""
    pairs = contents.pairs or [STUDENT_PAIR]
    if contents.index and not any(s.holds("top_ids") for entry in contents.index for s in entry.scores):
        raise InputError(f"This run holds no top tokens. To add them, run: {rescoring()} --top-logprobs 20")
    types = _TOP_COLUMNS | ({"push": np.float32} if contents.signal.loss else {})
    parts: dict[str, list[Any]] = {name: [np.empty(0, dtype)] for name, dtype in types.items()}
    texts: dict[int, str] = {}
    for record in contents.records(Detail.TOP_TOKENS):
        if record.piece_ids is not None:
            texts.update(zip(record.piece_ids.tolist(), record.piece_texts or (), strict=True))
        for number, pair in enumerate(pairs):
            if rows := _top_rows(record, pair, contents.span(record), contents.signal):
                rows |= {"rollout": record.rollout, "pair": number}
                for name, dtype in types.items():
                    parts[name].append(np.broadcast_to(np.asarray(rows[name], dtype), len(rows["position"])))
    columns = {name: np.concatenate(parts.pop(name)) for name in types}
    ids, pair_codes = pa.array(columns["token_id"]).dictionary_encode(), columns.pop("pair")

    def labelled(labels: Sequence[str | None], codes: Any) -> "pd.Categorical[Any]":
        own, names = pd.factorize(np.array(labels, object))
        return pd.Categorical.from_codes(own.astype(np.int32)[codes], pd.Index(list(names)))

    table = {
        "rollout": columns.pop("rollout"),
        "teacher": labelled([pair[0] for pair in pairs], pair_codes),
        "context": labelled([pair[1] for pair in pairs], pair_codes),
        **{name: columns.pop(name) for name in ("position", "token_id")},
        "text": labelled([texts.get(i) for i in ids.dictionary.to_pylist()], ids.indices.to_numpy()),
    }
    ranks = {name: columns[name] for name in ("student_rank", "teacher_rank")}
    table |= columns | {name: pd.arrays.IntegerArray(rank, rank == 0) for name, rank in ranks.items()}
    return pd.DataFrame(table, copy=False)


def _top_rows(record: Rollout, pair: Pair, span: slice, signal: Signal) -> dict[str, Any] | None:
    student = Top.of(record, STUDENT_PAIR)
    teacher = None if pair == STUDENT_PAIR else Top.of(record, pair)
    if teacher is None and (student is None or pair != STUDENT_PAIR):
        return None
    nothing = Top(np.zeros((record.n_tokens, 0), np.int32), np.zeros((record.n_tokens, 0), np.float32))
    crossed = (teacher and Crossed.of(record, pair)) or Crossed(student or nothing, teacher or nothing)
    ours, theirs = crossed.student, crossed.teacher
    kept = np.hstack([~np.isnan(ours.logprob), ~np.isnan(theirs.logprob) & ~crossed.in_students])
    kept[: span.start] = kept[span.stop :] = False

    def own_ranks(top: Top) -> Any:
        return np.broadcast_to(np.arange(1, top.ids.shape[1] + 1, dtype=np.int32), top.ids.shape)

    halves = {
        "token_id": (ours.ids, theirs.ids),
        "student_logprob": (ours.logprob, crossed.student_at_teachers()),
        "teacher_logprob": (crossed.teacher_at_students(), theirs.logprob),
        "student_rank": (own_ranks(ours), crossed.places[1] + 1),
        "teacher_rank": (crossed.places[0] + 1, own_ranks(theirs)),
    }
    rows = {name: np.hstack(both)[kept] for name, both in halves.items()}
    pushes = signal.pushes(record, pair)
    rows["push"] = np.nan if pushes is None else pushes[kept]
    rows["position"] = np.nonzero(kept)[0]
    return rows | {"sampled": rows["token_id"] == _ids(record)[rows["position"]]}


def _reason(record: Rollout, span: slice, pair: Pair, baseline: Pair) -> str | None:
    """Why tokens of this block are unscored, if any are."""
    if pair == STUDENT_PAIR:
        return "no teacher yet"
    if not any(np.isnan(record.logprob(scorer)[span]).any() for scorer in (baseline, pair)):
        return None
    theirs = record.why_missing(baseline)
    return record.why_missing(pair) or (f"{baseline.context or 'student'}: {theirs}" if theirs else _NO_VALUE)


def _ids(record: Rollout) -> Any:
    return np.full(record.n_tokens, -1) if record.ids is None else record.ids


def _texts(record: Rollout) -> pa.Array:
    if record.byte_len is None:
        return pa.nulls(record.n_tokens, pa.large_string())
    return token_texts(record.data, record.byte_len)
