"""Two top-k lists set against each other, on synthetic distributions that the tests hold whole."""

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.special import log_softmax

import tokenwin as tw
from tests.builders import PAIR, rollout, run
from tokenwin.run.top_tokens import Top, fields_against

N, VOCABULARY, K = 30, 12, 4
RANDOM = np.random.default_rng(0)
LOGITS = 2 * RANDOM.normal(size=(N, VOCABULARY))
P, Q = (log_softmax(x, 1).astype(np.float32) for x in (LOGITS, LOGITS + RANDOM.normal(size=LOGITS.shape)))
SAMPLED = RANDOM.integers(VOCABULARY, size=N)


def at(rows, ids):
    return np.take_along_axis(rows, ids, 1)


def top_of(rows):
    ids = np.argsort(-rows)[:, :K].astype(np.int32)
    return Top(ids, at(rows, ids))


def scored(asked=True, **changes):
    ours, theirs = top_of(P), top_of(Q)
    record = rollout(0, student=P[range(N), SAMPLED], teachers={PAIR: Q[range(N), SAMPLED]}, ids=SAMPLED)
    fields = fields_against(
        ours, theirs, ours.ids[:, 0], *((at(Q, ours.ids), at(P, theirs.ids)) if asked else (None, None))
    )
    record.scores = [
        replace(score, top_ids=top.ids.ravel(), top_logprob=top.logprob.ravel(), **more)
        for score, top, more in zip(record.scores, (ours, theirs), ({}, fields | changes), strict=True)
    ]
    record.piece_ids, record.piece_texts = np.arange(VOCABULARY, dtype=np.int32), list("abcdefghijkl")
    return record


def expected_rows(positions=range(N), asked=True):
    for position in positions:
        ours, theirs = (np.argsort(-rows[position])[:K].tolist() for rows in (P, Q))
        for i in dict.fromkeys(ours + theirs):
            values = (
                float(rows[position, i]) if asked or i in listed else None
                for rows, listed in ((P, ours), (Q, theirs))
            )
            ranks = (listed.index(i) + 1 if i in listed else None for listed in (ours, theirs))
            yield [0, *PAIR, position, i, "abcdefghijkl"[i], *values, *ranks, i == SAMPLED[position]]


def rows_of(table):
    return table.astype(object).where(table.notna(), None).to_numpy().tolist()


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
@pytest.mark.parametrize("asked", [True, False])
def test_each_token_of_either_list_has_a_row_with_what_is_known_of_it(tmp_path, suffix, asked):
    run(scored(asked)).save(tmp_path / f"run.{suffix}")
    table = tw.load(tmp_path / f"run.{suffix}").top_tokens()
    assert list(table) == [
        *("rollout", "teacher", "context", "position", "token_id", "text"),
        *("student_logprob", "teacher_logprob", "student_rank", "teacher_rank", "sampled"),
    ]
    assert rows_of(table) == list(expected_rows(asked=asked))


def test_only_the_values_that_neither_list_holds_are_stored():
    apart = sum(len(set(a) - set(b)) for a, b in zip(top_of(P).ids, top_of(Q).ids, strict=True))
    score = scored().scores[1]
    assert 0 < apart == len(score.teacher_at_student_top) == len(score.student_at_teacher_top) < N * K / 2


def test_views_narrow_it():
    assert rows_of(run(scored()).first(5).last(2).top_tokens()) == list(expected_rows([3, 4]))
    assert run(scored()).where("rollout > 0").top_tokens().empty


def test_a_run_with_no_teacher_lists_the_students():
    record = scored()
    table = run(replace(record, scores=record.scores[:1])).top_tokens()
    assert table.token_id.tolist() == top_of(P).ids.ravel().tolist()
    assert table.teacher_logprob.isna().all() and table.teacher.isna().all()


def test_the_stored_overlap_is_that_of_the_lists():
    shared = [sorted(set(a) & set(b)) for a, b in zip(top_of(P).ids, top_of(Q).ids, strict=True)]
    expected = {
        "top_overlap": np.mean([len(ids) / K for ids in shared]),
        "top_student_mass": np.mean([np.exp(P[i, ids]).sum() for i, ids in enumerate(shared)]),
        "top_teacher_mass": np.mean([np.exp(Q[i, ids]).sum() for i, ids in enumerate(shared)]),
        "top1_agreement": np.mean(P.argmax(1) == Q.argmax(1)),
    }
    for record in (scored(), scored(top_overlap=None)):  # the second as older runs are
        values = tw.metrics(run(record)).set_index("metric")["value"]
        assert values[list(expected)].to_dict() == pytest.approx(expected, abs=1e-6)


def test_values_for_other_lists_are_refused():
    with pytest.raises(tw.InputError, match="Rollout 0 is damaged"):
        run(scored(teacher_at_student_top=np.zeros(1, np.float32))).top_tokens()


def test_a_run_without_lists_says_how_to_add_them():
    with pytest.raises(tw.InputError, match="top_logprobs=20"):
        run(rollout()).top_tokens()
