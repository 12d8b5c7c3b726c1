"""The top-k lists in the dumps of Open-On-Policy-Distillation.

The fork's own `teacher_topk_log_probs` is not read: where the teacher's list lacks one of the student's ids,
it holds the student's value. The teacher's list comes from its server's reply.
"""

from typing import Any

import numpy as np
from msgspec.structs import replace

from tokenwin.inputs.foreign.torch_file import TorchFile
from tokenwin.run import divergence
from tokenwin.run.numbers import integers
from tokenwin.run.records import Score
from tokenwin.run.top_tokens import Top, fields_against, students_fields
from tokenwin.text.arrays import Ints, Mask


def students_list(dump: TorchFile, raw: dict[str, Any], written: Mask) -> Top | None:
    ids, values = (dump.outer(raw.get(f"opd_topk_{name}")) for name in ("token_ids", "student_log_probs"))
    if ids is None or values is None:
        return None
    return _top([dump.outer(row) for row in ids], [dump.outer(row) for row in values], written)


def teachers_list(dump: TorchFile, meta_info: Any, written: Mask) -> Top | None:
    """The reply starts before the response, so it is aligned from its end."""
    if (rows := dump.outer(meta_info.get("input_top_logprobs"))) is None:
        return None
    rows = [dump.outer(row) or () for row in rows[max(len(rows) - len(written), 0) :]]
    ids, values = ([[entry[column] for entry in row] for row in rows] for column in (1, 0))
    return _top(ids, values, written)


def with_list(score: Score, own: Top | None, student: Top | None, ids: Ints) -> Score:
    if own is None or score.logprob is None:
        return score
    fields: dict[str, Any] = {"top_ids": own.ids.ravel(), "top_logprob": own.logprob.ravel()}
    fields |= {"entropy": divergence.entropy(own.logprob), "entropy_exact": False}
    if score.pair.is_student:
        fields |= students_fields(own, ids)
    elif student:
        fields |= fields_against(student, own, ids, None, None)
    return replace(score, **fields)


def _top(ids: list[Any], values: list[Any], written: Mask) -> Top | None:
    """None if the lists do not fit the response. A row that is shorter than the others is unknown."""
    if not len(ids) == len(values) == len(written):
        return None
    sizes = np.array([[0 if row is None else len(row) for row in rows] for rows in (ids, values)], int)
    k = int(sizes.max(initial=0))
    whole = np.flatnonzero((sizes == k).all(0) & written)
    if not k or 2 * len(whole) < max(written.sum(), 1):
        return None
    listed = integers("top-k ids", np.array([ids[i] for i in whole]).ravel(), np.int32).reshape(-1, k)
    logprob = np.array([values[i] for i in whole], np.float32).reshape(-1, k)
    order = np.argsort(-logprob, axis=1, kind="stable")
    top = Top(np.zeros((len(written), k), np.int32), np.full((len(written), k), np.nan, np.float32))
    top.ids[whole], top.logprob[whole] = (np.take_along_axis(a, order, 1) for a in (listed, logprob))
    return top
