"""Turn lists, arrays and tensors, ragged or padded, into a row for each response."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from tokenwin.errors import InputError, count, gist
from tokenwin.text.arrays import Ints, Mask

_LONG_RUN = 3  # of one id, at the same end of several rows


def untensored(value: Any) -> Any:
    if not hasattr(value, "detach"):
        return value
    value = value.detach().cpu()
    return (value.float() if value.is_floating_point() else value).numpy()  # numpy has no bfloat16


def _items(values: Any, name: str) -> list[Any]:
    values = untensored(values)
    if isinstance(values, str | bytes | Mapping) or not np.iterable(values):
        raise InputError(f"{name} must be a list, an array or a tensor, not {values!r:.40}.")
    return [untensored(item) for item in values]


def token_rows(values: Any, name: str) -> list[Any]:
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


def model_rows(values: Any, name: str, ids: list[Any]) -> list[Any]:
    """A value per token, or a row of logits. Those stay as they are, on their device."""
    axes = _axes(values)
    if axes == 2 and len(ids) == 1 and len(values) == len(ids[0]) and np.shape(values) != (1, 1):
        values, axes = [values], 3  # one flat response
    if axes < 3:
        return fitting(token_rows(values, name), name, ids)
    try:
        rows = [row if hasattr(row, "ndim") else np.array([*map(untensored, row)], float) for row in values]
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} must hold a row of logits per token: {gist(error)}.") from error
    if odd := [tuple(row.shape) for row in rows if len(row) and (row.ndim != 2 or row.shape[1] < 2)]:
        raise InputError(
            f"{name} must hold one number per token, or one for each token of the vocabulary, but a response "
            f"has the shape {odd[0]}."
        )
    return fitting(rows, name, ids)


def fitting(rows: list[Any], name: str, ids: list[Any]) -> list[Any]:
    if len(rows) != len(ids):
        raise InputError(
            f"{name} holds {count(len(rows), 'response')}, but token_ids holds {len(ids):,}. Give the same "
            "responses in both."
        )
    for i, (row, tokens) in enumerate(zip(rows, ids, strict=True)):
        if len(row) != len(tokens):
            raise InputError(
                f"In response {i}, {name} has {count(len(row), 'value')} for {count(len(tokens), 'token')}. "
                "Give one value for each token of the response, and none of the prompt."
            )
    return rows


def one_each(values: Any, name: str, n: int, *, scalars: bool = True) -> list[Any]:
    """With `scalars`, an array of one value stands for that value."""
    if values is None:
        return [None] * n
    items = _items(values, name) if np.iterable(untensored(values)) else [untensored(values)]
    if len(items) != n:
        raise InputError(
            f"{name} has {count(len(items), 'value')} for {count(n, 'response')}. Give one for each response."
        )
    return [
        item.item() if scalars and isinstance(item, np.ndarray | np.generic) and item.size == 1 else item
        for item in items
    ]


def unpadded(mask: Any) -> tuple[slice, Mask]:
    if not np.isin(mask, (0, 1)).all():
        raise ValueError("mask must hold only 0 and 1")
    ones = np.flatnonzero(mask)
    kept = slice(ones[0], ones[-1] + 1) if len(ones) else slice(0)
    return kept, mask[kept] != 0


def refuse_padding(ids: list[Ints], student: list[Any]) -> None:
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


def value_rows(values: Any, name: str, ids: list[Any]) -> list[Any]:
    """A number per token, or one per response, as GRPO's advantages are."""
    if _axes(values) == 1 and len(values) == len(ids):
        values = [np.full(len(row), value) for row, value in zip(ids, _items(values, name), strict=True)]
    return fitting(token_rows(values, name), name, ids)
