"""What the explorer is told about a run. static/types.d.ts declares the same shapes."""

import difflib
import itertools
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from tokenwin.analysis.values import METRICS, OF_LOSS, SIGNED, Measure
from tokenwin.run.contents import Contents
from tokenwin.run.delta import delta
from tokenwin.run.images import names
from tokenwin.run.loss import Loss, has_clip, name_of
from tokenwin.run.optional import OPTIONAL, is_stored, stored
from tokenwin.run.records import STUDENT_PAIR, Entry, Pair, Rollout, Score
from tokenwin.run.run import Run
from tokenwin.run.signal import Signal
from tokenwin.run.spans import inner_tokens, spread, summed
from tokenwin.run.top_tokens import Top
from tokenwin.text.arrays import Floats, Mask
from tokenwin.text.pieces import token_texts
from tokenwin.text.segments import SEGMENTS, TOOL
from tokenwin.views.explorer import trainer_values
from tokenwin.views.explorer.thumbnails import seen_by
from tokenwin.views.explorer.wire import Exact, InUnits
from tokenwin.views.grades import grades, reward_note
from tokenwin.views.theme import FONT, THEMES, TOKEN_SCALE, places_for

_PREVIEW_CHARACTERS = 100
_MAX_WORD_PAIRS = 1_000_000  # past this, comparing two prompts word by word takes too long


@dataclass
class PairOutline:
    """For each rollout, the mean delta or push and the largest, which the page sorts by."""

    teacher: str | None
    context: str | None
    mean: list[float | None] = field(default_factory=list)  # empty until the run is scanned for this pair
    peak: list[float | None] = field(default_factory=list)
    unscored: int = 0
    scored: int = 0
    omitted: float = 0  # the probability that the loss leaves out, summed over the scored tokens

    def add(self, record: Rollout, signal: Signal) -> None:
        pair = Pair(self.teacher, self.context)
        written, values = record.segment != TOOL, signal.values(record, pair)
        self.unscored += int(np.isnan(spread(values, signal.inner_tokens(record, pair))[written]).sum())
        finite = values[written & np.isfinite(values)]
        known = len(finite) > 0 and not record.misaligned
        self.mean.append(float(finite.mean(dtype=np.float64)) if known else None)
        self.peak.append(float(np.abs(finite).max()) if known else None)
        if signal.loss and known:
            left_out = signal.terms(record, pair).left_out[written & ~np.isnan(values)]
            self.scored += len(left_out)
            self.omitted += float(left_out.sum(dtype=np.float64))


def controls_of(contents: Contents) -> list[Pair]:
    """What the pairs are set against after `minus`. The page numbers them on from the pairs."""
    return [p for p in dict.fromkeys(map(contents.signal.baseline, contents.pairs)) if not p.is_student]


def metrics_of(run: Run) -> list[str]:
    """What the page can colour by."""
    entries, pairs = run.contents.index, run.contents.pairs
    optional = [
        m for m in OPTIONAL if any(is_stored(e, m, p) for e in entries for p in pairs or [STUDENT_PAIR])
    ]
    basic = [*(OF_LOSS if run.contents.signal.loss else ()), *(m for m in METRICS if m not in OPTIONAL)]
    own = [m for m in (*basic, *optional) if pairs or (m not in SIGNED and m.startswith("student"))]
    return [*own, *(trainer_values.PREFIX + name for name in trainer_values.names_in(entries))]


def manifest(run: Run, outlines: list[PairOutline]) -> dict[str, Any]:
    """The run in outline: a value per rollout for each thing that the page sorts or filters by."""
    records, student = run.contents.index, run.contents.provenance.student
    return {
        "student": student and student.label,
        "pairs": outlines,
        "controls": [pair._asdict() for pair in controls_of(run.contents)],
        "signal": _signal(run.contents),
        "metrics": metrics_of(run),
        "segments": SEGMENTS,
        "rollouts": {
            **{
                name: [getattr(r, name) for r in records]
                for name in ("rollout", "problem", "sample", "step", "finish", "misaligned")
            },
            "cutOff": [record.cut_off for record in records],
            "length": [record.n_tokens for record in records],
            "question": [record.as_problem().question[:_PREVIEW_CHARACTERS] for record in records],
        },
        "grades": grades(run),
        "themes": THEMES,
        "font": FONT,
        "tokenScale": TOKEN_SCALE,
    }


def stamp(entry: Entry) -> int:
    """Changes when a followed rollout gains a score or a grade, so that the page knows to fetch it again."""
    scores = [(score.pair, entry.why_missing(score.pair)) for score in entry.scores]
    facts = entry.step, entry.problem, entry.n_tokens, entry.reward, entry.misaligned, len(entry.branches)
    return zlib.crc32(ascii((facts, scores)).encode())


def tokens(records: Sequence[Rollout], contents: Contents) -> dict[str, Any]:
    """The per-token columns of some rollouts, end to end."""
    pairs = [*contents.pairs, *controls_of(contents)]
    student = np.concatenate([record.logprob(STUDENT_PAIR) for record in records])
    return {
        "lengths": [record.n_tokens for record in records],
        **_pieces(records),
        "segment": np.concatenate([record.segment for record in records]),
        "student": student,
        "studentIsFinite": bool(np.isfinite(student).all()),
        "over": [np.concatenate([_over(record, pair) for record in records]) for pair in pairs],
        "inner": [_inner(records, pair) for pair in pairs],
        "optional": {
            f"{metric}:{0 if of_student else i}": np.concatenate(
                [Measure(metric, pair, 0).values(r) for r in records]
            )
            for metric, (of_student, _) in OPTIONAL.items()
            for i, pair in enumerate([STUDENT_PAIR] if of_student else pairs)
            if (metric.endswith("entropy") or pair in contents.pairs)
            and any(stored(record, metric, pair) is not None for record in records)
        }
        | dict(_signal_columns(records, contents))
        | {
            f"{trainer_values.PREFIX}{name}:0": Exact(np.concatenate([r.value(name) for r in records]))
            for name in trainer_values.names_in(records)
        },
        "plainTexts": [record.response if record.byte_len is None else None for record in records],
    }


def details(record: Rollout, contents: Contents) -> dict[str, Any]:
    """What is needed only when the rollout is opened. Scores are listed with the student's first."""
    own, signal = _prompt_text(record.score(STUDENT_PAIR)), contents.signal
    return {
        "question": record.as_problem().question,
        "answer": record.answer,
        "origin": record.origin,
        "extractedAnswer": record.extracted_answer,
        "feedback": record.feedback,
        **({"imageReason": record.image_reason} if record.image_reason else {}),
        "rewardNote": reward_note(record),
        "misalignedReason": record.misaligned_reason,
        "scores": [
            {
                "missing": record.why_missing(pair),
                "source": score and score.source,
                "entropyExact": score and score.entropy_exact,
                "prompt": None
                if (text := _prompt_text(score)) is None
                else _marked(text, text if own is None else own),
                **({} if (seen := seen_by(record, pair)) is None else {"images": names(seen) or []}),
            }
            for pair in (STUDENT_PAIR, *contents.pairs, *controls_of(contents))
            for score in [record.score(pair)]
        ],
        **({"terms": [_terms(record, pair, signal) for pair in contents.pairs]} if signal.loss else {}),
    }


def alternatives(record: Rollout, contents: Contents) -> dict[str, Any] | None:
    """Each model's top tokens at every position, if any were stored."""
    signal = contents.signal
    scores = [record.score(pair) for pair in (STUDENT_PAIR, *contents.pairs, *controls_of(contents))]
    listed = [score.top_ids for score in scores if score and score.top_ids is not None]
    if not listed:
        return None
    ids, texts = record.piece_ids, record.piece_texts
    if ids is None:  # logits came without a tokenizer
        ids = np.unique(np.concatenate(listed))
        texts = [f"#{i}" for i in ids]
    return {
        "ids": ids,
        "texts": texts,
        "scores": [
            None
            if score is None or score.top_ids is None
            else {
                "piece": np.searchsorted(ids, score.top_ids).astype(np.int32),
                "logprob": score.top_logprob,
            }
            for score in scores
        ],
        **({"pushes": [_pushes(record, pair, signal) for pair in contents.pairs]} if signal.loss else {}),
    }


def _signal(contents: Contents) -> dict[str, Any]:
    signal, scorers = contents.signal, [*contents.pairs, *controls_of(contents)]
    loss = signal.loss
    return {
        "word": signal.word,
        "label": signal.label,
        "scale": signal.scale,
        "places": places_for(signal.scale),
        "spreads": trainer_values.spreads(contents),
        "control": signal.control,
        "baselines": [scorers.index(signal.baseline(p)) if signal.control else -1 for p in contents.pairs],
        "loss": loss
        and {
            "name": name_of(loss),
            "clips": has_clip(loss),
            "signed": bool(signal.control) or _is_signed(loss),
        },
    }


def _is_signed(loss: Loss) -> bool:
    """Can a position's term be below 0? A whole divergence cannot, but a part of one can."""
    partial = loss.kind == "k1" or loss.tail == "drop" or loss.entry_cap is not None
    return (partial or (loss.cap or 0) < 0) and (loss.floor is None or loss.floor < 0)


def _signal_columns(records: Sequence[Rollout], contents: Contents) -> Iterator[tuple[str, Any]]:
    """What `minus` and a loss make of each pair. The page could only round the first, and knows no loss."""
    signal = contents.signal
    for i, pair in enumerate(contents.pairs):
        if signal.control:
            deltas = np.concatenate([signal.deltas(record, pair) for record in records])
            if (inner := _inner(records, pair)) is not None:
                deltas[inner] = 0  # so that a span adds up to its value
            yield f"delta:{i}", deltas
        if signal.loss:
            terms = [signal.terms(record, pair) for record in records]
            for name in OF_LOSS:
                yield f"{name}:{i}", InUnits(np.concatenate([getattr(t, name) for t in terms]), signal.scale)


def _terms(record: Rollout, pair: Pair, signal: Signal) -> dict[str, Any]:
    terms = signal.terms(record, pair)
    binds = (terms.loss != terms.unclipped) & ~np.isnan(terms.loss)
    # As its very bits, since it can be far larger than the other floats may be.
    unclipped = np.where(binds, terms.unclipped, np.nan).astype(np.float32).view(np.uint32)
    return {"leftOut": terms.left_out, "unclipped": unclipped if binds.any() else None}


def _pushes(record: Rollout, pair: Pair, signal: Signal) -> dict[str, InUnits] | None:
    """On each token of the student's list, and of the teacher's."""
    if (pushes := signal.pushes(record, pair)) is None or (top := Top.of(record, STUDENT_PAIR)) is None:
        return None
    students, teachers = np.hsplit(pushes, [top.ids.shape[1]])
    return {"student": InUnits(students, signal.scale), "teacher": InUnits(teachers, signal.scale)}


def _over(record: Rollout, pair: Pair) -> Floats:
    """The delta, which must be exact, or the teacher's own value where the student has none. Spans add up."""
    student, inner = record.logprob(STUDENT_PAIR), inner_tokens(record, pair)
    base = np.where(np.isfinite(student), student, np.float32(0))
    if inner is None:
        return delta(base, record.logprob(pair))
    return np.where(inner, np.float32(0), delta(summed(base, inner), record.logprob(pair)))


def _inner(records: Sequence[Rollout], pair: Pair) -> Mask | None:
    masks = [inner_tokens(record, pair) for record in records]
    if all(mask is None for mask in masks):
        return None
    return np.concatenate(
        [np.zeros(r.n_tokens, bool) if m is None else m for r, m in zip(records, masks, strict=True)]
    )


def _pieces(records: Sequence[Rollout]) -> dict[str, Any]:
    """Each distinct (id, text) once, and every token as an index into them."""
    texts = pa.concat_arrays(
        [
            pa.nulls(r.n_tokens, pa.large_string()) if r.byte_len is None else token_texts(r.data, r.byte_len)
            for r in records
        ]
    ).dictionary_encode(null_encoding="encode")
    ids = np.concatenate([np.full(r.n_tokens, -1, np.int32) if r.ids is None else r.ids for r in records])
    pieces = pa.array(
        texts.indices.to_numpy().astype(np.int64) << 32 | (ids.astype(np.int64) + 1)
    ).dictionary_encode()
    keys = pieces.dictionary.to_numpy()
    return {
        "piece": pieces.indices.to_numpy(),
        "pieceIds": ((keys & 0xFFFFFFFF) - 1).tolist(),
        "pieceTexts": texts.dictionary.take(keys >> 32).to_pylist(),
    }


def _prompt_text(score: Score | None) -> str | None:
    return score.prompts[0].text if score and score.prompts else None


def _marked(prompt: str, students: str) -> list[str]:
    """`prompt` in parts that the student saw too and that it did not, by turns."""
    if prompt == students:
        return [prompt]
    mine, theirs = (re.findall(r"\w+|\W", text) for text in (prompt, students))
    head = _shared_start(mine, theirs)
    tail = _shared_start(mine[head:][::-1], theirs[head:][::-1])
    middle, other = mine[head : len(mine) - tail], theirs[head : len(theirs) - tail]
    edges = [0, head]
    if len(middle) * len(other) <= _MAX_WORD_PAIRS:
        for start, _, size in difflib.SequenceMatcher(
            None, middle, other, autojunk=False
        ).get_matching_blocks():
            if size >= 8:  # a few shared words are chance
                edges += [head + start, head + start + size]
    edges += [len(mine) - tail, len(mine)]
    return ["".join(mine[start:end]) for start, end in itertools.pairwise(edges)]


def _shared_start(a: list[str], b: list[str]) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
