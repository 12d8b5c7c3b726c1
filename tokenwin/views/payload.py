"""What the explorer is told about a run. static/types.d.ts declares the same shapes."""

import difflib
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from tokenwin.analysis.values import METRICS, SIGNED, Measure
from tokenwin.run.delta import delta
from tokenwin.run.optional import OPTIONAL, is_stored, stored
from tokenwin.run.records import STUDENT_PAIR, Pair, Rollout, Score
from tokenwin.run.run import Run
from tokenwin.run.spans import deltas_of, inner_tokens, spread, summed
from tokenwin.text.arrays import Floats, Mask
from tokenwin.text.pieces import token_texts
from tokenwin.text.segments import SEGMENTS, TOOL
from tokenwin.views.grades import grades, reward_note
from tokenwin.views.theme import FONT, THEMES, TOKEN_SCALE

_PREVIEW_CHARACTERS = 100
_MAX_WORD_PAIRS = 1_000_000  # past this, comparing two prompts word by word takes too long


@dataclass
class PairOutline:
    """For each rollout, the mean delta and the largest, which the page sorts by."""

    teacher: str | None
    context: str | None
    mean: list[float | None] = field(default_factory=list)
    peak: list[float | None] = field(default_factory=list)
    unscored: int = 0

    def add(self, record: Rollout) -> None:
        pair = Pair(self.teacher, self.context)
        written, deltas = record.segment != TOOL, deltas_of(record, pair)
        self.unscored += int(np.isnan(spread(deltas, inner_tokens(record, pair))[written]).sum())
        finite = deltas[written & np.isfinite(deltas)]
        known = len(finite) > 0 and not record.misaligned
        self.mean.append(float(finite.mean(dtype=np.float64)) if known else None)
        self.peak.append(float(np.abs(finite).max()) if known else None)


def metrics_of(run: Run) -> list[str]:
    """What the page can colour by."""
    entries, pairs = run.contents.index, run.contents.pairs
    optional = [
        m for m in OPTIONAL if any(is_stored(e, m, p) for e in entries for p in pairs or [STUDENT_PAIR])
    ]
    basic = [m for m in METRICS if m not in OPTIONAL]
    return [m for m in (*basic, *optional) if pairs or (m not in SIGNED and m.startswith("student"))]


def manifest(run: Run, outlines: list[PairOutline]) -> dict[str, Any]:
    """The run in outline: a value per rollout for each thing that the page sorts or filters by."""
    records, student = run.contents.index, run.contents.provenance.student
    return {
        "student": student and student.label,
        "pairs": outlines,
        "metrics": metrics_of(run),
        "segments": SEGMENTS,
        "rollouts": {
            **{
                name: [getattr(r, name) for r in records]
                for name in ("rollout", "problem", "sample", "finish", "misaligned")
            },
            "length": [record.n_tokens for record in records],
            "question": [record.as_problem().question[:_PREVIEW_CHARACTERS] for record in records],
        },
        "grades": grades(run),
        "themes": THEMES,
        "font": FONT,
        "tokenScale": TOKEN_SCALE,
    }


def tokens(records: Sequence[Rollout], pairs: Sequence[Pair]) -> dict[str, Any]:
    """The per-token columns of some rollouts, end to end."""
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
            if any(stored(record, metric, pair) is not None for record in records)
        },
        "plainTexts": [record.response if record.byte_len is None else None for record in records],
    }


def details(record: Rollout, pairs: Sequence[Pair]) -> dict[str, Any]:
    """What is needed only when the rollout is opened. Scores are listed with the student's first."""
    own = _prompt_text(record.score(STUDENT_PAIR))
    return {
        "question": record.as_problem().question,
        "answer": record.answer,
        "origin": record.origin,
        "extractedAnswer": record.extracted_answer,
        "feedback": record.feedback,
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
            }
            for pair in (STUDENT_PAIR, *pairs)
            for score in [record.score(pair)]
        ],
    }


def alternatives(record: Rollout, pairs: Sequence[Pair]) -> dict[str, Any] | None:
    """Each model's top tokens at every position, if any were stored."""
    scores = [record.score(pair) for pair in (STUDENT_PAIR, *pairs)]
    if record.piece_ids is None or all(score is None or score.top_ids is None for score in scores):
        return None
    return {
        "ids": record.piece_ids,
        "texts": record.piece_texts,
        "scores": [
            None
            if score is None or score.top_ids is None
            else {
                "piece": np.searchsorted(record.piece_ids, score.top_ids).astype(np.int32),
                "logprob": score.top_logprob,
            }
            for score in scores
        ],
    }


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
