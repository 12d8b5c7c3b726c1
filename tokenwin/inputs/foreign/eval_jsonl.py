"""Read the eval JSONL of the Open-On-Policy-Distillation scripts. docs/eval-jsonl.md describes it."""

import re
from collections import Counter
from pathlib import Path

from tokenwin import json_lines
from tokenwin.errors import count, warn
from tokenwin.files import PathLike
from tokenwin.inputs.foreign.eval_row import EvalRow, Extras, Teacher
from tokenwin.inputs.foreign.eval_tokens import Pieces, segments, with_pieces
from tokenwin.inputs.foreign.importer import NO_VALUES, provenance_of, wrong_length
from tokenwin.run.fields import problem_fields, response_fields
from tokenwin.run.records import CONTEXT_ALIASES, STUDENT_PAIR, Pair, Rollout, Score
from tokenwin.run.shifts import MAX_LAG, Shift, find_shift
from tokenwin.text.tokenizer import TextTokenizer

NAME = "eval-jsonl"


def recognises(first_row: bytes) -> bool:
    return re.search(rb'"student_response"\s*:', first_row) is not None


def read(path: Path, tokenizer: PathLike | None) -> list[Rollout]:
    loaded = None if tokenizer is None else TextTokenizer(tokenizer)
    reader = _Reader()
    for row, pieces in with_pieces(json_lines.rows(path, EvalRow), loaded):
        reader.add(row, pieces)
    reader.mark_cut_rollouts()
    for pair in dict.fromkeys(score.pair for record in reader.records for score in record.scores[1:]):
        for record, shift in Shift.shared_by(reader.records, pair):
            record.misaligned = True
            record.misaligned_reason = record.misaligned_reason or _reason(pair, shift, record.n_tokens)
    provenance = provenance_of(
        {"format": NAME, "file": path.name, "tokenizer": loaded and loaded.name},
        teachers={label: {"name": model} for (model, _), label in reader.labels.items()},
    )
    for record in reader.records:
        record.provenance = provenance
    _warn_of_flaws(path, reader, loaded)
    return reader.records


class _Reader:
    """Turns rows into rollouts, and holds what they share: the problems' numbers and the teachers' labels."""

    def __init__(self) -> None:
        self.records: list[Rollout] = []
        self.labels: dict[tuple[str, int], str] = {}
        self.uneven: list[Rollout] = []  # with a list that is not as long as the student's
        self._without_eos: list[Rollout] = []
        self._problems: dict[str | int, int] = {}
        self._samples: Counter[int] = Counter()

    def add(self, row: EvalRow, pieces: Pieces) -> None:
        number, problem, extras = len(self.records), row.problem(), row.tokenwin or Extras()
        problem_number = self._problems.setdefault(problem.question or number, len(self._problems))
        segment = segments(row, pieces)
        scores, even = self._scores(row, len(segment))
        record = Rollout(
            rollout=number,
            problem=problem_number,
            sample=self._samples[problem_number],
            **problem_fields(problem),
            reward=row.reward if row.student_reward is None else row.student_reward,
            origin=extras.origin or pieces.origin,
            **response_fields(pieces.data),
            ids=pieces.ids,
            byte_len=pieces.byte_len,
            segment=segment,
            scores=scores,
        )
        self._samples[problem_number] += 1
        self.records.append(record)
        if not even:
            self.uneven.append(record)
        shifts = _shifts(record)
        record.misaligned = extras.misaligned or bool(shifts)
        reasons = "; ".join(_reason(pair, shift, record.n_tokens) for pair, shift in shifts.items())
        record.misaligned_reason = extras.misaligned_reason or reasons or None
        # Where the text did not give back the sampled tokens, their count says nothing of an EOS.
        by_template = all(shift.lag > 0 and shift.start < MAX_LAG for shift in shifts.values())
        countable = pieces.origin != "retokenised" or by_template
        if row.tokenwin:
            record.finish = extras.finish
        elif countable and pieces.stopped:
            record.finish = "stop"
        elif countable and pieces.byte_len is not None and row.n_values:
            self._without_eos.append(record)

    def mark_cut_rollouts(self) -> None:
        """Some files never count the EOS. There, only a longest length that several share shows a cut."""
        counts_eos = any(record.finish == "stop" for record in self.records)
        lengths = Counter(record.n_tokens for record in self.records)
        longest = max(lengths, default=0)
        for record in self._without_eos:
            if counts_eos or (record.n_tokens == longest and lengths[longest] > 1):
                record.finish = "length"

    def _scores(self, row: EvalRow, n: int) -> tuple[list[Score], bool]:
        """The scores, and whether every list had `n` values. One that has not is never cut or padded."""
        values, entropy = row.stats.student_logprobs, row.stats.student_entropies
        even = entropy is None or len(entropy) == n
        student = Score(
            source=(row.tokenwin and row.tokenwin.student_source) or "sampler",
            reason=NO_VALUES if values is None else None,
            logprob=values,
            entropy=entropy if even else None,
            entropy_exact=False if even and entropy is not None else None,
        )
        scores = [student]
        teachers = row.stats.teachers or []
        for teacher, (label, context) in zip(teachers, self._pairs(teachers), strict=True):
            score = Score(teacher=label, context=context, source="import")
            if teacher.logprobs is None:
                score.reason = teacher.reason or NO_VALUES
            elif len(teacher.logprobs) != n:
                score.reason = wrong_length(len(teacher.logprobs), n)
                even = False
            else:
                score.logprob = teacher.logprobs
            scores.append(score)
        return scores, even

    def _pairs(self, teachers: list[Teacher]) -> list[Pair]:
        """Models whose names end alike, or one listed twice under a context, get a number each."""
        pairs: list[Pair] = []
        seen: Counter[tuple[str, str]] = Counter()
        for teacher in teachers:
            model, mode = teacher.model or "teacher", teacher.mode or "unknown"
            context = CONTEXT_ALIASES.get(mode, mode)
            seen[model, context] += 1
            key = model, seen[model, context]
            if key not in self.labels:
                name = label = model.rstrip("/").rpartition("/")[2] or "teacher"
                clashes = 1
                while label in self.labels.values():
                    clashes += 1
                    label = f"{name}-{clashes}"
                self.labels[key] = label
            pairs.append(Pair(self.labels[key], context))
        return pairs


def _shifts(record: Rollout) -> dict[Pair, Shift]:
    student = record.logprob(STUDENT_PAIR)
    return {
        score.pair: shift
        for score in record.scores[1:]
        if score.logprob is not None and (shift := find_shift(student, score.logprob))
    }


def _reason(pair: Pair, shift: Shift, n_tokens: int) -> str:
    until = f" to {shift.stop:,}" if shift.stop < n_tokens - 2 * MAX_LAG else ""
    return (
        f"from about position {shift.start:,}{until}, the values of {pair} come "
        f"{count(abs(shift.lag), 'token')} {'late' if shift.lag > 0 else 'early'}"
    )


def _warn_of_flaws(path: Path, reader: _Reader, tokenizer: TextTokenizer | None) -> None:
    def tell(flawed: list[Rollout], what: str, why: str) -> None:
        if flawed:
            numbers = ", ".join(str(r.rollout) for r in flawed[:5]) + (" and more" if len(flawed) > 5 else "")
            share = f"{len(flawed):,} of {count(len(reader.records), 'rollout')}"
            warn(f"{path}: {share} {what}. {why} See rollout {numbers}.")

    tell(
        [record for record in reader.records if record.misaligned],
        "marked misaligned and left out of statistics",
        "The teacher's values are shifted against the student's, as happens when the teacher scores "
        "re-tokenised text or its chat template adds tokens. Only scoring again fixes that.",
    )
    tell(
        [
            record
            for record in reader.records
            if record.byte_len is None and record.n_tokens and record.response
        ],
        "shown as whole text, uncoloured",
        f"The tokens of {tokenizer.name} do not match the values: tokenising the text does not reproduce "
        "the sampled tokens, or this is not the student's tokenizer."
        if tokenizer
        else "The file lacks their tokens' text. Name the student's tokenizer with --tokenizer.",
    )
    tell(
        reader.uneven,
        "read with one list of values left out",
        "A teacher's values or the entropies do not have one value for each of the student's.",
    )
