"""`from_arrays`: a run from the ids and log-probs that a training loop holds."""

import os
from collections import Counter
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from tokenwin.errors import InputError, count, gist
from tokenwin.inputs.foreign.importer import provenance_of
from tokenwin.inputs.foreign.tokenise import with_tokens
from tokenwin.inputs.logits import Logits, Reduced, score_fields
from tokenwin.run.records import PROBLEM_NAME, Rollout, Score, integers, json_text
from tokenwin.run.run import Run
from tokenwin.text.arrays import Ints, Mask
from tokenwin.text.segments import RESPONSE, TOOL

_ROUNDING = 1e-3  # how far above 0 a log-prob may be
_LONG_RUN = 3  # of one id, at the same end of several rows


def from_arrays(
    token_ids: Any,
    student_logprobs: Any,
    teacher_logprobs: Any,
    *,
    tokenizer: Any = None,
    rewards: Any = None,
    mask: Any = None,
    problems: Any = None,
    top_logprobs: int = 20,
    temperature: float | None = None,
    top_p: float | None = None,
) -> Run:
    """Make a run from responses' ids and log-probs, without their prompts' tokens. The values are copied.

    Each argument is a list of sequences, a 2-D array or tensor, or one flat sequence. `teacher_logprobs`
    may map teachers' names to such values. In `mask`, zeros at either end are padding, and those between
    are a tool's tokens. `rewards` and `problems` have a value per response; equal `problems` are samples
    of one prompt. `tokenizer` gives the tokens their text: a name, a path or a transformers tokenizer.

    A model's values may have one more axis: its logits or log-probs over the vocabulary, where row i is the
    distribution that token i came from. The `top_logprobs` likeliest tokens are then kept, for losses and the
    reward slope. Give the logits unscaled, and the `temperature` and `top_p` of sampling if they were not 1.
    """
    _check_settings(top_logprobs, temperature, top_p)
    ids = _rows(token_ids, "token_ids")
    if not ids:
        raise InputError("token_ids holds no responses.")
    if isinstance(teacher_logprobs, Mapping):
        teachers = {str(name): values for name, values in teacher_logprobs.items()}
    else:
        teachers = {} if teacher_logprobs is None else {"teacher": teacher_logprobs}
    values = {None: _model_rows(student_logprobs, "student_logprobs", ids)} | {
        name: _model_rows(given, _argument(name), ids) for name, given in teachers.items()
    }
    if mask is None:
        _refuse_padding(ids, values[None])
    masks = [np.ones(len(row)) for row in ids] if mask is None else _fitting(_rows(mask, "mask"), "mask", ids)
    grades, names = _each(rewards, "rewards", len(ids)), _each(problems, "problems", len(ids))
    numbers = list(range(len(ids))) if problems is None else _problem_numbers(names)
    tokenizer = getattr(tokenizer, "name_or_path", tokenizer)
    if not isinstance(tokenizer, str | os.PathLike | None):
        raise InputError("tokenizer must be a Hugging Face name, a path or a tokenizer of transformers.")
    imported = {"format": "arrays", "tokenizer": tokenizer and os.fspath(tokenizer)}
    sampling = {
        name: float(v) for name, v in (("temperature", temperature), ("top_p", top_p)) if v is not None
    }
    provenance = provenance_of(imported, **({"settings": sampling} if sampling else {}))
    records, samples = [], Counter[int]()
    for i, problem in enumerate(numbers):
        try:
            kept, written = _unpadded(masks[i])
            own_ids = integers("token_ids", ids[i][kept], np.int32).copy()
            given = {name: rows[i][kept] for name, rows in values.items()}
            record = Rollout(
                provenance=provenance,
                rollout=i,
                problem=problem,
                sample=samples[problem],
                reward=None if grades[i] is None else float(grades[i]),
                origin="ids",
                metadata="{}" if problems is None else json_text({PROBLEM_NAME: names[i]}),
                ids=own_ids,
                segment=np.where(written, RESPONSE, TOOL),
                scores=_scores(given, own_ids, written, top_logprobs),
            )
        except (ValueError, TypeError) as error:
            raise InputError(f"In response {i}, {gist(error)}.") from error
        records.append(record)
        samples[problem] += 1
    return Run(with_tokens(records, tokenizer) if tokenizer else records)


def _check_settings(top_logprobs: Any, temperature: Any, top_p: Any) -> None:
    if not isinstance(top_logprobs, Integral) or int(top_logprobs) < 0:
        raise InputError(f"top_logprobs must be a whole number from 0 up, not {top_logprobs!r}.")
    if temperature is not None and not (isinstance(temperature, Real) and 0 <= float(temperature) < np.inf):
        raise InputError(f"temperature must be 0 or more, not {temperature!r}.")
    if top_p is not None and not (isinstance(top_p, Real) and 0 < float(top_p) <= 1):
        raise InputError(f"top_p must be above 0 and at most 1, not {top_p!r}.")


def _argument(teacher: str | None) -> str:
    names = {None: "student_logprobs", "teacher": "teacher_logprobs"}
    return names.get(teacher, f"teacher_logprobs[{teacher!r}]")


def _untensored(value: Any) -> Any:
    if not hasattr(value, "detach"):
        return value
    value = value.detach().cpu()
    return (value.float() if value.is_floating_point() else value).numpy()  # numpy has no bfloat16


def _items(values: Any, name: str) -> list[Any]:
    values = _untensored(values)
    if isinstance(values, str | bytes | Mapping) or not np.iterable(values):
        raise InputError(f"{name} must be a list, an array or a tensor, not {values!r:.40}.")
    return [_untensored(item) for item in values]


def _rows(values: Any, name: str) -> list[Any]:
    items = _items(values, name)
    rows = []
    for row in items if not items or np.iterable(items[0]) else [items]:
        if not isinstance(row, np.ndarray):
            row = _items(row, f"Each response in {name}")
        try:
            array = np.asarray(row, None if name == "token_ids" else np.float32)
        except (ValueError, TypeError) as error:
            raise InputError(f"{name} must hold one number per token: {gist(error)}.") from error
        if array.ndim != 1:
            raise InputError(
                f"{name} must hold one number per token, but a response has the shape {array.shape}. "
                "Only the models' values may have an axis for the vocabulary."
            )
        rows.append(array)
    return rows


def _axes(values: Any) -> int:
    if hasattr(values, "ndim") and getattr(values, "dtype", None) != np.object_:
        return int(values.ndim)
    if not isinstance(values, list | tuple | np.ndarray):
        return 0
    return 1 + _axes(next((item for item in values if not isinstance(item, list) or item), None))


def _model_rows(values: Any, name: str, ids: list[Any]) -> list[Any]:
    """A value per token, or a row of logits. Those stay as they are, on their device."""
    axes = _axes(values)
    if axes == 2 and len(ids) == 1 and len(values) == len(ids[0]) and np.shape(values) != (1, 1):
        values, axes = [values], 3  # one flat response
    if axes < 3:
        return _fitting(_rows(values, name), name, ids)
    try:
        rows = [row if hasattr(row, "ndim") else np.array([*map(_untensored, row)], float) for row in values]
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} must hold a row of logits per token: {gist(error)}.") from error
    if odd := [tuple(row.shape) for row in rows if len(row) and (row.ndim != 2 or row.shape[1] < 2)]:
        raise InputError(
            f"{name} must hold one number per token, or one for each token of the vocabulary, but a response "
            f"has the shape {odd[0]}."
        )
    return _fitting(rows, name, ids)


def _fitting(rows: list[Any], name: str, ids: list[Any]) -> list[Any]:
    if len(rows) != len(ids):
        raise InputError(f"{name} holds {count(len(rows), 'response')}, and token_ids {len(ids):,}.")
    for i, (row, tokens) in enumerate(zip(rows, ids, strict=True)):
        if len(row) != len(tokens):
            raise InputError(
                f"In response {i}, {name} has {count(len(row), 'value')} for {count(len(tokens), 'token')}. "
                "Give one value for each token of the response, and none of the prompt."
            )
    return rows


def _each(values: Any, name: str, n: int) -> list[Any]:
    if values is None:
        return [None] * n
    items = _items(values, name) if np.iterable(_untensored(values)) else [_untensored(values)]
    if len(items) != n:
        raise InputError(f"{name} has {count(len(items), 'value')} for {count(n, 'response')}.")
    return [
        item.item() if isinstance(item, np.ndarray | np.generic) and item.size == 1 else item
        for item in items
    ]


def _problem_numbers(names: list[Any]) -> list[int]:
    """Row numbers stay as they are. Other names are numbered as they come."""
    if all(type(name) is int and 0 <= name < 2**63 for name in names):
        return names
    numbers: dict[str, int] = {}
    return [numbers.setdefault(json_text(name), len(numbers)) for name in names]


def _unpadded(mask: Any) -> tuple[slice, Mask]:
    if not np.isin(mask, (0, 1)).all():
        raise ValueError("mask must hold only 0 and 1")
    ones = np.flatnonzero(mask)
    kept = slice(ones[0], ones[-1] + 1) if len(ones) else slice(0)
    return kept, mask[kept] != 0


def _scores(given: Mapping[str | None, Any], ids: Ints, written: Mask, k: int) -> list[Score]:
    scores, student = [], None
    for teacher, values in given.items():
        if not len(ids):
            fields: Mapping[str, Any] = {"logprob": []}
        elif values.ndim == 1:
            fields = {"logprob": _checked(teacher, values, written)}
        else:
            reduced = _reduced(teacher, Logits(values, written), ids, k)
            fields = score_fields(reduced, student, ids)
            student = reduced if teacher is None else student
        scores.append(
            Score(teacher=teacher, context=None if teacher is None else "unknown", source="import", **fields)
        )
    return scores


def _reduced(teacher: str | None, logits: Logits, ids: Ints, k: int) -> Reduced:
    if (highest := ids[logits.written].max()) >= (size := logits.rows.shape[1]):
        raise ValueError(
            f"{_argument(teacher)} has {size:,} values per token, but there is an id {highest}. Give the "
            "logits of the whole vocabulary, not the top k"
        )
    try:
        return Reduced.of(logits, k)
    except ValueError as error:
        raise ValueError(f"{_argument(teacher)} {error}") from error


def _checked(teacher: str | None, values: Any, written: Mask) -> Any:
    values = np.where(written, values, np.nan)
    if len(above := np.flatnonzero(values > _ROUNDING)):
        raise ValueError(
            f"{_argument(teacher)} is {values[above[0]]:.3g} at position {above[0]}, but a log-prob is never "
            "positive. Give the log_softmax of the sampled ids, not logits, losses or probabilities"
        )
    return values


def _refuse_padding(ids: list[Ints], student: list[Any]) -> None:
    """Padding is an id at either end that is negative, has no log-prob, or repeats in several rows."""
    if len({len(row) for row in ids}) > 1 or not len(ids[0]):
        return
    for end in (slice(None, None, -1), slice(None)):
        repeated: Counter[int] = Counter()
        for i, (row, values) in enumerate(zip(ids, student, strict=True)):
            row, values = row[end], values[end] if values.ndim == 1 else np.full(len(row), -1.0)
            n = int(np.argmax(np.append(row != row[0], True)))
            if n == len(row):  # padding leaves something of a response
                continue
            blank = (values[:n] == 0) | ~np.isfinite(values[:n])
            repeated[row[0]] += n >= _LONG_RUN
            filler = blank.sum() > 1 or (len(ids) > 1 and row[0] == 0 and values[0] == 0)
            if filler or repeated[row[0]] > 1 or (row.dtype.kind == "i" and row[0] < 0):
                raise InputError(
                    f"Response {i} seems to be padded with the id {row[0]}. Give mask=, with 0 for padding, "
                    "or all ones if these tokens are real."
                )
